"""Measure the cost of labelling an hour of video, on Dask workers with one core each.

    scripts/isolated.sh python benchmarks/cluster.py RECORDING [--workers 1 2 4]

Each run labels as many copies of the recording as the largest cluster has workers.
"""

import argparse
import logging
import os
import shutil
import tempfile
import time
from pathlib import Path

from distributed import Client, LocalCluster

CORES = sorted(os.sched_getaffinity(0))


def pin_worker(dask_worker) -> None:
    """Pin a worker to one core. Call before it loads any library that counts the cores."""
    for thread in Path("/proc/self/task").iterdir():
        os.sched_setaffinity(int(thread.name), {CORES[dask_worker.name % len(CORES)]})


def run_labeling(
    copies: list[Path], output_directory: Path, worker_count: int
) -> tuple[float, float, dict[str, float]]:
    """Return the wall time, the workers' CPU time and each stage's wall time, in seconds."""
    from reflect_depth_ros.config import InferenceConfig
    from reflect_depth_ros.config.labels import LabelConfig
    from reflect_depth_ros.labels import create_default_stages, label

    config, ends_s = LabelConfig(), {}
    stages = create_default_stages("starter", InferenceConfig(threads=1), config)
    cluster_options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "silence_logs": logging.ERROR,
    }
    with (
        LocalCluster(n_workers=worker_count, threads_per_worker=1, **cluster_options) as cluster,
        Client(cluster) as client,
    ):
        client.run(pin_worker)
        for stage in stages:
            client.run(stage.made_by)  # imports are a one-time cost, so they are not timed
        cpu_s, started_s = sum(client.run(time.process_time).values()), time.perf_counter()
        label(
            copies,
            output_directory,
            stages,
            config,
            executor=client.get_executor(pure=False),
            on_progress=lambda progress: ends_s.update(
                {progress.stage: time.perf_counter() - started_s}
            ),
        )
        wall_s = time.perf_counter() - started_s
        cpu_s = sum(client.run(time.process_time).values()) - cpu_s
    starts_s = [0.0, *ends_s.values()]
    return (
        wall_s,
        cpu_s,
        {stage: ends_s[stage] - s for stage, s in zip(ends_s, starts_s, strict=False)},
    )


def main() -> None:
    from reflect_depth_ros.recordings import open_recording  # local: workers import this file

    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("recording", type=Path, help="a bag's or a recording's directory")
    parser.add_argument("--workers", type=int, nargs="+", default=[1, len(CORES)])
    arguments = parser.parse_args()
    stamps_ns = [frame.stamp_ns for frame in open_recording(arguments.recording).frames()]
    copy_count = max(arguments.workers)
    video_s = copy_count * (stamps_ns[-1] - stamps_ns[0]) / 1e9
    print("| Workers | Minutes for an hour of video | CPU minutes | By stage | GB written |")
    print("|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as temporary:
        copies = [
            shutil.copytree(arguments.recording, Path(temporary, str(n))) for n in range(copy_count)
        ]
        for worker_count in arguments.workers:
            output_directory = Path(temporary, f"labels_{worker_count}")
            wall_s, cpu_s, stages_s = run_labeling(copies, output_directory, worker_count)
            stages = ", ".join(f"{name} {60 * s / video_s:.0f}" for name, s in stages_s.items())
            gb = (
                sum(path.stat().st_size for path in output_directory.rglob("*"))
                / 1e9
                * 3600
                / video_s
            )
            minutes = " | ".join(f"{60 * s / video_s:.0f}" for s in (wall_s, cpu_s))
            print(f"| {worker_count} | {minutes} | {stages} | {gb:.1f} |", flush=True)


if __name__ == "__main__":
    main()
