"""A small depth network with the layer types of a real one, built without torch."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from reflect_depth_ros.inference import Bundle, Manifest
from reflect_depth_ros.inference.manifest import MultiViewManifest

WIDTH, HEIGHT, CHANNELS = 32, 24, 16


def build_tiny_graph(seed=0, heads=2):
    """Return patch embedding, attention, layer scale and an Exp head: `depth` and `tokens`."""
    rng = np.random.default_rng(seed)
    nodes, weights = [], []

    def add_constant(values):
        weights.append(numpy_helper.from_array(np.asarray(values), f"w{len(weights)}"))
        return weights[-1].name

    def add_random_weight(*shape, scale=0.2):
        return add_constant(rng.normal(0, scale, shape).astype(np.float32))

    def add_node(op_type, *inputs, name=None, **attributes):
        name = name or f"t{len(nodes)}"
        nodes.append(helper.make_node(op_type, inputs, [name], **attributes))
        return name

    def add_linear(x):
        return add_node(
            "Add",
            add_random_weight(CHANNELS),
            add_node("MatMul", x, add_random_weight(CHANNELS, CHANNELS)),
        )

    def split_heads(x, order):
        return add_node(
            "Transpose", add_node("Reshape", x, add_constant([1, 48, heads, -1])), perm=order
        )

    x = add_node(
        "Conv",
        "image",
        add_random_weight(CHANNELS, 3, 4, 4),
        add_random_weight(CHANNELS),
        strides=[4, 4],
    )
    x = add_node(
        "Transpose", add_node("Reshape", x, add_constant([1, CHANNELS, 48])), perm=[0, 2, 1]
    )
    normed = add_node(
        "LayerNormalization", x, add_random_weight(CHANNELS, scale=1), add_random_weight(CHANNELS)
    )
    q, k, v = (
        split_heads(add_linear(normed), o) for o in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
    )
    attention = add_node(
        "Softmax", add_node("Mul", add_node("MatMul", q, k), add_constant(np.float32(1.5))), axis=-1
    )
    mixed = add_node("Transpose", add_node("MatMul", attention, v), perm=[0, 2, 1, 3])
    mixed = add_linear(add_node("Reshape", mixed, add_constant([1, 48, CHANNELS])))
    x = add_node(
        "Add", add_node("Mul", mixed, add_random_weight(CHANNELS, scale=2)), x, name="tokens"
    )
    x = add_node(
        "Reshape", add_node("Transpose", x, perm=[0, 2, 1]), add_constant([1, CHANNELS, 6, 8])
    )
    add_node(
        "Exp",
        add_node("Conv", x, add_random_weight(1, CHANNELS, 1, 1, scale=0.05), add_random_weight(1)),
        name="depth",
    )

    def make_value_info(name, *shape):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)

    outputs = [make_value_info("depth", 1, 1, 6, 8), make_value_info("tokens", 1, 48, CHANNELS)]
    graph = helper.make_graph(
        nodes, "tiny", [make_value_info("image", 1, 3, HEIGHT, WIDTH)], outputs, weights
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def write_bundle(directory, graph=None, **fields):
    """Write `graph` or the tiny graph as a depth bundle. `fields` override the manifest's."""
    defaults = {"name": "tiny", "licence": "CC0-1.0", "input_size": (WIDTH, HEIGHT)}
    manifest = Manifest(**defaults | {"convention": "depth"} | fields)
    Bundle.write_directory(directory, manifest, (graph or build_tiny_graph()).SerializeToString())
    return directory


def make_noise_image(seed=0):
    """Return a random uint8 image at the tiny graph's input size."""
    return np.random.default_rng(seed).integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8)


def write_multiview_bundle(directory):
    """Write a multi-view bundle with depth `exp(log_prior)` and the mean image as `deviation`."""
    manifest = MultiViewManifest(
        name="tiny multi-view", licence="CC0-1.0", input_size=(WIDTH, HEIGHT), source_count=2
    )
    shapes = manifest.input_shapes
    nodes = [
        helper.make_node("Exp", ["log_prior"], ["depth"]),
        helper.make_node("ReduceMean", ["images"], ["mean_image"], axes=[1], keepdims=0),
        helper.make_node("ReduceMean", ["mean_image"], ["deviation"], axes=[1]),
    ]
    inputs, outputs = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in items]
        for items in (shapes.items(), [(n, shapes["log_prior"]) for n in ("depth", "deviation")])
    )
    graph = helper.make_graph(nodes, "multiview", inputs, outputs)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    Bundle.write_directory(directory, manifest, model.SerializeToString())
