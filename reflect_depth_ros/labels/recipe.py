"""The protocol of a depth-labelling recipe, its input and output, and the baseline recipe."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from .dataset.directory import Keyframe
from .teacher import Teacher


@dataclass(frozen=True)
class Window:
    """A segment's keyframes, with a margin before and after them. All have the same camera."""

    keyframes: list[Keyframe]
    own: range  # indices of the keyframes to label
    advance: Callable[[float], None] = lambda _: None  # reports the completed fraction


@dataclass(frozen=True)
class Label:
    """The depth label of one keyframe.

    Images are (h, w) float32, cover the keyframe's field of view and may have any resolution.
    """

    keyframe: Keyframe
    depth_m: np.ndarray  # 0 where there is no reliable label
    weight: np.ndarray | None = None  # in [0, 1], same shape as `depth_m`; None means 1
    T_odom_cam: np.ndarray | None = None  # the refined pose, if the recipe has one
    floor_z_m: float | None = None  # the detected floor height, in the frame of that pose
    # For the report:
    prediction_m: np.ndarray | None = None
    projection_m: np.ndarray | None = None
    uncertainty: np.ndarray | None = None  # in [0, 1]


class Recipe(Protocol):
    """A method of computing depth labels. It must be picklable and deterministic."""

    @property
    def margin(self) -> int:
        """The number of context keyframes on each side, taken from the adjacent segments only."""

    def made_by(self) -> dict[str, Any]:
        """Return JSON that changes whenever the labels would: `recipe`, `revision`, `teacher`."""

    def label(self, window: Window) -> Iterator[Label]:
        """Yield the labels of `window.own` in order, omitting keyframes with no reliable label."""


@dataclass(frozen=True)
class PredictionRecipe:
    """The baseline recipe `self`: the label is the teacher's unchanged prediction."""

    teacher: Teacher
    margin = 0

    def made_by(self) -> dict[str, Any]:
        """Return JSON that identifies the models and settings that determine the labels."""
        self.teacher.require_metric_depth("self")
        return {"recipe": "self", "revision": 1, "teacher": self.teacher.identity}

    def label(self, window: Window) -> Iterator[Label]:
        """Yield the teacher's prediction for each keyframe."""
        for index, keyframe in enumerate(window.keyframes):
            depth_m = self.teacher.predict_depth(keyframe.rgb(), keyframe.camera).values
            window.advance(index / len(window.keyframes))
            yield Label(keyframe, depth_m, prediction_m=depth_m)
