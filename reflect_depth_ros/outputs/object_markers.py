"""The `objects` topic: a translucent box and a label for each object instance."""

import math
from collections.abc import Iterable
from typing import Any

from ..geometry.trajectory import Pose
from ..messages.builder import MessageBuilder
from ..objects import ObjectInstance
from .markers import MARKER_ARRAY_TYPE

# Constants of visualization_msgs/Marker.
_DELETE_ALL = 3
_CUBE = 1
_TEXT_VIEW_FACING = 9
_BOX_ALPHA = 0.35
_TEXT_HEIGHT_M = 0.12


def build_object_markers(
    builder: MessageBuilder, frame_id: str, objects: Iterable[ObjectInstance]
) -> Any:
    """Return a MarkerArray that replaces the previous one. Each class has its own namespace."""
    header = builder.build_header(0, frame_id)  # a stamp of zero selects the latest transform

    def build_marker(**fields: Any) -> Any:
        return builder.create_message("visualization_msgs/msg/Marker", header=header, **fields)

    def build_color(*rgba: float) -> Any:
        fields = dict(zip("rgba", map(float, rgba), strict=True))
        return builder.create_message("std_msgs/msg/ColorRGBA", **fields)

    markers = [build_marker(action=_DELETE_ALL)]
    for instance in objects:
        (x_m, y_m, z_m), half_yaw_rad = instance.center_m, instance.yaw_rad / 2
        quaternion = 0, 0, math.sin(half_yaw_rad), math.cos(half_yaw_rad)
        label_z_m = z_m + instance.size_m[2] / 2 + 1.5 * _TEXT_HEIGHT_M
        box = build_marker(
            ns=instance.class_name,
            id=2 * instance.id,
            type=_CUBE,
            frame_locked=True,
            pose=builder.build_pose(Pose(instance.center_m, quaternion)),
            scale=builder.build_geometry("Vector3", instance.size_m),
            color=build_color(*(level / 255 for level in instance.color), _BOX_ALPHA),
        )
        label = build_marker(
            ns=instance.class_name,
            id=2 * instance.id + 1,
            type=_TEXT_VIEW_FACING,
            frame_locked=True,
            pose=builder.build_pose(Pose((x_m, y_m, label_z_m), (0, 0, 0, 1))),
            scale=builder.build_geometry("Vector3", (0, 0, _TEXT_HEIGHT_M)),
            color=build_color(1, 1, 1, 1),
            text=f"{instance.class_name}\n{instance.confidence:.2f}",
        )
        markers += [box, label]
    return builder.create_message(MARKER_ARRAY_TYPE, markers=markers)
