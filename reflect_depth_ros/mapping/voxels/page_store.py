"""The pages of all submaps: in memory up to the budget, and on disk beyond it (LRU eviction)."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import repeat

import numpy as np

from ...compute.device import choose_device
from ...config import MapConfig
from ...errors import InputError
from ...storage.spill_database import SpillDatabase
from .block_pool import BlockPool, FreeList
from .layout import BLOCK_BYTES, CORNERS, KEY_STRIDES, PAGE_ENTRY, SUBMAP_SHIFT, WEIGHT_ONE
from .page_codec import decode_page, encode_page

# Memory that the sets and dicts here and in the mesh update queue use per page, in memory or not.
_INDEX_BYTES = 300
_ROW_BYTES = PAGE_ENTRY.itemsize + 16  # with the row's key and its last access time
_WORK_BYTES = 2**24  # reserved for the working buffers of integration and meshing
BATCH_PAGES = 64  # bounds the working buffers of meshing
CORNER_KEY_OFFSETS = CORNERS @ KEY_STRIDES  # to a page and its 7 neighbours in +x, +y and +z
# The key offsets to a page's 3x3x3 neighbourhood. The middle one is 0.
NEIGHBOR_KEY_OFFSETS = np.unique(CORNER_KEY_OFFSETS[:, None] - CORNER_KEY_OFFSETS)
# (64, 8): whether a block is adjacent to the page at minus each of `CORNER_KEY_OFFSETS`.
_BORDER_BLOCKS = (
    ((np.arange(64)[:, None, None] >> [0, 2, 4] & 3) * CORNERS == 0).all(axis=2).astype("f4")
)


class PageStore:
    """Maps page keys to rows of the page table `entries`, and moves pages to and from disk.

    Row 0 is always empty, and represents absent pages. Rows and slots are valid until the next call
    that may evict pages, such as `fetch_rows`, `reserve_capacity` or `iterate_batches`.
    """

    def __init__(self, config: MapConfig) -> None:
        self.budget_bytes = config.memory_budget_bytes
        self.min_weight = round(config.min_weight * WEIGHT_ONE)
        self.device = choose_device(config.device)
        # The rest of the budget is for the page table and the working buffers.
        pool_bytes = self.budget_bytes * 7 // 8 - min(self.budget_bytes // 3, _WORK_BYTES)
        self.pool = BlockPool(pool_bytes // BLOCK_BYTES, self.device)
        self.change_listeners: list[Callable[[list[int]], None]] = []
        self.replace_pages(SpillDatabase(), {})

    def replace_pages(self, spill: SpillDatabase, blocks_on_disk: dict[int, int]) -> None:
        """Replace all pages with those in `spill`. `blocks_on_disk` has their block counts."""
        capacity = self.budget_bytes // 8 // _ROW_BYTES
        self.entries = np.zeros(capacity + 1, PAGE_ENTRY)
        self.slots, self.free_octants = self.entries["slots"], self.entries["free"]
        self.floor_intersections = self.entries["floor_intersections"]
        self.free_rows = FreeList(capacity)
        self.pool.free_slots = FreeList(len(self.pool.free_slots.stack))
        self._keys = np.zeros(capacity + 1, np.int64)
        self._last_used = np.zeros(capacity + 1, np.int64)
        self._access_time = 0
        self._spill = spill
        # By key: the page's row if it is in memory, or -1 - block_count if it is on disk.
        self._locations = {key: -1 - block_count for key, block_count in blocks_on_disk.items()}
        self._blocks_on_disk = sum(blocks_on_disk.values())
        self.submap_keys: defaultdict[int, set[int]] = defaultdict(set)
        for key in blocks_on_disk:
            self.submap_keys[key >> SUBMAP_SHIFT].add(key)

    @property
    def max_pages(self) -> int:
        """The number of pages whose index fits in the memory budget."""
        return self.budget_bytes // _INDEX_BYTES

    @property
    def block_count(self) -> int:
        """The number of allocated blocks, in memory and on disk."""
        return self.pool.free_slots.used_count + self._blocks_on_disk

    @property
    def memory_bytes(self) -> int:
        """The memory in use by voxels, page table rows and the index."""
        voxel_bytes = self.pool.free_slots.used_count * BLOCK_BYTES
        return (
            voxel_bytes
            + self.free_rows.used_count * _ROW_BYTES
            + len(self._locations) * _INDEX_BYTES
        )

    @property
    def disk_bytes(self) -> int:
        """The size of the pages on disk."""
        page_count = len(self._locations) - self.free_rows.used_count
        return self._blocks_on_disk * BLOCK_BYTES + page_count * PAGE_ENTRY.itemsize

    def __contains__(self, key: int) -> bool:
        return key in self._locations

    def has_pages(self, keys: np.ndarray) -> np.ndarray:
        """Return whether each of `keys` exists, in memory or on disk."""
        return self._lookup_locations(keys) != 0

    def fetch_rows(self, keys: np.ndarray) -> np.ndarray:
        """Load all pages of `keys` into memory, and return their rows: 0 for an absent page."""
        rows = self._lookup_locations(keys)
        self._access_time += 1
        self._last_used[np.maximum(rows, 0)] = self._access_time
        if rows.min(initial=0) >= 0:
            return rows
        for key in np.unique(keys[rows < 0]).tolist():
            block_count = -1 - self._locations[key]
            self.reserve_capacity(1, block_count)
            self._load_page(key, self._spill.read_record(key))
            self._blocks_on_disk -= block_count
            self._spill.delete_record(key)
        return self._lookup_locations(keys)

    def iterate_batches(
        self, keys: np.ndarray, key_offsets: np.ndarray, size: int = BATCH_PAGES
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield batches of at most `size` keys, each with the rows at its S `key_offsets`.

        A batch is (N,) and its rows are (N, S). Batches shrink to fit the memory budget.
        """
        start = 0
        while start < len(keys):
            batch = keys[start : start + size]
            requested_keys = batch[:, None] + key_offsets
            if len(batch) > 1 and not self.can_hold_pages(requested_keys):
                size = len(batch) // 2
                continue
            start += len(batch)
            yield batch, self.fetch_rows(requested_keys)

    def can_hold_pages(self, keys: np.ndarray) -> bool:
        """Return whether the pages of `keys` are all in memory, or fit in half of the budget."""
        if len(self._locations) == self.free_rows.used_count:
            return True
        locations = self._lookup_locations(np.unique(keys))
        on_disk = locations[locations < 0]
        block_count = np.count_nonzero(self.slots[locations[locations > 0]]) - (1 + on_disk).sum()
        available_bytes = self.budget_bytes * 7 // 8 - len(self._locations) * _INDEX_BYTES
        available_blocks = min(available_bytes // BLOCK_BYTES, len(self.pool.free_slots.stack))
        return len(on_disk) == 0 or bool(
            2 * block_count <= available_blocks
            and 2 * np.count_nonzero(locations) <= len(self.free_rows.stack)
        )

    def has_capacity(self, page_count: int, block_count: int) -> bool:
        """Return whether this many more pages and blocks fit in memory without eviction."""
        extra_bytes = page_count * (_ROW_BYTES + _INDEX_BYTES) + block_count * BLOCK_BYTES
        return (
            self.free_rows.free_count >= page_count
            and self.pool.free_slots.free_count >= block_count
            and self.memory_bytes + extra_bytes <= self.budget_bytes
        )

    def reserve_capacity(self, page_count: int, block_count: int) -> None:
        """Evict the least recently used pages until this many more pages and blocks fit.

        The pages of the last `fetch_rows` are never evicted. Raise `InputError` if evicting the
        others is not enough.
        """
        if self.has_capacity(page_count, block_count):
            return
        rows = np.flatnonzero((self._keys != 0) & (self._last_used < self._access_time))
        for row in rows[np.argsort(self._last_used[rows], kind="stable")]:
            key, evicted_count = int(self._keys[row]), np.count_nonzero(self.slots[row])
            self._spill.write_record(key, self.serialize_page(key))
            self._release_row(row)
            self._locations[key] = -1 - int(evicted_count)
            self._blocks_on_disk += int(evicted_count)
            if self.has_capacity(page_count, block_count):
                return
        raise InputError(
            f"map.memory_budget_bytes is {self.budget_bytes}, too little for a single view. "
            "Raise it or map.voxel_size_m, or lower map.max_depth_m."
        )

    def register_pages(self, keys: np.ndarray, rows: np.ndarray) -> None:
        """Add new pages to the index. Their `rows` were just allocated from `free_rows`."""
        self._keys[rows], self._last_used[rows] = keys, self._access_time
        for key, row in zip(keys.tolist(), rows.tolist(), strict=True):
            self._locations[key] = row
            self.submap_keys[key >> SUBMAP_SHIFT].add(key)

    def release_blocks(self, rows: np.ndarray, block_indices: np.ndarray) -> None:
        """Deallocate block `block_indices[i]` of page `rows[i]`, for each i."""
        self.pool.free_slots.release_indices(self.slots[rows, block_indices])
        self.slots[rows, block_indices] = 0
        self.floor_intersections[rows, block_indices] = 0

    def drop_page_if_empty(self, row: int) -> None:
        """Delete the page in `row` if it has no blocks and no free octants."""
        if not (self.slots[row].any() or self.free_octants[row].any()):
            key = int(self._keys[row])
            self._release_row(row)
            del self._locations[key]
            self.submap_keys[key >> SUBMAP_SHIFT].remove(key)

    def serialize_page(self, key: int) -> bytes:
        """Return the page `key` in the format of `encode_page`, without loading or evicting."""
        row = self._locations[key]
        if row < 0:
            return self._spill.read_record(key)
        slots = self.slots[row]
        return encode_page(self.entries[row : row + 1], *self.pool.read_blocks(slots[slots != 0]))

    def copy_pages(self, keys: Iterable[int], submap_id: int) -> None:
        """Copy the pages of `keys` into the submap `submap_id`."""
        for key in keys:
            record = self.serialize_page(key)
            self._access_time += 1
            self.reserve_capacity(1, len(record) // BLOCK_BYTES)
            copy_key = key + (submap_id - (key >> SUBMAP_SHIFT) << SUBMAP_SHIFT)
            self._load_page(copy_key, record)
            self.notify_listeners(np.array([copy_key]), np.ones((1, 64), bool))

    def notify_listeners(self, keys: np.ndarray, changed: np.ndarray) -> None:
        """Call `change_listeners` with the keys of the pages in or adjacent to changed blocks.

        `changed` is an (N, 64) mask of the blocks of the N pages in `keys`.
        """
        adjacent_keys = (keys[:, None] - CORNER_KEY_OFFSETS)[changed @ _BORDER_BLOCKS > 0]
        affected_keys = list(self._locations.keys() & adjacent_keys.tolist())
        for listener in self.change_listeners:
            listener(affected_keys)

    def _lookup_locations(self, keys: np.ndarray) -> np.ndarray:
        locations = map(self._locations.get, keys.ravel().tolist(), repeat(0))
        return np.fromiter(locations, np.int32, keys.size).reshape(keys.shape)

    def _load_page(self, key: int, record: bytes) -> None:
        entry, words, colors = decode_page(record)
        rows = self.free_rows.allocate_indices(1)
        self.entries[rows] = entry
        self.slots[rows[0], entry["slots"][0] != 0] = self.pool.add_blocks(words, colors)
        self.register_pages(np.array([key]), rows)

    def _release_row(self, row: int) -> None:
        self.pool.free_slots.release_indices(self.slots[row][self.slots[row] != 0])
        self.entries[row], self._keys[row] = self.entries[0], 0
        self.free_rows.release_indices(np.array([row]))
