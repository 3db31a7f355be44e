"""The renderer's input: triangle meshes with a material and a class label, and lights."""

from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation


class Label(IntEnum):
    """NYU's eleven classes, and empty space."""

    EMPTY = 0
    CEILING = 1
    FLOOR = 2
    WALL = 3
    WINDOW = 4
    CHAIR = 5
    BED = 6
    SOFA = 7
    TABLE = 8
    TV = 9
    FURNITURE = 10
    OBJECT = 11


class Finish(IntEnum):
    """A surface's optical type: the pixel values of the `materials/` images."""

    MATTE = 0
    GLOSSY = 1
    SCREEN = 2
    MIRROR = 3
    GLASS = 4


@dataclass(frozen=True, eq=False)
class Material:
    """The appearance of a surface."""

    tint: ArrayLike = (1.0, 1.0, 1.0)  # sRGB, multiplies the texture
    texture: np.ndarray | None = None  # (256, 256, 3) uint8 sRGB
    tile_m: float | None = None  # the texture's period; None uses the part's own UVs
    finish: Finish = Finish.MATTE
    reflectance: float = 0.0  # at normal incidence; the Fresnel term raises it at grazing angles
    roughness: float = 0.0  # 0 reflects sharply, 1 fully blurred
    emission: float = 0.0

    @property
    def mean_rgb(self) -> np.ndarray:
        """The approximate mean colour, as uint8 sRGB."""
        texel = 255 if self.texture is None else self.texture[::16, ::16].mean(axis=(0, 1))
        return np.multiply(self.tint, texel).astype(np.uint8)


@dataclass(frozen=True, eq=False)
class Part:
    """A triangle mesh with one material and one label."""

    vertices_m: np.ndarray  # (V, 3)
    normals: np.ndarray  # (V, 3)
    uvs: np.ndarray  # (V, 2)
    triangles: np.ndarray  # (T, 3)
    material: Material
    label: Label


@dataclass(frozen=True, eq=False)
class Light:
    """A spherical light source."""

    position_m: np.ndarray
    power: np.ndarray  # linear RGB irradiance at 1 m
    radius_m: float


@dataclass(frozen=True, eq=False)
class Scene:
    """The static parts and the lights of a room."""

    parts: list[Part]
    lights: list[Light]
    ambient: np.ndarray  # linear RGB


def transform_parts(
    parts: list[Part], position_m: ArrayLike, yaw_rad: float = 0.0, tilt_rad: float = 0.0
) -> list[Part]:
    """Return `parts` rotated by `tilt_rad` about x, then by `yaw_rad` about z, then translated."""
    R = Rotation.from_euler("xz", [tilt_rad, yaw_rad]).as_matrix()
    return [
        replace(part, vertices_m=part.vertices_m @ R.T + position_m, normals=part.normals @ R.T)
        for part in parts
    ]


def compute_bounds(parts: list[Part]) -> tuple[np.ndarray, np.ndarray]:
    """Return the minimum and maximum corners of the axis-aligned bounding box, in metres."""
    axes_m = np.concatenate([part.vertices_m for part in parts]).T.copy()  # rows reduce faster
    return axes_m.min(axis=1), axes_m.max(axis=1)


def merge_parts(parts: list[Part]) -> tuple[np.ndarray, np.ndarray]:
    """Return the vertices and the triangles of all `parts` as one mesh."""
    starts = np.cumsum([0, *(len(part.vertices_m) for part in parts[:-1])])
    triangles = [part.triangles + start for part, start in zip(parts, starts, strict=True)]
    return np.concatenate([part.vertices_m for part in parts]), np.concatenate(triangles)
