"""The local ground surface of one frame: the plane under the robot, and a ramp that adjoins it."""

import math
from typing import Any

import numpy as np
import warp as wp

from ...compute.warp_types import Vec3
from ...config import MapConfig
from ...geometry import Camera

wp.set_module_options({"enable_backward": False})

_SLOPE_MARGIN_DEG = 1.0  # of measurement error, so that a slope at the limit is accepted
_MIN_SLOPE = 0.07  # 4 degrees; less is the pitch of a suspension, or the tilt of predicted depth
_SAMPLED_WIDTH_PX = 48
_MAX_RANGE_M = 3.0  # further out, predicted depth cannot tell a step from a slope
_OFF_PLANE_M = 0.04  # a point nearer to the robot's plane is on it
_INLIER_M = 0.02
_MIN_POINT_COUNT = 30
_HYPOTHESIS_COUNT = 32
_BAND_M = 0.1  # along the slope; every band of a ramp must contain points
_MIN_LENGTH_M = 0.6  # of constant slope; predicted depth smooths a step over less
_MIN_INLIER_FRACTION = 0.65  # of the points over the ramp
_MIN_WIDTH_M = 0.4
_MIN_RAY_STEEPNESS = 1.5  # times a downward slope; the smoothed edge of a drop-off follows the rays
_TRIPLES = np.random.default_rng(0).random((_HYPOTHESIS_COUNT, 3))


@wp.struct
class GroundSurface:
    """Heights over (x, y), in metres from the camera along the axes of an upright frame."""

    plane: Vec3  # z = plane . (x, y, 1)
    ramp: Vec3  # the same for the ramp
    along: Vec3  # the distance up or down the ramp from where it meets `plane`
    across: Vec3  # the distance from the ramp's right edge
    length_m: float  # beyond which the ground is level
    width_m: float  # 0 without a ramp


@wp.func
def get_ground_z(ground: GroundSurface, x: float, y: float) -> float:
    """Return the height of `ground` at (x, y)."""
    point = wp.vec3(x, y, 1.0)
    along_m, across_m = wp.dot(ground.along, point), wp.dot(ground.across, point)
    if along_m <= 0.0 or across_m <= 0.0 or across_m >= ground.width_m:
        return wp.dot(ground.plane, point)
    excess_m = wp.max(along_m - ground.length_m, 0.0)
    return wp.dot(ground.ramp, point - wp.vec3(ground.along[0], ground.along[1], 0.0) * excess_m)


def is_on_ramp(ground: GroundSurface, offsets_m: np.ndarray) -> np.ndarray:
    """Return whether each of the (N, 2) `offsets_m` from the camera is over the ramp."""
    along_m, across_m = (
        offsets_m @ (line[0], line[1]) + line[2] for line in (ground.along, ground.across)
    )
    return (
        (along_m > 0) & (along_m < ground.length_m) & (across_m > 0) & (across_m < ground.width_m)
    )


