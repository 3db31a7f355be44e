"""The processes of record.launch.py. This module imports only the standard library."""

import re
import sys
from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from posixpath import join

from ...errors import InputError
from ..tf_selection import list_tf_topics
from .process_spec import DEFAULT_IMAGE, get_camera_info_topic, resolve_arguments

ARGUMENTS = {  # name: (default, description)
    "out": ("", "The new bag's directory. Default: one named after the time."),
    "image": (DEFAULT_IMAGE, "The camera's topic. Its /compressed form uses far less disk space."),
    "camera_info": ("", "Its CameraInfo topic. Default: camera_info in the image's namespace."),
    "pose_topic": ("", "An Odometry or PoseStamped topic, if TF does not contain the motion."),
    "depth": ("", "A depth camera's topic, for evaluation. Its CameraInfo is recorded too."),
    "scan": ("", "A 2D lidar's LaserScan topic."),
    "dynamic_mask": ("", "A detector's mask of people and moving objects."),
    "tf": ("", "A TF topic to record, in addition to tf in the camera's namespaces and /tf."),
    "namespace": ("", "The namespace of relative topics."),
}


def plan_processes(arguments: Mapping[str, str], share_directory: Path) -> list[list[str]]:
    """Return the command lines of the recorder and of the monitor of its topics."""
    values = resolve_arguments(arguments, ARGUMENTS)
    namespace = join("/", values["namespace"])
    names = {
        "image": values["image"],
        "camera_info": values["camera_info"] or get_camera_info_topic(values["image"]),
        "depth": values["depth"],
        "depth_info": values["depth"] and get_camera_info_topic(values["depth"]),
        "pose_topic": values["pose_topic"],
        "scan": values["scan"],
        "dynamic_mask": values["dynamic_mask"],
        "tf": values["tf"],
    }
    required_topics = {role: [join(namespace, name)] for role, name in names.items() if name}
    tf_topics = list_tf_topics(filter(None, [values["image"], values["depth"]]), namespace)
    topics = {*tf_topics, *chain(*required_topics.values())}
    topics |= {f"{topic}_static" for topic in (*tf_topics, *required_topics.get("tf", []))}
    if not values["pose_topic"]:
        required_topics.setdefault("tf", tf_topics)
    monitor = [
        sys.executable,
        "-m",
        "reflect_depth_ros.nodes.record_monitor",
        f"--namespace={namespace}",
    ]
    monitor += [
        f"--{role}={topic}" for role, choices in required_topics.items() for topic in choices
    ]
    pattern = "|".join(map(re.escape, sorted(topics)))
    # Humble has no --topics, and later releases deprecate naming them without it.
    command = ["ros2", "bag", "record", "--regex", f"^({pattern})$"]
    if values["out"]:
        output_directory = Path(values["out"]).expanduser().absolute()
        if output_directory.exists():
            raise InputError(
                f"{output_directory} already exists. Set the argument out to a new directory."
            )
        command += ["--output", str(output_directory)]
    return [command, monitor]
