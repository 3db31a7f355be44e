"""Losses on the (B, 1, H, W) error of log depth. `weight` is 0 where a pixel has no label."""

import torch
from torch import Tensor

MIN_LABEL_DEPTH_M = 0.05  # labels are clamped to this, so that their logarithm is finite
_GRADIENT_WEIGHT = 0.4  # of the error's spatial gradient, for each axis and stride
_LANDMARK_COUNT = 96  # simulated landmarks per image: the size of the matrix that is inverted
_QUERY_COUNT = 512  # pixels per image at which the corrected error is evaluated
_SCALE_VARIANCE = 0.3**2  # prior variance of an image's global offset in log depth
_DROPPED_LANDMARK_STD = 3.0  # in log depth; so large that the landmark has almost no effect
_LIKELIHOOD_WEIGHT = 0.03  # of the term that calibrates the predicted uncertainty


def _compute_weighted_mean(values: Tensor, weight: Tensor) -> Tensor:
    total = (values * weight).sum((1, 2, 3), keepdim=True)
    return total / weight.sum((1, 2, 3), keepdim=True).clamp(min=1e-3)


def compute_depth_loss(error: Tensor, weight: Tensor, scale_weight: float = 0.15) -> Tensor:
    """Return a scale-invariant L1 loss, plus a scale term and multi-scale gradient matching.

    `scale_weight` is small by default, because anchoring corrects the scale at run time. Gradient
    matching (MegaDepth, Li and Snavely 2018) keeps planes flat and edges sharp.
    """
    offset = _compute_weighted_mean(error, weight)
    loss = _compute_weighted_mean((error - offset).abs(), weight) + scale_weight * offset.abs()
    for stride in (1, 2, 4, 8):
        errors, weights = error[..., ::stride, ::stride], weight[..., ::stride, ::stride]
        loss = loss + _GRADIENT_WEIGHT * _compute_weighted_mean(
            errors.diff(dim=3).abs(), weights[..., 1:] * weights[..., :-1]
        )
        loss = loss + _GRADIENT_WEIGHT * _compute_weighted_mean(
            errors.diff(dim=2).abs(), weights[:, :, 1:] * weights[:, :, :-1]
        )
    return loss.mean()


def compute_anchored_loss(error: Tensor, affinity: Tensor, weight: Tensor, image: Tensor) -> Tensor:
    """Return the error that remains after simulated anchoring, plus its negative log-likelihood.

    Noisy landmarks are sampled on the edges of `image`, and Gaussian process regression with a
    Matérn 3/2 kernel on `affinity` interpolates their errors (Rasmussen and Williams 2006). This
    trains the affinity for its use at run time, and calibrates its standard deviation.
    """
    gray = torch.nn.functional.avg_pool2d(image.mean(1, keepdim=True), 2)
    edges = torch.stack(torch.gradient(gray, dim=(2, 3))).abs().sum(0)
    landmark_weights = ((edges.clamp(max=0.4) ** 2) * weight + 1e-9).flatten(1)
    landmark_indices = torch.multinomial(landmark_weights, _LANDMARK_COUNT)
    query_indices = torch.multinomial((weight + 1e-9).flatten(1), _QUERY_COUNT, replacement=True)
    # Each pixel's row holds its error, its predicted standard deviation and its coordinates.
    pixels = torch.cat([error, affinity], dim=1).flatten(2).transpose(1, 2)
    landmarks, queries = (
        pixels.take_along_dim(indices[..., None], 1)
        for indices in (landmark_indices, query_indices)
    )

    def compute_covariance(a: Tensor, b: Tensor) -> Tensor:
        norms = a[..., 2:].square().sum(2)[:, :, None] + b[..., 2:].square().sum(2)[:, None]
        distance = ((norms - 2 * a[..., 2:] @ b[..., 2:].mT).clamp(min=0) + 1e-6).sqrt()
        return a[..., 1:2] * b[..., 1:2].mT * (1 + distance) * (-distance).exp() + _SCALE_VARIANCE

    # Each image drops a random fraction of its landmarks. Tensor shapes stay fixed.
    is_dropped = torch.rand_like(landmarks[..., :1]) < torch.rand_like(landmarks[:, :1, :1]) ** 2
    noise_std = torch.where(
        is_dropped, _DROPPED_LANDMARK_STD, 0.02 + 0.06 * torch.rand_like(landmarks[..., :1])
    )
    gram = compute_covariance(landmarks, landmarks) + torch.diag_embed(noise_std[..., 0] ** 2)
    cross_covariance = compute_covariance(queries, landmarks)
    gain = cross_covariance @ torch.linalg.inv_ex(gram).inverse  # `inv` synchronises with the GPU
    residual = queries[..., :1] - gain @ (
        landmarks[..., :1] + noise_std * torch.randn_like(noise_std)
    )
    variance = (
        queries[..., 1:2] ** 2 + _SCALE_VARIANCE - (gain * cross_covariance).sum(2, keepdim=True)
    )
    laplace_scale = (variance.clamp(min=0) + 1e-4).sqrt() * 0.7  # about std / sqrt(2)
    return (
        residual.abs().mean()
        + _LIKELIHOOD_WEIGHT
        * (residual.detach().abs() / laplace_scale + laplace_scale.log()).mean()
    )
