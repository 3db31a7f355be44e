"""Selection of a recording's keyframes, grouped into runs and segments."""

import hashlib
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path

import cv2
import numpy as np

from ...compute.rate_limit import is_rate_limited
from ...config.labels import LabelConfig
from ...depth.input_check.image_quality import find_gray_image_fault
from ...depth.pose_check.summary import PoseCheckSummary
from ...errors import InputError
from ...geometry import Frame, Rectifier
from ...geometry.clock_jumps import format_timeline_directory
from ...geometry.lens import compute_usable_mask
from ...geometry.odometry_monitor import OdometryMonitor
from ...geometry.transforms import compute_pose_distance
from ...image_io.files import encode_jpeg, encode_png, read_mask
from ...recordings import Recording
from ..dataset.directory import (
    DYNAMIC_MASK_SUFFIX,
    SCAN_SUFFIX,
    SEGMENT_FILE,
    USABLE_MASK_FILE,
    format_segment_id,
)
from ..dataset.scan_file import ScanRecord
from ..dataset.schema import FrameRecord, SegmentRecord, to_pose_rows

_MAX_SIDE_PX = 640  # of the stored images
_MIN_PERIOD_FRACTION = 0.9  # of 1 / `keyframe_hz`, because stamps jitter
MAX_PROPAGATION_NS = 10**9  # a camera with no keyframe for this long is stationary
_MAX_FRAMES_PER_KEYFRAME = 10  # on average; this bounds a segment's memory
_MIN_TRAVEL_M = 0.1  # from the first pose of a run; triangulation needs a baseline


class KeyframeSelector:
    """Assigns the frames of a recording to runs, which write their segments."""

    def __init__(
        self,
        recording: Recording,
        output_directory: Path,
        config: LabelConfig,
        max_speed_m_s: float,
    ) -> None:
        self.output_directory = output_directory
        self.config = config
        self.max_speed_m_s = max_speed_m_s
        self.frame_count, self.keyframe_count, self.duration_s, self.max_distance_m = 0, 0, 0.0, 0.0
        self.digests: dict[str, str] = {}
        self.mask = read_mask(recording.config.mask) if recording.config.mask else None
        self._recording, self._run_numbers = recording, count()
        self._runs: dict[str, _Run] = {}
        self._pose_checks: dict[str, PoseCheckSummary] = defaultdict(
            lambda: PoseCheckSummary(self.mask)
        )

    def select_keyframes(self, advance: Callable[[float], None]) -> list[str]:
        """Read the recording and return notes on it. Raises `InputError` if it is unusable."""
        notes: list[str] = []
        for frame in self._read_frames(notes):
            advance(self.frame_count / self._recording.image_count)
            self.frame_count += 1
            self._pose_checks[frame.frame_id].add_frame(frame)
            self._select_run(frame).add_frame(frame)
        for run in self._runs.values():
            run.finish_segment()
        if not self.keyframe_count:
            raise InputError("Every image is dark or blank. Check the exposure and the lens cap.")
        if self.max_distance_m < _MIN_TRAVEL_M:
            raise InputError(
                f"The camera stays within {self.max_distance_m:.2f} m of its first position. "
                "Metric labels need translation, not only rotation: record while driving, and "
                "check that the poses are updated."
            )
        for frame_id, pose_check in self._pose_checks.items():
            if pose_check.has_failed:
                raise InputError(f"{frame_id}: {'. '.join(pose_check.format_lines())}")
        return notes + self._recording.log.lines()

    def _read_frames(self, notes: list[str]) -> Iterator[Frame]:
        try:
            yield from self._recording.frames()
        except InputError as error:
            if not self.frame_count:
                raise
            notes.append(f"Only the first {self.frame_count} frames were read: {error}")

    def _select_run(self, frame: Frame) -> "_Run":
        frame_id, run = frame.frame_id, self._runs.get(frame.frame_id)
        if run is not None:
            if run.is_continued_by(frame):
                self.duration_s += (frame.stamp_ns - run.last_stamp_ns) / 1e9 / len(self._runs)
                return run
            run.finish_segment()
        parts = [re.sub(r"[^\w-]", "_", frame_id)] * (self._recording.camera_count > 1)
        if timeline := format_timeline_directory(frame.clock_jump_count):
            parts.append(timeline)
        self._runs[frame_id] = _Run(self, next(self._run_numbers), frame, "/".join(parts) or None)
        return self._runs[frame_id]


