"""Publishes the obstacle topics of one camera."""

from functools import partial

from rclpy.node import Node
from sensor_msgs.msg import LaserScan, PointCloud2

from ..geometry import DepthFrame
from ..mapping import Obstacles, ObstacleScanner
from ..outputs.topics import (
    MARKS_TOPIC,
    MONITOR_TOPIC,
    OBSTACLE_TOPICS,
    SCAN_FRAME_SUFFIX,
    SCAN_TOPIC,
    build_fault_cloud,
    build_scan_message,
    create_obstacle_factories,
    get_scan_pose,
)
from .runtime.camera_input import CameraInput
from .runtime.message_builder import LIVE
from .runtime.pipeline_host import PipelineHost
from .runtime.timers import create_steady_timer

_FAULT_PERIOD_S = 0.1  # between fault markers; well under the Collision Monitor's timeout


class ObstaclePublisher:
    """Publishes clouds and a scan for each usable frame, and a fault marker while there is none."""

    def __init__(self, node: Node, host: PipelineHost, camera: CameraInput) -> None:
        self._node, self._host, self._camera = node, host, camera
        message_types = dict.fromkeys((*OBSTACLE_TOPICS, MONITOR_TOPIC), PointCloud2)
        self._publishers = {
            name: node.create_publisher(message_type, camera.get_topic_name(name), 5)
            for name, message_type in (message_types | {SCAN_TOPIC: LaserScan}).items()
        }
        self.topic: str = self._publishers[OBSTACLE_TOPICS[0]].topic_name
        self._scanner = ObstacleScanner()
        # On the executor thread, so that a stalled worker is reported too.
        create_steady_timer(node, _FAULT_PERIOD_S, self._publish_fault_marker)

    def publish_obstacles(self, depth: DepthFrame) -> None:
        """Publish each topic that has a subscriber, unless `depth` has a fault. Worker thread."""
        host = self._host
        publishers = {
            name: publisher
            for name, publisher in self._publishers.items()
            if publisher.get_subscription_count()
        }
        if depth.fault or not publishers or not host.run_state.is_active(self._node):
            return
        with host.stopwatch.time_stage("obstacles"):
            obstacles = host.map.obstacles(
                depth.depth_m, depth.camera, depth.T_odom_cam, depth.confidence, depth.too_close
            )
            factories = create_obstacle_factories(
                LIVE, depth, obstacles, host.config.input.camera_axes
            )
            factories[MONITOR_TOPIC] = factories[MARKS_TOPIC]
            factories[SCAN_TOPIC] = partial(self._build_scan, depth, obstacles)
            for name, publisher in publishers.items():
                publisher.publish(factories[name]())

    def _build_scan(self, depth: DepthFrame, obstacles: Obstacles) -> LaserScan:
        host, frame = self._host, depth.frame_id + SCAN_FRAME_SUFFIX
        scan = self._scanner.build_scan(depth, obstacles, host.map.config)
        host.broadcast_transform(
            depth.frame_id, frame, get_scan_pose(scan, host.config.input.camera_axes)
        )
        return build_scan_message(LIVE, LIVE.build_header(depth.stamp_ns, frame), scan)

    def _publish_fault_marker(self) -> None:
        publisher = self._publishers[MONITOR_TOPIC]
        is_due = self._host.run_state.is_active(self._node) and not self._camera.has_usable_depth
        if is_due and publisher.get_subscription_count():
            stamp_ns = self._node.get_clock().now().nanoseconds
            header = LIVE.build_header(stamp_ns, self._host.config.node.base_frame)
            publisher.publish(build_fault_cloud(LIVE, header))
