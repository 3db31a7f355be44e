"""The ONNX Runtime back end."""

import os
from pathlib import Path

import numpy as np

from ..runtime_import import import_onnxruntime

MAX_THREADS = 8  # default limit; these small networks gain nothing from more


class CpuRunner:
    """Runs a graph on the CPU. With `threads` 0 it uses every core, up to `MAX_THREADS`."""

    def __init__(self, graph: Path | bytes, threads: int) -> None:
        ort = import_onnxruntime()
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads or min(len(os.sched_getaffinity(0)), MAX_THREADS)
        # Idle threads would spin on the cores that tracking and fusion need.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.log_severity_level = 3
        self._session = ort.InferenceSession(graph, options, ["CPUExecutionProvider"])
        self._inputs = [value.name for value in self._session.get_inputs()]
        self._outputs = [output.name for output in self._session.get_outputs()]

    def __call__(self, *inputs: np.ndarray) -> dict[str, np.ndarray]:
        """Return the outputs by name, for `inputs` in the graph's order."""
        outputs = self._session.run(None, dict(zip(self._inputs, inputs, strict=True)))
        return dict(zip(self._outputs, outputs, strict=True))
