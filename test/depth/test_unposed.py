"""Depth and obstacles from a bag without poses, by the camera's height and pitch."""

import math

import numpy as np
import pytest

from reflect_depth_ros import Config, InputError, Pipeline
from reflect_depth_ros.config import InputConfig
from reflect_depth_ros.evaluation import DepthScorer
from reflect_depth_ros.messages.types import TF
from reflect_depth_ros.recordings import open_recording
from reflect_depth_ros.simulation import SimulationConfig, simulate_recording


def test_moving_camera_gives_metric_depth_and_obstacles_but_no_map(tmp_path, create_bag):
    simulation = SimulationConfig(
        seed=1, camera_height_m=0.5, duration_s=2, rate_hz=3, width=320, height=240
    )
    simulate_recording(simulation, tmp_path / "room")
    room = open_recording(tmp_path / "room", depth_topics=["depth"])
    true_frames = list(room.frames())
    bag = create_bag([message for message in room.iter_messages() if message.msgtype != TF])
    with pytest.raises(InputError, match="camera-pitch-deg"):
        open_recording(bag)
    pitch_deg = math.degrees(math.asin(-true_frames[0].T_odom_cam[2, 2]))
    config = InputConfig(camera_height_m=0.5, camera_pitch_deg=pitch_deg)
    for depth_topics, max_abs_rel in ([], 0.15), (["depth"], 0.001):
        pipeline, scorer = Pipeline(Config(input=config)), DepthScorer(0)
        frames = open_recording(bag, config, depth_topics=depth_topics).frames()
        for frame, truth in zip(frames, true_frames, strict=True):
            np.testing.assert_allclose(frame.T_odom_cam[2], truth.T_odom_cam[2], atol=0.03)
            result = pipeline.process(frame)
            assert result.depth.fault is None and not result.fused
            scorer.add_frame(frame.stamp_ns, result.depth.depth_m, truth.depth_m)
        assert scorer.compute_scores()["abs_rel"] < max_abs_rel
        depth = result.depth
        obstacles = pipeline.map.obstacles(depth.depth_m, depth.camera, depth.T_odom_cam)
        assert len(obstacles.marks_m) > 100 and len(obstacles.floor_m) > 100
        assert pipeline.map.stats().blocks == 0


@pytest.mark.parametrize("settings", [{}, {"camera_height_m": 0.5, "pose_topic": "odom"}])
def test_pitch_needs_a_height_and_no_pose_topic(settings):
    with pytest.raises(ValueError, match=r"needs input\.camera_height_m"):
        InputConfig(camera_pitch_deg=10, **settings)
