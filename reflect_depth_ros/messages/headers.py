"""Reads the stamp and the frame from the header of a ROS message."""

from typing import Any

from ..geometry.trajectory import SECOND_NS


def to_nanoseconds(time: Any) -> int:
    """Convert a builtin_interfaces/Time to nanoseconds."""
    return time.sec * SECOND_NS + time.nanosec


def get_stamp_ns(message: Any) -> int:
    """Return `message.header.stamp` in nanoseconds."""
    return to_nanoseconds(message.header.stamp)


def get_frame_id(message: Any) -> str:
    """Return `message.header.frame_id` without the leading slash that ROS 1 allowed."""
    return message.header.frame_id.lstrip("/")
