"""Bundle adjustment over a window of keyframes, with the recorded poses as a metric prior.

Each point is a log depth in one host keyframe. Gauss-Newton steps eliminate the depths by the Schur
complement, and solve a sparse system for the poses: see Triggs et al., "Bundle Adjustment: A Modern
Synthesis" (2000). A pose's six unknowns are a rotation vector and a translation in its own frame.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag
from scipy.sparse.linalg import spsolve

from ...geometry import Camera
from ...geometry.transforms import from_twist, invert_transform, to_twist
from ..prior import DEPTH_RANGE_M
from .matching import Matches
from .reprojection_error import MAX_LOG_DEPTH_STEP, ReprojectionError

_IMAGE_WEIGHT = 0.003  # relative to the pose priors: neighbouring matches have correlated errors
_DEPTH_DAMPING = 0.3  # added to each log depth's information, which limits a weak point's step

# The prior on relative poses. Each standard deviation is a constant plus a fraction of the motion.
_KEYFRAME_LAGS = (1, 6, 18)  # index differences of the constrained pairs
_ROTATION_STD_RAD = 0.004
_ROTATION_STD_FRACTION = 0.02
_TRANSLATION_STD_M = 0.008
_TRANSLATION_STD_FRACTION = 0.03
_SLIP_SIGMAS = 5  # a pair with this residual, as from wheel slip, has half the weight

# The prior on absolute poses, along the axes of `odom`.
_TILT_STD_RAD = 0.01  # tight, because gravity keeps the recorded tilt from drifting
_HEIGHT_STD_M = 0.03  # tight, because the floor keeps the recorded height from drifting
_HEADING_STD_RAD = 0.3  # loose, because odometry drifts in heading
_POSITION_STD_M = 1.0  # loose, because odometry drifts horizontally

# Rescaling to the recorded poses.
_RESCALING_SIGMAS = (24, 9, 4)  # outlier thresholds, with one Gauss-Newton step each
_MAX_RESCALING_POINT_STD = 0.05  # of log depth; less certain points are not compared
_MIN_RESCALING_POINT_COUNT = 20  # a keyframe needs more such points in order to count
_MIN_SCALE_VARIANCE = 0.1  # of a keyframe without rotation, relative to the prior of no rescaling


@dataclass(eq=False)
class LandmarkObservations:
    """N points of one host keyframe, and their matches in K other keyframes."""

    host_index: int
    other_indices: list[int]
    pixels: np.ndarray  # (N, 2) in the host
    matches: list[Matches]
    log_depth: np.ndarray  # (N,) the initial estimate, which `adjust_bundle` replaces
    variance: np.ndarray | None = None  # (N,) of log depth, set by `adjust_bundle`
    inlier_view_counts: np.ndarray | None = None  # (N,) set by `adjust_bundle`


class _Term(NamedTuple):
    """One summand of the normal equations."""

    indices: np.ndarray  # (U,) of its unknowns
    hessian: np.ndarray  # (U, U)
    gradient: np.ndarray  # (U,) right-hand side


class _HostBlock:
    """The reprojection errors of one host keyframe's points."""

    def __init__(self, observations: LandmarkObservations, camera: Camera) -> None:
        self._observations, (columns, rows) = observations, observations.pixels.T
        self._rays = camera.rays()[rows, columns].T.copy()
        self._error = ReprojectionError(camera, observations.matches, np.float32)
        pose_indices = np.array([observations.host_index, *observations.other_indices])
        self._indices = (6 * pose_indices[:, None] + np.arange(6)).ravel()

    def linearize_at(self, T_odom_cams: np.ndarray, outlier_sigmas: float) -> None:
        """Linearise at `T_odom_cams`, and set the observations' variances and inlier counts."""
        observations = self._observations
        T_other_odoms = np.linalg.inv(T_odom_cams[observations.other_indices])
        self._T_other_hosts = T_other_odoms @ T_odom_cams[observations.host_index]
        R, t = np.split(self._T_other_hosts[:, :3].astype(np.float32), [3], axis=2)
        rotated_m = R @ (self._rays * np.exp(observations.log_depth, dtype=np.float32))
        self._points_m = rotated_m + t
        self._linear = linear = self._error.linearize_at(rotated_m, self._points_m, outlier_sigmas)
        observations.variance = linear.depth_variance
        observations.inlier_view_counts = linear.is_inlier.sum(axis=0)
        self._inverse_depth_hessian = 1 / (linear.depth_information + _DEPTH_DAMPING)

    def compute_term(self) -> _Term:
        """Return the normal equations of the poses, with the depths eliminated."""
        linear, view_count = self._linear, len(self._T_other_hosts)
        pose_jacobian = linear.compute_pose_jacobian(self._points_m)
        # Maps the steps of the host's and the other poses to the steps of the relative poses.
        adjoints = np.vstack([_compute_adjoint(T) for T in self._T_other_hosts])
        to_relative = np.hstack([adjoints, -np.eye(6 * view_count)])
        coupling = (pose_jacobian * linear.depth_jacobian[:, None]).sum(axis=2)
        self._coupling = to_relative.T @ coupling.reshape(6 * view_count, -1)
        eliminated = self._coupling * self._inverse_depth_hessian
        jacobians = pose_jacobian.reshape(view_count, 6, -1).astype(float)
        relative_hessian = block_diag(*jacobians @ jacobians.transpose(0, 2, 1))
        hessian = to_relative.T @ relative_hessian @ to_relative
        hessian -= eliminated @ self._coupling.T
        gradient = to_relative.T @ (jacobians @ linear.residuals.reshape(view_count, -1, 1)).ravel()
        gradient -= eliminated @ linear.depth_gradient
        return _Term(self._indices, _IMAGE_WEIGHT * hessian, _IMAGE_WEIGHT * gradient)

    def update_depths(self, pose_step: np.ndarray | None) -> None:
        """Back-substitute `pose_step`, which is None if the poses are fixed."""
        gradient = self._linear.depth_gradient
        if pose_step is not None:
            gradient = gradient - pose_step[self._indices] @ self._coupling
        step = gradient * self._inverse_depth_hessian
        log_depth = self._observations.log_depth + step.clip(
            -MAX_LOG_DEPTH_STEP, MAX_LOG_DEPTH_STEP
        )
        self._observations.log_depth = log_depth.clip(*np.log(DEPTH_RANGE_M))


