"""Marching cubes (Lorensen and Cline 1987) over whole pages.

A row of voxels is one bit mask. The passes are: classify the voxels, count the vertices and
triangles of each z layer, compute the prefix sums of the counts, and write the output.

The 32 cells along a page's side need 33 voxels, the last from the neighbouring page. Each page's
mesh is therefore independent, and neighbours compute identical vertices on their common face.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import warp as wp

from ...compute.kernel_launcher import KernelLauncher
from ...compute.warp_types import Bytes, Bytes2, Floats2, Ints, Ints2, as_unsigned
from ..voxels.layout import (
    PAGE,
    WordSlabs,
    read_color,
    to_block_index,
    to_voxel_index,
    unpack_weight,
)
from ..voxels.page_store import BATCH_PAGES, PageStore
from .triangle_table import build_triangle_table

wp.set_module_options({"enable_backward": False})

SIDE = PAGE + 1  # voxels that the cells along a page's side need
_ROWS = 40  # the 33 rows of a layer, padded to a multiple of the vector width
Mask: Any = wp.int64  # bit x describes voxel x of a row
Layer: Any = wp.types.vector(_ROWS, wp.int64)
Layers: Any = wp.array(dtype=Layer)
Masks: Any = wp.array(dtype=wp.int64)
# The planes of masks in each layer of a page. _EDGES starts three planes, one per axis, of the
# edges that start in a row and hold a vertex. Their bits from _COUNT_SHIFT up hold the number of
# earlier vertices in the layer.
_OBSERVED, _SOLID, _CELLS, _EDGES, _PLANE_COUNT = 0, 1, 2, 3, 6
_COUNT_SHIFT = 40
_WHOLE_ROW = wp.int64((1 << SIDE) - 1)


@dataclass(frozen=True)
class PageMeshes:
    """The concatenated meshes of N pages. Vertex indices are relative to each page's first."""

    vertices: np.ndarray  # (V, 3) float32, relative to the page's corner
    colors: np.ndarray  # (V, 3) uint8
    triangles: np.ndarray  # (T, 3) int32
    starts: np.ndarray  # (N + 1, 2) each page's first vertex and triangle


class MarchingCubes:
    """Meshes batches of up to `BATCH_PAGES` pages of `store`, reusing its mask buffer."""

    def __init__(self, store: PageStore) -> None:
        self.store, device = store, store.device
        self._layers = wp.empty(BATCH_PAGES * SIDE * _PLANE_COUNT, dtype=Layer, device=device)
        size = self._layers.size * _ROWS
        self._masks = wp.array(ptr=self._layers.ptr, shape=size, dtype=wp.int64, device=device)
        self._classify_voxels = KernelLauncher(_classify_voxels, device)
        self._count_elements = KernelLauncher(_count_elements, device)
        self._write_elements = KernelLauncher(_write_elements, device)

    def extract_page_meshes(self, rows: np.ndarray, scale: float) -> PageMeshes:
        """Mesh N pages, given the (N, 8) `rows` at their `CORNER_KEY_OFFSETS`.

        Vertex coordinates are in voxels times `scale`.
        """
        store, table, layer_count = self.store, build_triangle_table(), len(rows) * SIDE
        slots, pool = store.slots[rows].ravel(), store.pool
        counts = np.zeros((layer_count + 1, 2), np.int32)
        self._classify_voxels(
            layer_count, [slots, pool.word_slabs, store.min_weight], [self._layers], 400
        )
        self._count_elements(layer_count, [table], [self._masks, counts], 400)
        starts = counts.cumsum(axis=0, dtype=np.int32)
        vertex_count, triangle_count = starts[-1].tolist()
        vertices = np.empty((vertex_count, 3), np.float32)
        colors = np.empty((vertex_count, 3), np.uint8)
        triangles = np.empty((triangle_count, 3), np.int32)
        args = [slots, pool.words, pool.colors, self._masks, table, starts, scale]
        self._write_elements(
            layer_count if vertex_count else 0, args, [vertices, colors, triangles], 150
        )
        return PageMeshes(vertices, colors, triangles, starts[::SIDE])


@wp.func
def _count_bits(mask: Mask) -> int:
    """Return the population count, in the form that LLVM compiles to one instruction."""
    x = wp.uint64(mask)
    x = x - ((x >> wp.uint64(1)) & wp.uint64(0x5555555555555555))
    x = (x & wp.uint64(0x3333333333333333)) + ((x >> wp.uint64(2)) & wp.uint64(0x3333333333333333))
    x = (x + (x >> wp.uint64(4))) & wp.uint64(0x0F0F0F0F0F0F0F0F)
    return int((x * wp.uint64(0x0101010101010101)) >> wp.uint64(56))


