"""Corrects each keyframe's depth with its lidar scan, before the keyframes are fused."""

import logging

import numpy as np

from ...depth.anchoring.floor_constraints import FloorPlane
from ...depth.lidar.calibration_check import LidarCalibrationCheck
from ...depth.lidar.range_constraints import ProjectedReturns, constrain_depth
from ...geometry.transforms import invert_transform, transform_points
from ..dataset.directory import Keyframe
from .keyframe_state import KeyframeState

log = logging.getLogger(__name__)

_SUPPORTED_WEIGHT_GAIN = 3  # added to 1: full support halves the standard deviation


def apply_scans(views: list[KeyframeState], keyframes: list[Keyframe]) -> None:
    """Correct `views` in place, unless the lidar contradicts the camera."""
    scans = [key.read_scan(view.T_odom_cam) for view, key in zip(views, keyframes, strict=True)]
    check = LidarCalibrationCheck()
    for view, scan in zip(views, scans, strict=True):
        if scan is not None:
            check.add_view(view.depth_m * view.usable, view.camera, view.T_odom_cam, scan)
        if check.fault:
            log.warning("%s", check.fault)
            return
    for view, keyframe, scan in zip(views, keyframes, scans, strict=True):
        if scan is None:
            continue
        points_cam_m = transform_points(invert_transform(view.T_odom_cam), scan.points_odom_m)
        returns = ProjectedReturns.from_points(view.camera, points_cam_m, view.usable)
        floor = None
        if keyframe.floor_z_m is not None:
            rise_m = view.T_odom_cam[2, 3] - keyframe.T_odom_cam[2, 3]
            floor = FloorPlane.from_height(keyframe.floor_z_m + rise_m)
        view.depth_m, support = constrain_depth(
            view.depth_m.astype(np.float32), view.camera, view.T_odom_cam, returns, floor
        )
        view.weight = view.weight * (1 + _SUPPORTED_WEIGHT_GAIN * support)
