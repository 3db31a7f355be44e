"""Applies a 2D lidar's scans to one camera's monocular depth."""

from dataclasses import replace

import numpy as np

from ...geometry import DepthFrame, Scan
from ...geometry.transforms import invert_transform, transform_points
from ..anchoring.floor_constraints import FloorPlane
from .calibration_check import LidarCalibrationCheck
from .range_constraints import (
    ProjectedReturns,
    constrain_depth,
    measure_log_scale,
    raise_confidence,
)

LIDAR_SCALE_STD = 0.08  # of log depth, if one scan is the only source of scale


class LidarFusion:
    """Corrects depth after anchoring. No scan changes a landmark, so the two stay comparable."""

    def __init__(self) -> None:
        self.check = LidarCalibrationCheck()

    def apply_scan(
        self,
        depth: DepthFrame,
        scan: Scan,
        T_odom_cam: np.ndarray,
        floor_plane: FloorPlane | None,
        usable: np.ndarray,
        is_scale_missing: bool,
    ) -> DepthFrame:
        """Return `depth`, corrected unless it has a fault or the lidar contradicts the camera.

        `T_odom_cam` lacks the estimated tilt of the body, as `scan` does: it moves both sensors.
        With `is_scale_missing`, the fault of `depth` is removed if the scan determines the scale.
        """
        if not depth.fault and depth.fresh:
            self.check.add_view(depth.depth_m * usable, depth.camera, T_odom_cam, scan)
        if self.check.fault or (depth.fault and not is_scale_missing):
            return depth
        points_cam_m = transform_points(invert_transform(T_odom_cam), scan.points_odom_m)
        returns = ProjectedReturns.from_points(depth.camera, points_cam_m, usable)
        depth_m = depth.depth_m
        if depth.fault:
            if (log_scale := measure_log_scale(returns, depth_m)) is None:
                return depth
            depth_m = depth_m * np.float32(np.exp(log_scale))
        depth_m, support = constrain_depth(
            depth_m, depth.camera, depth.T_odom_cam, returns, floor_plane
        )
        assert depth.confidence is not None
        confidence = raise_confidence(depth.confidence, support)
        return replace(depth, depth_m=depth_m, confidence=confidence, fault=None)
