"""Run the pose check on a whole recording, and summarise its results."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from ...geometry import Frame
from .color_check import ColorPoseChecker
from .hypotheses import ErrorKind, PoseErrorHypothesis
from .monitor import GENERAL_REMEDY

_MIN_MOVING_SEGMENT_COUNT = 5  # with fewer, the poses are reported as not checked
_MIN_PERSISTENT_FRACTION = 0.1  # of frames: a passing person can cause a shorter mismatch


class PoseCheckSummary:
    """Accumulates the results of the pose check over one camera's frames, in stamp order."""

    def __init__(self, mask: np.ndarray | None) -> None:
        self._mask = mask
        self._checker: ColorPoseChecker | None = None
        self._hypothesis_counts: defaultdict[ErrorKind, Counter[PoseErrorHypothesis]] = defaultdict(
            Counter
        )
        self._frame_count = self._rejected_count = self._moving_segment_count = 0

    @property
    def has_failed(self) -> bool:
        """Whether the pose check would keep more than half of the frames out of the map."""
        return self._rejected_count > self._frame_count / 2

    def add_frame(self, frame: Frame) -> None:
        """Check one frame. A change of the camera's view restarts the check."""
        if self._checker is None or not self._checker.calibration.has_same_view(frame.calibration):
            self._checker = ColorPoseChecker(frame.calibration, self._mask)
        monitor = self._checker.monitor
        previous_count = monitor.moving_segment_count
        self._checker.add_frame(frame, None)
        self._frame_count += 1
        self._moving_segment_count += monitor.moving_segment_count - previous_count
        self._rejected_count += bool(monitor.fault or monitor.is_uncertain)
        if hypothesis := monitor.best_hypothesis:
            self._hypothesis_counts[hypothesis.kind][hypothesis] += 1

    def format_lines(self) -> Iterator[str]:
        """Yield the result, and then the remedy if there is an error."""
        remedy = self._get_remedy()
        if self._rejected_count > _MIN_PERSISTENT_FRACTION * self._frame_count:
            fraction = self._rejected_count / self._frame_count
            yield f"images and poses disagree: {fraction:.0%} of the frames would not be fused"
            remedy = remedy or GENERAL_REMEDY
        elif self._moving_segment_count < _MIN_MOVING_SEGMENT_COUNT:
            yield "the poses are not checked: there is no colour image, or too little image motion"
        elif remedy:
            yield "the image motion matches the poses, except for a small error"
        else:
            yield "the image motion matches the poses"
        if remedy:
            yield remedy

    def _get_remedy(self) -> str | None:
        """Return the remedy for the most frequent hypothesis of the most frequent kind."""
        counts = max(self._hypothesis_counts.values(), key=Counter.total, default=Counter())
        if self._checker is None or counts.total() <= _MIN_PERSISTENT_FRACTION * self._frame_count:
            return None
        return counts.most_common(1)[0][0].format_remedy(self._checker.calibration.camera.fx)
