"""The marching cubes table (Lorensen and Cline 1987), derived from the contours on cell faces.

Corner c of a cell is at (c & 1, c >> 1 & 1, c >> 2). An edge's index is four times its lower corner
plus its axis. The contour on a face depends only on that face's four corners, so neighbouring cells
always agree and the mesh has no holes.
"""

from functools import cache
from itertools import product

import numpy as np


@cache
def build_triangle_table() -> np.ndarray:
    """Return a (256, 16) table by solid-corner mask: a triangle count, then three edges each."""
    table = np.zeros((256, 16), np.uint8)
    for solid_mask in range(256):
        edges = [edge for loop in _trace_contours(solid_mask) for edge in _triangulate_fan(loop)]
        table[solid_mask, : 1 + len(edges)] = len(edges) // 3, *edges
    return table


@cache
def _list_faces() -> list[list[int]]:
    """Return each face's corners, counter-clockwise from outside the cell."""
    faces = []
    for axis, side in product(range(3), range(2)):
        u, v = 1 << (axis + 1) % 3, 1 << (axis + 2) % 3
        ring = [side << axis | corner for corner in (0, u, u | v, v)]
        faces.append(ring if side else ring[::-1])
    return faces


def _to_edge_index(a: int, b: int) -> int:
    return 4 * min(a, b) + (a ^ b).bit_length() - 1


def _trace_contours(solid_mask: int) -> list[list[int]]:
    """Return the surface's closed contours on the cell, counter-clockwise from free space."""
    next_edges = {}
    for ring in _list_faces():
        is_solid = [bool(solid_mask >> corner & 1) for corner in ring]
        for start in range(4):
            if is_solid[start] and not is_solid[start - 1]:
                end = next(k for k in range(start, start + 4) if not is_solid[k % 4]) % 4
                next_edges[_to_edge_index(ring[start - 1], ring[start])] = _to_edge_index(
                    ring[end - 1], ring[end]
                )
    loops = []
    while next_edges:
        loop = [min(next_edges)]
        while (edge := next_edges.pop(loop[-1])) != loop[0]:
            loop.append(edge)
        loops.append(loop)
    return loops


def _triangulate_fan(loop: list[int]) -> list[int]:
    """Triangulate `loop` as a fan with no diagonal in a cell face.

    The neighbouring cell could duplicate such a diagonal.
    """

    def has_common_face(a: int, b: int) -> bool:
        ends = {end for edge in (a, b) for end in (edge >> 2, edge >> 2 | 1 << (edge & 3))}
        return any(ends <= set(face) for face in _list_faces())

    rotations = (loop[k:] + loop[:k] for k in range(len(loop)))
    apex, *rim = next(t for t in rotations if not any(has_common_face(t[0], e) for e in t[2:-1]))
    return [edge for k in range(len(rim) - 1) for edge in (apex, rim[k], rim[k + 1])]
