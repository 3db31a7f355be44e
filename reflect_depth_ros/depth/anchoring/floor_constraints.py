"""Depth residuals from the floor, which need the camera's height but no motion or texture."""

import math
from collections import deque
from dataclasses import dataclass

import cv2
import numpy as np

from ...geometry import Frame
from ...geometry.transforms import invert_transform
from ...geometry.warping import is_in_image, sample_bilinear
from ..prior import DepthPrior
from .gaussian_process import DepthResiduals

# The plane that the robot stands on.
_MAX_FOOTPRINT_HEIGHT_M = 0.02  # a body frame this close to the floor stands on it
_MIN_SLOPE_RAD = 0.07  # a body that is tilted less is pitching on a level floor
_MAX_SLOPE_RAD = 0.45  # steeper than any ramp: the body frame's z is not up
_WHEELBASE_M = 0.4  # travel over which a typical robot passes from one slope to the next
_FOOTPRINT_COUNT = 20  # 2 s of predictions, after which a stationary robot's slope is used

# The floor's pixels. A ray's descent is its downward component per metre of depth.
_MIN_HEIGHT_M = 0.05  # a lower camera sees the floor at too shallow an angle
_MIN_DESCENT = 0.06  # nearer the horizon, a small error in pitch moves the floor by metres
_MIN_LEVEL_COSINE = 0.9  # of a level pixel's normal to the plane's: 26 degrees
_MIN_FLOOR_FRACTION = 0.04  # of the image
_MAX_HEIGHT_ERROR_M = 0.1  # a level surface further from the floor's height is not the floor
_SCALED_GATE_RANGE = (0.07, 0.35)  # limits of that error in log depth, if the scale is known
_UNSCALED_GATE = 0.6  # the gate in log depth if the scale is unknown: a factor of 1.8
_MAX_INLIER_LOG_DEPTH = 0.12  # of a floor pixel, from the surface's median residual
_MAX_TILT_RAD = 0.15  # the network tilts a level floor by up to about 7 degrees (0.12 rad)
_SAMPLE_STRIDE = 4  # coarse pixels between residuals, in every second row
_MIN_SAMPLE_COUNT = 5  # more than the three that any plane fits
_MIN_LOG_DEPTH_STD = 0.01  # of a floor residual
_PITCH_STD_RAD = 0.004  # of the camera; adds variance to residuals near the horizon

# Reflections.
_MIN_BELOW_FRACTION = 0.1  # of the camera's height: a point that is less far below is on the floor
_MAX_MIRROR_LOG_DEPTH = 0.25  # a surface further behind the mirrored point is not its source


@dataclass(frozen=True)
class FloorPlane:
    """The floor's plane in `odom`."""

    point_odom_m: np.ndarray  # (3,)
    normal_odom: np.ndarray  # (3,) unit vector, upwards

    @classmethod
    def from_height(cls, floor_z_m: float) -> "FloorPlane":
        """Return the horizontal plane at `floor_z_m`."""
        return cls(np.array([0, 0, floor_z_m]), np.array([0.0, 0, 1]))


class FloorPlaneTracker:
    """Finds the plane that the robot stands on: a ramp if its footprint is tilted, else level."""

    def __init__(self) -> None:
        self._footprints: deque[np.ndarray] = deque(maxlen=_FOOTPRINT_COUNT)  # T_odom_body

    def find_plane(self, frame: Frame) -> FloorPlane | None:
        """Return None if the floor's height is unknown, or the robot is between two slopes."""
        if frame.floor_z_m is None:
            return None
        level = FloorPlane.from_height(frame.floor_z_m)
        if frame.T_body_cam is None:
            return level
        T_odom_body = frame.T_odom_cam @ invert_transform(frame.T_body_cam)
        position_m, normal = T_odom_body[:3, 3], T_odom_body[:3, 2]
        is_footprint = abs(position_m[2] - frame.floor_z_m) < _MAX_FOOTPRINT_HEIGHT_M
        if not is_footprint or normal[2] < np.cos(_MAX_SLOPE_RAD):
            return level
        footprints = self._footprints
        footprints.append(T_odom_body)
        while len(footprints) > 2 and math.dist(footprints[0][:3, 3], position_m) > _WHEELBASE_M:
            footprints.popleft()
        if footprints[0][:3, 2] @ normal < np.cos(_MIN_SLOPE_RAD):
            return None
        return level if normal[2] > np.cos(_MIN_SLOPE_RAD) else FloorPlane(position_m, normal)


