"""`map_node`: publishes a mesh, a grid, distances and obstacles from depth and poses."""

from collections.abc import Iterator
from dataclasses import asdict

from diagnostic_msgs.msg import DiagnosticStatus
from nav_msgs.msg import OccupancyGrid
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import PointCloud2

from ..geometry import DepthFrame
from ..geometry.transforms import transform_points
from ..mapping import GridPadder, MapStats, compute_distance_slice
from ..outputs.topics import build_grid_message, build_slice_message
from .control.region_clearing import RegionClearing
from .map_io.services import MapServices
from .mesh_publisher import MeshPublisher
from .obstacle_publisher import ObstaclePublisher
from .runtime.camera_input import CameraInput
from .runtime.diagnostics import DIAGNOSTICS_PERIOD_S
from .runtime.message_builder import LIVE
from .runtime.pipeline_host import PipelineHost
from .runtime.status import build_status
from .runtime.timers import set_timer_period

_GRID_PAGES_PER_JOB = 128  # bounds the time for which the grid delays a frame


class MapNode:
    """Publishes the map's outputs. All access to the map runs on the host's worker thread."""

    NAME = "map_node"
    PARAMETERS = ("input", "map", "node")

    def __init__(self, node: Node, host: PipelineHost) -> None:
        self._node, self._host, config = node, host, host.config.node
        host.fusion_node = node
        for namespace in config.depth_cameras + (() if host.predicts else config.cameras):
            host.add_camera(node, namespace, measures_depth=True)
        # Separate topics for each camera, so that a working one cannot mask a failed one.
        self._obstacle_publishers = {
            camera: ObstaclePublisher(node, host, camera) for camera in host.cameras
        }
        latched_qos = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self._grid_publisher = node.create_publisher(OccupancyGrid, "occupancy_grid", latched_qos)
        self._slice_publisher = node.create_publisher(PointCloud2, "distance_slice", 1)
        self._grid_padder = GridPadder()
        self._has_published_grid = False
        self._mesh_publisher = MeshPublisher(node, config, host.stopwatch)
        self._stats: MapStats | None = None
        self._stamp_ns = 0
        self._services = MapServices(
            node, host, on_replaced=lambda: self._publish_grid(self._has_published_grid)
        )
        RegionClearing(node, host, self._services)
        host.settings_callbacks.append(self._apply_periods)
        host.depth_callbacks.append(self._publish_obstacles)
        self._mesh_timer = host.schedule_periodic_job(
            node, config.mesh_period_s, self._publish_mesh
        )
        self._grid_timer = host.schedule_periodic_job(
            node, config.grid_period_s, self._publish_grid
        )
        host.schedule_periodic_job(node, DIAGNOSTICS_PERIOD_S, self._update_stats)

    def iterate_statuses(self) -> Iterator[DiagnosticStatus]:
        """Yield the status of each camera's obstacles topic, then `autosave` and `map`."""
        for camera, publisher in self._obstacle_publishers.items():
            yield self._host.build_camera_status(
                publisher.topic, camera, "Depth is usable", "Stopped. ", self._node
            )
        yield from self._services.iterate_statuses()
        if stats := self._stats:
            values = asdict(stats) | {"chunks_waiting": self._mesh_publisher.pending_count}
            del values["warning"]
            yield build_status("map", f"In {self._host.map_frame}", values, warning=stats.warning)

    def _apply_periods(self) -> None:
        set_timer_period(self._mesh_timer, self._host.config.node.mesh_period_s)
        set_timer_period(self._grid_timer, self._host.config.node.grid_period_s)

    def _update_stats(self) -> None:
        self._stats = self._host.map.stats()

    def _publish_obstacles(self, camera: CameraInput, depth: DepthFrame) -> None:
        self._stamp_ns = depth.stamp_ns
        self._obstacle_publishers[camera].publish_obstacles(depth)

    def _publish_mesh(self) -> None:
        if self._mesh_publisher.publish_update(self._host.map, self._host.map_frame):
            # Continue after the queued frames.
            self._host.worker.post_job(self._publish_mesh, self._publish_mesh)

    def _publish_grid(self, is_forced: bool = False) -> None:
        """Publish the grid and the slice, where they have a subscriber.

        `is_forced` replaces an outdated latched grid.
        """
        host = self._host
        needs_grid = is_forced or self._grid_publisher.get_subscription_count()
        needs_slice = self._slice_publisher.get_subscription_count()
        if not (needs_grid or needs_slice) or not host.run_state.is_active(self._node):
            return
        with host.stopwatch.time_stage("grid"):
            if not host.map.prepare_grid(_GRID_PAGES_PER_JOB):
                # Continue after the queued frames.
                host.worker.post_job("grid", lambda: self._publish_grid(is_forced))
                return
            grid = self._grid_padder.pad_grid(host.map.occupancy_grid())
            if grid is None:
                return
            header = LIVE.build_header(self._stamp_ns, host.map_frame)
            if needs_grid:
                self._grid_publisher.publish(build_grid_message(LIVE, header, grid))
                self._has_published_grid = True
            if needs_slice and host.position_odom_m is not None:
                center_m = transform_points(host.map.T_world_odom, host.position_odom_m)
                distances = compute_distance_slice(grid, center_m, host.config.node.slice_size_m)
                self._slice_publisher.publish(build_slice_message(LIVE, header, distances))
