"""Detect that the whole scene was replaced while the pose stayed continuous, as in an elevator."""

import math
from collections import deque
from dataclasses import dataclass

import cv2
import numpy as np

from ...config import MapConfig
from ...faults import Fault, FaultCode
from ...geometry import Camera
from ...geometry.transforms import compute_pose_distance, invert_transform, transform_points
from ..integration.depth_tiles import NO_DEPTH_M

SCENE_CHANGED = Fault(
    FaultCode.MAP_SCENE_CHANGED,
    "The camera observes a different scene at poses that were already mapped, as after an elevator "
    "ride. The earlier submaps are excluded from the grid, and remain in the mesh. If the robot "
    "has not changed storey, check its odometry.",
)

_SIZE_PX = 64, 48  # of the depth images that are compared
_CHECK_PERIOD_S = 0.5  # frames in between are skipped, which bounds the cost
_KEYFRAME_COUNT = 10  # the most recent ones are the reference
_KEYFRAME_SPACING_M = 0.6  # with the count, about 6 m of travel: too little for odometry to drift
_KEYFRAME_SPACING_RAD = 0.6  # about half a field of view
_HEIGHT_BAND_M = 0.2, 2.0  # floor and ceiling look the same on every storey
_CABIN_RADIUS_M = 1.5  # nearer surfaces may be an elevator's cabin or door, and are not compared
_MEASURED_RATIO = 1.1  # a larger ratio between two measured depths is not depth error
_PREDICTED_RATIO = 1.25  # the same for depth with a confidence image
_MIN_POINT_COUNT = 150  # 5% of an image, for a view or a comparison to count
_MIN_OCCLUSION_S = 2.0  # without usable depth at one pose: a door without texture, or too close
_MAX_STATIONARY_MOTION = 0.3  # metres and radians during that interval
_COMPARISON_RADIUS_M = 4.0  # from where a door opened, within which views are compared
# Fractions of the compared points. People cause under half of either: they appear in front of the
# scene, and vanish from only the few keyframes that observed them.
_MIN_VANISHED_FRACTION = 0.25  # keyframe points that now lie in free space
_MIN_CONFLICT_FRACTION = 0.5  # those, and new points in a keyframe's free space
_REQUIRED_CHECK_COUNT = 3  # consecutive ones, so 1 s
_MIN_PROJECTED_DEPTH_M = 0.05  # nearer points, and those behind the camera, are not projected
_NEIGHBOR_KERNEL = np.ones((3, 3), np.uint8)


@dataclass(frozen=True)
class _View:
    """A downsampled depth frame."""

    camera: Camera
    T_odom_cam: np.ndarray
    near_points_m: np.ndarray  # (N, 3) in `odom`, in the height band and within the cabin radius
    far_points_m: np.ndarray  # the same beyond that radius
    free_depth_m: np.ndarray  # each pixel is free up to here; 0 beside unknown depth
    occluded_depth_m: np.ndarray  # and occluded from here

    def compare_points(self, points_m: np.ndarray) -> tuple[int, int]:
        """Count the (N, 3) points in `odom` on this view's surfaces, and in its free space."""
        points_m = transform_points(invert_transform(self.T_odom_cam), points_m)
        points_m = points_m[points_m[:, 2] > _MIN_PROJECTED_DEPTH_M]
        pixels = np.rint(self.camera.project_points(points_m)).astype(np.intp)
        in_image = ((pixels >= 0) & (pixels < _SIZE_PX)).all(axis=1)
        (columns, rows), depths_m = pixels[in_image].T, points_m[in_image, 2]
        free_m, occluded_m = self.free_depth_m[rows, columns], self.occluded_depth_m[rows, columns]
        on_surface = (free_m > 0) & (depths_m >= free_m) & (depths_m < occluded_m)
        return int(on_surface.sum()), int(np.sum(depths_m < free_m))


