"""The scores of `eval navigation`, on grids and scenes whose errors are known."""

import json

import numpy as np
import pytest

from reflect_depth_ros import TsdfMap
from reflect_depth_ros.cli import main
from reflect_depth_ros.evaluation import DepthScorer, NavigationScorer
from reflect_depth_ros.evaluation.navigation_truth import NavigationTruth
from reflect_depth_ros.mapping import OccupancyGrid
from reflect_depth_ros.recordings import TumWriter

from helpers.analytic_scenes import CAMERA, Box, integrate_scene, make_pose, render_scene

GROUND, CRATE = Box((-9, -9, -1), (9, 9, 0)), Box((2, -0.5, 0), (2.4, 0.5, 0.6))
POSES = [make_pose(0.05 * index, 0, 0.5, 0, 20) for index in range(4)]


def score_wall(first_column, column_count):
    """Score a free grid with one wall, against a true wall in column 25 and a path at row 10."""
    cells = np.zeros((50, 50), np.int8)
    cells[:, first_column : first_column + column_count] = 100
    centers_m = (np.indices((50, 50)).transpose(1, 2, 0) + 0.5) * 0.04 + (7, -3)
    scorer = NavigationScorer()
    truth_m = {
        "obstacles": centers_m[25, 5:45],
        "floor": centers_m[:25].reshape(-1, 2),
        "path": centers_m[:20, 10],
    }
    scorer.add_grid(OccupancyGrid(cells, 0.04, np.array([7.0, -3, 0])), truth_m)
    return scorer.compute_scores()


@pytest.mark.parametrize(
    ("first_column", "found", "found_strict", "free", "free_strict"),
    [(25, 1, 1, 0, 0), (27, 1, 0, 0, 1), (28, 0, 0, 1, 1)],
)
def test_tolerant_and_strict_scores_of_a_displaced_wall(
    first_column, found, found_strict, free, free_strict
):
    scores = score_wall(first_column, 1)
    assert (scores["obstacles_found"], scores["obstacles_found_strict"]) == (found, found_strict)
    assert (scores["obstacles_free"], scores["obstacles_free_strict"]) == (free, free_strict)
    assert scores["floor_free"] == scores["path_free"] == 1


@pytest.mark.parametrize("column_count", [1, 2, 3, 8])
def test_thick_wall_occupies_floor_and_blocks_the_path(column_count):
    scores = score_wall(26 - column_count, column_count)
    assert scores["wall_thickness_m"] == pytest.approx(0.04 * column_count, rel=0.05)
    assert scores["floor_occupied_strict"] == pytest.approx((column_count - 1) / 25)
    assert (scores["floor_occupied"] > 0.02) == (column_count > 3)
    assert scores["path_blocked"] == (0.1 if column_count == 8 else 0)
    assert scores["path_blocked_strict"] == (0.25 if column_count == 8 else 0)


def test_lidar_truth_is_limited_to_the_range_and_view_of_the_camera():
    truth, angles_rad = NavigationTruth(), np.linspace(-np.pi, np.pi, 1440)
    ranges_m = np.where(angles_rad > 0, 2.0, 4.0)
    hits_m = np.column_stack([ranges_m * np.cos(angles_rad), ranges_m * np.sin(angles_rad)])
    for _ in range(2):
        hits_3d_m = np.insert(hits_m, 2, 0.3, axis=1)
        truth.add_scan(np.array([0, 0, 0.3]), hits_3d_m, CAMERA, POSES[0], 0.0)
    obstacles_m, floor_m = map(truth.list_positions_m().get, ("obstacles", "floor"))
    np.testing.assert_allclose(np.hypot(*obstacles_m.T), 2, atol=0.03)
    assert np.degrees(np.arctan2(*obstacles_m.T[::-1])).max() == pytest.approx(35, abs=2)
    assert floor_m[:, 0].min() == pytest.approx(0.45, abs=0.05)
    assert np.hypot(*floor_m[floor_m[:, 1] > 0.05].T).max() < 2 < np.hypot(*floor_m.T).max() < 3


def test_command_detects_an_obstacle_that_the_map_lacks(tmp_path, capsys):
    with TumWriter(tmp_path / "recording", CAMERA, 0.0) as writer:
        for index, T_world_cam in enumerate(POSES):
            depth_m, rgb = render_scene([GROUND, CRATE], T_world_cam)
            writer.add_frame(10**18 + index * 10**8, T_world_cam, rgb, depth_m)
    arguments = ["eval", "navigation", str(tmp_path), str(tmp_path / "recording")]
    for scene, expected in ([GROUND, CRATE], 1), ([GROUND], 0):
        tsdf = TsdfMap(floor_z_m=0.0)
        for T_world_cam in POSES:
            integrate_scene(tsdf, scene, T_world_cam)
        tsdf.save(tmp_path / "map.tsdf")
        assert main(arguments) == 0
        scores = json.loads(capsys.readouterr().out)
        assert (scores["obstacles_found"], scores["obstacles_free"]) == (expected, 1 - expected)
        assert scores["floor_free"] > 0.9 and scores["floor_occupied"] == 0
    assert main([*arguments, "--range-m", "0.1"]) == 1
    assert "--range-m (0.1)" in capsys.readouterr().err
    TsdfMap().save(tmp_path / "map.tsdf")
    assert main(arguments) == 1
    assert "floor is unknown" in capsys.readouterr().err


def test_depth_error_is_split_between_floor_and_obstacles():
    true_m, heights_m, scorer = np.full((4, 4), 2.0), np.zeros((4, 4)), DepthScorer(0)
    heights_m[0] = 0.5
    scorer.add_frame(0, np.where(heights_m > 0, 2.4, 2.0), true_m, heights_m)
    scores = scorer.compute_scores()
    assert (scores["floor_abs_rel"], scores["floor_fraction"]) == (0, 0.75)
    assert (scores["obstacles_abs_rel"], scores["abs_rel"]) == pytest.approx((0.2, 0.05))
