"""Resolve overlaps between submaps in favour of the newer one.

This keeps a wall single after drift, and removes objects that have left since the older submap.
"""

from collections import defaultdict

import numpy as np

from ...compute.kernel_launcher import KernelLauncher
from ...compute.warp_types import to_mat33, to_vec3
from ...geometry.transforms import invert_transform, transform_points
from ..voxels.block_window import (
    BlockWindow,
    find_existing_keys,
    find_overlapping_pages,
    to_voxel_units,
)
from ..voxels.layout import PAGE, SUBMAP_SHIFT, decode_page_keys
from ..voxels.page_store import NEIGHBOR_KEY_OFFSETS, PageStore
from .collection import Submap, SubmapCollection, compute_displacement_m
from .overlap_kernels import ERASED, SURFACELESS, erase_superseded_voxels, find_surfaceless_blocks

_BLOCKS_PER_PAGE = 64
_NEIGHBOR_MARGIN_M = 1.0  # by which a submap's radius may grow before its neighbours are searched


class OverlapResolver:
    """Queues the pages of older submaps that overlap changed pages of newer ones."""

    def __init__(self, store: PageStore, voxel_size_m: float) -> None:
        self._store, self._voxel_size_m = store, voxel_size_m
        self._erase_voxels = KernelLauncher(erase_superseded_voxels, store.device)
        self._find_surfaceless = KernelLauncher(find_surfaceless_blocks, store.device)
        # By submap id: the search radius in metres, and the older submaps within it.
        self._neighbor_cache: dict[int, tuple[float, list[Submap]]] = {}
        self._fused_keys: set[int] = set()  # of pages that changed since the queue was last filled
        self._queue: dict[tuple[int, int], None] = {}  # ordered set of (older page key, newer id)
        self._resolved_poses: dict[int, np.ndarray] = {}  # by id, when its pages were last queued

    def mark_fused(self, keys: list[int]) -> None:
        """Record that a frame was fused into the pages with `keys`."""
        self._fused_keys.update(keys)

    def resolve_overlaps(self, submaps: SubmapCollection, max_pages: int | None = None) -> None:
        """Erase the voxels that newer submaps have observed, in up to `max_pages` older pages."""
        if max_pages is None or not self._queue:
            self._queue_overlaps(submaps)
        for key, newer_id in list(self._queue)[:max_pages]:
            if key in self._store and newer_id in submaps.by_id:
                older = submaps.by_id[key >> SUBMAP_SHIFT]
                self._erase_overlap(key, older, submaps.by_id[newer_id])
                if not self._store.submap_keys[older.id]:
                    submaps.remove_submap(older.id)
                    del self._store.submap_keys[older.id]
                    self._resolved_poses.pop(older.id, None)
            del self._queue[key, newer_id]

    def _queue_overlaps(self, submaps: SubmapCollection) -> None:
        changed_keys = self._collect_changed_keys(submaps)
        for newer_id in sorted(changed_keys.keys() & submaps.by_id.keys()):
            newer = submaps.by_id[newer_id]
            for older in self._find_older_neighbors(submaps, newer):
                if older.id in submaps.by_id and changed_keys[newer_id]:
                    T_older_newer = self._compute_voxel_transform(older, newer)
                    corners = decode_page_keys(list(changed_keys[newer_id])) * PAGE
                    pages = find_overlapping_pages(T_older_newer, corners, PAGE - 1)
                    keys = np.unique(find_existing_keys(self._store, older.id, pages)).tolist()
                    self._queue.update(dict.fromkeys((key, newer_id) for key in keys))

    def _collect_changed_keys(self, submaps: SubmapCollection) -> dict[int, set[int]]:
        """Return, by submap id, the keys of the pages that were fused or moved by over a voxel."""
        changed_keys: defaultdict[int, set[int]] = defaultdict(set)
        for key in self._fused_keys:
            changed_keys[key >> SUBMAP_SHIFT].add(key)
        self._fused_keys.clear()
        for submap_id in filter(submaps.by_id.__contains__, submaps.pop_moved_ids()):
            submap, T_resolved = submaps.by_id[submap_id], self._resolved_poses.get(submap_id)
            pose = submap.T_world_submap
            if (
                T_resolved is None
                or compute_displacement_m(T_resolved, pose, submap.center_m) > self._voxel_size_m
            ):
                self._resolved_poses[submap_id] = pose
                self._neighbor_cache.clear()
                changed_keys[submap_id] |= self._store.submap_keys[submap_id]
        return changed_keys

    def _find_older_neighbors(self, submaps: SubmapCollection, newer: Submap) -> list[Submap]:
        """Return the older submaps near `newer`. The last result is cached, to avoid a scan."""
        if self._neighbor_cache.get(newer.id, (-1.0, []))[0] < newer.radius_m:
            radius_m = newer.radius_m + _NEIGHBOR_MARGIN_M
            center_m = transform_points(newer.T_world_submap, newer.center_m)
            nearby = submaps.find_nearby(center_m, radius_m)
            older = [s for s in nearby if s.id < newer.id and s.frame == newer.frame]
            self._neighbor_cache = {newer.id: (radius_m, older)}
        return self._neighbor_cache[newer.id][1]

    def _compute_voxel_transform(self, target: Submap, source: Submap) -> np.ndarray:
        T_target_source = invert_transform(target.T_world_submap) @ source.T_world_submap
        return to_voxel_units(T_target_source, self._voxel_size_m)

    def _erase_overlap(self, key: int, older: Submap, newer: Submap) -> None:
        """Erase from page `key` of `older` what `newer` has observed, and release unused blocks."""
        store, T_newer_older = self._store, self._compute_voxel_transform(newer, older)
        corner = decode_page_keys(key) * PAGE
        newer_pages = find_overlapping_pages(T_newer_older, corner[None] - 1, PAGE + 1)
        newer_keys = find_existing_keys(store, newer.id, newer_pages)
        if len(newer_keys) == 0:
            return
        older_keys = key + NEIGHBOR_KEY_OFFSETS
        rows = store.fetch_rows(np.append(older_keys, newer_keys))
        older_rows, newer_rows = np.split(rows, [len(older_keys)])
        older_window = BlockWindow(store, decode_page_keys(older_keys), older_rows)
        newer_window = BlockWindow(store, decode_page_keys(newer_keys), newer_rows)
        row = int(older_rows[len(older_rows) // 2])
        translation = transform_points(T_newer_older, corner - PAGE) - newer_window.min_page * PAGE
        free_octants, flags = store.free_octants[row].copy(), np.zeros(_BLOCKS_PER_PAGE, np.uint8)
        inputs = [
            older_window.slots,
            newer_window.slots,
            newer_window.make_dense_table(store.free_octants),
            store.min_weight,
            to_mat33(T_newer_older[:3, :3]),
            to_vec3(translation),
        ]
        outputs = [store.pool.words, free_octants, flags]
        self._erase_voxels(_BLOCKS_PER_PAGE, inputs, outputs, grain_size=16)
        store.free_octants[row] = free_octants
        inputs = [older_window.slots, store.pool.words, store.min_weight]
        self._find_surfaceless(_BLOCKS_PER_PAGE, inputs, [flags], grain_size=_BLOCKS_PER_PAGE)
        surfaceless_blocks = np.flatnonzero(flags & SURFACELESS)
        store.release_blocks(np.full(len(surfaceless_blocks), row), surfaceless_blocks)
        store.notify_listeners(np.array([key]), flags[None] & (ERASED | SURFACELESS) != 0)
        store.drop_page_if_empty(row)
