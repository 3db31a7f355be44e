import json

import numpy as np
import pytest

from reflect_depth_ros import InputError
from reflect_depth_ros.cli import main
from reflect_depth_ros.completion import Semantics
from reflect_depth_ros.evaluation.video_completion import VideoCompletionScorer
from reflect_depth_ros.geometry import DepthFrame
from reflect_depth_ros.geometry.voxel_grid import GridSpec, VoxelGrid
from reflect_depth_ros.semantic_classes import NYU

from helpers.analytic_scenes import CAMERA, ROOM, make_pose, render_scene

# 0.8 m square and four layers high, on the floor in front of a camera with a yaw of 0.
GRID = VoxelGrid(GridSpec((10, 4, 10)), np.array([0.96, -0.4, -0.05]))


def add_sensor_frames(scorer, yaw_deg, start_s):
    T_odom_cam = make_pose(0, 0, 1.1, yaw_deg=yaw_deg, down_deg=40)
    depth_m = render_scene((ROOM,), T_odom_cam)[0]
    for index in range(5):
        stamp_ns = round((start_s + index / 10) * 1e9)
        scorer.add_sensor_frame(DepthFrame(stamp_ns, "camera", CAMERA, T_odom_cam, depth_m))


def score_prediction(first_yaw_deg, delay_s):
    """Predict half of the floor of `GRID`, and a quarter of its top layer, which is free."""
    scorer, centers_m = VideoCompletionScorer(), GRID.compute_centers_m()
    centers_m = np.vstack([centers_m[:5, 0].reshape(-1, 3), centers_m[:5, 3, :5].reshape(-1, 3)])
    voxels = Semantics(centers_m, np.full(75, 2), np.full(75, 0.9), np.zeros(75, bool), NYU, 0.08)
    add_sensor_frames(scorer, first_yaw_deg, 0)
    scorer.add_prediction(5 * 10**8, GRID, np.zeros(GRID.spec.shape, np.uint8), voxels)
    add_sensor_frames(scorer, 0, 0.5 + delay_s)
    return scorer.compute_scores()


def test_unseen_voxels_are_scored_against_later_depth():
    scores = score_prediction(first_yaw_deg=90, delay_s=5)
    expected = {"predictions": 1, "occupied": 100, "published": 75, "plane_iou": 100}
    expected |= {"unseen_iou": 40, "unseen_recall": 50, "unseen_precision": 200 / 3}
    expected |= {"unseen_precision_1_voxel": 200 / 3, "calibration_error": 90 - 200 / 3}
    assert {name: scores[name] for name in expected} == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(("first_yaw_deg", "delay_s"), [(0, 5), (90, 20)])
def test_voxels_measured_earlier_or_after_the_horizon_are_not_scored(first_yaw_deg, delay_s):
    with pytest.raises(InputError, match="None of 1 predictions"):
        score_prediction(first_yaw_deg, delay_s)


def test_command_scores_a_recording(short_recording, capsys):
    command = ["eval", "completion", "--recording", str(short_recording)]
    assert main(command) == 0
    scores = json.loads(capsys.readouterr().out)
    assert scores["predictions"] >= 2 and scores["unseen_precision_1_voxel"] > 75
    assert main([*command, "--nyu", "nyu"]) == 1 and "--recording" in capsys.readouterr().err
