"""Exact colour and depth of an empty room, for a camera that drives along its x axis."""

from dataclasses import replace

import numpy as np

from reflect_depth_ros import Pipeline
from reflect_depth_ros.faults import get_fault_code
from reflect_depth_ros.geometry import Calibration, Camera, Frame
from reflect_depth_ros.geometry.transforms import T_BODY_OPTICAL, from_twist, make_transform

CAMERA = Camera.from_fov(128, 96, 75)
HEIGHT_M = 0.4
PERIOD_NS = 10**8


def render_frame(x_m, end_x_m=5.0, floor_z_m=0.0, half_width_m=1.2, pitch_deg=15.0):
    """Return the frame at `x_m`, with stamp 0 and no TF floor height."""
    pitch = from_twist(np.array([0, np.radians(pitch_deg), 0, 0, 0, 0]))
    T_odom_cam = make_transform(np.eye(3), [x_m, 0, HEIGHT_M]) @ pitch @ T_BODY_OPTICAL
    directions, origin_m = CAMERA.rays() @ T_odom_cam[:3, :3].T, T_odom_cam[:3, 3]
    bounds_m = np.where(
        directions > 0, [end_x_m, half_width_m, 2.5], [-9, -half_width_m, floor_z_m]
    )
    depth_m = np.abs((bounds_m - origin_m) / (directions + 1e-12)).min(axis=2)
    x, y, z = np.moveaxis(origin_m + directions * depth_m[..., None], 2, 0)
    gray = 128 + 45 * np.sin(7 * x + 3 * z + 2 * y) + 45 * np.sin(5 * y + 6 * z) * np.cos(4 * x)
    rgb = np.where(depth_m < 6, gray, 128).astype(np.uint8)[..., None].repeat(3, axis=2)
    depth_m = np.where(depth_m < 6, depth_m, 0).astype(np.float32)
    return Frame(0, "camera", Calibration.from_pinhole(CAMERA), T_odom_cam, rgb, depth_m)


def render_drive(frame_count, **scene):
    """Return frames at 0.5 m/s."""
    return [render_frame(0.05 * index, **scene) for index in range(frame_count)]


def add_noise(frame, rng):
    rgb = (frame.rgb + rng.normal(0.5, 2.5, frame.rgb.shape)).astype(np.uint8)
    depth_m = frame.depth_m * rng.normal(1, 0.003, frame.depth_m.shape).astype(np.float32)
    return replace(frame, rgb=rgb, depth_m=depth_m)


def assign_stamps(frames):
    return [replace(frame, stamp_ns=(i + 1) * PERIOD_NS) for i, frame in enumerate(frames)]


def estimate_depths(frames):
    """Return each frame's depth from a new pipeline, at 10 Hz."""
    pipeline = Pipeline(predict=False, fuse=False)
    return [pipeline.process(frame).depth for frame in assign_stamps(frames)]


def get_codes(depths):
    return [get_fault_code(depth.fault) for depth in depths]
