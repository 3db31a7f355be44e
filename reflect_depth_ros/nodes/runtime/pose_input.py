"""Subscribes to the robot's TF, pose and lidar topics, and fills their buffers."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from geometry_msgs.msg import PoseStamped, PoseWithCovarianceStamped
from nav_msgs.msg import Odometry
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import LaserScan
from tf2_msgs.msg import TFMessage

from ...faults import FaultCode
from ...ingest.frame_synchronizer import FrameSynchronizer
from ...ingest.pose_buffer import PoseBuffer
from ..tf_selection import TfSelector, list_tf_topics
from .adaptive_subscription import AdaptiveSubscription
from .message_builder import LIVE

_QUEUE_LENGTH = 100  # messages; tf2's listener uses the same depth
_STATIC_QOS = QoSProfile(depth=_QUEUE_LENGTH, durability=DurabilityPolicy.TRANSIENT_LOCAL)


class PoseInput:
    """The pose subscriptions of a process. All methods run on the executor thread.

    `on_pose` is called after each dynamic message. `on_reset` is called after the buffered poses
    were discarded because they belong to another robot.
    """

    def __init__(
        self,
        node: Node,
        synchronizer: FrameSynchronizer,
        camera_topics: Sequence[str],
        on_pose: Callable[[], None],
        on_reset: Callable[[], None],
    ) -> None:
        self._node, self._synchronizer, config = node, synchronizer, synchronizer.config
        self._on_pose, self._on_reset = on_pose, on_reset
        names = [*filter(None, [config.tf_topic])]
        names += list_tf_topics(camera_topics, node.get_namespace())
        self._subscriptions: dict[str, AdaptiveSubscription] = {}
        self._static_topics: dict[str, str] = {}  # by dynamic topic
        for name in names:
            if (topic := node.resolve_topic_name(name)) not in self._subscriptions:
                on_message = partial(self.add_dynamic, topic)
                self._subscriptions[topic] = AdaptiveSubscription(
                    node, name, [TFMessage], on_message, queue_length=_QUEUE_LENGTH
                )
                self._static_topics[topic] = node.resolve_topic_name(f"{name}_static")
        self._default_subscription = self._subscriptions[
            node.resolve_topic_name(config.tf_topic or "/tf")
        ]
        self._selector = TfSelector(list(self._subscriptions))
        if config.tf_topic:
            self._selector.expected_topics.add(self._default_subscription.topic)
        self._selected_topics = self._selector.select_topics()
        self._static_links: dict[str, dict[str, Any]] = {topic: {} for topic in self._subscriptions}
        self._static_subscriptions: dict[str, Any] = {}
        self._pose_subscription = None
        if config.pose_topic:
            self._pose_subscription = AdaptiveSubscription(
                node,
                config.pose_topic,
                [Odometry, PoseStamped, PoseWithCovarianceStamped],
                self._add_pose,
                queue_length=_QUEUE_LENGTH,
            )
        self._scan_subscription = None
        if config.scan_topic:
            self._scan_subscription = AdaptiveSubscription(
                node, config.scan_topic, [LaserScan], synchronizer.scans.add_scan
            )
        self._broadcaster: Any = None
        self._broadcast_transforms: dict[str, Any] = {}

    def get_motion_subscription(self) -> AdaptiveSubscription:
        """Return the subscription that is expected to deliver the camera's motion."""
        subscriptions = [self._subscriptions[topic] for topic in self._selected_topics]
        active_subscriptions = [
            subscription for subscription in subscriptions if subscription.received_count
        ] or [
            subscription
            for subscription in subscriptions
            if subscription.topic in self._selector.expected_topics
        ]
        return self._pose_subscription or next(
            iter(active_subscriptions), self._default_subscription
        )

    def match_publishers(self) -> None:
        """Subscribe to the topics that have gained a publisher, and publish derived transforms."""
        if self._pose_subscription:
            self._pose_subscription.match_publishers()
        if self._scan_subscription:
            self._scan_subscription.match_publishers()
        for topic, subscription in self._subscriptions.items():
            subscription.match_publishers()
            if subscription.has_publisher:
                self._selector.expected_topics.add(topic)
        for topic, static_topic in self._static_topics.items():
            if topic not in self._static_subscriptions and self._node.count_publishers(
                static_topic
            ):
                self._static_subscriptions[topic] = self._node.create_subscription(
                    TFMessage, static_topic, partial(self.add_static, topic), _STATIC_QOS
                )
        self._broadcast_derived_transforms()

    def add_dynamic(self, topic: str, message: TFMessage) -> None:
        """Buffer a TF message from `topic`, unless `topic` is excluded."""
        if self._update_selection(topic, message.transforms):
            self._synchronizer.poses.add_tf(message)
            self._on_pose()

    def add_static(self, topic: str, message: TFMessage) -> None:
        """Store a message from the static counterpart of `topic`, and buffer it if selected."""
        links = [
            link
            for link in message.transforms
            if link.child_frame_id not in self._broadcast_transforms
        ]
        if self._update_selection(topic, links):
            self._synchronizer.poses.add_tf(TFMessage(transforms=links), static=True)
        self._static_links[topic] |= {link.child_frame_id: link for link in links}

    def _add_pose(self, message: Any) -> None:
        self._synchronizer.poses.add_pose(message)
        self._on_pose()

    def _update_selection(self, topic: str, links: Sequence[Any]) -> bool:
        """Register the frames of `links`, and return whether `topic` is selected."""
        child_frames = self._selector.child_frames
        new_frames = {link.child_frame_id.lstrip("/") for link in links} - child_frames[topic]
        if not new_frames:
            return topic in self._selected_topics
        used_topics = {name for name in self._selected_topics if child_frames[name]}
        child_frames[topic] |= new_frames
        self._selected_topics = self._selector.select_topics()
        if excluded_topics := used_topics.difference(self._selected_topics):
            self._discard_poses(min(excluded_topics))
            used_topics.clear()
        for name in self._selected_topics:
            if name not in used_topics:
                static_links = list(self._static_links[name].values())
                self._synchronizer.poses.add_tf(TFMessage(transforms=static_links), static=True)
        return topic in self._selected_topics

    def _discard_poses(self, excluded_topic: str) -> None:
        synchronizer = self._synchronizer
        if synchronizer.poses.newest_ns is not None:
            synchronizer.log.record_notice(
                "other robot",
                f"{excluded_topic} is no longer read: a TF topic in the camera's namespace takes "
                "precedence. Set input.tf_topic to use the right topic from the start.",
                FaultCode.INPUT_ASSUMED,
            )
            synchronizer.start_timeline(synchronizer.poses.newest_ns)
            self._on_reset()
        synchronizer.poses = PoseBuffer(synchronizer.config, synchronizer.log)

    def _broadcast_derived_transforms(self) -> None:
        """Publish the frames that outputs use and TF lacks, such as a second stereo camera's."""
        transforms = self._synchronizer.poses.derived_transforms.copy()  # the worker adds to it
        if not transforms or transforms == self._broadcast_transforms:
            return
        if self._broadcaster is None:
            used_topics = filter(self._selector.child_frames.get, self._selected_topics)
            topic = self._static_topics[next(used_topics, self._default_subscription.topic)]
            self._broadcaster = self._node.create_publisher(TFMessage, topic, _STATIC_QOS)
        self._broadcast_transforms = transforms
        links = [
            LIVE.build_tf_message(LIVE.build_header(0, parent), child, pose).transforms[0]
            for child, (parent, pose) in transforms.items()
        ]
        self._broadcaster.publish(TFMessage(transforms=links))
