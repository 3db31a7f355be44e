import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from reflect_depth_ros import Camera, InputError
from reflect_depth_ros.geometry import transforms as tf
from reflect_depth_ros.geometry.trajectory import Pose

from helpers.quaternions import from_quaternion


@pytest.mark.parametrize("seed", range(10))
def test_transforms_round_trip_far_from_the_origin(seed):
    rng = np.random.default_rng(seed)
    T = from_quaternion(rng.uniform(-5e6, 5e6, 3), rng.normal(size=4))
    points_m = rng.normal(size=(20, 3))
    round_trip_m = tf.transform_points(tf.invert_transform(T), tf.transform_points(T, points_m))
    np.testing.assert_allclose(round_trip_m, points_m, atol=1e-7)
    np.testing.assert_allclose(from_quaternion(*tf.to_quaternion(T)), T, atol=1e-9)
    np.testing.assert_allclose(tf.from_twist(tf.to_twist(T)), T, atol=1e-6)
    assert tf.compute_rotation_angle_rad(T) == pytest.approx(
        Rotation.from_matrix(T[:3, :3]).magnitude()
    )


@pytest.mark.parametrize("seed", range(10))
def test_resizing_keeps_the_field_of_view(seed):
    rng = np.random.default_rng(seed)
    camera = Camera(640, 480, *rng.uniform(200, 900, 2), *rng.uniform(200, 400, 2))
    small = camera.with_size(*rng.integers(16, 400, 2).tolist())
    corner = np.array([(639.5 - camera.cx) / camera.fx, (-0.5 - camera.cy) / camera.fy, 1])
    np.testing.assert_allclose(small.project_points(corner), (small.width - 0.5, -0.5), atol=1e-9)
    np.testing.assert_allclose(small.project_points(small.rays()[5, 7] * 3), (7, 5), atol=1e-3)


@pytest.mark.parametrize("fx", [0.0, -525.0, float("nan")])
def test_camera_with_invalid_focal_length_is_rejected(fx):
    with pytest.raises(InputError, match="Calibrate"):
        Camera(640, 480, fx, 525.0, 320.0, 240.0)


@pytest.mark.parametrize("angle_rad", [0.0, 1e-3, 1.0, np.pi])
def test_matrix_and_quaternion_poses_give_the_same_distance_and_angle(angle_rad):
    T_world_a = tf.make_transform(Rotation.from_rotvec([0.3, -1.2, 0.5]).as_matrix(), [1, 2, 3])
    T_a_b = tf.make_transform(Rotation.from_rotvec([0, angle_rad, 0]).as_matrix(), [0, 3, 4])
    T_world_b, expected = T_world_a @ T_a_b, pytest.approx((5, angle_rad), abs=1e-6)
    assert tf.compute_pose_distance(T_world_a, T_world_b) == expected
    assert Pose.from_matrix(T_world_a).compute_distance_to(Pose.from_matrix(T_world_b)) == expected
    assert tf.compute_rotation_angle_rad(T_a_b) == pytest.approx(angle_rad, abs=1e-6)
