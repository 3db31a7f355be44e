"""Score a completion bundle on held-out samples, and write an HTML report. This needs no torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...completion import Semantics
from ...completion.sample_file import Sample, find_samples
from ...console import track_progress
from ...errors import InputError
from ...inference import CompletionModel
from ...mapping import CellState
from ...reports.completion_report import save_completion_report
from ...semantic_classes import EMPTY, IGNORED
from .samples.cache import list_sample_paths, load_samples
from .scoring import save_scores, score_predictions

_REPORT_SAMPLE_COUNT = 6  # samples that the report draws
_SCORE_TITLES = {
    "sc_iou": "SC IoU",
    "ssc_miou": "SSC mIoU",
    "unseen_iou": "IoU of unobserved voxels",
    "plane_iou": "The same, from the map and a floor plane",
}


@dataclass(frozen=True)
class HeldOutSamples:
    """Samples to score. `frames` are their single-frame versions, which define the masks."""

    inputs: list[Sample]
    frames: list[Sample]

    @classmethod
    def from_paths(
        cls, groups: Sequence[Path], label_sample_paths: Sequence[Path] = ()
    ) -> "HeldOutSamples":
        """Load the samples of the cache directories `groups`, and those of label sets.

        A label set has no single-frame samples, so its unobserved voxels all count as occluded.
        """
        label_samples = load_samples(label_sample_paths)
        inputs, frames = (
            load_samples(list_sample_paths(groups, kind)) + label_samples
            for kind in ("map", "frame")
        )
        if not inputs:
            raise InputError("There are 0 samples to score. Add label sets or increase --rooms.")
        return cls(inputs, frames)


def find_label_samples(directory: Path) -> list[Path]:
    """Return the completion samples of the label set `directory`, or raise if it has none."""
    if not (paths := find_samples(directory.expanduser())):
        raise InputError(
            f"{directory} has no completion samples. Use a directory that `reflect-depth label` "
            "wrote for recordings in which the floor is visible."
        )
    return paths


def evaluate_model(
    model: CompletionModel, held_out: HeldOutSamples, output_directory: Path | None
) -> dict[str, float]:
    """Return the scores of `model`. With `output_directory`, write scores.json and report.html."""
    samples, manifest = held_out.inputs, model.manifest
    names = [entry.name for entry in manifest.classes]
    if any([entry.name for entry in sample.classes] != names for sample in samples):
        raise InputError(
            f"The samples have other classes than the model {manifest.name} ({', '.join(names)}). "
            "Train a model on them first."
        )
    predictions = [
        model.predict_logits(sample.inputs).argmax(axis=0).astype(np.uint8)
        for sample in track_progress(samples, "Scoring", len(samples))
    ]
    scores = {"samples": len(samples), **score_predictions(predictions, samples, held_out.frames)}
    if output_directory is not None:
        indices = np.unique(np.linspace(0, len(samples) - 1, _REPORT_SAMPLE_COUNT).astype(int))
        save_completion_report(
            output_directory / "report.html",
            manifest.name,
            {"Samples": len(samples)}
            | {title: f"{scores[key]:.1f}" for key, title in _SCORE_TITLES.items()},
            sorted({sample.source for sample in samples}),
            [(c, scores[key]) for c in manifest.classes if (key := f"iou/{c.name}") in scores],
            {
                i + 1: (
                    _extract_voxels(samples[i], predictions[i]),
                    _extract_voxels(samples[i], samples[i].labels),
                )
                for i in indices
            },
        )
        save_scores(output_directory / "scores.json", scores)
    return scores


def _extract_voxels(sample: Sample, labels: np.ndarray) -> Semantics:
    """Return the voxels that are occupied in `labels`, and that `sample` has a label for."""
    mask = (sample.labels != IGNORED) & (labels != EMPTY)
    return Semantics(
        sample.grid.compute_centers_m()[mask],
        labels[mask],
        np.ones(mask.sum(), np.float32),
        sample.cells[mask] == CellState.SURFACE,
        sample.classes,
        sample.grid.spec.voxel_size_m,
    )
