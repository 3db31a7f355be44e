"""Rectification and checks of measured depth, from a depth camera or from another node."""

from dataclasses import replace

import numpy as np

from ..faults import Fault, FaultCode
from ..geometry import Calibration, DepthFrame, Frame, Rectifier
from ..geometry.lens import compute_usable_mask
from .dynamic.masks import merge_masks
from .input_check.image_quality import find_depth_fault
from .lidar.calibration_check import LidarCalibrationCheck
from .pose_check.color_check import ColorPoseChecker
from .unit_check.monitor import UnitCheck

_ZERO_CONFIDENCE = Fault(
    FaultCode.DEPTH_ZERO_CONFIDENCE,
    "The confidence image is 0 in every pixel. See the depth source's diagnostics.",
)


class DepthSensor:
    """Rectifies one camera's depth images, and checks their poses and units."""

    def __init__(self, calibration: Calibration, mask: np.ndarray | None) -> None:
        self._calibration = calibration
        self._rectifier = Rectifier(calibration, calibration.raw.width, calibration.raw.height)
        self._usable = None if mask is None else compute_usable_mask(self._rectifier, mask)
        self._pose_checker = ColorPoseChecker(calibration, mask)
        self._unit_check = UnitCheck()
        self._lidar_check = LidarCalibrationCheck()
        self._measured_ns: int | None = None

    def is_compatible_with(self, calibration: Calibration) -> bool:
        """Return whether `calibration` is this sensor's, including the resolution."""
        return calibration == self._calibration

    def estimate_depth(self, frame: Frame) -> DepthFrame:
        """Return the rectified depth, with a fault if it is invalid or contradicts the poses."""
        depth, monitor = self._rectify_frame(frame), self._pose_checker.monitor
        previous_ns, self._measured_ns = self._measured_ns, frame.measured_ns
        if frame.measured_ns is not None:  # a depth_node has checked its poses and scale already
            return replace(depth, fresh=frame.measured_ns not in (0, previous_ns))
        self._pose_checker.add_frame(frame, depth.depth_m)
        depth = replace(depth, fresh=not monitor.is_uncertain, warning=monitor.warning)
        if depth.fault:
            return depth
        if frame.scan is not None:
            self._lidar_check.add_view(depth.depth_m, depth.camera, depth.T_odom_cam, frame.scan)
            depth = replace(depth, warning=depth.warning or self._lidar_check.fault)
        self._unit_check.add_frame(depth, frame.floor_z_m)
        # Wrong units can cause a pose mismatch, and a wrong mounting can cause a floor conflict.
        conflict = self._unit_check.odometry_fault or (
            None if monitor.fault else self._unit_check.floor_fault
        )
        return (
            invalidate_depth(depth, conflict) if conflict else replace(depth, fault=monitor.fault)
        )

    def _rectify_frame(self, frame: Frame) -> DepthFrame:
        assert frame.depth_m is not None
        rectifier = self._rectifier
        depth_m = rectifier.rectify_nearest(frame.depth_m)
        confidence = (
            None if frame.confidence is None else rectifier.rectify_nearest(frame.confidence)
        )
        too_close = None if frame.too_close is None else rectifier.rectify_nearest(frame.too_close)
        if self._usable is not None:
            depth_m = depth_m * self._usable
            too_close = None if too_close is None else too_close & self._usable
        fault = find_depth_fault(depth_m)
        if not fault and confidence is not None and not confidence.any():
            fault = _ZERO_CONFIDENCE
        rgb = None if frame.rgb is None else rectifier.color(frame.rgb)
        view = frame.stamp_ns, frame.frame_id, rectifier.camera, frame.T_odom_cam
        mask = merge_masks(frame.dynamic_mask)
        mask = None if mask is None else rectifier.rectify_nearest(mask)
        return DepthFrame(
            *view, depth_m, confidence, rgb, fault, too_close=too_close, dynamic_mask=mask
        )


def invalidate_depth(depth: DepthFrame, fault: Fault) -> DepthFrame:
    """Return `depth` with `fault` and all pixels unknown, so that no consumer uses it as metres."""
    unknown = np.zeros_like(depth.depth_m)
    confidence = None if depth.confidence is None else unknown
    view = depth.stamp_ns, depth.frame_id, depth.camera, depth.T_odom_cam
    return DepthFrame(*view, unknown, confidence, depth.rgb, fault, fresh=False)
