"""Run independent jobs in a pool of processes that are pinned to separate CPU cores."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from multiprocessing.queues import SimpleQueue
from typing import TypeVar

import cv2
from threadpoolctl import threadpool_limits

from ..console import track_progress

T = TypeVar("T")


def run_jobs(
    function: Callable[[T], object], jobs: Sequence[T], title: str, workers: int | None
) -> None:
    """Call `function` on each of `jobs`, in order of start, with a progress bar named `title`.

    `workers` is the number of processes, by default one per core. With one worker or one job,
    `function` runs in this process.
    """
    cores = sorted(os.sched_getaffinity(0))
    worker_count = min(workers or len(cores), len(jobs))
    if worker_count <= 1:
        for job in track_progress(jobs, title, len(jobs)):
            function(job)
        return
    context = get_context("spawn")
    core_sets = context.SimpleQueue()
    for worker_index in range(worker_count):
        core_sets.put(cores[worker_index % len(cores) :: worker_count])
    pool = ProcessPoolExecutor(worker_count, context, _pin_worker_to_cores, (core_sets,))
    try:
        for _ in track_progress(pool.map(function, jobs), title, len(jobs)):
            pass
    finally:
        pool.shutdown(cancel_futures=True)


def _pin_worker_to_cores(core_sets: "SimpleQueue[list[int]]") -> None:
    """Restrict this worker to one of `core_sets`, and size the libraries' thread pools to it.

    Otherwise each library starts one thread per core in every process.
    """
    os.sched_setaffinity(0, cores := core_sets.get())
    os.environ["OMP_NUM_THREADS"] = str(len(cores))
    threadpool_limits(len(cores))
    cv2.setNumThreads(len(cores))
    # One terminal cannot show the progress bars of several processes.
    os.environ["TTY_COMPATIBLE"] = "0"
