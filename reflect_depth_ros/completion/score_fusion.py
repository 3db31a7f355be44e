"""Fuses predictions into the layer, as an exponential moving average with label hysteresis."""

from functools import lru_cache

import cv2
import numpy as np
import warp as wp

from ..compute.kernel_launcher import KernelLauncher
from ..compute.warp_types import Bytes3, Bytes4, Floats3, Floats4
from ..mapping import CellState
from ..semantic_classes import EMPTY
from .input_builder import Observation
from .semantic_layer import SemanticLayer

wp.set_module_options({"enable_backward": False})

_UPDATE_RATE = 0.35  # weight of one prediction in the moving average
_HYSTERESIS = 0.12 * 255  # score margin, out of 255, to change a label; it prevents flicker
# Within this distance of the grid's sides the network lacks context, so the update rate decreases
# linearly.
_BORDER_VOXELS = 8
# Reserved score of the empty class. Predictions stop at 254, and only a measurement replaces it.
_MEASURED_FREE = 255
_FREE = CellState.FREE.value
_SURFACE = CellState.SURFACE.value


class ScoreFusion:
    """Launches the kernel that fuses one prediction into a layer."""

    def __init__(self) -> None:
        self._fuse_scores = KernelLauncher(_fuse_scores)

    def __call__(
        self,
        layer: SemanticLayer,
        observation: Observation,
        scores: np.ndarray,
        in_frustum: np.ndarray,
    ) -> None:
        """Fuse the (classes, X, Z, Y) probabilities `scores` into `layer`.

        Only voxels with evidence are updated: those `in_frustum`, including occluded ones, and
        those in or next to a column with a measurement.
        """
        is_measured = cv2.dilate(observation.cells.max(axis=1), np.ones((3, 3), np.uint8)) > 0
        update_rates = (in_frustum | is_measured[:, None]) * _compute_update_rates(
            *is_measured.shape
        )[:, None]
        for view, (xs, zs, ys) in layer.iter_tile_views(
            observation.submap_floor, observation.submap_grid, update_rates.any(axis=1)
        ):
            args = [observation.cells[xs, zs, ys], update_rates[xs, zs, ys], scores[:, xs, zs, ys]]
            self._fuse_scores(
                len(view), args, [view[..., layer.input_class_count :]], grain_size=len(view)
            )


@lru_cache(maxsize=4)
def _compute_update_rates(*shape: int) -> np.ndarray:
    """Return the (X, Y) update rate of each column of a grid."""
    x, y = (np.minimum(np.arange(side) + 1, side - np.arange(side)) for side in shape)
    return (_UPDATE_RATE * np.minimum(np.minimum.outer(x, y) / _BORDER_VOXELS, 1)).astype(
        np.float32
    )


@wp.kernel
def _fuse_scores(
    first: int, cells: Bytes3, update_rates: Floats3, scores: Floats4, voxels: Bytes4
) -> None:
    """Update one x slice of a tile. A measurement overrides the predicted occupancy."""
    x, class_count = first + wp.tid(), scores.shape[0]
    for z in range(cells.shape[1]):
        for y in range(cells.shape[2]):
            rate, cell, label = (
                update_rates[x, z, y],
                int(cells[x, z, y]),
                int(voxels[x, z, y, class_count]),
            )
            if rate == 0.0:
                continue
            was_free = int(voxels[x, z, y, EMPTY]) == _MEASURED_FREE
            if was_free and cell <= _FREE:
                continue
            if cell == _FREE:
                for c in range(class_count + 1):
                    voxels[x, z, y, c] = wp.uint8(wp.where(c == EMPTY, _MEASURED_FREE, 0))
                continue
            has_scores = int(0)
            for c in range(wp.where(was_free, 0, class_count)):
                has_scores |= int(voxels[x, z, y, c])
            best_label, best_score = int(0), float(-1.0)
            for c in range(class_count):
                score = float(voxels[x, z, y, c])
                score += (255.0 * scores[c, x, z, y] - score) * wp.where(has_scores == 0, 1.0, rate)
                voxels[x, z, y, c] = wp.uint8(wp.min(int(score + 0.5), _MEASURED_FREE - 1))
                if has_scores != 0 and c == label:
                    score += _HYSTERESIS
                if score > best_score and (c != EMPTY or cell != _SURFACE):
                    best_label, best_score = c, score
            voxels[x, z, y, class_count] = wp.uint8(best_label)