def adjust_bundle(
    observations: list[LandmarkObservations],
    camera: Camera,
    T_recorded: np.ndarray,
    T_odom_cams: np.ndarray,
    schedule: list[tuple[float, bool]],
) -> np.ndarray:
    """Return the refined (V, 4, 4) `T_odom_cams`, and refine the depths of `observations` in place.

    Each item of `schedule` is one Gauss-Newton step: its outlier threshold in standard deviations,
    and whether it updates the poses.
    """
    blocks = [_HostBlock(host, camera) for host in observations]
    for outlier_sigmas, updates_poses in schedule:
        for block in blocks:
            block.linearize_at(T_odom_cams, outlier_sigmas)
        step = None
        if updates_poses:
            terms = [block.compute_term() for block in blocks]
            terms += _compute_pose_prior_terms(T_recorded, T_odom_cams)
            step = _solve_normal_equations(terms, 6 * len(T_odom_cams))
            T_odom_cams = T_odom_cams @ np.array([from_twist(row) for row in step.reshape(-1, 6)])
        for block in blocks:
            block.update_depths(step)
    return T_odom_cams


def rescale_to_recorded_poses(
    observations: list[LandmarkObservations],
    camera: Camera,
    T_recorded: np.ndarray,
    T_odom_cams: np.ndarray,
) -> np.ndarray:
    """Return `T_odom_cams` at the mean scale that `T_recorded` gives, and rescale depths in place.

    The errors of the recorded poses average out, whereas a calibration error biases the adjustment.
    """
    unadjusted = [replace(host) for host in observations]
    schedule = [(float(sigmas), False) for sigmas in _RESCALING_SIGMAS]
    adjust_bundle(unadjusted, camera, T_recorded, T_recorded, schedule)
    weighted_sum, total_weight = 0.0, 1.0
    for host, recorded in zip(observations, unadjusted, strict=True):
        assert host.variance is not None and host.inlier_view_counts is not None
        is_precise = (host.inlier_view_counts >= 2) & (host.variance < _MAX_RESCALING_POINT_STD**2)
        if is_precise.sum() > _MIN_RESCALING_POINT_COUNT:
            T_first, T_last = T_recorded[[min(host.other_indices), max(host.other_indices)]]
            rotation_rad, translation_m = _measure_motion(invert_transform(T_last) @ T_first)
            # An error in the recorded rotation cannot be distinguished from parallax.
            depth_m = np.exp(np.median(host.log_depth[is_precise]))
            rotation_over_parallax = rotation_rad * depth_m / (translation_m + 1e-3)
            weight = 1 / (_MIN_SCALE_VARIANCE + rotation_over_parallax**2)
            weighted_sum += weight * np.median((recorded.log_depth - host.log_depth)[is_precise])
            total_weight += weight
    log_scale = weighted_sum / total_weight
    for host in observations:
        host.log_depth = host.log_depth + log_scale
    T_scaled, positions_m = T_odom_cams.copy(), T_odom_cams[:, :3, 3]
    T_scaled[:, :3, 3] += (positions_m - positions_m.mean(axis=0)) * np.expm1(log_scale)
    return T_scaled


