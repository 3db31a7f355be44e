"""A bundle's manifest, which describes the network's inputs and outputs."""

import math
from pathlib import Path
from typing import Annotated, Literal, TypeVar

import numpy as np
from pydantic import Field

from ..config.base import Settings
from ..config.pretrained import IMAGENET_MEAN, IMAGENET_STD
from ..errors import InputError
from ..geometry import Camera
from ..geometry.voxel_grid import GridSpec
from ..semantic_classes import MAX_CLASSES, NYU, NYU_NAMES, ClassName, SemanticClass
from ..storage.versioned_json import JsonFormat

FORMAT_VERSION = 1
MAX_SIDE_PX = 4096  # bounds the memory that a manifest can request
MAX_SOURCE_VIEWS = 16  # likewise, for a multi-view network
_MANIFEST_FORMAT = JsonFormat(
    FORMAT_VERSION,
    max_bytes=1 << 20,
    remedy="Correct it, or export the bundle again with `reflect-depth export`.",
)
# Fraction of the image size. Recalibrating a camera changes its intrinsics by less.
SAME_CAMERA_TOLERANCE = 0.02

SidePixels = Annotated[int, Field(ge=1, le=MAX_SIDE_PX)]
_Mean = Annotated[float, Field(ge=-1e3, le=1e3)]
_Std = Annotated[float, Field(ge=1e-4, le=1e3)]
M = TypeVar("M", bound="BaseManifest")


class Mounting(Settings):
    """A camera's height and orientation relative to the floor."""

    height_m: float
    pitch_rad: float  # down is positive
    roll_rad: float

    @classmethod
    def from_pose(cls, T_odom_cam: np.ndarray, floor_z_m: float) -> "Mounting":
        """Return the mounting of the optical frame `T_odom_cam` over a floor at `floor_z_m`."""
        right, down, forward, z_m = T_odom_cam[2].tolist()  # the z component of each axis
        return cls(
            height_m=z_m - floor_z_m,
            pitch_rad=math.atan2(-forward, math.hypot(right, down)),
            roll_rad=math.atan2(-right, -down),
        )


class BaseManifest(Settings):
    """A bundle's `manifest.json`. docs/models.md describes each field."""

    format_version: int = FORMAT_VERSION
    task: str
    name: str
    licence: str
    source: str = ""

    @property
    def input_shapes(self) -> dict[str, tuple[int, ...]]:
        """The graph's input shapes by name, in order. A single input may have any name."""
        raise NotImplementedError

    @classmethod
    def read_file(cls: type[M], path: Path) -> M:
        """Read and validate the manifest at `path`. Raise `InputError` if it has another task."""
        fields = _MANIFEST_FORMAT.read_fields(path)
        if (task := fields.get("task", "depth")) != (
            expected_task := cls.model_fields["task"].default
        ):
            raise InputError(
                f"{path} describes a model for the task {task!r}, but the task "
                f"{expected_task!r} is required. Set `model` to a depth bundle, and "
                "`completion.model` to a completion bundle."
            )
        return _MANIFEST_FORMAT.validate_fields(path, fields, cls)


class CompletionManifest(BaseManifest):
    """The manifest of a completion network."""

    task: Literal["completion"] = "completion"
    grid: GridSpec = GridSpec()
    classes: tuple[SemanticClass, ...] = Field(NYU, min_length=2, max_length=MAX_CLASSES)
    input_classes: tuple[ClassName, ...] = Field(NYU_NAMES, min_length=2, max_length=MAX_CLASSES)

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of the graph's only input."""
        return 1, 1 + len(self.input_classes), *self.grid.shape

    @property
    def input_shapes(self) -> dict[str, tuple[int, ...]]:
        """The graph's input shape, by name."""
        return {"volume": self.input_shape}

    def check_output_shape(self, shape: tuple[int, ...]) -> str | None:
        """Return the requirement that the first output's `shape` violates, or None."""
        expected = 1, len(self.classes), *self.grid.shape
        return None if shape == expected else f"must have logits of shape {expected} as output 0"


class Manifest(BaseManifest):
    """The manifest of a monocular depth network."""

    task: Literal["depth"] = "depth"
    input_size: tuple[SidePixels, SidePixels]  # width, height
    mean: tuple[_Mean, _Mean, _Mean] = IMAGENET_MEAN
    std: tuple[_Std, _Std, _Std] = IMAGENET_STD
    convention: Literal["depth", "relative_inverse_depth"]
    focal_px: float | None = Field(None, ge=1, le=1e6)  # at `input_size`
    training_camera: Camera | None = None
    training_mounting: Mounting | None = None
    classes: tuple[ClassName, ...] = Field((), max_length=MAX_CLASSES)  # of the output `classes`

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of the graph's only input."""
        return 1, 3, self.input_size[1], self.input_size[0]

    @property
    def input_shapes(self) -> dict[str, tuple[int, ...]]:
        """The graph's input shape, by name."""
        return {"image": self.input_shape}

    def check_output_shape(self, shape: tuple[int, ...]) -> str | None:
        """Return the requirement that the first output's `shape` violates, or None."""
        is_valid = shape[:-2] in ((1,), (1, 1))
        return None if is_valid else "must have depth of shape (1, 1, height, width) as output 0"

    def normalise_image(self, rgb: np.ndarray) -> np.ndarray:
        """Convert a (H, W, 3) uint8 image to the network's (1, 3, H, W) float32 input."""
        mean, std = np.array([self.mean, self.std], np.float32)[..., None, None]
        image = np.ascontiguousarray(rgb.transpose(2, 0, 1), np.float32)
        image *= 1 / (255 * std)
        image -= mean / std
        return image[None]

    def compute_depth_scale(self, camera: Camera) -> float:
        """Return the factor that converts the output to metres for `camera`.

        It is the camera's focal length over `focal_px`, because a longer focal length makes the
        same scene appear nearer.
        """
        if self.focal_px is None or self.convention != "depth":
            return 1.0
        resized = camera.with_size(*self.input_size)
        return (resized.fx * resized.fy) ** 0.5 / self.focal_px

    def is_trained_on(self, camera: Camera) -> bool:
        """Return whether `camera` is the training camera, so the output needs no anchoring."""
        if self.training_camera is None or self.convention != "depth":
            return False
        return self.training_camera.compute_intrinsics_difference(camera) <= SAME_CAMERA_TOLERANCE


class MultiViewManifest(BaseManifest):
    """The manifest of a network that refines a depth prior with posed source views."""

    task: Literal["multiview"] = "multiview"
    input_size: tuple[SidePixels, SidePixels]  # width, height
    source_count: int = Field(ge=1, le=MAX_SOURCE_VIEWS)

    @property
    def input_shapes(self) -> dict[str, tuple[int, ...]]:
        """The graph's input shapes, by name and in order."""
        (width, height), count = self.input_size, self.source_count
        return {
            "images": (1, 1 + count, 3, height, width),
            "log_prior": (1, 1, height, width),
            "intrinsics": (1, 4),
            "T_source_ref": (1, count, 3, 4),
            "view_mask": (1, count),
            "floor_plane": (1, 3),
        }

    def check_output_shape(self, shape: tuple[int, ...]) -> str | None:
        """Return the requirement that the first output's `shape` violates, or None."""
        expected = self.input_shapes["log_prior"]
        return None if shape == expected else f"must have depth of shape {expected} as output 0"


AnyManifest = Manifest | CompletionManifest | MultiViewManifest
