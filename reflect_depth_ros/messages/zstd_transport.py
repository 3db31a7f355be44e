"""Unpacks the CompressedImage messages of `zstd_image_transport`.

Their data is the fields of the Image, followed by its compressed pixels. Despite the name, the
released plugin compresses with gzip. Zstandard is accepted too.
"""

import struct
import zlib
from functools import partial
from typing import Any

import zstandard

from ..errors import InputError
from ..image_io.files import MAX_IMAGE_BYTES
from .lazy_image import LazyImage

_HEADER = struct.Struct("<II?II")  # height, width, is_bigendian, step, length of the encoding
_MAX_ENCODING_LENGTH = 64
_GZIP_OR_ZLIB_WINDOW_BITS = 32 + zlib.MAX_WBITS
_MAX_ROW_PADDING_BYTES = 4096
_MAX_PIXEL_BYTES = 8  # 16-bit RGBA


def unpack_zstd_image(message: Any) -> Any:
    """Return the Image in a `zstd` message. Any other message, or a damaged one, is unchanged."""
    if getattr(message, "format", None) != "zstd" or len(message.data) < _HEADER.size:
        return message
    data = memoryview(message.data)
    height, width, is_bigendian, step, encoding_length = _HEADER.unpack_from(data)
    max_step = width * _MAX_PIXEL_BYTES + _MAX_ROW_PADDING_BYTES
    if encoding_length > _MAX_ENCODING_LENGTH or step > max_step:
        return message
    payload_start = _HEADER.size + encoding_length
    encoding = bytes(data[_HEADER.size : payload_start]).decode(errors="replace")
    # The factor of 2 covers the chroma rows of NV12 and NV21.
    max_bytes = min(2 * height * step, MAX_IMAGE_BYTES)
    load_data = partial(_decompress_pixels, data[payload_start:], max_bytes)
    return LazyImage(message.header, height, width, encoding, step, load_data, is_bigendian)


def create_zstd_damage_error() -> InputError:
    """Return the error for a `zstd` message that cannot be unpacked."""
    return InputError("The 'zstd' image is damaged. Check its publisher, or use the raw topic.")


def _decompress_pixels(payload: memoryview, max_bytes: int) -> bytes:
    try:
        if payload[:4] == zstandard.FRAME_HEADER:
            return zstandard.ZstdDecompressor().stream_reader(payload).read(max_bytes)
        decompressor = zlib.decompressobj(_GZIP_OR_ZLIB_WINDOW_BITS)
        pixels = decompressor.decompress(payload, max_bytes + 1)  # 0 would mean no limit
    except (zlib.error, zstandard.ZstdError) as error:
        raise create_zstd_damage_error() from error
    if not decompressor.eof:  # the checksum was not reached
        raise create_zstd_damage_error()
    return pixels