def _compute_pose_prior_terms(T_recorded: np.ndarray, T_odom_cams: np.ndarray) -> list[_Term]:
    """Return a term for each absolute pose, and for each pair of poses at `_KEYFRAME_LAGS`."""
    terms, indices = [], np.arange(6 * len(T_recorded)).reshape(-1, 6)
    absolute_std = np.array(
        [*[_TILT_STD_RAD] * 2, _HEADING_STD_RAD, *[_POSITION_STD_M] * 2, _HEIGHT_STD_M]
    )
    for a, (T_recorded_a, T_odom_a) in enumerate(zip(T_recorded, T_odom_cams, strict=True)):
        to_odom = np.kron(np.eye(2), T_odom_a[:3, :3])
        residual = to_odom @ to_twist(invert_transform(T_odom_a) @ T_recorded_a)
        terms.append(_create_term(indices[a], to_odom, residual, absolute_std))
        for b in (a + lag for lag in _KEYFRAME_LAGS if a + lag < len(T_recorded)):
            T_recorded_b_a = invert_transform(T_recorded[b]) @ T_recorded_a
            T_a_b = invert_transform(invert_transform(T_odom_cams[b]) @ T_odom_a)
            rotation_rad, translation_m = _measure_motion(T_recorded_b_a)
            rotation_std_rad = _ROTATION_STD_RAD + _ROTATION_STD_FRACTION * rotation_rad
            translation_std_m = _TRANSLATION_STD_M + _TRANSLATION_STD_FRACTION * translation_m
            residual = to_twist(T_a_b @ T_recorded_b_a)
            std = np.repeat([rotation_std_rad, translation_std_m], 3)
            std *= np.sqrt(1 + np.square(residual / std).sum() / _SLIP_SIGMAS**2)  # Cauchy weight
            jacobian = np.hstack([np.eye(6), -_compute_adjoint(T_a_b)])
            terms.append(_create_term(np.append(indices[a], indices[b]), jacobian, residual, std))
    return terms


def _measure_motion(T_a_b: np.ndarray) -> np.ndarray:
    """Return the norms of a twist's rotation in radians and its translation in metres."""
    return np.linalg.norm(to_twist(T_a_b).reshape(2, 3), axis=1)


def _create_term(
    indices: np.ndarray, jacobian: np.ndarray, residual: np.ndarray, std: np.ndarray
) -> _Term:
    weighted = jacobian.T / np.square(std)
    return _Term(indices, weighted @ jacobian, weighted @ residual)


def _solve_normal_equations(terms: list[_Term], size: int) -> np.ndarray:
    indices, hessians, gradients = zip(*terms, strict=True)
    rows = np.concatenate([np.repeat(block, len(block)) for block in indices])
    columns = np.concatenate([np.tile(block, len(block)) for block in indices])
    values = np.concatenate([hessian.ravel() for hessian in hessians])
    gradient = np.bincount(np.concatenate(indices), np.concatenate(gradients), size)
    matrix = sparse.csc_matrix((values, (rows, columns)), (size, size))
    return spsolve(matrix, gradient, permc_spec="NATURAL")  # the matrix is already banded


def _compute_adjoint(T_a_b: np.ndarray) -> np.ndarray:
    """Return the 6x6 adjoint of SE(3), which maps a twist from frame b to frame a."""
    R, (x, y, z) = T_a_b[:3, :3], T_a_b[:3, 3]
    adjoint = np.zeros((6, 6))
    adjoint[:3, :3] = adjoint[3:, 3:] = R
    adjoint[3:, :3] = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]]) @ R
    return adjoint
