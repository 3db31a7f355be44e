"""`Pipeline.estimate_depth` and `Pipeline.integrate_depth`, on a depth camera's frames."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

from reflect_depth_ros import Pipeline
from reflect_depth_ros.faults import Fault, FaultCode, get_fault_code
from reflect_depth_ros.geometry.transforms import invert_transform
from reflect_depth_ros.recordings import open_recording


@pytest.fixture(scope="module")
def frames(sim_recording):
    return list(islice(open_recording(sim_recording, depth_topics=["depth"]).frames(), 24))


def test_the_map_has_the_floor_height_before_any_fusion(frames):
    pipeline = Pipeline(predict=False)
    pipeline.process(replace(frames[0], floor_z_m=0.0))
    T_odom_cam = frames[1].T_odom_cam.copy()
    T_odom_cam[0, 3] += 50.0  # an odometry reset discards the previous floor height
    step = pipeline.estimate_depth(replace(frames[1], T_odom_cam=T_odom_cam, floor_z_m=0.25))
    stats = pipeline.map.stats()
    assert (stats.frames, stats.odometry_resets, step.fused) == (1, 1, False)
    assert pipeline.map.floor_z_m == 0.25


def test_depth_marked_between_the_stages_is_not_fused(frames):
    pipeline = Pipeline(predict=False)
    step = pipeline.estimate_depth(frames[0])
    stale_depth = replace(step.depth, fault=Fault(FaultCode.DEPTH_STALE, "Depth is 2 s old."))
    assert not pipeline.integrate_depth(replace(step, depth=stale_depth)).fused
    assert pipeline.map.stats().frames == 0
    assert pipeline.integrate_depth(pipeline.estimate_depth(frames[1])).fused
    assert pipeline.map.stats().frames == 1


def test_a_decreasing_stamp_discards_the_history_of_that_camera_only(frames):
    pipeline = Pipeline(predict=False, fuse=False)
    inverted_frames = [
        replace(frame, T_odom_cam=invert_transform(frame.T_odom_cam)) for frame in frames
    ]
    for frame in inverted_frames[:-1]:
        for frame_id in ("front", "rear"):
            pipeline.process(replace(frame, frame_id=frame_id))
    front = pipeline.process(replace(frames[0], frame_id="front")).depth
    rear = pipeline.process(replace(inverted_frames[-1], frame_id="rear")).depth
    assert front.fault is None and front.fresh
    assert get_fault_code(rear.fault) == FaultCode.POSE_MISMATCH


def test_a_new_clock_jump_count_discards_the_history_of_every_camera(frames):
    pipeline = Pipeline(predict=False, fuse=False)
    for frame in frames[:-1]:
        step = pipeline.process(
            replace(frame, frame_id="rear", T_odom_cam=invert_transform(frame.T_odom_cam))
        )
    assert get_fault_code(step.depth.fault) == FaultCode.POSE_MISMATCH
    pipeline.process(replace(frames[0], frame_id="front", clock_jump_count=1))
    rear = pipeline.process(replace(frames[-1], frame_id="rear", clock_jump_count=1)).depth
    assert rear.fault is None and rear.fresh


def test_too_close_pixels_reach_the_depth_frame(frames):
    too_close = np.zeros(frames[0].depth_m.shape, bool)
    too_close[:20] = True
    frame = replace(frames[0], depth_m=frames[0].depth_m * ~too_close, too_close=too_close)
    depth = Pipeline(predict=False, fuse=False).process(frame).depth
    assert np.array_equal(depth.too_close, too_close)
