"""Monodepth2's self-supervised loss (Godard et al. 2019), with known camera poses."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ....geometry import Camera

_SSIM_WEIGHT = 0.85  # of SSIM in the photometric error, as published; L1 has the remainder
_SMOOTHNESS_WEIGHT = 1e-3  # relative to the reprojection loss, as published
_MIN_PROJECTED_DEPTH_M = 1e-3  # prevents division by zero in the projection


def compute_warp_matrix(target: Camera, source: Camera, T_source_target: np.ndarray) -> np.ndarray:
    """Return the (3, 4) projection of a target pixel's (u z, v z, z, 1) into the source image.

    The result is in the coordinates of `grid_sample`, where the image borders are at ±1.
    """
    K_grid = source.with_size(2, 2).K - np.outer([0.5, 0.5, 0], [0, 0, 1])
    matrix = K_grid @ T_source_target[:3]
    matrix[:, :3] = matrix[:, :3] @ np.linalg.inv(target.K)
    return matrix.astype(np.float32)


def warp_sources(sources: Tensor, warps: Tensor, depths_m: Tensor) -> Tensor:
    """Warp (B, S, 3, H, W) `sources` into the target view, at each of (B, D, H, W) `depths_m`.

    `warps` is (B, S, 3, 4), and the result is (B, S, D, 3, H, W).
    """
    (batch_size, source_count), (height, width) = sources.shape[:2], depths_m.shape[2:]
    v, u = (torch.arange(side, device=warps.device)[:, None] for side in (height, width))
    matrices = warps[:, :, None, None, None]
    rays = matrices[..., 0] * u + matrices[..., 1] * v[:, None] + matrices[..., 2]
    x, y, z = (rays[..., i] * depths_m[:, None] + matrices[..., i, 3] for i in range(3))
    z = z.clamp(min=_MIN_PROJECTED_DEPTH_M)
    grid = torch.stack([x / z, y / z], dim=-1).reshape(batch_size * source_count, -1, width, 2)
    warped = F.grid_sample(sources.flatten(0, 1), grid, padding_mode="border", align_corners=False)
    return warped.view(batch_size, source_count, 3, -1, height, width).transpose(2, 3)


def compute_photometric_error(images: Tensor, target: Tensor) -> Tensor:
    """Return the (B, N, H, W) errors of (B, N, 3, H, W) `images` against (B, 3, H, W) `target`.

    The error is a weighted sum of L1 and of SSIM (Wang et al. 2004) in 3x3 windows.
    """
    x, y = _pad_images(images), _pad_images(target[:, None])
    mean_x, mean_y = _compute_window_mean(x), _compute_window_mean(y)
    product, squares = mean_x * mean_y, mean_x.square() + mean_y.square()
    covariance = _compute_window_mean(x * y) - product
    variances = _compute_window_mean(x * x + y * y) - squares
    ssim = (2 * product + 0.01**2) * (2 * covariance + 0.03**2)
    ssim = ssim / ((squares + 0.01**2) * (variances + 0.03**2))
    ssim_error = ((1 - ssim) / 2).clamp(0, 1).mean(2)
    return _SSIM_WEIGHT * ssim_error + (1 - _SSIM_WEIGHT) * (images - target[:, None]).abs().mean(2)


def compute_reprojection_loss(
    depths_m: Tensor, target: Tensor, sources: Tensor, warps: Tensor
) -> Tensor:
    """Return the per-pixel minimum reprojection loss, with auto-masking.

    A pixel that an unwarped source matches better, as on an object that moves with the camera,
    contributes no gradient.
    """
    warped = warp_sources(sources, warps, depths_m)
    errors = compute_photometric_error(warped.flatten(1, 2), target).unflatten(1, warped.shape[1:3])
    identity_errors = compute_photometric_error(sources, target)
    identity_errors = identity_errors + 1e-5 * torch.randn_like(identity_errors)  # breaks ties
    identity_error = identity_errors.amin(1, keepdim=True)
    return torch.minimum(errors.min(1).values, identity_error).mean()


def compute_smoothness_loss(sigmoids: list[Tensor], image: Tensor) -> Tensor:
    """Return the edge-aware smoothness loss of mean-normalised inverse depth, over all scales."""
    terms = []
    for scale, sigmoid in enumerate(sigmoids):
        scaled_image = F.avg_pool2d(image, 2**scale)
        normalized = sigmoid / (sigmoid.mean((2, 3), keepdim=True) + 1e-7)
        for axis in (2, 3):
            weight = (-scaled_image.diff(dim=axis).abs().mean(1, keepdim=True)).exp()
            terms.append((normalized.diff(dim=axis).abs() * weight).mean() / 2**scale)
    return torch.stack(terms).sum() * _SMOOTHNESS_WEIGHT / len(sigmoids)


def _pad_images(images: Tensor) -> Tensor:
    return F.pad(images.flatten(1, 2), (1, 1, 1, 1), "reflect").unflatten(1, (-1, 3))


def _compute_window_mean(images: Tensor) -> Tensor:
    """Return the mean of each 3x3 window. On a CPU this is three times as fast as pooling."""
    rows = images[..., :-2] + images[..., 1:-1] + images[..., 2:]
    return (rows[..., :-2, :] + rows[..., 1:-1, :] + rows[..., 2:, :]) / 9
