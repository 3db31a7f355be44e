"""Small depth frames for the tests of reports."""

import numpy as np

from reflect_depth_ros import Camera
from reflect_depth_ros.geometry import DepthFrame
from reflect_depth_ros.geometry.transforms import make_transform

R_ODOM_CAM = np.array([[0, 0, 1], [-1, 0, 0], [0, -1, 0]])


def make_frame(index, fault=None, frame_id="camera", **fields):
    """Return frame `index` of a 10 Hz camera that moves along +x at 1 m/s, 1 m above z = 0."""
    fields.setdefault("depth_m", np.full((12, 16), 0 if fault else 2, np.float32))
    T_odom_cam = make_transform(R_ODOM_CAM, (index / 10, 0, 1))
    camera = Camera.from_fov(16, 12, 60)
    return DepthFrame(round(index * 1e8), frame_id, camera, T_odom_cam, fault=fault, **fields)
