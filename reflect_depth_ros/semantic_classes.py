"""Semantic classes. Each bundle lists its own; the shipped models use NYU's eleven."""

import colorsys
from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from .config.base import Settings

EMPTY = 0  # the index of the empty class in every class list
IGNORED = 255  # the label of a voxel whose class is unknown
MAX_CLASSES = 64  # each class adds bytes to every voxel of the semantic layer
_HUE_STEP = 0.618  # the golden ratio keeps successive hues distinct

ColorChannel = Annotated[int, Field(ge=0, le=255)]
ClassName = Annotated[str, Field(pattern=r"^\w[\w ,/-]{0,63}$")]


class SemanticClass(Settings):
    """A class's name, and its RGB display colour."""

    name: ClassName
    color: tuple[ColorChannel, ColorChannel, ColorChannel]


_NYU_COLORS = {
    "empty": (22, 191, 206),
    "ceiling": (214, 38, 40),
    "floor": (43, 160, 4),
    "wall": (158, 216, 229),
    "window": (114, 158, 206),
    "chair": (204, 204, 91),
    "bed": (255, 186, 119),
    "sofa": (147, 102, 188),
    "table": (30, 119, 181),
    "tv": (188, 188, 33),
    "furniture": (255, 127, 12),
    "object": (196, 175, 214),
}
NYU = tuple(SemanticClass(name=name, color=color) for name, color in _NYU_COLORS.items())
NYU_NAMES = tuple(_NYU_COLORS)


def assign_colors(names: Sequence[str]) -> tuple[SemanticClass, ...]:
    """Return a class for each of `names`, with NYU's colour or else one derived from its index."""
    nyu_classes = {entry.name: entry for entry in NYU}
    colors = (colorsys.hsv_to_rgb(index * _HUE_STEP % 1, 0.7, 235) for index in range(len(names)))
    return tuple(
        nyu_classes.get(name) or SemanticClass(name=name, color=[round(level) for level in color])
        for name, color in zip(names, colors, strict=True)
    )


def compute_softmax(logits: np.ndarray) -> np.ndarray:
    """Return the float32 softmax of `logits` over axis 0.

    `scipy.special.softmax` gives the same values, but allocates a further copy of the volume and
    is about 5% slower.
    """
    exponentials = np.exp(logits - logits.max(axis=0), dtype=np.float32)
    return np.divide(exponentials, exponentials.sum(axis=0), out=exponentials)


def compute_floor_score(logits: np.ndarray | None, names: Sequence[str]) -> np.ndarray | None:
    """Return the probability that a horizontal surface is the floor, at every third pixel.

    `logits` is (K, h, w), with one channel for each of `names`. The softmax excludes empty,
    ceiling, wall and window. Return None without `logits` or a class named `floor`.
    """
    if logits is None or "floor" not in names:
        return None
    candidates = [name for name in names[1:] if name not in ("ceiling", "wall", "window")]
    scores = compute_softmax(logits[[names.index(name) for name in candidates], 1::3, 1::3])
    return scores[candidates.index("floor")]
