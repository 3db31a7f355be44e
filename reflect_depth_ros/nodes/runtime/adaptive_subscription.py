"""A subscription that takes its message type and QoS from the topic's publishers."""

import time
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from ...faults import Fault, FaultCode
from ...messages.types import COMPRESSED_IMAGE, VIDEO_TYPES
from .status import SourcedFault

_MAX_SUGGESTED_TOPICS = 8  # keeps the fault message short
_VIDEO_QUEUE_LENGTH = 64  # messages: one lost packet makes all up to the next keyframe useless


def get_type_name(message_type: type) -> str:
    """Return the ROS name of a message class, such as `sensor_msgs/msg/Image`."""
    return f"{message_type.__module__.split('.')[0]}/msg/{message_type.__name__}"


def import_video_types() -> list[type]:
    """Return the message classes of the video transports whose packages are installed."""
    names = (msgtype.split("/msg/") for msgtype in VIDEO_TYPES)
    modules = (
        (import_module(f"{package}.msg"), name) for package, name in names if find_spec(package)
    )
    return [getattr(module, name) for module, name in modules if hasattr(module, name)]


class AdaptiveSubscription:
    """Subscribes once a publisher exists, and again whenever the offered type or QoS changes.

    No fixed QoS suits every camera: a reliable subscriber receives nothing from a best-effort
    publisher, and a best-effort subscriber loses most large images from a reliable publisher.
    """

    def __init__(
        self,
        node: Node,
        name: str,
        types: Sequence[type],
        callback: Callable[[Any], None],
        *,
        queue_length: int = 5,
        best_effort: bool = False,
        transports: Sequence[str] = (),
        remedy: str = "",
    ) -> None:
        """Prepare a subscription to `name`, which may have any of `types`.

        `transports` are image_transport suffixes, tried in order while `name` has no publisher.
        `remedy` tells the user how to select another topic; the default is a remapping.
        """
        self._remedy = remedy or f"remap {name}"
        self._is_closed = False
        self.topic: str = node.resolve_topic_name(name)
        self.received_count = 0
        self.last_received_s = time.monotonic()
        self._node, self._callback, self._queue_length = node, callback, queue_length
        self._types = {get_type_name(message_type): message_type for message_type in types}
        self._topics = [self.topic, *(f"{self.topic}/{transport}" for transport in transports)]
        self._forces_best_effort = best_effort
        self._publishers: list[Any] = []
        self._subscription: Any = None
        self._settings: tuple | None = None

    @property
    def has_publisher(self) -> bool:
        """Whether the topic had a publisher of an accepted type at the last `match_publishers`."""
        return any(info.topic_type in self._types for info in self._publishers)

    @property
    def is_best_effort(self) -> bool:
        """Whether a subscription exists and is best-effort."""
        subscription = self._subscription
        return subscription is not None and (
            subscription.qos_profile.reliability == ReliabilityPolicy.BEST_EFFORT
        )

    def match_publishers(self) -> None:
        """Query the ROS graph, and create or replace the subscription to match the publishers."""
        for topic in self._topics:
            self._publishers = self._node.get_publishers_info_by_topic(topic)
            if self._publishers:
                break
        compatible_publishers = [
            info for info in self._publishers if info.topic_type in self._types
        ]
        if self._is_closed or not compatible_publishers:
            return
        offered_qos = [info.qos_profile for info in compatible_publishers]
        is_reliable = not self._forces_best_effort and all(
            offer.reliability == ReliabilityPolicy.RELIABLE for offer in offered_qos
        )
        is_transient_local = all(
            offer.durability == DurabilityPolicy.TRANSIENT_LOCAL for offer in offered_qos
        )
        topic_type = compatible_publishers[0].topic_type
        settings = topic, topic_type, is_reliable, is_transient_local
        if settings == self._settings:
            return
        if self._subscription is not None:
            self._node.destroy_subscription(self._subscription)
        may_be_video = topic_type in (COMPRESSED_IMAGE, *VIDEO_TYPES)
        qos = QoSProfile(
            depth=_VIDEO_QUEUE_LENGTH if may_be_video else self._queue_length,
            reliability=ReliabilityPolicy.RELIABLE
            if is_reliable
            else ReliabilityPolicy.BEST_EFFORT,
            durability=DurabilityPolicy.TRANSIENT_LOCAL
            if is_transient_local
            else DurabilityPolicy.VOLATILE,
        )
        self._subscription = self._node.create_subscription(
            self._types[topic_type], topic, self._on_message, qos
        )
        self._settings = settings
        reliability = "reliable" if is_reliable else "best effort"
        self._node.get_logger().info(f"Reading {topic} ({topic_type}, {reliability})")

    def suspend(self) -> None:
        """Unsubscribe until the next `match_publishers`."""
        if self._subscription is not None:
            self._node.destroy_subscription(self._subscription)
        self._subscription = self._settings = None

    def close(self) -> None:
        """Unsubscribe permanently. `match_publishers` still updates `has_publisher`."""
        self.suspend()
        self._is_closed = True

    def build_silence_fault(self) -> Fault:
        """Return a fault that explains why no message arrives, with its remedy."""
        if self.has_publisher:
            message = f"{self.topic} has a publisher, but no message arrives. Check that node."
            return SourcedFault(FaultCode.TOPIC_SILENT, message, self.topic)
        topic_type = self._publishers[0].topic_type if self._publishers else ""
        if topic_type in VIDEO_TYPES and not find_spec(package := topic_type.partition("/")[0]):
            message = (
                f"{self.topic} is video, and its message package {package} is not installed. "
                f"Install ros-$ROS_DISTRO-{package.replace('_', '-')}."
            )
            return SourcedFault(FaultCode.INPUT_INVALID, message, self.topic)
        if self._publishers:
            message = (
                f"{self.topic} is a {topic_type}, not a "
                f"{' or '.join(self._types)}. Correct its type, or {self._remedy} to another topic."
            )
            return SourcedFault(FaultCode.INPUT_INVALID, message, self.topic)
        node = self._node
        own_topics = dict(
            node.get_publisher_names_and_types_by_node(node.get_name(), node.get_namespace())
        )
        candidate_topics = sorted(
            topic
            for topic, types in node.get_topic_names_and_types()
            if self._types.keys() & types
            and topic not in (self.topic, *own_topics)
            and node.count_publishers(topic)
        )
        suggestion = (
            f" to one of {', '.join(candidate_topics[:_MAX_SUGGESTED_TOPICS])}"
            if candidate_topics
            else ""
        )
        message = (
            f"Nothing publishes {self.topic}. Start its publisher, or {self._remedy}{suggestion}."
        )
        return SourcedFault(FaultCode.TOPIC_SILENT, message, self.topic)

    def _on_message(self, message: Any) -> None:
        self.received_count += 1
        self.last_received_s = time.monotonic()
        self._callback(message)
