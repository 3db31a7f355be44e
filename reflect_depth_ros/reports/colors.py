"""Colour maps for depth and confidence. Black means unknown, and occurs in neither map."""

import cv2
import numpy as np


def colorize_depth(depth_m: np.ndarray, max_m: float) -> np.ndarray:
    """Return an (H, W, 3) RGB image, from red at 0 m to blue at `max_m` and beyond."""
    is_known = np.isfinite(depth_m) & (depth_m > 0)
    # Exclude both ends of the Turbo colour map, which are nearly black.
    rgb = _apply_colormap(0.93 - 0.86 * np.minimum(depth_m / max_m, 1), cv2.COLORMAP_TURBO)
    rgb[~is_known] = 0
    return rgb


def colorize_confidence(confidence: np.ndarray) -> np.ndarray:
    """Return an (H, W, 3) RGB image, from purple at 0 to yellow at 1."""
    return _apply_colormap(confidence, cv2.COLORMAP_VIRIDIS)


def _apply_colormap(values: np.ndarray, colormap: int) -> np.ndarray:
    levels = (np.clip(np.nan_to_num(values), 0, 1) * 255).astype(np.uint8)
    return cv2.cvtColor(cv2.applyColorMap(levels, colormap), cv2.COLOR_BGR2RGB)
