"""The TensorRT back end, against a strict fake with injected failures."""

import logging
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import warp as wp

from reflect_depth_ros import Camera
from reflect_depth_ros.config import InferenceConfig
from reflect_depth_ros.inference import Backend, describe_backends, load_model
from reflect_depth_ros.inference.backends import tensorrt_detection as gpu_module
from reflect_depth_ros.inference.backends.passes.fp16 import convert_to_fp16
from reflect_depth_ros.inference.onnx_graph import infer_tensor_types
from reflect_depth_ros.storage.cache import store_cached_file

from helpers.fake_tensorrt import FakeGpu, find_parser_errors
from helpers.tiny_models import HEIGHT, WIDTH, build_tiny_graph, make_noise_image, write_bundle

CAMERA = Camera.from_fov(WIDTH, HEIGHT, 60)
BOTH_PRECISIONS = {"fp16", "fp32"}


def assert_matches_fp32(model, bundle, tolerance):
    reference_model = load_model(bundle, InferenceConfig(backend="cpu", precision="fp32"))
    predictions = [model.predict(make_noise_image(seed), CAMERA) for seed in range(2)]
    for seed, prediction in enumerate(predictions):
        expected = reference_model.predict(make_noise_image(seed), CAMERA)
        assert prediction.fault is None
        np.testing.assert_allclose(prediction.values, expected.values, rtol=tolerance)
        assert prediction.extras["tokens"].shape == expected.extras["tokens"].shape


def test_fp16_is_the_default_on_a_gpu(gpu, bundle, caplog):
    with caplog.at_level(logging.INFO):
        model = load_model(bundle)
    assert (model.backend.name, model.backend.error) == ("tensorrt-fp16", None)
    assert "runs on tensorrt-fp16: TensorRT 10.3.0 found Orin" in caplog.text
    assert_matches_fp32(model, bundle, 0.01)


def test_engine_runs_in_different_thread_than_build(gpu, bundle):
    model = load_model(bundle)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(assert_matches_fp32, model, bundle, 0.01).result()
    assert model.backend.name == "tensorrt-fp16"


def test_calls_after_the_first_replay_a_cuda_graph(gpu, bundle):
    model = load_model(bundle)
    launch_count = gpu.graph_launch_count
    assert_matches_fp32(model, bundle, 0.01)
    assert gpu.graph_launch_count == launch_count + 2


def test_engine_runs_without_cuda_graph_if_capture_fails(gpu, bundle):
    gpu.failing["capture"] = BOTH_PRECISIONS
    model = load_model(bundle)
    assert_matches_fp32(model, bundle, 0.01)
    assert (model.backend.name, gpu.graph_launch_count) == ("tensorrt-fp16", 0)


def test_tensorrt_for_rtx_builds_for_the_current_gpu_without_a_timing_cache(bundle, monkeypatch):
    gpu = FakeGpu(monkeypatch, "1.7.1", module="tensorrt_rtx")
    model = load_model(bundle)
    assert model.backend == Backend("tensorrt-fp16", "TensorRT for RTX 1.7.1 found Orin")
    assert "set_compute_capability" in {name for _, name, _ in gpu.calls}
    assert not gpu.timing_cache_inputs
    assert_matches_fp32(model, bundle, 0.01)


def test_tensorrt_is_preferred_to_tensorrt_for_rtx(bundle, monkeypatch):
    FakeGpu(monkeypatch, "1.7.1", module="tensorrt_rtx")
    FakeGpu(monkeypatch)
    assert load_model(bundle).backend.reason == "TensorRT 10.3.0 found Orin"


def test_settings_choose_fp32_or_the_cpu(gpu, bundle):
    assert load_model(bundle, InferenceConfig(backend="cpu")).backend.name == "cpu-int8"
    assert not gpu.calls
    assert load_model(bundle, InferenceConfig(precision="fp32")).backend.name == "tensorrt-fp32"


