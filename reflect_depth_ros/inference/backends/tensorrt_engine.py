"""The TensorRT back end, using only the API that versions 10.3 and 11 share.

Most TensorRT calls report failure by returning None or False, and send the reason to the logger.
"""

import functools
import logging
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import warp as wp

from ...storage import cache
from ..bundle import Bundle
from .tensorrt_detection import Gpu

log = logging.getLogger(__name__)

ENGINE_REVISION = 1  # part of the cache key; increment it when fp16.py or the builder changes
WORKSPACE_BYTES = 1 << 30  # without a limit, a build can exhaust a Jetson's shared memory
ALIGNMENT_BYTES = 256  # TensorRT requires it for every bound tensor
PROGRESS_INTERVAL_S = 20.0  # between log lines during a build, which can take minutes

_recent_errors: deque[str] = deque(maxlen=3)


class EngineError(RuntimeError):
    """A TensorRT call failed."""


def open_engine(bundle: Bundle, gpu: Gpu, use_fp16: bool) -> "EngineRunner":
    """Load the cached engine, building it if none loads. The caller validates its outputs."""
    _recent_errors.clear()
    directory = cache.get_entry_directory(
        "engines", bundle.digest, use_fp16, ENGINE_REVISION, gpu.identity
    )
    with wp.ScopedDevice(gpu.device):
        runtime = gpu.trt.Runtime(_get_logger(gpu.trt))
        engine = None
        if path := cache.find_cached_file(directory):
            engine = runtime.deserialize_cuda_engine(path.read_bytes())
            if engine is None:
                log.warning("The cached engine does not load, and will be built again")
                path.unlink(missing_ok=True)
        if engine is None:
            path = cache.get_or_create_cached_file(
                directory, ".engine", lambda: _build_engine(bundle, gpu, use_fp16)
            )
            engine = _require_success(
                runtime.deserialize_cuda_engine(path.read_bytes()), "load the engine"
            )
        return EngineRunner(gpu, runtime, engine, list(bundle.manifest.input_shapes))


class EngineRunner:
    """Runs an engine on Warp's CUDA stream, with buffers that are allocated once.

    Every call after the first replays a CUDA graph of the copies and the engine, if capture
    succeeds.
    """

    def __init__(self, gpu: Gpu, runtime: Any, engine: Any, input_names: list[str]) -> None:
        self._context = _require_success(engine.create_execution_context(), "create a context")
        self._dependencies = (engine, runtime)  # they must outlive the context
        self._device = gpu.device
        self._is_first_call, self._graph = True, None
        inputs: dict[str, tuple[Any, Any]] = {}
        self._outputs: dict[str, tuple[Any, Any]] = {}
        for index in range(engine.num_io_tensors):
            name = engine.get_tensor_name(index)
            shape = tuple(engine.get_tensor_shape(name))
            _require_success(
                engine.get_tensor_dtype(name) == gpu.trt.float32, f"keep {name} in FP32"
            )
            _require_success(min(shape) > 0, f"give {name} a fixed shape")
            on_gpu = wp.empty(int(np.prod(shape)), dtype=wp.float32, device=gpu.device)
            on_host = wp.empty(on_gpu.shape, dtype=wp.float32, device="cpu", pinned=True)
            _require_success(on_gpu.ptr % ALIGNMENT_BYTES == 0, f"get aligned memory for {name}")
            _require_success(self._context.set_tensor_address(name, on_gpu.ptr), f"bind {name}")
            if engine.get_tensor_mode(name) == gpu.trt.TensorIOMode.INPUT:
                inputs[name] = (on_gpu, on_host)
            else:
                self._outputs[name] = (on_gpu, on_host)
        self._inputs = [inputs[name] for name in (input_names if len(inputs) > 1 else inputs)]
        self._shapes = {name: tuple(engine.get_tensor_shape(name)) for name in self._outputs}

    def __call__(self, *inputs: np.ndarray) -> dict[str, np.ndarray]:
        """Return copies of the outputs by name, for `inputs` in the manifest's order."""
        for (_, on_host), values in zip(self._inputs, inputs, strict=True):
            on_host.numpy()[:] = values.ravel()
        for _, on_host in self._outputs.values():
            on_host.numpy()[0] = np.nan  # a failed stream must not return old outputs
        # The current CUDA context is per thread, and another thread may have loaded the engine.
        with wp.ScopedDevice(self._device):
            stream = wp.get_stream(self._device)
            try:
                if self._graph is None:
                    self._enqueue_inference(stream)
                else:
                    wp.capture_launch(self._graph, stream)
            finally:
                wp.synchronize_stream(stream)
            if self._is_first_call:  # TensorRT finishes its set-up in that call
                self._is_first_call, self._graph = False, self._capture_graph(stream)
        return {
            name: on_host.numpy().reshape(self._shapes[name]).copy()
            for name, (_, on_host) in self._outputs.items()
        }

    def _enqueue_inference(self, stream: Any) -> None:
        for on_gpu, on_host in self._inputs:
            wp.copy(on_gpu, on_host, stream=stream)
        _require_success(self._context.execute_async_v3(stream.cuda_stream), "run the engine")
        for on_gpu, on_host in self._outputs.values():
            wp.copy(on_host, on_gpu, stream=stream)

    def _capture_graph(self, stream: Any) -> Any:
        """Return the copies and the engine as one CUDA graph, or None if it cannot be captured."""
        try:
            with wp.ScopedCapture(stream=stream, force_module_load=False) as capture:
                self._enqueue_inference(stream)
        except RuntimeError as error:
            log.info("The engine runs without a CUDA graph: %s", error)
            return None
        return capture.graph