class _Run:
    """Consecutive frames of one camera, with one calibration and no jump of the clock or poses."""

    def __init__(
        self, selector: KeyframeSelector, number: int, first_frame: Frame, subdirectory: str | None
    ) -> None:
        self.last_stamp_ns = first_frame.stamp_ns
        self._selector = selector
        self._number = number
        self._first_frame = first_frame
        self._subdirectory = subdirectory
        camera = first_frame.calibration.camera
        scale = min(_MAX_SIDE_PX / max(camera.width, camera.height), 1)
        size = (max(round(side * scale), 2) for side in (camera.width, camera.height))
        self._rectifier = Rectifier(first_frame.calibration, *size)
        self._usable = compute_usable_mask(self._rectifier, selector.mask)
        self._odometry = OdometryMonitor(selector.max_speed_m_s)
        self._odometry.update_pose("", first_frame.stamp_ns, first_frame.T_odom_cam)
        self._segment_index, self._sha = 0, hashlib.sha256()
        self._keyframes: list[FrameRecord] = []
        self._intermediate_frames: list[FrameRecord] = []
        self._last_keyframe: Frame | None = None

    def is_continued_by(self, frame: Frame) -> bool:
        """Return whether `frame` belongs to this run. This updates the odometry monitor."""
        return (
            frame.clock_jump_count == self._first_frame.clock_jump_count
            and frame.stamp_ns > self.last_stamp_ns
            and frame.calibration == self._first_frame.calibration
            and not self._odometry.update_pose("", frame.stamp_ns, frame.T_odom_cam).has_jumped
        )

    def add_frame(self, frame: Frame) -> None:
        """Store `frame` as a keyframe if one is due, and otherwise only its pose."""
        assert frame.rgb is not None
        self.last_stamp_ns, selector = frame.stamp_ns, self._selector
        frame_record = FrameRecord(
            stamp_ns=frame.stamp_ns,
            T_odom_cam=to_pose_rows(frame.T_odom_cam),
            floor_z_m=frame.floor_z_m,
        )
        if not self._is_keyframe_due(frame):
            if (
                self._last_keyframe is not None
                and frame.stamp_ns - self._last_keyframe.stamp_ns < MAX_PROPAGATION_NS
            ):
                self._intermediate_frames.append(frame_record)
            return
        rgb = self._rectifier.color(frame.rgb)
        if find_gray_image_fault(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), self._usable):
            return
        max_keyframes = selector.config.stretch_keyframes
        if (
            len(self._keyframes) >= max_keyframes
            or len(self._intermediate_frames) >= _MAX_FRAMES_PER_KEYFRAME * max_keyframes
        ):
            self.finish_segment()
        self._write_segment_file(f"{frame.stamp_ns}.jpg", encode_jpeg(rgb))
        self._write_optional_inputs(frame)
        self._keyframes.append(frame_record)
        self._last_keyframe = frame
        selector.keyframe_count += 1
        selector.max_distance_m = max(
            selector.max_distance_m,
            compute_pose_distance(self._first_frame.T_odom_cam, frame.T_odom_cam)[0],
        )

    def finish_segment(self) -> None:
        """Write the current segment's record and mask, and start the next segment."""
        if not self._keyframes:
            return
        segment = SegmentRecord(
            frame_id=self._first_frame.frame_id,
            camera=self._rectifier.camera,
            subfolder=self._subdirectory,
            keyframes=self._keyframes,
            between=self._intermediate_frames,
        )
        self._write_segment_file(
            USABLE_MASK_FILE, cv2.imencode(".png", self._usable * np.uint8(255))[1].tobytes()
        )
        self._write_segment_file(SEGMENT_FILE, segment.model_dump_json().encode())
        segment_id = format_segment_id(self._number, self._segment_index)
        self._selector.digests[segment_id] = self._sha.hexdigest()[:32]
        self._segment_index, self._sha = self._segment_index + 1, hashlib.sha256()
        self._keyframes, self._intermediate_frames = [], []

    def _write_optional_inputs(self, frame: Frame) -> None:
        if frame.scan is not None:
            text = ScanRecord.from_scan(frame.scan, frame.T_odom_cam).to_json()
            self._write_segment_file(f"{frame.stamp_ns}{SCAN_SUFFIX}", text.encode())
        if frame.dynamic_mask is None:
            return
        if (mask := self._rectifier.rectify_nearest(frame.dynamic_mask)).any():
            name = f"{frame.stamp_ns}{DYNAMIC_MASK_SUFFIX}"
            self._write_segment_file(name, encode_png(mask * np.uint8(255)))

    def _is_keyframe_due(self, frame: Frame) -> bool:
        if self._last_keyframe is None:
            return True
        config = self._selector.config
        translation_m, rotation_rad = compute_pose_distance(
            self._last_keyframe.T_odom_cam, frame.T_odom_cam
        )
        has_moved = (
            translation_m >= config.keyframe_m or math.degrees(rotation_rad) >= config.keyframe_deg
        )
        elapsed_ns = frame.stamp_ns - self._last_keyframe.stamp_ns
        return has_moved and not is_rate_limited(
            elapsed_ns, config.keyframe_hz, _MIN_PERIOD_FRACTION
        )

    def _write_segment_file(self, name: str, content: bytes) -> None:
        segment_id = format_segment_id(self._number, self._segment_index)
        directory = self._selector.output_directory / segment_id
        directory.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
        self._sha.update(content)
