"""An LRU store of voxel tiles: in memory up to a budget, and compressed on disk beyond it."""

import math
import zlib
from collections import OrderedDict

import numpy as np

from ..storage.spill_database import SpillDatabase

TILE_COLUMNS = 20  # voxel columns along each side of a tile; part of the map file format


class TileStore:
    """Stores (TILE_COLUMNS, height, TILE_COLUMNS, channel_count) uint8 arrays by integer ID."""

    def __init__(self, height: int, channel_count: int, budget_bytes: int) -> None:
        self.shape = TILE_COLUMNS, height, TILE_COLUMNS, channel_count
        self.tile_bytes = math.prod(self.shape)
        self._capacity = max(1, budget_bytes // self.tile_bytes)
        self._resident: OrderedDict[int, np.ndarray] = OrderedDict()  # least recently used first
        self._spill = SpillDatabase()
        self._last_id = 0

    @property
    def memory_bytes(self) -> int:
        """The size of the tiles that are in memory."""
        return len(self._resident) * self.tile_bytes

    def add_tile(self, tile: np.ndarray | None = None) -> int:
        """Store `tile`, or a tile of zeros, and return its ID."""
        self._evict_if_full()
        self._last_id += 1
        self._resident[self._last_id] = np.zeros(self.shape, np.uint8) if tile is None else tile
        return self._last_id

    def edit_tile(self, tile_id: int) -> np.ndarray:
        """Return a writable tile. It may be evicted by the next `add_tile` or `edit_tile`."""
        if tile_id in self._resident:
            self._resident.move_to_end(tile_id)
        else:
            self._evict_if_full()
            self._resident[tile_id] = self.read_tile(tile_id).copy()
        return self._resident[tile_id]

    def read_tile(self, tile_id: int) -> np.ndarray:
        """Return a tile for reading only, without changing the LRU order."""
        if tile_id in self._resident:
            return self._resident[tile_id]
        content = zlib.decompress(self._spill.read_record(tile_id))
        return np.frombuffer(content, np.uint8).reshape(self.shape)

    def remove_tile(self, tile_id: int) -> None:
        """Delete a tile from memory and from disk."""
        self._spill.delete_record(tile_id)
        self._resident.pop(tile_id, None)

    def _evict_if_full(self) -> None:
        if len(self._resident) >= self._capacity:
            oldest_id = next(iter(self._resident))
            self._spill.write_record(oldest_id, zlib.compress(self._resident[oldest_id].data, 1))
            del self._resident[oldest_id]
