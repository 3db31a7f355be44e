"""Estimation of the offset between the clocks of the camera and the pose source."""

from dataclasses import dataclass

import numpy as np

from ...geometry.transforms import from_twist, invert_transform, to_twist

MAX_OFFSET_S = 0.1  # the correction extrapolates at constant velocity, so it must be short

_MAX_POSE_INTERVAL_S = 0.3  # poses that are further apart give no usable velocity
_MAX_VELOCITY = 8  # rad/s or m/s: a faster change of the pose is a jump of the odometry
_DAMPING = 0.5  # (rad/s)²: limits the update while the angular velocity has hardly changed
_FORGETTING_FACTOR = 0.98  # per triangulation: the estimate averages about 50 of them


@dataclass(frozen=True)
class MovingPose:
    """A camera's pose and velocity."""

    T_odom_cam: np.ndarray  # at the image's stamp
    velocity: np.ndarray  # (6,) rad/s and m/s, in the camera's frame

    def extrapolate_pose(self, time_s: float) -> np.ndarray:
        """Return `T_odom_cam` at `time_s` after the stamp, assuming constant velocity."""
        return self.T_odom_cam @ from_twist(self.velocity * time_s)

    def rotate_camera(self, T_old_new: np.ndarray) -> "MovingPose":
        """Return the motion of a camera at the same position, rotated by `T_old_new`."""
        velocity = self.velocity.reshape(2, 3) @ T_old_new[:3, :3]
        return MovingPose(self.T_odom_cam @ T_old_new, velocity.ravel())


class ClockOffsetEstimator:
    """Estimates the offset by recursive least squares with exponential forgetting.

    An error in the offset causes an error in the rotation between two views, which is proportional
    to the difference of their angular velocities.
    """

    def __init__(self) -> None:
        self.offset_s = 0.0  # an image's exposure time on the poses' clock, minus its stamp
        self._information = 0.0  # (rad/s)²
        self._previous: tuple[int, np.ndarray] | None = None  # stamp_ns, T_odom_cam

    def track_pose(self, stamp_ns: int, T_odom_cam: np.ndarray) -> MovingPose:
        """Return the pose with its velocity since the previous call, or 0 if that is unknown."""
        velocity = np.zeros(6)
        if self._previous:
            previous_ns, T_odom_previous = self._previous
            if 0 < (interval_s := (stamp_ns - previous_ns) / 1e9) < _MAX_POSE_INTERVAL_S:
                velocity = to_twist(invert_transform(T_odom_previous) @ T_odom_cam) / interval_s
        self._previous = (stamp_ns, T_odom_cam)
        return MovingPose(T_odom_cam, velocity * (np.abs(velocity).max() < _MAX_VELOCITY))

    def update_offset(
        self, current: MovingPose, keyframe_poses: list[MovingPose], rotations_rad: np.ndarray
    ) -> None:
        """Update `offset_s` from the (K, 3) rotation residuals of one triangulation."""
        jacobian_rad_s = np.array(
            [
                pose.T_odom_cam[:3, :3].T @ current.T_odom_cam[:3, :3] @ current.velocity[:3]
                - pose.velocity[:3]
                for pose in keyframe_poses
            ]
        )
        self._information = _FORGETTING_FACTOR * self._information + np.square(jacobian_rad_s).sum()
        step_s = (jacobian_rad_s * rotations_rad).sum() / (self._information + _DAMPING)
        self.offset_s = float(np.clip(self.offset_s + step_s, -MAX_OFFSET_S, MAX_OFFSET_S))
