"""Measure the map in a corridor that exceeds its memory budget, and on a loop with drift.

    python benchmarks/long_run.py [--length-m 1000] [--budget-mb 32]

Depth is exact, from the tests' scenes of boxes. A frame's time covers the localiser's correction,
fusion, paging and the mesh's update; the occupancy grid is timed separately. To cancel variations
in machine load, a second map fuses the first tenth, alternating frames with the last tenth.
"""

import argparse
import time

import numpy as np
import psutil

from reflect_depth_ros import TsdfMap

from helpers.analytic_scenes import CAMERA, Box, drive_loop, make_offset, make_pose, render_scene

STEP_M = 0.1  # per frame
RATE_HZ = 10
PILLAR_SPACING_M = 4.0  # the scene is periodic, so only one period is rendered
QVGA_CAMERA = CAMERA.with_size(320, 240)


class CorridorRun:
    """One map of a corridor with regular pillars, with a localiser that jitters."""

    def __init__(self, views, budget_bytes):
        self.tsdf, self._views = TsdfMap(memory_budget_bytes=budget_bytes, device="cpu"), views
        self.frame_count, self.frame_ms, self.grid_ms, self.peak_bytes = 0, [], [], 0

    def process_frame(self):
        tsdf, (depth_m, color) = self.tsdf, self._views[self.frame_count % len(self._views)]
        T_map_odom = make_offset(y=0.005 * np.sin(self.frame_count // RATE_HZ))
        T_odom_cam, stamp_ns = (
            make_pose(self.frame_count * STEP_M, 0, 0.8),
            self.frame_count * 10**9 // RATE_HZ,
        )
        started_s = time.perf_counter()
        tsdf.localise(T_map_odom)
        tsdf.integrate(depth_m, QVGA_CAMERA, T_odom_cam, color, stamp_ns=stamp_ns)
        tsdf.mesh_changes()
        fused_s = time.perf_counter()
        self.frame_ms.append((fused_s - started_s) * 1e3)
        if self.frame_count % RATE_HZ == 0:
            tsdf.occupancy_grid()
            self.grid_ms.append((time.perf_counter() - fused_s) * 1e3)
        self.frame_count += 1
        self.peak_bytes = max(self.peak_bytes, tsdf.stats().memory_bytes)


def measure_corridor(length_m, budget_bytes):
    scene = [Box((-9, -1.21, 0), (99, 1.21, 2.5))]
    scene += [Box((x, 0.9, 0), (x + 0.3, 1.3, 2.5)) for x in np.arange(0, 20, PILLAR_SPACING_M)]
    views = [
        render_scene(scene, make_pose(x, 0, 0.8), QVGA_CAMERA)
        for x in np.arange(0, PILLAR_SPACING_M, STEP_M)
    ]
    segment_frame_count = round(length_m / STEP_M / 10)
    TsdfMap(device="cpu").warm_up()
    process = psutil.Process()
    start_bytes, long_run = process.memory_info().rss, CorridorRun(views, budget_bytes)
    growth_mb = []
    for _ in range(9):
        for _ in range(segment_frame_count):
            long_run.process_frame()
        growth_mb.append((process.memory_info().rss - start_bytes) / 1e6)
    new_run = CorridorRun(views, budget_bytes)
    for _ in range(segment_frame_count):
        long_run.process_frame()
        new_run.process_frame()
    first_ms, last_ms, stats = (
        np.mean(new_run.frame_ms),
        np.mean(long_run.frame_ms[-segment_frame_count:]),
        long_run.tsdf.stats(),
    )
    print(f"{length_m:g} m corridor: {stats.submaps} submaps, {stats.disk_bytes >> 20} MiB on disk")
    peak_mb = long_run.peak_bytes / 1e6
    p99_ms = np.percentile(long_run.frame_ms[-segment_frame_count:], 99)
    print(f"  Map's memory at most {peak_mb:.1f} MB of {budget_bytes / 1e6:.1f} MB")
    print(f"  Process grew by {growth_mb[0]:.1f} MB in a tenth and {growth_mb[-1]:.1f} MB in nine")
    print(f"  A frame: {first_ms:.2f} ms in the first tenth, {last_ms:.2f} ms in the last", end="")
    print(f" ({last_ms / first_ms:.2f}x); p99 {p99_ms:.1f} ms")
    grid_ms = np.mean(new_run.grid_ms), np.mean(long_run.grid_ms[-len(new_run.grid_ms) :])
    print("  A grid: {:.1f} ms in the first tenth, {:.1f} ms in the last".format(*grid_ms))
    is_identical = np.array_equal(
        *(
            run.tsdf.raycast(QVGA_CAMERA, make_pose(0.5, 0, 0.8)).depth_m
            for run in (long_run, new_run)
        )
    )
    print(f"  The start, read from disk, is the same as the new map's: {is_identical}")


def measure_loop_closure():
    print(
        "Loop of 35 m with 30 cm of drift; the first wall's vertices, by distance from its plane:"
    )
    walls = drive_loop(TsdfMap(device="cpu"), drift_m=0.3, step_m=STEP_M, camera=QVGA_CAMERA)
    for name, wall_m in zip(("Open", "Closed"), walls, strict=True):
        errors_m = np.abs(wall_m[:, 1])
        fraction = np.mean(errors_m < 0.04)
        print(f"  {name}: {fraction:.1%} within a voxel, furthest {errors_m.max():.3f} m")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--length-m", type=float, default=1000)
    parser.add_argument("--budget-mb", type=float, default=32)
    args = parser.parse_args()
    measure_corridor(args.length_m, int(args.budget_mb * 1e6))
    measure_loop_closure()


if __name__ == "__main__":
    main()
