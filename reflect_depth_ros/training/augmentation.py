"""Augmentation of (B, 3, H, W) images in [0, 1]. Each image gets its own random parameters."""

import math

import torch
from torch import Tensor

from ..config.pretrained import IMAGENET_MEAN, IMAGENET_STD
from .cuda_graph import get_device_constant

_LUMA_WEIGHTS = (0.299, 0.587, 0.114)  # of red, green and blue (ITU-R BT.601)
_MAX_NOISE_STD = 0.025  # of the sensor noise, as a fraction of white
_MAX_DCT_STEP = 0.02  # per unit of frequency, as a fraction of white: about JPEG quality 70


def sample_symmetric_uniform(batch: Tensor, limit: float) -> Tensor:
    """Return (B, 1, 1, 1) values in ±`limit`, one for each item of `batch` and on its device."""
    return limit * (2 * torch.rand(len(batch), 1, 1, 1, device=batch.device) - 1)


def jitter_colors(image: Tensor, strength: float = 0.2, hue_range: float = 0.1) -> Tensor:
    """Scale brightness, saturation and contrast by 1 ± `strength`, and rotate the hue.

    The hue rotates about the grey axis of RGB space, by up to `hue_range` of a full circle.
    """
    image = image * (1 + sample_symmetric_uniform(image, strength))
    luma_weights = get_device_constant(_LUMA_WEIGHTS, image.device)[:, None, None]
    gray = (image * luma_weights).sum(1, keepdim=True)
    mean, chroma = gray.mean((2, 3), keepdim=True), image - gray
    angle_rad = sample_symmetric_uniform(image, 2 * math.pi * hue_range)
    orthogonal = (chroma.roll(1, 1) - chroma.roll(-1, 1)) / math.sqrt(3)  # rotated by 90 degrees
    saturation = 1 + sample_symmetric_uniform(image, strength)
    chroma = (chroma * angle_rad.cos() + orthogonal * angle_rad.sin()) * saturation
    contrast = 1 + sample_symmetric_uniform(image, strength)
    return (mean + (gray + chroma - mean) * contrast).clamp(0, 1)


def corrupt_images(image: Tensor) -> Tensor:
    """Add sensor noise, then quantise 8x8 DCT blocks as JPEG does. H and W are multiples of 8."""
    noise_std = _MAX_NOISE_STD * sample_symmetric_uniform(image, 1).abs() ** 1.5
    image = image + noise_std * torch.randn_like(image)
    index = torch.arange(8, device=image.device)
    basis = ((index + 0.5) * index[:, None] * math.pi / 8).cos()
    basis = basis / basis.norm(dim=1, keepdim=True)
    basis = torch.kron(basis, basis)
    batch_size, channel_count, height, width = image.shape
    blocks = image.reshape(batch_size, -1, 8, width // 8, 8).transpose(2, 3).flatten(3)
    base_step = 1e-4 + _MAX_DCT_STEP * sample_symmetric_uniform(image, 1) ** 2
    step = base_step * (1 + index + index[:, None]).ravel()
    blocks = ((blocks @ basis.T / step).round() * step @ basis).unflatten(3, (8, 8))
    return blocks.transpose(2, 3).reshape(batch_size, channel_count, height, width).clamp(0, 1)


def normalize_images(image: Tensor) -> Tensor:
    """Normalise by ImageNet's mean and standard deviation, as the pretrained encoders expect."""
    mean, std = (
        get_device_constant(values, image.device)[:, None, None]
        for values in (IMAGENET_MEAN, IMAGENET_STD)
    )
    return (image - mean) / std


def flip_random_items(*tensors: Tensor) -> list[Tensor]:
    """Flip each item horizontally with probability 0.5, equally in all (B, C, H, W) `tensors`."""
    is_flipped = sample_symmetric_uniform(tensors[0], 1) > 0
    return [torch.where(is_flipped, values.flip(3), values) for values in tensors]
