"""Selects the fastest back end whose outputs match FP32 on this machine."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ...config import InferenceConfig
from ...storage import cache
from ..bundle import Bundle
from ..probes import compute_probe_key, make_probe_images
from ..runtime_import import import_onnxruntime
from .onnx_runtime import CpuRunner
from .tensorrt_detection import TensorRTUnavailableError, find_gpu
from .validation import Outputs, Reference, Runner, is_degenerate

log = logging.getLogger(__name__)

# Maximum RMS error against FP32 on the CPU, as a fraction of the RMS value.
TOLERANCE = {"tensorrt-fp16": 0.03, "tensorrt-fp32": 0.01, "cpu-int8": 0.07}
INT8_REVISION = 1  # part of the cache key; increment it when int8.py changes its output


@dataclass(frozen=True)
class Backend:
    """The back end's name and the reason for it. `error` is set if an expected GPU is not used."""

    name: str
    reason: str
    error: str | None = None


def describe_backends(config: InferenceConfig) -> str:
    """Return which back end would be tried first, and why, without building an engine."""
    try:
        return f"TensorRT, since {find_gpu(config).description}"
    except TensorRTUnavailableError as error:
        return f"ONNX Runtime on the CPU, since {error}"


class ValidatedRunner:
    """Runs a bundle, and falls back to the next back end when one fails or gives wrong outputs."""

    def __init__(self, bundle: Bundle, config: InferenceConfig) -> None:
        import_onnxruntime()  # its error is not a fault of the bundle or of one back end
        self._reference = Reference(bundle, config.threads)
        self._candidates: dict[str, Callable[[], Runner]] = {}
        self._errors: list[str] = []
        self._fp32_runner: Runner | None = None
        self._task, is_fast = bundle.manifest.task, config.precision == "fast"
        try:
            gpu = find_gpu(config)
        except TensorRTUnavailableError as error:
            self._reason = str(error)
            if error.is_fault:
                self._errors.append(f"TensorRT cannot run: {error}")
        else:
            from .tensorrt_engine import open_engine

            self._reason = gpu.description
            if is_fast:
                self._candidates["tensorrt-fp16"] = partial(open_engine, bundle, gpu, use_fp16=True)
            self._candidates["tensorrt-fp32"] = partial(open_engine, bundle, gpu, use_fp16=False)
        if is_fast and self._task == "depth":  # INT8 speeds up linear layers only
            self._candidates["cpu-int8"] = partial(_open_int8, bundle, config.threads)
        self._select_next_backend()

    def __call__(self, *inputs: np.ndarray) -> Outputs:
        """Return the outputs by name. After a fallback, `inputs` run again on the next back end."""
        while self.backend.name != "cpu-fp32":
            try:
                results = self._runner(*inputs)
                outputs = {name: results[name] for name in self._reference.output_names}
                if not is_degenerate(outputs) or self._is_degenerate_in_fp32(*inputs):
                    return outputs
                reason = "its output became constant or non-finite, and FP32's did not"
            except Exception as error:  # no driver error may interrupt depth
                reason = str(error)
            self._reject_backend(self.backend.name, reason)
            del self._runner  # frees its memory for the next back end
            self._select_next_backend()
        return self._runner(*inputs)

    def _is_degenerate_in_fp32(self, *inputs: np.ndarray) -> bool:
        """Return whether `inputs` cause the degenerate output, as a covered lens can."""
        self._fp32_runner = self._fp32_runner or self._reference.create_runner()
        return is_degenerate(self._fp32_runner(*inputs))

    def _select_next_backend(self) -> None:
        name, self._runner = self._find_valid_backend()
        # A fallback to FP32 on the GPU is not an error; a fallback to the CPU is.
        error = "; ".join(self._errors) if name.startswith("cpu") and self._errors else None
        self.backend = Backend(name, self._reason, error)
        level = logging.ERROR if error else logging.INFO
        log.log(level, "The %s network runs on %s: %s", self._task, name, self._reason)

    def _find_valid_backend(self) -> tuple[str, Runner]:
        """Return the name and runner of the first remaining candidate that passes validation."""
        for name in list(self._candidates):
            try:
                return name, self._validate_runner(name, self._candidates.pop(name)())
            except Exception as error:
                self._reject_backend(name, str(error))
        return "cpu-fp32", self._fp32_runner or self._reference.create_runner()

    def _validate_runner(self, name: str, runner: Runner) -> Runner:
        error = self._reference.measure_error(runner)
        if not error <= (limit := TOLERANCE[name]):
            raise RuntimeError(
                f"it differs from FP32 on the CPU by {error:.1%} (limit {limit:.0%})"
            )
        return runner

    def _reject_backend(self, name: str, reason: str) -> None:
        message = f"{name} was refused: {reason}"
        log.warning("%s", message)
        self._reason += f"; {message}"
        if name.startswith("tensorrt"):
            self._errors.append(message)


def _open_int8(bundle: Bundle, threads: int) -> Runner:
    def build_graph() -> bytes:
        from .passes.int8 import quantise_graph

        log.info("Quantising %s to INT8; the result is cached", bundle.manifest.name)
        # Mirror the calibration images, so that they differ from the validation images.
        images = [image[..., ::-1].copy() for image in make_probe_images(bundle.manifest)]
        return quantise_graph(bundle.read_graph(), images).SerializeToString()

    directory = cache.get_entry_directory("int8", compute_probe_key(bundle), INT8_REVISION)
    return CpuRunner(cache.get_or_create_cached_file(directory, ".onnx", build_graph), threads)
