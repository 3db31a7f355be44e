"""Publishes recorded messages in real time, without deserialising them."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile

from ..messages.types import TF, RawMessage, is_static_tf
from .runtime.message_builder import import_message_class


class Player:
    """The publishers of a recording's topics."""

    def __init__(self, node: Node, qos: QoSProfile | int = 10) -> None:
        self.publishers: dict[str, Any] = {}
        self._node, self._qos = node, qos

    def advertise_topic(self, topic: str, msgtype: str) -> Any:
        """Return the publisher of `topic`, and create it on first use."""
        if msgtype == TF:  # recorded TF may be namespaced; it is played on tf2's default topics
            topic = "/tf_static" if is_static_tf(topic) else "/tf"
        if topic not in self.publishers:
            latched_qos = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)
            qos = latched_qos if topic == "/tf_static" else self._qos
            self.publishers[topic] = self._node.create_publisher(
                import_message_class(msgtype), topic, qos
            )
        return self.publishers[topic]

    def has_subscribers(self, topics: Iterable[str]) -> bool:
        """Return whether each of the advertised `topics` has a subscriber."""
        return all(self.publishers[topic].get_subscription_count() for topic in topics)

    def publish_message(self, message: RawMessage) -> None:
        """Publish the serialised data of `message` on its topic."""
        self.advertise_topic(message.topic, message.msgtype).publish(bytes(message.data))


def iterate_in_real_time(
    messages: Iterable[RawMessage], wait: Callable[[float], object]
) -> Iterator[RawMessage]:
    """Yield each message at its recorded time. `wait(duration_s)` must block for that duration."""
    offset_s = None
    for message in messages:
        if offset_s is None:
            offset_s = time.monotonic() - message.log_ns / 1e9
        wait(max(message.log_ns / 1e9 + offset_s - time.monotonic(), 0))
        yield message
