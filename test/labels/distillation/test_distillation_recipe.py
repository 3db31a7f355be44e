from dataclasses import replace

import numpy as np
import pytest

from reflect_depth_ros.cli import main
from reflect_depth_ros.config.training.distillation_recipe import PaperLabels
from reflect_depth_ros.geometry import DepthFrame
from reflect_depth_ros.labels import LabelSet
from reflect_depth_ros.labels.distillation.recipe import (
    compute_projections_m,
    compute_uncertainty_m,
    distill_depth_m,
)

from helpers.textured_wall import CAMERA, make_pose, render_view, write_recording

HOLE = np.s_[24:40, 24:40]
INTERIOR = np.s_[8:-8, 8:-8]


def render_frames(offset_m=0.0):
    depth_frames = []
    for index in range(9):
        T_world_cam = make_pose(0.05 * index, 0.5)
        depth_m = render_view(T_world_cam)[1]
        T_world_cam[:3, 3] += offset_m
        depth_frames.append(DepthFrame(index * 10**9, "", CAMERA, T_world_cam, depth_m))
    return depth_frames


def project_frames(predictions, uncertainties_m=None, **settings):
    uncertainties_m = uncertainties_m or [0 * frame.depth_m for frame in predictions]
    return list(compute_projections_m(predictions, uncertainties_m, PaperLabels(**settings)))


@pytest.mark.parametrize("offset_m", [0, 5e6])
def test_slanted_wall_is_projected_at_its_true_depth(offset_m):
    truths = render_frames(offset_m)
    error_m = (project_frames(truths)[4] - truths[4].depth_m)[INTERIOR]
    assert abs(error_m.mean()) < 0.003
    assert abs(error_m).max() < 0.03


@pytest.mark.parametrize(("screening", "expected_error_m"), [(False, 0.9 / 9), (True, 0)])
def test_other_views_fill_a_false_hole(screening, expected_error_m):
    """Without screening, the wrong view has one ninth of the weight, although it is the last."""
    predictions = [
        replace(f, T_odom_cam=make_pose(0), depth_m=render_view(make_pose(0))[1])
        for f in render_frames()
    ]
    true_m = predictions[-1].depth_m.copy()
    predictions[-1].depth_m[HOLE] += 0.9
    uncertainties_m = [compute_uncertainty_m([frame.depth_m, true_m]) for frame in predictions]
    projection_m = project_frames(predictions, uncertainties_m, screening=screening)[-1]
    label_m = distill_depth_m(predictions[-1].depth_m, projection_m, uncertainties_m[-1], 0.4)
    assert np.median((label_m - true_m)[HOLE]) == pytest.approx(expected_error_m, abs=0.01)
    label_m[HOLE] = true_m[HOLE]
    assert np.array_equal(label_m, true_m)


def test_only_frames_an_interval_apart_are_fused():
    predictions = render_frames()
    for frame in predictions[1::2]:
        frame.depth_m[:] += 0.5
    error_m = project_frames(predictions, interval_s=2)[4] - predictions[4].depth_m
    assert abs(error_m[INTERIOR]).max() < 0.03


def test_prediction_is_kept_where_nothing_was_fused():
    predictions = render_frames()
    uncertainties_m = [np.ones((64, 64))] * 9
    projection_m = project_frames(predictions, uncertainties_m, screening=True)[0]
    assert not projection_m.any()
    label_m = distill_depth_m(predictions[0].depth_m, projection_m, uncertainties_m[0], 0.4)
    assert np.array_equal(label_m, predictions[0].depth_m)


def test_teachers_trained_on_a_recording_can_label_it(tmp_path, capsys):
    recording = str(
        write_recording(tmp_path / "drive", [make_pose(0.15 * i) for i in range(5)], rate_hz=3)
    )
    train = f"--out {tmp_path} --networks monodepth2 hr_depth --steps 1 --batch-size 2"
    command = ["train", "teachers", recording, *train.split(), "--width=64", "--height=64"]
    assert main(command) == 0
    assert main([*command, "--input.clock-offset-s=0.01"]) == 1
    assert "other input settings" in capsys.readouterr().err
    label = f"label {recording} --recipe paper --model {tmp_path}/hr_depth --out {tmp_path}/labels"
    label += " --inference.precision fp32 --labels.no-completion"
    assert main(label.split()) == 1
    assert "two or more different teachers" in capsys.readouterr().err
    assert main([*label.split(), "--ensemble", f"{tmp_path}/monodepth2"]) == 0
    (track,) = LabelSet(tmp_path / "labels").tracks
    assert (len(track.keyframes), track.made_by["recipe"]) == (5, "paper")
    assert 1 < np.median(track.keyframes[2].depth_m()) < 4
