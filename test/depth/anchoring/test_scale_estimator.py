"""Scale verification, the floor check and pitch estimation, on a textured plane and a wall."""

from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from reflect_depth_ros import Camera
from reflect_depth_ros.config import DepthConfig
from reflect_depth_ros.depth import DepthEstimator
from reflect_depth_ros.depth.anchoring.floor_constraints import (
    FloorConstraints,
    FloorPlane,
    FloorPlaneTracker,
)
from reflect_depth_ros.depth.prior import DepthPrior
from reflect_depth_ros.faults import FaultCode, get_fault_code
from reflect_depth_ros.geometry import Calibration, Frame
from reflect_depth_ros.geometry.transforms import (
    T_BODY_OPTICAL,
    compute_rotation_angle_rad,
    from_twist,
    invert_transform,
)
from reflect_depth_ros.inference import Prediction

CAMERA = Camera.from_fov(320, 240, 70)
HEIGHT_M, WALL_X_M, STEP_M = 0.5, 5.0, 0.08
T_BODY_CAM = from_twist(np.array([0, 0.3, 0, 0, 0, HEIGHT_M])) @ T_BODY_OPTICAL
NOISE = np.random.default_rng(0).normal(size=(2, 512, 512)).astype(np.float32)
TEXTURE = 128 + sum(
    28 * (blurred := cv2.GaussianBlur(noise, (0, 0), sigma_px)) / blurred.std()
    for noise, sigma_px in zip(NOISE, (2, 6), strict=True)
)


