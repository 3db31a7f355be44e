"""Score a completion network's predictions, and store the scores. This needs no torch."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from pydantic import RootModel

from ...completion.sample_file import Sample
from ...evaluation.completion import CompletionScorer, is_unobserved, predict_plane_occupancy
from ...semantic_classes import EMPTY, IGNORED
from ...storage.atomic import write_file
from ...storage.versioned_json import JsonFormat

FORMAT_VERSION = 1
_SCORES_FORMAT = JsonFormat(FORMAT_VERSION, max_bytes=1 << 20, remedy="Remove it, and run again.")


def score_predictions(
    predictions: Iterable[np.ndarray], inputs: Sequence[Sample], frames: Sequence[Sample]
) -> dict[str, float]:
    """Return the paper's scores of the `predictions` for `inputs`, under the masks of `frames`.

    The `unseen_` scores cover the voxels that are unobserved in `inputs`, in view or not. The
    `plane_` scores are those of a baseline with no network on the same voxels.
    """
    names = [entry.name for entry in frames[0].classes]
    paper_scorer, unseen_scorer, plane_scorer = (CompletionScorer(names) for _ in range(3))
    for prediction, sample, frame in zip(predictions, inputs, frames, strict=True):
        paper_scorer.add_sample(prediction, frame.labels, frame.cells)
        labels = np.where(is_unobserved(sample.cells), sample.labels, IGNORED)
        unseen_scorer.add_sample(prediction, labels, sample.cells)
        plane_scorer.add_sample(_predict_plane_baseline(sample.cells, names), labels, sample.cells)
    scores = paper_scorer.compute_scores()
    for prefix, scorer in (("unseen", unseen_scorer), ("plane", plane_scorer)):
        summary = scorer.compute_scores()
        scores |= {f"{prefix}_iou": summary["sc_iou"], f"{prefix}_miou": summary["ssc_miou"]}
    return scores


def save_scores(path: Path, scores: dict[str, float]) -> None:
    """Atomically write `scores` as JSON, with the format version."""
    write_file(path, json.dumps({"format_version": FORMAT_VERSION, **scores}, indent=2))


def read_scores(path: Path) -> dict[str, float]:
    """Return the scores that `save_scores` wrote."""
    scores = _SCORES_FORMAT.read_model(path, RootModel[dict[str, float]]).root
    del scores["format_version"]
    return scores


def _predict_plane_baseline(cells: np.ndarray, class_names: Sequence[str]) -> np.ndarray:
    """Return floor for the whole bottom layer, and wall for the voxels just behind a surface."""
    floor, wall = (
        class_names.index(name) if name in class_names else 1 for name in ("floor", "wall")
    )
    labels = np.where(predict_plane_occupancy(cells), wall, EMPTY)
    labels[:, 0] = floor
    return labels
