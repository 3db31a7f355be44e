"""Detection of the floor and table tops, which fills the false holes that reflections cause."""

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter1d, maximum_filter1d

from ..keyframe_state import KeyframeState
from ..point_cloud import PointCloud, classify_point_visibility
from .floor_verification import VerifiedFloor, find_non_reflected_points, verify_floor
from .plane import MAX_INLIER_RELATIVE_STD, Plane, fit_plane

_UP = np.array([0.0, 0.0, 1.0])
_BIN_M = 0.01  # of the height histogram
_PATCH_M = 0.1  # the side of the squares in which a plane's area is counted
_MIN_AREA_M2 = 0.3  # of a plane
_MAX_PLANE_COUNT = 6  # histogram peaks that are tested
_CLOSING_RADIUS_M = 0.12  # holes in a table up to twice this wide are filled
_MIN_DISTANCE_BELOW_M = 0.06  # a point this far below a plane was seen through it
_MAX_FRACTION_BELOW_FLOOR = 0.01  # of all points, excluding reflections
_MAX_HEIGHT_OVER_TABLE_M = 1.0  # a handheld camera is nearer to a table, and farther from the floor


def find_horizontal_planes(
    views: list[KeyframeState], cloud: PointCloud, floor_z_m: np.ndarray
) -> tuple[VerifiedFloor | None, list[Plane]]:
    """Return the floor, or None, and the table tops.

    `floor_z_m` (V,) is the recorded floor height of each view, or NaN.
    """
    horizontal_points = cloud[cloud.is_horizontal & (cloud.relative_std < MAX_INLIER_RELATIVE_STD)]
    horizontal_points = horizontal_points[
        horizontal_points.points_m[:, 2] < horizontal_points.camera_positions_m[:, 2] - 0.05
    ]
    areas_m2 = _find_plane_heights(horizontal_points)
    camera_positions_m = np.array([view.T_odom_cam[:3, 3] for view in views])
    path_m = np.column_stack([camera_positions_m[:, :2], floor_z_m])[np.isfinite(floor_z_m)]
    if len(path_m):
        z_m = float(np.sort(path_m[:, 2])[len(path_m) // 2])
        path_m = path_m[np.abs(path_m[:, 2] - z_m) < 0.02]  # excludes ramps
        # An error in the odometry's scale also shifts the triangulated floor.
        tolerance_m = 0.005 + 0.035 * float(np.median(camera_positions_m[:, 2]) - z_m)
        nearby_heights_m = [
            z for z, area in areas_m2.items() if abs(z - z_m) < tolerance_m and area > 1
        ]
        plane = (
            fit_plane(horizontal_points, _UP, _UP * nearby_heights_m[0], tolerance_m / 2)
            if nearby_heights_m
            else Plane(_UP, path_m)
        )
    elif areas_m2:
        z_m = min(z for z, area in areas_m2.items() if area > 0.15 * max(areas_m2.values()))
        plane = fit_plane(horizontal_points, _UP, _UP * z_m, 0.04)
        if not _is_floor(plane, views, cloud, camera_positions_m):
            return None, [_fit_table(z, views, horizontal_points, cloud) for z in areas_m2]
        # A person who carried the camera at its usual height stood on this floor.
        path_m = camera_positions_m[
            np.abs(camera_positions_m[:, 2] - np.median(camera_positions_m[:, 2])) < 0.12
        ]
    else:
        return None, []
    tables = [_fit_table(z, views, horizontal_points, cloud) for z in areas_m2 if z > z_m + 0.25]
    return verify_floor(plane, views, cloud, path_m), tables


def _is_floor(
    lowest_plane: Plane,
    views: list[KeyframeState],
    cloud: PointCloud,
    camera_positions_m: np.ndarray,
) -> bool:
    """Return whether the lowest plane is the floor and not a table.

    A low camera must have passed over it, and almost no real point may be below it.
    """
    inliers, below = lowest_plane.split_cloud(cloud, 2 * _MIN_DISTANCE_BELOW_M)
    fraction_over_plane = np.mean(
        lowest_plane.count_points(inliers.points_m, 0.12)[lowest_plane.to_cells(camera_positions_m)]
        > 3
    )
    if (
        np.median(lowest_plane.to_plane_frame(camera_positions_m)[:, 2]) < _MAX_HEIGHT_OVER_TABLE_M
        and fraction_over_plane < 0.2
    ):
        return False
    return bool(
        find_non_reflected_points(lowest_plane, views, cloud, below).sum()
        <= _MAX_FRACTION_BELOW_FLOOR * len(cloud)
    )


def _fit_table(
    z_m: float, views: list[KeyframeState], horizontal_points: PointCloud, cloud: PointCloud
) -> Plane:
    """Fit a table top at `z_m`. It is solid between its inliers, except over real lower points."""
    table = fit_plane(horizontal_points, _UP, _UP * z_m, 0.02)
    inliers = table.split_cloud(horizontal_points, _MIN_DISTANCE_BELOW_M)[0]
    below = table.split_cloud(cloud, _MIN_DISTANCE_BELOW_M)[1]
    non_reflected = below[classify_point_visibility(views, table.reflect_points(below.points_m))[1]]
    support = table.count_points(inliers.points_m, 0.08)
    top = table.apply_morphology(
        (table.count_points(inliers.points_m) > 0) & (support > 3),
        cv2.MORPH_CLOSE,
        _CLOSING_RADIUS_M,
    )
    top &= table.count_points(table.intersect_rays(non_reflected), 0.08) <= 2 + support / 2
    table.solid = table.apply_morphology(top, cv2.MORPH_OPEN, 0.08)
    return table


def _find_plane_heights(horizontal_points: PointCloud) -> dict[float, float]:
    """Return the area at each peak of the height histogram, with the strongest peak first."""
    if not len(horizontal_points):
        return {}
    z_m = horizontal_points.points_m[:, 2]
    bins = ((z_m - z_m.min()) / _BIN_M).astype(int)
    density = gaussian_filter1d(
        np.bincount(bins, 1 / horizontal_points.relative_std), 1.5, mode="constant"
    )
    peaks = np.flatnonzero((density == maximum_filter1d(density, 21)) & (density > 0))
    areas_m2 = {}
    for peak in peaks[np.argsort(-density[peaks])][:_MAX_PLANE_COUNT]:
        is_near = np.abs(bins - peak) <= 2
        patches = np.floor(horizontal_points.points_m[is_near, :2] / _PATCH_M)
        area_m2 = (np.unique(patches @ [1, 1j], return_counts=True)[1] > 2).sum() * _PATCH_M**2
        # Walls have points at every height, so require more points than 10 bins higher.
        if area_m2 > _MIN_AREA_M2 and is_near.sum() > 3 * (np.abs(bins - peak - 10) <= 2).sum():
            areas_m2[float(z_m.min() + (peak + 0.5) * _BIN_M)] = area_m2
    return areas_m2
