"""List the scenes of a study, and render or convert their recordings."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from ...config.simulation import FIRST_TRAINING_SEED, SimulationConfig
from ...config.training.distillation_study import DistillationStudyConfig, ScanNetConfig
from ...datasets import scannet
from ...errors import InputError
from ...recordings import TumWriter
from ...simulation import simulate_recording
from ...simulation.scene import Finish
from .experiments import GROUND_TRUTH_SOURCE
from .scenes import IMAGE_SOURCE, TRAINING_SPLIT, ScanNetScene, Scene, get_finishes_path

_SCANNET_FRAME_STRIDE = 10  # every tenth frame, as in the paper's mesh evaluation


def list_scenes(config: DistillationStudyConfig, output_directory: Path) -> list[Scene]:
    """Return the training and test scenes: ScanNet's if it is configured, or rendered rooms."""
    is_scannet = config.scannet != ScanNetConfig()
    origins = _iter_scannet_scenes(config.scannet) if is_scannet else _iter_rooms(config)
    scenes: dict[str, Scene] = {}
    for name, split, origin in origins:
        if name in scenes:
            raise InputError(
                f"The scene {name} is in {scenes[name].split} and in {split}. List it in only one "
                "split."
            )
        scenes[name] = Scene(name, split, origin, output_directory, config.input_size)
    return list(scenes.values())


def prepare_scene(scene: Scene, image_size: tuple[int, int]) -> None:
    """Create the scene's recording if it is missing, and save its arrays at the input size.

    The images are saved last, so their file marks the scene as prepared.
    """
    if not scene.recording_directory.exists():
        if isinstance(scene.origin, SimulationConfig):
            simulate_recording(scene.origin, scene.recording_directory)
        else:
            _convert_scannet_scene(scene, scene.origin, image_size)
    frames = scene.load_ground_truth()
    if scene.split == TRAINING_SPLIT:
        depths_m = np.array([[scene.resize_label(frame.depth_m)] for frame in frames])
        scene.save_array(GROUND_TRUTH_SOURCE, depths_m)
    images = [
        cv2.resize(frame.rgb, scene.input_size, interpolation=cv2.INTER_AREA)
        for frame in frames
        if frame.rgb is not None
    ]
    scene.save_array(IMAGE_SOURCE, np.array(images))


def _iter_rooms(config: DistillationStudyConfig) -> Iterator[tuple[str, str, SimulationConfig]]:
    """Yield each room's name, split and simulation settings.

    The simulator's default robot drives 3 m in a training room, and most of a lap in a test room.
    """
    width, height = config.image_size
    training = SimulationConfig(width=width, height=height, duration_s=8, rate_hz=5)
    for seed in range(FIRST_TRAINING_SEED, FIRST_TRAINING_SEED + config.get_count("rooms")):
        yield f"room_{seed}", TRAINING_SPLIT, training.model_copy(update={"seed": seed})
    for seed in config.test_seeds:
        test = SimulationConfig(seed=seed, width=width, height=height, duration_s=24, rate_hz=2)
        yield f"room_{seed}", "test rooms", test


def _iter_scannet_scenes(config: ScanNetConfig) -> Iterator[tuple[str, str, ScanNetScene]]:
    if not (config.scans and config.train and config.test):
        raise InputError("ScanNet needs --scannet.scans, --scannet.train and --scannet.test.")
    roots = [root.expanduser() for root in config.scans]
    unassigned_frames = {
        frame for path in config.reflective for frame in scannet.read_frame_list(path.expanduser())
    }
    scene_lists = [(TRAINING_SPLIT, config.train), *((path.name, path) for path in config.test)]
    for split, path in scene_lists:
        is_test = split != TRAINING_SPLIT
        for name in scannet.read_scene_list(path.expanduser()):
            numbers = frozenset(n for scene, n in unassigned_frames if scene == name and is_test)
            origin = ScanNetScene(scannet.find_scene(name, roots), numbers)
            if is_test and not origin.mesh_path.is_file():
                raise InputError(f"{origin.mesh_path} is missing. Download it from ScanNet.")
            unassigned_frames -= {(name, number) for number in numbers}
            yield name, split, origin
    if unassigned_frames:
        raise InputError(
            f"The scene {min(unassigned_frames)[0]} has reflective frames in --scannet.reflective, "
            "but is in no list of --scannet.test. Add the list that contains it."
        )


def _convert_scannet_scene(scene: Scene, origin: ScanNetScene, size: tuple[int, int]) -> None:
    """Write the recording. A reflective frame is scored whole, so all its pixels are glossy."""
    frames = dict(
        scannet.read_scene(origin.path, size, _SCANNET_FRAME_STRIDE, origin.reflective_frames)
    )
    if not frames:
        raise InputError(f"{origin.path} has no frame with a pose. Remove it from its scene list.")
    with TumWriter(scene.recording_directory, frames[min(frames)].camera) as writer:
        (writer.directory / "materials").mkdir()
        for number, frame in frames.items():
            assert frame.rgb is not None
            writer.add_frame(frame.stamp_ns, frame.T_odom_cam, frame.rgb, frame.depth_m)
            finish = Finish.GLOSSY if number in origin.reflective_frames else Finish.MATTE
            mask = cv2.imencode(".png", np.full(size[::-1], finish, np.uint8))[1]
            get_finishes_path(writer.directory, frame.stamp_ns).write_bytes(mask.tobytes())
        if scene.split != TRAINING_SPLIT:
            shutil.copyfile(origin.mesh_path, writer.directory / "mesh.ply")
