"""Dense multi-view stereo: a plane sweep around the current depth, with semi-global matching.

The methods are those of Collins (1996) and Hirschmüller (2008). Each pixel has its own depth
hypotheses, and costs are aggregated along four paths.
"""

import cv2
import numpy as np
import warp as wp

from ...compute.kernel_launcher import launch_kernel
from .keyframe_state import KeyframeState, compute_edge_strength, select_neighbors
from .reprojection import compute_pixel_transform

wp.set_module_options({"enable_backward": False})

_NEIGHBOR_STEPS = (1, 3, 8)  # keyframes before and after
_HYPOTHESIS_INDICES = np.arange(-13, 14)
# The depth hypotheses relative to the current estimate, more densely spaced near it.
_LOG_DEPTH_OFFSETS = (
    0.045 * _HYPOTHESIS_INDICES * (1 + 0.7 * (_HYPOTHESIS_INDICES / 13) ** 2)
).astype(np.float32)
_COLOR_LEVELS = 100.0  # the sum of RGB differences at which the colour cost saturates
_TEXTURE_LEVELS = 65.0  # the difference at which the texture cost saturates
# The cost of each offset. Farther ones cost more, because reflections lie behind their surface.
_PRIOR_COST = (
    0.013 * np.sqrt(np.abs(_LOG_DEPTH_OFFSETS) + 0.05) * (1 + (_LOG_DEPTH_OFFSETS > 0) / 2)
).astype(np.float32)
_STEP_PENALTY = 0.1  # SGM's P1: the cost of differing from the adjacent pixel by one hypothesis
_JUMP_PENALTY = 2.5  # SGM's P2 minus P1: the extra cost of a larger difference, away from edges
_EDGE_LEVELS = 10.0  # the edge strength that halves `_JUMP_PENALTY`
_OUT_OF_VIEW_COST = 0.4  # neutral, between a match (0) and a mismatch (up to 2)


@wp.kernel
def _accumulate_matching_cost(
    first_row: int,
    features: wp.array2d[wp.vec4],
    other_features: wp.array2d[wp.vec4],
    inverse_depth: wp.array3d[float],
    M: wp.mat33,
    translation: wp.vec3,
    cost: wp.array3d[float],
) -> None:
    """Add one other view's matching cost, at every second pixel.

    Hypotheses that were clamped to the same depth share one lookup.
    """
    row = first_row + wp.tid()
    right, bottom = float(other_features.shape[1] - 1), float(other_features.shape[0] - 1)
    for column in range(inverse_depth.shape[1]):
        ray = M * wp.vec3(float(2 * column), float(2 * row), 1.0)
        feature = features[2 * row, 2 * column]
        last_inverse_depth, match_cost = float(-1.0), float(0.0)
        for hypothesis in range(inverse_depth.shape[2]):
            if inverse_depth[row, column, hypothesis] != last_inverse_depth:
                last_inverse_depth = inverse_depth[row, column, hypothesis]
                p = ray + translation * last_inverse_depth
                scale = 1.0 / p[2]
                u, v = p[0] * scale, p[1] * scale
                match_cost = _OUT_OF_VIEW_COST
                if p[2] > 0.05 and u >= 0.0 and v >= 0.0 and u < right and v < bottom:
                    x, y = int(u), int(v)
                    a, b = u - float(x), v - float(y)
                    upper = wp.lerp(other_features[y, x], other_features[y, x + 1], a)
                    lower = wp.lerp(other_features[y + 1, x], other_features[y + 1, x + 1], a)
                    difference = wp.abs(wp.lerp(upper, lower, b) - feature)
                    color_cost = wp.min(difference[0] + difference[1] + difference[2], 1.0)
                    match_cost = color_cost + wp.min(difference[3], 1.0)
            cost[row, column, hypothesis] = cost[row, column, hypothesis] + match_cost


@wp.kernel
def _aggregate_row_costs(
    first_row: int,
    cost: wp.array3d[float],
    jump_penalty: wp.array2d[float],
    path_cost: wp.array2d[float],
    total_cost: wp.array3d[float],
) -> None:
    """Aggregate costs along one row, in both directions.

    `path_cost` is a work buffer of two rows, each with a large value at both ends.
    """
    row, length, hypothesis_count = first_row + wp.tid(), cost.shape[1], cost.shape[2]
    for backward in range(2):
        previous_min = float(0.0)
        for step in range(length):
            column = step + backward * (length - 1 - 2 * step)
            current, previous = step % 2, 1 - step % 2
            jump_cost = previous_min + jump_penalty[row, column] * float(wp.min(step, 1))
            current_min = float(1.0e9)
            for hypothesis in range(hypothesis_count):
                step_cost = (
                    wp.min(path_cost[previous, hypothesis], path_cost[previous, hypothesis + 2])
                    + _STEP_PENALTY
                )
                best = wp.max(
                    wp.min(wp.min(path_cost[previous, hypothesis + 1], step_cost), jump_cost),
                    previous_min,
                )
                value = cost[row, column, hypothesis] + best - previous_min
                path_cost[current, hypothesis + 1] = value
                total_cost[row, column, hypothesis] = total_cost[row, column, hypothesis] + value
                current_min = wp.min(current_min, value)
            previous_min = current_min


