"""Hypotheses for common pose and calibration errors, and the camera motion that each predicts."""

from collections import deque
from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np

from ...geometry.transforms import T_BODY_OPTICAL, from_twist, invert_transform
from ..pose_correction.clock_offset import MAX_OFFSET_S
from .feature_tracker import FeatureTracks

MAX_TESTED_OFFSET_NS = 10**9  # clock offsets of either sign are tested up to this value

_OFFSET_STEP_COUNT = 40  # for each sign: steps of 25 ms
_FOCAL_STEPS_PER_OCTAVE = 16  # steps of 4.4%, from half to twice the focal length
_TOLERATED_FOCAL_STEPS = 2.5  # two steps (9%) cause a warning, and three a fault
_MOUNTING_ANGLES_DEG = (-90, -45, -30, -20, -12, -5, 5, 12, 20, 30, 45, 90, 180)
_TOLERATED_MOUNTING_DEG = 6  # 5 degrees cause a warning, and 12 a fault
_HISTORY_NS = 5 * MAX_TESTED_OFFSET_NS  # covers a segment, its wait for later poses and any offset
_MAX_POSE_COUNT = 1000  # bounds the memory and time at frame rates over 200 Hz
_MAX_POSE_INTERVAL_S = 0.6  # poses that are further apart are not interpolated

_BODY_FRAME_MESSAGE = (
    "The poses are those of a body frame (x forward), but are used as the optical frame (z "
    "forward). Set input.camera_axes to body, or set the images' frame_id to the optical frame."
)
_DOUBLE_ROTATION_MESSAGE = (
    "The rotation from the body frame to the optical frame is applied twice. Set "
    "input.camera_axes to optical, or remove one such rotation from TF."
)
_INVERTED_MESSAGE = (
    "The poses are inverted: they give the world in the robot's frame, not the robot in the "
    "world. Invert each one; in TF the world is the parent, and the transform is the child's pose."
)
# Of a negative and a positive rotation, about the optical frame's x, y and z.
_DIRECTION_NAMES = ("down", "up"), ("left", "right"), ("anticlockwise", "clockwise")


class ErrorKind(Enum):
    """The parameter that a hypothesis changes. Hypotheses of one kind differ only in magnitude."""

    CLOCK_OFFSET = auto()
    FOCAL_LENGTH = auto()
    MOUNTING_PITCH = auto()
    MOUNTING_YAW = auto()
    MOUNTING_ROLL = auto()
    FRAME_CONVENTION = auto()


_MOUNTING_KINDS = ErrorKind.MOUNTING_PITCH, ErrorKind.MOUNTING_YAW, ErrorKind.MOUNTING_ROLL


@dataclass(frozen=True, eq=False)
class PoseErrorHypothesis:
    """One possible error of the poses or the calibration, with a specific magnitude."""

    kind: ErrorKind
    severity: float  # magnitude over the largest that the pipeline tolerates
    offset_s: float = 0.0  # an image's exposure time on the poses' clock, minus its stamp
    focal_scale: float = 1.0  # true over calibrated focal length
    T_reported_cam: np.ndarray = field(default_factory=lambda: np.eye(4))  # a rotation
    is_inverted: bool = False  # whether the body's poses are inverted
    message: str = ""  # cause and remedy, unless `offset_s` or `focal_scale` is set

    def format_remedy(self, focal_px: float) -> str:
        """Return the cause and its remedy. `focal_px` is the calibration's, at full resolution."""
        if self.offset_s:
            return (
                f"The clocks differ: on the poses' clock, images were taken "
                f"{abs(self.offset_s):.2f} s {'before' if self.offset_s < 0 else 'after'} their "
                f"stamps. Synchronise the clocks, or add {self.offset_s:.2f} to "
                "input.clock_offset_s."
            )
        if self.focal_scale != 1:
            return (
                "The focal length is probably wrong: the image motion fits about "
                f"{focal_px * self.focal_scale:.0f} px, but the calibration has {focal_px:.0f} px. "
                "Calibrate the camera at the resolution in use. If the calibration is correct, the "
                f"odometry reports {1 / self.focal_scale:.0%} of each rotation."
            )
        return self.message


