"""Classify cubes that are larger than a voxel as unknown, free, occluded or surface."""

import math
from enum import IntEnum

import numpy as np
import warp as wp

from ...compute.kernel_launcher import launch_kernel
from ...compute.warp_types import (
    Bytes,
    Bytes3,
    Floats2,
    Ints,
    Ints3,
    Mat33,
    Vec3,
    are_both,
    to_mat33,
    to_vec3,
)
from ...config import MapConfig
from ...geometry.transforms import invert_transform, transform_points
from ..submaps.collection import SubmapCollection
from ..voxels.block_window import (
    FREE,
    SOLID,
    find_existing_keys,
    find_overlapping_pages,
    iterate_windows,
    lookup_voxel_index,
    lookup_voxel_state,
    to_voxel_units,
)
from ..voxels.layout import PAGE, unpack_distance, unpack_weight
from ..voxels.page_store import PageStore

wp.set_module_options({"enable_backward": False})

_MAX_STEPS = 4  # sampling intervals along a cube's side; bounds the cost
_SHALLOW = 4  # a flag in addition to FREE and SOLID: a solid sample is close to the surface
_SURFACE = FREE | SOLID


class CellState(IntEnum):
    """The observed state of a cube. Where submaps disagree, the largest value applies."""

    UNKNOWN = 0
    FREE = 1
    HIDDEN = 2  # just behind a surface
    SURFACE = 3


def measure_cells(
    store: PageStore,
    submaps: SubmapCollection,
    submap_id: int,
    centers_m: np.ndarray,
    side_m: float,
    config: MapConfig,
) -> np.ndarray:
    """Return a `CellState` for each cube of side `side_m`, from all placed submaps.

    The (N, 3) `centers_m` are in the frame of the submap `submap_id`.
    """
    cells, voxel_m = np.zeros(len(centers_m), np.uint8), config.voxel_size_m
    if not len(centers_m):
        return cells
    reference, centers = submaps.by_id[submap_id], (centers_m / voxel_m).T.copy()
    low, high, side = centers.min(axis=1), centers.max(axis=1), side_m / voxel_m
    box_center, span = (low + high) / 2, float((high - low).max()) + side
    offsets = np.ascontiguousarray((centers - box_center[:, None]).T, np.float32)
    box_center_m = transform_points(reference.T_world_submap, box_center * voxel_m)
    step_count = min(math.ceil(side - 1e-6), _MAX_STEPS)
    # Blocks cover the truncation band of every surface, so a small cube whose centre is in no block
    # contains no surface.
    is_small = side * math.sqrt(3) / 2 < config.truncation_voxels - 1
    min_shallow_distance = -2 * side / step_count / config.truncation_voxels
    for submap in submaps.find_nearby(box_center_m, span * voxel_m):
        T = to_voxel_units(
            invert_transform(submap.T_world_submap) @ reference.T_world_submap, voxel_m
        )
        keys = find_existing_keys(
            store, submap.id, find_overlapping_pages(T, box_center[None] - span / 2, span)
        )
        for window in iterate_windows(store, keys):
            free_octants = window.make_dense_table(store.free_octants)
            start = transform_points(T, box_center) - window.min_page * PAGE
            args = [window.slots, free_octants, store.pool.words, store.min_weight]
            args += [to_mat33(T[:3, :3]), to_vec3(start)]
            args += [side, step_count, min_shallow_distance, is_small, offsets]
            launch_kernel(
                _classify_cube, len(cells), args, store.device, [cells], grain_size=len(cells)
            )
    return cells


@wp.func
def _lookup_nearest_index(slots: Ints3, point: Vec3) -> int:
    return lookup_voxel_index(
        slots, int(wp.rint(point[0])), int(wp.rint(point[1])), int(wp.rint(point[2]))
    )


@wp.kernel
def _classify_cube(
    first_item: int,
    slots: Ints3,
    free_octants: Bytes3,
    words: Ints,
    min_weight: int,
    R: Mat33,
    start: Vec3,
    side: float,
    step_count: int,
    min_shallow_distance: float,
    is_small: bool,
    offsets: Floats2,
    cells: Bytes,
) -> None:
    """Sample one cube up to its faces. It contains a surface if it has solid and free samples.

    A solid sample must be shallow: deep ones also border free space behind an occluding edge.
    """
    item = first_item + wp.tid()
    center = R @ wp.vec3(offsets[item, 0], offsets[item, 1], offsets[item, 2]) + start
    # A voxel state has the same value as the corresponding `CellState`.
    state = lookup_voxel_state(slots, free_octants, words, min_weight, center)
    # Indices below 512 are those of the unobserved block in slot 0.
    if not is_small or _lookup_nearest_index(slots, center) >= 512:
        sample_flags, corner = int(0), center - R @ wp.vec3(0.5 * side)
        strides = wp.transpose(R) * (side / float(step_count))
        for i in range(step_count + 1):
            for j in range(step_count + 1):
                row = corner + strides[2] * float(i) + strides[1] * float(j)
                for k in range(step_count + 1):
                    word = words[_lookup_nearest_index(slots, row + strides[0] * float(k))]
                    if unpack_weight(word) >= min_weight:
                        sample_flags |= wp.where(word < 0, SOLID, FREE)
                        sample_flags |= wp.where(
                            are_both(word < 0, unpack_distance(word) > min_shallow_distance),
                            _SHALLOW,
                            0,
                        )
        if sample_flags == (_SURFACE | _SHALLOW):
            state = _SURFACE
        elif state != FREE:
            state = sample_flags & SOLID
    cells[item] = wp.max(cells[item], wp.uint8(state))
