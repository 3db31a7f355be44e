"""Converts the layer's scores to the published labels and confidence."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit, logit

from ..semantic_classes import EMPTY, SemanticClass

MIN_OCCUPANCY = 0.5  # a completed voxel with a lower calibrated probability is not published
# Of the non-empty scores. It is below what hysteresis leaves to one of two competing classes, so
# that such a label does not flicker.
MIN_CLASS_FRACTION = 0.4
_FALLBACK_CLASS = "object"
_STRUCTURE_CLASSES = ("ceiling", "floor", "wall")  # never replaced by `_FALLBACK_CLASS`
# Platt scaling, fitted to what a depth sensor measured later (docs/benchmarks.md). In the floor's
# layer that does not depend on the score, so the probability is a constant.
_LOGIT_SCALE, _LOGIT_OFFSET = 1.15, -1.5
_FLOOR_OCCUPANCY = 0.9


def calibrate_occupancy(scores: np.ndarray, is_floor_layer: np.ndarray) -> np.ndarray:
    """Return the probability that each unobserved voxel is occupied, from (N, K) uint8 `scores`."""
    by_empty_score = expit(_LOGIT_SCALE * logit(1 - np.arange(256) / 255) + _LOGIT_OFFSET)
    return np.where(is_floor_layer, _FLOOR_OCCUPANCY, by_empty_score[scores[:, EMPTY]])


def replace_unsupported_labels(
    scores: np.ndarray, labels: np.ndarray, classes: Sequence[SemanticClass]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels to publish, and the fraction of the non-empty `scores` that each had.

    A label below `MIN_CLASS_FRACTION` becomes `object`, if `classes` has that class.
    """
    totals = np.maximum(255 - scores[:, EMPTY], 1)
    fractions = np.minimum(scores[np.arange(len(scores)), labels] / totals, 1)
    names = [entry.name for entry in classes]
    if _FALLBACK_CLASS not in names:
        return labels.copy(), fractions
    is_replaced = (fractions < MIN_CLASS_FRACTION) & ~np.isin(names, _STRUCTURE_CLASSES)[labels]
    return np.where(is_replaced, np.uint8(names.index(_FALLBACK_CLASS)), labels), fractions
