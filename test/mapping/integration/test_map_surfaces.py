"""Integration, meshing and ray casting on analytic scenes."""

import numpy as np
import pytest

from reflect_depth_ros import Camera, InputError, TsdfMap
from reflect_depth_ros.compute import kernel_launcher
from reflect_depth_ros.geometry.transforms import transform_points

from helpers.analytic_scenes import (
    CAMERA,
    ROOM,
    Box,
    Sphere,
    assert_same_mesh,
    compute_area_m2,
    compute_surface_distance_m,
    find_unpaired_edges,
    integrate_scene,
    is_in_box,
    make_offset,
    make_pose,
    render_scene,
    scan_room,
)

WALL = Box((2.013, -9, -9), (3, 9, 9))
BALL = Sphere((0.013, -0.02, 0.01), 0.4)  # spans eight pages


@pytest.fixture(scope="module")
def ball():
    tsdf = TsdfMap(voxel_size_m=0.02)
    for down_deg in (-80, -40, 0, 40, 80):
        for yaw_deg in range(0, 360, 60):
            T = make_pose(0, 0, 0, yaw_deg + down_deg, down_deg)
            T[:3, 3] = -1.2 * T[:3, 2]
            integrate_scene(tsdf, [BALL], T)
    return tsdf


@pytest.fixture(scope="module")
def room():
    return scan_room(TsdfMap())


@pytest.mark.parametrize("voxel_size_m", [0.02, 0.05])
def test_single_view_of_wall_is_meshed_at_its_position(voxel_size_m):
    tsdf = TsdfMap(voxel_size_m=voxel_size_m)
    integrate_scene(tsdf, [WALL], make_pose(0.1, -0.2, 0.3, 12, 7, 20))
    mesh = tsdf.mesh()
    assert np.abs(mesh.vertices_m[:, 0] - 2.013).max() < voxel_size_m / 2
    assert compute_area_m2(mesh) > 5
    assert (mesh.colors == WALL.color).all()


def test_a_ball_is_watertight_across_blocks_and_pages_and_faces_outwards(ball):
    mesh = ball.mesh()
    assert find_unpaired_edges(mesh.triangles) == []
    assert len(np.unique(mesh.triangles)) == len(mesh.vertices_m)
    assert compute_surface_distance_m([BALL], mesh.vertices_m).max() < 0.015
    volume_m3 = np.linalg.det(mesh.vertices_m[mesh.triangles]).sum() / 6
    assert volume_m3 == pytest.approx(4 / 3 * np.pi * 0.4**3, rel=0.05)


def test_ray_cast_from_a_new_pose_gives_depth_normals_and_colour(ball):
    camera, T = Camera(101, 75, 90, 95, 48, 39), make_pose(-0.9, -0.5, 0.4, 25, 22, 10)
    view, (depth_m, _) = ball.raycast(camera, T), render_scene([BALL], T, camera)
    assert np.mean((view.depth_m > 0) != (depth_m > 0)) < 0.03
    has_both = (view.depth_m > 0) & (depth_m > 0)
    assert np.percentile(np.abs(view.depth_m - depth_m)[has_both], 90) < 0.015
    normals = (transform_points(T, camera.rays() * depth_m[..., None]) - BALL.center) / BALL.radius
    assert np.median((normals * view.normals).sum(axis=-1)[has_both]) > 0.99
    assert np.median(view.colors[has_both], axis=0).tolist() == list(BALL.color)
    assert not view.normals[view.depth_m == 0].any()


def test_ray_cast_ignores_back_faces_and_surfaces_out_of_range(room):
    assert not room.raycast(CAMERA, make_pose(3.6, 0, 1.1, 180), max_depth_m=1).depth_m.any()
    assert not room.raycast(CAMERA, make_pose(0, 0, 1.1), max_depth_m=1.5).depth_m.any()


