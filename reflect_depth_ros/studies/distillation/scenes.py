"""The stored data of one scene of the study, which is a rendered room or a ScanNet scene."""

from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from ...config import InputConfig
from ...config.simulation import SimulationConfig
from ...geometry import DepthFrame
from ...image_io.files import decode_image, read_image_bytes
from ...recordings import TumRecording
from ...recordings.tum.index_files import format_stamp
from ...simulation.scene import Finish
from ...storage.atomic import write_atomically

TRAINING_SPLIT = "train"
IMAGE_SOURCE = "images"  # the name of the arrays of RGB images
_MAX_DEPTH_M = 10.0  # the networks' range; ground truth beyond it is ignored


@dataclass(frozen=True)
class ScanNetScene:
    """The directory of an exported ScanNet scene, and the numbers of its reflective frames."""

    path: Path
    reflective_frames: frozenset[int]

    @property
    def mesh_path(self) -> Path:
        """The ground-truth mesh."""
        return self.path / f"{self.path.name}_vh_clean_2.ply"


@dataclass(frozen=True)
class Scene:
    """A scene's files in `output_directory`: a TUM recording, and arrays at `input_size`."""

    name: str
    split: str
    origin: SimulationConfig | ScanNetScene
    output_directory: Path
    input_size: tuple[int, int]

    @property
    def recording_directory(self) -> Path:
        """The recording, with ground-truth depth and material masks."""
        return self.output_directory / "recordings" / self.name

    def get_array_path(self, source: str) -> Path:
        """Return the path of the `.npy` file of `source`."""
        return self.output_directory / "arrays" / source / f"{self.name}.npy"

    def load_array(self, source: str) -> np.ndarray:
        """Memory-map (N, H, W, 3) images, (N, 1, H, W) depth, or (N, 2, H, W) depth and weight."""
        return np.load(self.get_array_path(source), mmap_mode="r")

    def save_array(self, source: str, values: np.ndarray) -> None:
        """Atomically write the array of `source`. All but the images are stored in FP16."""
        with write_atomically(self.get_array_path(source)) as temporary:
            np.save(temporary, values if source == IMAGE_SOURCE else values.astype(np.float16))

    def load_ground_truth(self) -> list[DepthFrame]:
        """Return the recording's frames, with their images and ground-truth depth."""
        frames = []
        for frame in TumRecording(
            self.recording_directory, InputConfig(), with_depth=True
        ).frames():
            assert frame.depth_m is not None
            camera = frame.calibration.camera
            depth_m = frame.depth_m * (frame.depth_m <= _MAX_DEPTH_M)
            frames.append(
                DepthFrame(frame.stamp_ns, "", camera, frame.T_odom_cam, depth_m, rgb=frame.rgb)
            )
        return frames

    def load_region_masks(self, frame: DepthFrame) -> dict[str, np.ndarray]:
        """Return the boolean masks of the regions of `frame` that are scored separately."""
        path = get_finishes_path(self.recording_directory, frame.stamp_ns)
        finishes = decode_image(read_image_bytes(path), path, cv2.IMREAD_GRAYSCALE)
        matte, mirror = finishes == Finish.MATTE, finishes == Finish.MIRROR
        return {"all": matte | True, "reflective": ~matte, "mirrors": mirror, "elsewhere": matte}

    def load_frames(self, source: str, true_frames: list[DepthFrame]) -> list[DepthFrame]:
        """Return the depth of `source`, with the poses and the resized cameras of `true_frames`."""
        depths_m = self.load_array(source)[:, 0].astype("f4")
        return [
            replace(
                frame, camera=frame.camera.with_size(*self.input_size), depth_m=depth_m, rgb=None
            )
            for frame, depth_m in zip(true_frames, depths_m, strict=True)
        ]

    def resize_label(self, values: np.ndarray) -> np.ndarray:
        """Resize depth or weights to `input_size`. Nearest-neighbour sampling keeps holes at 0."""
        return cv2.resize(values, self.input_size, interpolation=cv2.INTER_NEAREST_EXACT)


def get_finishes_path(recording_directory: Path, stamp_ns: int) -> Path:
    """Return the path of the image that holds each pixel's `Finish` at `stamp_ns`."""
    return recording_directory / "materials" / f"{format_stamp(stamp_ns)}.png"
