"""Estimation of the error in the pitch of a ground robot's camera mounting in TF."""

import math
from collections import deque

import numpy as np

from ...faults import Fault, FaultCode
from ...geometry import Frame

_SAMPLE_COUNT = 200  # triangulations in the window: at least 40 s of motion
_MIN_SAMPLE_COUNT = 3  # for a median that survives one outlier
_MIN_BASELINE_M = 0.05  # across the pitch axis; a shorter one has no measurable direction
# The smallest change that is applied, after 1 m of travel. It decreases with the square root of
# the distance, since an uneven floor correlates nearby samples.
_STEP_AT_ONE_METRE_RAD = 0.035
_MIN_STEP_RAD = 0.007  # its lower limit: about 4% of the floor's depth
_MAX_PITCH_RAD = 0.26  # 15 degrees; `PoseConsistencyMonitor` reports a larger error as a fault
_WARNING_PITCH_RAD = 0.035  # 2 degrees: worth correcting in TF
_PLANAR_TOLERANCE_M = 1e-4  # of the height in odom, which planar odometry keeps exactly
_HEIGHT_TOLERANCE_M = 0.005  # of the height above a known floor, for 3D odometry
_HOLD_OFF_NS = 2 * 10**9  # after a change of height, which a hand-held camera always has


class MountingEstimator:
    """Estimates the pitch error from the angle between reported and triangulated baselines.

    The estimate is the median of these angles, weighted by the distance travelled.
    """

    def __init__(self) -> None:
        self.pitch_rad = 0.0  # upwards; changes only in significant steps
        self.is_rigid = True  # whether the camera has kept its height, as on a ground robot
        self.axes_cam = np.eye(3)[[0, 2]]  # (2, 3) horizontal axes of pitch and roll
        self._samples: deque[tuple[float, float]] = deque(maxlen=_SAMPLE_COUNT)  # pitch, travel
        self._position_m: np.ndarray | None = None
        self._travel_m = 0.0  # since the latest sample
        self._height_m: float | None = None
        self._height_changed_ns: int | None = None

    @property
    def warning(self) -> Fault | None:
        """A fault if the estimated error is large enough to correct in TF."""
        if abs(self.pitch_rad) < _WARNING_PITCH_RAD:
            return None
        return Fault(
            FaultCode.CALIBRATION_ERROR,
            f"The camera is pitched {np.degrees(abs(self.pitch_rad)):.1f}° further "
            f"{'up' if self.pitch_rad > 0 else 'down'} than in TF. Depth and the map are "
            "corrected for this, but only after the robot has moved. Correct the mounting in TF.",
        )

    def add_pose(self, frame: Frame) -> None:
        """Update `is_rigid` and `axes_cam`. Call for every frame."""
        height_m = float(frame.T_odom_cam[2, 3]) - (frame.floor_z_m or 0.0)
        tolerance_m = _PLANAR_TOLERANCE_M if frame.floor_z_m is None else _HEIGHT_TOLERANCE_M
        if self._height_m is None:
            self._height_m = height_m
        elif abs(height_m - self._height_m) > tolerance_m:
            self._height_m, self._height_changed_ns = height_m, frame.stamp_ns
        position_m = frame.T_odom_cam[:3, 3]
        if self._position_m is not None:
            self._travel_m += math.dist(position_m, self._position_m)
        self._position_m = position_m
        changed_ns = self._height_changed_ns
        self.is_rigid = changed_ns is None or abs(frame.stamp_ns - changed_ns) > _HOLD_OFF_NS
        if self.is_rigid:
            self.axes_cam = _get_horizontal_axes(frame.T_odom_cam[2, :3])

    def add_baselines(self, baselines_m: np.ndarray, translations_m: np.ndarray) -> None:
        """Add one triangulation, which moved (K, 3) `baselines_m` by `translations_m`.

        Both are in the keyframes' camera frames, with the current `pitch_rad` applied.
        """
        jacobian_m = np.cross(baselines_m, self.axes_cam[0])
        length_m2 = float(np.square(jacobian_m).sum())
        # Only travel within a baseline is evidence; the rest may be a jump of the odometry.
        travel_m, self._travel_m = min(self._travel_m, length_m2**0.5), 0.0
        if not self.is_rigid or length_m2 < _MIN_BASELINE_M**2 or not travel_m:
            return
        self._samples.append(
            (self.pitch_rad + (jacobian_m * translations_m).sum() / length_m2, travel_m)
        )
        pitches_rad, travels_m = np.array(sorted(self._samples)).T
        total_m = travels_m.sum()
        median_rad = float(pitches_rad[np.searchsorted(travels_m.cumsum(), total_m / 2)])
        step_rad = max(_MIN_STEP_RAD, _STEP_AT_ONE_METRE_RAD / total_m**0.5)
        is_significant = abs(median_rad - self.pitch_rad) > step_rad
        if is_significant and len(travels_m) >= _MIN_SAMPLE_COUNT:
            self.pitch_rad = median_rad if abs(median_rad) < _MAX_PITCH_RAD else 0.0


def _get_horizontal_axes(up_cam: np.ndarray) -> np.ndarray:
    """Return the (2, 3) axes of pitch (to the right) and roll (forwards), in the camera's frame."""
    x, y, z = up_cam.tolist()
    is_vertical = abs(z) > 0.99
    a, b, c = np.array([-z, 0, x] if is_vertical else [-y, x, 0]) / np.hypot(
        x, z if is_vertical else y
    )
    return np.array([[a, b, c], [y * c - z * b, z * a - x * c, x * b - y * a]])
