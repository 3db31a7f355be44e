"""The topic and the service that clear a region of the map."""

from collections.abc import Callable
from functools import partial

import numpy as np
from geometry_msgs.msg import PolygonStamped
from rclpy.node import Node

from ...errors import InputError
from ...geometry.region import Region
from ...geometry.transforms import transform_points
from ...messages.headers import get_frame_id
from ..map_io.services import MapServices
from ..runtime.pipeline_host import PipelineHost

_QUEUE_LENGTH = 10  # polygons


class RegionClearing:
    """Clears regions on the file thread, so that fusion continues and no save overlaps."""

    def __init__(self, node: Node, host: PipelineHost, services: MapServices) -> None:
        self._node, self._host, self._services = node, host, services
        node.create_subscription(PolygonStamped, "~/clear_region", self._on_polygon, _QUEUE_LENGTH)
        services.create_service("clear_around_robot", partial(self._clear_region, self._get_circle))

    def _on_polygon(self, message: PolygonStamped) -> None:
        def clear_polygon() -> None:
            try:
                result = self._clear_region(partial(self._read_polygon, message))
                self._node.get_logger().info(f"clear_region: {result}")
            except InputError as error:
                self._node.get_logger().error(f"clear_region: {error}")
                self._host.report_input_fault("clear_region", f"Nothing was cleared. {error}")

        self._services.post_job(clear_polygon, clear_polygon)

    def _clear_region(self, get_region: Callable[[], Region]) -> str:
        host = self._host
        region = host.worker.run_and_wait(get_region)
        host.pipeline.clear_region(region, host.worker.run_and_wait)
        (left_m, low_m), (right_m, high_m) = np.percentile(region.vertices_m, [0, 100], axis=0)
        return (
            f"Cleared a region within x = {left_m:.2f} to {right_m:.2f} m and y = {low_m:.2f} to "
            f"{high_m:.2f} m in {host.map_frame}"
        )

    def _read_polygon(self, message: PolygonStamped) -> Region:
        host, frame = self._host, get_frame_id(message)
        region = Region.from_polygon([(point.x, point.y) for point in message.polygon.points])
        if frame == host.map_frame:
            return region
        if frame == host.odom_frame:
            return region.apply_transform(host.map.T_world_odom)
        frames = " or ".join(dict.fromkeys([host.map_frame, host.odom_frame]))
        raise InputError(f"The polygon's frame_id is {frame!r}, but must be {frames}.")

    def _get_circle(self) -> Region:
        host = self._host
        if host.position_odom_m is None:
            raise InputError("The camera's position is unknown, because no frame has arrived yet.")
        center_m = transform_points(host.map.T_world_odom, host.position_odom_m)
        return Region.from_circle(center_m, host.config.node.clear_radius_m)
