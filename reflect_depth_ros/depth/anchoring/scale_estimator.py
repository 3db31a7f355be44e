"""Anchoring: the correction of a depth prior to metres, from landmarks and the floor.

A log scale is the logarithm of metric depth over the network's depth.
"""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy.spatial import cKDTree

from ...config import DepthConfig
from ...faults import Fault, FaultCode
from ...geometry import Camera
from ...geometry.transforms import compute_rotation_angle_rad, invert_transform
from ...geometry.warping import sample_bilinear
from ..pose_correction.clock_offset import MovingPose
from ..prior import DepthPrior
from ..stereo.keyframe_buffer import StereoKeyframe
from ..stereo.matching import extract_texture
from ..stereo.sparse_stereo import PoseResiduals, SparseStereo
from .floor_check import FloorScaleCheck
from .floor_constraints import FloorConstraints, FloorPlane
from .gaussian_process import NETWORK_SCALE_STD, DepthCorrection, DepthResiduals, correct_depth
from .landmarks import LandmarkStore
from .scale_hypotheses import ScaleComparison, compare_scales
from .scale_sweep import DepthSweep, downsample_image

# The Kalman filter on log scale.
_SCALE_DRIFT_STD = 0.003  # process noise of the landmarks' common scale, per triangulation
_NEIGHBOR_RADIUS_FRACTION = 1 / 40  # of the image's width: about half a landmark cell
_MIN_NEIGHBOR_COUNT = 5  # with no more new points near a constraint, all points are compared
_HALVING_NEIGHBOR_COUNT = 3  # such points halve the standard deviation of the network's scale
_NO_OVERLAP_STD = 0.055  # added if no new point is near a constraint
_FLOOR_SCALE_STD = 0.03  # upper limit of the filter's standard deviation with the floor in view

# The scale of a view with few residuals.
_HALF_SUPPORT_COUNT = 60  # residuals at which a view's own scale and the mean have equal weight
_MEAN_SCALE_VIEW_COUNT = 50  # views that the mean scale averages
_SPARSE_RESIDUAL_COUNT = 100  # with fewer in view, much of the image has only the network's scale

# The floor.
_MIN_SCALE_LANDMARK_COUNT = 20  # with more in view, their scale narrows the search for the floor
_MIN_LEVEL_COUNT = 4  # consecutive predictions without a ramp, before floor constraints resume

# Triangulation, and the test against alternative scales.
_SWEEP_SIZES = ((32, 1), (96, 2))  # patches and selected views: first test, and full test
_MIN_SEED_COUNT = 8  # sweep matches from which matching can start without the floor
_MAX_BASELINE_STD = 0.08  # of log scale: about 8 cm of travel; rotation in place gives less
_MAX_SPARSE_BASELINE_STD = 0.2  # with sparse residuals: still better than the network alone
_MAX_HIGHLIGHT_MARGIN = 50.0  # log likelihood ratio; a glossy floor gives a false scale up to 20
_RESET_SIGMAS = 3.0  # a smaller innovation of a triangulation may be a pose error
_FLOOR_CONTRADICTION_SIGMAS = 2.5  # the same, for withholding depth that the floor constrains
_MAX_NETWORK_LOG_RATIO = 0.9  # a factor of 2.5; in real rooms the mean stays within 1.5
_MAX_MOUNTING_CHANGE_RAD = 0.035  # moves a landmark by about half a cell

# Whether a view's scale is constrained. Errors are of log depth.
_MAX_SCALE_STD = 0.15  # above this, one frame in seven is over 25% wrong
_MIN_NETWORK_ERROR = 0.1  # far from any residual, when the network's scale is steady
_SLOPE_NETWORK_ERROR = 0.25  # the same between two slopes, where the predicted floor is wrong
_MAX_EXTRAPOLATION_ERROR = 0.06  # mean over the image; the worst 3% of hand-held frames exceed it
_COVERAGE_DECAY_RAD = 0.3  # change of view over which the network's scale error decorrelates

