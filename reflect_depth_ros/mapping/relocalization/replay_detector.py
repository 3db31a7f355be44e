"""Detect a replayed recording by matching (`stamp_ns`, pose) pairs with those of earlier runs."""

import math
from collections import OrderedDict

import numpy as np

_POSES_PER_RUN = 300  # only a run's first poses are stored: 10 s at 30 Hz
_MAX_POSE_COUNT = 3000  # over all runs; bounds the memory to ten runs
_MIN_MOTION_M = 0.02  # two unrelated simulations may both stand at the origin at the same stamp

_PoseKey = tuple[int, bytes]  # `stamp_ns` and the bytes of `T_odom_cam`


class ReplayDetector:
    """Stores the first stamped poses of recent odometry runs, each with its `Submap.frame`."""

    def __init__(self) -> None:
        self._frames_by_pose: OrderedDict[_PoseKey, int] = OrderedDict()  # oldest first
        self._current_frame, self._pose_count = -1, 0
        self._last_key: _PoseKey | None = None  # `track` and `integrate` pass the same pose
        self._first_match_positions_m: dict[int, np.ndarray] = {}  # by the frame that was matched

    def add_pose(self, frame: int, stamp_ns: int, T_odom_cam: np.ndarray) -> int | None:
        """Record a pose of `frame`. Return an earlier frame with identical motion and stamps."""
        if frame != self._current_frame:
            self._current_frame, self._pose_count, self._first_match_positions_m = frame, 0, {}
        key = stamp_ns, T_odom_cam.tobytes()
        if self._pose_count == _POSES_PER_RUN or key == self._last_key:
            return None
        self._last_key = key
        self._pose_count += 1
        matched_frame = self._frames_by_pose.setdefault(key, frame)
        if len(self._frames_by_pose) > _MAX_POSE_COUNT:
            self._frames_by_pose.popitem(last=False)
        position_m = T_odom_cam[:3, 3]
        first_position_m = self._first_match_positions_m.setdefault(matched_frame, position_m)
        has_moved = math.dist(first_position_m, position_m) > _MIN_MOTION_M
        return matched_frame if matched_frame != frame and has_moved else None

    def merge_frames(self, earlier_frame: int, frame: int) -> None:
        """Reassign the poses of `earlier_frame` to `frame`."""
        self._frames_by_pose = OrderedDict(
            (key, frame if pose_frame == earlier_frame else pose_frame)
            for key, pose_frame in self._frames_by_pose.items()
        )
