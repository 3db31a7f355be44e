"""A strict fake of TensorRT and of Warp's CUDA API, because CI has no GPU.

An engine is an ONNX graph that ONNX Runtime runs through the bound pointers. Work on the stream
runs only when it is synchronised, and every call requires the device to be current. Calls are
recorded, for comparison with the signatures of the real bindings.
"""

import ctypes
import enum
import inspect
import sys
import threading
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace

import numpy as np
import onnx
import onnxruntime as ort
import warp as wp

from reflect_depth_ros.inference.backends import tensorrt_engine

ENUMS = {
    "NetworkDefinitionCreationFlag": {"EXPLICIT_BATCH": 0, "STRONGLY_TYPED": 1},
    "MemoryPoolType": {"WORKSPACE": 0},
    "BuilderFlag": {"TF32": 6},
    "TensorIOMode": {"INPUT": 1, "OUTPUT": 2},
    "DataType": {"FLOAT": 0, "HALF": 1},
    "Severity": {"INTERNAL_ERROR": 0, "ERROR": 1, "WARNING": 2, "INFO": 3, "VERBOSE": 4},
}
UNSUPPORTED = {"AffineGrid", "Col2Im", "MaxUnpool", "NonZero"}
STREAM_HANDLE = 77


def find_parser_errors(model):
    """Return the features of `model` that TensorRT 10.3 is documented to reject."""
    onnx.checker.check_model(model, full_check=True)
    errors = [f"opset {o}" for o in model.opset_import if o.domain or not 9 <= o.version <= 20]
    for node in model.graph.node:
        attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
        is_filtered = attributes.get("mode") == b"cubic" or attributes.get("antialias")
        if node.op_type in UNSUPPORTED or (node.op_type == "Resize" and is_filtered):
            errors.append(f"unsupported {node.op_type}")
    return errors