@wp.func
def _find_lowest_bit(mask: Mask) -> int:
    return _count_bits(~mask & (mask - wp.int64(1)))


@wp.func
def _lookup_slot(slots: Ints, page: int, x: int, y: int, z: int) -> int:
    corner = (x >> 5) | ((y >> 5) << 1) | ((z >> 5) << 2)
    return slots[as_unsigned((page << 9) | (corner << 6) | to_block_index(x, y, z))]


@wp.func
def _to_mask_index(layer: int, plane: int, y: int) -> int:
    return as_unsigned((layer * _PLANE_COUNT + plane) * _ROWS + y)


@wp.func
def _read_mask(masks: Masks, layer: int, plane: int, y: int) -> Mask:
    return masks[_to_mask_index(layer, plane, y)]


@wp.func
def _find_surface_cells(masks: Masks, layer: int, y: int) -> Mask:
    """Return the mask of row `y`'s cells that have eight observed corners and a sign change."""
    one = wp.int64(1)
    all_observed, any_solid, all_solid = wp.int64(-1), wp.int64(0), wp.int64(-1)
    for k in range(4):
        all_observed &= _read_mask(masks, layer + (k >> 1), _OBSERVED, y + (k & 1))
        solid = _read_mask(masks, layer + (k >> 1), _SOLID, y + (k & 1))
        any_solid |= solid
        all_solid &= solid
    is_crossed = (any_solid | (any_solid >> one)) & ~(all_solid & (all_solid >> one))
    return all_observed & (all_observed >> one) & is_crossed & wp.int64(0xFFFFFFFF)


@wp.func
def _get_case_index(masks: Masks, layer: int, x: int, y: int) -> int:
    """Return a cell's index in the triangle table: one bit for each solid corner."""
    case = int(0)
    for k in range(4):
        row = _read_mask(masks, layer + (k >> 1), _SOLID, y + (k & 1))
        case |= (int(row >> wp.int64(x)) & 3) << (2 * k)
    return case


