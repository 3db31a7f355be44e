"""Plane-sweep cost volumes. Image coordinates run from -1 at one border to 1 at the other.

The projection uses no matrix product, because the FP16 conversion would round its result to whole
pixels.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

GROUP_COUNT = 4  # channel groups of the group-wise correlation (Guo et al., CVPR 2019)
GEOMETRY_CHANNELS = 3  # visibility, parallax and depth ratio
_MIN_DEPTH_RATIO = 0.05  # source depth over reference depth; prevents division by zero
_CONTRAST_GAIN = 4.0  # differences between hypotheses are small relative to the mean score


def compute_rays(intrinsics: Tensor, height: int, width: int) -> tuple[Tensor, Tensor]:
    """Return x (B, 1, 1, W) and y (B, 1, H, 1) of each pixel's ray at a depth of 1.

    `intrinsics` is (B, 4): fx, fy, cx, cy as fractions of the image size.
    """
    u, v = ((torch.arange(side, device=intrinsics.device) + 0.5) / side for side in (width, height))
    fx, fy, cx, cy = intrinsics[:, :, None, None].split(1, dim=1)
    return (u - cx) / fx, (v[:, None] - cy) / fy


def compute_cost_volume(
    features: Tensor, log_depths: Tensor, intrinsics: Tensor, T_source_ref: Tensor
) -> tuple[Tensor, Tensor]:
    """Correlate the reference view with K source views at D depth hypotheses per pixel.

    `features` is (B, 1 + K, C, H, W) with the reference first, and `log_depths` (B, D, H, W).
    Returns (B * K, G * D + 3, H, W) group scores, visibility, parallax and depth ratio; and
    (B, K, D, H, W) mean scores, relative to their mean over the hypotheses.
    """
    batch_size, view_count, channels, height, width = (int(side) for side in features.shape)
    ray_x, ray_y = (values[:, None] for values in compute_rays(intrinsics, height, width))
    inverse_depths = (-log_depths).exp()[:, None]
    coordinates = []
    for row in range(3):
        a, b, c, t = T_source_ref[:, :, row, :, None, None].split(1, dim=2)
        coordinates.append(a * ray_x + b * ray_y + c + t * inverse_depths)  # (B, K, D, H, W)
    fx, fy, cx, cy = 2 * intrinsics.T[:, :, None, None, None, None]
    z = coordinates[2].clamp(min=_MIN_DEPTH_RATIO)
    x = (fx * coordinates[0] / z + (cx - 1)).clamp(-2, 2)
    y = (fy * coordinates[1] / z + (cy - 1)).clamp(-2, 2)
    grid = torch.stack([x, y], 5).reshape(batch_size * (view_count - 1), -1, width, 2)
    warped = F.grid_sample(features[:, 1:].flatten(0, 1), grid, align_corners=False)
    groups = GROUP_COUNT, channels // GROUP_COUNT
    warped = warped.reshape(batch_size, view_count - 1, *groups, -1, height, width)
    reference = features[:, 0].reshape(batch_size, 1, *groups, 1, height, width)
    scores = (warped * reference).sum(3) * GROUP_COUNT
    border = torch.maximum(x.abs(), y.abs())
    parallax_px2 = ((x[:, :, -1] - x[:, :, 0]) * width) ** 2 + (
        (y[:, :, -1] - y[:, :, 0]) * height
    ) ** 2
    geometry = [(border < 1).float().mean(2), (parallax_px2 / 4 + 0.01).log() / 4, z.mean(2).log()]
    is_inside = (border < 1 - 1 / height).float()[:, :, None]
    mean = (scores * is_inside).sum(3, keepdim=True) / is_inside.sum(3, keepdim=True).clamp(min=1)
    contrast = _CONTRAST_GAIN * (scores - mean) * is_inside
    volume = torch.cat([(contrast + 0.5 * mean).flatten(2, 3), torch.stack(geometry, 2)], 2)
    return volume.flatten(0, 1), contrast.mean(2)
