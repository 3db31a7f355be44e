"""Serialisation of a page, for map files and for paging to disk."""

import numpy as np

from .layout import BLOCK_BYTES, PAGE_ENTRY

MAX_RECORD_BYTES = PAGE_ENTRY.itemsize + 64 * BLOCK_BYTES


def encode_page(entry: np.ndarray, words: np.ndarray, colors: np.ndarray) -> bytes:
    """Concatenate the page's `entry` and the `words` and `colors` of its allocated blocks.

    In the result, the entry's slots are 1 for an allocated block and otherwise 0.
    """
    entry = entry.copy()
    entry["slots"] = entry["slots"] != 0
    return entry.tobytes() + words.tobytes() + colors.tobytes()


def decode_page(record: bytes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Invert `encode_page`. Raise ValueError if the length of `record` contradicts its entry."""
    entry = np.frombuffer(record, PAGE_ENTRY, 1)
    slab_count = 8 * np.count_nonzero(entry["slots"])
    words = np.frombuffer(record, "<i4", slab_count * 64, entry.nbytes).reshape(slab_count, 64)
    colors = np.frombuffer(record, np.uint8, offset=entry.nbytes + words.nbytes)
    return entry, words, colors.reshape(slab_count, 192)
