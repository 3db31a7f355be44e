"""Recent keyframes, and the selection of those that best triangulate the current view."""

from collections import deque
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import numpy as np

from ...geometry import Camera
from ...geometry.transforms import compute_rotation_angle_rad, invert_transform
from ...geometry.warping import is_in_image
from ..pose_correction.clock_offset import MovingPose

_CAPACITY = 48  # keyframes: at least 1.9 m of straight travel
_MIN_SPACING_M = 0.04  # a view is stored after this translation from the latest keyframe
_MIN_SPACING_RAD = 0.15  # or after this rotation
_MIN_PARALLAX_RAD = 0.02  # at this parallax, 0.1 degrees of pose error is 9% of depth
# A view's gain for a point is its parallax, reduced because patches match worse as views differ.
_OPTIMAL_PARALLAX_RAD = 0.3  # where that gain is largest
_LOG_RANGE_RATIO_STD = 0.5  # width of the reduction for a change of the distance to the point
_INITIAL_GAIN_RAD = 0.03  # of each point before any view is selected
_MIN_USEFUL_GAIN_RAD = 0.005  # a point with less does not count as measured by a view
_MIN_USEFUL_FRACTION = 0.15  # of the points; a view that measures fewer is not selected


@dataclass(frozen=True)
class PosedTexture:
    """One view's pose, and its image for matching."""

    texture: np.ndarray  # (H, W) uint8, from `matching.extract_texture`
    pose: MovingPose


@dataclass(frozen=True)
class StereoKeyframe(PosedTexture):
    """A view that also has its image for the scale sweep."""

    thumbnail: np.ndarray  # from `scale_sweep.downsample_image`


K = TypeVar("K", bound=PosedTexture)


class KeyframeBuffer(Generic[K]):
    """The latest keyframes of one camera."""

    def __init__(self, camera: Camera) -> None:
        self._camera = camera
        self._keyframes: deque[K] = deque(maxlen=_CAPACITY)

    def add_keyframe(self, keyframe: K) -> None:
        """Store `keyframe` only if the camera has moved, so a stationary camera evicts nothing."""
        if self._keyframes:
            step = invert_transform(self._keyframes[-1].pose.T_odom_cam) @ keyframe.pose.T_odom_cam
            is_near = np.linalg.norm(step[:3, 3]) < _MIN_SPACING_M
            if is_near and compute_rotation_angle_rad(step) < _MIN_SPACING_RAD:
                return
        self._keyframes.append(keyframe)

    def rotate_cameras(self, T_old_new: np.ndarray) -> None:
        """Apply a change of the camera's mounting to all keyframes."""
        rotated = [replace(key, pose=key.pose.rotate_camera(T_old_new)) for key in self._keyframes]
        self._keyframes = deque(rotated, _CAPACITY)

    def find_latest(self, T_odom_cam: np.ndarray) -> K | None:
        """Return the latest keyframe with a baseline to `T_odom_cam`. This needs no depth."""
        for key in reversed(self._keyframes):
            if np.linalg.norm(key.pose.T_odom_cam[:3, 3] - T_odom_cam[:3, 3]) >= _MIN_SPACING_M:
                return key
        return None

    def select_keyframes(
        self, T_odom_cam: np.ndarray, points_m: np.ndarray, max_count: int
    ) -> list[K]:
        """Greedily select the keyframes that best measure (N, 3) points in the camera's frame."""
        if not self._keyframes:
            return []
        T_odom_keys = np.array([key.pose.T_odom_cam for key in self._keyframes])
        gains = self._compute_gains(np.linalg.inv(T_odom_keys) @ T_odom_cam, points_m)
        baselines_m = T_odom_keys[:, :3, 3] - T_odom_cam[:3, 3]
        selected, total_gains = [], np.full(len(points_m), _INITIAL_GAIN_RAD)
        for _ in range(max_count):
            best = int(np.log(total_gains + gains).sum(axis=1).argmax())
            if np.mean(gains[best] > _MIN_USEFUL_GAIN_RAD) < _MIN_USEFUL_FRACTION:
                break
            selected.append(self._keyframes[best])
            total_gains += gains[best]
            # A keyframe within half a baseline of this one repeats its pose error and occlusions.
            distances_m = np.linalg.norm(baselines_m - baselines_m[best], axis=1)
            relative_distances = distances_m / np.linalg.norm(baselines_m[best])
            gains *= np.minimum(2 * relative_distances, 1)[:, None]
        return selected

    def _compute_gains(self, T_key_cams: np.ndarray, points_m: np.ndarray) -> np.ndarray:
        """Return the (K, N) gain of each keyframe for each point, 0 where it cannot measure it."""
        rotated_m = points_m @ T_key_cams[:, :3, :3].transpose(0, 2, 1)
        key_points_m = rotated_m + T_key_cams[:, None, :3, 3]
        ranges_m = np.linalg.norm(points_m, axis=1)
        key_ranges_m = np.linalg.norm(key_points_m, axis=2)
        dot_products = np.einsum("kni,kni->kn", rotated_m, key_points_m)
        parallax_rad = np.arccos((dot_products / (ranges_m * key_ranges_m + 1e-9)).clip(-1, 1))
        key_points_m[..., 2] = np.maximum(key_points_m[..., 2], 1e-3)
        is_useful = is_in_image(self._camera, self._camera.project_points(key_points_m))
        is_useful &= parallax_rad > _MIN_PARALLAX_RAD
        log_range_ratio = np.log(key_ranges_m / ranges_m + 1e-9)
        view_change = (parallax_rad / _OPTIMAL_PARALLAX_RAD) ** 2
        view_change += (log_range_ratio / _LOG_RANGE_RATIO_STD) ** 2
        return is_useful * parallax_rad * np.exp(-view_change / 2)
