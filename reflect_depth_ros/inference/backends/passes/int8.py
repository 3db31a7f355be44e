"""Converts a graph for the CPU: dynamically quantised INT8 linear layers, and fused attention.

ONNX Runtime fuses GELU, residual normalisations and convolutions when it loads the graph. Its own
dynamic quantiser is no faster, and lacks the channel smoothing that halves the error.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import onnx

from ...onnx_graph import prune_and_sort_graph
from ..onnx_runtime import CpuRunner
from .attention_fusion import fuse_attention
from .graph_editor import GraphEditor, get_attribute

# Without VNNI, x86 adds pairs of uint8 × int8 products in 16 bits: 8-bit weights could saturate.
WEIGHT_LEVELS = 63
EPSILON = np.float32(1e-12)  # prevents division by zero


def quantise_graph(model: onnx.ModelProto, images: Sequence[np.ndarray]) -> onnx.ModelProto:
    """Quantise `model` in place, and return it.

    `images` are typical inputs for channel smoothing and bias correction. Activation ranges are
    computed on every run.
    """
    editor = GraphEditor(model)
    layers: dict[str, list[onnx.NodeProto]] = defaultdict(list)  # by input tensor
    for matmul in editor.find_nodes("MatMul"):
        weight = editor.get_weight(matmul.input[1])
        if weight is not None and weight.ndim == 2 and weight.dtype == np.float32:
            layers[matmul.input[0]].append(matmul)
    for name, (peak, mean) in _measure_channel_statistics(model, list(layers), images).items():
        weights = [_get_matmul_weight(editor, matmul) for matmul in layers[name]]
        scale = _compute_smoothing_scale(peak, np.hstack(weights))
        smoothed_input = _divide_channels(editor, name, scale)
        for matmul, weight in zip(layers[name], weights, strict=True):
            _replace_linear(editor, matmul, smoothed_input, weight * scale[:, None], mean / scale)
    for softmax in editor.find_nodes("Softmax"):
        fuse_attention(editor, softmax)
    prune_and_sort_graph(model)
    return model


def _get_matmul_weight(editor: GraphEditor, matmul: onnx.NodeProto) -> np.ndarray:
    weight = editor.get_weight(matmul.input[1])
    assert weight is not None
    return weight


def _measure_channel_statistics(
    model: onnx.ModelProto, names: list[str], images: Sequence[np.ndarray]
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Return the peak magnitude and the mean of each channel of the tensors `names`."""
    outputs = model.graph.output
    output_names = [value.name for value in outputs]
    outputs.extend(onnx.ValueInfoProto(name=name) for name in names if name not in output_names)
    results = list(map(CpuRunner(model.SerializeToString(), threads=0), images))
    del outputs[len(output_names) :]
    statistics = {}
    for name in names:
        rows = np.vstack([result[name].reshape(-1, result[name].shape[-1]) for result in results])
        statistics[name] = np.abs(rows).max(axis=0), rows.mean(axis=0)
    return statistics


def _compute_smoothing_scale(peak: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return the factor that divides each input channel and multiplies its weights.

    A few large channels would otherwise use the whole quantisation range. This is SmoothQuant (Xiao
    et al., 2023), which moves part of their magnitude from the input to the weights.
    """
    magnitude = np.abs(weight)
    weight_peak = (magnitude / (magnitude.max(axis=0) + EPSILON)).max(axis=1)
    # A channel that is small during calibration may be large later: clamp to the median.
    peak, weight_peak = (np.maximum(v, np.median(v)) + EPSILON for v in (peak, weight_peak))
    return np.sqrt(peak / weight_peak).astype(np.float32)


def _divide_channels(editor: GraphEditor, name: str, scale: np.ndarray) -> str:
    """Return a new tensor, `name` divided by `scale`. A preceding LayerNorm absorbs the factor."""
    norm = editor.find_producer(name, "LayerNormalization")
    if norm and get_attribute(norm, "axis", -1) == -1:
        terms = [term for term in map(editor.get_weight, norm.input[1:]) if term is not None]
        if len(terms) == len(norm.input) - 1:
            inputs = [norm.input[0], *(editor.add_weight(term / scale) for term in terms)]
            return editor.add_node(norm.op_type, inputs, epsilon=get_attribute(norm, "epsilon"))
    return editor.add_node("Mul", [name, editor.add_weight(1 / scale)])


def _replace_linear(
    editor: GraphEditor, matmul: onnx.NodeProto, source: str, weight: np.ndarray, mean: np.ndarray
) -> None:
    last_node, bias = matmul, np.zeros(weight.shape[1], np.float32)
    # Fold the bias, and a layer scale after it, into the quantised product.
    for op_type in ("Add", "Mul"):
        node = editor.find_sole_consumer(last_node, op_type)
        if (
            node
            and (operand := editor.get_constant_operand(node)) is not None
            and operand.shape == bias.shape
        ):
            last_node = node
            if op_type == "Add":
                bias = operand
            else:
                weight, bias = weight * operand, bias * operand
    step = (np.abs(weight).max(axis=0) + EPSILON) / WEIGHT_LEVELS
    levels = np.rint(weight / step)
    bias = bias + mean @ (weight - levels * step)  # corrects the mean rounding error
    levels_name, step_name, bias_name = map(editor.add_weight, (levels.astype(np.int8), step, bias))
    editor.replace_node(
        last_node, "DynamicQuantizeMatMul", [source, levels_name, step_name, "", bias_name]
    )
