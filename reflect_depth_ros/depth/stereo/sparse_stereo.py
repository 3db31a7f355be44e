"""Sparse depth measurements from the current image and earlier keyframes."""

from dataclasses import dataclass

import cv2
import numpy as np

from ...geometry import Camera
from ...geometry.transforms import invert_transform
from ..anchoring.gaussian_process import DepthResiduals
from ..anchoring.scale_sweep import DepthSweep, sweep_depth
from ..pose_correction.clock_offset import MovingPose
from ..prior import DepthPrior
from .keyframe_buffer import KeyframeBuffer, StereoKeyframe
from .matching import Matcher
from .triangulation import triangulate_matches

_MAX_VIEW_COUNT = 2  # keyframes per triangulation; each costs one optical flow
_SELECTION_GRID_COLUMNS = 10  # of the grid of points for which keyframes are selected
_MIN_POINT_COUNT = 20  # a triangulation with fewer points fails
_MAX_POINT_STD = 0.15  # of log depth; less certain points are discarded
_SINGLE_VIEW_STD = 0.05  # of log depth: one view cannot detect a false match on its epipolar line
# The scale's variance is a weighted sum of two terms: poses that the matches confirm are better
# than their prior, and poses that the matches change are much worse.
_PRIOR_VARIANCE_WEIGHT = 0.4
_BASELINE_CORRECTION_WEIGHT = 3.0
_FAILURE = (DepthResiduals.create_empty(), 1.0, None)


@dataclass(frozen=True)
class PoseResiduals:
    """The corrections that one triangulation made to the poses of its K keyframes."""

    keyframe_poses: list[MovingPose]
    baselines_m: np.ndarray  # (K, 3) reported camera position, in each keyframe's frame
    rotations_rad: np.ndarray  # (K, 3) rotation vector added to each relative pose
    translations_m: np.ndarray  # (K, 3) translation added to each baseline


class SparseStereo:
    """Motion stereo of one camera against its stored `keyframes`."""

    def __init__(self, camera: Camera, usable: np.ndarray) -> None:
        self._camera, self._usable = camera, usable
        self.keyframes = KeyframeBuffer[StereoKeyframe](camera)

    def select_views(self, current: StereoKeyframe, log_depth: np.ndarray) -> list[StereoKeyframe]:
        """Return the keyframes that best triangulate a scene with the (H, W) `log_depth`."""
        stride = self._camera.width // _SELECTION_GRID_COLUMNS
        grid = np.s_[stride // 2 :: stride, stride // 2 :: stride]
        points_m = self._camera.rays()[grid] * np.exp(log_depth[grid])[..., None]
        return self.keyframes.select_keyframes(
            current.pose.T_odom_cam, points_m.reshape(-1, 3), _MAX_VIEW_COUNT
        )

    def sweep_scales(
        self,
        current: StereoKeyframe,
        prior: DepthPrior,
        selected: list[StereoKeyframe],
        patch_count: int,
        clock_offset_s: float,
    ) -> DepthSweep:
        """Score all scales against `selected`, and one view that no depth estimate has selected."""
        latest = self.keyframes.find_latest(current.pose.T_odom_cam)
        keyframes = [key for key in selected if key is not latest] + ([latest] if latest else [])
        T_key_cams = _compute_relative_poses(current, keyframes, clock_offset_s)
        views = list(zip((key.thumbnail for key in keyframes), T_key_cams, strict=True))
        return sweep_depth(
            self._camera, current.thumbnail, self._usable, prior.log_depth, views, patch_count
        )

    def triangulate_points(
        self,
        current: StereoKeyframe,
        keyframes: list[StereoKeyframe],
        prior: DepthPrior,
        initial_log_depth: np.ndarray,
        max_scale_std: float,
        clock_offset_s: float,
    ) -> tuple[DepthResiduals, float, PoseResiduals | None]:
        """Return depth residuals, the variance of their common log scale, and pose residuals.

        With too few points, or a scale less certain than `max_scale_std`, these are empty, 1 and
        None.
        """
        if not keyframes:
            return _FAILURE
        matcher = Matcher(self._camera, current.texture, self._usable)
        if len(matcher.pixels) < _MIN_POINT_COUNT:
            return _FAILURE
        T_key_cams = _compute_relative_poses(current, keyframes, clock_offset_s)
        initial_depth_m = cv2.exp(initial_log_depth)
        matches = [
            matcher.find_matches(key.texture, T_key_cam, initial_depth_m)
            for key, T_key_cam in zip(keyframes, T_key_cams, strict=True)
        ]
        index = (matcher.rows, matcher.columns)
        result = triangulate_matches(
            self._camera, self._camera.rays()[index], initial_log_depth[index], T_key_cams, matches
        )
        valid = (result.inlier_view_counts > 0) & (result.variance < _MAX_POINT_STD**2)
        if np.count_nonzero(valid) < _MIN_POINT_COUNT or result.scale_variance > max_scale_std**2:
            return _FAILURE
        variance = result.variance + (result.inlier_view_counts == 1) * _SINGLE_VIEW_STD**2
        points = DepthResiduals(matcher.pixels, result.log_depth - prior.log_depth[index], variance)
        scale_variance = (
            _PRIOR_VARIANCE_WEIGHT * result.scale_variance
            + _BASELINE_CORRECTION_WEIGHT * result.relative_baseline_correction**2
        )
        poses, baselines_m = [key.pose for key in keyframes], T_key_cams[:, :3, 3]
        pose_residuals = PoseResiduals(
            poses, baselines_m, result.rotations_rad, result.translations_m
        )
        return points[valid], scale_variance, pose_residuals


def _compute_relative_poses(
    current: StereoKeyframe, keyframes: list[StereoKeyframe], clock_offset_s: float
) -> np.ndarray:
    """Return (K, 4, 4) `T_key_cam`, corrected for the clock offset."""
    T_key_odoms = [invert_transform(key.pose.extrapolate_pose(clock_offset_s)) for key in keyframes]
    return np.array(T_key_odoms).reshape(-1, 4, 4) @ current.pose.extrapolate_pose(clock_offset_s)
