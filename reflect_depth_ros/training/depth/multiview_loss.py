"""The multi-view network's loss, on rendered clips with simulated errors of priors and poses."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from ...networks.multiview import SOURCE_COUNT, MultiViewNetwork
from ...networks.starter import MonocularNetwork
from ..augmentation import corrupt_images, jitter_colors, normalize_images
from ..devices import enable_mixed_precision
from .losses import MIN_LABEL_DEPTH_M, compute_depth_loss
from .rendered_clips import CLIPS_PER_ROOM, STILLS_PER_ROOM

_AFFINITY_STRIDE = 2  # the affinity is stored this much coarser than the prior, to save memory
_FOURIER_FEATURE_COUNT = 12  # random Fourier features whose sum is a prior's shape error
_MAX_SHAPE_ERROR = 0.16  # RMS of that error, in log depth
_ANCHORED_FRACTION = 0.65  # of the priors; these have a nearly correct scale
_ANCHORED_SCALE_STD = 0.06  # in log depth
_UNANCHORED_SCALE_STD = 0.3  # in log depth
_MAX_ROTATION_STD_RAD = math.radians(0.4)  # of a source view's pose error, about each axis
_MAX_TRANSLATION_STD_M = 0.004  # constant part of a source view's position error
_MAX_RELATIVE_TRANSLATION_STD = 0.025  # part of that error that is proportional to the baseline
_OUTLIER_VIEW_FRACTION = 0.05  # of the source views; their pose error is five times as large
_LIKELIHOOD_WEIGHT = 0.005  # of the term that calibrates the predicted uncertainty


def _sample_uniform(batch: Tensor, *shape: int) -> Tensor:
    """Return (B, *shape) values in [0, 1), with the batch size and device of `batch`."""
    return torch.rand(len(batch), *shape, device=batch.device)


def _get_still_indices(clip_indices: Tensor) -> Tensor:
    """Return the index of each clip's reference view among the still images."""
    return clip_indices // CLIPS_PER_ROOM * STILLS_PER_ROOM + clip_indices % CLIPS_PER_ROOM


