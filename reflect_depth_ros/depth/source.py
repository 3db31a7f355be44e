"""One camera's depth estimator or sensor, with a check for repeated images before it."""

from dataclasses import replace

import numpy as np

from ..geometry import DepthFrame, Frame
from ..geometry.transforms import invert_transform
from .dynamic.masks import merge_masks
from .dynamic.motion_detector import FreeSpaceQuery, MotionDetector
from .estimator import DepthEstimator
from .input_check.repeated_images import DUPLICATE, ColorRepeatDetector, DepthRepeatDetector
from .propagation import is_small_motion, propagate_depth
from .sensor_source import DepthSensor, invalidate_depth

_MAX_DUPLICATE_GAP_NS = 70_000_000  # one frame at 15 Hz or more; the network skips such frames


class DepthSource:
    """Keeps invalid repeats out of `estimator`, so that they change none of its state."""

    def __init__(self, estimator: DepthEstimator | DepthSensor, settle_s: float = 0.0) -> None:
        self.estimator = estimator
        self._motion_detector = MotionDetector(settle_s) if settle_s else None
        self._moving_mask: np.ndarray | None = None
        self.network_ms = 0.0  # of the latest frame
        self._color_repeats, self._depth_repeats = ColorRepeatDetector(), DepthRepeatDetector()
        self._latest: DepthFrame | None = None
        self._previous_frame: Frame | None = None  # that gave `_latest`, unless it was a repeat

    def can_accept_frame(self, frame: Frame) -> bool:
        """Return False if the stamp has decreased or the view has changed."""
        is_in_order = self._latest is None or frame.stamp_ns >= self._latest.stamp_ns
        return is_in_order and self.estimator.is_compatible_with(frame.calibration)

    def estimate_depth(self, frame: Frame) -> DepthFrame:
        """Return the frame's depth, or unknown depth with a fault if it is an invalid repeat."""
        color_fault = depth_fault = None
        if frame.measured_ns is None:  # otherwise a depth_node has checked its camera
            if frame.rgb is not None:
                color_fault = self._color_repeats.check_frame(frame, frame.rgb)
            if frame.depth_m is not None:
                depth_fault = self._depth_repeats.check_frame(frame, frame.depth_m)
        if color_fault is DUPLICATE and frame.depth_m is not None:
            frame, color_fault = replace(frame, rgb=None), None  # colour may be the slower stream
        self.network_ms = 0.0
        previous, self._previous_frame = self._previous_frame, None
        if color_fault is DUPLICATE and (depth := self._propagate_latest(previous, frame)):
            self._latest = depth
            return depth
        if (fault := color_fault if depth_fault is None else depth_fault) and self._latest:
            self._latest = replace(
                invalidate_depth(self._latest, fault),
                stamp_ns=frame.stamp_ns,
                T_odom_cam=frame.T_odom_cam,
            )
            return self._latest
        self._latest, self._previous_frame = self.estimator.estimate_depth(frame), frame
        if isinstance(self.estimator, DepthEstimator):
            self.network_ms = self.estimator.network_ms
        return self._latest

    def mark_moving_objects(
        self, frame: Frame, depth: DepthFrame, find_free: FreeSpaceQuery
    ) -> DepthFrame:
        """Return the latest result of `estimate_depth` with moving objects in `dynamic_mask`."""
        if self._motion_detector is None or depth.fault:
            return depth
        if depth.fresh:
            is_measured = frame.depth_m is not None and frame.measured_ns is None
            self._moving_mask = self._motion_detector.detect_motion(depth, is_measured, find_free)
            if isinstance(self.estimator, DepthEstimator):
                self.estimator.moving_mask = self._moving_mask
        return replace(depth, dynamic_mask=merge_masks(depth.dynamic_mask, self._moving_mask))

    def _propagate_latest(self, previous: Frame | None, frame: Frame) -> DepthFrame | None:
        """Return the previous depth propagated to the pose of a single duplicated image."""
        if previous is None or self._latest is None or self._latest.fault:
            return None
        motion = invert_transform(previous.T_odom_cam) @ frame.T_odom_cam
        gap_ns = frame.stamp_ns - previous.stamp_ns
        if gap_ns > _MAX_DUPLICATE_GAP_NS or not is_small_motion(motion):
            return None
        depth = propagate_depth(self._latest, self._latest.T_odom_cam @ motion)
        return replace(depth, stamp_ns=frame.stamp_ns)
