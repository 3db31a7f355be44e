"""Training labels from a robot's own recordings."""

from .dataset.directory import Keyframe, LabelDirectory
from .dataset.reader import LabelledKeyframe, LabelSet, Track
from .multiview.recipe import MultiViewRecipe
from .recipe import Label, PredictionRecipe, Recipe, Window
from .runner import LabelProgress, LabelResult, label
from .stages.depth import DepthStage
from .stages.factory import create_default_stages
from .stages.keyframe_extraction import RecordingOptions
from .stages.protocol import Stage, StageOutput
from .teacher import Teacher

__all__ = [
    "DepthStage",
    "Keyframe",
    "Label",
    "LabelDirectory",
    "LabelProgress",
    "LabelResult",
    "LabelSet",
    "LabelledKeyframe",
    "MultiViewRecipe",
    "PredictionRecipe",
    "Recipe",
    "RecordingOptions",
    "Stage",
    "StageOutput",
    "Teacher",
    "Track",
    "Window",
    "create_default_stages",
    "label",
]