def find_ground_surface(
    config: MapConfig,
    depth_m: np.ndarray,
    confidence: np.ndarray | None,
    camera: Camera,
    R_world_cam: np.ndarray,
    support_m: np.ndarray,
    normal: np.ndarray,
) -> GroundSurface:
    """Return the ground of a robot that stands at `support_m` from the camera, tilted to `normal`.

    Only relative slopes matter, so odometry that reports no tilt on a ramp works too.
    """
    max_slope = math.tan(math.radians(config.max_slope_deg + _SLOPE_MARGIN_DEG))
    gradient = -normal[:2] / normal[2]
    if not _MIN_SLOPE < math.hypot(*gradient) <= max_slope:
        gradient = np.zeros(2)
    plane = np.append(gradient, support_m[2] - gradient @ support_m[:2])
    ground: Any = GroundSurface()
    ground.plane = Vec3(*plane.tolist())
    if max_slope <= _MIN_SLOPE:
        return ground
    stride = np.s_[:: max(1, max(depth_m.shape) // _SAMPLED_WIDTH_PX)]
    depth_m = depth_m[stride, stride]
    is_valid = (depth_m > 0) & (depth_m < _MAX_RANGE_M)
    if confidence is not None:
        is_valid &= confidence[stride, stride] >= config.carve_confidence
    points_m = camera.rays()[stride, stride] * np.where(is_valid, depth_m, np.nan)[..., None]
    points_m = points_m @ R_world_cam.T.astype(np.float32)
    if (ramp := _fit_sloped_plane(points_m, plane, max_slope)) is not None:
        _add_ramp(ground, points_m[is_valid], plane, ramp)
    return ground


def _compute_offsets_m(points_m: np.ndarray, plane: np.ndarray) -> np.ndarray:
    """Return the heights of points above one (3,) plane, or above each of (3, K) planes."""
    heights_m = points_m[..., 2] if plane.ndim == 1 else points_m[..., 2:]
    return heights_m - points_m[..., :2] @ plane[:2] - plane[2]


def _fit_sloped_plane(
    points_m: np.ndarray, plane: np.ndarray, max_slope: float
) -> np.ndarray | None:
    """Return the dominant plane of the (H, W, 3) points off `plane`, within `max_slope`."""
    is_candidate = np.abs(_compute_offsets_m(points_m[:-1, :-1], plane)) > _OFF_PLANE_M
    for neighbors_m in points_m[1:, :-1], points_m[:-1, 1:]:
        squares_m2 = np.square(neighbors_m - points_m[:-1, :-1])
        runs_m2 = squares_m2[..., 0] + squares_m2[..., 1]
        is_candidate &= squares_m2[..., 2] < (max_slope + _MIN_SLOPE) ** 2 * runs_m2
    candidates_m = points_m[:-1, :-1][is_candidate].astype(np.float64)
    if len(candidates_m) < _MIN_POINT_COUNT:
        return None
    a, b, c = candidates_m[(_TRIPLES * len(candidates_m)).astype(np.intp).T]
    normals = np.cross(b - a, c - a)
    is_gentle = np.hypot(normals[:, 0], normals[:, 1]) < max_slope * np.abs(normals[:, 2])
    if not is_gentle.any():
        return None
    gradients = -normals[is_gentle, :2] / normals[is_gentle, 2:]
    planes = np.vstack([gradients.T, a[is_gentle, 2] - (gradients * a[is_gentle, :2]).sum(axis=1)])
    is_inlier = np.abs(_compute_offsets_m(candidates_m, planes)) < _INLIER_M
    inliers_m = candidates_m[is_inlier[:, is_inlier.sum(axis=0).argmax()]]
    design = np.column_stack([inliers_m[:, :2], np.ones(len(inliers_m))])
    ramp = np.linalg.lstsq(design, inliers_m[:, 2], rcond=None)[0]
    is_sloped = math.hypot(*(ramp - plane)[:2]) > _MIN_SLOPE and math.hypot(*ramp[:2]) <= max_slope
    return ramp if is_sloped and len(inliers_m) >= _MIN_POINT_COUNT else None


def _add_ramp(ground: Any, points_m: np.ndarray, plane: np.ndarray, ramp: np.ndarray) -> None:
    """Add `ramp` to `ground` if its points continue from `plane` without a gap, and far enough."""
    inliers_m = points_m[np.abs(_compute_offsets_m(points_m, ramp)) < _INLIER_M]
    rises_m = _compute_offsets_m(inliers_m, plane)
    slope, sign = math.hypot(*(ramp - plane)[:2]), np.sign(rises_m.sum())
    along = sign * (ramp - plane) / slope
    along_m = inliers_m[:, :2] @ along[:2] + along[2]
    is_kept = along_m > 0
    if sign < 0:
        is_kept &= -plane[2] > _MIN_RAY_STEEPNESS * slope * np.hypot(*inliers_m[:, :2].T)
    # The foot of the ramp may be too near to be in view.
    start_m = max(0.0, float((points_m[:, :2] @ along[:2]).min() + along[2]))
    bands = (np.maximum(along_m[is_kept] - start_m, 0) / _BAND_M).astype(np.intp)
    length_m = start_m + _BAND_M * np.append(np.bincount(bands), 0).argmin()
    is_kept &= (along_m < length_m) & (sign * rises_m > _OFF_PLANE_M)
    if length_m < _MIN_LENGTH_M or is_kept.sum() < _MIN_POINT_COUNT:
        return
    direction = np.array([-along[1], along[0]])
    right_m, left_m = np.percentile(inliers_m[is_kept, :2] @ direction, [1, 99])
    # A plane through a flight of stairs contains only a part of each tread.
    all_along_m, all_across_m = points_m[:, :2] @ along[:2] + along[2], points_m[:, :2] @ direction
    is_covered = (all_along_m > _OFF_PLANE_M / slope) & (all_along_m < length_m)
    is_covered &= (all_across_m > right_m) & (all_across_m < left_m)
    is_smooth = is_kept.sum() >= _MIN_INLIER_FRACTION * is_covered.sum()
    if is_smooth and left_m - right_m >= _MIN_WIDTH_M:
        ground.ramp, ground.along = Vec3(*ramp.tolist()), Vec3(*along.tolist())
        ground.across = Vec3(*direction.tolist(), float(-right_m))
        ground.length_m, ground.width_m = float(along_m[is_kept].max()), float(left_m - right_m)
