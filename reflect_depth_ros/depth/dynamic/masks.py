"""Masks of dynamic pixels, from a network's person output and from the user's detector."""

from dataclasses import replace

import cv2
import numpy as np

from ...geometry import DepthFrame
from ...inference import Prediction

# Hysteresis on the person logit: a region needs one pixel above the first value.
_PERSON_SEED_LOGIT = 1.7  # a probability of 0.85
_PERSON_EXTENT_LOGIT = -0.85  # 0.3
_MARGIN_FRACTION = 0.03  # of the image's width: a network blurs depth this far across an edge


def segment_people(prediction: Prediction, size: tuple[int, int]) -> np.ndarray | None:
    """Return the mask of people at `size`, or None if there are none or the model cannot tell."""
    logits = prediction.extras.get("person")
    if logits is None or logits.max() < _PERSON_SEED_LOGIT:
        return None
    resized = cv2.resize(logits[0], size)
    mask = select_regions(resized > _PERSON_EXTENT_LOGIT, resized > _PERSON_SEED_LOGIT)
    return mask if mask.any() else None


def select_regions(candidates: np.ndarray, seeds: np.ndarray, min_count: int = 1) -> np.ndarray:
    """Return the connected regions of `candidates` that contain at least `min_count` `seeds`."""
    count, regions = cv2.connectedComponents(candidates.view(np.uint8))
    is_selected = np.bincount(regions[seeds], minlength=count) >= min_count
    return is_selected[regions] & candidates


def merge_masks(*masks: np.ndarray | None) -> np.ndarray | None:
    """Return the union of `masks`, which have one size, or None if it is empty."""
    nonempty_masks = [mask for mask in masks if mask is not None and mask.any()]
    return np.logical_or.reduce(nonempty_masks) if nonempty_masks else None


def resize_mask(mask: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Return `mask` at `size`, a width and a height."""
    return cv2.resize(mask.view(np.uint8), size, interpolation=cv2.INTER_NEAREST_EXACT).view(bool)


def add_margin(mask: np.ndarray) -> np.ndarray:
    """Return `mask`, dilated to include the pixels whose depth mixes object and background."""
    side_px = 2 * round(_MARGIN_FRACTION * mask.shape[1]) + 1
    return cv2.dilate(mask.view(np.uint8), np.ones((side_px, side_px), np.uint8)).view(bool)


def remove_dynamic_pixels(depth: DepthFrame) -> DepthFrame:
    """Return `depth` with unknown depth on its `dynamic_mask` and a margin around it."""
    if depth.dynamic_mask is None:
        return depth
    return replace(depth, depth_m=depth.depth_m * ~add_margin(depth.dynamic_mask))