def _build_engine(bundle: Bundle, gpu: Gpu, use_fp16: bool) -> bytes:
    from .passes.fp16 import convert_to_fp16

    trt = gpu.trt
    graph = convert_to_fp16(bundle.read_graph()) if use_fp16 else bundle.read_graph()
    builder = trt.Builder(_get_logger(trt))
    # This flag's value differs between versions.
    flags = 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    network = _require_success(builder.create_network(flags), "create a network")
    parser = trt.OnnxParser(network, _get_logger(trt))
    content = graph.SerializeToString()  # must stay alive until the build ends
    if not parser.parse(content):
        errors = "; ".join(str(parser.get_error(i)) for i in range(parser.num_errors))
        raise EngineError(f"TensorRT could not parse the graph: {errors}")

    config = _require_success(builder.create_builder_config(), "create a builder config")
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, WORKSPACE_BYTES)
    if gpu.is_rtx:  # by default it compiles for every RTX GPU, and for no other
        config.num_compute_capabilities = 1
        _require_success(
            config.set_compute_capability(trt.ComputeCapability.CURRENT, 0), "target this GPU"
        )
    if not use_fp16:
        config.clear_flag(trt.BuilderFlag.TF32)  # the fallback should be true FP32
    with (
        _log_progress(f"the {'FP16' if use_fp16 else 'FP32'} engine of {bundle.manifest.name}"),
        nullcontext() if gpu.is_rtx else _use_timing_cache(config, gpu),
    ):
        return bytes(
            _require_success(builder.build_serialized_network(network, config), "build the engine")
        )


@contextmanager
def _use_timing_cache(config: Any, gpu: Gpu) -> Iterator[None]:
    """Load and then update the kernel timing cache, which speeds up builds of similar models."""
    directory = cache.get_entry_directory("timings", gpu.identity)
    cache_path = cache.find_cached_file(directory)
    for timings in (cache_path.read_bytes(), b"") if cache_path else (b"",):
        timing_cache = config.create_timing_cache(timings)
        if timing_cache is not None and config.set_timing_cache(timing_cache, False):
            break
    yield
    timing_cache = config.get_timing_cache()
    if timing_cache is not None and (updated := timing_cache.serialize()) is not None:
        cache.store_cached_file(directory, ".timings", bytes(updated))


def _require_success(result: Any, action: str) -> Any:
    """Return `result`. If it is None or False, raise `EngineError` with the logged reasons."""
    if result is None or result is False:
        reasons = f" ({'; '.join(_recent_errors)})" if _recent_errors else ""
        raise EngineError(f"TensorRT could not {action}{reasons}")
    return result


@functools.cache
def _get_logger(trt: Any) -> Any:
    """Return the process's only logger. TensorRT keeps a pointer to the first that it is given."""
    severities = trt.ILogger.Severity

    class Logger(trt.ILogger):
        def __init__(self) -> None:
            trt.ILogger.__init__(self)

        def log(self, severity: Any, message: str) -> None:
            if severity in (severities.INTERNAL_ERROR, severities.ERROR):
                _recent_errors.append(message)
            if severity not in (severities.INFO, severities.VERBOSE):
                log.warning("TensorRT: %s", message)

    return Logger()


@contextmanager
def _log_progress(description: str) -> Iterator[None]:
    log.info(
        "Building and caching %s. This can take minutes; `reflect-depth export` does it in advance",
        description,
    )
    start_s, finished = time.monotonic(), threading.Event()

    def log_periodically() -> None:
        while not finished.wait(PROGRESS_INTERVAL_S):
            log.info("Still building %s, after %.0f s", description, time.monotonic() - start_s)

    threading.Thread(target=log_periodically, daemon=True).start()
    try:
        yield
    finally:
        finished.set()
