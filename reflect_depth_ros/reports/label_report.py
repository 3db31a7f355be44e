"""The preview images and the `report.html` of a label set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from .colors import colorize_confidence, colorize_depth
from .html_page import save_page, to_jpeg_data_url

PANEL_TITLES = ("Image", "Prediction", "Projection", "Uncertainty", "Label")
_PANEL_WIDTH_PX = 256  # five panels side by side about fill the page


@dataclass(frozen=True)
class RecordingSummary:
    """One recording's row and previews in the report."""

    name: str
    duration_s: float
    frames: int
    keyframes: int
    labelled: int
    coverage: float  # the fraction of a labelled keyframe's pixels that have a label
    recipe: str
    teacher: str
    notes: list[str]
    previews: list[Path]


def render_preview(
    rgb: np.ndarray,
    prediction_m: np.ndarray | None,
    projection_m: np.ndarray | None,
    uncertainty: np.ndarray | None,
    label_m: np.ndarray,
) -> np.ndarray:
    """Return the panels of `PANEL_TITLES` side by side, all on the depth scale of `label_m`.

    A panel whose argument is None is black.
    """
    size = (_PANEL_WIDTH_PX, max(round(_PANEL_WIDTH_PX * rgb.shape[0] / rgb.shape[1]), 1))
    max_m = 1.2 * float(np.percentile(label_m[label_m > 0], 95))
    prediction, projection, label = (
        None if depth_m is None else colorize_depth(depth_m, max_m)
        for depth_m in (prediction_m, projection_m, label_m)
    )
    uncertainty_rgb = None if uncertainty is None else colorize_confidence(uncertainty)
    return np.hstack(
        [
            cv2.resize(rgb * 0 if panel is None else panel, size, interpolation=cv2.INTER_AREA)
            for panel in (rgb, prediction, projection, uncertainty_rgb, label)
        ]
    )


def save_label_report(
    path: Path, title: str, recordings: Sequence[RecordingSummary], unusable: Mapping[str, str]
) -> None:
    """Write the report to `path`. `unusable` maps each excluded recording to the reason."""
    save_page(
        path,
        "labels.html",
        title=title,
        recordings=recordings,
        unusable=unusable,
        panels=PANEL_TITLES,
        to_data_url=lambda image_path: to_jpeg_data_url(image_path.read_bytes()),
    )
