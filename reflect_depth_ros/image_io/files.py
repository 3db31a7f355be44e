"""Reads and encodes image files and compressed payloads: colour, depth PNGs and the body mask.

A `name` parameter identifies the image in error messages.
"""

from io import BytesIO
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from ..errors import InputError
from ..storage.validation import check_file
from .bit_depth import BitDepthEstimator

MAX_SIDE_PX = 8192  # above 8K video; bounds the memory that a header can request
MAX_IMAGE_BYTES = 2**29  # an uncompressed 16-bit RGBA image of the maximum size
_JPEG_QUALITY = 95  # of 100: OpenCV's default
_FORMATS = "JPEG", "PNG", "BMP", "PPM", "TIFF", "WEBP", "GIF"  # others may run a subprocess
_DECODE_ERRORS = OSError, ValueError, SyntaxError


def check_image_size(width: int, height: int, name: object) -> None:
    """Raise `InputError` unless both sides are from 2 to `MAX_SIDE_PX` pixels."""
    if not (2 <= width <= MAX_SIDE_PX and 2 <= height <= MAX_SIDE_PX):
        raise InputError(
            f"{name} is {width}x{height}, and each side must be 2 to {MAX_SIDE_PX} pixels. "
            "Check the camera's settings."
        )


def check_image_header(data: bytes | memoryview, name: object) -> bytes | memoryview:
    """Return `data` if its header has a supported format and size. No pixel is decoded."""
    try:
        with Image.open(BytesIO(data), formats=_FORMATS) as header:
            size = header.size
    except Image.DecompressionBombError as error:
        raise InputError(
            f"{name} has a side of over {MAX_SIDE_PX} pixels. Downscale it."
        ) from error
    except _DECODE_ERRORS as error:
        raise _create_damage_error(name) from error
    check_image_size(*size, name)
    return data


def read_image_bytes(path: Path) -> bytes:
    """Return the encoded contents of an image file, after checking its header."""
    return bytes(check_image_header(check_file(path, MAX_IMAGE_BYTES).read_bytes(), path))


def decode_image(data: bytes | memoryview, name: object, flags: int) -> np.ndarray:
    """Check the header of `data`, and decode it with OpenCV's `IMREAD_*` `flags`."""
    # The EXIF orientation is ignored: a calibration describes the sensor's rows and columns.
    if flags != cv2.IMREAD_UNCHANGED:
        flags |= cv2.IMREAD_IGNORE_ORIENTATION
    pixels = cv2.imdecode(np.frombuffer(check_image_header(data, name), np.uint8), flags)
    if pixels is None:
        raise _create_damage_error(name)
    return pixels


def _create_damage_error(name: object) -> InputError:
    return InputError(f"{name} is damaged, or not an image. Use JPEG or PNG.")


def decode_uint8(
    data: bytes | memoryview, name: object, flags: int, bit_depth: BitDepthEstimator | None = None
) -> np.ndarray:
    """Decode an 8- or 16-bit image to uint8.

    `bit_depth` is the camera's estimator. Without it, the bit depth is inferred from this image
    alone.
    """
    pixels = decode_image(data, name, flags | cv2.IMREAD_ANYDEPTH)
    if pixels.dtype == np.uint16:
        return (bit_depth or BitDepthEstimator()).convert_to_uint8(pixels)
    if pixels.dtype != np.uint8:
        raise InputError(f"{name} has {pixels.dtype} samples. Use unsigned 8- or 16-bit images.")
    return pixels


def decode_rgb(
    data: bytes | memoryview, name: object, bit_depth: BitDepthEstimator | None = None
) -> np.ndarray:
    """Decode an image to (H, W, 3) uint8 RGB."""
    return cv2.cvtColor(decode_uint8(data, name, cv2.IMREAD_COLOR, bit_depth), cv2.COLOR_BGR2RGB)


def read_rgb(path: Path, bit_depth: BitDepthEstimator | None = None) -> np.ndarray:
    """Read an image file as (H, W, 3) uint8 RGB."""
    return decode_rgb(read_image_bytes(path), path, bit_depth)


def encode_jpeg(rgb: np.ndarray) -> bytes:
    """Encode (H, W, 3) uint8 `rgb` as JPEG."""
    bgr = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1].tobytes()


def encode_png(pixels: np.ndarray) -> bytes:
    """Encode a single-channel uint8 or uint16 image."""
    return cv2.imencode(".png", pixels)[1].tobytes()


def read_mask(path: Path | str) -> np.ndarray:
    """Read a body mask as (H, W) bool: True where a pixel is neither black nor transparent."""
    path = Path(path).expanduser()
    try:
        with Image.open(BytesIO(read_image_bytes(path)), formats=_FORMATS) as image:
            gray, alpha = np.moveaxis(np.asarray(image.convert("RGBA").convert("LA")), -1, 0)
    except _DECODE_ERRORS as error:
        raise InputError(f"input.mask: cannot read {path} ({error}). Give a PNG file.") from error
    # Half of the brightest value, so that masks of 0 and 1 work like those of 0 and 255.
    usable = (gray > gray.max() / 2) & (alpha > 127)
    if not usable.any():
        raise InputError(f"{path} masks every pixel. Paint the robot black and the rest white.")
    return usable


def decode_depth_png(data: bytes | memoryview, name: object) -> np.ndarray:
    """Decode a depth PNG to (H, W) uint16, in the file's own units."""
    units = decode_image(data, name, cv2.IMREAD_UNCHANGED)
    if units.dtype != np.uint16 or units.ndim != 2:
        raise InputError(f"{name} is not depth: expected a 16-bit PNG with one channel.")
    return units


def read_depth_png(path: Path, units_per_m: float = 1000.0) -> np.ndarray:
    """Read a depth PNG as (H, W) float32 metres, 0 where unknown."""
    return decode_depth_png(read_image_bytes(path), path) / np.float32(units_per_m)


def encode_depth_png(depth_m: np.ndarray, units_per_m: float = 1000.0) -> bytes:
    """Encode `depth_m` as a 16-bit PNG.

    Depth beyond the range of 16 bits becomes 0 (unknown). Clipping it would create a false, nearer
    surface.
    """
    units = np.rint(depth_m * units_per_m)
    units = np.where((units > 0) & (units <= 65535), units, 0).astype(np.uint16)
    return encode_png(units)


def write_depth_png(path: Path, depth_m: np.ndarray, units_per_m: float = 1000.0) -> None:
    """Write the result of `encode_depth_png` to `path`."""
    path.write_bytes(encode_depth_png(depth_m, units_per_m))