_UNANCHORED = Fault(
    FaultCode.SCALE_UNOBSERVED,
    "Depth is not in metres yet: the camera has not moved far enough past a textured surface. "
    "Rotation in place is not sufficient. Drive about 20 cm, or give the camera's height above "
    "the floor (base_footprint in TF, or input.camera_height_m).",
)
_CONTRADICTED = Fault(
    FaultCode.SCALE_AMBIGUOUS,
    "Depth is withheld: the images fit another scale better than the estimated one. Drive further "
    "past textured surfaces. If this persists, check the poses and the calibration.",
)
_UNCONSTRAINED = Fault(
    FaultCode.SCALE_AMBIGUOUS,
    "Depth is withheld: too little of this view has been measured to determine its scale. "
    "Rotation in place measures nothing. Move about 10 cm, or bring the floor into view and give "
    "the camera's height (base_footprint in TF, or input.camera_height_m).",
)


@dataclass(frozen=True)
class _Measurement:
    """The results of the scale sweep and the triangulation of one frame."""

    sweep: DepthSweep
    expected_log_depth: np.ndarray  # (H, W) from the landmarks and the floor alone
    points: DepthResiduals  # triangulated; empty on failure
    scale_variance: float  # of the log scale that `points` share
    is_restart: bool  # matching started from the sweep's best scale, not from `expected_log_depth`
    pose_residuals: PoseResiduals | None  # None if triangulation failed


