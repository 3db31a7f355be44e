"""Compares a 2D lidar with the camera's depth, to detect a wrong mounting or scale."""

import math
from collections import deque

import numpy as np

from ...faults import Fault, FaultCode
from ...geometry import Camera, Scan
from ...geometry.transforms import compute_pose_distance, invert_transform, transform_points
from ...geometry.warping import is_in_image
from .range_constraints import MIN_RETURN_DEPTH_M

# Each hypothesis rotates the scan about the lidar's z axis. The second half mirrors it first.
_YAW_STEP_DEG = 2
_YAWS_DEG = np.arange(0, 360, _YAW_STEP_DEG)
_MAX_TOLERATED_YAW_DEG = 4
_MAX_POINT_COUNT = 150  # of each scan

# Views. Glass or a table can dominate one, so a decision takes several.
_MIN_VIEW_DISTANCE_M = 0.2
_MIN_VIEW_ROTATION_RAD = 0.2
_MIN_VIEW_COUNT = 8
_MAX_VIEW_COUNT = 20
_MIN_POINT_COUNT = 6  # in the image, for a hypothesis to be scored

# Costs are mean absolute residuals of log depth, about their mean.
_MAX_RESIDUAL = 0.3
_UNSCORED_COST = 0.2  # that of unrelated ranges
# Of the best hypothesis to the tolerated ones. With a correct mounting it stays above 0.65.
_FAULT_COST_RATIO = 0.5
_RECOVERY_COST_RATIO = 0.9
_MAX_LOG_SCALE = 0.2  # as for the floor and the odometry
_SCALE_QUANTILE = 0.25  # three quarters of the views must exceed that limit


class LidarCalibrationCheck:
    """Scores the lidar's mounting and scale on recent views. `fault` means not to use its scans."""

    def __init__(self) -> None:
        self.fault: Fault | None = None
        self._T_odom_previous: np.ndarray | None = None
        # For each view: the cost of each hypothesis, and the log of lidar over camera depth.
        self._costs: deque[np.ndarray] = deque(maxlen=_MAX_VIEW_COUNT)
        self._log_scales: deque[float] = deque(maxlen=_MAX_VIEW_COUNT)

    def add_view(
        self, depth_m: np.ndarray, camera: Camera, T_odom_cam: np.ndarray, scan: Scan
    ) -> None:
        """Compare `scan` with metric `depth_m` that no scan has corrected, if the view is new."""
        if self._T_odom_previous is not None:
            distance_m, rotation_rad = compute_pose_distance(self._T_odom_previous, T_odom_cam)
            if distance_m < _MIN_VIEW_DISTANCE_M and rotation_rad < _MIN_VIEW_ROTATION_RAD:
                return
        if len(scan.points_odom_m) < _MIN_POINT_COUNT:
            return
        self._T_odom_previous = T_odom_cam
        costs, log_scale = _score_hypotheses(depth_m, camera, T_odom_cam, scan)
        self._costs.append(costs)
        if log_scale is not None:
            self._log_scales.append(log_scale)
        problem = self._describe_mounting_error(scan.frame_id) or self._describe_scale_error()
        self.fault = None
        if problem:
            self.fault = Fault(FaultCode.LIDAR_MISMATCH, f"The lidar is not used: {problem}")

    def _describe_mounting_error(self, frame_id: str) -> str | None:
        if len(self._costs) < _MIN_VIEW_COUNT:
            return None
        costs = np.mean(self._costs, axis=0).reshape(2, -1)
        yaws_deg = (_YAWS_DEG + 180) % 360 - 180
        tolerated_cost = costs[0, np.abs(yaws_deg) <= _MAX_TOLERATED_YAW_DEG].min()
        max_ratio = _RECOVERY_COST_RATIO if self.fault else _FAULT_COST_RATIO
        if costs.min() >= max_ratio * tolerated_cost:
            return None
        is_mirrored, index = np.unravel_index(costs.argmin(), costs.shape)
        roll = "a roll of 180° (upside down, or reversed angles) and " * int(is_mirrored)
        return (
            f"its scans match the camera's depth only after {roll}a yaw of {yaws_deg[index]:+d}° "
            f"in its own frame. Correct the rotation of {frame_id!r} in TF."
        )

    def _describe_scale_error(self) -> str | None:
        if len(self._log_scales) < _MIN_VIEW_COUNT:
            return None
        low, high = np.quantile(self._log_scales, [_SCALE_QUANTILE, 1 - _SCALE_QUANTILE])
        if low < _MAX_LOG_SCALE and high > -_MAX_LOG_SCALE:
            return None
        return (
            f"its ranges are {math.exp(np.median(self._log_scales)):.2f} times the camera's depth. "
            "Unless it faces glass, check the odometry's scale, the camera's height, and the "
            "lidar's position and tilt in TF."
        )


def _score_hypotheses(
    depth_m: np.ndarray, camera: Camera, T_odom_cam: np.ndarray, scan: Scan
) -> tuple[np.ndarray, float | None]:
    """Return the cost of each hypothesis, and the median residual with the reported mounting."""
    stride = math.ceil(len(scan.points_odom_m) / _MAX_POINT_COUNT)
    points_m = transform_points(invert_transform(scan.T_odom_lidar), scan.points_odom_m[::stride])
    planar_m = (points_m[:, 0] + 1j * points_m[:, 1]).astype(np.complex64)
    rotations = np.exp(1j * np.radians(_YAWS_DEG)).astype(np.complex64)[:, None]
    planar_m = np.concatenate([rotations * planar_m, rotations * planar_m.conj()])
    T_cam_lidar = (invert_transform(T_odom_cam) @ scan.T_odom_lidar).astype(np.float32)
    x, y, z = (row[0] * planar_m.real + row[1] * planar_m.imag + row[3] for row in T_cam_lidar[:3])
    # A superset of the points in the image, which makes the projection several times cheaper.
    max_slope = float(np.abs(camera.rays()[0, [0, -1], 0]).max())
    is_candidate = (z > MIN_RETURN_DEPTH_M) & (np.abs(x) <= max_slope * z)
    hypotheses = np.nonzero(is_candidate)[0]
    points_cam_m = np.column_stack([axis[is_candidate] for axis in (x, y, z)])
    pixels = camera.project_points(points_cam_m)
    is_visible = is_in_image(camera, pixels)
    columns, rows = np.rint(pixels[is_visible]).astype(int).T
    camera_m = depth_m[rows, columns]
    is_known = camera_m > 0
    hypotheses = hypotheses[is_visible][is_known]
    residuals = np.log(points_cam_m[is_visible, 2][is_known] / camera_m[is_known])
    counts = np.bincount(hypotheses, minlength=len(planar_m))

    def average_by_hypothesis(values: np.ndarray) -> np.ndarray:
        return np.bincount(hypotheses, values, len(counts)) / np.maximum(counts, 1)

    deviations = np.abs(residuals - average_by_hypothesis(residuals)[hypotheses])
    costs = average_by_hypothesis(np.minimum(deviations, _MAX_RESIDUAL))
    is_scored = counts >= _MIN_POINT_COUNT
    log_scale = float(np.median(residuals[hypotheses == 0])) if is_scored[0] else None
    return np.where(is_scored, costs, _UNSCORED_COST), log_scale
