"""Validates and applies the parameters that are set while the nodes run."""

from collections.abc import Sequence
from functools import partial

from rcl_interfaces.msg import SetParametersResult
from rclpy.node import Node
from rclpy.parameter import Parameter

from ...config.live import get_live_values
from ...config.parameter_file import is_ros_parameter
from ...errors import InputError
from ..runtime.pipeline_host import PipelineHost

_NUMBER_TYPES = Parameter.Type.INTEGER, Parameter.Type.DOUBLE


class LiveParameters:
    """Applies a change on one of `nodes` to `host`, and mirrors it on the other nodes."""

    def __init__(self, nodes: Sequence[Node], host: PipelineHost) -> None:
        self._nodes, self._host, self._is_mirroring = nodes, host, False
        for node in nodes:
            node.add_on_set_parameters_callback(partial(self._apply_parameters, node))

    def _apply_parameters(self, node: Node, parameters: list[Parameter]) -> SetParametersResult:
        settings = [parameter for parameter in parameters if not is_ros_parameter(parameter.name)]
        if self._is_mirroring or not settings:
            return SetParametersResult(successful=True)
        try:
            for parameter in settings:
                _check_type(node, parameter)
            self._host.update_settings({parameter.name: parameter.value for parameter in settings})
        except InputError as error:
            return SetParametersResult(successful=False, reason=str(error))
        self._mirror_values(node, [parameter.name for parameter in settings])
        return SetParametersResult(successful=True)

    def _mirror_values(self, source: Node, names: list[str]) -> None:
        values = get_live_values(self._host.config)
        source.get_logger().info(", ".join(f"{name} is now {values[name]!r}" for name in names))
        self._is_mirroring = True
        try:
            for node in (node for node in self._nodes if node is not source):
                node.set_parameters(
                    [
                        Parameter(name, value=values[name])
                        for name in names
                        if node.has_parameter(name)
                    ]
                )
        finally:
            self._is_mirroring = False


def _check_type(node: Node, parameter: Parameter) -> None:
    """Refuse what ROS lets through: a deletion, or a non-number where the typing is dynamic."""
    if parameter.type_ == Parameter.Type.NOT_SET:
        raise InputError(f"{parameter.name} cannot be unset at run time. Give it a value.")
    is_dynamic = node.describe_parameter(parameter.name).dynamic_typing
    if is_dynamic and parameter.type_ not in _NUMBER_TYPES:
        raise InputError(f"{parameter.name} cannot be {parameter.value!r}: it should be a number.")
