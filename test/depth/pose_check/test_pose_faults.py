"""The pose check diagnoses pose and calibration errors from feature tracks."""

import re
import shutil
from dataclasses import replace

import numpy as np
import pytest

from reflect_depth_ros import Pipeline
from reflect_depth_ros.cli import main
from reflect_depth_ros.depth.pose_check.feature_tracker import FeatureTracks
from reflect_depth_ros.depth.pose_check.summary import PoseCheckSummary
from reflect_depth_ros.faults import FaultCode, get_fault_code
from reflect_depth_ros.geometry import Calibration, Camera
from reflect_depth_ros.geometry.transforms import (
    T_BODY_OPTICAL,
    from_twist,
    invert_transform,
    make_transform,
    transform_points,
)
from reflect_depth_ros.recordings import open_recording
from reflect_depth_ros.recordings.tum.index_files import format_pose

T_BODY_CAM = make_transform(np.eye(3), [0.2, 0, 0.3]) @ T_BODY_OPTICAL
CONSISTENT_LINES = ["the image motion matches the poses"]


@pytest.fixture(scope="module")
def sim_frames(sim_recording):
    return list(open_recording(sim_recording, depth_topics=["depth"]).frames())


def corrupt_poses(corrupt_pose, **fields):
    return lambda frames: [
        replace(f, T_odom_cam=corrupt_pose(f.T_odom_cam), **fields) for f in frames
    ]


def shift_stamps(count):
    """Give each image the stamp and the pose of the frame `count` later."""

    def corrupt_frames(frames):
        pairs = zip(frames, np.roll(frames, count), strict=True)
        delayed_frames = [replace(f, rgb=source.rgb, depth_m=source.depth_m) for f, source in pairs]
        return delayed_frames[abs(count) : -abs(count)]

    return corrupt_frames


def scale_focal_length(factor):
    def corrupt_frames(frames):
        camera = frames[0].calibration.camera
        calibration = Calibration.from_pinhole(
            replace(camera, fx=camera.fx * factor, fy=camera.fy * factor)
        )
        return [replace(frame, calibration=calibration) for frame in frames]

    return corrupt_frames


def summarize_pose_check(frames):
    summary = PoseCheckSummary(None)
    for frame in frames:
        summary.add_frame(frame)
    return list(summary.format_lines())


def parse_number(pattern, text):
    return float(re.search(pattern, text)[1])


@pytest.mark.parametrize(
    ("corrupt_frames", "expected_text"),
    [
        (corrupt_poses(lambda T: T @ T_BODY_OPTICAL.T), "Set input.camera_axes to body"),
        (corrupt_poses(lambda T: T @ T_BODY_OPTICAL), "Set input.camera_axes to optical"),
        (corrupt_poses(invert_transform), "The poses are inverted"),
        (
            corrupt_poses(
                lambda T: T_BODY_CAM @ invert_transform(T) @ T_BODY_CAM, T_body_cam=T_BODY_CAM
            ),
            "The poses are inverted",
        ),
        (corrupt_poses(lambda T: T @ from_twist(np.eye(6)[0] * 0.5)), "about 30° down"),
        (corrupt_poses(lambda T: np.eye(4)), "both update and use one clock"),
        (shift_stamps(3), "add -0.30 to input.clock_offset_s"),
        (scale_focal_length(0.6), "The focal length"),
    ],
)
def test_error_is_diagnosed_and_depth_is_not_fused(sim_frames, corrupt_frames, expected_text):
    pipeline = Pipeline(predict=False, fuse=False)
    depths = [pipeline.process(frame).depth for frame in corrupt_frames(sim_frames)]
    assert depths[-1].fault.code == FaultCode.POSE_MISMATCH
    assert expected_text in depths[-1].fault and depths[-1].fault.count(". Set") <= 1
    assert not any(depth.fresh and not depth.fault for depth in depths[20:])


def test_fault_persists_while_stationary_and_clears_with_correct_poses(sim_frames):
    inverted = corrupt_poses(invert_transform)(sim_frames[:30])
    frames = [*inverted, *[inverted[-1]] * 60, *sim_frames[30:]]
    pipeline = Pipeline(predict=False, fuse=False)
    depths = [pipeline.process(replace(f, stamp_ns=i * 10**8)).depth for i, f in enumerate(frames)]
    assert "inverted" in depths[89].fault
    assert depths[-1].fault is None and depths[-1].fresh


def process_without_features(pipeline, frame, rgb, duration_s):
    """Return the depth of one stationary frame a second, each with new depth noise."""
    rng, depths = np.random.default_rng(0), []
    for elapsed_s in range(1, duration_s + 1):
        depth_m = frame.depth_m * rng.normal(1, 0.002, frame.depth_m.shape).astype(np.float32)
        stamp_ns = frame.stamp_ns + elapsed_s * 10**9
        step = pipeline.process(replace(frame, stamp_ns=stamp_ns, rgb=rgb, depth_m=depth_m))
        depths.append(step.depth)
    return depths


