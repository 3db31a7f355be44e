"""Voxelises a room, including its occluded parts: the ground truth of scene completion."""

import numpy as np
from scipy import ndimage

from ..geometry.transforms import transform_points
from ..geometry.voxel_grid import BELOW_FLOOR_M, VoxelGrid
from .scene import Label, Part, compute_bounds, merge_parts

_CELL_M = 0.04  # half the side of a completion voxel
_SPACING_M = 0.025  # between surface samples; under `_CELL_M` / √2, so that surfaces have no holes


class Solids:
    """A room voxelised into 4 cm cells. Furniture is filled, as in NYU's labels."""

    def __init__(self, parts: list[Part], T_world_room: np.ndarray) -> None:
        parts = sorted((part for part in parts if part.label), key=lambda part: part.label)
        low_m, high_m = compute_bounds(parts)
        # Add an empty margin, and align the cells' layers with those of a completion grid.
        low_m = (np.floor((low_m + BELOW_FLOOR_M) / _CELL_M) - 1) * _CELL_M - BELOW_FLOOR_M
        cells = np.zeros(((high_m - low_m) / _CELL_M + 2).astype(int), np.uint8)
        other_parts = []
        for part in parts:
            if len(part.vertices_m) == 24 and np.abs(part.normals).max(axis=1).min() > 0.9999:
                first, last = ((np.array(compute_bounds([part])) - low_m) / _CELL_M).astype(int)
                cells[tuple(map(slice, first, last + 1))] = part.label  # an axis-aligned box
            else:
                other_parts.append(part)
        if other_parts:
            points_m, labels = _sample_surface_points(other_parts)
            cells[tuple(((points_m - low_m) / _CELL_M).astype(int).T)] = labels
        _fill_furniture(cells)
        occupied = np.nonzero(cells)
        self._labels = cells[occupied]
        self._points_m = transform_points(
            T_world_room, (np.transpose(occupied) + 0.5) * _CELL_M + low_m
        )

    def labels(self, grid: VoxelGrid) -> np.ndarray:
        """Return each voxel's most frequent `Label`. It is empty only if it contains no cell."""
        voxels = grid.find_voxel_indices(self._points_m)
        is_inside = voxels >= 0
        pairs = voxels[is_inside] * len(Label) + self._labels[is_inside]
        counts = np.bincount(pairs, minlength=grid.spec.size * len(Label))
        return counts.reshape(*grid.spec.shape, -1).argmax(axis=3).astype(np.uint8)


def _sample_surface_points(parts: list[Part]) -> tuple[np.ndarray, np.ndarray]:
    """Return points and labels on a lattice on each triangle, along its two shorter edges."""
    vertices_m, triangles = merge_parts(parts)
    labels = np.repeat([part.label for part in parts], [len(part.triangles) for part in parts])
    corners_m = vertices_m.astype(np.float32)[triangles]
    opposite_m = np.linalg.norm(corners_m[:, [1, 2, 0]] - corners_m[:, [2, 0, 1]], axis=2)
    order = (opposite_m.argmax(axis=1)[:, None] + np.arange(3)) % 3
    corners_m = np.take_along_axis(corners_m, order[..., None], axis=1)
    edges_m = corners_m[:, 1:] - corners_m[:, :1]
    steps = (np.linalg.norm(edges_m, axis=2) / _SPACING_M).astype(int) + 1
    counts = (steps + 1).prod(axis=1)
    triangle_indices = np.repeat(np.arange(len(counts)), counts)
    rank = np.arange(len(triangle_indices)) - np.repeat(np.cumsum(counts) - counts, counts)
    barycentrics = (
        np.stack(np.divmod(rank, steps[triangle_indices, 1] + 1), axis=1) / steps[triangle_indices]
    )
    is_inside = barycentrics.sum(axis=1) < 1.0001
    triangle_indices, barycentrics = triangle_indices[is_inside], barycentrics[is_inside]
    return corners_m[triangle_indices, 0] + np.einsum(
        "ne,nek->nk", barycentrics, edges_m[triangle_indices]
    ), labels[triangle_indices]


def _fill_furniture(cells: np.ndarray) -> None:
    """Fill each cavity enclosed by furniture and floor with its most frequent adjacent class."""
    components, component_count = ndimage.label((cells <= Label.WINDOW) & (cells != Label.FLOOR))
    x, y, z = np.nonzero((components != components[0, 0, 0]) & (cells == Label.EMPTY))
    label_counts = np.zeros((component_count + 1, len(Label)), int)
    np.add.at(label_counts, (components[x, y, z], cells[x - 1, y, z]), 1)
    label_counts[:, Label.EMPTY] = 0
    cells[x, y, z] = label_counts.argmax(axis=1)[components[x, y, z]]
