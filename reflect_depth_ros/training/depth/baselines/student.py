"""Supervised training of a published network on label sets, for `train depth`."""

import torch
from torch import Tensor

from ....config.training.depth import DepthTraining
from ....config.training.distillation_recipe import PaperTraining
from ....inference import Manifest
from ....networks.baselines.factory import create_published_network
from ...loop import Schedule
from . import recipe


class PaperStudent:
    """A network of 3D Distillation, with that paper's optimiser, schedule and loss."""

    output_names = ("depth",)

    def __init__(self, config: DepthTraining, licence: str) -> None:
        overrides = config.model_dump(include={"steps", "batch_size"}, exclude_none=True)
        self._config = PaperTraining(**overrides)
        self._seed = config.seed
        self.network = create_published_network(config.network_name)
        self.data_size = self._config.input_size
        self.manifest = Manifest(
            name=config.network_name,
            licence=licence,
            input_size=self.data_size,
            mean=(0, 0, 0),
            std=(1, 1, 1),
            convention="depth",
        )

    def create_optimizer(self) -> torch.optim.Optimizer:
        """Return the network's published optimiser."""
        return recipe.create_optimizer(self.network, self._config)

    def create_schedule(self, keyframe_count: int) -> Schedule:
        """Return the published schedule for `keyframe_count` training keyframes."""
        return recipe.create_schedule(self.network, self._config, keyframe_count, self._seed)

    def compute_loss(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """Augment a batch of `KeyframeDataset`, and return its loss term."""
        image = recipe.to_float_image(batch["rgb"])
        return recipe.compute_label_loss(self.network, image, batch["depth_m"], batch["weight"])
