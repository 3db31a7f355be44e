"""Pairs images with the scans of a 2D lidar, and removes the scans' motion distortion."""

import math
from collections import deque
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from ..errors import InputError
from ..faults import FaultCode
from ..geometry import Scan
from ..geometry.trajectory import SECOND_NS, PoseLookupError
from ..geometry.transforms import invert_transform, to_twist, transform_points
from ..messages.headers import get_frame_id, get_stamp_ns
from .frame_names import add_namespace_prefix
from .input_log import InputLog
from .pose_buffer import PoseBuffer

MAX_SCAN_AGE_NS = 350_000_000  # a 5 Hz lidar's latest complete sweep is centred up to 0.3 s ago
MAX_BEAM_COUNT = 100_000
_QUEUE_LENGTH = 128  # 3 s at 40 Hz, for images that arrive late
_MAX_SWEEP_S = 1.0
_MISSING_SCAN_TIMEOUT_NS = 2 * SECOND_NS  # a lidar may start later than the camera


class ScanBuffer:
    """The recent LaserScan messages of one lidar. Faults are logged, and never raise."""

    def __init__(self, topic: str, poses: PoseBuffer, log: InputLog) -> None:
        self._topic, self._poses, self._log = topic, poses, log
        self._messages: deque[tuple[int, Any]] = deque(maxlen=_QUEUE_LENGTH)  # with mid-sweep stamp
        self._latest_conversion: tuple[Any, Scan] | None = None
        self._missing_since_ns: int | None = None

    def add_scan(self, message: Any) -> None:
        """Queue a LaserScan, unless it is invalid."""
        try:
            _validate_scan(message)
        except InputError as error:
            problem = f"A scan on {self._topic} is ignored. {error} Fix the lidar's driver."
            self._log.record_notice("bad scan", problem, FaultCode.INPUT_INVALID)
            return
        self._messages.append((get_stamp_ns(message) + _get_sweep_ns(message) // 2, message))

    def find_scan(self, camera_frame: str, stamp_ns: int) -> Scan | None:
        """Return the scan nearest to `stamp_ns` whose poses are known. An image never waits."""
        candidates = [
            entry for entry in self._messages if abs(entry[0] - stamp_ns) <= MAX_SCAN_AGE_NS
        ]
        lookup_error = None
        for middle_ns, message in sorted(candidates, key=lambda entry: abs(entry[0] - stamp_ns)):
            if self._latest_conversion is None or self._latest_conversion[0] is not message:
                try:
                    scan = self._convert_scan(message, middle_ns, camera_frame)
                except PoseLookupError as error:
                    lookup_error = error
                    continue
                self._latest_conversion = message, scan
            self._missing_since_ns = None
            return self._latest_conversion[1]
        self._report_missing_scan(stamp_ns, lookup_error)
        return None

    def _convert_scan(self, message: Any, middle_ns: int, camera_frame: str) -> Scan:
        frame_id = add_namespace_prefix(self._poses.tree, get_frame_id(message), self._topic)
        first_ns = get_stamp_ns(message)
        T_odom_first, T_odom_middle, T_odom_last = (
            self._poses.lookup_T_odom_sensor(frame_id, camera_frame, stamp_ns)
            for stamp_ns in (first_ns, middle_ns, first_ns + _get_sweep_ns(message))
        )
        ranges_m = np.asarray(message.ranges, np.float32)
        # Drivers report no return as infinity, NaN, zero or `range_max`.
        beam_indices = np.flatnonzero(
            (ranges_m > 0) & (ranges_m >= message.range_min) & (ranges_m < message.range_max)
        )
        angles_rad = message.angle_min + beam_indices * message.angle_increment
        points_m = ranges_m[beam_indices, None] * np.column_stack(
            [np.cos(angles_rad), np.sin(angles_rad), np.zeros_like(angles_rad)]
        )
        if message.time_increment and len(beam_indices):
            twist = to_twist(invert_transform(T_odom_first) @ T_odom_last)
            twists = beam_indices[:, None] / max(len(ranges_m) - 1, 1) * twist
            points_m = Rotation.from_rotvec(twists[:, :3]).apply(points_m) + twists[:, 3:]
        points_odom_m = transform_points(T_odom_first, points_m)
        return Scan(middle_ns, frame_id, T_odom_middle, points_odom_m, beam_indices)

    def _report_missing_scan(self, stamp_ns: int, lookup_error: PoseLookupError | None) -> None:
        if self._missing_since_ns is None or stamp_ns < self._missing_since_ns:
            self._missing_since_ns = stamp_ns
        if stamp_ns - self._missing_since_ns < _MISSING_SCAN_TIMEOUT_NS:
            return
        if lookup_error is not None:
            code, problem = FaultCode.TRANSFORM_MISSING, f"Its pose is unknown. {lookup_error}"
        elif self._messages:
            offset_s = (self._messages[-1][0] - stamp_ns) / 1e9
            code, problem = (
                FaultCode.TOPIC_SILENT,
                f"Its latest scan is stamped {offset_s:+.1f} s from the image. Check that its "
                "driver runs, and on the camera's clock.",
            )
        else:
            code = FaultCode.TOPIC_SILENT
            problem = "No valid scan was received. Check input.scan_topic."
        self._log.record_notice("no scan", f"The lidar on {self._topic} is unused. {problem}", code)


def _get_sweep_ns(message: Any) -> int:
    """Return the time from the first beam to the last. It is negative for a reversed scan."""
    return round(message.time_increment * max(len(message.ranges) - 1, 0) * 1e9)


def _validate_scan(message: Any) -> None:
    beam_count = len(message.ranges)
    if get_stamp_ns(message) <= 0 or not get_frame_id(message):
        raise InputError("header.stamp is zero or header.frame_id is empty.")
    if beam_count > MAX_BEAM_COUNT:
        raise InputError(f"It has {beam_count} ranges, and the limit is {MAX_BEAM_COUNT}.")
    span_rad = abs(message.angle_increment) * (beam_count - 1)
    if not (math.isfinite(message.angle_min) and 0 < span_rad < 2.1 * math.pi):
        raise InputError(
            f"angle_min is {message.angle_min:g}, and {beam_count} ranges span {span_rad:g}. "
            "Both must be in radians, with a span of at most one turn."
        )
    if not abs(message.time_increment) * beam_count <= _MAX_SWEEP_S:
        raise InputError(
            f"time_increment is {message.time_increment:g} s, so that {beam_count} beams take "
            f"over {_MAX_SWEEP_S:g} s."
        )
    if not message.range_min < message.range_max:
        raise InputError(
            f"range_min is {message.range_min:g} m and range_max is {message.range_max:g} m."
        )
