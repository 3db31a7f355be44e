"""Decodes Image and CompressedImage messages to arrays, for live topics and bags.

cv_bridge needs ROS and NumPy 1, ignores row padding and lacks NV12. Messages here are duck-typed.
"""

import re
import struct
from typing import Any

import cv2
import numpy as np

from ..errors import InputError
from ..image_io.bit_depth import BitDepthEstimator
from ..image_io.files import check_image_size, decode_depth_png, decode_rgb, decode_uint8
from ..image_io.rvl import decode_rvl
from .video.packet import describe_unsupported_codec, find_unsupported_codec, to_video_packet
from .zstd_transport import create_zstd_damage_error, unpack_zstd_image

# ROS names a Bayer pattern by its first row, and OpenCV by its second.
_BAYER_CONVERSIONS = {
    "bayer_rggb": cv2.COLOR_BayerBG2RGB,
    "bayer_bggr": cv2.COLOR_BayerRG2RGB,
    "bayer_gbrg": cv2.COLOR_BayerGR2RGB,
    "bayer_grbg": cv2.COLOR_BayerGB2RGB,
}
_LAYOUTS = {
    "rgb": (3, None),
    "bgr": (3, cv2.COLOR_BGR2RGB),
    "rgba": (4, cv2.COLOR_RGBA2RGB),
    "bgra": (4, cv2.COLOR_BGRA2RGB),
    "mono": (1, cv2.COLOR_GRAY2RGB),
    **{name: (1, conversion) for name, conversion in _BAYER_CONVERSIONS.items()},
}
# By encoding: sample type, samples per pixel, conversion to RGB.
_COLOR_ENCODINGS: dict[str, tuple[str, int, int | None]] = {
    **{f"{name}8": ("u1", *layout) for name, layout in _LAYOUTS.items()},
    **{f"{name}16": ("u2", *layout) for name, layout in _LAYOUTS.items()},
    "8UC1": ("u1", *_LAYOUTS["mono"]),
    "8UC3": ("u1", *_LAYOUTS["bgr"]),
    "8UC4": ("u1", *_LAYOUTS["bgra"]),
    **dict.fromkeys(("yuv422", "uyvy"), ("u1", 2, cv2.COLOR_YUV2RGB_UYVY)),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), ("u1", 2, cv2.COLOR_YUV2RGB_YUY2)),
}
_DEMOSAICED = re.compile("compressed (bgr|rgb|mono)")  # what the encoder converted a mosaic to
_SEMI_PLANAR_CONVERSIONS = {"nv12": cv2.COLOR_YUV2RGB_NV12, "nv21": cv2.COLOR_YUV2RGB_NV21}
_MIN_JPEG_PEAK = 72  # 14-bit data scaled as 16-bit peaks at 64, plus JPEG's ringing
_DEPTH_HEADER = struct.Struct("<4xff")  # compressedDepth's quantisation of inverse depth


def get_encoding(message: Any) -> str:
    """Return the encoding of the pixels, before any compression."""
    message = unpack_zstd_image(message)
    return message.format.partition(";")[0].strip() if _is_compressed(message) else message.encoding


def has_depth_encoding(message: Any) -> bool:
    """Return whether the encoding is 16UC1 or 32FC1."""
    return get_encoding(message) in ("16UC1", "32FC1")


def is_grayscale(message: Any) -> bool:
    """Return whether the message has no colour, as a Bayer image after JPEG transport."""
    message = unpack_zstd_image(message)
    return "mono" in (message.format if _is_compressed(message) else message.encoding)


def describe_compression_loss(message: Any, rgb: np.ndarray) -> str | None:
    """Return what image_transport's JPEG conversion removed from `rgb`, and the remedy."""
    if not _is_compressed(message) or "jpeg compressed" not in message.format:
        return None
    encoding = get_encoding(message)
    remedy = "Use the raw topic, or set the compressed format to png."
    if encoding.endswith("16") and rgb[::4, ::4].max() < _MIN_JPEG_PEAK:
        return (
            f"The {message.format!r} image is nearly black. If the sensor has 10 to 14 bits, JPEG "
            f"conversion discarded most of them. {remedy}"
        )
    if encoding.startswith("bayer") and is_grayscale(message):
        return f"The {message.format!r} image lost its colour in JPEG conversion. {remedy}"
    return None


def decode_color(message: Any, bit_depth: BitDepthEstimator | None = None) -> np.ndarray:
    """Return (H, W, 3) uint8 RGB, which may share the message's memory.

    `bit_depth` is the camera's estimator, for 16-bit encodings.
    """
    message = unpack_zstd_image(message)
    encoding = get_encoding(message)
    if has_depth_encoding(message):
        raise InputError(f"The image is {encoding}, which is depth. Give a colour or mono topic.")
    if _is_compressed(message):
        return _decompress_color(message, bit_depth)
    if encoding in _SEMI_PLANAR_CONVERSIONS:
        return cv2.cvtColor(_unpack_semi_planar(message), _SEMI_PLANAR_CONVERSIONS[encoding])
    if encoding not in _COLOR_ENCODINGS:
        raise InputError(
            f"The image encoding {encoding!r} is not supported. Set the camera to RGB, BGR (with "
            "or without alpha), mono, Bayer, YUV 4:2:2, NV12 or NV21."
        )
    sample_type, channel_count, conversion = _COLOR_ENCODINGS[encoding]
    if channel_count == 2 and message.width % 2:
        raise InputError(f"A {encoding} image needs an even width, not {message.width}.")
    pixels = _unpack_samples(message, sample_type, channel_count, message.height, message.step)
    if sample_type == "u2":
        pixels = (bit_depth or BitDepthEstimator()).convert_to_uint8(pixels)
    return np.ascontiguousarray(pixels) if conversion is None else cv2.cvtColor(pixels, conversion)