@cache
def render_view(x_m, pitch_deg=0.0, yaw_rad=0.0):
    """Return the image, depth and pose of a camera that is pitched up by `pitch_deg`."""
    T_odom_cam = from_twist(np.array([0, 0, yaw_rad, x_m, 0, 0])) @ T_BODY_CAM
    T_odom_cam = T_odom_cam @ from_twist(np.radians([pitch_deg, 0, 0, 0, 0, 0]))
    rays = CAMERA.rays() @ T_odom_cam[:3, :3].T
    floor_m = HEIGHT_M / np.maximum(-rays[..., 2], 1e-3)
    depth_m = np.minimum(floor_m, (WALL_X_M - x_m) / np.maximum(rays[..., 0], 0.3))
    x, y, z = np.moveaxis(T_odom_cam[:3, 3] + rays * depth_m[..., None], -1, 0)
    texels = (np.stack([x + z, y], axis=-1) * 70).astype(np.float32)
    gray = cv2.remap(TEXTURE, texels, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
    rgb = cv2.cvtColor(gray.clip(0, 255).astype(np.uint8), cv2.COLOR_GRAY2RGB)
    return rgb, depth_m.astype(np.float32), T_odom_cam


def create_frame(index, x_m=None, reported_x_m=None, pitch_deg=0.0, yaw_rad=0.0, floor_z_m=None):
    """Return a frame at 5 Hz with true depth. Its pose omits `pitch_deg`."""
    x_m = index * STEP_M if x_m is None else x_m
    rgb, depth_m, _ = render_view(x_m, pitch_deg, yaw_rad)
    motion = np.array([0, 0, yaw_rad, x_m if reported_x_m is None else reported_x_m, 0, 0])
    calibration, T_odom_cam = Calibration.from_pinhole(CAMERA), from_twist(motion) @ T_BODY_CAM
    return Frame(
        index * 200_000_000, "c", calibration, T_odom_cam, rgb, depth_m, floor_z_m=floor_z_m
    )


def estimate_depths(frames, network_scales=1.0):
    """Run an estimator whose network gives the true depth times `network_scales`."""
    manifest = SimpleNamespace(
        convention="depth", training_camera=None, is_trained_on=lambda _: False
    )
    model = SimpleNamespace(manifest=manifest, input_size=(160, 120), multiview=None)
    estimator, depths = DepthEstimator(model, frames[0].calibration, None, DepthConfig()), []
    for frame, scale in zip(frames, np.broadcast_to(network_scales, len(frames)), strict=True):
        prediction = Prediction(frame.depth_m * np.float32(scale), {})
        model.predict = lambda *_, prediction=prediction: prediction
        depths.append(estimator.estimate_depth(frame))
    return depths


def get_published_scales(depths, frames):
    pairs = zip(depths, frames, strict=True)
    return [float(np.median(d.depth_m / f.depth_m)) for d, f in pairs if d.fault is None]


@pytest.mark.parametrize("network_scale", [0.4, 0.6, 2.0, 5.0])
def test_first_published_scale_is_correct_for_any_network_scale(network_scale):
    frames = [create_frame(index) for index in range(8)]
    depths = estimate_depths(frames, network_scale)
    assert depths[-1].fault is None
    np.testing.assert_allclose(get_published_scales(depths, frames), 1, atol=0.1)
    if network_scale == 5:
        assert depths[-1].warning.code == FaultCode.SCALE_CONFLICT


def test_better_scale_replaces_wrong_landmarks():
    """The first poses cover 40% of the true distance, which anchors depth at 0.4 times."""
    reported_x_m = np.cumsum([0.4 * STEP_M] * 7 + [STEP_M] * 11)
    frames = [create_frame(i, reported_x_m=x_m) for i, x_m in enumerate(reported_x_m)]
    depths = estimate_depths(frames)
    assert get_published_scales(depths[6:7], frames[6:7]) == pytest.approx([0.4], abs=0.05)
    assert get_published_scales(depths[-2:], frames[-2:]) == pytest.approx([1, 1], abs=0.12)


def test_depth_is_withheld_after_rotating_away_from_all_landmarks():
    frames = [create_frame(index) for index in range(6)]
    frames += [create_frame(6 + i, 5 * STEP_M, yaw_rad=0.2 * (i + 1)) for i in range(8)]
    depths = estimate_depths(frames)
    assert depths[6].fault is None
    assert depths[-1].fault.code == FaultCode.SCALE_AMBIGUOUS and not depths[-1].depth_m.any()


@pytest.mark.parametrize("odometry_scale", [0.5, 1.05, 1.4, 2.0])
def test_odometry_that_contradicts_the_floor_is_a_conflict(odometry_scale):
    frames = [
        create_frame(index, reported_x_m=index * STEP_M * odometry_scale, floor_z_m=0.0)
        for index in range(9)
    ]
    depths = estimate_depths(frames)
    np.testing.assert_allclose(get_published_scales(depths, frames), 1, atol=0.1)
    if odometry_scale == 1.05:
        assert not any(depth.fault for depth in depths)
    else:
        assert depths[-1].fault.code == FaultCode.SCALE_CONFLICT and not depths[-1].depth_m.any()
        ratio = float(depths[-1].fault.split(" times")[0].split()[-1])
        assert ratio == pytest.approx(odometry_scale, rel=0.1)


def test_wheel_slip_withholds_depth_until_it_ends():
    reported_x_m = np.cumsum([STEP_M] * 7 + [2.5 * STEP_M] * 5 + [STEP_M] * 16)
    frames = [create_frame(i, None, x_m, floor_z_m=0.0) for i, x_m in enumerate(reported_x_m)]
    depths = estimate_depths(frames)
    assert get_fault_code(depths[11].fault) == FaultCode.SCALE_AMBIGUOUS
    assert depths[-1].fault is None
    np.testing.assert_allclose(get_published_scales(depths, frames), 1, atol=0.25)


@pytest.mark.parametrize("pitch_deg", [-5.0, 0.0, 5.0])
def test_a_mounting_pitch_error_is_removed_from_the_pose(pitch_deg):
    frames = [create_frame(index, pitch_deg=pitch_deg, floor_z_m=0.0) for index in range(14)]
    depth = estimate_depths(frames)[-1]
    T_expected = render_view(13 * STEP_M, pitch_deg)[2]
    assert (
        np.degrees(compute_rotation_angle_rad(invert_transform(T_expected) @ depth.T_odom_cam))
        < 0.7
    )
    assert get_published_scales([depth], frames[-1:]) == pytest.approx([1], abs=0.05)
    assert get_fault_code(depth.warning) == (FaultCode.CALIBRATION_ERROR if pitch_deg else None)


def test_pitching_on_planar_odometry_is_added_to_the_pose():
    pitches_deg = 2 * np.sin(1.3 * np.arange(16))
    frames = [create_frame(i, pitch_deg=p, floor_z_m=0.0) for i, p in enumerate(pitches_deg)]
    depths = estimate_depths(frames)
    assert all(depth.fault is None and depth.fresh for depth in depths[6:])
    errors_rad = [
        compute_rotation_angle_rad(
            invert_transform(render_view(i * STEP_M, pitch_deg)[2]) @ depths[i].T_odom_cam
        )
        for i, pitch_deg in enumerate(pitches_deg)
    ]
    assert np.degrees(np.mean(errors_rad[6:])) < 0.5  # 1.3 without the correction


def test_rolling_flicker_is_no_pose_fault():
    frames = []
    for index in range(10):
        frame = create_frame(index, index * 0.03, floor_z_m=0.0)
        gain = 1 + 0.5 * np.sin(np.arange(240) / 12 + 1.3 * index)[:, None, None]
        rgb = ((frame.rgb * 0.25 + 100) * gain).astype(np.uint8)
        frames.append(replace(frame, rgb=rgb))
    assert all(depth.fault is None and depth.fresh for depth in estimate_depths(frames))


def test_ramp_is_the_floor_only_when_the_robot_is_on_it():
    T_odom_ramp = from_twist(np.array([0, -0.3, 0, 0, 0, 0]))
    frame = create_frame(0, floor_z_m=0.0)
    level = replace(frame, T_body_cam=T_BODY_CAM)
    sloped = replace(level, T_odom_cam=T_odom_ramp @ T_BODY_CAM)
    tracker = FloorPlaneTracker()
    assert tracker.find_plane(level).normal_odom[2] == 1
    assert tracker.find_plane(sloped) is None  # in transition
    prior, usable = DepthPrior.from_depth(CAMERA, frame.depth_m, None), np.ones((240, 320), bool)
    ramp = FloorPlaneTracker().find_plane(sloped)
    on_ramp = FloorConstraints(prior, sloped.T_odom_cam, ramp, usable).compute_residuals(None)
    assert len(on_ramp) > 20 and np.abs(on_ramp.values).max() < 0.03
    assert not len(
        FloorConstraints(
            prior, sloped.T_odom_cam, FloorPlane.from_height(0), usable
        ).compute_residuals(0)
    )


def test_triangulation_continues_after_the_stamps_decrease():
    frames = [create_frame(index) for index in range(8)]
    frames[0] = replace(frames[0], stamp_ns=100 * 10**9)
    assert estimate_depths(frames)[-1].fault is None