@wp.kernel
def _classify_voxels(
    first_item: int, slots: Ints, word_slabs: WordSlabs, min_weight: int, layers: Layers
) -> None:
    """Compute the masks of the observed and the solid voxels of one layer."""
    layer = first_item + wp.tid()
    page, z = layer // SIDE, layer % SIDE
    observed_rows, solid_rows = Layer(), Layer()
    for block in range(25):
        left, top = (block % 5) * 8, ((block // 5) & 7) * 8
        slot = _lookup_slot(slots, page, left, top, z)
        if slot == 0:
            continue
        words = word_slabs[slot * 8 + (z & 7)]
        observed, solid = wp.int64(0), wp.int64(0)
        for i in range(64):
            observed |= wp.int64(unpack_weight(words[i]) >= min_weight) << wp.int64(i)
            solid |= wp.int64(words[i] < 0) << wp.int64(i)
        byte, shift = wp.int64(255), wp.int64(left)
        for y in range(8):
            observed_rows[top + y] = observed_rows[top + y] | (
                ((observed >> wp.int64(8 * y)) & byte) << shift
            )
            solid_rows[top + y] = solid_rows[top + y] | (
                ((solid >> wp.int64(8 * y)) & byte) << shift
            )
    layers[layer * _PLANE_COUNT + _OBSERVED] = observed_rows
    layers[layer * _PLANE_COUNT + _SOLID] = solid_rows


@wp.kernel
def _count_elements(first_item: int, table: Bytes2, masks: Masks, counts: Ints2) -> None:
    """Compute the cell and edge masks of one layer, and count its vertices and triangles."""
    layer = first_item + wp.tid()
    z = layer % SIDE
    zero, one = wp.int64(0), wp.int64(1)
    vertex_count, triangle_count = int(0), int(0)
    previous_row, previous_below = wp.int64(0), wp.int64(0)
    for y in range(SIDE):
        # An edge holds a vertex if it has a sign change and one of its four cells is meshed.
        cells, below = wp.int64(0), wp.int64(0)
        along_x, along_y, along_z = wp.int64(0), wp.int64(0), wp.int64(0)
        if _read_mask(masks, layer, _OBSERVED, y) != zero:
            if y < PAGE and z < PAGE:
                cells = _find_surface_cells(masks, layer, y)
            if y < PAGE and z > 0:
                below = _find_surface_cells(masks, layer - 1, y)
            solid = _read_mask(masks, layer, _SOLID, y)
            row_and_below = cells | below
            row_and_previous = cells | previous_row
            along_x = (solid ^ (solid >> one)) & (row_and_below | row_and_previous | previous_below)
            along_y = (solid ^ _read_mask(masks, layer, _SOLID, y + 1)) & (
                row_and_below | (row_and_below << one)
            )
            above = _read_mask(masks, layer + int(z < PAGE), _SOLID, y)
            along_z = (solid ^ above) & (row_and_previous | (row_and_previous << one))
        masks[_to_mask_index(layer, _CELLS, y)] = cells
        for axis in range(3):
            edges = wp.where(axis == 0, along_x, wp.where(axis == 1, along_y, along_z))
            earlier_count = wp.int64(vertex_count) << wp.int64(_COUNT_SHIFT)
            masks[_to_mask_index(layer, _EDGES + axis, y)] = edges | earlier_count
            vertex_count += _count_bits(edges)
        previous_row, previous_below = cells, below
        # Copy the value: otherwise Warp would alias it, and the loop would change `previous_row`
        # too.
        remaining = cells | zero
        while remaining != zero:
            triangle_count += int(
                table[_get_case_index(masks, layer, _find_lowest_bit(remaining), y), 0]
            )
            remaining &= remaining - one
    counts[layer + 1, 0] = vertex_count
    counts[layer + 1, 1] = triangle_count


@wp.kernel
def _write_elements(
    first_item: int,
    slots: Ints,
    words: Ints,
    voxel_colors: Bytes,
    masks: Masks,
    table: Bytes2,
    starts: Ints2,
    scale: float,
    vertices: Floats2,
    colors: Bytes2,
    triangles: Ints2,
) -> None:
    """Write the vertices, colours and triangles of one layer, at its offsets in `starts`."""
    layer = first_item + wp.tid()
    page, z = layer // SIDE, layer % SIDE
    vertex, triangle = int(starts[layer, 0]), int(starts[layer, 1])
    if vertex == starts[layer + 1, 0] and triangle == starts[layer + 1, 1]:
        return
    zero, one = wp.int64(0), wp.int64(1)
    layer_start = vertex - starts[page * SIDE, 0]
    next_start = starts[layer + 1, 0] - starts[page * SIDE, 0]
    for y in range(SIDE):
        for axis in range(3):
            edges = _read_mask(masks, layer, _EDGES + axis, y) & _WHOLE_ROW
            dx, dy, dz = int(axis == 0), int(axis == 1), int(axis == 2)
            while edges != zero:
                x = _find_lowest_bit(edges)
                edges &= edges - one
                a = to_voxel_index(_lookup_slot(slots, page, x, y, z), x, y, z)
                b = to_voxel_index(
                    _lookup_slot(slots, page, x + dx, y + dy, z + dz), x + dx, y + dy, z + dz
                )
                start_distance, end_distance = words[a] >> 16, words[b] >> 16
                # The clamp prevents the vertices of two edges from coinciding at a corner.
                t = wp.clamp(
                    float(start_distance) / float(start_distance - end_distance), 0.001, 0.999
                )
                point = wp.vec3(float(x), float(y), float(z))
                point[axis] = point[axis] + t
                # A voxel at the truncation distance has no valid colour.
                blend = wp.where(
                    start_distance == 32767, 1.0, wp.where(end_distance == 32767, 0.0, t)
                )
                color = wp.lerp(read_color(voxel_colors, a), read_color(voxel_colors, b), blend)
                for k in range(3):
                    vertices[as_unsigned(vertex), k] = point[k] * scale
                    colors[as_unsigned(vertex), k] = wp.uint8(int(color[k] + 0.5))
                vertex += 1
        cells = _read_mask(masks, layer, _CELLS, y)
        while cells != zero:
            x = _find_lowest_bit(cells)
            cells &= cells - one
            case = _get_case_index(masks, layer, x, y)
            for k in range(int(table[case, 0])):
                for end in range(3):
                    edge = int(table[case, as_unsigned(1 + 3 * k + end)])
                    row = _read_mask(
                        masks, layer + (edge >> 4), _EDGES + (edge & 3), y + ((edge >> 3) & 1)
                    )
                    before = _count_bits(row & ((one << wp.int64(x + ((edge >> 2) & 1))) - one))
                    start = wp.where(edge >= 16, next_start, layer_start)
                    triangles[as_unsigned(triangle), end] = (
                        start + int(row >> wp.int64(_COUNT_SHIFT)) + before
                    )
                triangle += 1
