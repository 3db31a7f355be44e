"""Plays the recording that the launch argument `bag` names.

Unlike `ros2 bag play`, it waits until the nodes are ready, and it also plays ROS 1 bags and TUM
directories.
"""

import argparse
import json
import threading

from rclpy.node import Node
from rclpy.utilities import remove_ros_args
from rosgraph_msgs.msg import Clock

from ..messages.types import TF
from ..recordings import Recording, open_recording
from .player import Player, iterate_in_real_time
from .runtime.message_builder import LIVE
from .runtime.parameters import create_node, read_config, validate_parameter_files
from .runtime.process import DELIVERY_TIMEOUT, open_ros_context

_CLOCK_STEP_NS = 50_000_000  # the minimum interval between /clock messages
_DISCOVERY_DELAY_S = 0.5  # a publisher can match before its subscriber does


def main() -> None:
    """Play a recording, or with `--describe` print its topics and parameters as JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording")
    for name in ("image", "camera_info", "depth"):
        parser.add_argument(f"--{name}", action="append", default=[], metavar="TOPIC")
    parser.add_argument("--describe", action="store_true", help="print the topics as JSON and exit")
    with open_ros_context(validate_parameter_files) as stop_event:
        arguments = parser.parse_args(remove_ros_args()[1:])
        node: Node = create_node("play_node")
        recording = open_recording(
            arguments.recording,
            read_config([node]).input,
            image_topics=arguments.image,
            depth_topics=arguments.depth,
            info_topics=arguments.camera_info,
        )
        if arguments.describe:
            print(json.dumps(_describe_recording(recording)))
        else:
            _play_recording(node, recording, stop_event)


def _get_camera_topics(recording: Recording) -> dict[str, str]:
    """Return the recording's camera topics, keyed by launch argument."""
    return {
        "camera_info" if role == "calibration" else role: topic
        for role, topic in recording.topics.items()
        if role != "poses"
    }


def _describe_recording(recording: Recording) -> dict[str, dict[str, str]]:
    # `Player` publishes the selected robot's TF on /tf, whichever topic it was recorded on.
    parameters = {"input.odom_frame": recording.world_frame, "input.tf_topic": "/tf"}
    if mask_topic := recording.topics.get("dynamic_mask"):
        parameters["input.dynamic_mask_topic"] = mask_topic
    if recording.config.pose_topic:
        parameters["input.pose_topic"] = recording.config.pose_topic
    return {"topics": _get_camera_topics(recording), "parameters": parameters}


def _play_recording(node: Node, recording: Recording, stop_event: threading.Event) -> None:
    player, clock_publisher = Player(node), node.create_publisher(Clock, "/clock", 1)
    required_topics = {
        *_get_camera_topics(recording).values(),
        recording.config.pose_topic or "/tf",
    }
    player.advertise_topic("/tf", TF)
    for message in recording.iter_messages():
        player.advertise_topic(message.topic, message.msgtype)
        if required_topics <= player.publishers.keys():
            break
    node.get_logger().info(f"Waiting for the nodes to subscribe before playing {recording.path}")
    while not (
        player.has_subscribers(required_topics & player.publishers.keys()) or stop_event.wait(0.1)
    ):
        pass
    stop_event.wait(_DISCOVERY_DELAY_S)

    clock_ns = 0
    for message in iterate_in_real_time(recording.iter_messages(), stop_event.wait):
        if stop_event.is_set():
            return
        if message.log_ns >= clock_ns + _CLOCK_STEP_NS:
            clock_ns = message.log_ns
            clock_publisher.publish(Clock(clock=LIVE.build_stamp(clock_ns)))
        player.publish_message(message)
    for publisher in player.publishers.values():
        publisher.wait_for_all_acked(DELIVERY_TIMEOUT)
    node.get_logger().info("The recording has ended")
