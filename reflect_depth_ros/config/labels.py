"""Settings of the labeller."""

from typing import Literal

from pydantic import Field

from .base import Settings
from .training.distillation_recipe import PaperLabels

RecipeName = Literal["ours", "paper", "self"]


class LabelConfig(Settings):
    """Settings for labelling recordings."""

    recipe: RecipeName = Field(
        "ours",
        description="`ours` measures depth by stereo and completes planes; `paper` is 3D "
        "Distillation as published; `self` keeps the teacher's prediction unchanged.",
    )
    ensemble: tuple[str, ...] = Field(
        (), description="For `paper`: the other bundles, whose disagreement is the uncertainty."
    )
    keyframe_m: float = Field(
        0.05, ge=0, description="The translation that makes a frame a keyframe."
    )
    keyframe_deg: float = Field(
        3.0, ge=0, description="The rotation that makes a frame a keyframe."
    )
    keyframe_hz: float = Field(6.0, gt=0, description="The maximum keyframe rate.")
    stretch_keyframes: int = Field(
        120,
        ge=8,
        le=1000,
        description="Keyframes per segment (one unit of work). Memory use grows with it.",
    )
    every_frame: bool = Field(
        True,
        description="Also reproject the labels to the frames between keyframes. Training uses "
        "keyframes only.",
    )
    overwrite: bool = Field(
        False,
        description="Replace finished labels that another model, recipe or release made. "
        "Otherwise the run is refused.",
    )
    completion: bool = Field(True, description="Also write samples for `train completion`.")
    segmenter: str = Field(
        "starter",
        description="The source of their classes: `starter`, or the hub name or directory of a "
        "`transformers` semantic segmenter.",
    )
    class_map: str = Field(
        "", description="A YAML file that lists, for each class, that segmenter's labels for it."
    )
    paper: PaperLabels = PaperLabels()
