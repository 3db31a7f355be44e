"""Fusion of each keyframe's depth with the reprojected depth of its neighbours."""

from dataclasses import dataclass

import cv2
import numpy as np

from .keyframe_state import KeyframeState, select_neighbors
from .reprojection import splat_depth

NEIGHBOR_STEPS = (1, 2, 4, 7, 11, 16)  # keyframes; few enough for the remaining pose drift
_KERNEL_WIDTHS = (0.3, 0.1)  # fractions of depth, one per iteration, from coarse to fine
_MAX_RESIDUAL = 0.2  # fraction of depth; limits one outlier's effect on the uncertainty


@dataclass(frozen=True)
class FusedDepth:
    """The fused depth of one keyframe, and its uncertainty."""

    depth_m: np.ndarray
    relative_std: np.ndarray  # (H, W) the expected error, as a fraction of depth


def fuse_depth(views: list[KeyframeState], index: int, steps: tuple[int, ...]) -> FusedDepth:
    """Fuse `views[index]` with the neighbours that are `steps` keyframes away.

    Each pixel is a robust weighted mean, computed by iteratively reweighted least squares with the
    Geman-McClure weight function.
    """
    view = views[index]
    projections = [(view.depth_m, view.weight)] + [
        splat_depth(other.depth_m, other.weight, view.camera, view.compute_transform_from(other))
        for other in (views[i] for i in select_neighbors(views, index, steps))
    ]
    depths_m, weights = map(np.array, zip(*projections, strict=True))
    weights *= np.square(view.depth_m)
    relative_offsets = (depths_m / view.depth_m - 1).clip(-1, 2)
    center = np.zeros_like(view.depth_m)
    for width in _KERNEL_WIDTHS:
        robust_weights = weights / np.square(1 + np.square((relative_offsets - center) / width))
        center = (robust_weights * relative_offsets).sum(axis=0) / (
            robust_weights.sum(axis=0) + 1e-9
        )
    depth_m = view.depth_m * (1 + center)
    total_weight = weights.sum(axis=0) + 1e-9
    mean_residual = (weights * np.minimum(np.abs(relative_offsets - center), _MAX_RESIDUAL)).sum(
        axis=0
    ) / total_weight
    single_view_std = np.minimum(1 / (np.sqrt(view.weight + 1e-9) * view.depth_m), 0.4)
    fused_std = 1 / np.sqrt(robust_weights.sum(axis=0) + 1e-9)
    edge_step = cv2.morphologyEx(np.log(depth_m), cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    # The gains are fitted to measured errors.
    relative_std = (
        cv2.blur(mean_residual, (9, 9)) + 0.1 * single_view_std + 0.35 * fused_std + 0.1 * edge_step
    )
    return FusedDepth(depth_m, relative_std + 0.2 * np.abs(center))
