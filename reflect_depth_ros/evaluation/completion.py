"""Semantic scene completion metrics (Song et al. 2017), with the masks of CleanerS."""

from collections.abc import Sequence

import numpy as np

from ..mapping import CellState
from ..semantic_classes import EMPTY, IGNORED


def is_unobserved(cells: np.ndarray) -> np.ndarray:
    """Return whether each of `cells` is unknown or occluded."""
    return (cells == CellState.UNKNOWN) | (cells == CellState.HIDDEN)


def predict_plane_occupancy(cells: np.ndarray) -> np.ndarray:
    """Return the baseline with no network: the bottom layer, and cells just behind a surface."""
    is_occupied = cells == CellState.HIDDEN
    is_occupied[:, 0] = True
    return is_occupied


def compute_scoring_mask(labels: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Return the mask M of CleanerS: all occupied voxels, and the unobserved empty ones."""
    return (labels != IGNORED) & ((labels != EMPTY) | is_unobserved(cells))


class CompletionScorer:
    """Accumulates confusion matrices over samples. The first of `names` is the empty class."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._semantic_confusion, self._completion_confusion, self._whole_confusion = np.zeros(
            (3, len(names), len(names)), np.int64
        )

    def add_sample(self, predicted: np.ndarray, labels: np.ndarray, cells: np.ndarray) -> None:
        """Add one volume. Its observed `CellState`s, `cells`, select the voxels to score."""
        pairs = labels.astype(np.intp) * len(self._names) + predicted
        mask = compute_scoring_mask(labels, cells)
        for confusion, selection in (
            (self._semantic_confusion, mask),
            (self._completion_confusion, mask & (cells != CellState.SURFACE)),
            (self._whole_confusion, labels != IGNORED),
        ):
            confusion += np.bincount(pairs[selection], minlength=confusion.size).reshape(
                confusion.shape
            )

    def compute_scores(self) -> dict[str, float]:
        """Return the scores in percent, from the counts pooled over all samples.

        A class that is absent from the ground truth has no IoU and is excluded from the mean. The
        `whole_` scores include observed free space, which the paper's scores ignore.
        """
        class_ious = self._compute_class_ious(self._semantic_confusion)
        precision, recall, iou = _compute_occupancy_scores(self._completion_confusion)
        return {
            "sc_iou": iou,
            "sc_precision": precision,
            "sc_recall": recall,
            "ssc_miou": _compute_mean(class_ious),
            "whole_iou": _compute_occupancy_scores(self._whole_confusion)[2],
            "whole_miou": _compute_mean(self._compute_class_ious(self._whole_confusion)),
            **class_ious,
        }

    def _compute_class_ious(self, confusion: np.ndarray) -> dict[str, float]:
        true_positives = confusion.diagonal()
        true_count = confusion.sum(axis=1)
        predicted_count = confusion.sum(axis=0)
        return {
            f"iou/{name}": _to_percent(
                true_positives[index],
                true_count[index] + predicted_count[index] - true_positives[index],
            )
            for index, name in enumerate(self._names)
            if index != EMPTY and true_count[index]
        }


def _compute_occupancy_scores(confusion: np.ndarray) -> tuple[float, float, float]:
    """Return the precision, recall and IoU of occupied versus empty, in percent."""
    true_positives = confusion[1:, 1:].sum()
    predicted_count = confusion[:, 1:].sum()
    true_count = confusion[1:].sum()
    return (
        _to_percent(true_positives, predicted_count),
        _to_percent(true_positives, true_count),
        _to_percent(true_positives, predicted_count + true_count - true_positives),
    )


def _to_percent(count: int, total: int) -> float:
    return float(100 * count / max(total, 1))


def _compute_mean(scores: dict[str, float]) -> float:
    return sum(scores.values()) / max(len(scores), 1)