@pytest.mark.parametrize("seed", range(4))
def test_ray_cast_matches_the_room_from_random_poses(room, seed):
    T = make_pose(
        *np.random.default_rng(seed).uniform([-1, -1, 0.5, 0, -5, -90], [2, 1, 2, 360, 5, 90])
    )
    cast_m, (depth_m, _) = room.raycast(CAMERA, T).depth_m, render_scene([ROOM], T)
    assert np.mean(cast_m > 0) > 0.85
    assert np.percentile(np.abs(cast_m - depth_m)[cast_m > 0], 95) < 0.03


def test_a_floor_seen_at_a_grazing_angle_is_meshed_without_holes():
    for height_m in (0.005, 0.035):
        tsdf = TsdfMap()
        floor = Box((-9, -9, -1), (9, 9, height_m))
        integrate_scene(tsdf, [floor], make_pose(z=0.3), camera=CAMERA.with_size(320, 240))
        vertices_m = tsdf.mesh().vertices_m
        strip = vertices_m[is_in_box(vertices_m, (0.99, -0.41, -1), (2.99, 0.39, 1))]
        assert len(strip) > 0.97 * 50 * 20
        assert np.abs(strip[:, 2] - height_m).max() < 0.01


def test_utm_coordinates_lose_no_precision(tmp_path):
    tsdf, T_utm_world = TsdfMap(), make_offset(500_000.3, 5_400_000.7, 312.1)
    integrate_scene(tsdf, [WALL], make_pose(), T_utm_world @ make_pose())
    assert np.abs(tsdf.mesh().vertices_m[:, 0] - 500_002.313).max() < 0.002
    cast_m = tsdf.raycast(CAMERA, T_utm_world @ make_pose()).depth_m
    assert cast_m[60, 80] == pytest.approx(2.013, abs=0.002)
    tsdf.save_mesh(tmp_path / "far.ply")
    assert b"property double x" in (tmp_path / "far.ply").read_bytes()


def test_confident_views_have_more_weight():
    tsdf = TsdfMap()
    for depth_m, confidence in [(1.5, 1.0), (1.55, 0.88)]:
        flat = np.ones((120, 160), np.float32)
        tsdf.integrate(flat * depth_m, CAMERA, make_pose(), confidence=flat * confidence)
    assert np.median(tsdf.mesh().vertices_m[:, 0]) == pytest.approx(1.51, abs=0.001)


def test_one_thread_and_many_give_identical_maps(monkeypatch):
    results = []
    for thread_count in (1, 5):
        monkeypatch.setattr(kernel_launcher, "THREAD_COUNT", thread_count)
        tsdf = scan_room(TsdfMap(), [ROOM, Sphere((1.5, 0, 1), 0.3)])
        results.append((tsdf.mesh(), tsdf.raycast(CAMERA, make_pose()), tsdf.occupancy_grid()))
    (mesh_a, view_a, grid_a), (mesh_b, view_b, grid_b) = results
    assert_same_mesh(mesh_a, mesh_b)
    np.testing.assert_array_equal(view_a.depth_m, view_b.depth_m)
    np.testing.assert_array_equal(grid_a.cells, grid_b.cells)


@pytest.mark.parametrize("invalid_value", [np.nan, np.inf, -np.inf, 0.0, -1.0])
def test_invalid_depth_changes_no_voxel(invalid_value):
    tsdf = TsdfMap()
    integrate_scene(tsdf, [WALL], make_pose())
    before = tsdf.mesh()
    depth_m = np.full((120, 160), invalid_value, np.float32)
    tsdf.integrate(depth_m, CAMERA, make_pose())
    assert "No pixel" in tsdf.stats().warning
    depth_m[:, :40] = 2.013
    for _ in range(10):
        tsdf.integrate(depth_m, CAMERA, make_pose())
    assert_same_mesh(tsdf.mesh(), before)


@pytest.mark.parametrize("size", [(1, 1), (2, 1), (1, 9), (67, 3), (641, 479)])
def test_any_image_size_is_fused(size):
    tsdf, camera = TsdfMap(), Camera(*size, 300, 300, size[0] / 2, size[1] / 2)
    integrate_scene(tsdf, [WALL], make_pose(), camera=camera)
    assert tsdf.stats().blocks > 0
    assert (np.abs(tsdf.mesh().vertices_m[:, 0] - 2.013) < 0.001).all()
    assert tsdf.raycast(camera, make_pose()).depth_m.shape == size[::-1]


