"""Euclidean signed distances to the mapped surfaces, within a cube."""

import math
from dataclasses import dataclass

import numpy as np
import warp as wp
from scipy.spatial import KDTree

from ...compute.kernel_launcher import launch_kernel
from ...compute.warp_types import Bytes3, Ints, Ints3, Mat33, Vec3, to_mat33, to_vec3
from ...errors import InputError
from ...geometry.mesh import concatenate_meshes
from ...geometry.transforms import invert_transform, transform_points
from ..meshing.extraction import extract_mesh
from ..meshing.marching_cubes import MarchingCubes
from ..submaps.collection import SubmapCollection
from ..voxels.block_window import (
    FREE,
    UNKNOWN,
    BlockWindow,
    find_existing_keys,
    find_overlapping_pages,
    lookup_voxel_state,
    to_voxel_units,
)
from ..voxels.layout import PAGE, decode_page_keys

wp.set_module_options({"enable_backward": False})

MAX_WINDOW_VOXELS = 512  # along a side, including the margins; bounds the memory


@dataclass(frozen=True)
class Distances:
    """The result of a query. Distance and gradient are NaN where a point is not `observed`."""

    distance_m: np.ndarray  # (...) negative inside a surface
    gradient: np.ndarray  # (..., 3) unit vectors; 0 if no surface is within `max_distance_m`
    observed: np.ndarray  # (...) bool


class DistanceField:
    """A snapshot of a cube of the world, which any thread may query while the map changes.

    The distance is that to the nearest mesh vertex, and the sign comes from the nearest voxel.
    """

    def __init__(
        self,
        marching_cubes: MarchingCubes,
        submaps: SubmapCollection,
        voxel_size_m: float,
        center_m: np.ndarray,
        size_m: float,
        max_distance_m: float,
    ) -> None:
        # The nearest surface to a point in the cube may be outside it.
        half_extent_m = size_m / 2 + max_distance_m
        is_size_valid = (
            size_m > 0
            and max_distance_m > 0
            and 2 * half_extent_m <= MAX_WINDOW_VOXELS * voxel_size_m
        )
        if not (is_size_valid and center_m.shape == (3,) and np.isfinite(center_m).all()):
            raise InputError(
                "A distance field needs a finite center_m (x, y, z), and positive size_m and "
                f"max_distance_m with size_m + 2 max_distance_m within {MAX_WINDOW_VOXELS} voxels. "
                f"Got center_m={center_m}, size_m={size_m} and max_distance_m={max_distance_m}."
            )
        self._voxel_size_m, self._max_distance_m = voxel_size_m, max_distance_m
        side = math.ceil(size_m / voxel_size_m) + 2
        self._min_voxel = np.floor((center_m - size_m / 2) / voxel_size_m)
        self._states = np.zeros((side, side, side), np.uint8)
        store, meshes = marching_cubes.store, []
        for submap in submaps.find_nearby(center_m, half_extent_m * math.sqrt(3)):
            T = to_voxel_units(invert_transform(submap.T_world_submap), voxel_size_m)
            corner = (center_m - half_extent_m) / voxel_size_m
            keys = find_existing_keys(
                store,
                submap.id,
                find_overlapping_pages(T, corner[None], 2 * half_extent_m / voxel_size_m),
            )
            meshes.append(
                extract_mesh(marching_cubes, keys.tolist(), submap.T_world_submap, voxel_size_m)
            )
            keys = find_existing_keys(
                store, submap.id, find_overlapping_pages(T, self._min_voxel[None], side)
            )
            for batch, rows in store.iterate_batches(keys, np.zeros(1, np.int64), size=len(keys)):
                window = BlockWindow(store, decode_page_keys(batch), rows.ravel())
                start = transform_points(T, self._min_voxel) - window.min_page * PAGE
                args = [
                    window.slots,
                    window.make_dense_table(store.free_octants),
                    store.pool.words,
                    store.min_weight,
                ]
                args += [to_mat33(T[:3, :3]), to_vec3(start)]
                launch_kernel(
                    _sample_states, side * side, args, store.device, [self._states], grain_size=512
                )
        self._vertex_tree = KDTree(
            concatenate_meshes(meshes).vertices_m, balanced_tree=False, compact_nodes=False
        )

    def query(self, points_m: np.ndarray) -> Distances:
        """Return the distances at (..., 3) world points, capped at `max_distance_m`."""
        points_m = np.asarray(points_m, np.float64)
        if points_m.shape[-1:] != (3,):
            raise InputError(f"points_m has shape {points_m.shape}. Pass (..., 3) coordinates.")
        cells = np.rint(points_m / self._voxel_size_m) - self._min_voxel
        is_inside = ((cells >= 0) & (cells < len(self._states))).all(axis=-1)
        states = np.full(is_inside.shape, UNKNOWN, np.uint8)
        states[is_inside] = self._states[tuple(cells[is_inside].astype(np.intp).T)]
        observed = np.asarray(states != UNKNOWN)
        points_m, signs = points_m[observed], np.where(states[observed] == FREE, 1.0, -1.0)
        lengths_m, nearest = self._vertex_tree.query(
            points_m, distance_upper_bound=self._max_distance_m
        )
        has_surface = np.isfinite(lengths_m)
        offsets_m = np.zeros_like(points_m)
        offsets_m[has_surface] = (
            points_m[has_surface] - self._vertex_tree.data[nearest[has_surface]]
        )
        distance_m, gradient = np.full(is_inside.shape, np.nan), np.full(cells.shape, np.nan)
        distance_m[observed] = signs * np.minimum(lengths_m, self._max_distance_m)
        gradient[observed] = offsets_m * (signs / np.maximum(lengths_m, 1e-12))[:, None]
        return Distances(distance_m, gradient, observed)


@wp.kernel
def _sample_states(
    first_item: int,
    slots: Ints3,
    free_octants: Bytes3,
    words: Ints,
    min_weight: int,
    R: Mat33,
    start: Vec3,
    states: Bytes3,
) -> None:
    """Fill one column of `states`. Across submaps, solid overrides free, and free unknown."""
    item = first_item + wp.tid()
    x, y = item // states.shape[1], item % states.shape[1]
    for z in range(states.shape[2]):
        point = R @ wp.vec3(float(x), float(y), float(z)) + start
        state = wp.uint8(lookup_voxel_state(slots, free_octants, words, min_weight, point))
        states[x, y, z] = wp.max(states[x, y, z], state)
