"""Detect a colour or depth image that has no usable content."""

import cv2
import numpy as np

from ...faults import Fault, FaultCode

DARK = Fault(
    FaultCode.IMAGE_DARK,
    "The image is dark. Turn on a light, uncover the lens or increase the exposure.",
)
BLANK = Fault(
    FaultCode.IMAGE_BLANK,
    "The image is blank. Uncover the lens, or move away from the object that fills the view.",
)
INVALID_DEPTH = Fault(
    FaultCode.DEPTH_INVALID,
    "The depth image is nearly all invalid. Uncover the camera, and check its range.",
)
_IMAGE_WIDTH_PX = 320  # the default of `depth.width_px`, for which the thresholds are tuned
_MIN_VALID_FRACTION = 0.02  # of a depth image
_MAX_DARK_LEVEL = 16  # of 255: a block with at most this mean is dark
_MIN_LIT_FRACTION = 0.05  # of the usable blocks
_MAX_BLANK_CONTRAST = 1  # grey levels between a block and the mean of its neighbourhood
_MIN_TEXTURED_FRACTION = 0.01  # of the usable blocks


def find_depth_fault(depth_m: np.ndarray) -> Fault | None:
    """Return `INVALID_DEPTH` if nearly all of `depth_m` is unknown."""
    return INVALID_DEPTH if np.mean(depth_m[::8, ::8] > 0) < _MIN_VALID_FRACTION else None


def find_image_fault(rgb: np.ndarray, mask: np.ndarray | None = None) -> Fault | None:
    """Return `DARK` or `BLANK` for an unrectified image. `mask` may have any resolution."""
    size = _IMAGE_WIDTH_PX, max(8, round(_IMAGE_WIDTH_PX * rgb.shape[0] / rgb.shape[1]))
    gray = cv2.resize(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), size, interpolation=cv2.INTER_AREA)
    if mask is None:
        return find_gray_image_fault(gray, np.ones(gray.shape, bool))
    usable = cv2.resize(mask.view(np.uint8), size, interpolation=cv2.INTER_NEAREST)
    return find_gray_image_fault(gray, usable.view(bool))


def find_gray_image_fault(gray: np.ndarray, usable: np.ndarray) -> Fault | None:
    """Return `DARK` or `BLANK` from the means of 8x8 blocks, which suppress sensor noise."""
    block_means = cv2.blur(gray, (8, 8))[4::8, 4::8]
    is_usable = usable[4::8, 4::8]
    if np.mean(block_means[is_usable] > _MAX_DARK_LEVEL) < _MIN_LIT_FRACTION:
        return DARK
    contrast = cv2.absdiff(block_means, cv2.blur(block_means, (3, 3)))
    textured_fraction = np.mean(contrast[is_usable] > _MAX_BLANK_CONTRAST)
    return BLANK if textured_fraction < _MIN_TEXTURED_FRACTION else None
