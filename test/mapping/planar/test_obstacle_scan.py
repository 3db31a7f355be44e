"""The scan of the nearest obstacles, on analytic scenes."""

import numpy as np
import pytest

from reflect_depth_ros import Camera, TsdfMap
from reflect_depth_ros.geometry import DepthFrame
from reflect_depth_ros.mapping import ObstacleScanner

from helpers.analytic_scenes import CAMERA, Box, make_pose, render_scene

FLOOR = Box((-50, -50, -1), (50, 50, 0))
HALL = Box((-20, -20, 0), (20, 20, 9))


def build_scan(scene, T_odom_cam, camera=CAMERA, tsdf=None, edit_frame=lambda *_: None):
    """Return the ranges, and the beams' horizontal directions in `odom`."""
    tsdf = tsdf or TsdfMap(floor_z_m=0.0)
    depth_m = render_scene(scene, T_odom_cam, camera)[0]
    confidence = np.ones_like(depth_m)
    edit_frame(depth_m, confidence)
    depth = DepthFrame(0, "camera", camera, T_odom_cam, depth_m, confidence)
    obstacles = tsdf.obstacles(depth_m, camera, T_odom_cam, confidence)
    scan = ObstacleScanner().build_scan(depth, obstacles, tsdf.config)
    angles = -np.pi + scan.angle_increment_rad * np.arange(len(scan.ranges_m))
    directions = np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])
    return scan.ranges_m, directions @ (T_odom_cam[:3, :3] @ scan.R_cam_scan).T


@pytest.mark.parametrize("seed", range(6))
def test_wall_has_its_range_in_every_beam_for_any_lens_and_mounting(seed):
    generator = np.random.default_rng(seed)
    camera = Camera.from_fov(160, 120, generator.uniform(55, 110))
    yaw_deg, down_deg, roll_deg = generator.uniform(-8, 8), generator.uniform(0, 15), 90 * seed
    T_odom_cam = make_pose(0.3, -0.2, 0.4, yaw_deg, down_deg, roll_deg)
    ranges_m, directions = build_scan([FLOOR, Box((2.3, -50, 0), (3, 50, 3))], T_odom_cam, camera)
    is_ahead = directions[:, 0] > np.cos(np.radians(12))
    np.testing.assert_allclose(ranges_m[is_ahead] * directions[is_ahead, 0], 2.0, atol=0.03)
    assert np.isnan(ranges_m[directions[:, 0] < 0]).all() and not np.isinf(ranges_m).any()


@pytest.mark.parametrize(
    ("heights_m", "expected_m"),
    [((0, 0.15), 2.0), ((0.7, 0.74), 2.0), ((0, 0.03), np.inf), ((1.6, 1.7), np.inf)],
)
def test_only_the_height_band_counts(heights_m, expected_m):
    box = Box((2, 0.3, heights_m[0]), (3.5, 0.9, heights_m[1]))
    ranges_m, directions = build_scan([HALL, box], make_pose(z=0.5))
    left, right = (np.argmax(directions @ (2, y_m, 0)) for y_m in (0.45, -0.45))
    assert ranges_m[left] * directions[left, 0] == pytest.approx(expected_m, abs=0.03)
    assert ranges_m[right] == np.inf


@pytest.mark.parametrize("rows", [np.s_[:], np.s_[55:62], np.s_[100:104]])
@pytest.mark.parametrize(("image_index", "value"), [(0, 0), (0, np.nan), (0, np.inf), (1, 0.3)])
def test_beam_with_missing_or_unconfident_depth_is_unknown(rows, image_index, value):
    def edit_frame(*images):
        images[image_index][rows, 70:90] = value

    ranges_m, directions = build_scan([HALL], make_pose(z=0.5), edit_frame=edit_frame)
    assert np.isnan(ranges_m[directions[:, 0] > np.cos(np.radians(4))]).all()
    assert np.isinf(ranges_m).sum() > 40


def test_no_beam_is_free_without_a_floor_height_or_a_view_to_the_maximum_range():
    assert not np.isinf(build_scan([HALL], make_pose(z=0.5), tsdf=TsdfMap())[0]).any()
    for down_deg in (45, 90):
        assert np.isnan(build_scan([HALL], make_pose(z=0.5, down_deg=down_deg))[0]).all()


def test_stored_drop_off_is_reported_behind_the_camera():
    scene = [Box((-9, -9, -9), (1, 9, 0)), Box((0, -9, -9), (9, 9, -0.5))]
    tsdf = TsdfMap(floor_z_m=0.0)
    build_scan(scene, make_pose(z=0.3), tsdf=tsdf)
    ranges_m, directions = build_scan(scene, make_pose(z=0.3, yaw_deg=180), tsdf=tsdf)
    assert np.nanmin(ranges_m[directions[:, 0] > 0.99]) == pytest.approx(1, abs=0.05)


def test_frame_is_constant_until_the_camera_tilts():
    tsdf, scanner, rotations = TsdfMap(floor_z_m=0.0), ObstacleScanner(), []
    depth_m = np.zeros((CAMERA.height, CAMERA.width), np.float32)
    for yaw_deg, down_deg in (0, 10), (120, 12), (120, 14):
        depth = DepthFrame(0, "camera", CAMERA, make_pose(0, 0, 0.5, yaw_deg, down_deg), depth_m)
        obstacles = tsdf.obstacles(depth_m, CAMERA, depth.T_odom_cam)
        rotations.append(scanner.build_scan(depth, obstacles, tsdf.config).R_cam_scan)
    np.testing.assert_array_equal(rotations[0], rotations[1])
    np.testing.assert_allclose(rotations[2][:, 2], depth.T_odom_cam[2, :3], atol=1e-9)
