"""Resolves configured frame names in a TF tree whose frames may carry a robot's prefix."""

import re

from ..geometry.transform_tree import TransformTree
from .tf_topics import get_namespace

_PREFIX = re.compile(r"(.+_)(?=base_link$|odom$)|.+/")  # `robot1_base_link`, `robot1/camera`


def get_prefix(frame: str) -> str:
    """Return the robot's prefix with its separator, or an empty string."""
    return match[0] if (match := _PREFIX.match(frame)) else ""


def find_prefixes(tree: TransformTree, frame: str) -> list[str]:
    """Return the prefixes of `frame` and of its ancestors, nearest first."""
    return list(filter(None, map(get_prefix, tree.get_path_to_root(frame))))


def find_frame(tree: TransformTree, name: str, robot_frame: str) -> str | None:
    """Return the frame that `name` means for the robot that has `robot_frame`, if TF has it.

    Robots that share a map are all linked, so an ancestor or a frame with the robot's prefix takes
    precedence over the plain `name`.
    """
    if name in tree.get_path_to_root(robot_frame):
        return name
    candidates = [prefix + name for prefix in (*find_prefixes(tree, robot_frame), "")]
    return next((frame for frame in candidates if tree.are_connected(frame, robot_frame)), None)


def find_body_frame(tree: TransformTree, name: str, camera_frame: str) -> str | None:
    """Like `find_frame`, but never return the unprefixed frame of another robot."""
    frame = find_frame(tree, name, camera_frame)
    if frame == name and name.startswith("base_") and find_prefixes(tree, camera_frame):
        ancestors = tree.get_path_to_root(camera_frame)
        common_ancestor = next(
            ancestor for ancestor in tree.get_path_to_root(frame) if ancestor in ancestors
        )
        if _is_global_frame(common_ancestor) or common_ancestor.endswith("odom"):
            return None
    return frame


def find_world_frame(
    tree: TransformTree, camera_frame: str, odom_frame: str, map_frame: str
) -> str | None:
    """Return the frame to fuse depth in, if TF links `camera_frame` to one."""
    frame = find_frame(tree, odom_frame, camera_frame)
    ancestors = tree.get_path_to_root(camera_frame)
    if odom_frame != "odom" or frame in ancestors:
        return frame
    for ancestor in ancestors[1:]:
        if ancestor.endswith("odom"):
            return ancestor
    if frame == "odom" and find_prefixes(tree, camera_frame) and frame in tree.parents:
        frame = None  # the odometry of an unprefixed robot on the same map
    global_frames = (name for name in ancestors[1:] if name == map_frame or _is_global_frame(name))
    return frame or next(global_frames, None)


def add_namespace_prefix(tree: TransformTree, frame: str, topic: str) -> str:
    """Return `frame`, or `robot1/<frame>` if TF has only that and `topic` is in `/robot1`.

    `frame_prefix` renames the frames of robot_state_publisher, but not a driver's `frame_id`.
    """
    if frame in tree.parents:
        return frame
    namespace = get_namespace(topic)
    candidates = (f"{path}/{frame}".lstrip("/") for path in (namespace, *namespace.parents))
    return next((candidate for candidate in candidates if candidate in tree.parents), frame)


def _is_global_frame(frame: str) -> bool:
    return frame.rpartition("/")[2] in ("map", "world")
