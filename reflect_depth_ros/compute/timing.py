"""Wall-clock timing of a block of code."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager


@contextmanager
def measure_duration(record: Callable[[float, float], None]) -> Iterator[None]:
    """Call `record(start_s, duration_s)` when the block ends, even by an exception.

    `start_s` is a value of `time.perf_counter`.
    """
    start_s = time.perf_counter()
    try:
        yield
    finally:
        record(start_s, time.perf_counter() - start_s)


def time_stage(timings_ms: dict[str, float], stage: str) -> AbstractContextManager[None]:
    """Return a context manager that adds the duration of its block to `timings_ms[stage]`."""

    def add_duration(_start_s: float, duration_s: float) -> None:
        timings_ms[stage] = timings_ms.get(stage, 0.0) + duration_s * 1e3

    return measure_duration(add_duration)
