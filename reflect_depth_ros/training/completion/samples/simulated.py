"""Samples from rendered rooms. They pass through the live pipeline, and so contain its errors."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from ....completion import InputBuilder, Observation
from ....completion.encoding import (
    build_frame_input,
    compute_frame_tsdf,
    compute_frustum_mask,
    compute_map_tsdf,
    map_voxels_to_pixels,
)
from ....completion.sample_file import Sample
from ....compute.process_pool import run_jobs
from ....config import Config, InferenceConfig, MapConfig
from ....config.simulation import FIRST_TRAINING_SEED, Furniture, SimulationConfig
from ....config.training.completion import SampleConfig
from ....geometry import Calibration, DepthFrame, Frame
from ....geometry.transforms import make_transform
from ....geometry.voxel_grid import VoxelGrid
from ....mapping import TsdfMap
from ....pipeline import Pipeline
from ....semantic_classes import IGNORED, NYU
from ....simulation import Simulation
from ....simulation.voxels import Solids
from .cache import SamplesByKind, get_samples_directory, write_group
from .frame_cells import classify_frame_cells
from .noise import create_noisy_samples

SOURCE = "rendered rooms"
# Disjoint from the depth network's training rooms, where its error would be unrealistically low.
_SHORT_CLIP_SEEDS = range(100 * FIRST_TRAINING_SEED, 200 * FIRST_TRAINING_SEED)
_BEDROOM_SEEDS = range(300 * FIRST_TRAINING_SEED, 400 * FIRST_TRAINING_SEED)
SHORT_CLIP = (40, 3)  # frame count and fused frames per sample: 10 s, which is cheap to render
LAP_CLIP = (120, 8)  # frame count and fused frames per sample: 30 s, about one lap of a room
_FRAME_RATE_HZ = 4.0  # of both kinds of clip
_SENSOR_SAMPLE_PERIOD = 4  # every fourth sample also gets a version from ground-truth depth


def list_training_seeds(room_count: int, bedroom_count: int = 0) -> list[int]:
    """Return the training rooms' seeds. A quarter select a lap, as held-out rooms do."""
    lap_count = room_count // 4
    return [
        *_SHORT_CLIP_SEEDS[: room_count - lap_count],
        *range(_SHORT_CLIP_SEEDS.stop, _SHORT_CLIP_SEEDS.stop + lap_count),
        *_BEDROOM_SEEDS[:bedroom_count],
    ]


def _get_clip_timing(seed: int) -> tuple[int, int]:
    return SHORT_CLIP if seed in _SHORT_CLIP_SEEDS or seed in _BEDROOM_SEEDS else LAP_CLIP


def generate_room_samples(seeds: Sequence[int], config: SampleConfig) -> list[Path]:
    """Return each room's group directory, after generating those that are not in the cache."""
    directory = get_samples_directory(config, config.furniture)
    groups = [directory / str(seed) for seed in seeds]
    missing = [group for group in groups if not group.exists()]
    run_jobs(partial(_write_room_group, config), missing, "Rooms", config.workers)
    return groups


def _write_room_group(config: SampleConfig, group: Path) -> None:
    write_group(group, _iter_samples(int(group.name), config.furniture, config.depth_model))


@cache
def _get_pipeline(depth_model: str) -> Pipeline:
    """Return a single-threaded pipeline, because rooms are generated in parallel processes."""
    inference = InferenceConfig(backend="cpu", threads=1)
    return Pipeline(Config(model=depth_model, inference=inference, map=MapConfig(device="cpu")))


def _sample_simulation_config(rng: Generator, seed: int, furniture: Furniture) -> SimulationConfig:
    """Return a clip from a wheeled robot for an even `seed`, and a hand-held one otherwise."""
    is_wheeled = seed % 2 == 0
    return SimulationConfig(
        seed=seed,
        furniture=furniture,
        beds=2 * (seed in _BEDROOM_SEEDS),
        glossy_floor=rng.random() < 0.5,
        path="wheeled" if is_wheeled else "handheld",
        camera_height_m=rng.uniform(0.15, 1.0) if is_wheeled else rng.uniform(1.0, 1.7),
        fov_deg=rng.uniform(55, 95),
        speed_m_s=rng.uniform(0.4, 0.7),
        duration_s=_get_clip_timing(seed)[0] / _FRAME_RATE_HZ,
        rate_hz=_FRAME_RATE_HZ,
        width=256,
        height=192,
        shutter_s=0.005,
    )


