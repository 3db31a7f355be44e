"""Mesh primitives for rooms and procedural furniture: boxes and surfaces of revolution."""

import numpy as np
from numpy.typing import ArrayLike

from ..scene import Label, Material, Part

_SQUARE = np.array([[0.0, 0], [1, 0], [1, 1], [0, 1]])
# For each face: the axes along its u, v and normal, and which end of the box it closes.
_FACES = [(axes, end) for axes in ((1, 2, 0), (0, 2, 1), (0, 1, 2)) for end in (0, 1)]
_CORNERS = np.concatenate(
    [np.column_stack([_SQUARE, np.full(4, end)])[:, np.argsort(axes)] for axes, end in _FACES]
)
_NORMALS = np.repeat([np.eye(3)[axes[2]] * (2 * end - 1) for axes, end in _FACES], 4, axis=0)
_TRIANGLES = np.concatenate([np.array([[0, 1, 2], [0, 2, 3]]) + 4 * face for face in range(6)])
_UVS = np.tile(_SQUARE, (6, 1))
_SIDE_COUNT = 14  # facets around a surface of revolution


def make_box(low_m: ArrayLike, high_m: ArrayLike, material: Material, label: Label) -> Part:
    """Return an axis-aligned box from the corner `low_m` to the corner `high_m`."""
    vertices_m = np.where(_CORNERS, high_m, low_m).astype(float)
    uvs = _UVS if material.tile_m is None else project_uvs(vertices_m, _NORMALS, material.tile_m)
    return Part(vertices_m, _NORMALS, uvs, _TRIANGLES, material, label)


def make_standing_box(
    size_m: ArrayLike, base_m: ArrayLike, material: Material, label: Label
) -> Part:
    """Return an axis-aligned box whose underside is centred on `base_m`."""
    low_m = np.subtract(base_m, np.multiply(size_m, (0.5, 0.5, 0)))
    return make_box(low_m, np.add(low_m, size_m), material, label)


def make_surface_of_revolution(
    radii_m: ArrayLike, heights_m: ArrayLike, material: Material, label: Label
) -> Part:
    """Return the profile (`radii_m`, `heights_m`) revolved about the z axis."""
    radius_m, z_m = np.asarray(radii_m, float)[:, None], np.asarray(heights_m, float)[:, None]
    angle = np.linspace(0, 2 * np.pi, _SIDE_COUNT + 1)

    def sweep_profile(radial: np.ndarray, up: np.ndarray) -> np.ndarray:
        axes = np.broadcast_arrays(radial * np.cos(angle), radial * np.sin(angle), up)
        return np.stack(axes, axis=-1).reshape(-1, 3)

    vertices_m = sweep_profile(radius_m, z_m)
    normals = sweep_profile(np.gradient(z_m, axis=0), -np.gradient(radius_m, axis=0))
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-12
    index = np.arange(len(vertices_m)).reshape(len(z_m), -1)
    quads = np.stack([index[:-1, :-1], index[:-1, 1:], index[1:, 1:], index[1:, :-1]], -1)
    triangles = quads.reshape(-1, 4)[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)
    uvs = np.column_stack([np.tile(angle / np.pi, len(z_m)), vertices_m[:, 2] / np.ptp(z_m)])
    return Part(vertices_m, normals, uvs, triangles, material, label)


def make_cylinder(
    radius_m: float, low_m: float, high_m: float, material: Material, label: Label
) -> Part:
    """Return a closed cylinder on the z axis, from the height `low_m` to `high_m`."""
    # The doubled rims keep the caps flat and the edges sharp.
    radii_m = np.array([0, 0.99, 1, 1, 1, 1, 0.99, 0]) * radius_m
    heights_m = low_m + np.array([0, 0, 0, 0.01, 0.99, 1, 1, 1]) * (high_m - low_m)
    return make_surface_of_revolution(radii_m, heights_m, material, label)


def make_spindle(
    radius_m: float, low_m: float, high_m: float, material: Material, label: Label
) -> Part:
    """Return a rounded shape on the z axis that tapers at both ends, such as a limb."""
    angle = np.linspace(0, np.pi, 9)
    heights_m = low_m + (1 - np.cos(angle)) / 2 * (high_m - low_m)
    return make_surface_of_revolution(
        radius_m * np.abs(np.sin(angle)) ** 0.7, heights_m, material, label
    )


def project_uvs(vertices_m: np.ndarray, normals: np.ndarray, tile_m: float) -> np.ndarray:
    """Return texture coordinates by box projection along each normal's dominant axis."""
    axes = np.array([[1, 2], [0, 2], [0, 1]])[np.abs(normals).argmax(axis=1)]
    return np.take_along_axis(vertices_m, axes, axis=1) / tile_m
