"""Corrects monocular depth with the ranges of a 2D lidar.

A lidar measures one row of the image, and most obstacles are vertical. So the correction is a
function of a pixel's azimuth and horizontal range: it moves the whole surface that a return lies
on, and no nearer or further surface in the same direction.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from ...geometry import Camera
from ...geometry.warping import is_in_image, sample_bilinear
from ..anchoring.floor_constraints import FloorPlane

MIN_RETURN_DEPTH_M = 0.1  # a nearer return is not projected

# The polar grid.
_AZIMUTH_BIN_COUNT = 160
_RANGE_BIN_COUNT = 64
_LOG_RANGE_LIMITS = (-1.5, 3.0)  # 0.2 to 20 m
_LOG_RANGE_STEP = (_LOG_RANGE_LIMITS[1] - _LOG_RANGE_LIMITS[0]) / (_RANGE_BIN_COUNT - 1)
# From coarse to fine: the kernel's standard deviations in azimuth (radians) and in log range, and
# the weight of a zero correction, relative to that of a surface with a return in every direction.
_KERNELS = ((0.15, 0.25, 0.2), (0.04, 0.15, 0.12), (0.008, 0.12, 0.12))
_MAX_RETURN_SPACING_RAD = 0.02  # limits the weight of an isolated return

# A return that is further behind the camera's surface has passed through glass or under a table.
# The limit, in log depth, rises with the camera's depth, which is too small for distant surfaces.
_OUTWARD_LIMIT_DEPTHS_M = (3.0, 4.0)
_OUTWARD_LIMITS = (0.25, 0.8)
_INLIER_LOG_DEPTH = 0.25
_MIN_INLIER_FRACTION = 0.25  # of the returns in view; with fewer, the scan is not used
_MIN_RETURN_COUNT = 8

# The floor is measured better than the obstacles on it, and must stay flat.
_FLOOR_HEIGHT_M = 0.02  # lower pixels are not moved
_OBSTACLE_HEIGHT_M = 0.1  # pixels are moved fully from this height, and never to below it

# The scale from the lidar alone.
_MIN_SCALE_SPAN_FRACTION = 0.4  # of the image's shorter side, which the inliers must span
_MIN_SCALE_INLIER_FRACTION = 0.65
_SCALE_INLIER_LOG_DEPTH = 0.15
_MAX_LOG_SCALE = 0.5  # a larger change of the network's scale suggests glass


@dataclass(frozen=True)
class ProjectedReturns:
    """The lidar returns that project into an image."""

    pixels: np.ndarray  # (N, 2)
    depth_m: np.ndarray  # (N,) along the optical axis

    @classmethod
    def from_points(
        cls, camera: Camera, points_cam_m: np.ndarray, usable: np.ndarray
    ) -> "ProjectedReturns":
        """Project (N, 3) `points_cam_m`, and keep those on `usable` pixels."""
        points_cam_m = points_cam_m[points_cam_m[:, 2] > MIN_RETURN_DEPTH_M]
        returns = cls(camera.project_points(points_cam_m), points_cam_m[:, 2])
        returns = returns[is_in_image(camera, returns.pixels)]
        columns, rows = np.rint(returns.pixels).astype(int).T
        return returns[usable[rows, columns]]

    def compute_residuals(self, depth_m: np.ndarray) -> np.ndarray:
        """Return the (N,) log of each return's depth over that of its pixel in `depth_m`."""
        return np.log(self.depth_m / np.maximum(sample_bilinear(depth_m, self.pixels), 1e-3))

    def __len__(self) -> int:
        return len(self.depth_m)

    def __getitem__(self, index: np.ndarray) -> "ProjectedReturns":
        return ProjectedReturns(self.pixels[index], self.depth_m[index])


def measure_log_scale(returns: ProjectedReturns, depth_m: np.ndarray) -> float | None:
    """Return the log scale that makes `depth_m` metric, or None unless most returns agree on it."""
    if len(returns) < _MIN_RETURN_COUNT:
        return None
    residuals = returns.compute_residuals(depth_m)
    log_scale = float(np.median(residuals))
    is_inlier = np.abs(residuals - log_scale) < _SCALE_INLIER_LOG_DEPTH
    if is_inlier.mean() < _MIN_SCALE_INLIER_FRACTION or abs(log_scale) > _MAX_LOG_SCALE:
        return None
    span_px = np.ptp(returns.pixels[is_inlier], axis=0).max()
    return log_scale if span_px > _MIN_SCALE_SPAN_FRACTION * min(depth_m.shape) else None


