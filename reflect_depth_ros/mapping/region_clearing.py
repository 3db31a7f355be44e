"""Return the voxels and the free space in a region to the unobserved state."""

import math

import numpy as np

from ..geometry.region import Region
from ..geometry.transforms import transform_points
from .submaps.collection import Submap
from .voxels.layout import BLOCK, PAGE, decode_page_keys
from .voxels.page_store import PageStore

_BLOCKS_PER_SIDE = PAGE // BLOCK


def find_region_pages(
    store: PageStore, submap: Submap, region: Region, voxel_size_m: float
) -> list[int]:
    """Return the keys of the pages of `submap` that may overlap `region`, which is in the world."""
    page_m = PAGE * voxel_size_m
    keys = np.fromiter(store.submap_keys[submap.id], np.int64)
    centers_m = transform_points(submap.T_world_submap, (decode_page_keys(keys) + 0.5) * page_m)
    return keys[region.is_near(centers_m, page_m * math.sqrt(3) / 2)].tolist()


def clear_page(
    store: PageStore, key: int, T_world_submap: np.ndarray, region: Region, voxel_size_m: float
) -> None:
    """Erase the voxels of page `key` that are in `region`, and the free octants that touch it."""
    if key not in store:
        return
    offsets = np.indices((_BLOCKS_PER_SIDE,) * 3 + (BLOCK,) * 3).reshape(2, 3, 64, BLOCK**3)
    voxels = np.moveaxis((BLOCK * offsets[0] + offsets[1])[::-1], 0, -1)  # x varies fastest
    points_m = (PAGE * decode_page_keys(key) + voxels) * voxel_size_m
    is_inside = region.contains_points(transform_points(T_world_submap, points_m))  # (64, 512)
    if not is_inside.any():
        return
    keys = np.array([key])
    row = int(store.fetch_rows(keys)[0])
    octants = is_inside.reshape(64, 2, 4, 2, 4, 2, 4).any(axis=(2, 4, 6)).reshape(64, 8)
    store.free_octants[row] &= ~np.packbits(octants, axis=1, bitorder="little")[:, 0]

    is_changed = is_inside.any(axis=1) & (store.slots[row] != 0)
    blocks = np.flatnonzero(is_changed)
    if len(blocks):
        words, colors = store.pool.read_blocks(store.slots[row, blocks])
        words[is_inside[blocks].reshape(words.shape)] = 0
        store.pool.free_slots.release_indices(store.slots[row, blocks])
        store.slots[row, blocks] = store.pool.add_blocks(words, colors)
        empty_blocks = blocks[~words.reshape(len(blocks), -1).any(axis=1)]
        store.release_blocks(np.full_like(empty_blocks, row), empty_blocks)
        store.notify_listeners(keys, is_changed[None])
