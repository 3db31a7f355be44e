"""The floor estimate uses a segmenter's classes, and recovers from early depth errors."""

import numpy as np
import pytest

from reflect_depth_ros import TsdfMap

from helpers.analytic_scenes import CAMERA, ROOM, Box, make_offset, make_pose, render_scene


@pytest.mark.parametrize(("score", "expected_m"), [(None, None), (0.6, None), (1.0, -1.5)])
def test_narrow_floor_is_found_by_segmentation(score, expected_m):
    T_world_cam, tsdf = make_pose(0, 0, 1.3, 0, 35), TsdfMap()
    depth_m = np.zeros((120, 160), np.float32)
    depth_m[80:82] = render_scene([ROOM], T_world_cam)[0][80:82]
    floor_score = score and np.full((30, 40), score, np.float32)
    for _ in range(10):
        assert tsdf.floor_z_m is None
        tsdf.integrate(depth_m, CAMERA, make_offset(z=-1.5) @ T_world_cam, floor_score=floor_score)
    assert tsdf.floor_z_m == pytest.approx(expected_m, abs=0.02)


def test_surface_classified_as_furniture_is_not_the_floor():
    """The floor is 1.5 m below the origin, and the table occludes it near the camera."""
    table = Box((-1, -0.3, 0.7), (0.8, 0.3, 0.75))
    T_world_cam, tsdf = make_pose(0, 0, 1.3, 0, 25), TsdfMap()
    depth_m, _ = render_scene([ROOM, table], T_world_cam)
    height_m = (CAMERA.rays() * depth_m[..., None]) @ T_world_cam[2, :3] + 1.3
    T_odom_cam, score = make_offset(z=-1.5) @ T_world_cam, (height_m[::2, ::2] < 0.05).astype("f4")

    tsdf.integrate(depth_m, CAMERA, T_odom_cam)
    assert tsdf.floor_z_m == pytest.approx(-0.75, abs=0.02)
    tsdf.integrate(np.where(height_m > 0.05, depth_m, 0), CAMERA, T_odom_cam, floor_score=score)
    assert tsdf.floor_z_m is None and tsdf.occupancy_grid() is None
    tsdf.integrate(depth_m, CAMERA, T_odom_cam)
    assert tsdf.floor_z_m == pytest.approx(-1.5, abs=0.02)


@pytest.mark.parametrize(("error_duration_s", "floor_z_m"), [(1, -1.5), (10, -1.72)])
def test_low_floor_estimate_is_corrected_unless_established(error_duration_s, floor_z_m):
    tsdf, T_world_cam = TsdfMap(), make_pose(0, 0, 1.1, 0, 30)
    depth_m, _ = render_scene([ROOM], T_world_cam)
    for second, scale in enumerate([1.2] * error_duration_s + [1.0] * 4):
        for stamp_ns in (second * 10**9, second * 10**9 + 5 * 10**8):
            arguments = depth_m * scale, CAMERA, make_offset(z=-1.5) @ T_world_cam
            tsdf.integrate(*arguments, confidence=np.ones_like(depth_m), stamp_ns=stamp_ns)
    assert tsdf.floor_z_m == pytest.approx(floor_z_m, abs=0.03)