def constrain_depth(
    depth_m: np.ndarray,
    camera: Camera,
    T_odom_cam: np.ndarray,
    returns: ProjectedReturns,
    floor_plane: FloorPlane | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the corrected (H, W) depth, and from 0 to 1 how well the lidar supports each pixel."""
    returns = _select_returns(returns, depth_m)
    if len(returns) < _MIN_RETURN_COUNT:
        return depth_m, np.zeros_like(depth_m)
    up = np.array([0.0, 0, 1]) if floor_plane is None else floor_plane.normal_odom
    up_cam = up @ T_odom_cam[:3, :3]
    forward, sideways, rise = _resolve_rays(camera, up_cam)
    length, azimuth_rad = cv2.cartToPolar(-forward, sideways)  # pi is straight ahead
    azimuth_step_rad = float(np.ptp(azimuth_rad)) / (_AZIMUTH_BIN_COUNT - 1)
    columns = (azimuth_rad - azimuth_rad.min()) / np.float32(azimuth_step_rad)
    log_range = cv2.log(np.maximum(depth_m * length, 1e-3)).clip(*_LOG_RANGE_LIMITS)
    rows = (log_range - _LOG_RANGE_LIMITS[0]) / _LOG_RANGE_STEP
    positions = np.column_stack([sample_bilinear(axis, returns.pixels) for axis in (columns, rows)])
    grid = _fit_polar_grid(positions, returns.compute_residuals(depth_m), azimuth_step_rad)
    correction, support = cv2.split(cv2.remap(grid, columns, rows, cv2.INTER_LINEAR))
    correction = np.minimum(correction, _compute_outward_limit(depth_m))
    if floor_plane is None:
        return depth_m * cv2.exp(correction), support
    camera_height_m = float(up @ (T_odom_cam[:3, 3] - floor_plane.point_odom_m))
    height_m = camera_height_m + rise * depth_m
    gain = ((height_m - _FLOOR_HEIGHT_M) / (_OBSTACLE_HEIGHT_M - _FLOOR_HEIGHT_M)).clip(0, 1)
    max_step_m = np.maximum(height_m - _OBSTACLE_HEIGHT_M, 0) / np.maximum(-rise, 1e-6)
    return np.minimum(depth_m * cv2.exp(gain * correction), depth_m + max_step_m), gain * support


def raise_confidence(confidence: np.ndarray, support: np.ndarray) -> np.ndarray:
    """Return the confidence of a Laplace error whose scale full `support` halves."""
    return 1 - (1 - confidence) * (1 - support * confidence)


def _compute_outward_limit(depth_m: np.ndarray) -> np.ndarray:
    (near_m, far_m), (low, high) = _OUTWARD_LIMIT_DEPTHS_M, _OUTWARD_LIMITS
    return (low + (depth_m - near_m) * ((high - low) / (far_m - near_m))).clip(low, high)


def _select_returns(returns: ProjectedReturns, depth_m: np.ndarray) -> ProjectedReturns:
    """Return those of `returns` that are not behind the surface that the camera sees."""
    if len(returns) < _MIN_RETURN_COUNT:
        return returns
    residuals = returns.compute_residuals(depth_m)
    is_selected = residuals < _compute_outward_limit(sample_bilinear(depth_m, returns.pixels))
    is_inlier = is_selected & (residuals > -_INLIER_LOG_DEPTH)
    return returns[is_selected & (is_inlier.mean() >= _MIN_INLIER_FRACTION)]


def _resolve_rays(camera: Camera, up_cam: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the (H, W) forward, sideways and upward components of the camera's rays."""
    sideways = np.cross(up_cam, (0, 0, 1))
    if np.linalg.norm(sideways) < 1e-3:  # the camera looks straight up or down
        sideways = np.array([1.0, 0, 0])
    sideways /= np.linalg.norm(sideways)
    x, y = camera.rays()[0, :, 0], camera.rays()[:, :1, 1]
    axes = np.array([np.cross(sideways, up_cam), sideways, up_cam], np.float32)
    return tuple(axis[0] * x + (axis[1] * y + axis[2]) for axis in axes)


def _fit_polar_grid(
    positions: np.ndarray, residuals: np.ndarray, azimuth_step_rad: float
) -> np.ndarray:
    """Return a grid of (correction, support), by kernel regression at each of `_KERNELS`.

    `positions` are the (N, 2) columns and rows of `residuals`. Each level fits what is left.
    """
    shape = _RANGE_BIN_COUNT, _AZIMUTH_BIN_COUNT
    columns, rows = np.rint(positions).astype(int).T
    cells = np.ravel_multi_index((rows, columns), shape, mode="clip")
    spacing = float(np.median(np.diff(np.sort(positions[:, 0]))))  # in bins
    weight = np.clip(spacing, 1e-3, _MAX_RETURN_SPACING_RAD / azimuth_step_rad)
    counts = np.bincount(cells, minlength=np.prod(shape))
    correction = np.zeros(shape, np.float32)
    for azimuth_std_rad, log_range_std, zero_weight in _KERNELS:
        errors = residuals - sample_bilinear(correction, positions)
        sums = np.dstack([np.bincount(cells, errors, len(counts)), counts]).reshape(*shape, 2)
        row_std = log_range_std / _LOG_RANGE_STEP
        sums = cv2.GaussianBlur(
            (sums * (weight * np.sqrt(2 * np.pi) * row_std)).astype(np.float32),
            (0, 0),
            max(azimuth_std_rad / azimuth_step_rad, spacing / 2),
            sigmaY=row_std,
            borderType=cv2.BORDER_CONSTANT,
        )
        correction += sums[..., 0] / (sums[..., 1] + zero_weight)
    return np.dstack([correction, sums[..., 1] / (sums[..., 1] + zero_weight)])
