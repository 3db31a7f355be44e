"""Allocate the blocks around a frame's surfaces, and select the blocks to integrate.

This stage always runs on the CPU, where the page table is.
"""

import math
from dataclasses import dataclass

import numpy as np
import warp as wp

from ...compute.kernel_launcher import KernelLauncher
from ...compute.warp_types import Bytes2, Floats, Floats3, Ints, Ints2, Vec3, Vec3i, as_unsigned
from ..voxels.layout import PAGE, WordSlab, encode_page_keys, get_block_corner
from ..voxels.page_store import PageStore
from .depth_tiles import (
    DEPTH_PLANE,
    IntegrationParameters,
    TiledDepth,
    read_tile_offset,
    unpack_gain,
)
from .frustum import CameraProjection
from .space_carving import (
    BELOW_FLOOR_MARGIN_M,
    find_free_octants,
    is_carving_candidate,
    is_floor_closed,
)

wp.set_module_options({"enable_backward": False})

# The columns of a job, which describes one block to integrate. The last three, from CORNER, are the
# block's first voxel.
SLOT, FLAGS, PAGE_INDEX, BLOCK_INDEX, CORNER = range(5)
# Job flags.
NEW_BLOCK = 1  # allocated in this frame, so its voxels need initialising
HAS_SURFACE = 2  # intersects the truncation band of this frame
IS_REFLECTION = 4  # was observed through the floor, where the floor is now observed closed
# Block marks; 0 is unmarked. A block below the floor has _BELOW_FLOOR plus the index of the tile
# that observed it.
_SURFACE, _BELOW_FLOOR = 1, 2


@dataclass(frozen=True)
class IntegrationPlan:
    """The pages and blocks that one frame updates."""

    keys: np.ndarray  # (N,) keys of the pages in the frustum
    rows: np.ndarray  # (N,) their rows in the store; 0 if absent
    jobs: np.ndarray  # its first `job_count` rows are the blocks to integrate
    job_count: int


class BlockAllocator:
    """Allocates blocks in a `PageStore`, reusing its buffers between frames."""

    def __init__(self, store: PageStore) -> None:
        self._store = store
        self._marks, self._jobs = np.empty(0, np.int32), np.empty((0, 7), np.int32)
        self._counts = np.zeros(3, np.int32)
        self._mark_surface_blocks = KernelLauncher(_mark_surface_blocks)
        self._select_blocks = KernelLauncher(_select_blocks)

    def allocate_blocks(
        self, submap_id: int, frame: TiledDepth, pages: np.ndarray
    ) -> IntegrationPlan:
        """Allocate blocks around the surfaces, record free octants, and list the jobs.

        `pages` is the result of `frame.frustum.find_visible_pages`.
        """
        store, projection, parameters = self._store, frame.frustum.projection, frame.parameters
        box_shape = wp.vec3i(*frame.frustum.shape)
        block_count = 64 * math.prod(frame.frustum.shape)
        if block_count > len(self._marks):
            self._marks = np.empty(2 * block_count, np.int32)
        if 64 * len(pages) > len(self._jobs):
            self._jobs = np.empty((128 * len(pages), 7), np.int32)
        marks, tile_rows = self._marks[:block_count], len(frame.packed_tiles)
        marks.fill(0)
        args = [projection, parameters, frame.tiles, frame.packed_tiles, box_shape]
        self._mark_surface_blocks(tile_rows, args, [self._marks], grain_size=tile_rows)

        keys = encode_page_keys(submap_id, pages + np.array(frame.frustum.min_page))
        rows = store.fetch_rows(keys)
        is_absent = rows == 0
        if not store.has_capacity(len(rows), 64 * len(rows)):
            by_page = marks.reshape(box_shape[2], 4, box_shape[1], 4, box_shape[0], 4)
            page_marks = by_page[pages[:, 2], :, pages[:, 1], :, pages[:, 0]].reshape(-1, 64)
            new_block_count = np.count_nonzero(page_marks[store.slots[rows] == 0])
            store.reserve_capacity(int(is_absent.sum()), int(new_block_count))
        free_rows, free_slots = store.free_rows, store.pool.free_slots
        self._counts[:] = 0, free_rows.free_count, free_slots.free_count
        args = [projection, parameters, frame.depth_m, frame.confidence, frame.tiles]
        args += [frame.packed_tiles, pages, box_shape, self._marks]
        args += [free_rows.stack, free_slots.stack]
        outputs = [rows, store.slots, store.free_octants, store.floor_intersections]
        outputs += [self._counts, self._jobs]
        self._select_blocks(len(pages), args, outputs, grain_size=len(pages))
        job_count, free_row_count, free_slots.free_count = self._counts.tolist()
        if free_row_count != free_rows.free_count:
            free_rows.free_count, is_created = free_row_count, is_absent & (rows != 0)
            store.register_pages(keys[is_created], rows[is_created])
        return IntegrationPlan(keys, rows, self._jobs, job_count)


@wp.func
def _to_mark_index(box_shape: Vec3i, x: int, y: int, z: int) -> int:
    """Return the index in `marks` of the block of voxel (x, y, z). `box_shape` is in pages."""
    return as_unsigned((((z >> 3) * box_shape[1] * 4) + (y >> 3)) * box_shape[0] * 4 + (x >> 3))


@wp.func
def _mark_block(point: Vec3, max_point: Vec3, box_shape: Vec3i, mark: int, marks: Ints) -> None:
    position = wp.min(wp.max(point, wp.vec3(0.0)), max_point)
    index = _to_mark_index(box_shape, int(position[0]), int(position[1]), int(position[2]))
    if marks[index] < mark:
        marks[index] = mark


