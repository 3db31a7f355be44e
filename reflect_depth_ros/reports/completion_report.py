"""The `report.html` of a completion model's scores on held-out samples."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ..semantic_classes import SemanticClass
from .html_page import save_page
from .scene import encode_voxels
from .voxel_legend import LabelledVoxels


def save_completion_report(
    path: Path,
    title: str,
    facts: Mapping[str, object],
    sources: Sequence[str],
    class_ious: Sequence[tuple[SemanticClass, float]],
    samples: Mapping[int, tuple[LabelledVoxels, LabelledVoxels]],
) -> None:
    """Write the report to `path`. `samples` has the prediction and the labels, by sample number."""
    origin_m = np.zeros(3)
    save_page(
        path,
        "completion.html",
        ("scene.js", "completion_report.js"),
        title=title,
        facts=facts,
        sources=sources,
        classes=[(entry.name, f"#{bytes(entry.color).hex()}", iou) for entry, iou in class_ious],
        sample_numbers=list(samples),
        data=[
            {
                "prediction": encode_voxels(prediction, origin_m),
                "labels": encode_voxels(labels, origin_m),
            }
            for prediction, labels in samples.values()
        ],
    )
