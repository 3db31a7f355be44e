"""Run-time control of a map: clearing a region, freezing, and live settings."""

import cv2
import numpy as np
import pytest

from reflect_depth_ros import Config, InputError, Pipeline, TsdfMap
from reflect_depth_ros.config.flat import list_fields
from reflect_depth_ros.config.live import LIVE_SETTINGS
from reflect_depth_ros.geometry.region import Region
from reflect_depth_ros.mapping import CellState

from helpers.analytic_scenes import (
    CAMERA,
    ROOM,
    Box,
    assert_same_mesh,
    get_cells,
    integrate_scene,
    make_offset,
    make_pose,
    render_scene,
    scan_room,
)

CRATE = Box((1.5, -0.3, 0), (1.9, 0.3, 0.4))


def measure_signed_distances_m(vertices_m, points_m):
    """Return the distance of each point from a polygon, positive inside, by OpenCV."""
    contour = np.float32(vertices_m)
    return np.array([cv2.pointPolygonTest(contour, p[:2], True) for p in points_m.tolist()])


@pytest.mark.parametrize("seed", range(2))
def test_cleared_region_is_unknown_and_the_rest_is_unchanged(seed, tmp_path):
    generator = np.random.default_rng(seed)
    tsdf = scan_room(TsdfMap(floor_z_m=0.0, memory_budget_bytes=2**22), (ROOM, CRATE))
    tsdf.localise(T_map_odom := make_offset(10, -5, 0, generator.uniform(0, 360)))
    angles = np.linspace(0, 2 * np.pi, 7, endpoint=False)
    star_m = generator.uniform(0.6, 1.8, (7, 1)) * np.column_stack([np.cos(angles), np.sin(angles)])
    region = Region.from_polygon(star_m + (1.7, 0)).apply_transform(T_map_odom)  # noqa: RUF005
    mesh_before, grid_before = tsdf.mesh(), tsdf.occupancy_grid()
    tsdf.mesh_changes()

    tsdf.clear_region(region)

    assert tsdf.mesh_changes().chunks and tsdf.stats().cleared_regions == 1
    before_m, after_m = (
        measure_signed_distances_m(region.vertices_m, mesh.vertices_m)
        for mesh in (mesh_before, tsdf.mesh())
    )
    assert (before_m > 0).sum() > 1000 and after_m.max() < 0.02
    assert (after_m < -0.1).sum() == (before_m < -0.1).sum()
    rows, columns = np.nonzero(grid_before.cells >= 0)
    centers_m = grid_before.origin_m[:2] + 0.04 * (np.column_stack([columns, rows]) + 0.5)
    distances_m = measure_signed_distances_m(region.vertices_m, centers_m)
    grid = tsdf.occupancy_grid()
    indices = np.floor((centers_m - grid.origin_m[:2]) / 0.04).astype(int) + 50
    cells = np.pad(grid.cells, 50, constant_values=-1)[indices[:, 1], indices[:, 0]]
    assert (cells[distances_m > 0.04] == -1).all()
    assert (cells == grid_before.cells[rows, columns])[distances_m < -0.1].mean() > 0.999
    air_m = np.array([[1.4, 0.1, 0.9], [-0.9, 0.1, 0.9]]) - tsdf.submaps.origin_m
    states = tsdf.measure_cells(tsdf.submaps.active.id, air_m, 0.08)
    assert states.tolist() == [CellState.UNKNOWN.value, CellState.FREE.value]

    tsdf.save(tmp_path / "map.tsdf")
    assert len(TsdfMap.load(tmp_path / "map.tsdf").mesh().vertices_m) == len(after_m)


def test_whole_map_can_be_cleared_saved_and_observed_again(tmp_path):
    tsdf = scan_room(TsdfMap(floor_z_m=0.0))
    expected_mesh = tsdf.mesh()
    tsdf.clear_region(Region.from_circle(np.zeros(3), 1e6))
    assert tsdf.stats().blocks == 0 and tsdf.occupancy_grid() is None
    tsdf.save(tmp_path / "map.tsdf")
    assert TsdfMap.load(tmp_path / "map.tsdf").stats().blocks == 0
    assert len(scan_room(tsdf).mesh().vertices_m) == pytest.approx(
        len(expected_mesh.vertices_m), rel=0.01
    )


