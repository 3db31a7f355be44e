"""Each step of anchoring, on geometry with an exact solution."""

import numpy as np
import pytest

from reflect_depth_ros import Camera
from reflect_depth_ros.config import DepthConfig
from reflect_depth_ros.depth.anchoring.floor_constraints import FloorConstraints, FloorPlane
from reflect_depth_ros.depth.anchoring.gaussian_process import (
    DepthResiduals,
    compute_confidence,
    correct_depth,
)
from reflect_depth_ros.depth.anchoring.scale_estimator import ScaleEstimator
from reflect_depth_ros.depth.pose_correction.clock_offset import ClockOffsetEstimator
from reflect_depth_ros.depth.prior import DepthPrior, convert_relative_depth
from reflect_depth_ros.depth.propagation import propagate_depth
from reflect_depth_ros.depth.stereo.matching import Matches
from reflect_depth_ros.depth.stereo.sparse_stereo import SparseStereo
from reflect_depth_ros.depth.stereo.triangulation import triangulate_matches
from reflect_depth_ros.geometry import DepthFrame
from reflect_depth_ros.geometry.transforms import T_BODY_OPTICAL, from_twist, transform_points
from reflect_depth_ros.geometry.warping import sample_bilinear
from reflect_depth_ros.inference import Prediction

CAMERA = Camera.from_fov(320, 240, 70)
ALL_USABLE = np.ones((240, 320), bool)


def sample_pixels(rng, count):
    return rng.uniform((0, 0), (319, 239), (count, 2))


def create_pose(height_m, down_rad=0.3):
    return from_twist(np.array([0, down_rad, 0, 4e5, 5e6, height_m])) @ T_BODY_OPTICAL


def render_plane(T_world_cam, z_m):
    """Return the depth of the level plane at `z_m`, limited to 6 m."""
    descent = -(CAMERA.rays() @ T_world_cam[2, :3])
    return np.minimum((T_world_cam[2, 3] - z_m) / np.maximum(descent, 1e-3), 6).astype(np.float32)


@pytest.mark.parametrize("seed", range(5))
def test_triangulation_is_robust_to_initial_depth_pose_noise_and_outliers(seed):
    rng = np.random.default_rng(seed)
    rays, depth_m = sample_bilinear(CAMERA.rays(), sample_pixels(rng, 500)), rng.uniform(1, 4, 500)
    motions = np.hstack([rng.normal(0, 0.05, (3, 3)), rng.choice([-0.2, 0.2], (3, 3))])
    matches = []
    for motion in motions:
        pixels = CAMERA.project_points(
            transform_points(from_twist(motion), rays * depth_m[:, None])
        )
        pixels += rng.normal(0, 0.3, pixels.shape)
        pixels[rng.random(500) < 0.15] += 25
        matches.append(Matches(pixels, np.tile(np.eye(2) / 0.3, (500, 1, 1))))
    reported = np.array([from_twist(motion + rng.normal(0, 0.003, 6)) for motion in motions])
    initial_log_depth = np.log(depth_m * 1.25) + rng.normal(0, 0.1, 500)
    result = triangulate_matches(CAMERA, rays, initial_log_depth, reported, matches)
    error = np.abs(result.log_depth - np.log(depth_m))[result.inlier_view_counts >= 2]
    assert len(error) > 350
    assert np.quantile(error, 0.9) < 0.04


def test_correction_is_local_and_robust_with_low_confidence_far_from_residuals():
    rng = np.random.default_rng(0)
    true_m = np.full((240, 320), 3.0, np.float32)
    true_m[60:180, 40:140] = 1.5
    predicted_m = true_m * np.where(true_m < 2, 0.9, 1.2).astype(np.float32)
    prior, pixels = (
        DepthPrior.from_depth(CAMERA, predicted_m, None),
        sample_pixels(rng, 200) * (0.6, 1),
    )
    values = sample_bilinear(np.log(true_m / predicted_m), pixels) + 0.8 * (
        np.arange(200) % 12 == 0
    )
    correction = correct_depth(prior, DepthResiduals(pixels, values, np.full(200, 0.02**2)), 0.0)
    depth_m, confidence = np.exp(correction.log_depth), compute_confidence(correction, 0.0)
    assert depth_m[120, 90] == pytest.approx(1.5, rel=0.03)
    assert depth_m[30, 160] == pytest.approx(3.0, rel=0.03)
    assert 1 - confidence[120, 310] > 1.5 * (1 - confidence[30, 160])  # far from any residual
    assert confidence[30, 160] > confidence[120, 140] + 0.3  # on the discontinuity


def test_previous_scale_is_kept_without_residuals():
    prior = DepthPrior.from_depth(CAMERA, np.full((24, 32), 2.0, np.float32), None)
    np.testing.assert_allclose(
        np.exp(correct_depth(prior, DepthResiduals.create_empty(), np.log(1.5)).log_depth), 3, 1e-5
    )


def test_relative_depth_gets_gain_and_shift_from_landmarks():
    true_m, rng = render_plane(create_pose(1.0), 0), np.random.default_rng(0)
    pixels = sample_pixels(rng, 100)
    landmark_depths_m = sample_bilinear(true_m, pixels) * np.where(np.arange(100) % 10, 1, 2)
    prediction = Prediction(37 / true_m - 4, {})
    depth_m = convert_relative_depth(prediction, (pixels + 0.5) / (320, 240), landmark_depths_m)
    np.testing.assert_allclose(depth_m, true_m, rtol=0.03)


