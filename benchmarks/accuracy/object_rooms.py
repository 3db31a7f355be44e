"""Maps a simulated room for objects.py, and stores the map with the room's true objects."""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from reflect_depth_ros import Config, Pipeline
from reflect_depth_ros.config import InferenceConfig, MapConfig
from reflect_depth_ros.geometry import Calibration, Frame
from reflect_depth_ros.geometry.transforms import make_transform, transform_points
from reflect_depth_ros.geometry.voxel_grid import BELOW_FLOOR_M, GridSpec, VoxelGrid
from reflect_depth_ros.simulation import Simulation, SimulationConfig
from reflect_depth_ros.simulation.scene import Label, compute_bounds
from reflect_depth_ros.simulation.voxels import Solids
from reflect_depth_ros.storage.atomic import write_atomically

FRAME_RATE_HZ = 4.0


@cache
def get_pipeline() -> Pipeline:
    inference = InferenceConfig(backend="cpu", threads=1)
    return Pipeline(Config(inference=inference, map=MapConfig(device="cpu")), complete=True)


def create_simulation(rng: np.random.Generator, seed: int) -> Simulation:
    """Return one lap of the room, with the cameras of `reflect-depth eval completion`."""
    is_wheeled = seed % 2 == 0
    config = SimulationConfig(
        seed=seed,
        furniture="catalog",
        glossy_floor=rng.random() < 0.5,
        path="wheeled" if is_wheeled else "handheld",
        camera_height_m=rng.uniform(0.15, 1.0) if is_wheeled else rng.uniform(1.0, 1.7),
        fov_deg=rng.uniform(55, 95),
        speed_m_s=rng.uniform(0.4, 0.7),
        rate_hz=FRAME_RATE_HZ,
        width=256,
        height=192,
        shutter_s=0.005,
    )
    route_m = Simulation(config).room.route_m
    lap_m = np.linalg.norm(route_m - np.roll(route_m, 1, axis=0), axis=1).sum()
    return Simulation(config.model_copy(update={"duration_s": lap_m / config.speed_m_s}))


def map_room(seed: int, output_directory: Path) -> None:
    """Write `map.tsdf`, `true_objects.json` and `true_voxels.npz` of the room `seed`."""
    rng, pipeline = np.random.default_rng([seed, 3]), get_pipeline()
    simulation = create_simulation(rng, seed)
    # A robot's odometry frame is not aligned with the walls.
    R_odom_room = Rotation.from_euler("z", rng.uniform(0, 2 * np.pi)).as_matrix()
    T_odom_room, pieces = make_transform(R_odom_room, (0, 0, 0)), simulation.room.pieces
    bounds_m, pixel_counts = list(map(compute_bounds, pieces)), np.zeros(len(pieces), int)
    calibration = Calibration.from_pinhole(simulation.camera)
    floor_z_m = 0.0 if simulation.config.path == "wheeled" else None
    pipeline.reset_map()
    pipeline.forget_history()
    for rendered in simulation.render_frames():
        T_odom_cam, view = T_odom_room @ rendered.T_world_cam, rendered.view
        frame = Frame(rendered.stamp_ns, "cam", calibration, T_odom_cam, rendered.rgb)
        pipeline.process(replace(frame, floor_z_m=floor_z_m))
        for label in (Label.CHAIR, Label.TABLE):
            points_m = (simulation.camera.rays() * view.depth_m[..., None])[view.labels == label]
            points_m = transform_points(rendered.T_world_cam, points_m)
            for index, (low_m, high_m) in enumerate(bounds_m):
                if pieces[index][0].label == label:
                    is_inside = ((points_m > low_m - 0.01) & (points_m < high_m + 0.01)).all(axis=1)
                    pixel_counts[index] += is_inside.sum()
    true_objects = [
        describe_piece(piece, T_odom_room) | {"pixel_count": pixel_count}
        for piece, pixel_count in zip(pieces, pixel_counts.tolist(), strict=True)
    ]
    grid = VoxelGrid(GridSpec((256, 36, 256)), compute_grid_origin(simulation, T_odom_room))
    labels = Solids(simulation.room.scene.parts, T_odom_room).labels(grid)
    with write_atomically(output_directory) as directory:
        directory.mkdir()
        pipeline.save_map(directory / "map.tsdf")
        (directory / "true_objects.json").write_text(json.dumps(true_objects))
        centers_m = grid.compute_centers_m()[labels > 0]
        np.savez_compressed(
            directory / "true_voxels.npz", centers_m=centers_m, labels=labels[labels > 0]
        )


def compute_grid_origin(simulation: Simulation, T_odom_room: np.ndarray) -> np.ndarray:
    center_m = transform_points(T_odom_room, simulation.room.size_m / 2)
    return np.append(center_m[:2] - 128 * 0.08, -BELOW_FLOOR_M)


def describe_piece(piece: list, T_odom_room: np.ndarray) -> dict:
    """Return the class of `piece`, and its smallest upright box in `odom`."""
    vertices_m = transform_points(T_odom_room, np.concatenate([p.vertices_m for p in piece]))
    (x_m, y_m), sides_m, angle_deg = cv2.minAreaRect(vertices_m[:, :2].astype(np.float32))
    low_m, high_m = vertices_m[:, 2].min(), vertices_m[:, 2].max()
    return {
        "class_name": piece[0].label.name.lower(),
        "center_m": [x_m, y_m, (low_m + high_m) / 2],
        "size_m": [*sides_m, high_m - low_m],
        "yaw_rad": np.radians(angle_deg),
    }
