"""Triangulation of matches. The poses determine the scale, and the matches refine the poses."""

from dataclasses import dataclass

import cv2
import numpy as np

from ...geometry import Camera
from ...geometry.transforms import compute_rotation_angle_rad
from .matching import Matches
from .reprojection_error import MAX_LOG_DEPTH_STEP, ReprojectionError

# The prior on each relative pose. It is tighter than real odometry, because neighbouring matches
# have correlated errors and would otherwise get too much weight.
_ROTATION_STD_RAD = 0.001
_TRANSLATION_STD_M = 0.005
_TRANSLATION_STD_FRACTION = 0.02  # of the baseline
_LEVER_ARM_STD_M = 0.02  # of the camera's mounting; a rotation converts it into translation error
_ROOM_DEPTH_M = 1.2  # smallest median depth of the rooms that the lengths above were tuned in
_SHAPE_WEIGHT = 1.0  # per point, of the initial log depth after its scale is removed
_SCALE_WEIGHT = 1e-3  # of the initial depth's scale: only enough to keep the system solvable
_OUTLIER_SIGMAS = (24.0, 9.0, 4.0, 2.0, 2.0)  # decreasing, with one Gauss-Newton step each
_HALF_WEIGHT_INLIER_COUNT = 30  # a view with this many inliers has half weight in the final scale


@dataclass(frozen=True)
class Triangulation:
    """The depths of N points, and the corrections to the relative poses of K keyframes."""

    log_depth: np.ndarray  # (N,)
    variance: np.ndarray  # (N,) of log depth, given the poses
    inlier_view_counts: np.ndarray  # (N,) keyframes in which the point is an inlier
    scale_variance: float  # of the log scale that all points share, under the pose prior
    relative_baseline_correction: float  # mean length of `translations_m` over that of the baseline
    rotations_rad: np.ndarray  # (K, 3) rotation vector added to each relative pose
    translations_m: np.ndarray  # (K, 3) translation added to each relative pose


def triangulate_matches(
    camera: Camera,
    rays: np.ndarray,
    initial_log_depth: np.ndarray,
    T_key_cams: np.ndarray,
    matches: list[Matches],
) -> Triangulation:
    """Triangulate (N, 3) `rays` from their `matches` in K keyframes, and refine `T_key_cams`.

    This is Gauss-Newton bundle adjustment with a dense Schur complement: see Triggs et al.,
    "Bundle Adjustment: A Modern Synthesis" (2000). After the depths are eliminated, the unknowns
    are a rotation and a translation for each keyframe, and the log scale of the initial depth.
    """
    view_count, error = len(matches), ReprojectionError(camera, matches, np.float64)
    baselines_m = np.linalg.norm(T_key_cams[:, :3, 3], axis=1)
    translation_std_m = _compute_translation_std_m(T_key_cams, baselines_m, initial_log_depth)
    pose_std = np.column_stack([np.full(view_count, _ROTATION_STD_RAD), translation_std_m])
    prior_weights = np.append(np.repeat(pose_std, 3) ** -2.0, _SCALE_WEIGHT)
    shape_weights = _SHAPE_WEIGHT * error.is_matched.any(axis=0) + 1e-6
    unknowns = np.zeros(6 * view_count + 1)
    log_depth, rays = initial_log_depth.astype(float), rays.T.copy()
    twists = unknowns[:-1].reshape(view_count, 6)  # a view of `unknowns`
    for sigmas in _OUTLIER_SIGMAS:
        R = np.array([cv2.Rodrigues(twist[:3])[0] for twist in twists]) @ T_key_cams[:, :3, :3]
        rotated_m = R @ (rays * np.exp(log_depth))
        points_m = rotated_m + (T_key_cams[:, :3, 3] + twists[:, 3:])[..., None]
        linear = error.linearize_at(rotated_m, points_m, sigmas)
        pose_jacobian = linear.compute_pose_jacobian(rotated_m)

        # Normal equations. `coupling` is the Hessian's block between `unknowns` and the depths.
        shape_gradient = shape_weights * (initial_log_depth + unknowns[-1] - log_depth)
        depth_gradient = linear.depth_gradient + shape_gradient
        depth_hessian = linear.depth_information + shape_weights
        coupling = np.einsum("kian,kan->kin", pose_jacobian, linear.depth_jacobian)
        coupling = np.vstack([coupling.reshape(6 * view_count, -1), -shape_weights])
        hessian, gradient = np.diag(prior_weights), -prior_weights * unknowns
        for view, jacobian in enumerate(pose_jacobian.reshape(view_count, 6, -1)):
            block = slice(6 * view, 6 * view + 6)
            hessian[block, block] += jacobian @ jacobian.T
            gradient[block] += jacobian @ linear.residuals[view].ravel()
        hessian[-1, -1] += shape_weights.sum()
        gradient[-1] -= shape_gradient.sum()

        # Schur complement, and back-substitution for the depths.
        eliminated = coupling / depth_hessian
        covariance = np.linalg.inv(hessian - eliminated @ coupling.T)
        step = covariance @ (gradient - eliminated @ depth_gradient)
        unknowns += step
        depth_step = (depth_gradient - step @ coupling) / depth_hessian
        log_depth += depth_step.clip(-MAX_LOG_DEPTH_STEP, MAX_LOG_DEPTH_STEP)

    # Correcting a baseline's direction also shortens it, so restore the reported length.
    inlier_counts = linear.is_inlier.sum(axis=1)
    weights = (inlier_counts + 1e-3) / (inlier_counts + _HALF_WEIGHT_INLIER_COUNT)
    weights /= translation_std_m**2
    refined_baselines_m2 = np.square(T_key_cams[:, :3, 3] + twists[:, 3:]).sum(axis=1)
    log_depth += np.log(weights @ baselines_m**2 / (weights @ refined_baselines_m2)) / 2
    corrections = np.linalg.norm(twists[:, 3:], axis=1) / baselines_m
    return Triangulation(
        log_depth,
        linear.depth_variance,
        inlier_view_counts=linear.is_inlier.sum(axis=0),
        scale_variance=covariance[-1, -1],
        relative_baseline_correction=float(np.average(corrections, weights=inlier_counts + 1e-3)),
        rotations_rad=twists[:, :3],
        translations_m=twists[:, 3:],
    )


def _compute_translation_std_m(
    T_key_cams: np.ndarray, baselines_m: np.ndarray, log_depth: np.ndarray
) -> np.ndarray:
    """Return the (K,) prior of the translations. Its constant part shrinks for a close-up scene."""
    angles_rad = np.array([compute_rotation_angle_rad(T_key_cam) for T_key_cam in T_key_cams])
    scene_scale = min(float(np.exp(np.median(log_depth[::8]))) / _ROOM_DEPTH_M, 1.0)
    room_std_m = _TRANSLATION_STD_M + _LEVER_ARM_STD_M * angles_rad
    return room_std_m * scene_scale + _TRANSLATION_STD_FRACTION * baselines_m
