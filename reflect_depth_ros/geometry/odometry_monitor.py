"""Accumulate the robot's travel and detect odometry jumps, from the poses of each camera."""

from dataclasses import dataclass

import numpy as np

from .clock_jumps import is_clock_jump
from .transforms import compute_pose_distance

_UNSTAMPED_INTERVAL_S = 0.1  # assumed between frames that have no stamps
_JUMP_TOLERANCE_M = 0.25  # translation that is no jump, however close the stamps are
_JUMP_TOLERANCE_RAD = 0.5  # rotation that is no jump, however close the stamps are
_MAX_ANGULAR_SPEED_RAD_S = 8.0  # allows the fastest rotation of a hand-held camera
_TRAVEL_M_PER_RAD = 0.5  # rotation counts as travel, because it also causes odometry drift
_MAX_LAG_NS = 10**9  # between two cameras; a stamp that is older still means a clock reset


@dataclass(frozen=True)
class OdometryStep:
    """The change of one camera's pose since its previous frame."""

    interval_s: float
    has_jumped: bool
    is_replay: bool  # the stamps decreased, as when a bag loops
    T_odom_before: np.ndarray | None


class OdometryMonitor:
    """Tracks the last pose of each camera. A step faster than `max_speed_m_s` is a jump."""

    def __init__(self, max_speed_m_s: float) -> None:
        self.travel_m = 0.0
        self.position_m = np.zeros(3)
        self._max_speed_m_s = max_speed_m_s
        # For each camera: its last stamp, pose and accumulated travel.
        self._last_by_source: dict[str, tuple[int | None, np.ndarray, float]] = {}
        self._last_jump: tuple[str, int] | None = None  # its camera and stamp

    def clear_poses(self) -> None:
        """Discard the last pose of every camera, so that the next poses are not jumps."""
        self._last_by_source.clear()

    def is_stale(self, source: str, stamp_ns: int | None) -> bool:
        """Return whether the frame predates a jump that another camera has already reported."""
        if self._last_jump is None or stamp_ns is None or source in self._last_by_source:
            return False
        return source != self._last_jump[0] and 0 < self._last_jump[1] - stamp_ns < _MAX_LAG_NS

    def update_pose(
        self, source: str, stamp_ns: int | None, T_odom_cam: np.ndarray
    ) -> OdometryStep:
        """Record the pose of camera `source`, and return the step from its previous pose.

        Without stamps no step is a jump, so views may come in any order.
        """
        previous_ns, T_previous, travel_m = self._last_by_source.get(
            source, (None, None, self.travel_m)
        )
        interval_s, has_jumped, is_replay = _UNSTAMPED_INTERVAL_S, False, False
        if T_previous is not None:
            translation_m, rotation_rad = compute_pose_distance(T_previous, T_odom_cam)
            if stamp_ns is not None and previous_ns is not None:
                # A frame may arrive slightly out of order. After a clock reset the interval is 0,
                # so that the time difference does not allow any motion.
                is_replay = is_clock_jump(previous_ns, stamp_ns)
                interval_s = 0.0 if is_replay else abs(stamp_ns - previous_ns) / 1e9
                has_jumped = (
                    translation_m > _JUMP_TOLERANCE_M + self._max_speed_m_s * interval_s
                    or rotation_rad > _JUMP_TOLERANCE_RAD + _MAX_ANGULAR_SPEED_RAD_S * interval_s
                )
                if has_jumped:
                    self.clear_poses()
                    self._last_jump = source, stamp_ns
            if not has_jumped:
                travel_m += translation_m + _TRAVEL_M_PER_RAD * rotation_rad
        self._last_by_source[source] = stamp_ns, T_odom_cam, travel_m
        self.travel_m, self.position_m = max(self.travel_m, travel_m), T_odom_cam[:3, 3]
        return OdometryStep(interval_s, has_jumped, is_replay, T_previous)
