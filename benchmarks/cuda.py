"""Compare the results and the speed of the map's kernels on CUDA and on the CPU.

    python benchmarks/cuda.py RECORDING

Both fuse the first 60 frames of the recording's sensor depth, with colour. Each time is a median
that includes the copies to and from the GPU. The CPU uses every core in the affinity mask.
"""

import argparse
import itertools
import time
from functools import partial
from pathlib import Path

import numpy as np
import warp as wp

from reflect_depth_ros import TsdfMap
from reflect_depth_ros.evaluation.mesh import compute_mesh_metrics
from reflect_depth_ros.recordings import open_recording

FRAME_COUNT = 60


def time_calls(calls):
    """Return the last call's result, and the median time in ms."""
    times_ms = []
    for call in calls:
        started_s = time.perf_counter()
        result = call()
        wp.synchronize()
        times_ms.append((time.perf_counter() - started_s) * 1e3)
    return result, float(np.median(times_ms))


def time_map_operations(frames, floor_z_m, voxel_size_m, device):
    """Return the result and the time in ms of each operation, by name."""
    tsdf = TsdfMap(voxel_size_m=voxel_size_m, device=device, floor_z_m=floor_z_m)
    tsdf.warm_up()
    last = frames[-1]
    camera, T = last.calibration.camera, last.T_odom_cam
    times_ms = [
        (
            time_calls([partial(tsdf.integrate, f.depth_m, camera, f.T_odom_cam, f.rgb)])[1],
            time_calls([tsdf.mesh_changes])[1],
        )
        for f in frames
    ]
    integration_ms, update_ms = np.median(times_ms, axis=0)
    return {
        "Integrate a frame": (None, integration_ms),
        "Update the mesh": (None, update_ms),
        "Full mesh": time_calls([tsdf.mesh] * 5),
        "Ray cast": time_calls([lambda: tsdf.raycast(camera, T).depth_m] * 5),
        "Occupancy grid, first": time_calls([lambda: tsdf.occupancy_grid().cells]),
        "Obstacles": time_calls([lambda: tsdf.obstacles(last.depth_m, camera, T).marks_m] * 5),
    }


def format_difference(cpu, cuda):
    """Describe the difference between two meshes or two arrays."""
    if cpu is None:
        return ""
    if not isinstance(cpu, np.ndarray):
        score = compute_mesh_metrics(cuda, cpu)["f_score"]
        return f"{len(cpu.triangles)} / {len(cuda.triangles)} triangles, F-score {score:.4f}"
    if cpu.shape != cuda.shape:
        return f"shapes {cpu.shape} / {cuda.shape}"
    return f"{np.mean(np.abs(cpu - cuda.astype(float)) > 1e-3):.4%} of values differ by over 0.001"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", type=Path)
    parser.add_argument("--floor-z-m", type=float, default=0.0)
    arguments = parser.parse_args()
    recording = open_recording(arguments.recording, depth_topics=["depth"])
    frames = list(itertools.islice(recording.frames(), FRAME_COUNT))
    print(
        wp.get_device("cuda").name, "\n\n| Voxel | | CPU, ms | CUDA, ms | |\n|---|---|---|---|---|"
    )
    for voxel_size_m in (0.02, 0.05):
        cpu, cuda = (
            time_map_operations(frames, arguments.floor_z_m, voxel_size_m, name)
            for name in ("cpu", "cuda")
        )
        for name, (expected, cpu_ms) in cpu.items():
            actual, cuda_ms = cuda[name]
            cells = f"{cpu_ms:.2f} | {cuda_ms:.2f} | {format_difference(expected, actual)}"
            print(f"| {voxel_size_m} m | {name} | {cells} |")


if __name__ == "__main__":
    main()