def test_clearing_removes_only_the_drop_offs_in_the_region():
    tsdf, T_odom_cam = TsdfMap(floor_z_m=0.0), make_pose(z=0.3)
    tsdf.localise(make_offset(x=10))
    scene = [Box((-9, -9, -9), (1, 9, 0)), Box((0, -9, -9), (9, 9, -0.5))]
    depth_m = render_scene(scene, T_odom_cam)[0]
    tsdf.obstacles(depth_m, CAMERA, T_odom_cam)
    tsdf.clear_region(Region.from_polygon([(10, 0), (20, 0), (20, 9), (10, 9)]))
    right_m = tsdf.obstacles(0 * depth_m, CAMERA, T_odom_cam).drop_offs_m[:, 0]
    assert len(right_m) > 50 and right_m.min() >= 0


@pytest.mark.parametrize(
    "vertices_m",
    [
        [],
        "abc",
        [(0, 0), (1, 1)],
        [(0, 0), (1, 1), (2,)],
        [(0, 0), (1, 1), (2, 2)],
        [(0, 0), (1, 0), (np.nan, 1)],
        np.random.default_rng(0).random((257, 2)),
    ],
)
def test_invalid_polygon_is_refused(vertices_m):
    with pytest.raises(InputError, match="region"):
        Region.from_polygon(vertices_m)


@pytest.mark.parametrize("is_loaded", [False, True])
def test_frozen_map_ignores_depth_and_corrections_but_reports_obstacles(is_loaded, tmp_path):
    tsdf = TsdfMap()
    tsdf.localise(make_offset(x=3))
    expected_mesh = scan_room(tsdf).mesh()
    if is_loaded:
        tsdf.save(tmp_path / "map.tsdf")
        tsdf = TsdfMap.load(tmp_path / "map.tsdf")
    tsdf.is_frozen = True
    for index in range(20):
        tsdf.localise(make_offset(x=3 + 0.01 * index))
        T_odom_cam = make_pose(-1 + 0.02 * index, 0, 0.5, 0, 10)
        integrate_scene(tsdf, (ROOM, CRATE), T_odom_cam, stamp_ns=index * 10**8)
    assert_same_mesh(tsdf.mesh(), expected_mesh)
    assert (get_cells(tsdf.occupancy_grid(), (4.4, -0.2), (4.8, 0.2)) == 0).all()
    obstacles = tsdf.obstacles(render_scene((ROOM, CRATE), T_odom_cam)[0], CAMERA, T_odom_cam)
    assert len(obstacles.floor_m) > 100
    assert obstacles.marks_m[:, 2].min() == pytest.approx(1.5 - T_odom_cam[0, 3], abs=0.06)

    tsdf.is_frozen = False
    for index in range(20, 30):
        integrate_scene(tsdf, (ROOM, CRATE), T_odom_cam, stamp_ns=index * 10**8)
    assert (get_cells(tsdf.occupancy_grid(), (4.6, -0.2), (4.8, 0.2)) == 100).any()


def test_live_settings_apply_to_the_existing_map_and_to_no_other_config():
    config = Config(map={"floor_z_m": 0.0})
    pipeline = Pipeline(config, predict=False)
    tsdf = scan_room(pipeline.map, (ROOM, CRATE))
    assert (get_cells(tsdf.occupancy_grid(), (1.4, -0.2), (1.6, 0.2)) == 100).any()
    pipeline.update_settings({"map.obstacle_min_height_m": 0.6, "depth.network_hz": 2})
    assert not (get_cells(tsdf.occupancy_grid(), (1.4, -0.2), (1.6, 0.2)) == 100).any()

    pipeline.update_settings({"map.min_confidence": 0.9})
    confidence = np.full((CAMERA.height, CAMERA.width), 0.8, np.float32)
    integrate_scene(tsdf, [ROOM], make_pose(), confidence=confidence)
    assert "map.min_confidence (0.9)" in tsdf.stats().warning
    assert config.map.min_confidence == 0.25 and Config().depth.network_hz == 10


@pytest.mark.parametrize(
    ("changes", "expected_text"),
    [
        ({"map.voxel_size_m": 0.1}, "map.voxel_size_m cannot change at run time"),
        ({"map.obstacle_min_height_m": 2}, "must be above"),
        ({"map.max_depth": 2}, "Did you mean map.max_depth_m"),
    ],
)
def test_refused_change_leaves_every_setting_unchanged(changes, expected_text):
    pipeline = Pipeline(predict=False, fuse=False)
    with pytest.raises(InputError, match=expected_text):
        pipeline.update_settings({"depth.network_hz": 2} | changes)
    assert pipeline.config == Config() and set(LIVE_SETTINGS) <= list_fields().keys()
