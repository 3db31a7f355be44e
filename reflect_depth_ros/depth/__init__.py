"""Metric depth with per-pixel confidence, from a monocular camera or from a depth sensor."""

from .estimator import DepthEstimator
from .sensor_source import DepthSensor
from .source import DepthSource

__all__ = ["DepthEstimator", "DepthSensor", "DepthSource"]
