"""Decodes a detector's segmentation mask."""

from typing import Any

import cv2
import numpy as np

from ..errors import InputError
from .image_decoding import decode_color, decode_depth, get_encoding

_MIN_PROBABILITY = 0.5
_MIN_JPEG_LEVEL = 128  # JPEG adds small values around each edge


def decode_mask(message: Any) -> np.ndarray:
    """Return an (H, W) bool mask: nonzero integers, or probabilities above one half."""
    encoding = get_encoding(message)
    if encoding == "32FC1":
        return decode_depth(message) > _MIN_PROBABILITY
    if encoding in ("16UC1", "mono16"):
        return decode_depth(message, keep_saturated=True) > 0
    try:
        rgb = decode_color(message)
    except InputError as error:
        raise InputError(f"Publish it as mono8, 16UC1 or 32FC1. {error}") from error
    is_jpeg = hasattr(message, "format") and bytes(message.data[:2]) == b"\xff\xd8"
    levels = cv2.max(cv2.max(rgb[..., 0], rgb[..., 1]), rgb[..., 2])
    return levels >= (_MIN_JPEG_LEVEL if is_jpeg else 1)
