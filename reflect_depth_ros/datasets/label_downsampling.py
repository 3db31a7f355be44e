"""Reduces a volume of class labels to a coarser grid."""

import numpy as np

from ..semantic_classes import IGNORED

_MAX_VACANT_FRACTION = 0.95  # of a block's voxels, as in SATNet


def downsample_labels(labels: np.ndarray, factor: int, class_count: int) -> np.ndarray:
    """Return one label for each cube of side `factor`, by SATNet's rule.

    It is the most frequent object class, unless over 95% of the cube is empty (0) or `IGNORED`;
    then it is the more frequent of those two.
    """
    counts = count_values_per_block(np.minimum(labels, class_count), factor, class_count + 1)
    object_counts = counts[..., 1:-1]
    vacant_labels = np.where(counts[..., -1] > counts[..., 0], IGNORED, 0)
    is_vacant = counts[..., 0] + counts[..., -1] > _MAX_VACANT_FRACTION * factor**3
    return np.where(is_vacant, vacant_labels, 1 + object_counts.argmax(axis=3)).astype(np.uint8)


def count_values_per_block(values: np.ndarray, factor: int, value_count: int) -> np.ndarray:
    """Return the (X, Z, Y, value_count) histogram of `values` in each cube of side `factor`."""
    nx, nz, ny = (side // factor for side in values.shape)
    x, z, y = np.ix_(*(np.arange(side, dtype=np.int32) // factor for side in values.shape))
    keys = ((x * nz + z) * ny + y) * value_count + values
    return np.bincount(keys.ravel(), minlength=nx * nz * ny * value_count).reshape(
        nx, nz, ny, value_count
    )
