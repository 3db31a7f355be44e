"""Stage timing on a simulated clock."""

import time

import pytest

from reflect_depth_ros.compute.timing import time_stage


def test_durations_of_a_stage_accumulate_even_after_an_exception(monkeypatch):
    timings_ms = {}
    with monkeypatch.context() as patch:
        patch.setattr(time, "perf_counter", iter([1.0, 1.5, 7.0, 7.25]).__next__)
        with time_stage(timings_ms, "fusion"):
            pass
        with pytest.raises(ValueError, match="failed"), time_stage(timings_ms, "fusion"):
            raise ValueError("failed")
    assert timings_ms == {"fusion": 750.0}