class ScaleEstimator:
    """Maintains one camera's landmarks and scale, and corrects each prediction with them."""

    def __init__(self, camera: Camera, usable: np.ndarray, config: DepthConfig) -> None:
        self.is_anchored = False  # whether landmarks or the floor have ever given a scale
        self.scale_variance = 1.0  # of the landmarks' common log scale
        self.is_contradicted = False  # whether the latest sweep refuted the scale
        self.is_constrained = False  # whether residuals determine the scale of the latest view
        self.is_static = usable  # (H, W) bool: the next view's pixels that may give landmarks
        self._camera, self._usable, self._config = camera, usable, config
        self._log_scale = 0.0  # expected in the next view
        self._mean_log_scale = self._mean_scale_weight = 0.0
        self._coverage, self._coverage_decay = 0.0, 1.0
        self._level_count = _MIN_LEVEL_COUNT  # predictions since the floor looked like a ramp
        self.reset_landmarks()
        self._floor_check = FloorScaleCheck()

    def reset_landmarks(self) -> None:
        """Discard the landmarks and keyframes after a jump of the poses. The scale is kept."""
        self.landmarks = LandmarkStore(self._camera)
        self._stereo = SparseStereo(self._camera, self._usable)
        self._T_odom_previous: np.ndarray | None = None

    def rotate_camera(self, T_old_new: np.ndarray) -> None:
        """Apply a change of the estimated mounting. A large change invalidates the landmarks."""
        if compute_rotation_angle_rad(T_old_new) > _MAX_MOUNTING_CHANGE_RAD:
            self.landmarks = LandmarkStore(self._camera)
        self._stereo.keyframes.rotate_cameras(T_old_new)

    @property
    def warning(self) -> Fault | None:
        """A scale of the poses that is far from the network's, and not confirmed by the floor."""
        if abs(self._mean_log_scale) < _MAX_NETWORK_LOG_RATIO or self._floor_check.has_agreed:
            return None
        return Fault(
            FaultCode.SCALE_CONFLICT,
            f"Distances from the poses are {np.exp(self._mean_log_scale):.2f} times the network's "
            "estimate. Depth follows the poses. Unless the scene is a close-up or a very large "
            "space, check that the poses are in metres.",
        )

    def get_fault(self, is_network_metric: bool) -> Fault | None:
        """Return why the latest correction is not known to be in metres, if it is not.

        `is_network_metric` means that the network was trained on this robot and needs no anchoring.
        """
        if fault := self._floor_check.fault:
            return fault
        if self.is_anchored and self.is_contradicted:
            return _CONTRADICTED
        if is_network_metric or (self.is_anchored and self.is_constrained):
            return None
        return _UNCONSTRAINED if self.is_anchored else _UNANCHORED

    @property
    def is_scale_missing(self) -> bool:
        """Whether the latest view has no measured scale, as opposed to a refuted one."""
        return self.get_fault(False) in (_UNANCHORED, _UNCONSTRAINED)

    def anchor_depth(
        self,
        prior: DepthPrior,
        gray: np.ndarray,
        pose: MovingPose,
        clock_offset_s: float,
        floor_plane: FloorPlane | None,
        should_triangulate: bool,
    ) -> tuple[DepthCorrection, PoseResiduals | None]:
        """Return the corrected depth, and the pose residuals if this frame was triangulated."""
        T_odom_cam = pose.extrapolate_pose(clock_offset_s)
        brightness = _compute_log_brightness(gray)
        visible = self.landmarks.compute_residuals(prior, T_odom_cam, brightness, self._log_scale)
        visible = self._select_static(visible)
        floor, on_floor = None, DepthResiduals.create_empty()
        if floor_plane is not None and self._config.use_floor:
            floor = FloorConstraints(prior, T_odom_cam, floor_plane, self._usable)
        # During a conflict, floor constraints would bias the matches that have to resolve it.
        if floor is not None and not self._floor_check.fault:
            on_floor = self._find_floor_residuals(floor, visible)
        if len(on_floor):
            self.is_anchored = True
            self.scale_variance = min(self.scale_variance, _FLOOR_SCALE_STD**2)

        measurement = None
        if should_triangulate:
            current = StereoKeyframe(extract_texture(gray), pose, downsample_image(gray))
            measurement = self._measure_depth(current, prior, visible, on_floor, clock_offset_s)
            new, variance = measurement.points, measurement.scale_variance
            if floor is not None and len(new):
                surface = on_floor if len(on_floor) else floor.find_surface()
                if self._floor_check.add_triangulation(
                    prior, T_odom_cam, floor.height_m, surface, new, variance
                ):
                    on_floor = surface  # even if the network's scale for it is far from the rest
            if len(new) and self._should_reset(prior, measurement):
                self.landmarks, self.is_anchored = LandmarkStore(self._camera), True
                self._log_scale, self.scale_variance = float(np.median(new.values)), variance
                visible = on_floor = DepthResiduals.create_empty()
            else:
                if floor is not None and not self._floor_check.fault:
                    new = new[~floor.find_reflections(new, measurement.expected_log_depth)]
                if len(new):
                    innovations = _compute_innovations(prior, measurement.expected_log_depth, new)
                    visible, new = self._fuse_scales(innovations, on_floor, visible, new, variance)
            if len(new):
                visible = self.landmarks.update_landmarks(
                    prior, T_odom_cam, brightness, visible, new
                )
            elif self.is_anchored and len(visible) + len(on_floor) < _SPARSE_RESIDUAL_COUNT:
                visible += self._select_static(measurement.sweep.matches)  # too coarse to store

        correction = correct_depth(prior, visible + on_floor, self._log_scale)
        if measurement is not None:
            comparison = compare_scales(measurement.sweep, prior, correction.log_depth)
            is_refuted = self._is_refuted(comparison, on_floor)
            self.is_contradicted = is_refuted and _is_beyond_pose_error(
                comparison, measurement.scale_variance, len(visible), len(on_floor)
            )
        network_error = _MIN_NETWORK_ERROR
        if floor_plane is None and self._floor_check.has_agreed:
            network_error = _SLOPE_NETWORK_ERROR
        if not len(on_floor):  # a floor spans the image, and so measures a change of scale
            network_error += abs(correction.log_scale - self._log_scale)
        self._update_constraint(correction, T_odom_cam, network_error)
        self._propagate_scale(correction.log_scale, len(visible) + len(on_floor))
        return correction, None if measurement is None else measurement.pose_residuals

    def _select_static(self, residuals: DepthResiduals) -> DepthResiduals:
        """Remove the residuals on dynamic pixels. Those on unusable pixels are left as they are."""
        columns, rows = residuals.pixels.astype(int).T
        return residuals[self.is_static[rows, columns] | ~self._usable[rows, columns]]

    def _find_floor_residuals(
        self, floor: FloorConstraints, visible: DepthResiduals
    ) -> DepthResiduals:
        """Debounce the test for a ramp, since some predictions show a ramp as level."""
        has_scale = len(visible) > _MIN_SCALE_LANDMARK_COUNT
        on_floor = floor.compute_residuals(float(np.median(visible.values)) if has_scale else None)
        self._level_count = 0 if floor.has_detected_slope else self._level_count + 1
        return on_floor if self._level_count >= _MIN_LEVEL_COUNT else DepthResiduals.create_empty()

    def _measure_depth(
        self,
        current: StereoKeyframe,
        prior: DepthPrior,
        visible: DepthResiduals,
        on_floor: DepthResiduals,
        clock_offset_s: float,
    ) -> _Measurement:
        """Triangulate from the sweep's best scale, since optical flow can confirm a wrong one."""
        residuals, stereo = visible + on_floor, self._stereo
        expected = initial = _fit_initial_depth(prior, residuals, self._log_scale)
        views = stereo.select_views(current, expected)
        is_sparse = self.is_anchored and len(residuals) < _SPARSE_RESIDUAL_COUNT
        is_floor_unconfirmed = len(on_floor) > 0 and not self._floor_check.has_agreed
        needs_matches = is_sparse or is_floor_unconfirmed or not self.is_anchored
        # A sequential test: a few patches confirm a correct scale, and all are used if they do not.
        for patch_count, view_count in _SWEEP_SIZES[-1:] if needs_matches else _SWEEP_SIZES:
            sweep = stereo.sweep_scales(
                current, prior, views[:view_count], patch_count, clock_offset_s
            )
            comparison = compare_scales(sweep, prior, expected)
            if comparison.margin > 0:
                break
        is_restart = not self.is_anchored or self._is_refuted(comparison, on_floor)
        if is_restart or (is_floor_unconfirmed and len(sweep.matches) >= _MIN_SEED_COUNT):
            initial = _fit_initial_depth(prior, sweep.matches, comparison.best_log_scale)
            views = stereo.select_views(current, initial)
        elif is_sparse:
            initial = _fit_initial_depth(prior, residuals + sweep.matches, self._log_scale)
        max_std = _MAX_SPARSE_BASELINE_STD if is_sparse else _MAX_BASELINE_STD
        points, variance, pose_residuals = stereo.triangulate_points(
            current, views, prior, initial, max_std, clock_offset_s
        )
        points = self._select_static(points)
        stereo.keyframes.add_keyframe(current)
        if is_restart and len(points):
            log_depth = _fit_initial_depth(prior, points, comparison.best_log_scale)
            if not compare_scales(sweep, prior, log_depth).is_confirmed:
                points = DepthResiduals.create_empty()
        return _Measurement(sweep, expected, points, variance, is_restart, pose_residuals)

    def _is_refuted(self, comparison: ScaleComparison, on_floor: DepthResiduals) -> bool:
        """Return whether the sweep refutes the scale.

        Specular highlights favour large depths. So if a confirmed floor is nearer to the network's
        scale than the best alternative is, that alternative needs a larger margin.
        """
        is_floor_confirmed = len(on_floor) and self._floor_check.has_agreed
        if is_floor_confirmed and abs(np.median(on_floor.values)) < abs(comparison.best_log_scale):
            return comparison.margin < -_MAX_HIGHLIGHT_MARGIN
        return comparison.is_refuted

    def _should_reset(self, prior: DepthPrior, measurement: _Measurement) -> bool:
        """Return whether the new points replace all landmarks, rather than update them."""
        if not self.is_anchored or not measurement.is_restart:
            return not self.is_anchored
        innovation = np.median(
            _compute_innovations(prior, measurement.expected_log_depth, measurement.points)
        )
        return bool(innovation**2 > _RESET_SIGMAS**2 * measurement.scale_variance)

    def _update_constraint(
        self, correction: DepthCorrection, T_odom_cam: np.ndarray, network_error: float
    ) -> None:
        """Set `is_constrained` from the expected error in the part of the image without residuals.

        That part keeps `network_error`, which is large when the network's scale has just changed.
        A view that has hardly changed keeps its coverage, even if its landmarks were discarded.
        """
        if self._T_odom_previous is not None:
            step = invert_transform(self._T_odom_previous) @ T_odom_cam
            depth_m = np.exp(np.median(correction.log_depth[::8, ::8]))
            change_rad = compute_rotation_angle_rad(step) + np.linalg.norm(step[:3, 3]) / depth_m
            self._coverage_decay = float(np.exp(-change_rad / _COVERAGE_DECAY_RAD))
        self._coverage *= self._coverage_decay  # after a jump of the poses, the previous decay
        self._coverage, self._T_odom_previous = max(self._coverage, correction.coverage), T_odom_cam
        is_covered = (1 - self._coverage) * network_error < _MAX_EXTRAPOLATION_ERROR
        self.is_constrained = is_covered and self.scale_variance < _MAX_SCALE_STD**2

    def _propagate_scale(self, log_scale: float, residual_count: int) -> None:
        """Set the scale expected in the next view, between `log_scale` and the long-term mean.

        The last landmarks to leave the view are at its border, and predict the next view poorly.
        So the fewer the residuals, the greater the weight of the mean.
        """
        support = residual_count**2 / (residual_count**2 + _HALF_SUPPORT_COUNT**2)
        self._mean_scale_weight = min(self._mean_scale_weight + support, _MEAN_SCALE_VIEW_COUNT)
        self._mean_log_scale += (
            support * (log_scale - self._mean_log_scale) / (self._mean_scale_weight + 1e-9)
        )
        self._log_scale = support * log_scale + (1 - support) * self._mean_log_scale

    def _fuse_scales(
        self,
        innovations: np.ndarray,
        on_floor: DepthResiduals,
        old: DepthResiduals,
        new: DepthResiduals,
        new_variance: float,
    ) -> tuple[DepthResiduals, DepthResiduals]:
        """Return `old` and `new`, moved towards a common scale by a scalar Kalman update.

        A triangulation's pose error scales all its points equally. Only the `innovations` near an
        existing residual measure it. Elsewhere they are the network's own local error.
        """
        radius_px = _NEIGHBOR_RADIUS_FRACTION * self._camera.width
        tree = cKDTree((old + on_floor).pixels)
        is_near = np.isfinite(tree.query(new.pixels, distance_upper_bound=radius_px)[0])
        has_overlap = is_near.sum() > _MIN_NEIGHBOR_COUNT
        innovation = np.median(innovations[is_near] if has_overlap else innovations)
        old_variance = self.scale_variance + _SCALE_DRIFT_STD**2
        network_variance = (NETWORK_SCALE_STD / (1 + is_near.sum() / _HALVING_NEIGHBOR_COUNT)) ** 2
        network_variance += (_NO_OVERLAP_STD * (1 - is_near.mean())) ** 2
        total_variance = old_variance + network_variance + new_variance
        self.scale_variance = float(new_variance * (1 - new_variance / total_variance))
        return (
            replace(old, values=old.values + innovation * old_variance / total_variance),
            replace(new, values=new.values - innovation * new_variance / total_variance),
        )


