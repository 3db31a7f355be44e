"""Detects, from the times of video packets, the losses that the bitstream cannot reveal.

A stream's frame counters restart at each IDR frame, and wrap round. After the loss of a whole
period of them, the next packet continues the count, and would be decoded from the wrong reference.
A shorter pause is left to the counters, since a camera may skip frames before its encoder.
"""

from collections import deque
from collections.abc import Iterable
from itertools import pairwise
from statistics import median_low

from .bitstream import PacketInfo

_HISTORY_LENGTH = 16  # packets
_MIN_COUNTER_PERIOD = 16  # frames: the counters of both codecs have at least 4 bits


class GapDetector:
    """Tracks a stream's frame period and its shortest interval between IDR frames.

    Times are in any unit. `first_times`, of the first few packets, give the initial period.
    """

    def __init__(self, first_times: Iterable[int]) -> None:
        self._times = deque(first_times, maxlen=_HISTORY_LENGTH)
        self._previous_time: int | None = None
        self._packet_count = 0  # since the last IDR frame, or the start
        self._longest_count = 1
        self._shortest_interval: int | None = None  # in packets
        self._is_interval_complete = False  # whether `_packet_count` began at an IDR, with no loss

    def add_packet(self, time: int, info: PacketInfo) -> bool:
        """Add the picture at `time`. Return whether it may follow a hidden loss."""
        pause_frames = 0.0 if info.is_idr else self._measure_pause_frames(time, info.display_step)
        self._times.append(time)
        self._previous_time = time
        if info.follows_gap or pause_frames > 0.5:
            self._is_interval_complete = False
        if info.is_idr:
            # Consecutive IDR frames are a restart or an intra-only mode, and not a period.
            if self._is_interval_complete and self._packet_count > 1:
                self._shortest_interval = min(
                    self._packet_count, self._shortest_interval or self._packet_count
                )
            self._packet_count, self._is_interval_complete = 0, True
        self._packet_count += 1
        self._longest_count = max(self._longest_count, self._packet_count)
        interval = min(self._shortest_interval or self._longest_count, _MIN_COUNTER_PERIOD)
        # The margin allows for jitter in the stamps, and for the error of the period.
        return pause_frames > 0.75 * interval

    def _measure_pause_frames(self, time: int, display_step: int) -> float:
        """Return the time since the previous packet that `display_step` does not explain."""
        periods = [later - earlier for earlier, later in pairwise(sorted(set(self._times)))]
        if self._previous_time is None or not periods:
            return 0.0
        return abs((time - self._previous_time) / median_low(periods) - display_step)
