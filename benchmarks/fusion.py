"""Compare the map with Open3D's VoxelBlockGrid, on the same frames and cores.

    python benchmarks/fusion.py RECORDING... [--rounds N]

Both fuse each recording's sensor depth with colour, at a truncation of 4 voxels and a range of 5 m.
Open3D runs with each of its voxel types and block sizes, and each row takes its fastest. It gets
its images already converted, and for a ray cast the list of blocks in view; neither is timed. Each
side runs in its own process, alternately, and each value is the best round's mean. The first
frame, which allocates buffers, is excluded on both sides.
"""

import argparse
import itertools
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import numpy as np

from reflect_depth_ros.evaluation.mesh import compute_mesh_metrics
from reflect_depth_ros.geometry import Mesh
from reflect_depth_ros.recordings import open_recording

FRAME_COUNT = 60
TRUNCATION_VOXELS = 4.0
RANGE_M = 5.0
RAYCAST_SIZE_PX = (384, 288)
OPEN3D_SETTINGS = list(itertools.product(("uint16", "float32"), (8, 16)))


def time_call_ms(call, *args, **options):
    started_s = time.perf_counter()
    call(*args, **options)
    return (time.perf_counter() - started_s) * 1e3


def time_fastest_ms(call, *args):
    return min(time_call_ms(call, *args) for _ in range(2))


