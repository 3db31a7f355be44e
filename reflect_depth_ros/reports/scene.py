"""Encode geometry as the JSON values that `templates/scripts/scene.js` draws.

Positions are relative to an `origin_m` near the scene, since WebGL computes in float32.
"""

import base64
import math
import zlib
from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np

from ..geometry import Mesh
from ..image_io.files import encode_png
from ..objects import ObjectInstance
from .html_page import to_data_url
from .voxel_legend import LabelledVoxels

# Larger inputs are drawn coarser. These limits keep a page under 30 MB, and its view interactive.
MAX_TRIANGLE_COUNT = 1_000_000
MAX_VOXEL_COUNT = 600_000
MAX_GRID_SIDE_PX = 4096  # the largest texture of some phones
_POSITION_UNIT_M = 0.001
_OBSTACLE_GRAY, _UNKNOWN_GRAY, _FREE_GRAY = 0, 110, 245  # ascending, so the minimum is conservative


class Grid(Protocol):
    """The fields of an occupancy grid that the page uses."""

    @property
    def cells(self) -> np.ndarray: ...
    @property
    def resolution_m(self) -> float: ...
    @property
    def origin_m(self) -> np.ndarray: ...


def encode_array(values: np.ndarray, unit: float = 1) -> dict[str, Any]:
    """Encode (N,) or (N, C) `values`, rounded to int32 multiples of `unit`.

    Each row is stored as its zigzag-coded difference from the previous one, and each byte of each
    column as a plane. Deflate compresses that about three times better than the plain array.
    """
    table = np.rint(np.column_stack([values]) / unit).astype(np.int32)
    deltas = np.diff(table, axis=0, prepend=np.int32(0))
    codes = np.ascontiguousarray((deltas << 1) ^ (deltas >> 31), "<i4")
    planes = codes.view(np.uint8).T.tobytes()
    return {
        "columnCount": table.shape[1],
        "unit": unit,
        "deflated": base64.b64encode(zlib.compress(planes, 3)).decode(),
    }


def encode_positions(points_m: np.ndarray, origin_m: np.ndarray) -> dict[str, Any]:
    """Encode (N, 3) `points_m` relative to `origin_m`, to the millimetre."""
    return encode_array(points_m - origin_m, _POSITION_UNIT_M)


def encode_mesh(mesh: Mesh, origin_m: np.ndarray) -> dict[str, Any]:
    """Encode a non-empty `mesh`, with at most `MAX_TRIANGLE_COUNT` triangles."""
    drawn, cell_m = mesh, None
    if len(mesh.triangles) > MAX_TRIANGLE_COUNT:
        a, b, c = mesh.vertices_m[mesh.triangles[:: len(mesh.triangles) // 1000 + 1].T]
        cell_m = max(math.sqrt(np.linalg.norm(np.cross(b - a, c - a), axis=1).mean()), 1e-3)
        while len(drawn.triangles) > MAX_TRIANGLE_COUNT:
            cell_m *= 1.1 * math.sqrt(len(drawn.triangles) / MAX_TRIANGLE_COUNT)
            drawn = _cluster_vertices(mesh, cell_m)
    return {
        "positions": encode_positions(drawn.vertices_m, origin_m),
        "colors": encode_array(drawn.colors, 3),
        "triangles": encode_array(drawn.triangles),
        "coarsenedToM": cell_m,
    }


def encode_voxels(voxels: LabelledVoxels, origin_m: np.ndarray) -> dict[str, Any]:
    """Encode `voxels`. Beyond `MAX_VOXEL_COUNT`, one voxel represents each larger cube."""
    centers_m, size_m = voxels.centers_m, voxels.voxel_size_m
    indices = np.arange(len(centers_m))
    while len(indices) > MAX_VOXEL_COUNT:
        size_m += voxels.voxel_size_m
        indices, _ = _group_by_cell(voxels.centers_m, size_m)
        centers_m = (np.floor(voxels.centers_m[indices] / size_m) + 0.5) * size_m
    return {
        "positions": encode_positions(centers_m, origin_m),
        "labels": encode_array(voxels.labels[indices]),
        "observed": encode_array(voxels.observed[indices]),
        "classes": [{"name": entry.name, "color": entry.color} for entry in voxels.classes],
        "sizeM": size_m,
        "coarsenedToM": size_m if size_m > voxels.voxel_size_m else None,
    }


def encode_grid(grid: Grid, origin_m: np.ndarray) -> dict[str, Any]:
    """Encode `grid` as a PNG with y up. A pixel of several cells is free only if all are."""
    gray = np.full(grid.cells.shape, _UNKNOWN_GRAY, np.uint8)
    gray[grid.cells == 0], gray[grid.cells > 0] = _FREE_GRAY, _OBSTACLE_GRAY
    stride = math.ceil(max(gray.shape) / MAX_GRID_SIDE_PX)
    gray = np.pad(gray, [(0, -side % stride) for side in gray.shape], constant_values=_UNKNOWN_GRAY)
    low_m = grid.origin_m - origin_m
    high_m = low_m[:2] + np.array(gray.shape[::-1]) * grid.resolution_m
    for axis, side in enumerate(gray.shape):
        gray = np.minimum.reduceat(gray, np.arange(0, side, stride), axis)
    return {
        "url": to_data_url(encode_png(gray[::-1]), "image/png"),
        "bounds": [*low_m[:2].tolist(), *high_m.tolist()],
        "floorZ": float(low_m[2]),
        "cellM": grid.resolution_m * stride,
    }


def encode_objects(objects: Iterable[ObjectInstance], origin_m: np.ndarray) -> list[dict[str, Any]]:
    """Encode each object's class, oriented box and confidence."""
    return [
        {
            "name": box.class_name,
            "color": box.color,
            "center": np.round(np.subtract(box.center_m, origin_m), 3).tolist(),
            "size": np.round(box.size_m, 3).tolist(),
            "yaw": float(box.yaw_rad),
            "confidence": float(box.confidence),
        }
        for box in objects
    ]


def _group_by_cell(points_m: np.ndarray, cell_m: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of the first point in each occupied cube, and the cube of each point."""
    cells = np.floor(points_m / cell_m).astype(np.int64)
    cells -= cells.min(axis=0)
    keys = np.ravel_multi_index(tuple(cells.T), cells.max(axis=0) + 1)
    return np.unique(keys, return_index=True, return_inverse=True)[1:]


def _cluster_vertices(mesh: Mesh, cell_m: float) -> Mesh:
    """Merge the vertices in each cube of side `cell_m` (Rossignac and Borrel, 1993)."""
    first_indices, clusters = _group_by_cell(mesh.vertices_m, cell_m)
    sums_m = np.column_stack([np.bincount(clusters, axis) for axis in mesh.vertices_m.T])
    triangles = clusters[mesh.triangles]
    has_area = (triangles != np.roll(triangles, 1, axis=1)).all(axis=1)
    return Mesh(
        sums_m / np.bincount(clusters)[:, None], triangles[has_area], mesh.colors[first_indices]
    )
