"""Reads, validates and simplifies ONNX graphs."""

import math
import tempfile
from collections.abc import Iterator
from graphlib import TopologicalSorter
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError, Message

from ..errors import InputError
from .manifest import AnyManifest, Manifest, MultiViewManifest
from .runtime_import import import_onnxruntime


def read_validated_graph(path: Path, manifest: AnyManifest) -> onnx.ModelProto:
    """Return the graph at `path`, after checking that it is self-contained and fits `manifest`."""

    def create_error(reason: str) -> InputError:
        return InputError(f"{path} {reason}. Recreate the bundle with `reflect-depth export`.")

    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except DecodeError as error:
        raise create_error("is damaged, or is not ONNX") from error
    if any(tensor.data_location == tensor.EXTERNAL for tensor in _iter_tensors(model)):
        raise create_error("stores weights in other files, which a bundle must not read")

    weight_names = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in weight_names]
    names, expected = list(manifest.input_shapes), list(manifest.input_shapes.values())
    if (actual := [get_tensor_shape(value) for value in inputs]) != expected:
        raise create_error(
            f"takes inputs of shapes {actual}, but its manifest specifies {expected}"
        )
    if len(names) > 1 and [value.name for value in inputs] != names:
        raise create_error(f"must name its inputs {names}")
    outputs = [get_tensor_shape(value) for value in model.graph.output]
    if reason := manifest.check_output_shape(outputs[0] if outputs else ()):
        raise create_error(f"{reason}, not {outputs}")
    for value in (*inputs, *model.graph.output):
        shape = get_tensor_shape(value)
        if value.type.tensor_type.elem_type != onnx.TensorProto.FLOAT or min(shape, default=0) < 1:
            raise create_error(f"must give {value.name!r} a fixed shape and the type float32")
    if isinstance(manifest, Manifest) and (class_count := len(manifest.classes)):
        extras = {value.name: get_tensor_shape(value) for value in model.graph.output[1:]}
        if extras.get("classes", ())[:-2] != (1, class_count):
            raise create_error(
                f"has no output `classes` of (1, {class_count}, h, w), which its manifest requires"
            )
    if isinstance(manifest, MultiViewManifest):
        extras = {value.name: get_tensor_shape(value) for value in model.graph.output[1:]}
        if extras.get("deviation") != outputs[0]:
            raise create_error(f"has no output `deviation` of shape {outputs[0]}")
    return model


def _iter_tensors(message: Message) -> Iterator[onnx.TensorProto]:
    """Yield every tensor in `message`, including those in attributes, subgraphs and functions."""
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for child in [value] if isinstance(value, Message) else value:
                yield from _iter_tensors(child)


def get_tensor_shape(value: onnx.ValueInfoProto) -> tuple[int, ...]:
    """Return the shape of `value`, with 0 for each dynamic dimension."""
    return tuple(dim.dim_value for dim in value.type.tensor_type.shape.dim)


def infer_tensor_types(model: onnx.ModelProto) -> dict[str, onnx.ValueInfoProto]:
    """Return each tensor's type and shape by name. Large weights are omitted to avoid a copy."""
    graph = model.graph
    small_weights = [weight for weight in graph.initializer if math.prod(weight.dims) <= 16]
    inputs = [
        onnx.helper.make_tensor_value_info(weight.name, weight.data_type, weight.dims)
        for weight in graph.initializer
    ]
    light_graph = onnx.helper.make_graph(
        graph.node, "", [*graph.input, *inputs], graph.output, small_weights
    )
    graph = onnx.shape_inference.infer_shapes(
        onnx.helper.make_model(light_graph, opset_imports=model.opset_import)
    ).graph
    return {value.name: value for value in (*graph.input, *graph.value_info, *graph.output)}


def fold_constants(graph: bytes | str) -> onnx.ModelProto:
    """Precompute the nodes that do not depend on an input, such as resized position embeddings.

    `graph` is a serialised model or a file path.
    """
    ort = import_onnxruntime()
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.add_session_config_entry("session.disable_prepacking", "1")
    with tempfile.TemporaryDirectory() as directory:
        options.optimized_model_filepath = str(Path(directory) / "folded.onnx")
        # Gemm would hide linear layers behind reshapes, where neither back end can fuse them.
        ort.InferenceSession(
            graph, options, ["CPUExecutionProvider"], disabled_optimizers=["MatMulAddFusion"]
        )
        model = onnx.load(options.optimized_model_filepath)
    prune_and_sort_graph(model)
    return model


def prune_and_sort_graph(model: onnx.ModelProto) -> None:
    """Remove the nodes, weights and inputs that no output needs, and sort topologically."""
    graph = model.graph
    nodes = list(graph.node)
    producers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    required = {value.name for value in graph.output}
    parents: dict[int, list[int]] = {}
    pending = [producers[name] for name in sorted(required) if name in producers]
    while pending:
        if (index := pending.pop()) not in parents:
            required.update(inputs := list(_iter_node_inputs(nodes[index])))
            parents[index] = [producers[name] for name in inputs if name in producers]
            pending += parents[index]
    del graph.node[:]
    graph.node.extend(nodes[index] for index in TopologicalSorter(parents).static_order())
    del graph.value_info[:]
    for values in (graph.initializer, graph.input):
        for index in reversed(range(len(values))):
            if values[index].name not in required:
                del values[index]
    domains = {node.domain for node in graph.node} | {""}
    opsets = [opset for opset in model.opset_import if opset.domain in domains]
    del model.opset_import[:]
    model.opset_import.extend(opsets)


def _iter_node_inputs(node: onnx.NodeProto) -> Iterator[str]:
    """Yield the input names of `node`, including those that its subgraphs read."""
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _iter_node_inputs(inner)
