"""Extract one connected mesh from the pages of a submap."""

from collections.abc import Iterable

import numpy as np

from ...compute.executor import MapExecutor, iterate_on_executor, run_inline
from ...geometry.mesh import Mesh, concatenate_meshes
from ...geometry.transforms import transform_points
from ..voxels.layout import PAGE, decode_page_keys
from ..voxels.page_store import CORNER_KEY_OFFSETS
from .marching_cubes import MarchingCubes


def extract_mesh(
    marching_cubes: MarchingCubes,
    keys: Iterable[int],
    T_world_submap: np.ndarray,
    voxel_size_m: float,
    executor: MapExecutor = run_inline,
) -> Mesh:
    """Return the mesh of the pages `keys` of one submap, in the world frame.

    Each batch of pages is meshed on `executor`. Vertices on page borders are merged.
    """
    parts, border_parts, vertex_count = [], [np.empty(0, np.intp)], 0
    batches = marching_cubes.store.iterate_batches(
        np.array(sorted(keys), np.int64), CORNER_KEY_OFFSETS
    )
    meshed_batches = (
        (batch, marching_cubes.extract_page_meshes(rows, 1.0)) for batch, rows in batches
    )
    for batch, meshes in iterate_on_executor(meshed_batches, executor):
        vertex_counts, triangle_counts = np.diff(meshes.starts, axis=0).T
        corners = np.repeat(decode_page_keys(batch) * float(PAGE), vertex_counts, axis=0)
        starts = np.repeat(meshes.starts[:-1, 0], 3 * triangle_counts).reshape(-1, 3)
        parts.append(Mesh(meshes.vertices + corners, meshes.triangles + starts, meshes.colors))
        is_on_border = (meshes.vertices == 0) | (meshes.vertices == PAGE)
        border_parts.append(
            vertex_count
            + np.flatnonzero(is_on_border[:, 0] | is_on_border[:, 1] | is_on_border[:, 2])
        )
        vertex_count += len(corners)
    mesh = _weld_vertices(concatenate_meshes(parts), np.concatenate(border_parts))
    vertices_m = transform_points(T_world_submap, mesh.vertices_m * voxel_size_m)
    return Mesh(vertices_m, mesh.triangles, mesh.colors)


def _weld_vertices(mesh: Mesh, border_indices: np.ndarray) -> Mesh:
    """Merge the coincident vertices among `border_indices`."""
    border_indices = border_indices[np.lexsort(mesh.vertices_m[border_indices].T)]
    is_duplicate = np.zeros(len(border_indices), bool)
    is_duplicate[1:] = ~np.diff(mesh.vertices_m[border_indices], axis=0).any(axis=1)
    is_kept = np.ones(len(mesh.vertices_m), bool)
    is_kept[border_indices[is_duplicate]] = False
    new_indices = is_kept.cumsum(dtype=np.int32) - 1
    unique_indices = new_indices[border_indices[~is_duplicate]]
    new_indices[border_indices] = unique_indices[np.cumsum(~is_duplicate) - 1]
    vertices = mesh.vertices_m.compress(is_kept, axis=0)
    colors = mesh.colors.compress(is_kept, axis=0)
    return Mesh(vertices, new_indices.take(mesh.triangles), colors)
