"""An analytic scene: a textured wall at z = 2 m, and cameras that face it."""

import numpy as np

from reflect_depth_ros.geometry import Camera
from reflect_depth_ros.geometry.transforms import from_twist
from reflect_depth_ros.recordings import TumWriter

CAMERA = Camera(64, 64, 60.0, 55.0, 29.0, 34.0)


def make_pose(x_m, yaw_rad=0.0):
    """Return `T_world_cam` of a slightly tilted camera at about `x_m` along the wall."""
    return from_twist(np.array([0.1, yaw_rad, 0.05, x_m, 0.2, 0.0]))


def render_view(T_world_cam, camera=CAMERA):
    """Return the RGB image and the depth in metres."""
    rays = camera.rays() @ T_world_cam[:3, :3].T
    depth_m = (2 - T_world_cam[2, 3]) / rays[..., 2]
    x, y, _ = np.moveaxis(T_world_cam[:3, 3] + rays * depth_m[..., None], -1, 0)
    waves = np.stack(
        [np.sin(9 * x + 2 * y), np.sin(7 * y - 4 * x), np.cos(5 * x) * np.cos(8 * y)], -1
    )
    return np.rint(128 + 100 * waves).astype(np.uint8), depth_m.astype(np.float32)


def write_recording(directory, poses, rate_hz=10):
    """Write a TUM recording with one frame for each of `poses`, and return `directory`."""
    with TumWriter(directory, CAMERA) as writer:
        for index, T_world_cam in enumerate(poses):
            writer.add_frame(
                10**9 + index * 10**9 // rate_hz, T_world_cam, *render_view(T_world_cam)
            )
    return directory
