import numpy as np
import pytest

from reflect_depth_ros.evaluation import DepthScorer, compute_depth_metrics

WALL_M = np.full((6, 8), 2, np.float32)


def test_metrics_match_a_known_error():
    predicted_m = WALL_M.copy()
    predicted_m[:3] = 3
    assert compute_depth_metrics(predicted_m, WALL_M) == pytest.approx(
        {
            "abs_rel": 0.25,
            "sq_rel": 0.25,
            "rmse_m": 0.5**0.5,
            "rmse_log": np.log(1.5) * 0.5**0.5,
            "delta_1": 0.5,
            "delta_2": 1,
            "delta_3": 1,
            "coverage": 1,
        }
    )


@pytest.mark.parametrize("unknown", [0, np.nan, np.inf, -np.inf, -1])
def test_missing_prediction_has_error_one_and_missing_truth_is_ignored(unknown):
    incomplete_m = WALL_M.copy()
    incomplete_m[:, :2] = unknown
    scores = compute_depth_metrics(incomplete_m, WALL_M)
    assert (scores["abs_rel"], scores["coverage"], scores["delta_1"]) == (0.25, 0.75, 0.75)
    assert compute_depth_metrics(WALL_M, incomplete_m)["abs_rel"] == 0
    assert compute_depth_metrics(WALL_M, np.full_like(WALL_M, unknown)) == {}


def test_resizing_preserves_slanted_plane_and_coverage():
    def make_plane_m(width):
        inverse = 0.3 + 0.5 * (np.arange(width, dtype=np.float32) + 0.5) / width
        return np.tile(1 / inverse, (width * 3 // 4, 1))

    small_m = make_plane_m(80)
    small_m[:15] = 0
    scores = compute_depth_metrics(small_m, make_plane_m(320))
    assert scores["coverage"] == 0.75 and scores["rmse_m"] < 0.002


def test_median_scaling_removes_only_the_scale():
    true_m = np.random.default_rng(0).uniform(1, 4, (6, 8))
    assert compute_depth_metrics(3 * true_m, true_m, median_scale=True)["abs_rel"] == pytest.approx(
        0
    )
    assert compute_depth_metrics(true_m + 1, true_m, median_scale=True)["abs_rel"] > 0.02


def test_scorer_averages_frames_after_warm_up():
    scorer, start_ns = DepthScorer(), 1_700_000_000 * 10**9
    scorer.add_frame(start_ns, None, None)
    scorer.add_frame(start_ns + 2 * 10**9, 9 * WALL_M, WALL_M)
    assert scorer.compute_scores() == {}
    scorer.add_frame(start_ns + 2 * 10**9 + 1, 1.5 * WALL_M, WALL_M[:3, :4])
    scorer.add_frame(start_ns + 3 * 10**9, None, WALL_M)
    scorer.add_frame(start_ns + 4 * 10**9, WALL_M, None)
    summary = scorer.compute_scores()
    assert (summary["frames"], summary["abs_rel"], summary["coverage"]) == (2, 0.75, 0.5)