@torch.no_grad()
def predict_priors(models: list[MonocularNetwork], data: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return each clip's monocular `log_prior` and `affinity`. Rooms use `models` round-robin."""
    priors, affinities, images = [], [], data["image"]
    size = (images.shape[2] // 2, images.shape[3] // 2)
    coarse_size = [side // _AFFINITY_STRIDE for side in size]
    clip_indices = torch.arange(len(data["sources"]), device=images.device)
    for room, still_indices in enumerate(_get_still_indices(clip_indices).split(CLIPS_PER_ROOM)):
        model = models[room % len(models)].eval()
        input_size = model.shape.input_size[::-1]
        image = corrupt_images(images[still_indices] / 255)
        image = F.interpolate(image, input_size, mode="bilinear", antialias=True)
        with enable_mixed_precision():
            depth_m, affinity, _ = model(normalize_images(jitter_colors(image, 0.25, 0.1)))
        priors.append(F.interpolate(depth_m.log(), size, mode="bilinear").half())
        affinities.append(F.interpolate(affinity[:, 1:], coarse_size, mode="bilinear").half())
    return {"log_prior": torch.cat(priors), "affinity": torch.cat(affinities)}


def compute_multiview_loss(
    model: MultiViewNetwork, data: dict[str, Tensor], clip_indices: Tensor
) -> dict[str, Tensor]:
    """Perturb the inputs of the clips `clip_indices`, and return the loss terms.

    Each stage has an L1 term on log depth and a Laplace negative log-likelihood. The last stage
    also has `compute_depth_loss`.
    """
    true_depth_m = data["clip_depth_m"][clip_indices].float()
    still_indices = _get_still_indices(clip_indices)
    valid = (true_depth_m > MIN_LABEL_DEPTH_M).float()
    true_log_depth = true_depth_m.clamp(min=MIN_LABEL_DEPTH_M).log()
    prior = data["log_prior"][clip_indices].float(), data["affinity"][clip_indices].float()
    intrinsics = data["intrinsics"][still_indices]
    noise = torch.randn_like(intrinsics) * _sample_uniform(clip_indices, 1)
    intrinsics = torch.cat(
        [intrinsics[:, :2] * (1 + 0.02 * noise[:, :1]), intrinsics[:, 2:] + 0.008 * noise[:, 2:]], 1
    )
    is_used = _sample_uniform(clip_indices, SOURCE_COUNT) < 0.4 + _sample_uniform(clip_indices, 1)
    inputs = (
        _augment_views(data["image"][still_indices], data["sources"][clip_indices]),
        _perturb_prior(*prior, true_log_depth, valid),
        intrinsics,
        _perturb_poses(data["T_source_ref"][clip_indices]),
        F.pad(is_used[:, 1:].float(), (1, 0), value=1),  # the first source view is always used
        _perturb_floor(data["floor_plane"][clip_indices]),
    )
    with enable_mixed_precision():
        stages = model.predict_stages(*inputs)
    losses = {}
    for index, (log_depth, log_laplace_scale) in enumerate(stages):
        target, weight = (
            F.interpolate(values, log_depth.shape[2:], mode="nearest-exact")
            for values in (true_log_depth, valid)
        )
        error = log_depth - target
        likelihood_loss = error.detach().abs() * (-log_laplace_scale).exp() + log_laplace_scale
        losses[f"error_{index}"] = (error.abs() * weight).mean()
        losses[f"deviation_{index}"] = _LIKELIHOOD_WEIGHT * (likelihood_loss * weight).mean()
    return losses | {"shape": compute_depth_loss(error, weight, 0)}


def _augment_views(reference: Tensor, sources: Tensor) -> Tensor:
    """Return (B, 1 + K, 3, H, W) views, with colour jitter per clip and weaker jitter per view."""
    image = F.interpolate(reference / 255, sources.shape[3:], mode="bilinear", antialias=True)
    views = torch.cat([image[:, None], sources / 255], 1)
    stacked_views = jitter_colors(views.transpose(1, 2).flatten(2, 3), 0.3, 0.2)
    images = stacked_views.unflatten(2, (1 + SOURCE_COUNT, -1)).transpose(1, 2).flatten(0, 1)
    return corrupt_images(jitter_colors(images, 0.06, 0.005)).reshape(views.shape)


def _perturb_prior(
    log_prior: Tensor, affinity: Tensor, true_log_depth: Tensor, valid: Tensor
) -> Tensor:
    """Add a shape error that is smooth in `affinity`, and replace the scale error by a random one.

    The shape error is a sum of random Fourier features (Rahimi and Recht 2007). It imitates the
    errors that the monocular network makes on real images.
    """
    count = _FOURIER_FEATURE_COUNT
    frequencies = torch.randn_like(_sample_uniform(affinity, count, affinity.shape[1]))
    frequencies = frequencies * (0.15 + 0.7 * _sample_uniform(affinity, count, 1) ** 2)
    phases = torch.einsum("bjc,bchw->bjhw", frequencies, affinity)
    phases = phases + math.tau * _sample_uniform(affinity, count, 1, 1)
    error = phases.cos().sum(1, keepdim=True) * (2 / count) ** 0.5
    error = error * _MAX_SHAPE_ERROR * _sample_uniform(error, 1, 1, 1) ** 2
    prior = sum(F.interpolate(x, valid.shape[2:], mode="bilinear") for x in (log_prior, error))
    error_sum = ((prior - true_log_depth) * valid).sum((2, 3), True)
    offset = error_sum / valid.sum((2, 3), True).clamp(min=1)
    is_anchored = _sample_uniform(offset, 1, 1, 1) < _ANCHORED_FRACTION
    scale_std = torch.where(is_anchored, _ANCHORED_SCALE_STD, _UNANCHORED_SCALE_STD)
    return prior - offset + (scale_std * torch.randn_like(offset)).clamp(-0.7, 0.7)


def _perturb_poses(T_source_ref: Tensor) -> Tensor:
    """Return (B, K, 3, 4) poses with Gaussian errors, at a random noise level for each clip."""
    rotations, translations_m = T_source_ref[..., :3, :3], T_source_ref[..., :3, 3]
    is_outlier = _sample_uniform(translations_m, SOURCE_COUNT, 1) < _OUTLIER_VIEW_FRACTION
    noise_level = _sample_uniform(translations_m, 1, 1) * (1 + 4 * is_outlier)
    rotation_errors_rad = torch.randn_like(translations_m) * noise_level * _MAX_ROTATION_STD_RAD
    rotations = rotations + torch.linalg.cross(rotation_errors_rad[..., None], rotations, dim=2)
    baselines_m = translations_m.norm(dim=2, keepdim=True)
    std_m = _MAX_TRANSLATION_STD_M + _MAX_RELATIVE_TRANSLATION_STD * baselines_m
    translations_m = translations_m + torch.randn_like(translations_m) * noise_level * std_m
    return torch.cat([rotations, translations_m[..., None]], 3)


def _perturb_floor(floor_plane: Tensor) -> Tensor:
    """Perturb the plane by about 1.5%, or zero it. It is more often unknown for a high camera."""
    inverse_height = floor_plane.norm(dim=1, keepdim=True)
    noise = 0.025 * _sample_uniform(floor_plane, 1) * torch.randn_like(floor_plane)
    is_known = _sample_uniform(floor_plane, 1) < torch.where(inverse_height > 0.9, 0.6, 0.15)
    return (floor_plane + inverse_height * noise) * is_known
