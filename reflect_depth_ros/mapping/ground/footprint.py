"""The robot's contact with the ground: the plane that it stands on, and the path that it drives."""

import numpy as np

from ...geometry.transforms import invert_transform

_MAX_BODY_HEIGHT_M = 0.25  # a higher body frame may be carried or flown over an obstacle
_MIN_CAMERA_OFFSET_M = 0.02  # otherwise the poses are the camera's own, and it may overhang
_MIN_UP_COSINE = 0.9  # steeper than any ramp: the body frame's z is not up
_UP = np.array([0.0, 0, 1])


class Footprint:
    """Follows the body frame of a ground robot, in `odom`."""

    def __init__(self) -> None:
        self._T_odom_body: np.ndarray | None = None
        self._path_end_m: np.ndarray | None = None

    def update_pose(
        self, T_odom_cam: np.ndarray, T_body_cam: np.ndarray | None, floor_z_m: float | None
    ) -> None:
        """Set the body's pose. It counts only while the body stands on the floor at `floor_z_m`."""
        self._T_odom_body = None
        if T_body_cam is not None and floor_z_m is not None:
            T_odom_body = T_odom_cam @ invert_transform(T_body_cam)
            if (
                abs(T_odom_body[2, 3] - floor_z_m) < _MAX_BODY_HEIGHT_M
                and T_odom_body[2, 2] > _MIN_UP_COSINE
                and np.linalg.norm(T_body_cam[:3, 3]) > _MIN_CAMERA_OFFSET_M
            ):
                self._T_odom_body = T_odom_body
        if self._T_odom_body is None:
            self._path_end_m = None

    def get_support(
        self, T_odom_cam: np.ndarray, floor_z_m: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the offset from the camera to the ground under the robot, and its normal."""
        T_odom_body = self._T_odom_body
        position_m = (T_odom_cam if T_odom_body is None else T_odom_body)[:2, 3]
        offset_m = np.append(position_m, floor_z_m) - T_odom_cam[:3, 3]
        return offset_m, _UP if T_odom_body is None else T_odom_body[:3, 2]

    def pop_segment(self, min_length_m: float, max_length_m: float) -> np.ndarray | None:
        """Return the (2, 3) ends of the path since the last segment, once it is long enough.

        After a longer step than `max_length_m` the path is unknown, and only its end is returned.
        """
        if self._T_odom_body is None:
            return None
        start_m, end_m = self._path_end_m, self._T_odom_body[:3, 3]
        length_m = np.inf if start_m is None else np.linalg.norm(end_m - start_m)
        if length_m < min_length_m:
            return None
        self._path_end_m = end_m
        return np.array([start_m if length_m <= max_length_m else end_m, end_m])
