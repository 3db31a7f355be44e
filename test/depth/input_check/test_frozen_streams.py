"""A stream that repeats one image is a fault, unless it is noise-free and nothing has changed."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from reflect_depth_ros import Pipeline
from reflect_depth_ros.faults import FaultCode
from reflect_depth_ros.geometry import Calibration, Frame
from reflect_depth_ros.geometry.transforms import make_transform
from reflect_depth_ros.simulation import Simulation, SimulationConfig

from helpers.box_room import (
    add_noise,
    assign_stamps,
    estimate_depths,
    get_codes,
    render_drive,
    render_frame,
)

STREAMS = pytest.mark.parametrize(
    ("field", "code"), [("rgb", FaultCode.IMAGE_FROZEN), ("depth_m", FaultCode.DEPTH_FROZEN)]
)


def freeze_stream(frames, field, start_index, stop_index=None):
    """Repeat one stream's image of `start_index` until `stop_index`."""
    image, frames = getattr(frames[start_index], field), list(frames)
    for index in range(start_index, stop_index or len(frames)):
        frames[index] = replace(frames[index], **{field: image.copy()})
    return frames


@STREAMS
def test_a_noise_free_stream_that_freezes_in_motion_is_a_fault_until_it_resumes(field, code):
    drive = render_drive(30)
    frames = [*drive[:25], *[drive[24]] * 15, *drive[25:]]  # the robot stops while it is frozen
    depths = estimate_depths(freeze_stream(frames, field, 5, 40))
    codes = get_codes(depths)
    assert codes[:6] == [None] * 6 and codes[8:40] == [code] * 32 and codes[40:] == [None] * 5
    assert not any(depth.depth_m.any() for depth in depths[8:40])


@STREAMS
def test_a_noisy_stream_is_frozen_even_from_its_first_stationary_frame(field, code):
    rng = np.random.default_rng(0)
    frames = [add_noise(render_frame(2.0), rng) for _ in range(8)]
    assert get_codes(estimate_depths(frames)) == [None] * 8
    assert get_codes(estimate_depths(freeze_stream(frames, field, 0)))[3:] == [code] * 5


def test_noise_that_compression_hides_is_learned_while_stationary():
    rng, frames = np.random.default_rng(0), []
    for _ in range(12):
        frame = add_noise(render_frame(2.0), rng)
        _, encoded = cv2.imencode(".jpg", frame.rgb, [cv2.IMWRITE_JPEG_QUALITY, 60])
        frames.append(replace(frame, rgb=cv2.imdecode(encoded, cv2.IMREAD_COLOR)))
    codes = get_codes(estimate_depths(freeze_stream(frames, "rgb", 5)))
    assert codes == [None] * 8 + [FaultCode.IMAGE_FROZEN] * 4


def test_no_repeat_of_a_depth_image_is_fused():
    rng, pipeline = np.random.default_rng(0), Pipeline(predict=False)
    frames = freeze_stream([add_noise(frame, rng) for frame in render_drive(10)], "depth_m", 3)
    steps = [pipeline.process(frame) for frame in assign_stamps(frames)]
    assert [step.fused for step in steps] == [True] * 4 + [False] * 6
    assert all(step.depth.fault for step in steps[4:]) and pipeline.map.stats().frames == 4


def test_a_frozen_monocular_camera_does_not_run_the_network():
    frames = [replace(frame, depth_m=None) for frame in freeze_stream(render_drive(6), "rgb", 0)]
    pipeline = Pipeline(fuse=False)
    steps = [pipeline.process(frame) for frame in assign_stamps(frames)]
    codes = get_codes(step.depth for step in steps[1:])
    assert codes == [FaultCode.FRAMES_DROPPED] * 2 + [FaultCode.IMAGE_FROZEN] * 3
    assert not any(step.timings_ms["network"] or step.depth.depth_m.any() for step in steps[1:])


def test_an_occasional_duplicate_costs_only_that_frame():
    rng = np.random.default_rng(0)
    frames = [add_noise(frame, rng) for frame in render_drive(12)]
    depths = estimate_depths(freeze_stream(freeze_stream(frames, "depth_m", 3, 5), "rgb", 7, 9))
    assert get_codes(depths) == [None] * 4 + [FaultCode.FRAMES_DROPPED] + [None] * 7
    assert [index for index, depth in enumerate(depths) if depth.rgb is None] == [8]


@pytest.mark.parametrize("seed", range(3))
def test_a_noise_free_simulator_may_stop_with_jitter_drift_and_lighting_changes(seed):
    rng, drive = np.random.default_rng(seed), render_drive(12)
    stopped = []
    for index in range(60):
        offset_m = rng.normal(0, 0.001, 3) + np.array([0.0005 * index, 0, 0])
        T_odom_cam = make_transform(np.eye(3), offset_m) @ drive[5].T_odom_cam
        rgb = drive[5].rgb + np.uint8(min(index, 10))
        stopped.append(replace(drive[5], T_odom_cam=T_odom_cam, rgb=rgb))
    frames = [*drive[:6], *stopped, *drive[6:]]
    frames = [replace(frame, depth_m=frame.depth_m.round(3)) for frame in frames]
    assert all(depth.fault is None and depth.fresh for depth in estimate_depths(frames))


def test_a_noise_free_simulator_recovers_from_an_odometry_reset_while_stationary():
    frame = replace(render_frame(2.0), rgb=None)
    reset = replace(frame, T_odom_cam=render_frame(0.0).T_odom_cam)
    assert get_codes(estimate_depths([frame] * 10 + [reset] * 20))[-8:] == [None] * 8


def test_noise_free_depth_may_be_constant_along_a_bare_corridor():
    frames = render_drive(20, end_x_m=100.0)
    assert np.array_equal(frames[0].depth_m, frames[-1].depth_m)
    assert get_codes(estimate_depths(frames)) == [None] * 20


def test_a_driver_may_reuse_its_image_buffers():
    pipeline, buffer = Pipeline(predict=False, fuse=False), render_frame(0.0)
    for frame in assign_stamps(render_drive(8)):
        buffer.rgb[:], buffer.depth_m[:] = frame.rgb, frame.depth_m
        depth = pipeline.process(replace(frame, rgb=buffer.rgb, depth_m=buffer.depth_m)).depth
        assert depth.fault is None and depth.rgb is not None


def test_only_the_first_duplicate_of_a_fast_camera_gets_propagated_depth():
    config = SimulationConfig(seed=21, width=160, height=120, rate_hz=30, duration_s=0.2)
    simulation, pipeline = Simulation(config), Pipeline(fuse=False)
    calibration, views = (
        Calibration.from_pinhole(simulation.camera),
        list(simulation.render_frames()),
    )
    images = [views[min(index, 3)].rgb for index in range(len(views))]
    frames = [
        Frame(view.stamp_ns, "camera", calibration, view.T_odom_cam, rgb, floor_z_m=0.0)
        for view, rgb in zip(views, images, strict=True)
    ]
    depths = [pipeline.process(frame).depth for frame in frames]
    assert get_codes(depths[3:]) == [None, None, FaultCode.FRAMES_DROPPED]
    assert not depths[4].fresh and depths[4].stamp_ns == frames[4].stamp_ns
    assert np.median(depths[4].depth_m) == pytest.approx(np.median(depths[3].depth_m), rel=0.05)
    np.testing.assert_allclose(depths[4].T_odom_cam, frames[4].T_odom_cam, atol=0.005)
