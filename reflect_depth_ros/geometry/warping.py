"""Projection of depth into another view, and image sampling."""

import cv2
import numpy as np

from . import Camera

_MIN_DEPTH_M = 1e-3  # avoids division by zero for points at or behind the camera plane


def reproject_pixels(
    camera: Camera, T_other_cam: np.ndarray, depth_m: np.ndarray
) -> list[np.ndarray]:
    """Return three (H, W) arrays: the column, row and depth of each pixel in the other view."""
    projection = (camera.K @ T_other_cam[:3]).astype(np.float32)
    x, y = camera.rays()[0, :, 0], camera.rays()[:, :1, 1]
    u, v, z = ((row[0] * x + (row[1] * y + row[2])) * depth_m + row[3] for row in projection)
    z = np.maximum(z, _MIN_DEPTH_M, out=z)
    return [u / z, v / z, z]


def sample_bilinear(image: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Interpolate `image` at (N, 2) or (N, M, 2) `pixels`, replicating its border."""
    if not len(pixels):
        return np.empty(pixels.shape[:-1] + image.shape[2:], image.dtype)
    table = pixels.astype(np.float32).reshape(len(pixels), -1, 2)
    values = cv2.remap(
        image, table[..., 0], table[..., 1], cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE
    )
    return values.reshape(pixels.shape[:-1] + image.shape[2:])


def is_in_image(camera: Camera, pixels: np.ndarray, margin_px: float = 0.0) -> np.ndarray:
    """Return whether each of the (..., 2) `pixels` is at least `margin_px` inside the image."""
    u, v = pixels[..., 0], pixels[..., 1]
    right, bottom = camera.width - 1 - margin_px, camera.height - 1 - margin_px
    return (u >= margin_px) & (v >= margin_px) & (u <= right) & (v <= bottom)
