"""Reduce one frame's obstacles to the nearest one at each bearing, as a 2D lidar reports them."""

import math
from dataclasses import dataclass

import numpy as np

from ...config import MapConfig
from ...geometry import DepthFrame
from ..queries.obstacles import Obstacles

_BEAMS_PER_IMAGE = 64  # fewer than the columns of `Obstacles`, so that a wall leaves no empty beam
_MAX_BEAM_COUNT = 1440  # in a full turn; bounds the message size for a narrow lens
_SAMPLE_COLUMNS = 160  # across the image, of the pixels that are tested for missing depth
_MAX_TILT_RAD = math.radians(3)  # of the scan's plane; a range is then at most 0.2% too long
_MIN_FORWARD_LENGTH = 0.1  # a shorter horizontal part of the optical axis defines no heading


@dataclass(frozen=True)
class ObstacleScan:
    """A full turn of beams, with the conventions of `sensor_msgs/LaserScan` and REP 117.

    The scan's frame has its origin at the camera, x forward and z up. Beam `i` has the bearing
    `-pi + i * angle_increment_rad`.
    """

    # (N,) float32. The nearest obstacle; +Inf if free up to `max_range_m`; NaN if unknown.
    ranges_m: np.ndarray
    max_range_m: float
    R_cam_scan: np.ndarray  # (3, 3) from the scan's frame to the optical frame

    @property
    def angle_increment_rad(self) -> float:
        """The angle between two beams."""
        return math.tau / len(self.ranges_m)


class ObstacleScanner:
    """Builds the scans of one camera.

    The scan's frame is fixed to the camera until it tilts by more than `_MAX_TILT_RAD`, so that on
    a wheeled robot it is a static transform.
    """

    def __init__(self) -> None:
        self._R_cam_scan: np.ndarray | None = None

    def build_scan(
        self, depth: DepthFrame, obstacles: Obstacles, config: MapConfig
    ) -> ObstacleScan:
        """Return the scan of `obstacles`, which `TsdfMap.obstacles` found in `depth`."""
        R_cam_scan, camera = self._update_rotation(depth.T_odom_cam[2, :3]), depth.camera
        beam_count = int(math.tau * _BEAMS_PER_IMAGE * min(camera.fx, camera.fy) / camera.width)
        beam_count = min(max(beam_count, _BEAMS_PER_IMAGE), _MAX_BEAM_COUNT)
        max_range_m = config.max_depth_m
        ranges_m = np.full(beam_count, np.nan, np.float32)

        points_m = np.concatenate([obstacles.marks_m, obstacles.unsure_m, obstacles.drop_offs_m])
        beams, point_ranges_m = _to_polar(points_m @ R_cam_scan, beam_count)
        is_in_range = point_ranges_m <= max_range_m
        np.fmin.at(ranges_m, beams[is_in_range], point_ranges_m[is_in_range])

        if obstacles.floor_z_m is not None and len(obstacles.floor_m):
            is_free = _find_free_beams(depth, obstacles.floor_z_m, config, R_cam_scan, beam_count)
            ranges_m[is_free & np.isnan(ranges_m)] = np.inf
        return ObstacleScan(ranges_m, max_range_m, R_cam_scan)

    def _update_rotation(self, up: np.ndarray) -> np.ndarray:
        """Return `R_cam_scan` for the world's `up` direction in the optical frame."""
        if self._R_cam_scan is None or self._R_cam_scan[:, 2] @ up < math.cos(_MAX_TILT_RAD):
            forward = np.array([0.0, 0.0, 1.0]) - up[2] * up
            if np.linalg.norm(forward) < _MIN_FORWARD_LENGTH:  # then use the top of the image
                forward = np.array([0.0, -1.0, 0.0]) + up[1] * up
            forward /= np.linalg.norm(forward)
            self._R_cam_scan = np.column_stack([forward, np.cross(up, forward), up])
        return self._R_cam_scan


def _to_polar(points_m: np.ndarray, beam_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the beam index and the horizontal range of (N, 3) points in the scan's frame."""
    x_m, y_m = points_m[:, 0], points_m[:, 1]
    beams = np.rint((np.arctan2(y_m, x_m) + math.pi) * (beam_count / math.tau)).astype(np.intp)
    return beams % beam_count, np.hypot(x_m, y_m)


def _find_free_beams(
    depth: DepthFrame, floor_z_m: float, config: MapConfig, R_cam_scan: np.ndarray, beam_count: int
) -> np.ndarray:
    """Return whether each beam is observed up to `max_depth_m`, as far as the camera can see it.

    The beam must show the floor, a ray must leave the range within the height band, and every ray
    that stays under the top of the band must have confident depth.
    """
    step_px = max(1, depth.camera.width // _SAMPLE_COLUMNS)
    samples = np.s_[::step_px, ::step_px]
    rays, depth_m = depth.camera.rays()[samples].reshape(-1, 3), depth.depth_m[samples].ravel()
    is_confident = (depth_m > 0) & np.isfinite(depth_m)
    if depth.confidence is not None:
        is_confident &= depth.confidence[samples].ravel() >= config.carve_confidence
    depth_m = np.where(is_confident, depth_m, np.float32(0))
    beams, runs = _to_polar(rays @ R_cam_scan.astype(np.float32), beam_count)
    rises = rays @ depth.T_odom_cam[2, :3].astype(np.float32)
    camera_height_m, max_range_m = float(depth.T_odom_cam[2, 3] - floor_z_m), config.max_depth_m
    is_under_top = rises * max_range_m <= (config.obstacle_max_height_m - camera_height_m) * runs
    is_floor = is_confident & (camera_height_m + rises * depth_m < config.obstacle_min_height_m)
    leaves_range = is_under_top & (runs * depth_m > max_range_m)

    def has_ray(mask: np.ndarray) -> np.ndarray:
        return np.bincount(beams[mask], minlength=beam_count) > 0

    return has_ray(is_floor) & has_ray(leaves_range) & ~has_ray(is_under_top & ~is_confident)
