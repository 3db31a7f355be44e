"""Dense lookup tables over a box of one submap's pages, for kernels that need random access."""

from collections.abc import Iterator

import numpy as np
import warp as wp

from ...compute.warp_types import Bytes3, Ints, Ints3, Vec3
from ...geometry.transforms import transform_points
from .layout import (
    MAX_PAGE_COORDINATE,
    PAGE,
    decode_page_keys,
    encode_page_keys,
    to_voxel_index,
    unpack_weight,
)
from .page_store import NEIGHBOR_KEY_OFFSETS, PageStore

wp.set_module_options({"enable_backward": False})

UNKNOWN, FREE, SOLID = range(3)  # voxel states


class BlockWindow:
    """Per-block tables, indexed [z, y, x] from `min_page`.

    `pages` are (N, 3) coordinates and `rows` their rows in `store`. The window is valid until the
    store next moves pages to or from disk.
    """

    def __init__(self, store: PageStore, pages: np.ndarray, rows: np.ndarray) -> None:
        self.min_page = pages.min(axis=0)
        self._rows = np.zeros((pages.max(axis=0) - self.min_page + 1)[::-1], np.int32)
        self._rows[tuple((pages - self.min_page).T[::-1])] = rows
        self.slots = self.make_dense_table(store.slots)

    def make_dense_table(self, values_by_row: np.ndarray) -> np.ndarray:
        """Rearrange one of the store's (rows, 64) tables into a dense [z, y, x] array."""
        shape = self._rows.shape
        blocks = values_by_row[self._rows].reshape(*shape, 4, 4, 4).transpose(0, 3, 1, 4, 2, 5)
        return np.ascontiguousarray(blocks).reshape([4 * page_count for page_count in shape])


def iterate_windows(store: PageStore, keys: np.ndarray) -> Iterator[BlockWindow]:
    """Yield one window over all `keys` or, if they exceed the budget, several that overlap."""
    key_offsets = np.zeros(1, np.int64) if store.can_hold_pages(keys) else NEIGHBOR_KEY_OFFSETS
    for batch, rows in store.iterate_batches(keys, key_offsets, size=len(keys)):
        yield BlockWindow(
            store, decode_page_keys(batch[:, None] + key_offsets).reshape(-1, 3), rows.ravel()
        )


def find_overlapping_pages(
    T_submap_cube: np.ndarray, corners: np.ndarray, side: float
) -> np.ndarray:
    """Return the coordinates of the pages that may contain the voxels nearest to some cubes.

    The cubes have the (N, 3) minimum `corners` and the side length `side`. All lengths are in
    voxels. The result may contain duplicates.
    """
    centers = transform_points(T_submap_cube, corners + side / 2) + 0.5
    half_extent = np.abs(T_submap_cube[:3, :3]).sum(axis=1) * side / 2
    low, high = np.floor((centers + np.array([[-half_extent], [half_extent]])) / PAGE).astype(
        np.int64
    )
    offsets = np.indices((high - low).max(axis=0) + 1).reshape(3, -1).T
    pages = low[:, None] + offsets
    return pages[(pages <= high[:, None]).all(axis=2)]


def find_existing_keys(store: PageStore, submap_id: int, pages: np.ndarray) -> np.ndarray:
    """Return the keys of those (N, 3) `pages` that exist in the submap."""
    keys = encode_page_keys(submap_id, pages[(np.abs(pages) < MAX_PAGE_COORDINATE).all(axis=1)])
    return keys[store.has_pages(keys)]


def to_voxel_units(T: np.ndarray, voxel_size_m: float) -> np.ndarray:
    """Return a copy of `T` whose translation is in voxels instead of metres."""
    scaled = T.copy()
    scaled[:3, 3] /= voxel_size_m
    return scaled


@wp.func
def is_in_window(slots: Ints3, x: int, y: int, z: int) -> bool:
    """Return whether voxel (x, y, z) is inside the window of `slots`."""
    margins = (slots.shape[2] * 8 - 1 - x) | (slots.shape[1] * 8 - 1 - y)
    return (x | y | z | margins | (slots.shape[0] * 8 - 1 - z)) >= 0


@wp.func
def lookup_voxel_index(slots: Ints3, x: int, y: int, z: int) -> int:
    """Return a voxel's index in the pool, or 0 (unobserved) if it is outside the window."""
    if not is_in_window(slots, x, y, z):
        return 0
    return to_voxel_index(slots[z >> 3, y >> 3, x >> 3], x, y, z)


@wp.func
def lookup_voxel_state(
    slots: Ints3, free_octants: Bytes3, words: Ints, min_weight: int, point: Vec3
) -> int:
    """Return UNKNOWN, FREE or SOLID for the voxel nearest to `point`."""
    x, y, z = int(wp.rint(point[0])), int(wp.rint(point[1])), int(wp.rint(point[2]))
    if not is_in_window(slots, x, y, z):
        return UNKNOWN
    word = words[lookup_voxel_index(slots, x, y, z)]
    if unpack_weight(word) >= min_weight:
        return wp.where(word < 0, SOLID, FREE)
    octant = ((x >> 2) & 1) | ((y >> 1) & 2) | (z & 4)
    return (int(free_octants[z >> 3, y >> 3, x >> 3]) >> octant) & FREE