class FloorConstraints:
    """Constrains the pixels of one prediction that show a level surface near the floor's height.

    The network predicts a stairwell lower and an obstacle higher, so neither is constrained.
    """

    def __init__(
        self, prior: DepthPrior, T_odom_cam: np.ndarray, plane: FloorPlane, usable: np.ndarray
    ) -> None:
        self._prior, self._usable = prior, usable
        self.has_detected_slope = False  # whether a search has rejected its surface as a ramp
        self._up_cam = plane.normal_odom @ T_odom_cam[:3, :3]
        self.height_m = float(plane.normal_odom @ (T_odom_cam[:3, 3] - plane.point_odom_m))

    def compute_residuals(self, log_scale: float | None) -> DepthResiduals:
        """Return the floor's residuals. `log_scale` is the landmarks' median residual, if known."""
        if log_scale is None:
            return self.find_surface(0.0, _UNSCALED_GATE)
        gate = np.clip(_MAX_HEIGHT_ERROR_M / max(self.height_m, 1e-3), *_SCALED_GATE_RANGE)
        return self.find_surface(log_scale, gate)

    def find_surface(self, log_scale: float = 0.0, gate: float = np.inf) -> DepthResiduals:
        """Return residuals that move the dominant level surface to the floor's height.

        Only a surface whose residuals are within `gate` of `log_scale` counts.
        """
        if self.height_m < _MIN_HEIGHT_M:
            return DepthResiduals.create_empty()
        camera, coarse = self._prior.camera, self._prior.coarse_camera
        log_depth = cv2.resize(self._prior.log_depth, (coarse.width, coarse.height))
        points_m = coarse.rays() * np.exp(log_depth)[..., None]
        normals = np.cross(*np.gradient(points_m, axis=(0, 1)))
        is_level = normals @ self._up_cam > _MIN_LEVEL_COSINE * np.linalg.norm(normals, axis=2)
        descent = -(coarse.rays() @ self._up_cam)
        values = np.log(self.height_m / np.maximum(descent, _MIN_DESCENT)) - log_depth
        is_level &= descent > _MIN_DESCENT
        is_level &= cv2.resize(self._usable.view(np.uint8), is_level.shape[::-1]).view(bool)
        is_candidate = is_level & (np.abs(values - log_scale) < gate)
        if is_candidate.mean() < _MIN_FLOOR_FRACTION:
            return DepthResiduals.create_empty()
        tolerance = min(_MAX_INLIER_LOG_DEPTH, _MAX_HEIGHT_ERROR_M / self.height_m)
        is_floor = is_level & (np.abs(values - np.median(values[is_candidate])) < tolerance)
        is_floor = cv2.erode(is_floor.view(np.uint8), np.ones((3, 3), np.uint8)).view(bool)
        rows, columns = np.nonzero(is_floor)
        is_sampled = (rows % 2 == 0) & ((columns + rows) % _SAMPLE_STRIDE == 0)
        rows, columns = rows[is_sampled], columns[is_sampled]
        if len(rows) < _MIN_SAMPLE_COUNT:
            return DepthResiduals.create_empty()
        if self._is_sloped(points_m[rows, columns]):
            self.has_detected_slope = True
            return DepthResiduals.create_empty()
        pixels = camera.project_points(coarse.rays()[rows, columns])
        variance = _MIN_LOG_DEPTH_STD**2 + (_PITCH_STD_RAD / descent[rows, columns]) ** 2
        return DepthResiduals(pixels, values[rows, columns], variance)

    def _is_sloped(self, points_m: np.ndarray) -> bool:
        """Return whether predicted (N, 3) points form a ramp, which constraints would flatten."""
        normal = np.linalg.lstsq(points_m, -np.ones(len(points_m)), rcond=None)[0]
        return bool(normal @ self._up_cam < np.cos(_MAX_TILT_RAD) * np.linalg.norm(normal))

    def find_reflections(self, points: DepthResiduals, log_depth: np.ndarray) -> np.ndarray:
        """Return the (N,) mask of `points` that are reflections in the floor.

        A reflection is below the floor, and its mirrored position is at or behind a surface of the
        (H, W) `log_depth`, or outside the image. A stairwell has no surface at that position.
        """
        camera = self._prior.camera
        points_m = points.compute_points_m(self._prior)
        below_floor_m = -(points_m @ self._up_cam + self.height_m)
        mirrored_m = points_m + 2 * below_floor_m[:, None] * self._up_cam
        mirrored_m[:, 2] = np.maximum(mirrored_m[:, 2], 0.05)
        pixels = camera.project_points(mirrored_m)
        log_ratio = sample_bilinear(log_depth, pixels) - np.log(mirrored_m[:, 2])
        can_have_source = ~is_in_image(camera, pixels) | (log_ratio < _MAX_MIRROR_LOG_DEPTH)
        return (below_floor_m > _MIN_BELOW_FRACTION * self.height_m) & can_have_source
