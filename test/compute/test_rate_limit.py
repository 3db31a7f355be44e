"""The rate limit on message stamps."""

import numpy as np
import pytest

from reflect_depth_ros.compute.rate_limit import is_rate_limited


@pytest.mark.parametrize(
    ("elapsed_ns", "expected"), [(-1, False), (0, True), (84_999_999, True), (85_000_000, False)]
)
def test_job_is_due_at_85_percent_of_its_period(elapsed_ns, expected):
    assert is_rate_limited(elapsed_ns, rate_hz=10.0) == expected


def test_jitter_does_not_lower_the_rate():
    jitter_ns = np.random.default_rng(0).integers(-5_000_000, 5_000_000, 90)
    stamps_ns = (np.arange(90) * 33_333_333 + jitter_ns).tolist()
    run_indices = [0]
    for index, stamp_ns in enumerate(stamps_ns):
        if not is_rate_limited(stamp_ns - stamps_ns[run_indices[-1]], rate_hz=10.0):
            run_indices.append(index)
    assert run_indices == list(range(0, 90, 3))
