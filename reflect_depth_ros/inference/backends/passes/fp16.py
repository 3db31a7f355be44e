"""Converts a graph to mixed precision for TensorRT, which takes each layer's type from the graph.

Convolutions and matrix products become FP16. Elementwise and data-movement operators become FP16 if
their inputs are. Everything else stays FP32: inputs, outputs, normalisations, softmax, reductions,
and the head, whose exponentials and quotients would overflow at 65,504.

ONNX Runtime's `convert_float_to_float16` cannot replace this pass. It casts to FP16 and back
between two FP32 nodes and before each output, so the head still overflows, and it leaves the nodes
out of topological order.
"""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from ...onnx_graph import infer_tensor_types, prune_and_sort_graph

MATRIX_OPS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
ELEMENTWISE_OPS = {"Add", "Sub", "Mul", "Concat"}
# Only their first input is data: the others are shapes, indices or scales.
SINGLE_INPUT_OPS = {
    *("Relu", "Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze"),
    *("Slice", "Split", "Gather", "Resize", "DepthToSpace"),
}
FP16 = np.finfo(np.float16)


def convert_to_fp16(model: onnx.ModelProto) -> onnx.ModelProto:
    """Convert `model` in place, and return it. Weights outside FP16's range stay FP32."""
    graph = model.graph
    weights = {w.name: w for w in graph.initializer if w.data_type == TensorProto.FLOAT}
    values = infer_tensor_types(model).values()
    float_names = {v.name for v in values if v.type.tensor_type.elem_type == TensorProto.FLOAT}
    fp16_outputs: set[str] = set()
    # Every tensor gets a copy in the other type, and `prune_and_sort_graph` removes
    # the unused ones.
    fp16_names = {name: f"{name}/fp16" for name in float_names}
    for name, weight in weights.items():
        array = numpy_helper.to_array(weight)
        if (largest := np.abs(array).max(initial=0)) > FP16.max or 0 < largest < FP16.tiny:
            del fp16_names[name]
        else:
            graph.initializer.append(
                numpy_helper.from_array(array.astype(np.float16), fp16_names[name])
            )

    # The head is the last of `MATRIX_OPS` on each path, and every node after it.
    before_head: set[str] = set()
    for node in reversed(graph.node):
        if node.op_type in MATRIX_OPS or before_head.intersection(node.output):
            before_head.update(node.input)

    for node in graph.node:
        if not before_head.intersection(node.output):
            continue
        data_inputs = (
            node.input[:1] if node.op_type in SINGLE_INPUT_OPS else list(filter(None, node.input))
        )
        has_fp16_inputs = node.op_type in ELEMENTWISE_OPS | SINGLE_INPUT_OPS and all(
            name in fp16_outputs or name in weights for name in data_inputs
        )
        if (node.op_type in MATRIX_OPS or has_fp16_inputs) and all(
            n in fp16_names for n in (*data_inputs, *node.output)
        ):
            fp16_outputs.update(node.output)
            node.input[: len(data_inputs)] = [fp16_names[name] for name in data_inputs]
            node.output[:] = [fp16_names[name] for name in node.output]

    for name in sorted(float_names - set(weights)):
        if name in fp16_outputs:
            graph.node.append(
                helper.make_node("Cast", [fp16_names[name]], [name], to=TensorProto.FLOAT)
            )
        else:
            graph.node.append(
                helper.make_node("Cast", [name], [fp16_names[name]], to=TensorProto.FLOAT16)
            )
    prune_and_sort_graph(model)
    return model
