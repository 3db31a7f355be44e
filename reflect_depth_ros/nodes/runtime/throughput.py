"""The recent frame rates of a camera, and detection of dropped frames."""

from collections import deque
from typing import NamedTuple

from ...faults import FaultCode
from .status import SourcedFault

_SAMPLE_COUNT = 11  # 5 s of diagnostics reports
_MIN_FRAME_COUNT = 10  # in a shorter window, the frames in flight distort the ratio
_MAX_DROPPED_FRACTION = 0.5  # above this, most of the camera's frames are unused


class FrameCounts(NamedTuple):
    """Totals at each step from the camera's driver to the pipeline."""

    sent: int = 0  # 0 where unknown
    received: int = 0
    dispatched: int = 0
    processed: int = 0


class Throughput:
    """Frame rates of `topic` over a sliding window of `FrameCounts` samples."""

    def __init__(self, topic: str, start_s: float) -> None:
        self._topic = topic
        self._samples = deque([(start_s, FrameCounts())], maxlen=_SAMPLE_COUNT)

    def add_sample(self, now_s: float, counts: FrameCounts) -> None:
        """Append the cumulative `counts` at `now_s`. The oldest sample leaves a full window."""
        self._samples.append((now_s, counts))

    def get_rates_hz(self) -> dict[str, float]:
        """Return the received and processed rates, keyed as in the `input` status."""
        duration_s, counts = self._get_window()
        return {
            f"{self._topic} received_hz": counts.received / duration_s,
            f"{self._topic} processed_hz": counts.processed / duration_s,
        }

    def get_fault(self) -> SourcedFault | None:
        """Return a fault if most frames are lost in transport or replaced before processing."""
        duration_s, counts = self._get_window()
        if _is_mostly_dropped(counts.sent, counts.received):
            return SourcedFault(
                FaultCode.FRAMES_DROPPED,
                f"{counts.received} best-effort images arrived on {self._topic} for {counts.sent} "
                f"CameraInfo messages in {duration_s:.0f} s. Make the publisher reliable, or give "
                "it the Fast DDS profile config/fastdds.xml.",
                self._topic,
            )
        if _is_mostly_dropped(counts.dispatched, counts.processed):
            return SourcedFault(
                FaultCode.FRAMES_DROPPED,
                f"Only {counts.processed} of {counts.dispatched} frames of {self._topic} were "
                f"processed in {duration_s:.0f} s. Reduce the CPU load, or the camera's rate or "
                "resolution.",
                self._topic,
            )
        return None

    def _get_window(self) -> tuple[float, FrameCounts]:
        (start_s, first), (end_s, last) = self._samples[0], self._samples[-1]
        return end_s - start_s, FrameCounts(*(b - a for a, b in zip(first, last, strict=True)))


def _is_mostly_dropped(input_count: int, output_count: int) -> bool:
    dropped_count = input_count - output_count - 1  # one frame may still be in flight
    return input_count >= _MIN_FRAME_COUNT and dropped_count > _MAX_DROPPED_FRACTION * input_count
