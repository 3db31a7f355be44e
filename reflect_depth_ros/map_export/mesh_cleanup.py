"""Removes a mesh's small fragments, and reduces its triangle count."""

import numpy as np
from fast_simplification import simplify
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from ..geometry import Mesh


def remove_fragments(mesh: Mesh, min_area_m2: float) -> Mesh:
    """Return `mesh` without the connected components whose area is under `min_area_m2`."""
    first, second, third = mesh.triangles.T
    edges = np.concatenate([first, first]), np.concatenate([second, third])
    graph = coo_array((np.ones(2 * len(first), bool), edges), (len(mesh.vertices_m),) * 2)
    components = connected_components(graph, directed=False)[1][first]
    corners_m = mesh.vertices_m[first]
    normals_m2 = np.cross(mesh.vertices_m[second] - corners_m, mesh.vertices_m[third] - corners_m)
    areas_m2 = np.bincount(components, np.linalg.norm(normals_m2, axis=1) / 2)
    triangles = mesh.triangles[areas_m2[components] >= min_area_m2]
    is_used = np.zeros(len(mesh.vertices_m), bool)
    is_used[triangles] = True
    new_indices = is_used.cumsum(dtype=np.int32) - 1
    return Mesh(mesh.vertices_m[is_used], new_indices[triangles], mesh.colors[is_used])


def simplify_mesh(mesh: Mesh, max_triangles: int) -> Mesh:
    """Collapse edges by quadric error (Garland and Heckbert, 1997), down to `max_triangles`.

    The result has more triangles if no further edge can be collapsed. Each vertex takes the colour
    of the nearest original one.
    """
    if len(mesh.triangles) <= max_triangles:
        return mesh
    center_m = mesh.vertices_m.mean(axis=0)  # quadrics lose precision far from the origin
    centered_m = mesh.vertices_m - center_m
    vertices_m, triangles = simplify(centered_m, mesh.triangles, target_count=max_triangles)
    nearest = KDTree(centered_m, balanced_tree=False, compact_nodes=False).query(vertices_m)[1]
    return Mesh(vertices_m + center_m, triangles, mesh.colors[nearest])
