"""Count one camera's faults over a recording, and decide whether the recording is usable."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from ..faults import Fault, FaultCode
from ..geometry import DepthFrame, Frame
from ..geometry.orientation import check_floor_below_camera, describe_camera_roll
from .input_check.image_quality import find_image_fault
from .input_check.repeated_images import ColorRepeatDetector

_MAJORITY_FRACTION = 0.5  # of frames
_MAX_WITHHELD_FRACTION = 0.9  # of frames, for any cause: the rest are too few for a map
_MAX_CONFLICT_FRACTION = 0.1  # a shorter conflict that ended was a view of a table or a drop-off
# The fraction of frames above which a code makes the recording unusable. The default is a majority.
_MAX_FRACTIONS = {
    FaultCode.IMAGE_FROZEN: 0.0,
    FaultCode.DEPTH_FROZEN: 0.0,
    FaultCode.SCALE_CONFLICT: _MAX_CONFLICT_FRACTION,
    FaultCode.SCALE_UNOBSERVED: _MAX_WITHHELD_FRACTION,  # normal until the robot has moved
    FaultCode.FRAMES_DROPPED: _MAX_WITHHELD_FRACTION,
}
# `PoseCheckSummary` reports these.
_POSE_WARNINGS = FaultCode.POSE_UNCERTAIN, FaultCode.CALIBRATION_ERROR


class FaultSummary:
    """Counts the faults and warnings of one camera's frames, which are added in stamp order."""

    def __init__(self, mask: np.ndarray | None) -> None:
        self._mask, self._repeats = mask, ColorRepeatDetector()
        self._frame_count = 0
        self._counts: Counter[FaultCode] = Counter()
        self._faults: dict[FaultCode, Fault] = {}  # the latest of each code
        self._warnings: dict[FaultCode, Fault] = {}
        self._latest_fault: Fault | None = None
        self._roll_counts: Counter[Fault] = Counter()

    def add_frame(self, frame: Frame, depth: DepthFrame | None) -> None:
        """Count the faults of `depth`, the pipeline's result. If it is None, check only colour."""
        self._frame_count += 1
        fault = warning = None
        if depth is not None:
            fault, warning = depth.fault, depth.warning
            if frame.depth_m is not None and frame.rgb is not None:  # its depth is still usable
                warning = find_image_fault(frame.rgb, self._mask) or warning
        elif frame.rgb is not None:
            fault = self._repeats.check_frame(frame, frame.rgb)
            fault = find_image_fault(frame.rgb, self._mask) or fault
        if fault:
            self._counts[fault.code] += 1
            self._faults[fault.code] = fault
        self._latest_fault = fault
        for candidate in warning, check_floor_below_camera(frame.T_odom_cam, frame.floor_z_m):
            if candidate and candidate.code not in _POSE_WARNINGS:
                self._warnings[candidate.code] = candidate
        if roll_hint := describe_camera_roll(frame.T_odom_cam):
            self._roll_counts[roll_hint] += 1

    def get_fatal_codes(self) -> list[FaultCode]:
        """Return the codes that make the recording unusable, most frequent first."""
        is_mostly_withheld = self._counts.total() > _MAX_WITHHELD_FRACTION * self._frame_count
        final_code = self._latest_fault.code if self._latest_fault else None
        codes = [
            code
            for code, count in self._counts.most_common()
            if is_mostly_withheld
            or count > _MAX_FRACTIONS.get(code, _MAJORITY_FRACTION) * self._frame_count
            or code == final_code == FaultCode.SCALE_CONFLICT
        ]
        return codes + [code for code in self._warnings if code == FaultCode.WORLD_NOT_UPRIGHT]

    def format_lines(self) -> Iterator[str]:
        """Yield one line for each code, with its latest message."""
        for code, count in self._counts.most_common():
            yield f"[{code}] in {count} of {self._frame_count} frames: {self._faults[code]}"
        warnings = self._warnings
        if self._roll_counts.total() > _MAJORITY_FRACTION * self._frame_count:
            roll_hint = self._roll_counts.most_common(1)[0][0]
            warnings = {roll_hint.code: roll_hint} | warnings
        for code, warning in warnings.items():
            yield f"[{code}] {warning}"
