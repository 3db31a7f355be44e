"""Remember drop-offs after they leave the image, until floor is observed at the same position."""

from collections.abc import Callable

import numpy as np

from ...config import MapConfig
from ...geometry import Camera
from ...geometry.region import Region
from ...geometry.transforms import invert_transform, transform_points
from ..floor.estimator import get_floor_tolerance_m

_CELL_M = 0.04  # one point per cell; under Nav2's usual 0.05, so that the fence has no gaps
_MAX_DETECTION_RANGE_M = 3.0  # horizontal; further out, predicted depth gives false drop-offs
_MAX_POINT_COUNT = 20_000  # 32 square metres of drop-off; the points furthest away are evicted
_MAX_SCORE = 5  # frames that must show floor before a well-observed drop-off is removed
_SAME_LEVEL_M = 0.35  # points recorded at another floor height are kept, but not reported
_MIN_VIEW_DEPTH_M = 0.05  # avoids projecting points in the camera's plane
# The spacing of the samples that test for a level surface, as a fraction of the image width.
_SAMPLE_SPACING = 1 / 160


class DropOffMemory:
    """Points in `odom` where a confident ray passed through the floor's plane.

    Each point has a score: +1 for a frame that shows a drop-off in its cell, -1 for a frame that
    shows level floor at the point. It is removed at 0.
    """

    def __init__(self, config: MapConfig) -> None:
        self._config = config
        self.clear_points()

    def clear_points(self) -> None:
        """Remove all points."""
        self._points_m = np.empty((0, 3))
        self._scores = np.empty(0, np.int64)

    def clear_region(self, region_odom: Region) -> None:
        """Remove the points in a region."""
        is_kept = ~region_odom.contains_points(self._points_m)
        self._points_m, self._scores = self._points_m[is_kept], self._scores[is_kept]

    def add_points(self, points_m: np.ndarray, position_m: np.ndarray) -> None:
        """Add (N, 3) points in `odom` from a saved map, with the robot at `position_m`."""
        is_local = _get_ranges_m(self._points_m, position_m) <= self._config.max_depth_m
        local_m, scores = _merge_cells(
            self._points_m[is_local], self._scores[is_local], points_m, position_m
        )
        self._points_m = np.concatenate([local_m, self._points_m[~is_local]])
        self._scores = np.concatenate([scores, self._scores[~is_local]])

    def remove_points(
        self, position_m: np.ndarray, is_removed: Callable[[np.ndarray], np.ndarray]
    ) -> None:
        """Remove points. `is_removed` tests their (N, 2) offsets from `position_m`."""
        is_kept = ~is_removed(self._points_m[:, :2] - position_m[:2])
        self._points_m, self._scores = self._points_m[is_kept], self._scores[is_kept]

    def apply_odometry_jump(self, T_odom_before: np.ndarray, T_odom_after: np.ndarray) -> None:
        """Keep each point's position relative to the camera across a discontinuity in `odom`."""
        self._points_m = transform_points(
            T_odom_after @ invert_transform(T_odom_before), self._points_m
        )

    def update_points(
        self,
        detections_m: np.ndarray,
        depth_m: np.ndarray,
        confidence: np.ndarray | None,
        camera: Camera,
        T_odom_cam: np.ndarray,
        floor_z_m: float,
    ) -> np.ndarray:
        """Add one frame, and return all points within `max_depth_m`, at height `floor_z_m`.

        `detections_m` and the result are (N, 3), in the camera's frame.
        """
        if len(detections_m) == 0 and len(self._points_m) == 0:
            return detections_m
        position_m = T_odom_cam[:3, 3]
        new_m = transform_points(T_odom_cam, detections_m.astype(np.float64))
        new_m = new_m[_get_ranges_m(new_m, position_m) <= _MAX_DETECTION_RANGE_M]
        is_local = _get_ranges_m(self._points_m, position_m) <= self._config.max_depth_m
        is_local &= np.abs(self._points_m[:, 2] - floor_z_m) < _SAME_LEVEL_M
        local_m, scores = self._points_m[is_local], self._scores[is_local]
        local_m[:, 2] = floor_z_m
        scores -= self._is_floor_visible(
            local_m, depth_m, confidence, camera, T_odom_cam, floor_z_m
        )
        local_m, scores = _merge_cells(local_m[scores > 0], scores[scores > 0], new_m, position_m)
        self._points_m = np.concatenate([local_m, self._points_m[~is_local]])
        self._scores = np.concatenate([scores, self._scores[~is_local]])
        if len(self._scores) > _MAX_POINT_COUNT:
            ranges_m = _get_ranges_m(self._points_m, position_m)
            nearest = np.argpartition(ranges_m, _MAX_POINT_COUNT)[:_MAX_POINT_COUNT]
            self._points_m, self._scores = self._points_m[nearest], self._scores[nearest]
        return transform_points(invert_transform(T_odom_cam), local_m).astype(np.float32)

    def _is_floor_visible(
        self,
        points_m: np.ndarray,
        depth_m: np.ndarray,
        confidence: np.ndarray | None,
        camera: Camera,
        T_odom_cam: np.ndarray,
        floor_z_m: float,
    ) -> np.ndarray:
        """Return whether the frame confidently shows level floor at each of (N, 3) `points_m`.

        Height alone is not enough: a wall beyond a drop-off also passes through the floor's height.
        """
        is_floor = np.zeros(len(points_m), bool)
        points_cam_m = transform_points(invert_transform(T_odom_cam), points_m)
        up = T_odom_cam[2, :3]
        indices = np.flatnonzero(points_cam_m[:, 2] > _MIN_VIEW_DEPTH_M)
        vertical_step = np.array([0, 1] if abs(up[1]) >= abs(up[0]) else [1, 0])
        offsets = np.outer([-1, 0, 1], vertical_step) * max(1, int(camera.width * _SAMPLE_SPACING))
        pixels = (
            np.rint(camera.project_points(points_cam_m[indices])).astype(np.intp) + offsets[:, None]
        )
        in_image = ((pixels >= 0) & (pixels < (camera.width, camera.height))).all(axis=(0, 2))
        indices, columns, rows = indices[in_image], pixels[:, in_image, 0], pixels[:, in_image, 1]
        depths_m = np.nan_to_num(depth_m[rows, columns], posinf=0, neginf=0)  # (3, N)
        samples_m = (camera.rays()[rows, columns] * depths_m[..., None]) @ T_odom_cam[:3, :3].T
        camera_height_m = float(T_odom_cam[2, 3] - floor_z_m)
        tolerance_m = min(
            get_floor_tolerance_m(camera_height_m), self._config.obstacle_min_height_m
        )
        is_valid = (depths_m > 0) & (np.abs(samples_m[..., 2] + camera_height_m) < tolerance_m)
        if confidence is not None:
            is_valid &= confidence[rows, columns] >= self._config.carve_confidence
        # A depth discontinuity runs along the ray, so floor must be much flatter than the ray.
        ranges_m = np.hypot(samples_m[..., 0], samples_m[..., 1])
        rises_m, runs_m = np.abs(np.diff([samples_m[..., 2], ranges_m], axis=1))
        is_level = 2 * rises_m * ranges_m[1] < runs_m * camera_height_m
        is_floor[indices] = is_valid.all(axis=0) & is_level.all(axis=0)
        return is_floor


def _get_ranges_m(points_m: np.ndarray, position_m: np.ndarray) -> np.ndarray:
    """Return the horizontal distances of (N, 3) points from `position_m`."""
    return np.hypot(points_m[:, 0] - position_m[0], points_m[:, 1] - position_m[1])


def _merge_cells(
    stored_m: np.ndarray, scores: np.ndarray, new_m: np.ndarray, position_m: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Keep the point nearest to `position_m` in each cell; cells of `new_m` score 1 more."""
    if len(new_m) == 0:
        return stored_m, scores
    points_m = np.concatenate([stored_m, new_m])
    cells = np.floor(points_m[:, :2] / _CELL_M).astype(np.int64)
    keys = (cells[:, 0] << 32) + cells[:, 1]
    order = np.lexsort((_get_ranges_m(points_m, position_m), keys))
    starts = np.flatnonzero(np.diff(keys[order], prepend=keys[order[0]] - 1))
    all_scores = np.concatenate([scores, np.zeros(len(new_m), np.int64)])[order]
    is_detected = np.maximum.reduceat(order, starts) >= len(stored_m)
    merged_scores = np.maximum.reduceat(all_scores, starts) + is_detected
    return points_m[order[starts]], np.minimum(merged_scores, _MAX_SCORE)
