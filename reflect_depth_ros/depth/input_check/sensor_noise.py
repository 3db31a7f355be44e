"""Tests for sensor noise, which separates a physical camera from a noise-free simulator."""

import cv2
import numpy as np

# The kernel of Immerkaer, "Fast Noise Variance Estimation" (1996), normalised so that white noise
# keeps its standard deviation.
_KERNEL = np.outer([1, -2, 1], [1, -2, 1]).astype(np.float32) / 6
_BLOCK_PX = 16  # 256 residuals give a block's mean to about 10%
_MIN_BLOCK_COUNT = 20  # valid blocks: fewer give no reliable first decile
_UNCLIPPED_LEVELS = 16, 240  # darker and brighter blocks lose their noise to clipping
_MIN_COLOR_RESIDUAL = 0.8  # grey levels: twice what noise-free renders reach in smooth blocks
_MAX_COLOR_RESIDUAL = 8.0  # grey levels: more is a synthetic texture
_MAX_COLOR_QUANTILE_RATIO = 1.5  # median over first decile: noise is uniform, and texture is not
_MIN_DEPTH_RESIDUAL_M = 0.00033  # rounding to millimetres alone gives up to 0.00025
_MAX_DEPTH_RESIDUAL_M = 0.1  # more is rounding error in the wrong units, or synthetic relief
_TILE_COUNT = 4  # along each image side
_MIN_FLICKER_FRACTION = 0.03  # of a tile's pixels, in each direction
_MIN_FLICKERING_TILE_FRACTION = 0.75  # a person who walks past covers fewer tiles


def has_color_noise(rgb: np.ndarray) -> bool:
    """Return whether even the smoothest blocks are noisy. JPEG compression usually hides that."""
    green = rgb[..., 1].astype(np.float32)
    low, high = _UNCLIPPED_LEVELS
    decile, median = _measure_residuals(green, (green > low) & (green < high))
    return (
        _MIN_COLOR_RESIDUAL < decile < _MAX_COLOR_RESIDUAL
        and median < _MAX_COLOR_QUANTILE_RATIO * decile
    )


def has_depth_noise(depth_m: np.ndarray) -> bool:
    """Return whether even the smoothest surfaces are rougher than millimetre rounding."""
    decile_m, _ = _measure_residuals(depth_m.astype(np.float32), depth_m > 0)
    return _MIN_DEPTH_RESIDUAL_M < decile_m < _MAX_DEPTH_RESIDUAL_M


def has_temporal_noise(before: np.ndarray, after: np.ndarray) -> bool:
    """Return whether pixels both rose and fell nearly everywhere in two images from one pose.

    A lighting change moves all pixels one way, and a moving object changes only some tiles.
    """
    is_valid = (before > 0) & (after > 0)
    valid, risen, fallen = (
        _compute_block_means(mask & is_valid, (_TILE_COUNT, _TILE_COUNT))
        for mask in (is_valid, after > before, after < before)
    )
    is_flickering = np.minimum(risen, fallen) > _MIN_FLICKER_FRACTION * valid
    return bool(is_flickering.sum() > _MIN_FLICKERING_TILE_FRACTION * (valid > 0.1).sum() > 0)


def _measure_residuals(image: np.ndarray, is_valid: np.ndarray) -> tuple[float, float]:
    """Return the first decile and the median of valid blocks' mean high-pass magnitude."""
    size = max(1, image.shape[1] // _BLOCK_PX), max(1, image.shape[0] // _BLOCK_PX)
    has_neighbours = cv2.erode(is_valid.view(np.uint8), np.ones(_KERNEL.shape, np.uint8))
    residuals = _compute_block_means(np.abs(cv2.filter2D(image, -1, _KERNEL)), size)
    residuals = residuals[_compute_block_means(1 - has_neighbours, size) == 0]
    if len(residuals) < _MIN_BLOCK_COUNT:
        return 0.0, 0.0
    decile, median = np.percentile(residuals, [10, 50])
    return float(decile), float(median)


def _compute_block_means(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return cv2.resize(image.astype(np.float32), size, interpolation=cv2.INTER_AREA)
