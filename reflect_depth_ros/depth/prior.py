"""A network's depth as the prior of the anchoring, in one form for every kind of model."""

from dataclasses import dataclass

import cv2
import numpy as np

from ..geometry import Camera
from ..geometry.warping import sample_bilinear
from ..inference import Prediction

DEPTH_RANGE_M = (0.05, 60.0)  # all estimated depth is clipped to this range

_AFFINITY_WIDTH_PX = 56  # of the grid on which the Gaussian process is evaluated
# The affinity of a model that has no such output. A distance of 1 is the correlation length.
_DEFAULT_ERROR_STD = 0.15  # of log depth
_DEFAULT_IMAGE_DISTANCE = 4  # per image width
_DEFAULT_DEPTH_DISTANCE = 4  # per unit of log depth

# Conversion of relative depth.
_TYPICAL_RANGE_M = (1.0, 6.0)  # of a room; assumed until there are landmarks
_MIN_FIT_POINT_COUNT = 10  # with fewer, the typical range is used
_FIT_ITERATION_COUNT = 5
_OUTLIER_ERROR = 0.1  # relative depth error at which a point has half the weight
_REGULARIZATION_WEIGHT = 0.05  # towards the typical range: one wall cannot fix gain and shift


@dataclass(frozen=True)
class DepthPrior:
    """Log depth, and the covariance of its error for a Gaussian process."""

    camera: Camera
    log_depth: np.ndarray  # (H, W), in `camera`
    # (C, h, w) at a coarse resolution. Channel 0 is the error's standard deviation. The others are
    # an embedding: the nearer two pixels are in it, the more their errors correlate.
    affinity: np.ndarray

    @classmethod
    def from_depth(
        cls, camera: Camera, depth_m: np.ndarray, affinity: np.ndarray | None
    ) -> "DepthPrior":
        """Resize a network's outputs. Without `affinity`, embed by image position and log depth."""
        log_depth = np.log(depth_m.clip(*DEPTH_RANGE_M))
        height = max(8, round(_AFFINITY_WIDTH_PX * camera.height / camera.width))
        size = (_AFFINITY_WIDTH_PX, height)
        if affinity is None:
            axes = (np.arange(side) * _DEFAULT_IMAGE_DISTANCE / size[0] for side in size)
            columns, rows = np.meshgrid(*axes)
            std = np.full(rows.shape, _DEFAULT_ERROR_STD)
            channels = [std, columns, rows, _DEFAULT_DEPTH_DISTANCE * cv2.resize(log_depth, size)]
        else:
            channels = [cv2.resize(channel, size) for channel in affinity]
        return cls(
            camera,
            cv2.resize(log_depth, (camera.width, camera.height)),
            np.array(channels, np.float32),
        )

    @property
    def coarse_camera(self) -> Camera:
        """The intrinsics at the resolution of `affinity`."""
        return self.camera.with_size(self.affinity.shape[2], self.affinity.shape[1])

    def sample_affinity(self, pixels: np.ndarray) -> np.ndarray:
        """Return the (N, C) affinity nearest to (N, 2) pixels of `camera`."""
        _, height, width = self.affinity.shape
        scale = (width / self.camera.width, height / self.camera.height)
        columns, rows = ((pixels + 0.5) * scale).astype(int).T
        return self.affinity[:, rows, columns].T


def convert_relative_depth(
    prediction: Prediction, normalized_pixels: np.ndarray, depth_m: np.ndarray
) -> np.ndarray:
    """Return metric depth from a prediction of relative inverse depth.

    Its gain and shift are fitted to the (N,) `depth_m` at (N, 2) `normalized_pixels` in [0, 1], by
    iteratively reweighted least squares with Cauchy weights.
    """
    values = prediction.values
    low, high = np.quantile(values[::4, ::4], [0.02, 0.98]).tolist()
    values = (values - low) / (high - low + 1e-9)
    near_m, far_m = _TYPICAL_RANGE_M
    fit = initial = np.array([1 / near_m - 1 / far_m, 1 / far_m])  # gain, shift
    if len(normalized_pixels) >= _MIN_FIT_POINT_COUNT:
        samples = sample_bilinear(values, normalized_pixels * values.shape[::-1] - 0.5)
        design = np.column_stack([samples, np.ones(len(samples))]) * depth_m[:, None]
        fit = initial = initial / np.median(np.abs(design @ initial))
        regularizer = np.eye(2) * _REGULARIZATION_WEIGHT / (initial @ initial)
        for _ in range(_FIT_ITERATION_COUNT):
            weighted = design.T / (1 + ((design @ fit - 1) / _OUTLIER_ERROR) ** 2)
            fit = np.linalg.solve(
                weighted @ design + regularizer, weighted.sum(axis=1) + regularizer @ initial
            )
        fit = fit if fit[0] > 0 else initial
    gain, shift = fit.tolist()
    return 1 / np.maximum(gain * values + shift, 1 / DEPTH_RANGE_M[1])