def decode_depth(message: Any, keep_saturated: bool = False) -> np.ndarray:
    """Return (H, W) float32 metres, 0 where unknown. Integers are millimetres (REP 118)."""
    message = unpack_zstd_image(message)
    encoding = get_encoding(message)
    if _is_compressed(message):
        depth = _decompress_depth(message)
    elif encoding in ("16UC1", "mono16", "32FC1"):
        sample_type = "f4" if encoding == "32FC1" else "u2"
        depth = _unpack_samples(message, sample_type, 1, message.height, message.step)[..., 0]
    else:
        raise InputError(f"The depth image is {encoding!r}. Give a 16UC1 or 32FC1 topic.")
    if depth.dtype == np.uint16:
        # RealSense and others mark "too far" with the largest value.
        return np.where((depth < 65535) | keep_saturated, depth, np.uint16(0)) / np.float32(1000)
    return np.where((depth > 0) & (depth < np.inf), depth, np.float32(0))


def decode_too_close(message: Any) -> np.ndarray | None:
    """Return an (H, W) bool mask of the -Inf pixels (REP 117), or None if there are none."""
    message = unpack_zstd_image(message)
    if _is_compressed(message) or message.encoding != "32FC1":
        return None
    too_close = _unpack_samples(message, "f4", 1, message.height, message.step)[..., 0] == -np.inf
    return too_close if too_close.any() else None


def decode_confidence(message: Any) -> np.ndarray:
    """Return (H, W) float32 confidence, clipped to [0, 1]."""
    message = unpack_zstd_image(message)
    if _is_compressed(message) or message.encoding != "32FC1":
        raise InputError(f"The confidence image is {get_encoding(message)!r}. Give it as 32FC1.")
    confidence = _unpack_samples(message, "f4", 1, message.height, message.step)[..., 0]
    return np.fmin(np.fmax(confidence, 0), 1)  # unlike clip, fmax turns NaN into 0


def _is_compressed(message: Any) -> bool:
    return hasattr(message, "format")


def _unpack_samples(
    message: Any, sample_type: str, channel_count: int, row_count: int, step: int
) -> np.ndarray:
    """Return (row_count, W, channel_count) samples in native byte order, without padding."""
    check_image_size(message.width, message.height, "The image")
    dtype = np.dtype((">" if message.is_bigendian else "<") + sample_type)
    data = np.frombuffer(message.data, np.uint8)
    pixel_bytes = channel_count * dtype.itemsize
    if step < message.width * pixel_bytes or len(data) < row_count * step:
        raise InputError(
            f"A {message.width}x{message.height} {message.encoding} image does not fit its step "
            f"of {message.step} and its {len(data)} bytes of data. Fix the camera's driver."
        )
    shape, strides = (row_count, message.width, channel_count), (step, pixel_bytes, dtype.itemsize)
    return np.ndarray(shape, dtype, data, strides=strides).astype(sample_type, copy=False)


def _unpack_semi_planar(message: Any) -> np.ndarray:
    """Return the H luma rows of an NV12 or NV21 image, followed by its H / 2 chroma rows."""
    if message.width % 2 or message.height % 2:
        raise InputError(
            f"An {message.encoding} image needs an even width and height, not "
            f"{message.width}x{message.height}."
        )
    step = message.step
    if len(message.data) == step * message.height and step * 2 == message.width * 3:
        step = message.width  # some drivers include the chroma in the step
    return _unpack_samples(message, "u1", 1, message.height * 3 // 2, step)


def _get_payload(message: Any) -> tuple[memoryview, str]:
    """Return a CompressedImage's data, and its name for error messages."""
    name = f"The {message.format!r} image"
    if codec := find_unsupported_codec(message):
        raise InputError(describe_unsupported_codec(name, codec))
    if message.format == "zstd":  # an intact one has been unpacked
        raise create_zstd_damage_error()
    if to_video_packet(message):
        raise InputError(f"{name} is video, which is supported only for a camera's colour.")
    return memoryview(message.data), name


def _decompress_color(message: Any, bit_depth: BitDepthEstimator | None) -> np.ndarray:
    data, name = _get_payload(message)
    pattern = get_encoding(message).rstrip("0123456789")
    if pattern in _BAYER_CONVERSIONS and not _DEMOSAICED.search(message.format):
        mosaic = decode_uint8(data, name, cv2.IMREAD_GRAYSCALE, bit_depth)
        return cv2.cvtColor(mosaic, _BAYER_CONVERSIONS[pattern])
    if "compressed rgb" in message.format:  # the encoder received RGB in place of BGR
        return decode_uint8(data, name, cv2.IMREAD_COLOR, bit_depth)
    return decode_rgb(data, name, bit_depth)


def _decompress_depth(message: Any) -> np.ndarray:
    data, name = _get_payload(message)
    if "compressedDepth" not in message.format:
        return decode_depth_png(data, name)
    decode_units = decode_rvl if "rvl" in message.format else decode_depth_png
    units = decode_units(data[_DEPTH_HEADER.size :], name)
    if get_encoding(message) != "32FC1":
        return units
    quantization_a, quantization_b = _DEPTH_HEADER.unpack_from(data)
    with np.errstate(all="ignore"):
        depth_m = np.float32(quantization_a) / (units.astype(np.float32) - quantization_b)
        return np.where(units > 0, depth_m, np.float32(0))
