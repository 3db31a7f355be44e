"""Reference outputs of a bundle, against which the faster back ends are validated."""

import io
from collections.abc import Callable
from itertools import starmap

import numpy as np

from ...errors import InputError
from ...storage import cache
from ..bundle import Bundle
from ..probes import compute_probe_key, make_probe_inputs
from .onnx_runtime import CpuRunner

Outputs = dict[str, np.ndarray]  # depth, or the logits of completion, first
Runner = Callable[..., Outputs]  # takes the graph's inputs in order


def compute_relative_error(actual: Outputs, expected: Outputs) -> float:
    """Return the largest RMS error of any output, as a fraction of its expected RMS value.

    It is infinite for a missing, misshapen or non-finite output. Errors of outputs after the first
    are halved: these are centred on zero, so the same noise is a larger fraction.
    """
    max_error = 0.0
    for index, (name, reference) in enumerate(expected.items()):
        values = actual.get(name)
        if values is None or values.shape != reference.shape or not np.isfinite(values).all():
            return np.inf
        reference = reference.astype(np.float64)
        error = np.linalg.norm(values - reference) / max(float(np.linalg.norm(reference)), 1e-30)
        max_error = max(max_error, float(error) / (2 if index else 1))
    return max_error


def is_degenerate(outputs: Outputs) -> bool:
    """Return whether an output is non-finite or the first is constant, as after an overflow."""
    depth = next(iter(outputs.values()))
    return depth.min() == depth.max() or not all(np.isfinite(v).all() for v in outputs.values())


class Reference:
    """The bundle's unmodified graph in FP32 on the CPU, with cached outputs for the probes."""

    def __init__(self, bundle: Bundle, threads: int) -> None:
        self._bundle, self._threads = bundle, threads
        self._inputs = make_probe_inputs(bundle.manifest)
        directory = cache.get_entry_directory("reference", compute_probe_key(bundle))
        with np.load(
            cache.get_or_create_cached_file(directory, ".npz", self._compute_expected_outputs)
        ) as saved:
            self._expected = {str(name): saved[f"arr_{i}"] for i, name in enumerate(saved["names"])}
        self.output_names = list(self._expected)

    def create_runner(self) -> CpuRunner:
        """Return a new FP32 CPU runner for the graph."""
        return CpuRunner(self._bundle.graph_path, self._threads)

    def measure_error(self, runner: Runner) -> float:
        """Return the largest `compute_relative_error` of `runner` on the probe inputs."""
        return max(
            compute_relative_error(
                runner(*inputs), {name: v[index] for name, v in self._expected.items()}
            )
            for index, inputs in enumerate(self._inputs)
        )

    def _compute_expected_outputs(self) -> bytes:
        # This validates every graph before any back end loads it.
        self._bundle.read_graph()
        remedy = "Recreate the bundle with `reflect-depth export`."
        try:
            results = list(starmap(self.create_runner(), self._inputs))
        except Exception as error:  # ONNX Runtime's errors have no base class of their own
            raise InputError(
                f"{self._bundle.graph_path} does not run: {error}. {remedy}"
            ) from error
        if any(map(is_degenerate, results)):
            raise InputError(
                f"{self._bundle.graph_path} gives constant or non-finite output for the probe "
                f"input, so its weights are invalid. {remedy}"
            )
        names = list(results[0])
        stacks = [np.stack([result[name] for result in results]) for name in names]
        np.savez(buffer := io.BytesIO(), *stacks, names=np.array(names))
        return buffer.getvalue()
