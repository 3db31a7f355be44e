"""Estimation of the pitch and roll that a ground robot's poses omit, from feature tracks."""

import cv2
import numpy as np

from ...geometry.transforms import compute_rotation_angle_rad, from_twist, invert_transform
from ..pose_check.feature_tracker import FeatureTracks
from .mounting_pitch import MountingEstimator

_MOUNT_STD_RAD = 0.04  # prior of the mounting error
_MOUNT_DRIFT_RAD = 0.001  # per sqrt(s): loads shift and brackets bend
_SWAY_TIME_S = 0.2  # time constant in which a suspension returns to level
_SWAY_RANGE_RAD = (0.0005, 0.04)  # of its standard deviation: rigid to very soft suspension
_INITIAL_SWAY_RAD = 0.004  # its standard deviation until that is estimated
_SWAY_LEARNING_RATE = 0.25  # per track segment
_BUMP_VARIANCE_RATIO = 4.0  # a sway over two standard deviations raises the variance at once
_ROTATION_NOISE_RAD = 0.002  # per segment, from tracking bias and a rolling shutter
_YAW_NOISE_FRACTION = 0.1  # of a rotation, about the vertical: wheel slip and clock offset
_SLIP_STD = 0.05  # fraction of the translation, sideways
_LENGTH_STD = 1.0  # fraction of the translation: the network's scale is unknown here
_SHAPE_STD = 0.3  # fraction of each corner's inverse depth
_TRACK_NOISE_PX = 0.35  # standard deviation of a corner's position
_OUTLIER_SIGMAS = (12.0, 4.0, 2.0)  # decreasing, with one Gauss-Newton step each
_MIN_INLIER_FRACTION = 0.4  # with fewer, the poses have an error that no tilt explains

# Indices of the unknowns. Tilts are about two horizontal axes.
_MOUNT = slice(0, 2)
_SWAY_START = slice(2, 4)
_SWAY_END = slice(4, 6)
_ROTATION = slice(6, 9)  # this and the next two are errors of the odometry: nuisance parameters
_LENGTH = 9
_SLIP = 10
_UNKNOWN_COUNT = 11
_STATE = np.array([0, 1, 4, 5])  # the unknowns that the next segment starts from


