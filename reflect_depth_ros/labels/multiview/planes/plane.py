"""A plane with a grid of its solid area, and robust plane fitting."""

import cv2
import numpy as np

from ....geometry.transforms import invert_transform, make_transform, transform_points
from ..keyframe_state import KeyframeState
from ..point_cloud import PointCloud

_CELL_M = 0.04  # the side of a grid cell
_MAX_CELLS = 1500  # along a side; a larger plane gets larger cells
_MARGIN_M = 3.0  # by which the grid extends beyond the plane's points
_THICKNESS_M = 0.015  # the inlier tolerance for an exact point
_TILT_PRIOR_M2 = 0.05  # added to the in-plane variance, so that a small patch cannot tilt the plane
MAX_INLIER_RELATIVE_STD = 0.06  # fraction of range; less precise points are not plane inliers


class Plane:
    """A plane in `odom`. The mask `solid` marks the grid cells in which it is a real surface.

    In the plane's frame, z is the normal and points towards the cameras. For a wall, y is up.
    """

    def __init__(self, normal: np.ndarray, points_m: np.ndarray) -> None:
        """Create a plane through the mean of the (N, 3) `points_m`, with a grid over them."""
        x_axis = np.cross([0, 0, 1] if abs(normal[2]) < 0.7 else [0, 1, 0], normal)
        x_axis /= np.linalg.norm(x_axis)
        R = np.column_stack([x_axis, np.cross(normal, x_axis), normal])
        local_m = points_m @ R
        low_m, high_m = local_m.min(axis=0) - _MARGIN_M, local_m.max(axis=0) + _MARGIN_M
        self.cell_m = max(_CELL_M, float((high_m - low_m).max()) / _MAX_CELLS)
        self.T_odom_plane = make_transform(R, R @ [*low_m[:2], local_m[:, 2].mean()])
        columns, rows = ((high_m - low_m)[:2] / self.cell_m).astype(int) + 1
        self.solid = np.zeros((rows, columns), bool)

    def to_plane_frame(self, points_m: np.ndarray) -> np.ndarray:
        """Transform `points_m` from `odom` to the plane's frame."""
        return transform_points(invert_transform(self.T_odom_plane), points_m)

    def compute_camera_height_m(self, view: KeyframeState) -> float:
        """Return the signed distance of the camera from the plane, positive in front."""
        return float(self.to_plane_frame(view.T_odom_cam[:3, 3])[2])

    def reflect_points(self, points_m: np.ndarray) -> np.ndarray:
        """Return the mirror images of the (N, 3) `points_m` in the plane."""
        return points_m - 2 * self.to_plane_frame(points_m)[:, 2:] * self.T_odom_plane[:3, 2]

    def split_cloud(
        self, cloud: PointCloud, min_distance_m: float
    ) -> tuple[PointCloud, PointCloud]:
        """Return the inliers, and the points seen through the plane, `min_distance_m` behind it."""
        height_m = self.to_plane_frame(cloud.points_m)[:, 2]
        camera_height_m = self.to_plane_frame(cloud.camera_positions_m)[:, 2]
        tolerance_m = _THICKNESS_M + cloud.relative_std * (camera_height_m - height_m)
        is_inlier = (camera_height_m > 0) & (cloud.relative_std < MAX_INLIER_RELATIVE_STD)
        is_inlier &= np.abs(height_m) < np.minimum(tolerance_m, 0.05)
        return cloud[is_inlier], cloud[
            (camera_height_m > 0) & (-height_m > min_distance_m + 2 * tolerance_m)
        ]

    def intersect_rays(self, cloud: PointCloud) -> np.ndarray:
        """Return the (N, 3) intersections of the plane with the rays to points behind it."""
        height_m = self.to_plane_frame(cloud.points_m)[:, 2:]
        camera_height_m = self.to_plane_frame(cloud.camera_positions_m)[:, 2:]
        return cloud.camera_positions_m + (
            cloud.points_m - cloud.camera_positions_m
        ) * camera_height_m / (camera_height_m - height_m)

    def to_cells(self, points_m: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the grid rows and columns of `points_m`, clamped to the grid."""
        cells = np.rint(self.to_plane_frame(points_m)[:, 1::-1] / self.cell_m)
        rows, columns = cells.clip(0, np.subtract(self.solid.shape, 1)).astype(int).T
        return rows, columns

    def count_points(self, points_m: np.ndarray, radius_m: float = 0.0) -> np.ndarray:
        """Return, for each cell, the number of points in a square of half side `radius_m`."""
        index = np.ravel_multi_index(self.to_cells(points_m), self.solid.shape)
        counts = np.bincount(index, minlength=self.solid.size).reshape(self.solid.shape)
        kernel_size = 2 * round(radius_m / self.cell_m) + 1
        return cv2.boxFilter(
            counts.astype(np.float32), -1, (kernel_size, kernel_size), normalize=False
        )

    def apply_morphology(self, cells: np.ndarray, operation: int, radius_m: float) -> np.ndarray:
        """Apply the OpenCV `operation` to the mask `cells`, with a disc of radius `radius_m`."""
        kernel_size = 2 * round(radius_m / self.cell_m) + 1
        disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (kernel_size, kernel_size))
        return cv2.morphologyEx(cells.view(np.uint8), operation, disc).view(bool)

    def render_depth_m(self, view: KeyframeState) -> np.ndarray:
        """Return the (H, W) depth of the unbounded plane, or infinity where it is not visible."""
        T = invert_transform(self.T_odom_plane) @ view.T_odom_cam
        approach_rate = view.camera.rays() @ -T[2, :3].astype(np.float32)
        is_visible = (approach_rate > 1e-3) & (T[2, 3] > 0.02)
        return np.divide(
            np.float32(T[2, 3]),
            approach_rate,
            out=np.full_like(approach_rate, np.inf),
            where=is_visible,
        )

    def warp_to_image(self, cells: np.ndarray, view: KeyframeState) -> np.ndarray:
        """Warp the grid mask `cells` into `view`. Undefined where the plane is not visible."""
        size, flags = (view.camera.width, view.camera.height), cv2.WARP_INVERSE_MAP
        return (
            cv2.warpPerspective(
                cells.view(np.uint8), self._compute_homography(view), size, flags=flags
            )
            > 0
        )

    def warp_to_grid(self, image: np.ndarray, view: KeyframeState) -> np.ndarray:
        """Warp `image`, which has the size of `view`, onto the grid."""
        return cv2.warpPerspective(
            image, self._compute_homography(view), self.solid.shape[::-1], flags=0
        )

    def _compute_homography(self, view: KeyframeState) -> np.ndarray:
        """Return the homography from pixels to grid cells."""
        T = invert_transform(self.T_odom_plane) @ view.T_odom_cam
        x, y, z = T[:3, 3]
        projection = np.array([[-z, 0, x], [0, -z, y], [0, 0, self.cell_m]])
        return projection @ T[:3, :3] @ np.linalg.inv(view.camera.K)


def fit_plane(
    cloud: PointCloud, normal: np.ndarray, point_m: np.ndarray, max_distance_m: float
) -> Plane:
    """Fit a plane to the points near the initial plane through `point_m` with `normal`.

    This is iteratively reweighted least squares with Geman-McClure weights, whose width starts at
    `max_distance_m`. The normal is regularised towards its previous value.
    """
    for width_m in (max_distance_m, max_distance_m / 2, max_distance_m / 3):
        offsets_m = cloud.points_m - point_m
        heights_m = offsets_m @ normal
        is_near = np.abs(heights_m) <= max(2 * width_m, np.abs(heights_m).min())
        weights = 1 / (1 + (heights_m[is_near] / width_m) ** 2) ** 2 / cloud.relative_std[is_near]
        point_m = np.average(cloud.points_m[is_near], axis=0, weights=weights)
        covariance = np.atleast_2d(np.cov(offsets_m[is_near].T, aweights=weights, bias=True))
        # One step of inverse iteration, towards the eigenvector with the smallest eigenvalue.
        covariance += _TILT_PRIOR_M2 * (np.eye(3) - np.outer(normal, normal)) + 1e-9 * np.eye(3)
        normal = np.linalg.solve(covariance, normal)
        normal /= np.linalg.norm(normal)
    points_m = cloud.points_m[is_near]
    return Plane(normal, points_m - np.outer((points_m - point_m) @ normal, normal))
