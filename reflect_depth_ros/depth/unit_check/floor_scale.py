"""Compare the camera's height in a depth sensor's units with its height in TF."""

from dataclasses import dataclass

import numpy as np

from ...geometry import DepthFrame
from ..thumbnail import Thumbnail
from .odometry_scale import MAX_RATIO

_PERIOD_NS = 200_000_000  # between checks, which limits their cost
_MIN_HEIGHT_M = 0.05  # a lower camera sees the floor at too shallow an angle
_HEIGHT_TOLERANCE_M = 0.03  # of a mounting that was measured with a ruler
_LEVEL_COSINE = np.cos(np.radians(15))  # allows for normal noise and a mounting 5 degrees off
_PLANE_THICKNESS = 0.08  # relative to the plane's distance
_MIN_PLANE_FRACTION = 0.05  # of the image
_MIN_DOMINANCE = 0.7  # of the level pixels: a staircase has no dominant plane
_MIN_CONFIRMING_DOMINANCE = 1 / 3  # of the level pixels: less may be furniture in wrong units
_MAX_OUTLIER_FRACTION = 0.02  # of the image: outliers that do not count as a surface
_MIN_APPROACH_M = 0.75  # a robot cannot drive this far at a table and measure nothing lower


@dataclass(frozen=True)
class HeightConflict:
    """The camera's height above the floor, from two sources that disagree."""

    depth_height: float  # in the sensor's units
    tf_height_m: float


class FloorScaleEstimator:
    """Searches for the floor at its TF height until it is found there.

    After that, a level surface at another height is a table or a drop-off. Before it, a dominant
    plane below the TF floor is a conflict at once. One above it may be a table, so it is a
    conflict only after the robot has driven towards it and has seen nothing lower.
    """

    def __init__(self) -> None:
        self.is_confirmed = False
        self.conflict: HeightConflict | None = None
        self._checked_ns: int | None = None
        self._position_m = np.zeros(2)  # of the camera at the latest check, in `odom`
        self._approach_m: float | None = None  # None unless that check saw a raised plane

    def add_frame(self, depth: DepthFrame, floor_z_m: float | None) -> None:
        """Update `is_confirmed` and `conflict`. `floor_z_m` is the TF floor's height in `odom`."""
        is_due = self._checked_ns is None or depth.stamp_ns - self._checked_ns >= _PERIOD_NS
        if self.is_confirmed or floor_z_m is None or not is_due:
            return
        self._checked_ns, T_odom_cam = depth.stamp_ns, depth.T_odom_cam
        step_m, self._position_m = T_odom_cam[:2, 3] - self._position_m, T_odom_cam[:2, 3].copy()
        approach_m, self._approach_m = self._approach_m, None
        if (tf_height_m := float(T_odom_cam[2, 3] - floor_z_m)) < _MIN_HEIGHT_M:
            return
        points = Thumbnail.from_depth(depth.camera, depth.depth_m).get_points()
        heights, is_level = _measure_heights(points, T_odom_cam[2, :3])
        min_count, max_outlier_count = heights.size * np.array(
            [_MIN_PLANE_FRACTION, _MAX_OUTLIER_FRACTION]
        )
        if len(level_heights := heights[is_level]) < min_count:
            return
        low_m = min(tf_height_m / MAX_RATIO, tf_height_m - _HEIGHT_TOLERANCE_M)
        high_m = max(tf_height_m * MAX_RATIO, tf_height_m + _HEIGHT_TOLERANCE_M)
        floor_count = np.count_nonzero((level_heights > low_m) & (level_heights < high_m))
        if floor_count >= max(min_count, _MIN_CONFIRMING_DOMINANCE * len(level_heights)):
            self.is_confirmed, self.conflict = True, None
            return
        plane_height = float(np.median(level_heights))
        on_plane = is_level & (np.abs(heights / plane_height - 1) < _PLANE_THICKNESS)
        is_dominant = on_plane.sum() >= max(min_count, _MIN_DOMINANCE * len(level_heights))
        if not is_dominant or floor_count > max_outlier_count:
            return
        if plane_height < tf_height_m:
            if np.count_nonzero(heights > MAX_RATIO * plane_height) > max_outlier_count:
                return
            direction = (T_odom_cam[:3, :3] @ points[on_plane].mean(axis=0))[:2]
            direction /= max(float(np.linalg.norm(direction)), plane_height)
            self._approach_m = 0.0 if approach_m is None else approach_m + step_m @ direction
            if self._approach_m < _MIN_APPROACH_M:
                return
        self.conflict = HeightConflict(plane_height, tf_height_m)


def _measure_heights(points: np.ndarray, up_cam: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the camera's (H, W) height above each point, and which are on level surfaces below it.

    Heights are along those surfaces' own normal, so an error in the TF pitch does not change them.
    """
    if min(points.shape[:2]) < 2:
        return points[..., 2], np.zeros(points.shape[:2], bool)
    normals = np.cross(*np.gradient(points, axis=(0, 1)))
    normals /= np.maximum(np.linalg.norm(normals, axis=2, keepdims=True), 1e-30)
    is_level = normals @ up_cam > _LEVEL_COSINE
    if is_level.any():
        up_cam = np.median(normals[is_level], axis=0)
    heights = -(points @ up_cam) / np.linalg.norm(up_cam)
    return heights, is_level & (heights > 0)
