"""The triangulated points of a window, and a multi-view visibility test."""

from dataclasses import dataclass

import cv2
import numpy as np

from ...geometry.transforms import invert_transform, transform_points
from ...geometry.warping import is_in_image
from .keyframe_state import KeyframeState

_MAX_RELATIVE_STD = 0.15  # fraction of range; less precise points are dropped
_MAX_RANGE_M = 20.0  # farther points are dropped
_MAX_VIEW_COUNT = 40  # views used by a visibility test; this bounds its cost
_SURFACE_TOLERANCE = 0.1  # log depth within which a point is on a view's surface
_FREE_SPACE_MARGIN = 0.2  # log depth by which a point in free space is in front of the surface


@dataclass(frozen=True)
class PointCloud:
    """Triangulated points in `odom`."""

    points_m: np.ndarray  # (N, 3)
    camera_positions_m: np.ndarray  # (N, 3) of the view that triangulated each point
    relative_std: np.ndarray  # (N,) as a fraction of the range
    is_horizontal: np.ndarray  # (N,) whether the surface normal points up

    @classmethod
    def from_views(cls, views: list[KeyframeState]) -> "PointCloud":
        """Collect the points of all `views`, except distant and imprecise ones."""
        parts = []
        for view in views:
            columns, rows = view.points.pixels.astype(int).T
            points_m = view.compute_points_odom_m()
            camera_positions_m = np.tile(view.T_odom_cam[:3, 3], (len(points_m), 1))
            relative_std = np.sqrt(view.points.variance + 0.01**2)
            is_horizontal = view.find_horizontal_pixels()[rows, columns]
            parts.append((points_m, camera_positions_m, relative_std, is_horizontal))
        cloud = cls(*map(np.concatenate, zip(*parts, strict=True)))
        return cloud[
            (cloud.compute_ranges_m() < _MAX_RANGE_M) & (cloud.relative_std < _MAX_RELATIVE_STD)
        ]

    def compute_ranges_m(self) -> np.ndarray:
        """Return the (N,) distances of the points from their cameras."""
        return np.linalg.norm(self.points_m - self.camera_positions_m, axis=1)

    def __len__(self) -> int:
        return len(self.points_m)

    def __getitem__(self, selection: np.ndarray) -> "PointCloud":
        return PointCloud(*(values[selection] for values in vars(self).values()))


def classify_point_visibility(
    views: list[KeyframeState], points_m: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Classify the (N, 3) `points_m` by a majority vote of the views' depth images.

    Returns two (N,) masks: on a surface, and in free space. A tie is neither.
    """
    surface_votes, free_votes = np.zeros((2, len(points_m)), int)
    for view in views[:: len(views) // _MAX_VIEW_COUNT + 1]:
        points_cam_m = transform_points(invert_transform(view.T_odom_cam), points_m)
        in_front = np.flatnonzero(points_cam_m[:, 2] > 0.2)
        pixels = view.camera.project_points(points_cam_m[in_front])
        in_image = is_in_image(view.camera, pixels)
        columns, rows = np.rint(pixels[in_image]).astype(int).T
        indices = in_front[in_image]
        nearest_m = cv2.erode(view.depth_m, np.ones((7, 7), np.uint8))
        surface_votes[indices] += (
            np.abs(np.log(view.depth_m[rows, columns] / points_cam_m[indices, 2]))
            < _SURFACE_TOLERANCE
        )
        free_votes[indices] += (
            np.log(nearest_m[rows, columns] / points_cam_m[indices, 2]) > _FREE_SPACE_MARGIN
        )
    return surface_votes > free_votes, free_votes > surface_votes
