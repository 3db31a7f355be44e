"""Score the occupancy grid of a wheeled robot on a glossy floor, in simulated rooms.

    python benchmarks/wheeled.py [SEED...] [--work DIRECTORY]

The camera is 0.3 m high, the odometry has a 2% error, and the clock offset is 20 ms. Every 2 s the
grid is aligned with the room by the robot's true pose. Cells within 3 m are scored if the camera
has observed them from within 3 m. The position tolerance is 12 cm: an obstacle is occupied if any
cell within it is, and free if all are. Floor within 12 cm of an obstacle or an edge is not scored.
"""

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np
from scipy.ndimage import binary_dilation

from reflect_depth_ros import Pipeline
from reflect_depth_ros.evaluation import DepthScorer, NavigationScorer
from reflect_depth_ros.geometry.transforms import invert_transform, transform_points
from reflect_depth_ros.recordings import open_recording
from reflect_depth_ros.recordings.tum.index_files import read_pose_list
from reflect_depth_ros.simulation import Simulation, SimulationConfig, simulate_recording
from reflect_depth_ros.simulation.scene import Finish, Label, compute_bounds

CELL_M = 0.04  # the default voxel size
RANGE_M = 3.0  # of the scored cells
MARGIN_M = 0.4  # of the grid around the room
TOLERANCE_M = 0.12
TOLERANCE_KERNEL = np.hypot(*np.mgrid[-3:4, -3:4]) <= 3  # a disc with a radius of 12 cm


def create_simulation_config(seed):
    return SimulationConfig(
        seed=seed,
        furniture="catalog",
        features=("stairs_down", "low_obstacles", "glass_door"),
        odometry_error=0.02,
        clock_offset_s=0.02,
        duration_s=32,
        rate_hz=10,
        width=480,
        height=360,
    )


class GroundTruthGrid:
    """A top-down grid of the room, and which of its cells the camera has observed."""

    def __init__(self, room):
        x, y = np.meshgrid(
            *(np.arange(-MARGIN_M, side + MARGIN_M, CELL_M) for side in room.size_m[:2])
        )
        self.centers_m = np.dstack([x, y, 0 * x])
        self.observed = defaultdict(lambda: np.zeros(x.shape, bool))
        floor, self.is_occupied, self.is_low_obstacle = (np.zeros(x.shape, bool) for _ in range(3))
        for part in room.scene.parts:
            low_m, high_m = compute_bounds([part])
            is_under_part = (x >= low_m[0]) & (x <= high_m[0]) & (y >= low_m[1]) & (y <= high_m[1])
            if part.label == Label.FLOOR:
                floor |= is_under_part
            elif high_m[2] > 0.02 and low_m[2] < 1.5:
                self.is_occupied |= is_under_part
                self.is_low_obstacle |= (
                    is_under_part & (abs(high_m[2] - 0.05) < 1e-6) & (part.label == Label.OBJECT)
                )
        self.is_drop_off = (
            ~floor & (self.centers_m[..., :2] > 0).all(2) & (self.centers_m < room.size_m).all(2)
        )
        self.is_open_floor = floor & ~binary_dilation(self.is_occupied | ~floor, TOLERANCE_KERNEL)

    def mark_observed(self, camera, T_world_cam, depth_m, finishes):
        cells_m = transform_points(invert_transform(T_world_cam), self.centers_m)
        near = (cells_m[..., 2] > 0.05) & (np.linalg.norm(cells_m, axis=2) < RANGE_M)
        u, v = camera.project_points(cells_m[near]).astype(np.float32).T[..., None]
        visible = np.zeros_like(near)
        visible[near] = cv2.remap(depth_m, u, v, cv2.INTER_NEAREST)[:, 0] > 0.97 * cells_m[near, 2]
        self.observed["floor"] |= visible & self.is_open_floor
        self.observed["drop-off"] |= visible & self.is_drop_off
        self.observed["5 cm"] |= (
            visible & binary_dilation(self.is_low_obstacle) & ~self.is_low_obstacle
        )
        points_m = camera.rays() * depth_m[..., None]
        near = np.linalg.norm(points_m, axis=2) < RANGE_M
        points_m = transform_points(T_world_cam, points_m)
        near &= (points_m[..., 2] > 0.1) & (points_m[..., 2] < 1.5) & (depth_m > 0)
        for kind, is_kind in (
            ("obstacle", finishes != Finish.GLASS),
            ("glass", finishes == Finish.GLASS),
        ):
            x, y = np.rint((points_m[near & is_kind, :2] + MARGIN_M) / CELL_M).astype(int).T
            inside = (
                (x >= 0)
                & (y >= 0)
                & (x < self.is_drop_off.shape[1])
                & (y < self.is_drop_off.shape[0])
            )
            self.observed[kind][y[inside], x[inside]] = True

    def list_positions_m(self, T_world_cam, T_odom_cam):
        """Return, by kind, the (N, 2) positions in `odom` of the observed cells near the camera."""
        near = np.linalg.norm(self.centers_m - T_world_cam[:3, 3], axis=2) < RANGE_M
        centers_m = transform_points(T_odom_cam @ invert_transform(T_world_cam), self.centers_m)
        return {kind: centers_m[observed & near, :2] for kind, observed in self.observed.items()}


