"""Triangulated 3D points that persist from frame to frame."""

from dataclasses import replace

import numpy as np

from ...geometry import Camera
from ...geometry.transforms import invert_transform, transform_points
from ...geometry.warping import is_in_image, sample_bilinear
from ..prior import DepthPrior
from .gaussian_process import DepthResiduals

_CELL_COLUMN_COUNT = 22  # square cells across the image: about 360 at 4:3
_CAPACITY = 1500  # landmarks, about four views; those with the lowest variance are kept
_MIN_DEPTH_M = 0.1  # a nearer landmark is not projected
_VARIANCE_GROWTH = 1.3  # per triangulation, for a landmark in view: new points outweigh old ones
_OUT_OF_VIEW_VARIANCE_GROWTH = _VARIANCE_GROWTH**0.25  # slower, so that the camera can return
_MAX_VARIANCE = 0.2**2  # of log depth; a less certain landmark is deleted
_OCCLUSION_LOG_DEPTH = 0.3  # a landmark this far behind the network's surface is occluded
_MAX_LOG_BRIGHTNESS_CHANGE = 0.35  # with more, the pixel shows another surface
_PRIOR_SCALE_WEIGHT = 20  # landmarks that the previous scale counts as, in the occlusion test
_MERGE_SIGMAS = 2  # a point merges with its cell's best point within this many standard deviations
_MERGE_LOG_DEPTH = 0.05  # added to that gate in quadrature


class LandmarkStore:
    """Landmarks in `odom`, with the variance of their log depth and their brightness."""

    def __init__(self, camera: Camera) -> None:
        self._camera = camera
        self._points_odom_m, self._variance = np.empty((0, 3)), np.empty(0)
        self._log_brightness = np.empty(0)

    def project_landmarks(
        self, T_odom_cam: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the indices, pixels and depths of the landmarks that project into the image."""
        points_m = transform_points(invert_transform(T_odom_cam), self._points_odom_m)
        indices = np.flatnonzero(points_m[:, 2] > _MIN_DEPTH_M)
        pixels = self._camera.project_points(points_m[indices])
        in_image = is_in_image(self._camera, pixels)
        return indices[in_image], pixels[in_image], points_m[indices[in_image], 2]

    def compute_residuals(
        self,
        prior: DepthPrior,
        T_odom_cam: np.ndarray,
        log_brightness: np.ndarray,
        log_scale: float,
    ) -> DepthResiduals:
        """Return the log-depth residuals of the landmarks that are visible from `T_odom_cam`.

        Occluded landmarks are excluded but not deleted, since the occluder may move away.
        `log_scale` is the expected residual.
        """
        indices, pixels, depth_m = self.project_landmarks(T_odom_cam)
        values = np.log(depth_m) - sample_bilinear(prior.log_depth, pixels)
        brightness_change = sample_bilinear(log_brightness, pixels) - self._log_brightness[indices]
        is_similar = np.abs(brightness_change) < _MAX_LOG_BRIGHTNESS_CHANGE
        median = np.median(np.append(values[is_similar], [log_scale] * _PRIOR_SCALE_WEIGHT))
        is_visible = is_similar & (values < median + _OCCLUSION_LOG_DEPTH)
        return DepthResiduals(pixels, values, self._variance[indices])[is_visible]

    def update_landmarks(
        self,
        prior: DepthPrior,
        T_odom_cam: np.ndarray,
        log_brightness: np.ndarray,
        old: DepthResiduals,
        new: DepthResiduals,
    ) -> DepthResiduals:
        """Merge `old` and `new`, replace all landmarks in view with the result, and return it."""
        merged = self._merge_by_cell(new + replace(old, variance=old.variance * _VARIANCE_GROWTH))
        points_odom_m = transform_points(T_odom_cam, merged.compute_points_m(prior))
        self._variance *= _OUT_OF_VIEW_VARIANCE_GROWTH
        self._variance[self.project_landmarks(T_odom_cam)[0]] = np.inf
        variance = np.append(self._variance, merged.variance)
        kept = np.argsort(variance)[: min(_CAPACITY, np.count_nonzero(variance < _MAX_VARIANCE))]
        self._variance = variance[kept]
        self._points_odom_m = np.vstack([self._points_odom_m, points_odom_m])[kept]
        merged_brightness = sample_bilinear(log_brightness, merged.pixels)
        self._log_brightness = np.append(self._log_brightness, merged_brightness)[kept]
        return merged

    def _merge_by_cell(self, residuals: DepthResiduals) -> DepthResiduals:
        """Return each cell's weighted mean of the points that agree with its most certain point."""
        residuals = residuals[np.argsort(residuals.variance)]
        columns, rows = (residuals.pixels * _CELL_COLUMN_COUNT / self._camera.width).astype(int).T
        cell_keys = rows * _CELL_COLUMN_COUNT + columns
        _, best, cells = np.unique(cell_keys, return_index=True, return_inverse=True)
        differences = residuals.values - residuals.values[best][cells]
        is_inlier = differences**2 < _MERGE_SIGMAS**2 * residuals.variance + _MERGE_LOG_DEPTH**2
        weights = is_inlier / residuals.variance
        total_weights = np.bincount(cells, weights)
        # Neighbours have correlated errors, so take the geometric mean of the variances for fully
        # correlated and for independent errors.
        variance = np.sqrt(residuals.variance[best] / total_weights)
        values = np.bincount(cells, weights * residuals.values) / total_weights
        return DepthResiduals(residuals.pixels[best], values, variance)
