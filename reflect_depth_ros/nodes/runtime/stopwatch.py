"""Timing of a node's processing stages."""

import threading
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import AbstractContextManager

from ...compute.timing import measure_duration


class Stopwatch:
    """Accumulates counters and stage durations between two reports. It is thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._durations_ms: dict[str, float] = defaultdict(float)
        self._counts = Counter(frames=0)

    def add_timings(self, timings_ms: Mapping[str, float], **counts: int) -> None:
        """Add `timings_ms` to the stages' totals, and `counts` to the counters."""
        with self._lock:
            self._counts.update(counts)
            for stage_name, duration_ms in timings_ms.items():
                self._durations_ms[stage_name] += duration_ms

    def time_stage(self, name: str) -> AbstractContextManager[None]:
        """Return a context manager that adds the duration of its block to the stage `name`."""
        return measure_duration(lambda _, duration_s: self.add_timings({name: duration_s * 1e3}))

    def pop_summary(self) -> dict[str, float]:
        """Return the counters and each stage's mean milliseconds per frame, and reset them."""
        with self._lock:
            counts, durations_ms = self._counts, self._durations_ms
            self._counts, self._durations_ms = Counter(frames=0), defaultdict(float)
        if not counts["frames"]:
            return dict(counts)
        return {
            **counts,
            **{f"{name}_ms": ms / counts["frames"] for name, ms in durations_ms.items()},
        }
