"""Depth for a camera whose height and pitch are known, and whose motion is not.

Each frame stands alone: nothing is triangulated, propagated or checked against poses, and the
depth is never `fresh`, so no map fuses it.
"""

import time
from dataclasses import replace

import cv2
import numpy as np

from ..faults import Fault, FaultCode
from ..geometry import DepthFrame, Frame
from .anchoring.gaussian_process import compute_confidence
from .anchoring.scale_estimator import ScaleEstimator
from .estimator import DepthEstimator
from .input_check.image_quality import find_gray_image_fault
from .prior import DEPTH_RANGE_M, DepthPrior
from .sensor_source import DepthSensor

_NO_FLOOR = Fault(
    FaultCode.SCALE_UNOBSERVED,
    "Without poses, only the floor gives depth its scale, and no floor is recognised. Check "
    "input.camera_height_m and input.camera_pitch_deg, and use a model with metric depth.",
)


class UnposedDepthEstimator(DepthEstimator):
    """Anchors each prediction to the floor in the same image."""

    def _predict_or_propagate(self, frame: Frame) -> DepthFrame:
        assert frame.rgb is not None
        self.network_ms = 0.0
        rgb = self._rectifier.color(frame.rgb)
        gray = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
        unknown = np.zeros(gray.shape, np.float32)
        fields = frame.stamp_ns, frame.frame_id, self._camera, frame.T_odom_cam
        view = DepthFrame(*fields, unknown, unknown, rgb, fresh=False)
        if fault := find_gray_image_fault(gray, self._usable):
            return replace(view, fault=fault)
        started_s = time.perf_counter()
        prediction = self._predictor.predict_depth(frame.rgb, frame.T_odom_cam)
        self.network_ms = (time.perf_counter() - started_s) * 1e3
        if prediction.fault or self._is_relative:
            return replace(view, fault=prediction.fault or _NO_FLOOR)
        affinity = prediction.extras.get("affinity")
        prior = DepthPrior.from_depth(self._camera, prediction.values, affinity)
        pose = self.clock_estimator.track_pose(frame.stamp_ns, frame.T_odom_cam)
        # A new estimator, because what it remembers holds only if the camera has not moved.
        scale = ScaleEstimator(self._camera, self._matchable, self._config)
        floor_plane = self._floor_planes.find_plane(frame)
        correction, _ = scale.anchor_depth(prior, gray, pose, 0.0, floor_plane, False)
        depth_m = cv2.exp(correction.log_depth).clip(*DEPTH_RANGE_M) * self._usable
        view = replace(view, depth_m=depth_m, classes=prediction.extras.get("classes"))
        if scale.get_fault(is_network_metric=False):
            return replace(view, fault=_NO_FLOOR)
        confidence = compute_confidence(correction, scale.scale_variance) * self._usable
        return replace(view, confidence=confidence)


class UnposedDepthSensor(DepthSensor):
    """Rectifies a sensor's depth."""

    def estimate_depth(self, frame: Frame) -> DepthFrame:
        """Return the rectified depth, with a fault if it is invalid."""
        return replace(self._rectify_frame(frame), fresh=False)
