"""`reflect-depth train accurate`: render rooms, then train the two networks of `accurate`."""

from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from ...config.simulation import FIRST_TRAINING_SEED
from ...config.training.depth import AccurateTraining
from ...export.starter import WEIGHTS_PATHS, load_checkpoint
from ...networks.multiview import INPUT_SIZE, MultiViewNetwork
from ...networks.starter import ARCHITECTURES, CANONICAL_FOCAL_RATIO, MonocularNetwork
from ..augmentation import corrupt_images
from ..devices import get_training_device
from ..loop import Schedule, fit_model
from ..run_directory import acquire_run_directory
from .multiview_loss import compute_multiview_loss, predict_priors
from .pretraining import compute_monocular_loss, create_optimizers, save_weights
from .rendered_clips import render_dataset


class _IndexDataset:
    """Batches of indices into data that is already on the training device."""

    def __init__(self, item_count: int) -> None:
        self._item_count = item_count

    def __len__(self) -> int:
        return self._item_count

    def __getitem__(self, indices: list[int]) -> Tensor:
        return torch.tensor(indices)


def train_accurate(output_directory: Path, config: AccurateTraining) -> list[Path]:
    """Train or resume both networks, and return the paths of their FP16 weights."""
    with acquire_run_directory(output_directory, config.model_dump()):
        seeds = range(FIRST_TRAINING_SEED, FIRST_TRAINING_SEED + config.rooms)
        sizes = ARCHITECTURES["accurate"].input_size, INPUT_SIZE
        data = render_dataset(seeds, config.furniture, sizes, get_training_device())
        create_schedule = partial(Schedule, batch_size=config.batch_size, use_cuda_graph=True)
        monocular = train_monocular(
            "accurate", data, create_schedule(config.steps), output_directory
        )
        paths = [save_weights(monocular, output_directory, "accurate")]
        multiview = train_multiview(
            monocular, data, create_schedule(config.multiview_steps), output_directory
        )
        return [*paths, save_weights(multiview, output_directory, "multiview")]


def train_monocular(
    network_name: str, data: dict[str, Tensor], schedule: Schedule, output_directory: Path
) -> MonocularNetwork:
    """Train `ARCHITECTURES[network_name]` on the still images of `render_dataset`."""
    torch.manual_seed(schedule.seed)
    model = MonocularNetwork(ARCHITECTURES[network_name]).to(get_training_device())
    model.backbone.set_attn_implementation("sdpa")
    if get_training_device().type == "cuda":
        for layer in model.backbone.encoder.layer:
            layer.compile()
    width, height = model.shape.input_size

    def compute_loss(indices: Tensor) -> dict[str, Tensor]:
        fx, fy = data["intrinsics"][indices].T[:2, :, None, None, None]
        focal_ratio = (fx * fy * height / width).sqrt()
        true_depth_m = data["depth_m"][indices] * (CANONICAL_FOCAL_RATIO / focal_ratio)
        image = corrupt_images(data["image"][indices] / 255)
        image = image.contiguous(memory_format=torch.channels_last)
        return compute_monocular_loss(model, image, true_depth_m, data["labels"][indices])

    dataset, run_directory = _IndexDataset(len(data["image"])), output_directory / network_name
    fit_model(model, create_optimizers(model), compute_loss, dataset, schedule, run_directory)
    return model


def train_multiview(
    monocular: MonocularNetwork, data: dict[str, Tensor], schedule: Schedule, output_directory: Path
) -> MultiViewNetwork:
    """Train the multi-view network on the clips of `render_dataset`.

    `monocular` predicts the depth priors of three rooms in four, and `starter` those of the rest.
    """
    torch.manual_seed(schedule.seed)
    starter = load_checkpoint(WEIGHTS_PATHS["starter"])[0].to(get_training_device())
    with torch.compiler.set_stance("force_eager"):
        data = data | predict_priors([monocular, monocular, monocular, starter], data)
    model = MultiViewNetwork().to(get_training_device())
    if get_training_device().type == "cuda":
        model.features.compile()
        for stage in model.stages:
            stage.compile(dynamic=False)
    optimizer = torch.optim.AdamW(
        model.parameters(), lr=2e-3, betas=(0.9, 0.98), eps=1e-8, weight_decay=0.03, fused=True
    )
    compute_loss = partial(compute_multiview_loss, model, data)
    dataset = _IndexDataset(len(data["sources"]))
    fit_model(model, [optimizer], compute_loss, dataset, schedule, output_directory / "multiview")
    return model
