"""Which semantic voxels a view from above shows, and an image of their legend."""

from collections.abc import Sequence
from typing import Any, Protocol

import cv2
import numpy as np

_BACKGROUND_RGB = (22, 25, 31)
_LEGEND_ROW_PX = 22  # fits one line of text


class LabelledVoxels(Protocol):
    """The fields of a set of semantic voxels that displays use."""

    @property
    def centers_m(self) -> np.ndarray: ...
    @property
    def labels(self) -> np.ndarray: ...
    @property
    def observed(self) -> np.ndarray: ...
    @property
    def classes(self) -> Sequence[Any]: ...  # each with a name and a colour
    @property
    def voxel_size_m(self) -> float: ...


def is_below_ceiling(voxels: LabelledVoxels) -> np.ndarray:
    """Return whether each voxel is not ceiling, and so is drawn in a view from above."""
    return np.array([entry.name != "ceiling" for entry in voxels.classes])[voxels.labels]


def render_legend(classes: Sequence[Any]) -> np.ndarray:
    """Return an (H, W, 3) RGB image with one row for each of `classes`."""
    width = 2 * _LEGEND_ROW_PX + 10 * max(len(entry.name) for entry in classes)
    image = np.full((_LEGEND_ROW_PX * len(classes), width, 3), _BACKGROUND_RGB, np.uint8)
    for row, entry in zip(np.split(image, len(classes)), classes, strict=True):
        row[3:-3, 3 : _LEGEND_ROW_PX - 3] = entry.color
        text_origin, font = (_LEGEND_ROW_PX + 4, _LEGEND_ROW_PX - 6), cv2.FONT_HERSHEY_SIMPLEX
        cv2.putText(row, entry.name, text_origin, font, 0.5, (235, 235, 235), 1, cv2.LINE_AA)
    return image
