"""Builds rclpy messages from NumPy arrays."""

from array import array
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
from rclpy.serialization import serialize_message

from ...messages.builder import MessageBuilder


@cache
def import_message_class(msgtype: str) -> type:
    """Return the rclpy class of a type name such as `sensor_msgs/msg/Image`."""
    package, _, name = msgtype.split("/")
    return getattr(import_module(f"{package}.msg"), name)


def to_typed_array(values: np.ndarray, typecode: str = "B") -> array:
    """Copy the bytes of `values` into an `array.array` of `typecode`.

    rclpy validates each element of `bytes` or a list, but accepts an `array` as a whole.
    """
    data = array(typecode)
    data.frombytes(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)
    return data


def _create_message(msgtype: str, **fields: Any) -> Any:
    for name in fields.keys() & {
        "data",
        "d",
        "ranges",
    }:  # sequences; fixed-size arrays remain ndarrays
        fields[name] = to_typed_array(fields[name], fields[name].dtype.char)
    return import_message_class(msgtype)(**fields)


LIVE = MessageBuilder(_create_message, serialize_message)