class SceneChangeDetector:
    """Compares one camera's view with earlier keyframes when an occlusion of it ends.

    Fusion overwrites voxels within a second, so the map itself cannot serve as the reference.
    """

    def __init__(self, config: MapConfig) -> None:
        self._config = config
        self._keyframes: deque[_View] = deque(maxlen=_KEYFRAME_COUNT)
        self._last_view: _View | None = None
        self._blocked_view: _View | None = None
        self._opening_position_m: np.ndarray | None = (
            None  # in `odom`, while views are being compared
        )
        self._check_timer_s = 0.0  # until the next check
        self._occluded_s = 0.0  # since the last view that reached beyond the cabin radius
        self._conflict_count = 0

    def detect_change(
        self,
        depth_m: np.ndarray,
        confidence: np.ndarray | None,
        camera: Camera,
        T_odom_cam: np.ndarray,
        floor_z_m: float,
        interval_s: float,
    ) -> bool:
        """Add a frame, `interval_s` after the previous one. Return whether the scene changed."""
        self._occluded_s += interval_s
        self._check_timer_s -= interval_s
        if self._check_timer_s > 1e-6:
            return False
        self._check_timer_s = _CHECK_PERIOD_S
        view = self._create_view(depth_m, confidence, camera, T_odom_cam, floor_z_m)
        if len(view.far_points_m) < _MIN_POINT_COUNT:
            if len(view.near_points_m) >= _MIN_POINT_COUNT:
                self._blocked_view = view
            return False
        position_m = T_odom_cam[:3, 3]
        if self._has_opened(view):
            self._opening_position_m = position_m
        self._last_view, self._blocked_view, self._occluded_s = view, None, 0.0
        opening_m = self._opening_position_m
        if opening_m is not None and math.dist(opening_m, position_m) > _COMPARISON_RADIUS_M:
            self._opening_position_m = opening_m = None
        if opening_m is not None:  # these views may be of the new scene, so none is stored
            is_in_conflict = self._is_in_conflict(view, opening_m)
            self._conflict_count = self._conflict_count + 1 if is_in_conflict else 0
            return self._conflict_count >= _REQUIRED_CHECK_COUNT
        self._conflict_count = 0
        distances = (
            compute_pose_distance(other.T_odom_cam, T_odom_cam) for other in self._keyframes
        )
        if all(m > _KEYFRAME_SPACING_M or rad > _KEYFRAME_SPACING_RAD for m, rad in distances):
            self._keyframes.append(view)
        return False

    def _has_opened(self, view: _View) -> bool:
        """Return whether a blocking surface is gone, or depth resumes at an unchanged pose."""
        if self._blocked_view is not None:
            remaining_count, vanished_count = view.compare_points(self._blocked_view.near_points_m)
            if vanished_count > max(remaining_count / 2, _MIN_POINT_COUNT / 2):
                return True
        return (
            self._last_view is not None
            and self._occluded_s >= _MIN_OCCLUSION_S
            and max(compute_pose_distance(self._last_view.T_odom_cam, view.T_odom_cam))
            < _MAX_STATIONARY_MOTION
        )

    def _is_in_conflict(self, view: _View, cabin_center_m: np.ndarray) -> bool:
        """Return whether `view` contradicts the keyframes outside the elevator's cabin."""
        agreeing_count = appeared_count = vanished_count = 0
        current_m = _remove_cabin_points(view.far_points_m, cabin_center_m)
        for keyframe in self._keyframes:
            kept, vanished = view.compare_points(
                _remove_cabin_points(keyframe.far_points_m, cabin_center_m)
            )
            matched, appeared = keyframe.compare_points(current_m)
            agreeing_count += kept + matched
            appeared_count += appeared
            vanished_count += vanished
        total_count = agreeing_count + appeared_count + vanished_count
        return total_count >= _MIN_POINT_COUNT and (
            vanished_count > _MIN_VANISHED_FRACTION * total_count
            or appeared_count + vanished_count > _MIN_CONFLICT_FRACTION * total_count
        )

    def _create_view(
        self,
        depth_m: np.ndarray,
        confidence: np.ndarray | None,
        camera: Camera,
        T_odom_cam: np.ndarray,
        floor_z_m: float,
    ) -> _View:
        camera, depth_m = camera.with_size(*_SIZE_PX), _downsample(depth_m)
        is_valid = (depth_m > 0) & (depth_m < NO_DEPTH_M)
        if confidence is not None:
            is_valid &= _downsample(confidence) >= self._config.carve_confidence
        depth_m = np.where(is_valid, depth_m, np.float32(0))
        in_range = is_valid & (depth_m < self._config.max_depth_m)
        points_m = transform_points(T_odom_cam, camera.rays()[in_range] * depth_m[in_range, None])
        heights_m = points_m[:, 2] - floor_z_m
        in_band = (heights_m > _HEIGHT_BAND_M[0]) & (heights_m < _HEIGHT_BAND_M[1])
        is_near = depth_m[in_range] < _CABIN_RADIUS_M
        ratio = _MEASURED_RATIO if confidence is None else _PREDICTED_RATIO
        return _View(
            camera,
            T_odom_cam,
            points_m[in_band & is_near],
            points_m[in_band & ~is_near],
            cv2.erode(depth_m, _NEIGHBOR_KERNEL) / ratio,
            cv2.dilate(depth_m, _NEIGHBOR_KERNEL) * ratio,
        )


def _remove_cabin_points(points_m: np.ndarray, cabin_center_m: np.ndarray) -> np.ndarray:
    return points_m[np.linalg.norm((points_m - cabin_center_m)[:, :2], axis=1) > _CABIN_RADIUS_M]


def _downsample(image: np.ndarray) -> np.ndarray:
    return cv2.resize(image, _SIZE_PX, interpolation=cv2.INTER_NEAREST_EXACT)
