"""Metric depth from the images and poses of one monocular camera."""

import time
from dataclasses import replace

import cv2
import numpy as np
from threadpoolctl import ThreadpoolController

from ..compute.rate_limit import is_rate_limited
from ..config import DepthConfig
from ..errors import InputError
from ..geometry import Calibration, DepthFrame, Frame, Rectifier
from ..geometry.lens import compute_usable_mask
from ..geometry.transforms import invert_transform, to_twist
from ..inference import DepthModel, Prediction
from .anchoring.floor_constraints import FloorPlane, FloorPlaneTracker
from .anchoring.gaussian_process import compute_confidence
from .anchoring.scale_estimator import ScaleEstimator
from .dynamic.masks import add_margin, merge_masks, segment_people
from .input_check.image_quality import find_gray_image_fault
from .input_check.training_camera import TrainingCameraCheck
from .lidar.fusion import LIDAR_SCALE_STD, LidarFusion
from .pose_check.monitor import PoseConsistencyMonitor
from .pose_correction.clock_offset import ClockOffsetEstimator, MovingPose
from .pose_correction.mounting_pitch import MountingEstimator
from .pose_correction.tilt import TiltFilter
from .prior import DEPTH_RANGE_M, DepthPrior, convert_relative_depth
from .propagation import is_small_motion, measure_changed_fraction, propagate_depth
from .refinement import MultiViewRefiner
from .stereo.sparse_stereo import PoseResiduals
from .upright import UprightPredictor

_MIN_MATCHABLE_FRACTION = 0.05  # of the image; less suggests that `input.mask` is inverted
_MAX_STATIONARY_STEP = 0.01  # metres or radians since the latest triangulation
_TRAINED_SCALE_STD = 0.05  # of log depth, for a model that was trained on this robot
# The network runs early if the changed fraction of the image exceeds a constant plus a multiple of
# its running mean. Motion blur and pose noise keep that mean above zero.
_MIN_SUDDEN_CHANGE_FRACTION = 0.002
_SUDDEN_CHANGE_FACTOR = 2.5
_MEAN_CHANGE_FRAME_COUNT = 30  # time constant of the running mean