@pytest.mark.parametrize("height_m", [0.3, 1.2])
def test_floor_residuals_exclude_a_stairwell_and_a_platform(height_m):
    T_world_cam = create_pose(height_m)
    true_m = render_plane(T_world_cam, 0)
    true_m[:, :70], true_m[:, 250:] = (
        render_plane(T_world_cam, -0.17)[:, :70],
        render_plane(T_world_cam, 0.15)[:, 250:],
    )
    prior = DepthPrior.from_depth(CAMERA, true_m * 0.8, None)
    result = FloorConstraints(
        prior, T_world_cam, FloorPlane.from_height(0.0), ALL_USABLE
    ).compute_residuals(None)
    assert len(result) > 20
    assert result.pixels[:, 0].min() > 70 and result.pixels[:, 0].max() < 250
    np.testing.assert_allclose(np.exp(result.values), 1.25, rtol=0.02)


def test_point_below_the_floor_is_a_reflection_only_with_a_source_above():
    T_world_cam = create_pose(0.3, down_rad=0.0)
    depth_m = render_plane(T_world_cam, 0)
    depth_m[:, :160] = np.minimum(depth_m[:, :160], 2.0)  # a cupboard on the left
    pixels = CAMERA.project_points(np.array([[-0.5, 0.7, 2.0], [0.5, 0.7, 2.0]]))
    prior = DepthPrior.from_depth(CAMERA, depth_m, None)
    below_floor = DepthResiduals(
        pixels, np.log(2.0) - sample_bilinear(prior.log_depth, pixels), np.ones(2)
    )
    floor = FloorConstraints(prior, T_world_cam, FloorPlane.from_height(0.0), ALL_USABLE)
    assert floor.find_reflections(below_floor, prior.log_depth).tolist() == [True, False]


def test_propagated_depth_follows_the_pose_with_zero_confidence_for_new_pixels():
    T_odom_start = create_pose(1.0, down_rad=0.7)
    T_odom_end = T_odom_start @ from_twist(np.array([0.01, 0.03, 0.0, 0.01, 0.0, 0.04]))
    previous = DepthFrame(
        0, "camera", CAMERA, T_odom_start, render_plane(T_odom_start, 0), ALL_USABLE.astype("f4")
    )
    propagated = propagate_depth(previous, T_odom_end)
    is_confident = propagated.confidence > 0
    assert is_confident.mean() > 0.9 and not is_confident[:, -2:].any() and not propagated.fresh
    np.testing.assert_allclose(
        propagated.depth_m[is_confident], render_plane(T_odom_end, 0)[is_confident], rtol=0.01
    )


def test_few_landmarks_do_not_change_the_propagated_scale(monkeypatch):
    rng, pose = np.random.default_rng(0), ClockOffsetEstimator().track_pose(0, create_pose(1.0))
    prior = DepthPrior.from_depth(CAMERA, np.full((240, 320), 2.0, np.float32), None)
    estimator = ScaleEstimator(CAMERA, ALL_USABLE, DepthConfig())

    def measure_scale(count, true_scale):
        residuals = DepthResiduals(
            sample_pixels(rng, count), np.full(count, np.log(true_scale)), np.full(count, 1e-4)
        )
        monkeypatch.setattr(estimator.landmarks, "compute_residuals", lambda *_: residuals)
        gray = np.zeros((240, 320), np.uint8)
        correction, _ = estimator.anchor_depth(prior, gray, pose, 0.0, None, False)
        return np.exp(correction.log_depth).mean() / 2

    assert [measure_scale(200, 1.3) for _ in range(8)][-1] == pytest.approx(1.3, rel=0.01)
    assert measure_scale(15, 0.5) < 0.7
    assert [measure_scale(0, 1) for _ in range(2)] == pytest.approx([1.3, 1.3], rel=0.07)


def test_unmeasured_region_does_not_bias_the_scale_filter(monkeypatch):
    """The prior is correct on the left, and 30% too near on the right, which has no landmarks."""
    rng, pose = np.random.default_rng(0), ClockOffsetEstimator().track_pose(0, create_pose(1.0))
    depth_m = np.tile(np.where(np.arange(320) < 100, 2.0, 2.8).astype(np.float32), (240, 1))
    prior, pixels = DepthPrior.from_depth(CAMERA, depth_m, None), sample_pixels(rng, 600)
    estimator = ScaleEstimator(CAMERA, ALL_USABLE, DepthConfig())

    estimator.is_anchored = True  # a blank image cannot verify a first scale

    def measure_right_depth_m(is_measured):
        values = np.where(pixels[:, 0] < 99.5, 0, np.log(4 / 2.8))
        result = DepthResiduals(pixels, values, np.full(600, 1e-4))[is_measured]
        monkeypatch.setattr(SparseStereo, "triangulate_points", lambda *_: (result, 0.05**2, None))
        correction, _ = estimator.anchor_depth(
            prior, np.zeros((240, 320), np.uint8), pose, 0.0, None, True
        )
        return np.exp(np.median(correction.log_depth[:, 200:]))

    assert [measure_right_depth_m(pixels[:, 0] < 90) for _ in range(20)][-1] == pytest.approx(
        2.8, rel=0.02
    )
    assert measure_right_depth_m(pixels[:, 0] >= 0) == pytest.approx(4, rel=0.03)