class FakeGpu:
    """`failing` maps a call to the precisions that it fails in; `corrupt` alters the outputs."""

    def __init__(self, monkeypatch, version="10.3.0", enums=ENUMS, module="tensorrt"):
        self.failing, self.corrupt, self.calls, self.builds = {}, {}, [], []
        self.timing_cache_inputs, self.queue, self.current = [], [], threading.local()
        self.precision, self.graph_launch_count = "fp16", 0
        self.device = SimpleNamespace(name="Orin", arch=87, sm_count=8, total_memory=8 << 30)
        if module == "tensorrt_rtx":
            enums = enums | {"ComputeCapability": {"CURRENT": 1}}
        self.trt = self._create_tensorrt_module(version, enums, module)
        monkeypatch.setitem(sys.modules, module, self.trt)
        monkeypatch.setattr(
            "reflect_depth_ros.inference.backends.tensorrt_detection.CUDA_DRIVER", "libc.so.6"
        )
        monkeypatch.setattr(wp, "is_cuda_available", lambda: True)
        monkeypatch.setattr(wp, "get_cuda_device", lambda: self.device)
        monkeypatch.setattr(wp, "get_cuda_driver_version", lambda: (12, 6))
        monkeypatch.setattr(tensorrt_engine, "wp", self._create_warp_module())

    def should_fail(self, call):
        return self.precision in self.failing.get(call, ())

    def _create_warp_module(self):
        stream = SimpleNamespace(cuda_stream=STREAM_HANDLE)

        @contextmanager
        def ScopedDevice(device):
            self.current.device = device
            try:
                yield
            finally:
                self.current.device = None

        def empty(shape, dtype, device, pinned=False):
            assert pinned == (device == "cpu") and dtype is wp.float32
            if self.should_fail("empty"):
                raise RuntimeError("Failed to allocate")
            count = int(np.prod(shape))
            memory = np.full(count + 65, np.nan, np.float32)
            start = -memory.ctypes.data % 256 // 4 + self.should_fail("alignment")
            return wp.array(memory[start : start + count], dtype=dtype, device="cpu", copy=False)

        def copy(dest, src, stream):
            self.queue.append(lambda: wp.copy(dest, src))

        def synchronize_stream(stream):
            queue, self.queue = self.queue, []
            for work in () if self.should_fail("stream") else queue:
                work()

        def get_stream(device):
            return stream

        @contextmanager
        def ScopedCapture(stream, force_module_load):
            assert not self.queue
            capture = SimpleNamespace()
            try:
                yield capture
            finally:
                capture.graph, self.queue = self.queue, []
            if self.should_fail("capture"):
                raise RuntimeError("CUDA graph capture failed")

        def capture_launch(graph, stream):
            if self.should_fail("execute_async_v3"):
                raise RuntimeError("injected into execute_async_v3")
            self.graph_launch_count += 1
            self.queue += graph

        def like_warp(fake):
            def checked(*args, **kwargs):
                inspect.signature(getattr(wp, fake.__name__)).bind(*args, **kwargs)
                return fake(*args, **kwargs)

            return checked

        fakes = (ScopedDevice, empty, copy, synchronize_stream, get_stream)
        fakes += (ScopedCapture, capture_launch)
        return SimpleNamespace(float32=wp.float32, **{f.__name__: like_warp(f) for f in fakes})

    def _create_tensorrt_module(gpu, version, enums, module):
        trt = ModuleType(module)
        trt.__spec__ = ModuleSpec(module, None)
        types = {name: enum.Enum(name, values) for name, values in enums.items()}
        for kind in types.values():
            kind.__int__ = lambda member: member.value

        def api(failure=...):
            def decorate(method):
                def call(self, *args):
                    assert gpu.current.device is gpu.device, "no current CUDA context"
                    class_name, name = type(self).__name__, method.__name__
                    gpu.calls.append((class_name, name, args))
                    if name == "__init__" and gpu.should_fail(class_name):
                        raise TypeError("pybind11::init(): factory function returned nullptr")
                    if failure is not ... and gpu.should_fail(name):
                        gpu.logger.log(types["Severity"].ERROR, f"injected into {name}")
                        return failure
                    return method(self, *args)

                return call

            return decorate

        class ILogger:
            Severity = types["Severity"]

        class IHostMemory(bytearray):
            pass

        class INetworkDefinition:
            model = None

        class ITimingCache:
            @api(None)
            def serialize(self):
                return IHostMemory(b"timings")

        class IBuilderConfig:
            timing_cache, workspace, tf32 = None, None, True

            @api()
            def set_memory_pool_limit(self, pool, size):
                self.workspace = size

            @api(False)
            def set_compute_capability(self, capability, index):
                return index < self.num_compute_capabilities

            @api()
            def clear_flag(self, flag):
                self.tf32 = flag is not types["BuilderFlag"].TF32

            @api(None)
            def create_timing_cache(self, serialized):
                gpu.timing_cache_inputs.append(serialized)
                return ITimingCache()

            @api(False)
            def set_timing_cache(self, cache, ignore_mismatch):
                self.timing_cache = cache
                return True

            @api(None)
            def get_timing_cache(self):
                return self.timing_cache

        class Builder:
            @api()
            def __init__(self, logger):
                gpu.logger = logger

            @api(None)
            def create_network(self, flags):
                assert flags == 1 << types["NetworkDefinitionCreationFlag"].STRONGLY_TYPED.value
                return INetworkDefinition()

            @api(None)
            def create_builder_config(self):
                return IBuilderConfig()

            @api(None)
            def build_serialized_network(self, network, config):
                assert config.workspace and config.tf32 == (gpu.precision == "fp16")
                gpu.builds.append(gpu.precision)
                return IHostMemory(network.model.SerializeToString())

        class OnnxParser:
            @api()
            def __init__(self, network, logger):
                self._network, self._faults = network, []

            @api()
            def parse(self, content):
                self._network.model = model = onnx.load_model_from_string(content)
                gpu.precision = _detect_precision(model)
                self._faults = find_parser_errors(model) + [
                    "injected into parse"
                ] * gpu.should_fail("parse")
                return not self._faults

            @property
            @api()
            def num_errors(self):
                return len(self._faults)

            @api()
            def get_error(self, index):
                return self._faults[index]

        class IExecutionContext:
            def attach(self, engine):
                self._engine, self._addresses = engine, {}
                return self

            @api(False)
            def set_tensor_address(self, name, address):
                assert name in self._engine.shapes and address % 256 == 0
                self._addresses[name] = address
                return True

            @api(False)
            def execute_async_v3(self, stream_handle):
                assert stream_handle == STREAM_HANDLE
                assert set(self._addresses) == set(self._engine.shapes)
                gpu.queue.append(self._run)
                return True

            def _run(self):
                def tensor(name):
                    pointer = ctypes.cast(self._addresses[name], ctypes.POINTER(ctypes.c_float))
                    return np.ctypeslib.as_array(pointer, self._engine.shapes[name])

                inputs = {
                    each.name: tensor(each.name) for each in self._engine.session.get_inputs()
                }
                names = [name for name in self._addresses if name not in inputs]
                results = self._engine.session.run(names, inputs)
                for name, values in zip(names, results, strict=True):
                    corrupt = gpu.corrupt.get(gpu.precision, lambda name, values: values)
                    tensor(name)[...] = corrupt(name, values)

        class ICudaEngine:
            def load(self, plan):
                self.session = ort.InferenceSession(plan, providers=["CPUExecutionProvider"])
                tensors = (*self.session.get_inputs(), *self.session.get_outputs())
                # TensorRT does not guarantee the graph's tensor order.
                self.shapes = {tensor.name: tuple(tensor.shape) for tensor in reversed(tensors)}
                return self

            @api(None)
            def create_execution_context(self):
                return IExecutionContext().attach(self)

            @property
            @api()
            def num_io_tensors(self):
                return len(self.shapes)

            @api()
            def get_tensor_name(self, index):
                return list(self.shapes)[index]

            @api((-1,))
            def get_tensor_shape(self, name):
                return self.shapes[name]

            @api(types["DataType"].HALF)
            def get_tensor_dtype(self, name):
                return types["DataType"].FLOAT

            @api()
            def get_tensor_mode(self, name):
                is_input = name in [each.name for each in self.session.get_inputs()]
                return types["TensorIOMode"]["INPUT" if is_input else "OUTPUT"]

        class Runtime:
            @api()
            def __init__(self, logger):
                gpu.logger = logger

            @api(None)
            def deserialize_cuda_engine(self, plan):
                if plan == b"from another version":
                    return None
                gpu.precision = _detect_precision(onnx.load_model_from_string(plan))
                return ICudaEngine().load(plan)

        vars(trt).update({name: kind for name, kind in types.items() if name != "Severity"})
        vars(trt).update({c.__name__: c for c in (ILogger, Builder, OnnxParser, Runtime)})
        trt.__version__, trt.float32 = version, types["DataType"].FLOAT
        return trt


def _detect_precision(model):
    types = {weight.data_type for weight in model.graph.initializer}
    return "fp16" if onnx.TensorProto.FLOAT16 in types else "fp32"