@pytest.mark.parametrize(
    "call",
    [
        *("Runtime", "Builder", "create_network", "parse", "create_builder_config"),
        *("build_serialized_network", "deserialize_cuda_engine", "create_execution_context"),
        *("get_tensor_shape", "get_tensor_dtype", "empty", "alignment", "set_tensor_address"),
        "execute_async_v3",
    ],
)
def test_failing_call_falls_back_to_cpu_with_error(gpu, bundle, call):
    gpu.failing[call] = BOTH_PRECISIONS
    model = load_model(bundle)
    assert model.backend.name == "cpu-int8"
    assert "tensorrt-fp16 was refused" in model.backend.error
    assert "tensorrt-fp32 was refused" in model.backend.error
    if "_" in call or call == "parse":
        assert f"injected into {call}" in model.backend.error
    assert_matches_fp32(model, bundle, 0.05)


@pytest.mark.parametrize("call", ["parse", "build_serialized_network", "execute_async_v3"])
def test_fp16_failure_falls_back_to_tensorrt_fp32(gpu, bundle, call):
    gpu.failing[call] = {"fp16"}
    model = load_model(bundle)
    assert (model.backend.name, model.backend.error) == ("tensorrt-fp32", None)
    assert call in model.backend.reason


@pytest.mark.parametrize(
    "call", ["create_timing_cache", "set_timing_cache", "get_timing_cache", "serialize"]
)
def test_timing_cache_failure_does_not_stop_build(gpu, bundle, call):
    gpu.failing[call] = BOTH_PRECISIONS
    assert load_model(bundle).backend.name == "tensorrt-fp16"


def test_timing_cache_is_reused_unless_rejected(gpu, bundle, tmp_path):
    load_model(bundle)
    load_model(write_bundle(tmp_path / "second", build_tiny_graph(1)))
    assert gpu.timing_cache_inputs == [b"", b"timings"]
    gpu.failing["set_timing_cache"] = BOTH_PRECISIONS
    load_model(write_bundle(tmp_path / "third", build_tiny_graph(2)))
    assert gpu.timing_cache_inputs[2:] == [b"timings", b""]


def make_stale_corruption():
    first = {}
    return lambda name, values: first.setdefault(name, values)


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda name, values: values * 1.1,
        lambda name, values: values * np.nan,
        lambda name, values: values * 0 + values.mean(),
        lambda name, values: -values if name == "tokens" else values,
        make_stale_corruption(),
    ],
    ids=["scaled", "nan", "constant", "extra output", "stale"],
)
def test_engine_with_wrong_output_is_rejected(gpu, bundle, corrupt):
    gpu.corrupt["fp16"] = corrupt
    assert load_model(bundle).backend.name == "tensorrt-fp32"
    gpu.corrupt["fp32"] = corrupt
    model = load_model(bundle)
    assert model.backend.name == "cpu-int8"
    assert "differs from FP32" in model.backend.error
    assert gpu.builds == ["fp16", "fp32"]  # a refused engine is not built on every start


@pytest.mark.parametrize("value", [np.nan, np.inf, 0])
def test_runtime_overflow_falls_back_without_dropping_frame(gpu, bundle, value):
    model = load_model(bundle)
    gpu.corrupt["fp16"] = lambda name, values: np.full_like(values, value)
    assert_matches_fp32(model, bundle, 1e-4)
    assert model.backend.name == "tensorrt-fp32"


@pytest.mark.parametrize("call", ["execute_async_v3", "stream"])
def test_runtime_gpu_failure_falls_back_without_dropping_frame(gpu, bundle, call):
    model = load_model(bundle)
    gpu.failing[call] = BOTH_PRECISIONS
    assert_matches_fp32(model, bundle, 0.05)
    assert model.backend.name == "cpu-int8"
    assert "tensorrt-fp32 was refused" in model.backend.error


def test_constant_input_does_not_trigger_fallback(gpu, bundle):
    model = load_model(bundle)
    prediction = model.predict(np.zeros_like(make_noise_image()), CAMERA)
    assert "constant" in prediction.fault and not prediction.values.any()
    assert model.backend.name == "tensorrt-fp16"


