"""Rigid transforms as float64 (4, 4) arrays. `T_a_b` maps points from frame b to frame a."""

import math

import cv2
import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from ..errors import InputError

# REP 103: a body has x forward and z up; an optical frame has z forward and y down.
T_BODY_OPTICAL = np.array([[0.0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]])
MAX_POSITION_M = 1e9  # far beyond UTM coordinates; a larger value is corrupt data
_RIGIDITY_TOLERANCE = 0.01  # summed orthonormality error; accepts rounded rotation matrices


def make_transform(R: ArrayLike, translation_m: ArrayLike) -> np.ndarray:
    """Return the transform with the (3, 3) rotation `R` and the translation `translation_m`."""
    T = np.eye(4)
    T[:3, :3], T[:3, 3] = R, translation_m
    return T


def to_quaternion(T: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the translation of `T` in metres and its rotation as an xyzw quaternion."""
    return T[:3, 3].copy(), Rotation.from_matrix(T[:3, :3]).as_quat()


def invert_transform(T: np.ndarray) -> np.ndarray:
    """Return the inverse of the rigid transform `T`."""
    return make_transform(T[:3, :3].T, -T[:3, :3].T @ T[:3, 3])


def as_optical(T_any_cam: np.ndarray, axes: str) -> np.ndarray:
    """Return the pose of the optical frame, given a camera pose with "optical" or "body" `axes`."""
    return T_any_cam @ T_BODY_OPTICAL if axes == "body" else T_any_cam


def transform_points(T_a_b: np.ndarray, points_b_m: np.ndarray) -> np.ndarray:
    """Map (..., 3) points from frame b to frame a."""
    return points_b_m @ T_a_b[:3, :3].T + T_a_b[:3, 3]


def to_twist(T: np.ndarray) -> np.ndarray:
    """Return the rotation vector and the translation of `T` as a (6,) array.

    This approximates the SE(3) logarithm for small motions.
    """
    return np.append(cv2.Rodrigues(T[:3, :3])[0], T[:3, 3])


def from_twist(twist: np.ndarray) -> np.ndarray:
    """Return the transform of a (6,) rotation vector and translation. Inverts `to_twist`."""
    return make_transform(cv2.Rodrigues(twist[:3])[0], twist[3:])


def compute_angle_from_cosine(cosine: float) -> float:
    """Return the arc cosine in radians. Rounding may put `cosine` just outside [-1, 1]."""
    return math.acos(min(max(cosine, -1.0), 1.0))


def _compute_angle_from_trace(trace: float) -> float:
    """Return the angle of a rotation matrix, from trace(R) = 1 + 2 cos(angle)."""
    return compute_angle_from_cosine((trace - 1) / 2)


def compute_rotation_angle_rad(T: np.ndarray) -> float:
    """Return the angle of the rotation in `T`, from 0 to pi."""
    return _compute_angle_from_trace(float(np.trace(T[:3, :3])))


def compute_pose_distance(T_world_a: np.ndarray, T_world_b: np.ndarray) -> tuple[float, float]:
    """Return the distance in metres and the rotation angle in radians between two poses."""
    distance_m = math.dist(T_world_a[:3, 3].tolist(), T_world_b[:3, 3].tolist())
    trace = np.vdot(T_world_a[:3, :3], T_world_b[:3, :3])  # of R_a.T @ R_b, without the product
    return distance_m, _compute_angle_from_trace(float(trace))


def is_rigid(T: np.ndarray) -> bool:
    """Return whether `T` is a finite 4x4 rotation and translation, without a reflection."""
    if T.shape != (4, 4):
        return False
    # Python floats are five times as fast as NumPy for so few values.
    (a, b, c, x), (d, e, f, y), (g, h, i, z), last_row = T.tolist()
    cross = b * f - c * e, c * d - a * f, a * e - b * d
    lengths = math.hypot(a, b, c), math.hypot(d, e, f), math.hypot(g, h, i)
    error = math.dist(cross, (g, h, i)) + math.dist(lengths, (1, 1, 1))
    error += abs(a * d + b * e + c * f)
    return (
        error < _RIGIDITY_TOLERANCE
        and math.hypot(x, y, z) < MAX_POSITION_M
        and last_row == [0, 0, 0, 1]
    )


def validate_pose(name: str, pose: np.ndarray) -> np.ndarray:
    """Return a float64 copy of `pose`. Raise `InputError` naming `name` if it is not rigid."""
    if is_rigid(T := np.array(pose, np.float64)):
        return T
    raise InputError(
        f"{name} is not a rigid transform. Pass a finite 4x4 matrix: a rotation, a translation "
        "in metres in its last column, and 0 0 0 1 as its last row."
    )
