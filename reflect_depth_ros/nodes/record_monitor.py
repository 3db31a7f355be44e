"""Reports the topics that the recorder is waiting for.

It runs on the Python of `ros2 launch`, so it needs only ROS and the standard library.
"""

import argparse
from collections.abc import Iterator, Sequence

import rclpy
from diagnostic_msgs.msg import DiagnosticStatus
from geometry_msgs.msg import PoseStamped, PoseWithCovarianceStamped
from nav_msgs.msg import Odometry
from rclpy.node import Node
from sensor_msgs.msg import CameraInfo, CompressedImage, Image, LaserScan
from tf2_msgs.msg import TFMessage

from ..faults import Fault
from .runtime.adaptive_subscription import AdaptiveSubscription, import_video_types
from .runtime.diagnostics import DiagnosticsPublisher
from .runtime.process import open_ros_context
from .runtime.status import build_status, replace_fault_message
from .runtime.timers import create_steady_timer

_POLL_PERIOD_S = 0.5  # between queries of the ROS graph
_MESSAGE_TYPES: dict[str, Sequence[type]] = {  # by the launch argument that sets the topic
    "image": (Image, CompressedImage, *import_video_types()),
    "camera_info": (CameraInfo,),
    "depth": (Image, CompressedImage),
    "depth_info": (CameraInfo,),
    "pose_topic": (Odometry, PoseStamped, PoseWithCovarianceStamped),
    "scan": (LaserScan,),
    "dynamic_mask": (Image, CompressedImage),
    "tf": (TFMessage,),
}


class TopicProbe:
    """Checks that messages arrive on one of `topics`.

    After the first message it unsubscribes and checks only for a publisher, so that the camera does
    not send every image twice.
    """

    def __init__(self, node: Node, role: str, topics: Sequence[str]) -> None:
        self.role = role
        remedy = f"set the launch argument {role.replace('depth_info', 'depth')}"
        self._subscriptions = [
            AdaptiveSubscription(
                node, topic, _MESSAGE_TYPES[role], self._ignore_message, remedy=remedy
            )
            for topic in topics
        ]

    @property
    def has_received(self) -> bool:
        """Whether any of the topics has delivered a message."""
        return any(subscription.received_count for subscription in self._subscriptions)

    def match_publishers(self) -> None:
        """Subscribe to new publishers, and unsubscribe from topics that have delivered."""
        for subscription in self._subscriptions:
            if subscription.received_count:
                subscription.close()
            subscription.match_publishers()

    def get_fault(self) -> Fault | None:
        """Return why the topic is not being recorded, or None if it is."""
        if any(
            subscription.received_count and subscription.has_publisher
            for subscription in self._subscriptions
        ):
            return None
        fault = next(
            (subscription for subscription in self._subscriptions if subscription.has_publisher),
            self._subscriptions[-1],
        ).build_silence_fault()
        return replace_fault_message(fault, f"Not being recorded. {fault}")

    def _ignore_message(self, _: object) -> None:
        """`AdaptiveSubscription.received_count` counts it."""


def main() -> None:
    """Report on the topics until a stop signal. Exit with an error if one never had a message."""
    parser = argparse.ArgumentParser(description=__doc__)
    for role in _MESSAGE_TYPES:
        parser.add_argument(f"--{role}", action="append", metavar="TOPIC")
    parser.add_argument("--namespace", default="/")
    arguments = vars(parser.parse_args())
    with open_ros_context() as stop_event:
        node = Node("record_monitor", namespace=arguments.pop("namespace"))
        probes = [TopicProbe(node, role, topics) for role, topics in arguments.items() if topics]

        def iterate_statuses() -> Iterator[DiagnosticStatus]:
            for probe in probes:
                yield build_status(probe.role, "Messages are arriving", error=probe.get_fault())

        for probe in probes:
            create_steady_timer(node, _POLL_PERIOD_S, probe.match_publishers)
        DiagnosticsPublisher(node, [iterate_statuses])
        while not stop_event.is_set():
            rclpy.spin_once(node)
        if missing_roles := [probe.role for probe in probes if not probe.has_received]:
            raise SystemExit(
                f"error: The bag is incomplete: no message arrived for {', '.join(missing_roles)}."
            )


if __name__ == "__main__":
    main()