@pytest.mark.parametrize("rgb", [None, np.zeros((240, 320, 3), np.uint8)], ids=["absent", "dark"])
def test_pose_uncertainty_expires_without_image_features(sim_frames, rgb):
    pipeline = Pipeline(predict=False, fuse=False)
    for frame in corrupt_poses(invert_transform)(sim_frames):
        depth = pipeline.process(frame).depth
        if not depth.fresh:
            break
    assert get_fault_code(depth.warning) == FaultCode.POSE_UNCERTAIN
    depths = process_without_features(pipeline, frame, rgb, 8)
    assert [depth.fresh for depth in depths] == [False] * 5 + [True] * 3
    assert depths[-1].fault is None and depths[-1].warning is None


def test_a_pose_mismatch_without_image_features_becomes_a_warning(sim_frames):
    pipeline, inverted = (
        Pipeline(predict=False, fuse=False),
        corrupt_poses(invert_transform)(sim_frames),
    )
    for frame in inverted[:30]:
        pipeline.process(frame)
    depths = process_without_features(pipeline, inverted[29], None, 62)
    assert get_fault_code(depths[55].fault) == FaultCode.POSE_MISMATCH
    assert depths[-1].fault is None and depths[-1].fresh
    assert get_fault_code(depths[-1].warning) == FaultCode.POSE_UNCERTAIN
    for frame in inverted[30:36]:
        step = pipeline.process(replace(frame, stamp_ns=frame.stamp_ns + 62 * 10**9))
    assert get_fault_code(step.depth.fault) == FaultCode.POSE_MISMATCH


def test_translation_beyond_the_minimum_depth_bound_has_no_error():
    rng, camera = np.random.default_rng(0), Camera.from_fov(160, 120, 75)
    points_m = rng.uniform((-1, -1, 2), (1, 1, 5), (40, 3))
    T_end_start = from_twist(np.array([0, 0.02, 0, 0.03, 0.08, -0.5]))
    pixels = (
        camera.project_points(points_m),
        camera.project_points(transform_points(T_end_start, points_m)),
    )
    tracks = FeatureTracks(camera, 0, 1, *pixels, np.repeat([[0.15], [100]], 40, axis=1))
    true_error_px, inverted_error_px = tracks.compute_errors_px(
        np.array([T_end_start, invert_transform(T_end_start)]), np.ones(2)
    )
    assert true_error_px < 0.01 and inverted_error_px > 3


def test_moving_textured_object_causes_no_fault(sim_frames):
    pattern = np.random.default_rng(0).integers(0, 256, (25, 14, 1), np.uint8)
    pattern, frames = pattern.repeat(8, 0).repeat(8, 1), []
    for index, frame in enumerate(sim_frames):
        rgb, left = frame.rgb.copy(), index * 12 % 200
        rgb[:200, left : left + 112] = pattern
        frames.append(replace(frame, rgb=rgb))
    assert summarize_pose_check(frames) == CONSISTENT_LINES


def test_clock_offset_from_doctor_removes_the_fault(sim_recording, sim_frames, tmp_path, capsys):
    for name in ("camera.yaml", "rgb.txt", "depth.txt"):
        shutil.copy(sim_recording / name, tmp_path)
    for name in ("rgb", "depth"):
        (tmp_path / name).symlink_to(sim_recording / name)
    command = ["doctor", str(tmp_path), "--depth-topic", "depth"]
    pose_lines = [format_pose(frame.stamp_ns - 4 * 10**8, frame.T_odom_cam) for frame in sim_frames]
    (tmp_path / "groundtruth.txt").write_text("\n".join(pose_lines))
    assert main(command) == 1
    offset_s = parse_number(r"add (\S+) to input.clock_offset_s", capsys.readouterr().out)
    assert offset_s == pytest.approx(-0.4, abs=0.03)
    assert main([*command, f"--input.clock-offset-s={offset_s}"]) == 0
    assert CONSISTENT_LINES[0] in capsys.readouterr().out


def test_real_video_fails_only_when_corrupted(recordings):
    assert summarize_pose_check(open_recording(recordings / "turning").frames()) == CONSISTENT_LINES
    frames = list(open_recording(recordings / "lounge_a").frames())[:60]
    assert summarize_pose_check(frames) == CONSISTENT_LINES
    _, remedy = summarize_pose_check(shift_stamps(-2)(frames))
    assert parse_number(r"add (\S+) to", remedy) == pytest.approx(0.4, 0.1)
    _, remedy = summarize_pose_check(scale_focal_length(1.3)(frames))
    focal_px = parse_number(r"about (\d+) px", remedy)
    assert focal_px == pytest.approx(frames[0].calibration.camera.fx, rel=0.06)