def test_nan_confidence_is_not_integrated():
    tsdf, flat = TsdfMap(min_weight=0.01), np.ones((120, 160), np.float32)
    tsdf.integrate(flat, CAMERA, make_pose(), confidence=flat * np.nan)
    assert tsdf.stats().blocks == 0


def test_an_empty_map_answers_every_query(tmp_path):
    tsdf = TsdfMap()
    tsdf.integrate(np.full((120, 160), 2000.0), CAMERA, make_pose())
    assert "max_depth_m" in tsdf.stats().warning
    assert tsdf.mesh().triangles.shape == tsdf.mesh().vertices_m.shape == (0, 3)
    assert tsdf.mesh_changes().chunks == []
    assert not tsdf.raycast(CAMERA, make_pose()).depth_m.any()
    assert tsdf.occupancy_grid() is None
    assert not tsdf.distance_field([9, 9, 9], 1).query([9, 9, 9]).observed
    TsdfMap().save(tmp_path / "empty.tsdf")
    assert TsdfMap.load(tmp_path / "empty.tsdf").stats().submaps == 0


@pytest.mark.parametrize(
    ("change", "expected_message"),
    [
        ({"depth_m": np.ones((120, 160), np.uint16)}, "millimetres"),
        ({"depth_m": np.ones((160, 120))}, "shape"),
        ({"color": np.ones((120, 160, 3))}, "uint8"),
        ({"color": np.ones((120, 160), np.uint8)}, "shape"),
        ({"confidence": np.ones((60, 80))}, "confidence"),
        ({"T_odom_cam": np.full((4, 4), np.nan)}, "rigid"),
        ({"T_odom_cam": make_pose(1, 2, 3).T}, "rigid"),
        ({"T_odom_cam": np.diag([1, 1, -1, 1])}, "rigid"),
        ({"T_odom_cam": np.eye(3)}, "rigid"),
        ({"camera": Camera(160, 120, 0.5, 0.5, 0.5, 0.5)}, "focal length"),
    ],
)
def test_invalid_frames_are_rejected_with_cause(change, expected_message):
    frame = {"depth_m": np.full((120, 160), 4.0), "camera": CAMERA, "T_odom_cam": make_pose()}
    with pytest.raises(InputError, match=expected_message):
        TsdfMap().integrate(**{**frame, **change})


@pytest.mark.parametrize("settings", [{"voxel_size_m": 0}, {"voxel": 1}, {"max_depth_m": 500}])
def test_invalid_settings_are_rejected_by_name(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        TsdfMap(**settings)


def test_ply_round_trip_preserves_mesh(room, tmp_path):
    trimesh = pytest.importorskip("trimesh")
    mesh = room.mesh()
    mesh.save(tmp_path / "room.ply")
    loaded = trimesh.load(tmp_path / "room.ply", process=False)
    np.testing.assert_allclose(loaded.vertices, mesh.vertices_m, atol=1e-6)
    np.testing.assert_array_equal(loaded.faces, mesh.triangles)
    np.testing.assert_array_equal(loaded.visual.vertex_colors[:, :3], mesh.colors)


def test_chunks_have_colors_only_where_a_color_image_was_fused():
    tsdf = TsdfMap()
    tsdf.integrate(render_scene([ROOM], make_pose())[0], CAMERA, make_pose())
    assert {chunk.has_color for chunk in tsdf.mesh_changes().chunks} == {False}
    integrate_scene(tsdf, [ROOM], make_pose())
    assert {chunk.has_color for chunk in tsdf.mesh_changes().chunks} == {True}


def test_resend_mesh_queues_only_the_requested_chunks():
    tsdf = TsdfMap()
    integrate_scene(tsdf, [ROOM], make_pose())
    chunk_ids = [chunk.id for chunk in tsdf.mesh_changes().chunks]
    tsdf.resend_mesh([chunk_ids[1], 10**6])
    assert [chunk.id for chunk in tsdf.mesh_changes().chunks] == [chunk_ids[1]]