def sweep_depth(views: list[KeyframeState], index: int, max_depth_m: np.ndarray) -> np.ndarray:
    """Return the refined (H, W) depth of `views[index]`, at most `max_depth_m`.

    Where the images have no texture, the current estimate is kept.
    """
    view, others = views[index], select_neighbors(views, index, _NEIGHBOR_STEPS)
    prior_inverse_depth = 1 / view.depth_m[::2, ::2, None]
    inverse_depth = np.maximum(
        prior_inverse_depth * np.exp(-_LOG_DEPTH_OFFSETS), 1 / max_depth_m[::2, ::2, None]
    )
    cost = _compute_cost_volume(view, [views[i] for i in others], inverse_depth)
    prior_weight = np.sqrt(view.weight[::2, ::2, None]) / prior_inverse_depth
    cost += _PRIOR_COST * np.minimum(prior_weight, 20)
    offset = cv2.medianBlur(_find_best_offset(_aggregate_costs(cost, view.rgb)), 3)
    upsampling, size = np.eye(2, 3) * 2, view.depth_m.shape[::-1]
    offset = cv2.warpAffine(offset, upsampling, size, borderMode=cv2.BORDER_REPLICATE)
    return np.minimum(view.depth_m * np.exp(offset), max_depth_m)


def _aggregate_costs(cost: np.ndarray, rgb: np.ndarray) -> np.ndarray:
    edges = compute_edge_strength(rgb)[::2, ::2].astype(np.float32)
    jump_penalty = _STEP_PENALTY + _JUMP_PENALTY / (1 + edges / _EDGE_LEVELS)
    total_cost = np.zeros_like(cost)
    path_cost = np.full((2, len(_LOG_DEPTH_OFFSETS) + 2), 1e9, np.float32)
    for pass_cost, pass_penalty, pass_total in (
        (cost, jump_penalty, total_cost),
        (cost.swapaxes(0, 1), jump_penalty.T, total_cost.swapaxes(0, 1)),
    ):
        launch_kernel(
            _aggregate_row_costs,
            len(pass_cost),
            [pass_cost, pass_penalty, path_cost],
            outputs=[pass_total],
            grain_size=len(pass_cost),
        )
    return total_cost


def _find_best_offset(cost: np.ndarray) -> np.ndarray:
    """Return the minimum of a parabola through the lowest cost and its two neighbours."""
    best = cost.argmin(axis=2).clip(1, len(_LOG_DEPTH_OFFSETS) - 2)
    nearby_costs = np.take_along_axis(cost, best[..., None] + [-1, 0, 1], 2)
    lower_cost, best_cost, upper_cost = nearby_costs.transpose(2, 0, 1)
    curvature = lower_cost + upper_cost - 2 * best_cost
    subindex = ((lower_cost - upper_cost) / (2 * curvature + 1e-6)).clip(-0.5, 0.5)
    return np.interp(
        best + subindex, _HYPOTHESIS_INDICES - _HYPOTHESIS_INDICES[0], _LOG_DEPTH_OFFSETS
    ).astype(np.float32)


def _compute_cost_volume(
    view: KeyframeState, others: list[KeyframeState], inverse_depth: np.ndarray
) -> np.ndarray:
    cost = np.zeros_like(inverse_depth)
    features = _compute_features(view)
    row_count = len(inverse_depth)
    for other in others:
        inputs = [
            features,
            _compute_features(other),
            inverse_depth,
            *compute_pixel_transform(view.camera, other.compute_transform_from(view)),
        ]
        launch_kernel(
            _accumulate_matching_cost, row_count, inputs, outputs=[cost], grain_size=row_count
        )
    return cv2.blur(cost, (3, 3)) / max(len(others), 1)


def _compute_features(view: KeyframeState) -> np.ndarray:
    """Return (H, W, 4) colour and texture, scaled so that each cost saturates at 1."""
    # Without the blur, interpolation would smooth noise and favour some depths over others.
    blurred = cv2.GaussianBlur(cv2.merge([view.rgb, view.texture]), (3, 3), 0.8)
    scales = np.diag([1 / _COLOR_LEVELS] * 3 + [1 / _TEXTURE_LEVELS])
    return cv2.transform(blurred.astype(np.float32), scales)
