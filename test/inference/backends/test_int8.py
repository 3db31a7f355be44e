"""INT8 quantisation and attention fusion."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from reflect_depth_ros.config import InferenceConfig
from reflect_depth_ros.inference import load_model
from reflect_depth_ros.inference.backends.passes.int8 import quantise_graph
from reflect_depth_ros.inference.backends.validation import compute_relative_error

from helpers.tiny_models import HEIGHT, WIDTH, build_tiny_graph, write_bundle


def make_input(seed):
    return np.random.default_rng(seed).normal(size=(1, 3, HEIGHT, WIDTH)).astype(np.float32)


def run_graph(model, seed):
    outputs = ort.InferenceSession(model.SerializeToString()).run(None, {"image": make_input(seed)})
    return dict(enumerate(outputs))


@pytest.mark.parametrize(("seed", "heads"), [(0, 1), (1, 2), (2, 4)])
def test_quantised_graph_matches_original(seed, heads):
    quantised = quantise_graph(build_tiny_graph(seed, heads), [make_input(9)])
    ops = Counter(node.op_type for node in quantised.graph.node)
    assert (ops["DynamicQuantizeMatMul"], ops["MultiHeadAttention"], ops["MatMul"]) == (4, 1, 0)
    assert (
        compute_relative_error(
            run_graph(quantised, seed), run_graph(build_tiny_graph(seed, heads), seed)
        )
        < 0.03
    )


def test_weights_cannot_saturate_16_bit_sums():
    weights = map(
        onnx.numpy_helper.to_array,
        quantise_graph(build_tiny_graph(), [make_input(9)]).graph.initializer,
    )
    largest = max(int(np.abs(w).max()) for w in weights if w.dtype == np.int8)
    assert 2 * 255 * largest <= np.iinfo(np.int16).max


def build_outlier_graph(factor):
    """Return an equivalent graph with one channel times `factor`, and its weights divided by it."""
    graph = build_tiny_graph()
    norm = next(node for node in graph.graph.node if node.op_type == "LayerNormalization")
    factors = dict.fromkeys(norm.input[1:], factor)
    factors |= {n.input[1]: 1 / factor for n in graph.graph.node if n.input[0] == norm.output[0]}
    for weight in graph.graph.initializer:
        if weight.name in factors:
            values = onnx.numpy_helper.to_array(weight).copy()
            values[0] *= factors[weight.name]
            weight.CopyFrom(onnx.numpy_helper.from_array(values, weight.name))
    return graph


def test_smoothing_reduces_error_from_outlier_channel(monkeypatch):
    def measure_error():
        return compute_relative_error(
            run_graph(quantise_graph(build_outlier_graph(100), [make_input(9)]), 0),
            run_graph(build_tiny_graph(), 0),
        )

    smoothed_error = measure_error()
    monkeypatch.setattr(
        "reflect_depth_ros.inference.backends.passes.int8._compute_smoothing_scale",
        lambda peak, _: np.ones_like(peak),
    )
    assert smoothed_error < 0.7 * measure_error()


def test_inaccurate_int8_falls_back_to_fp32(tmp_path, cache):
    bundle = write_bundle(tmp_path / "spiky", build_outlier_graph(1e8))
    backend = load_model(bundle, InferenceConfig(backend="cpu")).backend
    assert (backend.name, backend.error) == ("cpu-fp32", None)
    assert "cpu-int8 was refused" in backend.reason