def _fit_initial_depth(
    prior: DepthPrior, residuals: DepthResiduals, log_scale: float
) -> np.ndarray:
    """Return (H, W) log depth that is accurate enough to start matching from."""
    return correct_depth(prior, residuals, log_scale, is_coarse=True).log_depth


def _is_beyond_pose_error(
    comparison: ScaleComparison, scale_variance: float, landmark_count: int, floor_count: int
) -> bool:
    """Return whether the best scale is too far from the estimate to result from a pose error.

    The sweep does not refine the poses. `scale_variance` is the triangulation's, or 1 on failure.
    """
    if comparison.margin < -_MAX_HIGHLIGHT_MARGIN:
        return True
    std, offset = scale_variance**0.5, abs(comparison.best_offset)
    if floor_count:
        return offset > _FLOOR_CONTRADICTION_SIGMAS * std
    is_sparse = landmark_count < _SPARSE_RESIDUAL_COUNT
    return is_sparse or offset > _RESET_SIGMAS * min(std, _MAX_SCALE_STD)


def _compute_innovations(
    prior: DepthPrior, expected_log_depth: np.ndarray, points: DepthResiduals
) -> np.ndarray:
    """Return the (N,) measured log depth of `points` minus `expected_log_depth`."""
    measured = points.values + sample_bilinear(prior.log_depth, points.pixels)
    return measured - sample_bilinear(expected_log_depth, points.pixels)


def _compute_log_brightness(gray: np.ndarray) -> np.ndarray:
    """Return (H, W) log brightness relative to the image's mean, which cancels the exposure."""
    smoothed = cv2.blur(gray, (5, 5)).astype(np.float32) + 20  # the offset limits noise in black
    return cv2.log(smoothed / smoothed[::8, ::8].mean())
