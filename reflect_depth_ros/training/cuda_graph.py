"""Run a training step as a CUDA graph. Kernel launch overhead limits these small networks."""

import logging
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

T = TypeVar("T")
_WARM_UP_CALL_COUNT = 3  # eager calls before capture; the last one detects synchronisation
_log = logging.getLogger(__name__)


@cache
def get_device_constant(values: tuple[float, ...], device: torch.device) -> Tensor:
    """Return `values` as a cached tensor on `device`. A captured step cannot copy from the host."""
    return torch.tensor(values, device=device)


class CudaGraphStep(Generic[T]):
    """Calls `step` eagerly a few times, then captures it as a CUDA graph and replays that.

    `step` takes CUDA tensors of fixed shapes. Each replay overwrites the previous result. A step
    that synchronises with the GPU cannot be captured, and stays eager.
    """

    def __init__(self, step: Callable[[Any], T]) -> None:
        self._step = step
        self._stream = torch.cuda.Stream()
        self._call_count = 0
        self._capture: tuple[torch.cuda.CUDAGraph, list[Tensor], T] | None = None
        self._is_synchronizing = False

    def __call__(self, batch: Any) -> T:
        self._call_count += 1
        if self._is_synchronizing or self._call_count <= _WARM_UP_CALL_COUNT:
            return self._run_eager_step(batch)
        if self._capture is None:
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=self._stream):
                self._capture = graph, tree_leaves(batch), self._step(batch)
        graph, static_inputs, result = self._capture
        for static_input, values in zip(static_inputs, tree_leaves(batch), strict=True):
            static_input.copy_(values)
        graph.replay()
        return result

    def _run_eager_step(self, batch: Any) -> T:
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            is_last_warm_up = self._call_count == _WARM_UP_CALL_COUNT
            torch.cuda.set_sync_debug_mode("warn" if is_last_warm_up else "default")
            try:
                result = self._step(batch)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        torch.cuda.synchronize()
        for warning in caught:
            if "called a synchronizing" in str(warning.message):
                self._is_synchronizing = True
                _log.warning(
                    "%s:%d synchronises with the GPU, so training runs without a CUDA graph and "
                    "is slower",
                    warning.filename,
                    warning.lineno,
                )
        return result
