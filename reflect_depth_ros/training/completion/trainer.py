"""Train one completion network: alone, as a teacher on the clean TSDF, or as its student."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...completion.sample_file import TSDF_SCALE, VOTE_SCALE
from ...networks.completion.cleaners import SIZES, CleanerS, project_features
from ...networks.completion.image_features import FEATURE_CHANNELS, ImageFeatures
from ...semantic_classes import IGNORED
from ..augmentation import normalize_images
from ..devices import enable_mixed_precision, get_training_device
from ..loop import Schedule, compute_trapezoid_rate, fit_model
from .augmentation import AugmentedDataset
from .dataset import Batch, SampleDataset
from .losses import AUXILIARY_WEIGHT, compute_cross_entropy, compute_logit_distillation

# A voxel's sampling weight is its class frequency to the power of minus this, which partly
# compensates for the class imbalance.
_BALANCE_EXPONENT = 0.3
_SAMPLED_VOXEL_FRACTION = 1 / 8  # of a grid's voxels, on which the loss is computed
_MAX_FREQUENCY_SAMPLES = 200  # samples from which the class frequencies are estimated
_PREDICTION_BATCH_SIZE = 4  # samples; limits memory use


@dataclass(frozen=True)
class CompletionRecipe:
    """The network size and the schedule of a training run."""

    size: str  # a key of `SIZES`; `paper` also selects the paper's mask, augmentation and schedule
    step_count: int
    batch_size: int
    seed: int = 0
    encoder: str | None = None  # of the paper's 2D network; None uses the samples' class votes

    @property
    def uses_paper_recipe(self) -> bool:
        """Whether training follows the CleanerS paper."""
        return self.size == "paper"


@dataclass(frozen=True)
class TrainingRole:
    """The TSDF that a network reads, and its auxiliary losses."""

    reads_clean_tsdf: bool = False
    distills_features: bool = False  # KD-T
    distills_logits: bool = False  # KD-SC and KD-SA
    regresses_tsdf: bool = False


TEACHER = TrainingRole(reads_clean_tsdf=True)
STUDENT = TrainingRole(distills_features=True, distills_logits=True)


class ModelOutputs(NamedTuple):
    """The result of a forward pass of `TrainingModel`."""

    logits: Tensor
    tsdf_features: Tensor  # of 3D-TSDFNet
    loss_2d: Tensor | None  # None without a 2D network


class TrainingModel(nn.Module):
    """The 3D network and the optional 2D network. `role` selects their inputs from a batch."""

    def __init__(
        self, recipe: CompletionRecipe, role: TrainingRole, dataset: SampleDataset
    ) -> None:
        super().__init__()
        torch.manual_seed(recipe.seed)
        self.recipe, self.role, class_count = recipe, role, len(dataset.classes)
        self.image = ImageFeatures(recipe.encoder, class_count) if recipe.encoder else None
        channel_count = FEATURE_CHANNELS if recipe.encoder else dataset.channel_count
        self.network = CleanerS(SIZES[recipe.size], channel_count, class_count, role.regresses_tsdf)

    def forward(self, batch: Batch) -> ModelOutputs:
        tsdf = (batch["clean_tsdf" if self.role.reads_clean_tsdf else "tsdf"] / TSDF_SCALE)[
            ..., None
        ]
        flip_axes, loss_2d = [], None
        if self.training and self.recipe.uses_paper_recipe:
            flip_axes = [axis for axis in (2, 4) if torch.rand(()) < 0.5]
        with enable_mixed_precision():
            if self.image is None:
                features = (batch["votes"] / VOTE_SCALE).movedim(-1, 1)
            else:
                labels, coordinates = batch["labels"], batch["image_coordinates"].flatten(0, 3)
                voxels = (coordinates.abs() <= 1).all(1).nonzero()[:, 0]
                image, image_indices = normalize_images(batch["image"]), voxels // labels[0].numel()
                pixel_features, logits = self.image(image, image_indices, coordinates[voxels])
                features = project_features(pixel_features, voxels, labels.shape)
                targets = labels.flatten()[voxels].long()
                loss_2d = compute_cross_entropy(logits.float(), targets, targets != IGNORED)
            outputs = self.network.complete_volume(tsdf.movedim(-1, 1), features, flip_axes)
            return ModelOutputs(*outputs, loss_2d)

    @torch.no_grad()
    def predict_labels(self, dataset: SampleDataset) -> Iterator[np.ndarray]:
        """Yield the (X, Z, Y) uint8 class indices predicted for each sample of `dataset`."""
        for indices in torch.arange(len(dataset)).split(_PREDICTION_BATCH_SIZE):
            yield from self(dataset[indices.tolist()]).logits.argmax(1).byte().cpu().numpy()


def train_model(
    model: TrainingModel,
    dataset: SampleDataset,
    output_directory: Path,
    teacher: TrainingModel | None = None,
    fine_dataset: SampleDataset | None = None,
    validate: Callable[[], Mapping[str, float]] | None = None,
    rate_factor: float = 1.0,
) -> None:
    """Train `model`, or resume the run in `output_directory`.

    `teacher` reads `fine_dataset` if that is set. `rate_factor` scales the learning rate.
    """
    recipe = model.to(get_training_device()).recipe
    trainable = [value for value in model.parameters() if value.requires_grad]
    groups = [
        {"params": [value for value in trainable if value.ndim > 1], "weight_decay": 0.05},
        {"params": [value for value in trainable if value.ndim <= 1], "weight_decay": 0.0},
    ]
    is_paper = recipe.uses_paper_recipe
    schedule = Schedule(
        recipe.step_count,
        recipe.batch_size,
        _compute_cosine_rate if is_paper else compute_trapezoid_rate,
        max_gradient_norm=10.0,
        seed=recipe.seed,
        use_cuda_graph=not is_paper,
    )
    class_weights = None if is_paper else _compute_class_weights(dataset)
    compute_loss = partial(_compute_loss, model, teacher, class_weights)
    peak_rate = 1e-3 if is_paper else 1e-2
    optimizer = torch.optim.AdamW(groups, peak_rate * rate_factor, fused=True)
    augmented = AugmentedDataset(dataset, fine_dataset, is_paper)
    fit_model(model, [optimizer], compute_loss, augmented, schedule, output_directory, validate)


def _compute_cosine_rate(completed_fraction: float) -> float:
    return 1e-4 + (1 - 1e-4) * (1 + math.cos(math.pi * completed_fraction)) / 2


def _compute_class_weights(dataset: SampleDataset) -> Tensor:
    """Return each label's sampling weight: SATNet's undersampling of empty space, per class."""
    labels = dataset.volumes["labels"][:: math.ceil(len(dataset) / _MAX_FREQUENCY_SAMPLES)]
    counts = labels.flatten().bincount(minlength=IGNORED + 1)
    weights = counts.clamp(min=counts.sum() // 10_000 + 1) ** -_BALANCE_EXPONENT
    weights[IGNORED] = 0
    return weights


def _sample_voxels(weights: Tensor) -> Tensor:
    """Return indices into each row of the (B, N) `weights`, by systematic resampling."""
    count, cumulative = int(weights.shape[1] * _SAMPLED_VOXEL_FRACTION), weights.cumsum(1)
    positions = torch.arange(count, device=weights.device) + torch.rand_like(cumulative[:, :1])
    indices = torch.searchsorted(cumulative, positions * (cumulative[:, -1:] / count))
    return indices.clamp(max=weights.shape[1] - 1)


def _compute_loss(
    model: TrainingModel,
    teacher: TrainingModel | None,
    class_weights: Tensor | None,
    batches: list[Batch],
) -> dict[str, Tensor]:
    """Return the loss terms.

    Without `class_weights` they cover the paper's mask. With them they cover a random sample of
    all labelled voxels, which includes visible free space.
    """
    batch, role = batches[0], model.role
    outputs, labels = model(batch), batch["labels"].flatten(1).long()
    voxels = None if class_weights is None else _sample_voxels(class_weights[labels])

    def gather_logits(logits: Tensor) -> Tensor:
        rows = logits.movedim(1, -1).flatten(1, 3)
        if voxels is not None:
            rows = rows.gather(1, voxels[..., None].expand(-1, -1, rows.shape[2]))
        return rows.float()

    labels = labels if voxels is None else labels.gather(1, voxels)
    mask = batch["scored"].flatten(1) if voxels is None else labels != IGNORED
    logits, auxiliary = gather_logits(outputs.logits), {}
    if outputs.loss_2d is not None:
        auxiliary["2d"] = outputs.loss_2d
    if model.network.regression is not None:
        tsdf = model.network.regression(outputs.tsdf_features.float())[:, 0]
        auxiliary["regression"] = F.mse_loss(tsdf, batch["clean_tsdf"] / TSDF_SCALE)
    if teacher is not None:
        with torch.no_grad():
            teacher_logits, teacher_features, _ = teacher(batches[-1])
            if len(batches) > 1:  # the teacher's grid is twice as fine
                teacher_logits = F.avg_pool3d(teacher_logits.float(), 2)
                teacher_features = F.avg_pool3d(teacher_features.float(), 2)
        if role.distills_features:
            auxiliary["kd_t"] = F.mse_loss(outputs.tsdf_features.float(), teacher_features.float())
        if role.distills_logits:
            auxiliary |= compute_logit_distillation(
                logits, gather_logits(teacher_logits), labels, mask
            )
    weighted = {name: AUXILIARY_WEIGHT * value for name, value in auxiliary.items()}
    return {"ssc": compute_cross_entropy(logits, labels, mask), **weighted}
