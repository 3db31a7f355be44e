"""Converts between `Config` and ROS parameters."""

import math
import sys
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic.fields import FieldInfo
from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor
from rclpy.node import Node

from ...config import Config
from ...config.flat import flatten_config, from_flat, list_fields
from ...config.live import LIVE_SETTINGS
from ...config.parameter_file import is_ros_parameter, validate_parameter_file
from ...config.reference import format_allowed_values
from ...errors import InputError

NodeT = TypeVar("NodeT", bound=Node)
_MAX_INTEGER = 2**63 - 1


def create_node(name: str, node_class: type[NodeT] = Node) -> NodeT:  # type: ignore[assignment]
    """Create a node that declares every parameter override, so that misspelt names are detected."""
    return node_class(name, automatically_declare_parameters_from_overrides=True)


def validate_parameter_files(node_names: Sequence[str] = ()) -> None:
    """Apply `validate_parameter_file` to each `--params-file` of the command line."""
    for flag, path in pairwise(sys.argv):
        if flag == "--params-file":
            validate_parameter_file(Path(path), node_names)


def read_config(nodes: Sequence[Node]) -> Config:
    """Merge the parameters of `nodes` into one `Config`. Raise `InputError` if they conflict."""
    validate_parameter_files([node.get_fully_qualified_name() for node in nodes])
    values: dict[str, Any] = {}
    for node in nodes:
        for name, parameter in node.get_parameters_by_prefix("").items():
            value = parameter.value
            if is_ros_parameter(name) or value is None:
                continue
            if values.setdefault(name, value) != value:
                raise InputError(
                    f"{name} is {value!r} for {node.get_name()} but {values[name]!r} for another "
                    "node of this process. Set it once, under /**."
                )
    return from_flat(values)


def declare_config_parameters(node: Node, config: Config, groups: Sequence[str]) -> None:
    """Declare the parameters of `groups`, with their effective values and their descriptions."""
    values = flatten_config(config)
    for name, field in list_fields().items():
        if node.has_parameter(name):
            node.undeclare_parameter(name)
        if name.split(".")[0] in groups:
            value = None if values[name] == [] else values[name]  # an empty list has no ROS type
            descriptor = _build_descriptor(field, name in LIVE_SETTINGS, value is None)
            node.declare_parameter(name, value, descriptor, ignore_override=True)


def _build_descriptor(field: FieldInfo, is_live: bool, is_unset: bool) -> ParameterDescriptor:
    """Describe a setting. A ROS range is closed, so only `Config` checks an open bound."""
    types = get_args(field.annotation) or (field.annotation,)
    descriptor = ParameterDescriptor(
        description=field.description,
        additional_constraints=format_allowed_values(field),
        read_only=not is_live,
        # With static typing, ROS refuses `3` for a floating-point parameter.
        dynamic_typing=is_unset or (is_live and float in types),
    )
    bounds = {
        name: getattr(constraint, name)
        for constraint in field.metadata
        for name in ("gt", "ge", "lt", "le")
        if hasattr(constraint, name)
    }
    low, high = bounds.get("ge", bounds.get("gt")), bounds.get("le", bounds.get("lt"))
    if bounds and float in types:
        descriptor.floating_point_range = [
            FloatingPointRange(
                from_value=-math.inf if low is None else float(low),
                to_value=math.inf if high is None else float(high),
            )
        ]
    elif bounds and int in types:
        descriptor.integer_range = [
            IntegerRange(
                from_value=-_MAX_INTEGER if low is None else low + ("gt" in bounds),
                to_value=_MAX_INTEGER if high is None else high - ("lt" in bounds),
                step=1,
            )
        ]
    return descriptor
