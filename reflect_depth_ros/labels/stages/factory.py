"""Construction of the default stages from the settings."""

from ...config import DepthConfig, InferenceConfig, MapConfig
from ...config.labels import LabelConfig
from ...errors import InputError
from ..distillation.recipe import DistillationRecipe
from ..multiview.recipe import MultiViewRecipe
from ..recipe import PredictionRecipe, Recipe
from ..teacher import Teacher
from .completion import CompletionStage
from .depth import DepthStage
from .protocol import Stage
from .segmenters import open_segmenter


def create_default_stages(
    model: str,
    inference: InferenceConfig,
    config: LabelConfig,
    depth_config: DepthConfig | None = None,
    map_config: MapConfig | None = None,
) -> list[Stage]:
    """Return the depth stage for `config.recipe` and, if enabled, the completion stage.

    `depth_config` and `map_config` are the robot's settings, with which the completion inputs are
    computed.
    """
    if config.ensemble and config.recipe != "paper":
        raise InputError("labels.ensemble applies only to labels.recipe=paper. Remove it.")
    teacher = Teacher(model, inference)
    recipe: Recipe = (
        PredictionRecipe(teacher) if config.recipe == "self" else MultiViewRecipe(teacher)
    )
    if config.recipe == "paper":
        other_teachers = (Teacher(other, inference) for other in config.ensemble)
        recipe = DistillationRecipe((teacher, *other_teachers), config.paper)
    stages: list[Stage] = [DepthStage(recipe, config.every_frame)]
    if config.completion:
        segmenter = open_segmenter(config.segmenter, config.class_map, inference)
        robot_configs = depth_config or DepthConfig(), map_config or MapConfig()
        stages.append(CompletionStage(teacher, segmenter, *robot_configs))
    return stages