def _create_mounting_hypothesis(axis: int, angle_deg: int) -> PoseErrorHypothesis:
    direction = _DIRECTION_NAMES[axis][angle_deg > 0]
    return PoseErrorHypothesis(
        _MOUNTING_KINDS[axis],
        abs(angle_deg) / _TOLERATED_MOUNTING_DEG,
        T_reported_cam=from_twist(np.eye(6)[axis] * np.radians(angle_deg)),
        message=f"The camera is probably rotated about {abs(angle_deg)}° {direction} from its "
        "reported orientation. Correct its mounting in TF.",
    )


def _create_convention_hypothesis(
    T_reported_cam: np.ndarray, is_inverted: bool, message: str
) -> PoseErrorHypothesis:
    return PoseErrorHypothesis(
        ErrorKind.FRAME_CONVENTION,
        np.inf,
        T_reported_cam=T_reported_cam,
        is_inverted=is_inverted,
        message=message,
    )


_OFFSET_STEP_S = MAX_TESTED_OFFSET_NS / (_OFFSET_STEP_COUNT * 1e9)
_OFFSETS_S = np.arange(-_OFFSET_STEP_COUNT, _OFFSET_STEP_COUNT + 1) * _OFFSET_STEP_S
HYPOTHESES = [
    *(
        PoseErrorHypothesis(
            ErrorKind.CLOCK_OFFSET, round(abs(offset_s) / MAX_OFFSET_S, 3), offset_s=offset_s
        )
        for offset_s in _OFFSETS_S.tolist()
    ),
    *(
        PoseErrorHypothesis(
            ErrorKind.FOCAL_LENGTH,
            abs(step) / _TOLERATED_FOCAL_STEPS,
            focal_scale=2 ** (step / _FOCAL_STEPS_PER_OCTAVE),
        )
        for step in range(-_FOCAL_STEPS_PER_OCTAVE, _FOCAL_STEPS_PER_OCTAVE + 1)
        if step
    ),
    *(
        _create_mounting_hypothesis(axis, angle_deg)
        for axis in range(3)
        for angle_deg in _MOUNTING_ANGLES_DEG
    ),
    _create_convention_hypothesis(T_BODY_OPTICAL, False, _BODY_FRAME_MESSAGE),
    _create_convention_hypothesis(T_BODY_OPTICAL.T, False, _DOUBLE_ROTATION_MESSAGE),
    _create_convention_hypothesis(np.eye(4), True, _INVERTED_MESSAGE),
    _create_convention_hypothesis(
        T_BODY_OPTICAL, True, f"{_INVERTED_MESSAGE} {_BODY_FRAME_MESSAGE}"
    ),
]
# The hypothesis that the input is correct is the clock offset 0, in `HYPOTHESES` and `_OFFSETS_S`.
NULL_HYPOTHESIS_INDEX = _OFFSET_STEP_COUNT

# The fields of `HYPOTHESES` as arrays, for scoring all hypotheses at once.
_OFFSET_INDICES = np.searchsorted(_OFFSETS_S, [hypothesis.offset_s for hypothesis in HYPOTHESES])
_FOCAL_SCALES = np.array([hypothesis.focal_scale for hypothesis in HYPOTHESES])
_T_REPORTED_CAMS = np.array([hypothesis.T_reported_cam for hypothesis in HYPOTHESES])
_IS_INVERTED = np.array([hypothesis.is_inverted for hypothesis in HYPOTHESES])


