"""A pose type, and the interpolated history of one transform."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..errors import InputError
from ..faults import FaultCode
from .clock_jumps import is_clock_jump
from .transforms import MAX_POSITION_M, compute_angle_from_cosine, to_quaternion

SECOND_NS = 1_000_000_000
HISTORY_NS = 30 * SECOND_NS  # of streamed poses to keep; bounds the memory
_JUMP_M = 0.25  # exceeds what drift or acceleration adds between two poses
_JUMP_RAD = 0.5  # the corresponding limit for rotation
_MAX_STATIONARY_M = 0.005  # a smaller step may be interpolated across any time interval
_MAX_STATIONARY_RAD = 0.005  # the corresponding limit for rotation
_QUATERNION_NORM_TOLERANCE = 0.05  # accepts rounded values, and rejects other data
# A jump reverses the previous one if it ends within this fraction of its length from the start of
# the previous one.
_RETURN_RATIO = 0.25
_CONFLICT_NS = SECOND_NS  # two publishers of one transform alternate more often than this


class PoseLookupError(InputError):
    """No pose is available at a stamp. `is_retryable` is True if one may still arrive."""

    kind = "no pose"
    code = FaultCode.TRANSFORM_MISSING

    def __init__(self, message: str, is_retryable: bool) -> None:
        super().__init__(message)
        self.is_retryable = is_retryable


class Pose(NamedTuple):
    """A translation and a unit quaternion.

    They are tuples of floats, which are cheap to create: TF delivers hundreds of poses per second,
    and few are looked up.
    """

    translation_m: tuple[float, ...]
    quaternion_xyzw: tuple[float, ...]

    @classmethod
    def create_validated(
        cls, translation_m: Sequence[float], quaternion_xyzw: Sequence[float]
    ) -> "Pose":
        """Create a pose with a normalised quaternion. Raise `InputError` for invalid values."""
        norm = math.hypot(*quaternion_xyzw)
        if not (
            abs(norm - 1) < _QUATERNION_NORM_TOLERANCE
            and math.hypot(*translation_m) < MAX_POSITION_M
        ):
            raise InputError(
                f"Position {tuple(translation_m)} with quaternion {tuple(quaternion_xyzw)} is not "
                "a pose. It needs finite numbers, under 10⁹ m, and a quaternion of length 1."
            )
        return cls(tuple(translation_m), tuple([q / norm for q in quaternion_xyzw]))

    @classmethod
    def from_matrix(cls, T: np.ndarray) -> "Pose":
        """Create a pose from a (4, 4) rigid transform."""
        return cls(*(tuple(part.tolist()) for part in to_quaternion(T)))

    def to_matrix(self) -> np.ndarray:
        """Return the pose as a (4, 4) rigid transform."""
        # SciPy's Rotation takes ten times as long, and this runs for every link of every frame.
        (tx, ty, tz), (x, y, z, w) = self
        return np.array(
            [
                [1 - 2 * (y * y + z * z), 2 * (x * y - z * w), 2 * (x * z + y * w), tx],
                [2 * (x * y + z * w), 1 - 2 * (x * x + z * z), 2 * (y * z - x * w), ty],
                [2 * (x * z - y * w), 2 * (y * z + x * w), 1 - 2 * (x * x + y * y), tz],
                [0.0, 0.0, 0.0, 1.0],
            ]
        )

    def compute_distance_to(self, other: "Pose") -> tuple[float, float]:
        """Return the distance in metres and the rotation angle in radians to `other`."""
        half_angle_rad = compute_angle_from_cosine(abs(self._compute_quaternion_dot(other)))
        return math.dist(self.translation_m, other.translation_m), 2 * half_angle_rad

    def interpolate_to(self, other: "Pose", fraction: float) -> "Pose":
        """Return the pose at `fraction` of the way to `other`, as tf2 does.

        The translation is interpolated linearly, and the rotation by slerp (Shoemake 1985) along
        the shorter arc.
        """
        half_angle_rad = self.compute_distance_to(other)[1] / 2
        a, b = 1 - fraction, fraction
        translation_m = _compute_weighted_sum(self.translation_m, a, other.translation_m, b)
        if half_angle_rad > 1e-6:
            a, b = (
                math.sin(weight * half_angle_rad) / math.sin(half_angle_rad) for weight in (a, b)
            )
        b = math.copysign(b, self._compute_quaternion_dot(other))
        return Pose(
            translation_m, _compute_weighted_sum(self.quaternion_xyzw, a, other.quaternion_xyzw, b)
        )

    def _compute_quaternion_dot(self, other: "Pose") -> float:
        return sum(a * b for a, b in zip(self.quaternion_xyzw, other.quaternion_xyzw, strict=True))


def _compute_weighted_sum(
    x: Sequence[float], a: float, y: Sequence[float], b: float
) -> tuple[float, ...]:
    return tuple([a * i + b * j for i, j in zip(x, y, strict=True)])


class Trajectory:
    """The poses of one frame in another, sorted by stamp.

    `name` appears in error messages. Motion is not interpolated over more than `max_gap_s`.
    """

    def __init__(self, name: str, max_gap_s: float) -> None:
        self.name = name
        self.stamps_ns: list[int] = []
        self.poses: list[Pose] = []
        self._max_gap_ns = max_gap_s * SECOND_NS
        self._outdated_ns = 0  # poses up to this stamp predate a clock reset
        self._last_received: tuple[int, tuple[float, ...]] | None = None  # stamp and position
        self._jump_origin_m: tuple[float, ...] | None = None
        self._reversal_ns: int | None = None  # when a jump last reversed the one before it
        self._conflict: tuple[int, str] | None = None  # the newest stamp, and what was observed

    def insert_pose(self, stamp_ns: int, pose: Pose) -> None:
        """Insert `pose` in stamp order. As in tf2, a duplicate stamp is ignored."""
        index = bisect_left(self.stamps_ns, stamp_ns)
        if self.stamps_ns[index : index + 1] != [stamp_ns]:
            self.stamps_ns.insert(index, stamp_ns)
            self.poses.insert(index, pose)

    def add_streamed_pose(self, stamp_ns: int, pose: Pose) -> None:
        """Insert `pose`, and discard poses that are older than `HISTORY_NS` or a clock reset."""
        stamps_ns, stale_count = self.stamps_ns, 0
        if stamps_ns and is_clock_jump(stamps_ns[-1], stamp_ns):
            stale_count, self._outdated_ns = len(stamps_ns), 0
        elif len(stamps_ns) > 2 and stamps_ns[1] < stamp_ns - HISTORY_NS - SECOND_NS:
            stale_count = bisect_left(stamps_ns, stamp_ns - HISTORY_NS) - 1
        del stamps_ns[:stale_count], self.poses[:stale_count]
        self.insert_pose(stamp_ns, pose)
        self._detect_alternation(stamp_ns, pose.translation_m)

    def report_conflict(self, stamp_ns: int, observation: str) -> None:
        """Reject lookups near `stamp_ns`, at which two publishers sent this transform."""
        self._conflict = stamp_ns, observation

    def _detect_alternation(self, stamp_ns: int, position_m: tuple[float, ...]) -> None:
        """Report a conflict if the position jumps back and forth.

        This happens when two robots publish the same frame names on one topic.
        """
        previous, self._last_received = self._last_received, (stamp_ns, position_m)
        if previous is None or (jump_m := math.dist(previous[1], position_m)) < _JUMP_M:
            return
        is_conflict = previous[0] == stamp_ns
        origin_m, self._jump_origin_m = self._jump_origin_m, previous[1]
        if origin_m is not None and math.dist(origin_m, position_m) < _RETURN_RATIO * jump_m:
            reversal_ns, self._reversal_ns = self._reversal_ns, stamp_ns
            # A single outlier reverses only once.
            is_conflict |= reversal_ns is not None and abs(stamp_ns - reversal_ns) < _CONFLICT_NS
        if is_conflict:
            observation = f"{self.name} alternates between positions {jump_m:.2f} m apart"
            self.report_conflict(stamp_ns, observation)

    def expect_clock_reset(self, stamp_ns: int) -> None:
        """Record that the image stamps went back to `stamp_ns`.

        Lookups then fail until the pose stamps go back too.
        """
        if self.stamps_ns and is_clock_jump(self.stamps_ns[-1], stamp_ns):
            self._outdated_ns = self.stamps_ns[-1]

    def get_newest_pose(self, stamp_ns: int) -> np.ndarray:
        """Return the newest pose if it is recent at `stamp_ns`, else the interpolated pose."""
        is_recent = (
            abs(self.stamps_ns[-1] - stamp_ns) < HISTORY_NS and stamp_ns >= self._outdated_ns
        )
        return self.poses[-1].to_matrix() if is_recent else self.interpolate_pose(stamp_ns)

    def interpolate_pose(self, stamp_ns: int) -> np.ndarray:
        """Return the (4, 4) pose at `stamp_ns`, or raise `PoseLookupError`. Never extrapolate."""
        stamps_ns = self.stamps_ns
        if self._conflict and abs(stamp_ns - self._conflict[0]) < _CONFLICT_NS:
            raise make_conflict_error(self._conflict[1])
        if self._outdated_ns and stamp_ns < self._outdated_ns:
            raise PoseLookupError(
                f"The images went back to {stamp_ns / 1e9:.3f} s, but poses of {self.name} are at "
                f"{stamps_ns[-1] / 1e9:.3f} s. Check that both use the same clock.",
                is_retryable=True,
            )
        next_index = bisect_left(stamps_ns, stamp_ns)
        if stamps_ns[next_index : next_index + 1] == [stamp_ns]:
            return self.poses[next_index].to_matrix()
        if next_index in (0, len(stamps_ns)):
            raise PoseLookupError(
                f"The image is stamped {stamp_ns / 1e9:.3f} s, but poses of {self.name} cover "
                f"{stamps_ns[0] / 1e9:.3f} to {stamps_ns[-1] / 1e9:.3f} s. Check that the pose "
                "source runs, on the same clock as the camera.",
                is_retryable=next_index > 0,
            )
        self._check_interpolation(next_index)
        start_ns, end_ns = stamps_ns[next_index - 1], stamps_ns[next_index]
        start, end = self.poses[next_index - 1], self.poses[next_index]
        return start.interpolate_to(end, (stamp_ns - start_ns) / (end_ns - start_ns)).to_matrix()

    def _check_interpolation(self, index: int) -> None:
        """Raise `PoseLookupError` if the step to pose `index` spans a dropout or a jump."""
        step_m, step_rad, interval_ns = self._measure_step(index)
        if interval_ns > self._max_gap_ns and (
            step_m > _MAX_STATIONARY_M or step_rad > _MAX_STATIONARY_RAD
        ):
            raise PoseLookupError(
                f"{self.name} moved during {interval_ns / 1e9:.2f} s without a pose. Publish poses "
                "more often, or raise input.max_pose_gap_s.",
                is_retryable=False,
            )
        if index > 1:
            previous_m, previous_rad, previous_interval_ns = self._measure_step(index - 1)
            step_ratio = 2 * interval_ns / previous_interval_ns  # allows twice the previous speed
            if (
                step_m > _JUMP_M + step_ratio * previous_m
                or step_rad > _JUMP_RAD + step_ratio * previous_rad
            ):
                raise PoseLookupError(
                    f"{self.name} jumped by {step_m:.2f} m and {math.degrees(step_rad):.0f}° "
                    "around the image's stamp. Use a smooth pose source, such as odometry.",
                    is_retryable=False,
                )

    def _measure_step(self, index: int) -> tuple[float, float, int]:
        interval_ns = self.stamps_ns[index] - self.stamps_ns[index - 1]
        return *self.poses[index - 1].compute_distance_to(self.poses[index]), interval_ns


def make_conflict_error(observation: str) -> PoseLookupError:
    """Create the error for a transform that has two publishers."""
    return PoseLookupError(
        f"{observation}, so it has two publishers. Stop one or, if they are two robots, give each "
        "its own TF topic or frame prefix. Then start again.",
        is_retryable=False,
    )