def measure_tsdf_map(frames, voxel_size_m):
    from reflect_depth_ros import TsdfMap

    tsdf = TsdfMap(
        voxel_size_m=voxel_size_m,
        truncation_voxels=TRUNCATION_VOXELS,
        max_depth_m=RANGE_M,
        device="cpu",
    )

    def fuse_frames(after_frame):
        tsdf.reset()
        times_ms = []
        for f in frames:
            # Both sides get new copies, as they would from a live decoder.
            args = f.depth_m.copy(), f.calibration.camera, f.T_odom_cam, f.rgb.copy()
            times_ms.append(
                (time_call_ms(tsdf.integrate, *args, stamp_ns=f.stamp_ns), after_frame())
            )
        return np.array(times_ms)

    # The first pass also touches the memory, as Open3D does when it makes a grid.
    # Updates count once the map has most of its size.
    update_ms = fuse_frames(lambda: time_call_ms(tsdf.mesh_changes))[len(frames) // 2 :, 1].mean()
    times_ms = fuse_frames(lambda: 0)
    camera, stats = frames[0].calibration.camera.with_size(*RAYCAST_SIZE_PX), tsdf.stats()
    metrics = {
        "integrate": times_ms[1:, 0].mean(),
        "mesh": time_fastest_ms(tsdf.mesh),
        "update": update_ms,
        "cast": np.mean(
            [time_fastest_ms(tsdf.raycast, camera, f.T_odom_cam) for f in frames[::10]]
        ),
        "bytes": stats.memory_bytes / stats.blocks / 512,
        "megabytes": stats.memory_bytes / 1e6,
    }
    return metrics, tsdf.mesh()


def measure_open3d(frames, voxel_size_m, dtype_name, block_side, cast=False):
    import open3d as o3d
    from open3d.core import Tensor

    o3d.utility.set_verbosity_level(o3d.utility.VerbosityLevel.Error)
    dtype, camera = getattr(o3d.core, dtype_name), frames[0].calibration.camera
    # Open3D's fusion puts a pixel's centre at (u + 0.5, v + 0.5), and ROS at (u, v).
    K = Tensor(camera.K + np.array([[0, 0, 0.5], [0, 0, 0.5], [0, 0, 0]]))
    raycast_K = Tensor(camera.with_size(*RAYCAST_SIZE_PX).K)
    limits = 1000.0, RANGE_M, TRUNCATION_VOXELS

    def integrate_frame(depth, color, extrinsic):
        blocks = grid.compute_unique_block_coordinates(depth, K, extrinsic, *limits)
        grid.integrate(blocks, depth, color, K, K, extrinsic, *limits)
        views.append((blocks, raycast_K, extrinsic))

    for warm_up in (True, False):
        types = ("tsdf", "weight", "color"), (o3d.core.float32, dtype, dtype), (1, 1, 3)
        grid = o3d.t.geometry.VoxelBlockGrid(
            *types, voxel_size_m, block_side, 4_000_000 // block_side**3
        )
        views, times_ms = [], []
        for f in frames[:5] if warm_up else frames:
            depth_mm = np.rint(f.depth_m * 1000).astype(np.uint16)
            images = [o3d.t.geometry.Image(Tensor(image)) for image in (depth_mm, f.rgb)]
            times_ms.append(
                time_call_ms(integrate_frame, *images, Tensor(np.linalg.inv(f.T_odom_cam)))
            )

    def time_raycast_ms(view, layers):
        settings = *RAYCAST_SIZE_PX, layers, 1000.0, 0.1, RANGE_M, 0.5, TRUNCATION_VOXELS
        return time_fastest_ms(grid.ray_cast, *view, *settings)

    if cast:
        return {
            name: np.mean([time_raycast_ms(view, layers) for view in views[::10]])
            for name, layers in [("cast", ["depth", "normal", "color"]), ("depth", ["depth"])]
        }, None
    voxel_bytes = 4 + 4 * dtype.byte_size()
    metrics = {
        "integrate": np.mean(times_ms[1:]),
        "mesh": time_fastest_ms(grid.extract_triangle_mesh, 0.5),
        "bytes": voxel_bytes,
        "megabytes": grid.hashmap().size() * block_side**3 * voxel_bytes / 1e6,
    }
    mesh = grid.extract_triangle_mesh(0.5)
    return metrics, Mesh.from_geometry(mesh.vertex.positions.numpy(), mesh.triangle.indices.numpy())


def run_in_subprocess(best, function, *args):
    """Run `function`, keep the minimum of each metric in `best`, and return the mesh."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
        metrics, mesh = child.submit(function, *args).result()
    best.update({name: min(value, best.get(name, np.inf)) for name, value in metrics.items()})
    return mesh


def print_comparison(frames, voxel_size_m, rounds):
    our_metrics, open3d_metrics = {}, {"cast": np.inf, "depth": np.inf}
    for _ in range(rounds):
        our_mesh = run_in_subprocess(our_metrics, measure_tsdf_map, frames, voxel_size_m)
        for settings in OPEN3D_SETTINGS[::-1]:
            open3d_mesh = run_in_subprocess(
                open3d_metrics, measure_open3d, frames, voxel_size_m, *settings
            )
            try:
                run_in_subprocess(
                    open3d_metrics, measure_open3d, frames, voxel_size_m, *settings, True
                )
            except BrokenProcessPool:
                print(f"(Open3D's ray cast crashed with {settings}; its other results are used.)")
    for title, our_key, open3d_key in [
        ("Integrate a frame, ms", "integrate", "integrate"),
        ("Full mesh, ms", "mesh", "mesh"),
        ("Update the mesh after a frame, against a full mesh, ms", "update", "mesh"),
        ("Ray cast depth, normals and colour, ms", "cast", "cast"),
        ("The same, against Open3D's depth alone, ms", "cast", "depth"),
        ("Bytes a voxel, with our tables and free space", "bytes", "bytes"),
        ("Memory, MB", "megabytes", "megabytes"),
    ]:
        ours, open3d = our_metrics[our_key], open3d_metrics[open3d_key]
        print(f"| {title} | {ours:.2f} | {open3d:.2f} | {open3d / ours:.1f}x |")
    f_score = compute_mesh_metrics(our_mesh, open3d_mesh, threshold_m=voxel_size_m)["f_score"]
    print(f"| Mesh F-score at one voxel | {f_score:.3f} | | |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", type=Path, nargs="+")
    parser.add_argument("--voxel-sizes-m", type=float, nargs="+", default=[0.02, 0.05])
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    for path in args.recordings:
        recording = open_recording(path, depth_topics=["depth"])
        frames = list(itertools.islice(recording.frames(), FRAME_COUNT))
        for voxel_size_m in args.voxel_sizes_m:
            print(f"\n| {path.name}, {voxel_size_m * 100:g} cm | Ours | Open3D | Ratio |")
            print("|---|---|---|---|", flush=True)
            print_comparison(frames, voxel_size_m, args.rounds)


if __name__ == "__main__":
    main()
