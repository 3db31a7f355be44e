"""Decodes RVL, the run-length and variable-length depth codec of `compressedDepth`.

The format is from Wilson, "Fast Lossless Depth Image Compression" (2017). A stream is a sequence of
integers, each in 4-bit groups: 3 bits of the value, lowest first, and a high bit if more follow.
They form runs: the count of zero pixels, the count of nonzero pixels, and for each of the latter
its zigzag-coded difference from the previous nonzero pixel.
"""

import struct

import numpy as np

from ..errors import InputError
from .files import check_image_size

_HEADER = struct.Struct("<II")  # width, height
_MAX_BYTES_PER_PIXEL = 4  # the worst case is 3, plus the run lengths
_MAX_NIBBLE_COUNT = 9  # of one integer: the longest run has 2**26 pixels


def decode_rvl(data: bytes | memoryview, name: object) -> np.ndarray:
    """Decode the width, height and RVL stream in `data` to (H, W) uint16."""
    damage_error = InputError(f"{name} is damaged. Check its publisher, or use the raw topic.")
    if len(data) < _HEADER.size + 4:
        raise damage_error
    width, height = _HEADER.unpack_from(data)
    check_image_size(width, height, name)
    pixel_count = width * height
    stream = data[_HEADER.size : _HEADER.size + _MAX_BYTES_PER_PIXEL * pixel_count]
    integers = _decode_integers(stream)
    run_indices = _find_runs(integers, pixel_count)
    if run_indices is None:
        raise damage_error
    count_indices = np.add.outer(run_indices, (0, 1)).ravel()
    counts = integers[count_indices]
    zigzags = np.delete(integers[: count_indices[-1] + 1 + counts[-1]], count_indices)
    is_nonzero = np.repeat(np.tile((False, True), len(run_indices)), counts)
    pixels = np.zeros(pixel_count, np.uint16)
    pixels[is_nonzero] = np.cumsum((zigzags >> 1) ^ -(zigzags & 1), dtype=np.uint16)
    return pixels.reshape(height, width)


def _decode_integers(stream: bytes | memoryview) -> np.ndarray:
    """Return the int32 values in `stream`, up to the first one that is too long to be valid."""
    # Nibbles fill little-endian 32-bit words from the most significant end.
    packed = np.frombuffer(stream, "<u4", len(stream) // 4).byteswap().view(np.uint8)
    nibbles = np.stack([packed >> 4, packed & 15], axis=1).ravel()
    last_indices = np.flatnonzero(nibbles < 8)
    lengths = np.diff(last_indices, prepend=-1)
    if (too_long := np.flatnonzero(lengths > _MAX_NIBBLE_COUNT)).size:
        last_indices, lengths = last_indices[: too_long[0]], lengths[: too_long[0]]
    integers = nibbles[last_indices].astype(np.int32)
    unfinished = np.flatnonzero(lengths > 1)
    for offset in range(1, _MAX_NIBBLE_COUNT):
        lower_bits = nibbles[last_indices[unfinished] - offset] & 7
        integers[unfinished] = integers[unfinished] << 3 | lower_bits
        unfinished = unfinished[lengths[unfinished] > offset + 1]
    return integers


def _find_runs(integers: np.ndarray, pixel_count: int) -> list[int] | None:
    """Return the index of each run in `integers`, or None unless they sum to `pixel_count`."""
    values, index, run_indices = integers.data, 0, []
    while pixel_count > 0 and index + 1 < len(values):
        run_indices.append(index)
        pixel_count -= values[index] + values[index + 1]
        index += 2 + values[index + 1]
    return run_indices if pixel_count == 0 and index <= len(values) else None