class DepthEstimator:
    """Runs a depth network, and anchors its output to metres. docs/depth.md lists the steps."""

    def __init__(
        self,
        model: DepthModel,
        calibration: Calibration,
        mask: np.ndarray | None,
        config: DepthConfig,
    ) -> None:
        self.calibration, self.clock_estimator = calibration, ClockOffsetEstimator()
        self.network_ms = 0.0  # of the latest frame
        self._predictor, self._config = UprightPredictor(model, calibration), config
        self._rectifier = Rectifier.from_width(calibration, config.width_px)
        self._camera = self._rectifier.camera
        self._usable = compute_usable_mask(self._rectifier, mask)
        # A matching window that overlaps the robot's body moves with the robot.
        window = np.ones((9, 9), np.uint8)
        self._matchable = cv2.erode(self._usable.view(np.uint8), window).view(bool)
        if self._matchable.mean() < _MIN_MATCHABLE_FRACTION:
            raise InputError(
                f"input.mask leaves under {_MIN_MATCHABLE_FRACTION:.0%} of the image usable. Its "
                "white pixels must be those to use."
            )
        self._is_relative = model.manifest.convention == "relative_inverse_depth"
        self._training_check = TrainingCameraCheck(model.manifest, calibration.camera)
        self._floor_planes = FloorPlaneTracker()
        self._mounting = MountingEstimator()
        self._tilt = TiltFilter(self._mounting)
        self._scale_estimator = ScaleEstimator(self._camera, self._matchable, config)
        self._pose_monitor = PoseConsistencyMonitor(self._camera, self._matchable, self._tilt)
        self.moving_mask: np.ndarray | None = None  # as detected in the previous prediction
        self._lidar = LidarFusion()
        self._refiner: MultiViewRefiner | None = None
        if model.multiview is not None:
            self._refiner = MultiViewRefiner(model.multiview, self._camera, self._matchable)
        self._latest_prediction: DepthFrame | None = None  # anchored, not propagated
        self._mean_change_fraction = 0.0
        self._latest_triangulation: tuple[int, np.ndarray] | None = None  # stamp_ns, T_odom_cam

    def is_compatible_with(self, calibration: Calibration) -> bool:
        """Return whether `calibration` has the same view, at any resolution.

        Landmarks survive a change of resolution, so a stationary robot keeps its metric depth.
        """
        return calibration.has_same_view(self.calibration)

    # The matrices here are small, so BLAS threads would only compete with the network's threads.
    @ThreadpoolController().wrap(limits=1, user_api="blas")
    def estimate_depth(self, frame: Frame) -> DepthFrame:
        """Return the frame's metric depth. With a fault, all of `depth_m` is unknown."""
        self._mounting.add_pose(frame)
        self._pose_monitor.add_pose(frame)
        depth = self._predict_or_propagate(frame)
        warning = (
            self._predictor.warning
            or self._pose_monitor.warning
            or self._mounting.warning
            or self._training_check.warning
            or self._lidar.check.fault
            or (None if self._is_relative else self._scale_estimator.warning)
        )
        if depth.fault and depth.depth_m.any():
            depth = replace(depth, confidence=np.zeros_like(depth.depth_m))
            # Consumers interpret any depth as metres, and may not read the confidence.
            guess_m = None if self._is_relative else depth.depth_m
            depth = replace(depth, depth_m=np.zeros_like(depth.depth_m), guess_m=guess_m)
        return replace(depth, warning=warning)

    def _predict_or_propagate(self, frame: Frame) -> DepthFrame:
        assert frame.rgb is not None
        self.network_ms = 0.0
        pose = self.clock_estimator.track_pose(frame.stamp_ns, frame.T_odom_cam)
        tilted_pose = pose.rotate_camera(self._tilt.get_correction())
        T_odom_cam = tilted_pose.extrapolate_pose(self.clock_estimator.offset_s)
        rgb = self._rectifier.color(frame.rgb)
        gray = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
        unknown = np.zeros(gray.shape, np.float32)
        view = DepthFrame(
            frame.stamp_ns, frame.frame_id, self._camera, T_odom_cam, unknown, unknown, rgb
        )
        if fault := find_gray_image_fault(gray, self._usable):
            return replace(view, fault=fault)
        previous = self._latest_prediction
        if previous is not None and self._can_propagate(previous, view):
            return replace(propagate_depth(previous, T_odom_cam), stamp_ns=frame.stamp_ns, rgb=rgb)
        started_s = time.perf_counter()
        prediction = self._predictor.predict_depth(frame.rgb, T_odom_cam)
        self.network_ms = (time.perf_counter() - started_s) * 1e3
        if prediction.fault:
            return replace(view, fault=prediction.fault)
        dynamic_mask = self._segment_dynamic_objects(frame, prediction)
        view = replace(view, classes=prediction.extras.get("classes"), dynamic_mask=dynamic_mask)
        excluded = merge_masks(dynamic_mask, self.moving_mask)
        is_static = self._usable if excluded is None else self._usable & ~add_margin(excluded)
        self._scale_estimator.is_static = is_static
        floor_plane = self._floor_planes.find_plane(frame)
        depth = self._anchor_prediction(view, prediction, gray, pose, frame, floor_plane)
        if self._refiner is not None:
            started_s = time.perf_counter()
            if self._pose_monitor.fault or self._pose_monitor.is_uncertain:
                self._refiner.reset_keyframes()
            depth = self._refiner.refine_depth(depth, floor_plane)
            self.network_ms += (time.perf_counter() - started_s) * 1e3
        if frame.scan is not None and not self._pose_monitor.fault:
            T_odom_level = pose.extrapolate_pose(self.clock_estimator.offset_s)
            is_scale_missing = self._scale_estimator.is_scale_missing and not self._is_relative
            depth = self._lidar.apply_scan(
                depth, frame.scan, T_odom_level, floor_plane, is_static, is_scale_missing
            )
        self._latest_prediction = depth
        return depth

    def _segment_dynamic_objects(self, frame: Frame, prediction: Prediction) -> np.ndarray | None:
        """Return the rectified union of the detector's mask and the network's people, if any."""
        size = self._camera.width, self._camera.height
        people = segment_people(prediction, size) if self._config.detect_people else None
        if (detected := merge_masks(frame.dynamic_mask)) is not None:
            detected = self._rectifier.rectify_nearest(detected)
        return merge_masks(people, detected)

    def _can_propagate(self, previous: DepthFrame, view: DepthFrame) -> bool:
        """Return False if the network is due, the motion is large or the scene has changed.

        A person who enters the view must not wait for the next scheduled prediction.
        """
        if not is_rate_limited(view.stamp_ns - previous.stamp_ns, self._config.network_hz):
            return False
        if not is_small_motion(invert_transform(previous.T_odom_cam) @ view.T_odom_cam):
            return False
        change, mean_change = measure_changed_fraction(previous, view), self._mean_change_fraction
        self._mean_change_fraction += (change - mean_change) / _MEAN_CHANGE_FRAME_COUNT
        return change < _MIN_SUDDEN_CHANGE_FRACTION + _SUDDEN_CHANGE_FACTOR * mean_change

    def _anchor_prediction(
        self,
        view: DepthFrame,
        prediction: Prediction,
        gray: np.ndarray,
        pose: MovingPose,
        frame: Frame,
        floor_plane: FloorPlane | None,
    ) -> DepthFrame:
        """Return `view`, whose depth is unknown, with the anchored depth of `prediction`."""
        depth_m = prediction.values
        self._training_check.check_mounting(view.T_odom_cam, frame.floor_z_m)
        if self._is_relative:
            landmarks = self._scale_estimator.landmarks
            _, pixels, landmark_depths_m = landmarks.project_landmarks(view.T_odom_cam)
            normalized_pixels = (pixels + 0.5) / gray.shape[::-1]
            depth_m = convert_relative_depth(prediction, normalized_pixels, landmark_depths_m)
            if not self._scale_estimator.is_anchored:
                floor_plane = None  # without a scale, a table cannot be told from the floor
        prior = DepthPrior.from_depth(self._camera, depth_m, prediction.extras.get("affinity"))

        is_consistent = self._pose_monitor.check_frame(frame, gray, depth_m)  # updates the tilt too
        pose = pose.rotate_camera(self._tilt.get_correction())
        clock_offset_s = self.clock_estimator.offset_s
        view = replace(view, T_odom_cam=pose.extrapolate_pose(clock_offset_s))
        if pose_fault := self._pose_monitor.fault:
            self._scale_estimator = ScaleEstimator(self._camera, self._matchable, self._config)
        elif not is_consistent:
            self._scale_estimator.reset_landmarks()

        should_triangulate = not pose_fault and self._should_triangulate(view)
        correction, pose_residuals = self._scale_estimator.anchor_depth(
            prior, gray, pose, clock_offset_s, floor_plane, should_triangulate
        )
        self._update_pose_corrections(pose, pose_residuals)

        depth_m = cv2.exp(correction.log_depth).clip(*DEPTH_RANGE_M) * self._usable
        is_network_metric = self._training_check.is_trusted
        fault = pose_fault or self._scale_estimator.get_fault(is_network_metric)
        if fault and frame.scan is None:
            return replace(view, depth_m=depth_m, fault=fault)
        scale_variance = min(
            self._scale_estimator.scale_variance, _TRAINED_SCALE_STD**2 if is_network_metric else 1
        )
        if fault:  # the confidence is used only if the lidar then gives the scale
            scale_variance = LIDAR_SCALE_STD**2
        confidence = compute_confidence(correction, scale_variance) * self._usable
        is_fresh = not self._pose_monitor.is_uncertain
        return replace(view, depth_m=depth_m, confidence=confidence, fault=fault, fresh=is_fresh)

    def _update_pose_corrections(self, pose: MovingPose, residuals: PoseResiduals | None) -> None:
        """Update the clock offset and the mounting pitch from one triangulation's `residuals`."""
        if residuals is not None:
            if self._config.estimate_clock_offset:
                self.clock_estimator.update_offset(
                    pose, residuals.keyframe_poses, residuals.rotations_rad
                )
            self._mounting.add_baselines(residuals.baselines_m, residuals.translations_m)
        if (T_old_new := self._tilt.apply_mounting()) is not None:
            self._pose_monitor.rotate_camera(T_old_new)
            self._scale_estimator.rotate_camera(T_old_new)

    def _should_triangulate(self, view: DepthFrame) -> bool:
        """Return whether a triangulation is due, and if so, record it.

        A stationary camera has no new measurement, and triangulates only to retest a refuted scale.
        """
        if self._latest_triangulation is not None:
            previous_ns, T_odom_previous = self._latest_triangulation
            if is_rate_limited(view.stamp_ns - previous_ns, self._config.triangulation_hz):
                return False
            step = to_twist(invert_transform(T_odom_previous) @ view.T_odom_cam)
            is_stationary = np.abs(step).max() < _MAX_STATIONARY_STEP
            if is_stationary and not self._scale_estimator.is_contradicted:
                return False
        self._latest_triangulation = (view.stamp_ns, view.T_odom_cam)
        return True
