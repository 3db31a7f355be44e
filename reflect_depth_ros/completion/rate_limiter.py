"""Limits the rate and the time budget of an optional job."""

import time
from collections import OrderedDict
from contextlib import AbstractContextManager

from ..compute.rate_limit import is_rate_limited
from ..compute.timing import measure_duration

_CAMERA_TIMEOUT_NS = 10**9  # a camera with no frame for this long leaves the round-robin order


class RateLimiter:
    """Limits a job to `rate_hz` by frame stamps, and to `time_fraction` of wall time.

    With `time_fraction` None only stamps count, so a recording gives the same result on any
    machine.
    """

    def __init__(self, rate_hz: float, time_fraction: float | None) -> None:
        self._rate_hz, self._time_fraction = rate_hz, time_fraction
        self._next_allowed_s = 0.0
        self._last_run_ns: int | None = None
        # The latest stamp of each camera, least recently served first.
        self._camera_stamps_ns: OrderedDict[str, int] = OrderedDict()

    def set_limits(self, rate_hz: float, time_fraction: float | None) -> None:
        """Replace the constructor's limits."""
        self._rate_hz, self._time_fraction = rate_hz, time_fraction

    def try_acquire(self, camera: str, stamp_ns: int) -> bool:
        """Return whether the job may run on this frame. Cameras are served in round-robin order."""
        self._camera_stamps_ns[camera] = stamp_ns
        for name, latest_ns in list(self._camera_stamps_ns.items()):
            if abs(stamp_ns - latest_ns) >= _CAMERA_TIMEOUT_NS:
                del self._camera_stamps_ns[name]
        is_early = self._last_run_ns is not None and is_rate_limited(
            abs(stamp_ns - self._last_run_ns), self._rate_hz
        )
        if (
            is_early
            or time.perf_counter() < self._next_allowed_s
            or camera != next(iter(self._camera_stamps_ns))
        ):
            return False
        self._last_run_ns = stamp_ns
        self._camera_stamps_ns.move_to_end(camera)
        return True

    def charge_time(self, started_s: float, duration_s: float) -> None:
        """Delay the next run to keep this work within `time_fraction`. Idling earns no credit."""
        if self._time_fraction is not None:
            self._next_allowed_s = (
                max(self._next_allowed_s, started_s) + duration_s / self._time_fraction
            )

    def measure_work(self) -> AbstractContextManager[None]:
        """Return a context manager that charges the duration of its block."""
        return measure_duration(self.charge_time)