def test_engine_is_built_once_per_model_and_platform(gpu, bundle, tmp_path, monkeypatch):
    changes = [
        lambda: None,
        lambda: onnx.save(build_tiny_graph(1), bundle / "model.onnx"),
        lambda: setattr(gpu.trt, "__version__", "10.16.1"),
        lambda: setattr(gpu.device, "sm_count", 16),
        lambda: monkeypatch.setattr(wp, "get_cuda_driver_version", lambda: (13, 0)),
        lambda: (tmp_path / "release").write_text("# R36 (release), REVISION: 4.3"),
    ]
    monkeypatch.setattr(gpu_module, "JETSON_RELEASE", tmp_path / "release")
    for count, change in enumerate(changes, 1):
        change()
        assert {load_model(bundle).backend.name for _ in range(2)} == {"tensorrt-fp16"}
        assert len(gpu.builds) == count


@pytest.mark.parametrize(
    "corrupt_file",
    [
        lambda path: path.write_bytes(path.read_bytes()[:100]),
        lambda path: store_cached_file(path.parent, ".engine", b"from another version"),
    ],
    ids=["truncated", "does not load"],
)
def test_corrupt_cached_engine_is_rebuilt(gpu, bundle, cache, corrupt_file):
    load_model(bundle)
    corrupt_file(next(cache.rglob("*.engine")))
    assert load_model(bundle).backend.name == "tensorrt-fp16"
    assert gpu.builds == ["fp16", "fp16"]


def test_unusable_tensorrt_with_gpu_is_error(bundle, monkeypatch):
    FakeGpu(monkeypatch, version="8.6.2")
    assert "8.6.2 is older than 10.3" in load_model(bundle).backend.error
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    assert "tensorrt does not import" in load_model(bundle).backend.error
    assert "tensorrt does not import" in describe_backends(InferenceConfig())


def test_no_gpu_is_an_error_only_if_one_is_expected(gpu, bundle, monkeypatch, tmp_path):
    monkeypatch.setattr(wp, "is_cuda_available", lambda: False)
    monkeypatch.setattr(gpu_module, "JETSON_RELEASE", tmp_path / "release")
    assert load_model(bundle).backend.error is None
    assert "no CUDA GPU" in load_model(bundle, InferenceConfig(backend="tensorrt")).backend.error
    (tmp_path / "release").write_text("# R36")
    assert "warp-lang<1.18" in load_model(bundle).backend.error
    monkeypatch.setattr(gpu_module, "CUDA_DRIVER", "libabsent.so")
    assert "no NVIDIA driver" in load_model(bundle).backend.error


def test_fp16_pass_keeps_overflow_prone_nodes_in_fp32():
    model = convert_to_fp16(build_tiny_graph())
    assert not find_parser_errors(model)
    types = {
        name: value.type.tensor_type.elem_type for name, value in infer_tensor_types(model).items()
    }
    fp16_ops = [
        n.op_type for n in model.graph.node if types[n.output[0]] == onnx.TensorProto.FLOAT16
    ]
    assert fp16_ops.count("MatMul") == 6 and fp16_ops.count("Conv") == 1  # the other is the head
    assert not {"LayerNormalization", "Softmax", "Exp"} & set(fp16_ops)
    cast_outputs = {node.output[0] for node in model.graph.node if node.op_type == "Cast"}
    assert not [n for n in model.graph.node if n.op_type == "Cast" and n.input[0] in cast_outputs]


def test_weights_beyond_fp16_stay_in_fp32():
    model = build_tiny_graph()
    first = model.graph.initializer[0]
    huge = onnx.numpy_helper.to_array(first) * 1e6
    first.CopyFrom(onnx.numpy_helper.from_array(huge, first.name))
    for weight in convert_to_fp16(model).graph.initializer:
        assert np.isfinite(onnx.numpy_helper.to_array(weight)).all()
