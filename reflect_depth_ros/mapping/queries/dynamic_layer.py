"""The recent points of moving objects, which are in the occupancy grid but not in the TSDF."""

from collections import deque

import numpy as np

from ...config import MapConfig
from ...geometry import Camera
from ...geometry.transforms import transform_points
from .occupancy_grid import OccupancyGrid

_LIFETIME_NS = 400_000_000
_COLUMN_COUNT = 80  # of the pixels that are sampled
_MAX_FRAME_COUNT = 64


class DynamicLayer:
    """Points in `odom` that expire `_LIFETIME_NS` after their frame's stamp."""

    def __init__(self, config: MapConfig) -> None:
        self._config = config
        self._frames: deque[tuple[int, np.ndarray]] = deque(maxlen=_MAX_FRAME_COUNT)

    def add_frame(
        self,
        depth_m: np.ndarray,
        camera: Camera,
        T_odom_cam: np.ndarray,
        dynamic_mask: np.ndarray | None,
        stamp_ns: int,
        floor_z_m: float | None,
    ) -> None:
        """Discard the expired points, and add those of `dynamic_mask` in the height band."""
        while self._frames and abs(stamp_ns - self._frames[0][0]) > _LIFETIME_NS:
            self._frames.popleft()
        if dynamic_mask is None or floor_z_m is None:
            return
        config, stride = self._config, max(camera.width // _COLUMN_COUNT, 1)
        sparse = np.s_[::stride, ::stride]
        depth_m = depth_m[sparse]
        is_used = dynamic_mask[sparse] & (depth_m > 0) & (depth_m <= config.max_depth_m)
        points_m = camera.rays()[sparse][is_used] * depth_m[is_used, None]
        points_m = transform_points(T_odom_cam, points_m)
        heights_m = points_m[:, 2] - floor_z_m
        low_m, high_m = config.obstacle_min_height_m, config.obstacle_max_height_m
        self._frames.append((stamp_ns, points_m[(heights_m >= low_m) & (heights_m <= high_m)]))

    def mark_cells(self, grid: OccupancyGrid, T_world_odom: np.ndarray) -> None:
        """Set the cells of `grid` that contain a point to occupied."""
        for _, points_m in self._frames:
            offsets_m = transform_points(T_world_odom, points_m)[:, :2] - grid.origin_m[:2]
            indices = np.floor(offsets_m / grid.resolution_m).astype(int)
            columns, rows = indices[((indices >= 0) & (indices < grid.cells.shape[::-1])).all(1)].T
            grid.cells[rows, columns] = 100
