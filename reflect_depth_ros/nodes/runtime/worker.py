"""A thread with exclusive access to a resource, such as the pipeline or the map files."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


class Worker:
    """Runs jobs sequentially, in FIFO order, and passes their exceptions to `on_error`."""

    def __init__(self, on_error: Callable[[Exception], None], name: str = "pipeline") -> None:
        self._jobs: dict[Hashable, Callable[[], object]] = {}
        self._condition = threading.Condition()
        self._is_closing = False
        self._on_error = on_error
        self._thread = threading.Thread(target=self._run_jobs, name=name, daemon=True)
        self._thread.start()

    def post_job(self, key: Hashable, job: Callable[[], object]) -> None:
        """Queue `job`. It replaces a waiting job with the same `key`, which bounds the queue."""
        with self._condition:
            if not self._is_closing:
                self._jobs[key] = job  # a replacement keeps its position, so no key starves
            self._condition.notify()

    def run_and_wait(self, step: Callable[[], T], /) -> T:
        """Queue `step` and return its result. Call this from another thread, before `close`."""
        result: Future[T] = Future()

        def run_step() -> None:
            try:
                result.set_result(step())
            except Exception as error:
                result.set_exception(error)

        self.post_job(result, run_step)
        return result.result()

    def close(self) -> None:
        """Stop accepting jobs, and wait until all queued jobs have finished."""
        with self._condition:
            self._is_closing = True
            self._condition.notify()
        self._thread.join()

    def _run_jobs(self) -> None:
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._jobs or self._is_closing)
                if not self._jobs:
                    return
                job = self._jobs.pop(next(iter(self._jobs)))
            try:
                job()
            except Exception as error:
                self._on_error(error)
