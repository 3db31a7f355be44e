"""The tiles of the ground layer: in memory up to a limit, and compressed on disk beyond it."""

import zlib
from collections import OrderedDict, defaultdict

import numpy as np

from ...storage.spill_database import SpillDatabase
from ..voxels.layout import PAGE, SUBMAP_SHIFT
from .evidence import CHANNEL_COUNT

TILE_SHAPE = PAGE, PAGE, CHANNEL_COUNT  # y, x, channel
TILE_RECORD_BYTES = 2 * PAGE * PAGE * CHANNEL_COUNT
_MAX_RESIDENT_COUNT = 128  # 6 MB, and over twice the tiles of one view at the default resolution


class GroundTiles:
    """Float32 tiles by page key, with a page z of 0."""

    def __init__(self) -> None:
        self.submap_keys: defaultdict[int, set[int]] = defaultdict(set)
        self._resident: OrderedDict[int, np.ndarray] = OrderedDict()  # least recently written first
        self._spill = SpillDatabase()

    def __contains__(self, key: int) -> bool:
        return key in self.submap_keys.get(key >> SUBMAP_SHIFT, ())

    def read_tile(self, key: int) -> np.ndarray:
        """Return an existing tile, for reading only."""
        if key in self._resident:
            return self._resident[key]
        return decode_tile(zlib.decompress(self._spill.read_record(key)))

    def write_tile(self, key: int, tile: np.ndarray) -> None:
        """Store `tile`, which the caller must not modify afterwards."""
        self.submap_keys[key >> SUBMAP_SHIFT].add(key)
        self._resident[key] = tile
        self._resident.move_to_end(key)

    def evict_tiles(self, kept_count: int = 0) -> None:
        """Move the oldest tiles to disk, and keep at least the newest `kept_count`."""
        while len(self._resident) > max(_MAX_RESIDENT_COUNT, kept_count):
            key, tile = next(iter(self._resident.items()))
            self._spill.write_record(key, zlib.compress(encode_tile(tile), 1))
            del self._resident[key]

    def remove_submap(self, submap_id: int) -> set[int]:
        """Delete the tiles of a submap, and return their keys."""
        keys = self.submap_keys.pop(submap_id, set())
        for key in keys:
            self._resident.pop(key, None)
            self._spill.delete_record(key)
        return keys


def encode_tile(tile: np.ndarray) -> bytes:
    """Return `tile` as little-endian float16."""
    return tile.astype("<f2").tobytes()


def decode_tile(record: bytes) -> np.ndarray:
    """Invert `encode_tile`. Raise `ValueError` if `record` is not a tile."""
    tile = np.frombuffer(record, "<f2").reshape(TILE_SHAPE).astype(np.float32)
    if not np.isfinite(tile).all():
        raise ValueError("a ground tile has values that are not finite")
    return tile
