"""The job queue of `Worker`."""

import threading

import pytest

from reflect_depth_ros.nodes.runtime.worker import Worker


def test_newest_job_of_each_key_keeps_its_queue_position():
    results, release_event = [], threading.Event()
    worker = Worker(results.append)
    worker.post_job("slow", release_event.wait)
    for index in range(100):
        for key in ("front", "rear"):
            worker.post_job(key, lambda key=key, index=index: results.append((key, index)))
    worker.post_job("front", lambda: results.append(("front", 100)))
    release_event.set()
    worker.close()
    assert results == [("front", 100), ("rear", 99)]


def test_run_and_wait_returns_result_or_raises():
    errors = []
    worker = Worker(errors.append)
    assert worker.run_and_wait(lambda: threading.current_thread().name) == "pipeline"
    with pytest.raises(ZeroDivisionError):
        worker.run_and_wait(lambda: 1 / 0)
    worker.close()
    assert not errors


def test_failing_job_is_reported_and_next_job_runs():
    results = []
    worker = Worker(lambda error: results.append(type(error)))
    worker.post_job("bad", lambda: 1 / 0)
    worker.post_job("good", lambda: results.append("good"))
    worker.close()
    assert results == [ZeroDivisionError, "good"]
