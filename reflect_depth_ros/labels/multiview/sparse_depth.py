"""Triangulation against past and future keyframes, and the fit of the teacher's depth to it."""

from dataclasses import replace

import cv2
import numpy as np

from ...depth.anchoring.gaussian_process import (
    CONFIDENCE_TOLERANCE,
    DepthResiduals,
    compute_confidence,
    correct_depth,
)
from ...depth.prior import DEPTH_RANGE_M, DepthPrior, convert_relative_depth
from ...depth.stereo.bundle_adjustment import (
    LandmarkObservations,
    adjust_bundle,
    rescale_to_recorded_poses,
)
from ...depth.stereo.matching import Matcher
from ...geometry.warping import sample_bilinear
from .keyframe_state import KeyframeState, ParallelMap, select_neighbors

_MIN_POINTS = 20  # a view with fewer is not matched, and its scale counts as unknown
_MAX_RELATIVE_STD = 0.25  # fraction of depth; less precise points are dropped
_LIMIT_MARGIN = 0.1  # log depth; points this near a plane are excluded from the initial scale
_HOLE_AFFINITY_DISTANCE = 2.0  # decorrelates a false hole from its surroundings
# For each Gauss-Newton step: the outlier threshold in standard deviations, and whether poses move.
_FIRST_SCHEDULE = [(24.0, False), (24.0, True), (9.0, True), (4.0, True), (2.0, False)]
_LATER_SCHEDULE = [(9.0, False), (6.0, True), (3.0, True), (2.0, True), (2.0, False)]
Round = tuple[tuple[int, ...], list[tuple[float, bool]]]  # neighbour steps, and the schedule
# Each round matches more distant views, starting from the previous round's depth.
ROUNDS: list[Round] = [
    ((1,), _FIRST_SCHEDULE),
    ((2, 5), _LATER_SCHEDULE),
    ((2, 5, 12), _LATER_SCHEDULE),
]


def triangulate_views(
    views: list[KeyframeState],
    T_recorded: np.ndarray,
    matching_round: Round,
    map_in_parallel: ParallelMap,
    refine_poses: bool,
) -> None:
    """Run one round of matching and bundle adjustment.

    Sets the `points` of each view and, with `refine_poses`, its `T_odom_cam`.
    """
    steps, schedule = matching_round
    view_observations = map_in_parallel(
        lambda index: _match_view(views, index, steps), range(len(views))
    )
    observations = [observation for observation in view_observations if observation is not None]
    poses = np.array([view.T_odom_cam for view in views])
    schedule = [
        (threshold_sigmas, move_poses and refine_poses) for threshold_sigmas, move_poses in schedule
    ]
    poses = adjust_bundle(observations, views[0].camera, T_recorded, poses, schedule)
    if refine_poses and matching_round is ROUNDS[-1]:
        poses = rescale_to_recorded_poses(observations, views[0].camera, T_recorded, poses)
    for view, T_odom_cam, observation in zip(views, poses, view_observations, strict=True):
        view.T_odom_cam = T_odom_cam
        view.points = (
            DepthResiduals.create_empty()
            if observation is None
            else _compute_residuals(view, observation)
        )


def fit_depth(view: KeyframeState, residuals: DepthResiduals, max_depth_m: np.ndarray) -> None:
    """Correct the teacher's depth with `residuals`, by Gaussian process regression.

    Sets `view.depth_m`, limited to `max_depth_m`, and `view.weight`.
    """
    prior, log_limit = view.prior, np.log(max_depth_m)
    columns, rows = residuals.pixels.astype(int).T
    log_depth = prior.log_depth[rows, columns] + residuals.values
    is_unconstrained = log_depth < log_limit[rows, columns] - _LIMIT_MARGIN
    scale_residuals = (
        residuals.values[is_unconstrained]
        if is_unconstrained.sum() > _MIN_POINTS
        else residuals.values
    )
    log_scale = float(np.median(scale_residuals)) if len(scale_residuals) else 0.0
    # A teacher predicts false holes in a glossy floor. Keep their error from spreading.
    hole_log_depth = np.maximum(prior.log_depth + np.float32(log_scale) - log_limit, 0)
    hole_affinity = _HOLE_AFFINITY_DISTANCE * np.minimum(
        cv2.resize(hole_log_depth, prior.affinity.shape[:0:-1]) / 0.2, 1
    )
    prior = DepthPrior(
        prior.camera,
        prior.log_depth - hole_log_depth,
        np.vstack([prior.affinity, hole_affinity[None]]),
    )
    residuals = replace(residuals, values=residuals.values + hole_log_depth[rows, columns])
    correction = correct_depth(prior, residuals, log_scale)
    view.depth_m = np.minimum(np.exp(correction.log_depth), max_depth_m).clip(*DEPTH_RANGE_M)
    confidence = compute_confidence(correction, 0.0 if len(residuals) >= _MIN_POINTS else 1.0)
    view.weight = (
        np.square(np.log1p(-confidence) / (CONFIDENCE_TOLERANCE * view.depth_m)) / 2 * view.usable
    )


def fit_gain_and_shift(view: KeyframeState) -> None:
    """Convert a relative-depth prediction to a metric `view.prior`, by fitting it to the points."""
    pixels, depth_m = view.points.pixels, view.points.compute_points_m(view.prior)[:, 2]
    normalized_pixels = (pixels + 0.5) / view.depth_m.shape[::-1]
    metric_m = convert_relative_depth(view.prediction, normalized_pixels, depth_m)
    view.prior = DepthPrior.from_depth(
        view.camera, metric_m, view.prediction.extras.get("affinity")
    )
    values = np.log(depth_m) - sample_bilinear(view.prior.log_depth, pixels)
    view.points = replace(view.points, values=values)


def _match_view(
    views: list[KeyframeState], index: int, steps: tuple[int, ...]
) -> LandmarkObservations | None:
    view, neighbor_indices = views[index], select_neighbors(views, index, steps)
    # A patch that touches the robot's body moves with the robot.
    matchable = cv2.erode(view.usable.view(np.uint8), np.ones((9, 9), np.uint8)).view(bool)
    matcher = Matcher(view.camera, view.texture, matchable)
    if len(matcher.pixels) < _MIN_POINTS or not neighbor_indices:
        return None
    matches = [
        matcher.find_matches(views[i].texture, views[i].compute_transform_from(view), view.depth_m)
        for i in neighbor_indices
    ]
    initial_log_depth = np.log(view.depth_m[matcher.rows, matcher.columns])
    return LandmarkObservations(index, neighbor_indices, matcher.pixels, matches, initial_log_depth)


def _compute_residuals(view: KeyframeState, observation: LandmarkObservations) -> DepthResiduals:
    assert observation.variance is not None and observation.inlier_view_counts is not None
    values = observation.log_depth - sample_bilinear(view.prior.log_depth, observation.pixels)
    is_reliable = (observation.inlier_view_counts >= 2) & (
        observation.variance < _MAX_RELATIVE_STD**2
    )
    return DepthResiduals(observation.pixels, values, observation.variance)[is_reliable]
