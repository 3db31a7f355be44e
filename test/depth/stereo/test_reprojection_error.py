"""The analytic Jacobians of the reprojection error, against finite differences."""

import numpy as np
import pytest

from reflect_depth_ros import Camera
from reflect_depth_ros.depth.stereo.matching import Matches
from reflect_depth_ros.depth.stereo.reprojection_error import ReprojectionError

CAMERA = Camera.from_fov(320, 240, 70)
TRANSLATION_M = np.array([[0.2], [-0.1], [0.05]])
POINTS_M = np.random.default_rng(0).uniform((-1, -1, 2), (1, 1, 4), (30, 3)).T[None]
STEP = 1e-7


def create_error(offsets_px=0.0):
    whitening = np.random.default_rng(1).normal(size=(30, 2, 2)) + 3 * np.eye(2)
    whitening[-1] = 0  # an unmatched point
    pixels = CAMERA.project_points((POINTS_M[0] + TRANSLATION_M).T) + offsets_px
    return ReprojectionError(CAMERA, [Matches(pixels, whitening)], np.float64)


def linearize_error(error, rotated_m, translation_m=TRANSLATION_M):
    return error.linearize_at(rotated_m, rotated_m + translation_m, outlier_sigmas=2.0)


def test_depth_jacobian_matches_finite_difference():
    error = create_error()
    initial, perturbed = (linearize_error(error, POINTS_M * np.exp(step)) for step in (0, STEP))
    expected = (initial.residuals - perturbed.residuals) / STEP
    np.testing.assert_allclose(initial.depth_jacobian, expected, atol=1e-3)


@pytest.mark.parametrize("axis", range(6))
def test_pose_jacobian_matches_finite_difference(axis):
    error, twist = create_error(), STEP * np.eye(6)[axis]
    rotated_m = POINTS_M + np.cross(twist[:3], POINTS_M, axisb=1, axisc=1)
    initial = linearize_error(error, POINTS_M)
    perturbed = linearize_error(error, rotated_m, TRANSLATION_M + twist[3:, None])
    expected = (initial.residuals - perturbed.residuals) / STEP
    actual = initial.compute_pose_jacobian(POINTS_M)[:, axis]
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_false_and_missing_matches_are_outliers_with_no_information():
    offsets_px = np.zeros((30, 2))
    offsets_px[0] = 25
    result = linearize_error(create_error(offsets_px), POINTS_M)
    assert np.flatnonzero(~result.is_inlier[0]).tolist() == [0, 29]
    assert result.depth_variance[[0, 29]].min() > 1 > result.depth_variance[1:29].max()