@wp.kernel
def _mark_surface_blocks(
    first_item: int,
    projection: CameraProjection,
    parameters: IntegrationParameters,
    tiles: Floats3,
    packed_tiles: Ints2,
    box_shape: Vec3i,
    marks: Ints,
) -> None:
    """Mark the blocks in the truncation band around each point of one row of tiles."""
    row = as_unsigned(first_item + wp.tid())
    # Alternate rows are offset in opposite directions, so that the voxels next to a silhouette are
    # allocated too.
    camera_position = projection.position + wp.vec3(float(row & 1) * 2.0 - 0.5)
    floor_z = parameters.floor_z - projection.position[2]
    max_point = wp.vec3(box_shape * PAGE) - wp.vec3(1.0)
    below_floor_z = wp.where(
        floor_z < 0.0, floor_z - BELOW_FLOOR_MARGIN_M / parameters.voxel_m, -1e9
    )
    band_m, steps_per_m = parameters.truncation_m - parameters.voxel_m, 0.25 / parameters.voxel_m
    for column in range(packed_tiles.shape[1]):
        z = tiles[DEPTH_PLANE, row, column]
        if z == 0.0 or z > parameters.max_depth_m:
            continue
        offset = read_tile_offset(tiles, row, column)
        mark = wp.where(
            offset[2] < below_floor_z, _BELOW_FLOOR + row * packed_tiles.shape[1] + column, _SURFACE
        )
        half_band_m = band_m / unpack_gain(packed_tiles[row, column])
        half_band = offset * (half_band_m / z)
        point = camera_position + offset
        for k in range(-1, 2):
            _mark_block(point + half_band * float(k), max_point, box_shape, mark, marks)
        step_count = 1 + int(half_band_m * steps_per_m)
        for k in range(1, step_count):
            band_offset = half_band * (float(k) / float(step_count))
            _mark_block(point + band_offset, max_point, box_shape, mark, marks)
            _mark_block(point - band_offset, max_point, box_shape, mark, marks)


@wp.kernel
def _select_blocks(
    first_item: int,
    projection: CameraProjection,
    parameters: IntegrationParameters,
    depth_m: Floats,
    confidence: Floats,
    tiles: Floats3,
    packed_tiles: Ints2,
    pages: Ints2,
    box_shape: Vec3i,
    marks: Ints,
    free_rows: Ints,
    free_slots: Ints,
    rows: Ints,
    slots: Ints2,
    free_octants: Bytes2,
    floor_intersections: Floats3,
    counts: Ints,  # the numbers of jobs, free rows and free slots
    jobs: Ints2,
) -> None:
    """Update one page's entry and append its jobs. Runs sequentially, since it updates `counts`."""
    page = first_item + wp.tid()
    row = rows[page]
    start = wp.vec3i(pages[page, 0], pages[page, 1], pages[page, 2]) * PAGE
    page_slots, is_candidate = WordSlab(), WordSlab()
    for block in range(64):
        page_slots[block] = slots[as_unsigned(row), block]
    for block in range(64):
        position = wp.vec3(start + get_block_corner(block))
        is_candidate[block] = int(
            is_carving_candidate(projection, parameters, depth_m, position, page_slots[block] != 0)
        )
    for block in range(64):
        corner = start + get_block_corner(block)
        mark = int(marks[_to_mark_index(box_shape, corner[0], corner[1], corner[2])])
        slot, free_bits = int(page_slots[block]), int(0)
        if (mark | slot | is_candidate[block]) == 0:
            continue
        if (
            mark == 0
            and is_candidate[block] != 0
            and (slot != 0 or free_octants[row, block] != 255)
        ):
            free_bits = find_free_octants(
                projection, parameters, depth_m, confidence, packed_tiles, wp.vec3(corner)
            )
        if (mark | (free_bits & 255) | slot) == 0:
            continue
        if row == 0:
            counts[1] = counts[1] - 1
            row = free_rows[counts[1]]
            rows[page] = row
        free_octants[row, block] = wp.where(
            mark == 0, free_octants[row, block] | wp.uint8(free_bits & 255), wp.uint8(0)
        )
        flags = wp.where(mark != 0, HAS_SURFACE, 0)
        if mark != 0 and slot == 0:
            counts[2] = counts[2] - 1
            slot = free_slots[counts[2]]
            slots[row, block] = slot
            flags |= NEW_BLOCK
        if mark >= _BELOW_FLOOR:
            tile = mark - _BELOW_FLOOR
            offset = read_tile_offset(
                tiles, tile // packed_tiles.shape[1], tile % packed_tiles.shape[1]
            )
            intersection = projection.position + offset * (
                (parameters.floor_z - projection.position[2]) / offset[2]
            )
            floor_intersections[row, block, 0] = intersection[0] - float(corner[0])
            floor_intersections[row, block, 1] = intersection[1] - float(corner[1])
        elif floor_intersections[row, block, 0] != 0.0:
            x = float(corner[0]) + floor_intersections[row, block, 0]
            y = float(corner[1]) + floor_intersections[row, block, 1]
            if is_floor_closed(projection, parameters, depth_m, confidence, x, y):
                flags |= IS_REFLECTION
        if slot != 0 and (flags | free_bits) != 0:
            job = counts[0]
            counts[0] = job + 1
            jobs[job, SLOT] = slot
            jobs[job, FLAGS] = flags
            jobs[job, PAGE_INDEX] = page
            jobs[job, BLOCK_INDEX] = block
            for axis in range(3):
                jobs[job, CORNER + axis] = corner[axis]
