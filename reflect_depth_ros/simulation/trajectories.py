"""Camera trajectories, and odometry with simulated drift."""

import numpy as np
from numpy.random import Generator
from scipy.interpolate import CubicSpline
from scipy.spatial.transform import Rotation

from ..config.simulation import SimulationConfig
from ..geometry.transforms import T_BODY_OPTICAL, invert_transform, make_transform

_FIRST_BEND_M = 1.4  # the arc length of the route's first corner, where distance 0 is


def build_camera_pose(
    position_m: np.ndarray, yaw_rad: float, down_rad: float, roll_rad: float
) -> np.ndarray:
    """Return `T_world_cam` of an optical frame. A positive `down_rad` pitches it downwards."""
    R_world_body = Rotation.from_euler("xyz", [roll_rad, down_rad, yaw_rad]).as_matrix()
    return make_transform(R_world_body, position_m) @ T_BODY_OPTICAL


class Route:
    """A periodic cubic spline through the (N, 2) `points_m`, parametrised by distance."""

    def __init__(self, points_m: np.ndarray) -> None:
        loop_m = np.concatenate([points_m, points_m[:1]])
        arc_lengths_m = np.concatenate([[0], np.cumsum(np.hypot(*np.diff(loop_m, axis=0).T))])
        self._spline = CubicSpline(arc_lengths_m, loop_m, bc_type="periodic")

    def evaluate_at(self, distance_m: float) -> tuple[np.ndarray, float]:
        """Return the position on the floor and the heading in radians at `distance_m`."""
        distance_m += _FIRST_BEND_M
        dx, dy = self._spline(distance_m + 0.15) - self._spline(distance_m - 0.15)
        return np.append(self._spline(distance_m), 0.0), float(np.arctan2(dy, dx))


class CameraPath:
    """A camera's motion along `route`. A hand-held camera also sways, by a sum of sinusoids."""

    def __init__(self, rng: Generator, route: Route, config: SimulationConfig) -> None:
        self._route, self._config = route, config
        self._rates_rad_s = rng.uniform((0.3, 1.0, 3.0), (0.8, 2.0, 7.0), (6, 3))
        self._phases_rad = rng.uniform(0, 2 * np.pi, (6, 3))

    def compute_pose(self, time_s: float) -> np.ndarray:
        """Return the true `T_world_cam` at `time_s`."""
        config = self._config
        speed_m_s = 0.0 if config.path == "standing" else config.speed_m_s
        position_m, yaw_rad = self._route.evaluate_at(speed_m_s * time_s)
        position_m[2] = config.camera_height_m
        down_rad = 0.22 * config.camera_height_m  # higher cameras are tilted to see the floor
        if config.path != "handheld":
            return build_camera_pose(position_m, yaw_rad, down_rad, 0.0)
        sway = np.sin(self._rates_rad_s * time_s + self._phases_rad) @ (1.0, 0.3, 0.04)
        position_m += sway[:3] * (0.1, 0.1, 0.05)
        return build_camera_pose(
            position_m, yaw_rad + 0.8 * sway[3], down_rad + 0.15 * sway[4], 0.06 * sway[5]
        )


class Odometry:
    """Integrates true poses with the relative `error`.

    Translation and yaw each have a scale error of plus or minus `error`, and yaw also has a random
    walk that is proportional to it.
    """

    def __init__(self, rng: Generator, error: float) -> None:
        self._rng, self._error = rng, error
        self._translation_scale, self._yaw_scale = 1 + error * rng.choice([-1, 1], 2)
        self._previous: tuple[np.ndarray, np.ndarray] | None = None  # true and reported pose

    def update_pose(self, T_world_cam: np.ndarray) -> np.ndarray:
        """Return the reported pose after a move to `T_world_cam`. The first one is exact."""
        T_odom_cam = T_world_cam
        if self._previous is not None:
            T_world_previous, T_odom_previous = self._previous
            step = invert_transform(T_world_previous) @ T_world_cam
            up_cam = T_world_previous[2, :3]  # gravity keeps roll and pitch from drifting
            yaw_rad = Rotation.from_matrix(step[:3, :3]).as_rotvec() @ up_cam
            walk_scale = self._error * np.sqrt(np.linalg.norm(step[:3, 3]))
            yaw_error_rad = (self._yaw_scale - 1) * yaw_rad + walk_scale * self._rng.normal(0, 0.5)
            R_step = Rotation.from_rotvec(yaw_error_rad * up_cam).as_matrix() @ step[:3, :3]
            translation_m = step[:3, 3] * self._translation_scale
            T_odom_cam = T_odom_previous @ make_transform(R_step, translation_m)
        self._previous = T_world_cam, T_odom_cam
        return T_odom_cam


def simulate_odometry(
    rng: Generator, T_world_cams: list[np.ndarray], error: float
) -> list[np.ndarray]:
    """Return the poses that `Odometry` reports for `T_world_cams`."""
    return list(map(Odometry(rng, error).update_pose, T_world_cams))