class TiltFilter:
    """An iterated Kalman filter on the sway: zero-mean pitch and roll that the poses lack.

    Sway is a first-order Gauss-Markov process. The update is that of Bell and Cathey, "The Iterated
    Kalman Filter Update as a Gauss-Newton Method" (1993).

    The mounting error is in the state only so that it is not attributed to sway. The tracks
    estimate it with a bias of up to 2 degrees, so `mounting` supplies the value that is applied.
    """

    def __init__(self, mounting: MountingEstimator) -> None:
        self._mounting, self._sway_rad = mounting, np.zeros(2)
        self._sway_variance = np.full(2, _INITIAL_SWAY_RAD**2)
        self._pitch_rad = 0.0  # of the mounting, as applied
        self._initial_sway_rad = np.zeros(2)
        self._is_chained = False  # whether the previous segment measured this one's first frame
        self._state = np.zeros(4)
        self._covariance = np.diag(np.append([_MOUNT_STD_RAD**2] * 2, self._sway_variance))
        # The current segment's state, covariance and sway variance, until `finish_segment`.
        self._pending: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None

    def get_correction(self) -> np.ndarray:
        """Return `T_reported_cam`: the rotation to append to a reported camera pose."""
        return self._get_rotation(self._sway_rad)

    def get_initial_correction(self) -> np.ndarray | None:
        """Return the correction at the segment's start, unless the previous segment measured it."""
        return None if self._is_chained else self._get_rotation(self._initial_sway_rad)

    def _get_rotation(self, sway_rad: np.ndarray) -> np.ndarray:
        tilt_rad = sway_rad + np.array([self._pitch_rad, 0])
        return from_twist(np.append(tilt_rad @ self._mounting.axes_cam, np.zeros(3)))

    def apply_mounting(self) -> np.ndarray | None:
        """Adopt the latest mounting estimate. Return `T_old_new` for the camera, if it changed."""
        if self._pitch_rad == self._mounting.pitch_rad:
            return None
        T_reported_old = self.get_correction()
        self._pitch_rad = self._state[0] = self._mounting.pitch_rad
        return invert_transform(T_reported_old) @ self.get_correction()

    def update_sway(
        self, T_odom_start: np.ndarray, T_odom_cam: np.ndarray, tracks: FeatureTracks | None
    ) -> None:
        """Estimate the current sway from `tracks` between two reported poses."""
        self._pending = None
        self._sway_rad = self._initial_sway_rad = np.zeros(2)
        if not self._mounting.is_rigid or tracks is None:
            return
        self._fit_segment(T_odom_start, T_odom_cam, tracks)
        if self._pending and (self._pending[2] > _BUMP_VARIANCE_RATIO * self._sway_variance).any():
            self._sway_variance = self._pending[2].clip(
                self._sway_variance, _SWAY_RANGE_RAD[1] ** 2
            )
            self._fit_segment(T_odom_start, T_odom_cam, tracks)

    def _fit_segment(
        self, T_odom_start: np.ndarray, T_odom_cam: np.ndarray, tracks: FeatureTracks
    ) -> None:
        T_end_start = invert_transform(T_odom_cam) @ T_odom_start
        elapsed_s = abs(tracks.end_ns - tracks.start_ns) / 1e9
        decay = float(np.exp(-max(elapsed_s, 0.01) / _SWAY_TIME_S))
        mean, covariance = self._predict_state(decay, elapsed_s, T_end_start, T_odom_cam[2, :3])
        solution = _solve_segment(tracks, T_end_start, self._mounting.axes_cam, mean, covariance)
        if solution is None:
            return
        unknowns, covariance = solution
        # One step of expectation maximisation: a rigid robot's sway variance tends to 0.
        difference = np.zeros((2, _UNKNOWN_COUNT))
        difference[:, _SWAY_START], difference[:, _SWAY_END] = -decay * np.eye(2), np.eye(2)
        innovation_variance = (difference @ unknowns) ** 2 + np.diag(
            difference @ covariance @ difference.T
        )
        self._pending = (
            unknowns[_STATE],
            covariance[np.ix_(_STATE, _STATE)],
            innovation_variance / (1 - decay**2),
        )
        self._initial_sway_rad, self._sway_rad = unknowns[_SWAY_START], unknowns[_SWAY_END]

    def finish_segment(self) -> None:
        """Commit the latest `update_sway`, since new tracks begin at its frame."""
        self._is_chained = self._pending is not None
        if self._pending is None:
            self._state[2:] = self._covariance[2:] = self._covariance[:, 2:] = 0
            self._covariance[2:, 2:] = np.diag(self._sway_variance)
            return
        self._state, self._covariance, innovation_variance = self._pending
        self._pending = None
        self._sway_variance += _SWAY_LEARNING_RATE * (innovation_variance - self._sway_variance)
        self._sway_variance = self._sway_variance.clip(*np.square(_SWAY_RANGE_RAD))

    def _predict_state(
        self, decay: float, elapsed_s: float, T_end_start: np.ndarray, up_cam: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the prior mean and covariance of all unknowns."""
        transition = np.eye(_UNKNOWN_COUNT, 4)
        transition[_SWAY_END, _SWAY_START] = decay * np.eye(2)
        variances = np.zeros(_UNKNOWN_COUNT)
        variances[_MOUNT] = _MOUNT_DRIFT_RAD**2 * elapsed_s
        variances[_SWAY_END] = self._sway_variance * (1 - decay**2)
        variances[_ROTATION] = _ROTATION_NOISE_RAD**2
        variances[_LENGTH], variances[_SLIP] = _LENGTH_STD**2, _SLIP_STD**2
        covariance = transition @ self._covariance @ transition.T + np.diag(variances)
        yaw_std_rad = _YAW_NOISE_FRACTION * compute_rotation_angle_rad(T_end_start)
        covariance[_ROTATION, _ROTATION] += yaw_std_rad**2 * np.outer(up_cam, up_cam)
        return transition @ self._state, covariance


def _solve_segment(
    tracks: FeatureTracks,
    T_end_start: np.ndarray,
    axes_cam: np.ndarray,
    mean: np.ndarray,
    covariance: np.ndarray,
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the posterior mean and covariance of the unknowns, or None if the tracks do not fit.

    Each corner's depth is marginalised: it adds variance along the corner's epipolar line.
    """
    camera = tracks.camera
    center_px, focal_px = np.array([camera.cx, camera.cy]), np.array([camera.fx, camera.fy])
    start = (tracks.start_px - center_px) / focal_px
    rays = np.column_stack([start, np.ones(len(start))])
    observed = (tracks.end_px - center_px) / focal_px
    noise, inverse_depth = _TRACK_NOISE_PX / camera.fx, 1 / tracks.initial_depth_m[:, None]
    R, forward_m = T_end_start[:3, :3], T_end_start[:3, 3]
    sideways_m = np.cross(np.cross(*axes_cam), forward_m)
    prior_information, unknowns = np.linalg.inv(covariance), mean.copy()
    for sigmas in _OUTLIER_SIGMAS:
        R_start = cv2.Rodrigues((unknowns[_MOUNT] + unknowns[_SWAY_START]) @ axes_cam)[0]
        tilt_end_rad = (unknowns[_MOUNT] + unknowns[_SWAY_END]) @ axes_cam + unknowns[_ROTATION]
        R_end = cv2.Rodrigues(tilt_end_rad)[0]
        directions_m = np.array([forward_m, sideways_m]) @ R_end
        translation_m = np.array([1 + unknowns[_LENGTH], unknowns[_SLIP]]) @ directions_m
        R_total = R_end.T @ R @ R_start
        rotated = rays @ R_total.T
        points = rotated + inverse_depth * translation_m
        inverse_z = 1 / np.maximum(points[:, 2:], 0.2)
        projected = points[:, :2] * inverse_z
        # (K, N, 3) derivatives of the points; the last is by the corner's inverse depth.
        d_start = rotated @ _get_cross_matrices(axes_cam @ R_total.T)
        d_rotation = -points @ _get_cross_matrices(np.eye(3))
        d_end = np.tensordot(axes_cam, d_rotation, 1)
        translations_m = np.vstack([directions_m, _SHAPE_STD * translation_m])
        d_translation = translations_m[:, None] * inverse_depth
        d_points = np.concatenate([d_start + d_end, d_start, d_end, d_rotation, d_translation])
        d_projected = (d_points[..., :2] - projected * d_points[..., 2:]) * (inverse_z / noise)
        # Stack the Jacobian and the residual, and whiten both by the covariance I + line line^T.
        rows = np.concatenate([d_projected[:-1], [(observed - projected) / noise]])
        line = d_projected[-1]
        root = np.sqrt(1 + np.square(line).sum(axis=1, keepdims=True))
        rows -= (rows * line).sum(axis=2, keepdims=True) * (line / (root * (root + 1)))
        weights = 1 / (1 + np.square(rows[-1]).sum(axis=1, keepdims=True) / sigmas**2)
        rows = (rows * weights).reshape(len(rows), -1)
        jacobian, residual = rows[:-1], rows[-1]
        covariance = np.linalg.inv(prior_information + jacobian @ jacobian.T)
        unknowns += covariance @ (jacobian @ residual - prior_information @ (unknowns - mean))
    return (unknowns, covariance) if np.mean(weights > 0.5) >= _MIN_INLIER_FRACTION else None


def _get_cross_matrices(axes: np.ndarray) -> np.ndarray:
    """Return (K, 3, 3) matrices M such that `points @ M[k]` is `axes[k]` cross each point."""
    x, y, z = axes.T
    zero = np.zeros(len(axes))
    return np.array([[zero, z, -y], [-z, zero, x], [y, -x, zero]]).transpose(2, 0, 1)
