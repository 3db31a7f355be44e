"""Pattern matching and node replacement in an ONNX graph."""

from collections import defaultdict
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ...onnx_graph import get_tensor_shape, infer_tensor_types


class GraphEditor:
    """Queries and edits a model in place.

    Shapes, weights, producers and consumers are those of the original graph. Nodes that an edit
    leaves unused remain until `prune_and_sort_graph`.
    """

    def __init__(self, model: onnx.ModelProto) -> None:
        self._graph = model.graph
        self._types = infer_tensor_types(model)
        self._weights = {weight.name: weight for weight in model.graph.initializer}
        self._producers = {name: node for node in model.graph.node for name in node.output}
        self._outputs = {value.name for value in model.graph.output}
        self._consumers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        for node in model.graph.node:
            for name in node.input:
                self._consumers[name].append(node)
        if all(opset.domain != "com.microsoft" for opset in model.opset_import):
            model.opset_import.append(helper.make_opsetid("com.microsoft", 1))

    def find_nodes(self, op_type: str) -> list[onnx.NodeProto]:
        """Return all nodes of type `op_type`."""
        return [node for node in self._graph.node if node.op_type == op_type]

    def get_shape(self, name: str) -> tuple[int, ...]:
        """Return the shape of the tensor `name`, or () if it is unknown."""
        return get_tensor_shape(self._types[name]) if name in self._types else ()

    def get_weight(self, name: str) -> np.ndarray | None:
        """Return the initialiser `name`, or None if the tensor is not one."""
        return numpy_helper.to_array(self._weights[name]) if name in self._weights else None

    def find_producer(self, name: str, op_type: str) -> onnx.NodeProto | None:
        """Return the node that outputs the tensor `name`, if it has the type `op_type`."""
        node = self._producers.get(name)
        return node if node and node.op_type == op_type else None

    def find_sole_consumer(
        self, node: onnx.NodeProto | None, op_type: str
    ) -> onnx.NodeProto | None:
        """Return the node that reads `node`'s output, if it has `op_type` and is the only user."""
        if node is None or node.output[0] in self._outputs:
            return None
        consumers = self._consumers[node.output[0]]
        return consumers[0] if len(consumers) == 1 and consumers[0].op_type == op_type else None

    def get_constant_operand(self, node: onnx.NodeProto | None) -> np.ndarray | None:
        """Return the first constant input of `node`, or None."""
        constants = [name for name in node.input if name in self._weights] if node else []
        return self.get_weight(constants[0]) if constants else None

    def add_weight(self, values: np.ndarray) -> str:
        """Add an initialiser, and return its name."""
        name = f"edited/weight_{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(values, name))
        return name

    def add_node(self, op_type: str, inputs: list[str], **attributes: Any) -> str:
        """Add a standard node with one output, and return the output's name."""
        name = f"edited/{op_type}_{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def replace_node(
        self, node: onnx.NodeProto, op_type: str, inputs: list[str], **attributes: Any
    ) -> None:
        """Replace `node` with a `com.microsoft` operator that has the same output name."""
        output = node.output[0]
        node.CopyFrom(
            helper.make_node(
                op_type, inputs, [output], output, domain="com.microsoft", **attributes
            )
        )


def get_attribute(node: onnx.NodeProto, name: str, default: Any = None) -> Any:
    """Return the value of the attribute `name` of `node`, or `default`."""
    return next((helper.get_attribute_value(a) for a in node.attribute if a.name == name), default)
