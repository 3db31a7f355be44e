"""A depth sensor's units are compared with the odometry and with the floor's height in TF."""

import re
from dataclasses import replace

import numpy as np
import pytest

from reflect_depth_ros.faults import FaultCode
from reflect_depth_ros.geometry.transforms import make_transform

from helpers.box_room import add_noise, estimate_depths, get_codes, render_drive, render_frame


def scale_depth(frames, ratio, **fields):
    return [replace(f, depth_m=f.depth_m * np.float32(ratio), **fields) for f in frames]


def scale_odometry(frames, ratio):
    poses = (
        make_transform(f.T_odom_cam[:3, :3], f.T_odom_cam[:3, 3] * [ratio, 1, 1]) for f in frames
    )
    return [replace(frame, T_odom_cam=T) for frame, T in zip(frames, poses, strict=True)]


def assert_conflict(depth, source, expected_ratio):
    assert get_codes([depth]) == [FaultCode.SCALE_CONFLICT] and not depth.depth_m.any()
    assert depth.fault.startswith(f"The depth sensor and the {source}")
    ratio = float(re.search(r"(\S+) times", depth.fault)[1])
    assert ratio == pytest.approx(expected_ratio, rel=0.06)


@pytest.mark.parametrize("ratio", [0.1, 0.5, 0.75, 1.35, 2, 5, 1000])
def test_wrong_units_conflict_with_odometry_without_color(ratio):
    rng = np.random.default_rng(0)
    frames = [add_noise(frame, rng) for frame in render_drive(28, end_x_m=3.5)]
    assert_conflict(estimate_depths(scale_depth(frames, ratio, rgb=None))[-1], "odometry", ratio)


def test_color_measures_the_units_in_a_bare_corridor():
    frames = render_drive(28, end_x_m=100.0)
    assert_conflict(estimate_depths(scale_depth(frames, 2))[-1], "odometry", 2)
    assert get_codes(estimate_depths(scale_depth(frames, 2, rgb=None))) == [None] * 28


@pytest.mark.parametrize("ratio", [1.35, 2, 1000])
def test_a_floor_below_the_tf_floor_is_a_conflict_from_the_first_frame(ratio):
    (depth,) = estimate_depths(scale_depth([render_frame(0.0)], ratio, rgb=None, floor_z_m=0.0))
    assert_conflict(depth, "floor height in TF", ratio)


def test_a_raised_plane_is_a_conflict_only_after_the_robot_drives_onto_it():
    frames = [replace(frame, floor_z_m=-0.4) for frame in render_drive(24)]
    assert get_codes(estimate_depths([frames[0]] * 20)) == [None] * 20
    assert_conflict(estimate_depths(frames)[-1], "floor height in TF", 0.5)


def test_a_drop_off_is_no_conflict_after_the_floor_is_confirmed():
    drop_off = replace(render_frame(0.0, floor_z_m=-0.5), rgb=None, floor_z_m=0.0)
    floor = replace(render_frame(0.0), rgb=None, floor_z_m=0.0)
    codes = get_codes(estimate_depths([drop_off] * 2 + [floor] * 2 + [drop_off] * 6))
    assert codes == [FaultCode.SCALE_CONFLICT] * 2 + [None] * 8


@pytest.mark.parametrize("seed", range(4))
def test_ordinary_odometry_and_mounting_errors_are_no_conflict(seed):
    rng = np.random.default_rng(seed)
    tf_frames = render_drive(28)
    frames = [
        replace(add_noise(frame, rng), rgb=None, T_odom_cam=tf_frame.T_odom_cam, floor_z_m=0.02)
        for frame, tf_frame in zip(
            render_drive(28, pitch_deg=15 + rng.uniform(-5, 5)), tf_frames, strict=True
        )
    ]
    assert get_codes(estimate_depths(scale_odometry(frames, rng.uniform(0.9, 1.1)))) == [None] * 28


def test_a_conflict_with_odometry_ends_when_the_units_are_corrected():
    frames = [replace(frame, rgb=None) for frame in render_drive(76, end_x_m=5.0)]
    codes = get_codes(estimate_depths([*scale_depth(frames[:26], 2), *frames[26:]]))
    assert codes[25] == FaultCode.SCALE_CONFLICT and codes[-1] is None


def test_wrong_units_are_measured_while_the_camera_rotates_quickly():
    pitches_deg = [4.5 * abs((index + 5) % 10 - 5) for index in range(40)]
    frames = [render_frame(0.05 * i, pitch_deg=pitch) for i, pitch in enumerate(pitches_deg)]
    assert_conflict(estimate_depths(scale_depth(frames, 2, rgb=None))[-1], "odometry", 2)
