"""Propagation of depth to the frames between two predictions, and detection of scene changes."""

from dataclasses import replace

import cv2
import numpy as np

from ..geometry import DepthFrame
from ..geometry.transforms import invert_transform, to_twist
from ..geometry.warping import reproject_pixels

_DOWNSAMPLING_FACTOR = 4  # of the compared images; averaging also reduces their noise
_MIN_CHANGE_LEVELS = 10  # of 255: a smaller difference in a colour channel is ignored
_MAX_STEP = 0.08  # metres or radians; propagation is accurate only for small motion


def is_small_motion(T_previous_cam: np.ndarray) -> bool:
    """Return whether depth may be propagated over this motion."""
    return bool(np.abs(to_twist(T_previous_cam)).max() <= _MAX_STEP)


def propagate_depth(previous: DepthFrame, T_odom_cam: np.ndarray) -> DepthFrame:
    """Return `previous` warped to the nearby pose `T_odom_cam`, with `fresh` set to False.

    Pixels that have entered the view repeat the depth at the border, with zero confidence.
    """
    assert previous.confidence is not None
    # The motion is small, so each pixel's previous depth approximates its new depth.
    T_previous_cam = invert_transform(previous.T_odom_cam) @ T_odom_cam
    u, v, z = reproject_pixels(previous.camera, T_previous_cam, previous.depth_m)
    source_m = cv2.remap(previous.depth_m, u, v, cv2.INTER_NEAREST, None, cv2.BORDER_REPLICATE)
    is_known = np.minimum(source_m, previous.depth_m) > 0
    depth_m = np.maximum(source_m + previous.depth_m - z, 0) * is_known
    confidence = cv2.remap(previous.confidence, u, v, cv2.INTER_NEAREST) * (depth_m > 0)
    return replace(
        previous,
        T_odom_cam=T_odom_cam,
        depth_m=depth_m,
        confidence=confidence,
        fresh=False,
        classes=None,
    )


def measure_changed_fraction(previous: DepthFrame, current: DepthFrame) -> float:
    """Return the fraction of `current.rgb` that `previous`, warped by the poses, does not match."""
    assert previous.rgb is not None and current.rgb is not None
    camera = current.camera
    size = (camera.width // _DOWNSAMPLING_FACTOR, camera.height // _DOWNSAMPLING_FACTOR)
    source, actual = (
        cv2.resize(rgb, size, interpolation=cv2.INTER_AREA) for rgb in (previous.rgb, current.rgb)
    )
    T_previous_cam = invert_transform(previous.T_odom_cam) @ current.T_odom_cam
    depth_m = cv2.resize(previous.depth_m, size)
    u, v, _ = reproject_pixels(camera.with_size(*size), T_previous_cam, depth_m)
    # Pixels that have entered the view keep their own colour, and so count as unchanged.
    expected = cv2.remap(source, u, v, cv2.INTER_LINEAR, actual.copy(), cv2.BORDER_TRANSPARENT)
    # Comparing with the range of a 3x3 neighbourhood tolerates one pixel of pose error.
    kernel = np.ones((3, 3), np.uint8)
    brighter = cv2.subtract(actual, cv2.dilate(expected, kernel))
    darker = cv2.subtract(cv2.erode(expected, kernel), actual)
    return float(np.mean(cv2.max(brighter, darker) > _MIN_CHANGE_LEVELS))
