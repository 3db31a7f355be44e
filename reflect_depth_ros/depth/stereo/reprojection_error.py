"""The robust reprojection error and its Jacobians, for triangulation and bundle adjustment.

N points of one reference view are matched in K other views. Arrays keep N as the last axis, which
is the fastest layout for NumPy.
"""

from dataclasses import dataclass

import numpy as np

from ...geometry import Camera
from .matching import Matches

MAX_LOG_DEPTH_STEP = 0.5  # per Gauss-Newton iteration, since depth is linearised in its logarithm

_MIN_DEPTH_M = 0.05  # keeps the projection finite for a point at or behind a camera
_MIN_INLIER_ROOT_WEIGHT = 0.55  # a residual of 0.9 times `outlier_sigmas`
_MIN_INFORMATION = 1e-6  # keeps the variance of an unmatched point finite


@dataclass(frozen=True)
class Linearization:
    """Whitened and robustly weighted residuals, and the Jacobians of the projections."""

    residuals: np.ndarray  # (K, 2, N) matched minus projected position
    point_jacobians: tuple[np.ndarray, ...]  # (K, 2, N) each: by x, y and z in the other view
    depth_jacobian: np.ndarray  # (K, 2, N) by the point's log depth in the reference view
    depth_information: np.ndarray  # (N,) diagonal of the Hessian's log-depth block
    depth_gradient: np.ndarray  # (N,) right-hand side of the normal equations for log depth
    is_inlier: np.ndarray  # (K, N)

    @property
    def depth_variance(self) -> np.ndarray:
        """The (N,) variance of log depth, given the poses."""
        return 1 / (self.depth_information + _MIN_INFORMATION)

    def compute_pose_jacobian(self, lever_arms_m: np.ndarray) -> np.ndarray:
        """Return the (K, 6, 2, N) Jacobian by each view's rotation vector and translation.

        `lever_arms_m` (K, 3, N) are the points relative to the centre of that rotation.
        """
        x, y, z = lever_arms_m[:, :1], lever_arms_m[:, 1:2], lever_arms_m[:, 2:]
        jx, jy, jz = self.point_jacobians
        return np.stack([y * jz - z * jy, z * jx - x * jz, x * jy - y * jx, jx, jy, jz], 1)


class ReprojectionError:
    """Geman-McClure reprojection error, minimised by iteratively reweighted least squares."""

    def __init__(self, camera: Camera, matches: list[Matches], dtype: type[np.floating]) -> None:
        """`matches` has one item for each other view. `dtype` is the working precision."""
        center_px = np.array([[camera.cx], [camera.cy]])
        focal_px = np.array([[camera.fx], [camera.fy]])
        pixels = np.array([view.pixels.T for view in matches])
        whitening = np.array([view.whitening.transpose(1, 2, 0) for view in matches]) * focal_px
        self.is_matched = whitening.any(axis=(1, 2))  # (K, N)
        self._observed = ((pixels - center_px) / focal_px).astype(dtype)
        self._whitening = tuple(whitening[:, :, axis].astype(dtype) for axis in (0, 1))

    def linearize_at(
        self, rotated_m: np.ndarray, points_m: np.ndarray, outlier_sigmas: float
    ) -> Linearization:
        """Linearise at the (K, 3, N) `points_m`, which are in the other views' camera frames.

        `rotated_m` is `points_m` without the views' translations. A residual of `outlier_sigmas`
        standard deviations has a quarter of the full weight.
        """
        wx, wy = self._whitening
        inverse_z = 1 / np.maximum(points_m[:, 2:], _MIN_DEPTH_M)
        u, v = points_m[:, :1] * inverse_z, points_m[:, 1:2] * inverse_z
        residuals = wx * (self._observed[:, :1] - u) + wy * (self._observed[:, 1:] - v)
        root_weight = 1 / (1 + np.square(residuals).sum(axis=1, keepdims=True) / outlier_sigmas**2)
        residuals *= root_weight
        jx, jy = wx * (inverse_z * root_weight), wy * (inverse_z * root_weight)
        jz = -jx * u - jy * v
        depth_jacobian = jx * rotated_m[:, :1] + jy * rotated_m[:, 1:2] + jz * rotated_m[:, 2:]
        return Linearization(
            residuals,
            (jx, jy, jz),
            depth_jacobian,
            depth_information=np.square(depth_jacobian).sum(axis=(0, 1)),
            depth_gradient=(depth_jacobian * residuals).sum(axis=(0, 1)),
            is_inlier=self.is_matched & (root_weight[:, 0] > _MIN_INLIER_ROOT_WEIGHT),
        )
