"""Pose check on colour images, for input that has no `DepthEstimator`."""

import cv2
import numpy as np

from ...compute.rate_limit import is_rate_limited
from ...geometry import Calibration, Frame, Rectifier
from ...geometry.lens import compute_usable_mask
from .feature_tracker import WIDTH_PX
from .monitor import PoseConsistencyMonitor

_CHECK_RATE_HZ = 10.0  # the default of `depth.network_hz`, at which monocular poses are checked


class ColorPoseChecker:
    """Rectifies one camera's colour images and passes them to `monitor`, at a limited rate."""

    def __init__(self, calibration: Calibration, mask: np.ndarray | None) -> None:
        self.calibration = calibration
        self._rectifier = Rectifier.from_width(calibration, WIDTH_PX)
        usable = compute_usable_mask(self._rectifier, mask)
        self.monitor = PoseConsistencyMonitor(self._rectifier.camera, usable)
        self._checked_ns: int | None = None

    def add_frame(self, frame: Frame, depth_m: np.ndarray | None) -> None:
        """Add the frame's pose, and check its image if one is due. `depth_m` is rectified."""
        self.monitor.add_pose(frame)
        is_limited = self._checked_ns is not None and is_rate_limited(
            abs(frame.stamp_ns - self._checked_ns), _CHECK_RATE_HZ
        )
        if frame.rgb is not None and not is_limited:
            self._checked_ns = frame.stamp_ns
            gray = cv2.cvtColor(self._rectifier.color(frame.rgb), cv2.COLOR_RGB2GRAY)
            self.monitor.check_frame(frame, gray, depth_m)
