"""The optimiser, schedule and losses of the recipe `paper`, for Monodepth2, HR-Depth and MonoViT.

Images are (B, 3, H, W) in [0, 1].
"""

import math
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from ....config.training.distillation_recipe import EPOCH_COUNT, PaperTraining
from ....networks.baselines.monovit import MpVitSmall
from ....networks.baselines.sigmoid_depth import MAX_DEPTH_M, MIN_DEPTH_M, SigmoidDepth, to_depth_m
from ...augmentation import jitter_colors, sample_symmetric_uniform
from ...devices import enable_mixed_precision
from ...loop import Schedule
from .photometric_loss import compute_reprojection_loss, compute_smoothness_loss

_DECAY_EPOCHS = (26, 36)  # the ResNet networks' learning rate is divided by 10 at each


def create_optimizer(network: SigmoidDepth, config: PaperTraining) -> torch.optim.Optimizer:
    """Return Adam, or for MonoViT AdamW with half the learning rate in the encoder."""
    if not isinstance(network.encoder, MpVitSmall):
        return torch.optim.Adam(network.parameters(), config.learning_rate, fused=True)
    rates = {network.encoder: config.learning_rate / 2, network.decoder: config.learning_rate}
    groups = [{"params": part.parameters(), "lr": rate} for part, rate in rates.items()]
    return torch.optim.AdamW(groups, fused=True)


def create_schedule(
    network: SigmoidDepth, config: PaperTraining, item_count: int, seed: int
) -> Schedule:
    """Return the published schedule. If `config.steps` is set, the decay is scaled to fit it."""
    step_count = config.steps or math.ceil(EPOCH_COUNT * item_count / config.batch_size)
    return Schedule(
        step_count,
        config.batch_size,
        partial(_compute_rate_factor, isinstance(network.encoder, MpVitSmall)),
        max_gradient_norm=math.inf,
        seed=seed,
        use_cuda_graph=True,
    )


def _compute_rate_factor(is_monovit: bool, completed_fraction: float) -> float:
    epoch = int(completed_fraction * EPOCH_COUNT)
    return 0.9**epoch if is_monovit else 0.1 ** sum(epoch >= start for start in _DECAY_EPOCHS)


def to_float_image(rgb: Tensor) -> Tensor:
    """Convert (..., H, W, 3) uint8 to (..., 3, H, W) in [0, 1]."""
    return rgb.movedim(-1, -3).contiguous() / 255


def compute_self_supervised_loss(
    network: SigmoidDepth, image: Tensor, sources: Tensor, warps: Tensor
) -> dict[str, Tensor]:
    """Return Monodepth2's loss terms for the target `image` and its `sources`."""
    sigmoids = _predict_with_augmentation(network, image)
    depths_m = _upsample_depths_m(sigmoids)
    return {
        "reprojection": compute_reprojection_loss(depths_m, image, sources, warps),
        "smoothness": compute_smoothness_loss(sigmoids, image),
    }


def compute_label_loss(
    network: SigmoidDepth, image: Tensor, label_m: Tensor, weight: Tensor
) -> dict[str, Tensor]:
    """Return the mean |log depth - log label| over all scales. The labels are (B, H, W)."""
    is_valid = label_m.isfinite() & (label_m > 0)
    weight = torch.where(is_valid, weight, 0)
    target = torch.where(is_valid, label_m, 1).clamp(MIN_DEPTH_M, MAX_DEPTH_M).log()
    depths_m = _upsample_depths_m(_predict_with_augmentation(network, image))
    error = (depths_m.log() - target[:, None]).abs().mean(1)
    return {"label": (error * weight).sum() / weight.sum().clamp(min=1e-6)}


def _predict_with_augmentation(network: SigmoidDepth, image: Tensor) -> list[Tensor]:
    """Return the sigmoids of a randomly jittered and flipped `image`.

    The outputs are flipped back, so that the intrinsics and poses need no change.
    """
    is_flipped = sample_symmetric_uniform(image, 1) > 0
    is_jittered = sample_symmetric_uniform(image, 1) > 0
    image = torch.where(is_jittered, jitter_colors(image), image)
    image = torch.where(is_flipped, image.flip(3), image)
    image = image.contiguous(memory_format=torch.channels_last)
    with enable_mixed_precision():
        sigmoids = network.predict_sigmoids(image)
    return [torch.where(is_flipped, sigmoid.flip(3), sigmoid) for sigmoid in sigmoids]


def _upsample_depths_m(sigmoids: list[Tensor]) -> Tensor:
    """Return (B, scales, H, W) depths, all at the size of the finest scale."""
    finest, *coarser = sigmoids
    upsampled = [F.interpolate(sigmoid, finest.shape[2:], mode="bilinear") for sigmoid in coarser]
    return to_depth_m(torch.cat([finest, *upsampled], dim=1))
