"""A rate limit on message stamps that tolerates their jitter."""

# Without a margin, a 10 Hz limit on a jittering 30 Hz stream would often pass every fourth frame.
_PERIOD_FRACTION = 0.85


def is_rate_limited(
    elapsed_ns: int, rate_hz: float, period_fraction: float = _PERIOD_FRACTION
) -> bool:
    """Return whether a job that last ran `elapsed_ns` ago must wait in order to keep `rate_hz`.

    The job is due after `period_fraction` of its period, or at once if `elapsed_ns` is negative.
    """
    return 0 <= elapsed_ns * rate_hz < period_fraction * 1e9