def _iter_samples(seed: int, furniture: Furniture, depth_model: str) -> Iterator[SamplesByKind]:
    rng = np.random.default_rng([seed, 3])
    simulation = Simulation(_sample_simulation_config(rng, seed, furniture))
    # A robot's odometry frame is not aligned with the walls.
    T_odom_room = make_transform(
        Rotation.from_euler("z", rng.uniform(0, 2 * np.pi)).as_matrix(), (0, 0, 0)
    )
    clean_map = TsdfMap(device="cpu")
    # Run the whole clip first: the teacher's input comes from the final `clean_map`.
    observations = list(
        _iter_observations(rng, simulation, T_odom_room, _get_pipeline(depth_model), clean_map)
    )
    solids = Solids(simulation.room.scene.parts, T_odom_room)

    def create_map_sample(observation: Observation) -> Sample:
        grid = observation.grid
        labels, clean_tsdf = solids.labels(grid), _encode_map_tsdf(clean_map, grid)
        return Sample.from_float_arrays(
            grid, NYU, observation.inputs, observation.cells, clean_tsdf, labels, SOURCE
        )

    for depth, true_depth, observation, sensor_observation in observations:
        samples = {"map": create_map_sample(observation)}
        samples["frame"] = frame = _create_frame_sample(samples["map"], depth, true_depth)
        if seed < FIRST_TRAINING_SEED:
            encode_tsdf = partial(_encode_frame_tsdf, observation.grid, true_depth)
            samples |= create_noisy_samples(rng, frame, true_depth.depth_m, encode_tsdf)
        elif sensor_observation is not None:
            samples["sensor"] = create_map_sample(sensor_observation)
        yield samples


def _iter_observations(
    rng: Generator,
    simulation: Simulation,
    T_odom_room: np.ndarray,
    pipeline: Pipeline,
    clean_map: TsdfMap,
) -> Iterator[tuple[DepthFrame, DepthFrame, Observation, Observation | None]]:
    """Yield the predicted and the true depth, and an observation of the current map of each.

    The true depth is integrated into `clean_map`, which is observed only for `sensor` samples.
    """
    assert pipeline.map is not None
    pipeline.map.reset()
    pipeline.forget_history()
    builder, sensor_builder = InputBuilder(pipeline.map), InputBuilder(clean_map)
    calibration, floor_z_m = Calibration.from_pinhole(simulation.camera), rng.normal(0, 0.01)
    known_z_m = floor_z_m if simulation.config.path == "wheeled" else None
    sample_period = _get_clip_timing(simulation.config.seed)[1]
    fused_count, sample_count = rng.integers([sample_period, _SENSOR_SAMPLE_PERIOD])  # the phases
    for rendered in simulation.render_frames():
        T_odom_cam = T_odom_room @ rendered.T_world_cam
        frame = Frame(
            rendered.stamp_ns, "cam", calibration, T_odom_cam, rendered.rgb, floor_z_m=known_z_m
        )
        result = pipeline.process(frame)
        true_depth_m = rendered.view.depth_m * (rendered.view.labels > 0)
        true_depth = DepthFrame(
            rendered.stamp_ns, "cam", simulation.camera, T_odom_cam, true_depth_m
        )
        clean_map.integrate(
            true_depth_m,
            true_depth.camera,
            T_odom_cam,
            stamp_ns=rendered.stamp_ns,
            floor_z_m=floor_z_m,
        )
        if not result.fused:
            continue
        builder.add_votes(result.depth)
        sensor_builder.add_votes(replace(true_depth, classes=result.depth.classes))
        fused_count += 1
        if fused_count % sample_period == 0 and (
            observation := builder.build_observation(T_odom_cam)
        ):
            sample_count += 1
            is_sensor_due = sample_count % _SENSOR_SAMPLE_PERIOD == 0
            sensor_observation = (
                sensor_builder.build_observation(T_odom_cam) if is_sensor_due else None
            )
            yield result.depth, true_depth, observation, sensor_observation


def _encode_map_tsdf(tsdf_map: TsdfMap, grid: VoxelGrid) -> np.ndarray:
    submaps, size_m = tsdf_map.submaps, grid.spec.voxel_size_m
    assert submaps.active is not None
    cells = tsdf_map.measure_cells(
        submaps.active.id, grid.compute_centers_m().reshape(-1, 3) - submaps.origin_m, size_m
    )
    return compute_map_tsdf(cells.reshape(grid.spec.shape), size_m)


def _encode_frame_tsdf(grid: VoxelGrid, view: DepthFrame, depth_m: np.ndarray) -> np.ndarray:
    return compute_frame_tsdf(grid, depth_m, view.camera, view.T_odom_cam, subdivisions=1)


def _create_frame_sample(map_sample: Sample, depth: DepthFrame, true_depth: DepthFrame) -> Sample:
    """Return the paper's encoding of `map_sample`: one frame, with no labels outside its view."""
    grid, inputs = map_sample.grid, build_frame_input(map_sample.grid, depth)
    is_visible = compute_frustum_mask(grid, depth.camera, depth.T_odom_cam)
    mapping = map_voxels_to_pixels(grid, depth.depth_m, depth.camera, depth.T_odom_cam)
    cells = classify_frame_cells(inputs[0], mapping, is_visible)
    labels = np.where(is_visible, map_sample.labels, IGNORED)
    clean_tsdf = _encode_frame_tsdf(grid, true_depth, true_depth.depth_m)
    return Sample.from_float_arrays(grid, NYU, inputs, cells, clean_tsdf, labels, SOURCE)