class PoseHistory:
    """One camera's recent poses, from which each hypothesis predicts a track segment's motion."""

    def __init__(self) -> None:
        self._poses: deque[tuple[int, np.ndarray]] = deque(maxlen=_MAX_POSE_COUNT)
        self._T_body_cam = np.eye(4)

    def add_pose(
        self, stamp_ns: int, T_odom_cam: np.ndarray, T_body_cam: np.ndarray | None
    ) -> None:
        """Append a pose. If `stamp_ns` has not increased, the earlier poses are discarded."""
        poses = self._poses
        if poses and stamp_ns <= poses[-1][0]:
            poses.clear()
        poses.append((stamp_ns, T_odom_cam))
        while poses[0][0] < stamp_ns - _HISTORY_NS:
            poses.popleft()
        self._T_body_cam = np.eye(4) if T_body_cam is None else T_body_cam

    def replace_pose(self, stamp_ns: int, T_odom_cam: np.ndarray) -> None:
        """Replace the pose at `stamp_ns`, if it is still stored."""
        for index in range(len(self._poses) - 1, -1, -1):
            if self._poses[index][0] == stamp_ns:
                self._poses[index] = stamp_ns, T_odom_cam
                return

    def rotate_cameras(self, T_old_new: np.ndarray) -> None:
        """Apply a change of the camera's mounting to all stored poses."""
        poses = [(stamp_ns, T_odom_cam @ T_old_new) for stamp_ns, T_odom_cam in self._poses]
        self._poses = deque(poses, self._poses.maxlen)

    def compute_errors_px(self, tracks: FeatureTracks) -> np.ndarray:
        """Return the reprojection error of each of `HYPOTHESES`, NaN if its poses are unknown."""
        (T_starts, T_ends), is_known = self._interpolate_poses(tracks.start_ns, tracks.end_ns)
        T_end_starts = np.linalg.solve(T_ends, T_starts)[_OFFSET_INDICES]
        # An inverting pose source inverts the body's pose, and not the camera's mounting.
        T_start, T_end = (
            self._T_body_cam @ invert_transform(poses[NULL_HYPOTHESIS_INDEX]) @ self._T_body_cam
            for poses in (T_starts, T_ends)
        )
        T_end_starts[_IS_INVERTED] = invert_transform(T_end) @ T_start
        T_end_starts = _T_REPORTED_CAMS.swapaxes(1, 2) @ T_end_starts @ _T_REPORTED_CAMS
        errors_px = tracks.compute_errors_px(T_end_starts, _FOCAL_SCALES)
        return np.where(is_known[_OFFSET_INDICES], errors_px, np.nan)

    def _interpolate_poses(self, start_ns: int, end_ns: int) -> tuple[np.ndarray, np.ndarray]:
        """Return (2, S, 4, 4) poses at both stamps plus each of the S `_OFFSETS_S`.

        The (S,) mask is True where both poses are known. Poses are extrapolated by up to
        `MAX_OFFSET_S` beyond the latest, as in the correction of the clock offset.
        """
        times_s = np.array([(stamp_ns - start_ns) / 1e9 for stamp_ns, _ in self._poses])
        poses = np.array([T_odom_cam for _, T_odom_cam in self._poses])
        queries_s = np.array([[0], [(end_ns - start_ns) / 1e9]]) + _OFFSETS_S
        upper = np.searchsorted(times_s, queries_s - 1e-6).clip(1, len(times_s) - 1)
        intervals_s = times_s[upper] - times_s[upper - 1]
        fractions = (queries_s - times_s[upper - 1]) / np.maximum(intervals_s, 1e-9)
        is_known = (queries_s > times_s[0] - 1e-6) & (queries_s < times_s[-1] + MAX_OFFSET_S + 1e-6)
        is_known &= (intervals_s < _MAX_POSE_INTERVAL_S) | (np.abs(fractions - 1) < 1e-6)
        # The intervals are short, so linear interpolation of the matrices is accurate enough.
        steps = (fractions * is_known)[..., None, None] * (poses[upper] - poses[upper - 1])
        return poses[upper - 1] + steps, is_known.all(axis=0)