def evaluate_room(seed, work_directory, grid_scorer):
    config, path = create_simulation_config(seed), work_directory / f"room_{seed}"
    if not path.exists():
        simulate_recording(config, path)
    truth, true_poses = (
        GroundTruthGrid(Simulation(config).room),
        read_pose_list(path / "true_poses.txt", 1.0),
    )
    pipeline, scorer = Pipeline(), DepthScorer()
    files = zip(*(sorted((path / name).iterdir()) for name in ("depth", "materials")), strict=True)
    for index, (frame, masks) in enumerate(zip(open_recording(path).frames(), files, strict=True)):
        true_m, finishes = (cv2.imread(str(file), cv2.IMREAD_UNCHANGED) for file in masks)
        true_m = true_m.astype(np.float32) / 5000
        depth, T_world_cam = (
            pipeline.process(frame).depth,
            true_poses.interpolate_pose(frame.stamp_ns),
        )
        scorer.add_frame(frame.stamp_ns, None if depth.fault else depth.depth_m, true_m)
        if index % 2:  # half the rate and resolution are enough to find the observed cells
            camera = frame.calibration.camera.with_size(config.width // 2, config.height // 2)
            truth.mark_observed(camera, T_world_cam, true_m[::2, ::2], finishes[::2, ::2])
        if (index + 1) % round(2 * config.rate_hz) == 0 and (grid := pipeline.map.occupancy_grid()):
            grid_scorer.add_grid(grid, truth.list_positions_m(T_world_cam, depth.T_odom_cam))
    return scorer.compute_scores()["abs_rel"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", type=int, nargs="*", default=[0, 1, 2, 3])
    parser.add_argument("--work", type=Path, help="keep the rendered recordings here")
    args = parser.parse_args()
    scorer = NavigationScorer(TOLERANCE_M)
    with tempfile.TemporaryDirectory() as temporary:
        errors = [evaluate_room(seed, args.work or Path(temporary), scorer) for seed in args.seeds]
    print(f"AbsRel {np.mean(errors):.3f}; by room: {np.round(errors, 3)}\n")
    scores = scorer.compute_scores()
    print("| Seen within 3 m | Cells | Free | Strict | Occupied | Strict |\n" + "|---" * 6 + "|")
    for kind in ("floor", "obstacle", "drop-off", "5 cm", "glass"):
        states = "free", "occupied" if kind == "floor" else "found"
        names = [f"{kind}_{state}{suffix}" for state in states for suffix in ("", "_strict")]
        columns = [f"{scores[name]:.1%}" if name in scores else "" for name in names]
        print(f"| {kind} | {scores.get(f'{kind}_cells', 0)} | {' | '.join(columns)} |")


if __name__ == "__main__":
    main()
