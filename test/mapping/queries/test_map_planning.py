"""The floor height, the occupancy grid, obstacle points and the distance field."""

import numpy as np
import pytest

from reflect_depth_ros import InputError, TsdfMap
from reflect_depth_ros.geometry.transforms import transform_points
from reflect_depth_ros.recordings import open_recording

from helpers.analytic_scenes import (
    CAMERA,
    ROOM,
    Box,
    Sphere,
    compute_surface_distance_m,
    get_cells,
    integrate_scene,
    make_offset,
    make_pose,
    render_scene,
    scan_room,
)

FINE_CAMERA = CAMERA.with_size(320, 240)
GROUND = Box((-9, -9, -1), (9, 9, 0))
LOW_POSE = make_pose(z=0.3, down_deg=5)


def make_drop_off_scene(edge_m, drop_m):
    return [Box((-9, -9, -9), (edge_m, 9, 0)), Box((edge_m, -9, -9), (19, 9, -drop_m))]


def get_floor_z_m(tsdf):
    return tsdf.occupancy_grid().origin_m[2]


def classify_points(tsdf, scene, T, confidence=None):
    result = tsdf.obstacles(render_scene(scene, T, FINE_CAMERA)[0], FINE_CAMERA, T, confidence)
    categories = "marks_m", "unsure_m", "floor_m", "beyond_m"
    return [transform_points(T, getattr(result, category)) for category in categories]


@pytest.mark.parametrize("T_odom_world", [make_offset(), make_offset(7.3, -4.1, -1.54)])
def test_grid_has_free_floor_obstacles_and_unknown_occluded_cells(T_odom_world):
    tsdf, (x, y, z) = TsdfMap(), T_odom_world[:3, 3]
    crate, step = Box((1.51, 0.3, 0), (1.9, 0.7, 0.6)), Box((1.51, -0.8, 0), (1.8, -0.5, 0.11))
    lamp = Box((3.3, -0.3, 1.6), (3.6, 0.3, 1.8))
    integrate_scene(
        tsdf, [GROUND, crate, step, lamp], LOW_POSE, T_odom_world @ LOW_POSE, FINE_CAMERA
    )
    grid = tsdf.occupancy_grid()

    def select_cells(x0, y0, x1, y1):
        return get_cells(grid, (x + x0, y + y0), (x + x1, y + y1))

    assert grid.origin_m[2] == pytest.approx(z, abs=0.01)
    assert (select_cells(0.7, -0.3, 3.0, 0.2) == 0).mean() > 0.9
    assert (select_cells(3.3, -0.3, 3.6, 0.3) != 100).all()
    assert (select_cells(1.51, 0.32, 1.52, 0.68) == 100).all()
    assert (select_cells(1.51, -0.78, 1.52, -0.52) == 100).all()
    assert (select_cells(1.51, 0.32, 1.9, 0.68) != 0).all()
    assert (select_cells(2.4, 0.65, 3.0, 0.9) == -1).all()
    assert (select_cells(-2, -1, 0.3, 1) == -1).all()


@pytest.mark.parametrize("drop_m", [0.11, 0.2, 0.6, 8.0])
@pytest.mark.parametrize(
    ("edge_m", "height_m", "floor_z_m"), [(0.9, 0.3, 0.0), (2.0, 0.3, 0.43), (1.3, 0.9, -0.45)]
)
def test_a_drop_off_is_never_free(drop_m, edge_m, height_m, floor_z_m):
    tsdf, scene = TsdfMap(), make_drop_off_scene(edge_m, drop_m)
    for frame in range(12):
        T = make_pose(0.01 * frame, 0, height_m, 0, 10 + 20 * height_m)
        integrate_scene(
            tsdf, scene, T, make_offset(z=floor_z_m) @ T, FINE_CAMERA, stamp_ns=frame * 10**8
        )
    grid = tsdf.occupancy_grid()
    assert grid.origin_m[2] == pytest.approx(floor_z_m, abs=0.01)
    assert (get_cells(grid, (edge_m + 0.04, -4), (9, 4)) != 0).all()
    if floor_z_m:  # from one position, this edge is indistinguishable from a table's
        assert not (grid.cells == 0).any()
        integrate_scene(
            tsdf, scene, T, make_offset(z=floor_z_m) @ T, FINE_CAMERA, floor_z_m=floor_z_m
        )
        grid = tsdf.occupancy_grid()
        assert (get_cells(grid, (edge_m + 0.04, -4), (9, 4)) != 0).all()
    assert (get_cells(grid, (0.75 * edge_m, -0.2), (0.85 * edge_m, 0.2)) == 0).all()


def test_floor_observed_under_table_replaces_table_top():
    tsdf, scene = TsdfMap(), [GROUND, Box((0.3, -1, 0.72), (1.6, 1, 0.76))]
    for frame, x in enumerate(np.linspace(0.2, -1.4, 30)):
        T = make_pose(x, 0, 1.4, 0, 35)
        integrate_scene(tsdf, scene, T, make_offset(z=-1.4) @ T, stamp_ns=frame * 10**8)
    assert get_floor_z_m(tsdf) == pytest.approx(-1.4, abs=0.02)
    assert (get_cells(tsdf.occupancy_grid(), (0.8, -0.3), (1.5, 0.3)) == 100).all()


def test_floor_height_follows_level_change_unless_configured():
    for configured_m, expected_m in [(None, 0.5), (0.0, 0.0)]:
        tsdf = TsdfMap(floor_z_m=configured_m)
        integrate_scene(tsdf, [GROUND], LOW_POSE)
        for _ in range(12):
            integrate_scene(tsdf, [GROUND], LOW_POSE, make_offset(20, 0, 0.5) @ LOW_POSE)
        assert get_floor_z_m(tsdf) == pytest.approx(expected_m, abs=0.01)


def test_grid_is_in_map_frame_and_limited_to_grid_size():
    tsdf = scan_room(TsdfMap(grid_size_m=4.0))
    tsdf.localise(make_offset(10, 20, 0, 90))
    grid = tsdf.occupancy_grid()
    assert max(grid.cells.shape) <= 100
    assert (get_cells(grid, (8.51, 19), (8.52, 22)) == 100).mean() > 0.95
    assert (get_cells(grid, (9.0, 21.4), (11.0, 22.0)) == 0).all()


def test_obstacles_are_classified_by_height_and_keep_thin_leg():
    tsdf, leg = TsdfMap(), Box((1.5, 0.1, 0), (1.51, 0.11, 0.7))
    integrate_scene(tsdf, [ROOM, leg], LOW_POSE)
    marks, unsure, floor, beyond = classify_points(tsdf, [ROOM, leg], LOW_POSE)
    assert compute_surface_distance_m([ROOM, leg], marks).max() < 0.001
    assert ((marks[:, 2] > 0.07) & (marks[:, 2] < 1.51)).all()
    assert np.count_nonzero(leg.compute_distance_m(marks) < 0.001) > 15
    assert len(floor) > 1000 and np.abs(floor[:, 2]).max() < 0.08
    assert floor[:, 0].max() < 3.02
    assert len(beyond) > 10 and beyond[:, 2].min() > 1.49
    assert len(unsure) == 0


def test_low_confidence_pixels_mark_but_never_clear():
    tsdf = TsdfMap(floor_z_m=0.0)
    marks, unsure, floor, beyond = classify_points(tsdf, [ROOM], LOW_POSE, np.full((240, 320), 0.3))
    assert len(unsure) > 1000
    assert len(marks) == len(floor) == len(beyond) == 0


def test_drop_off_is_marked_from_its_edge():
    marks, _, floor, _ = classify_points(
        TsdfMap(floor_z_m=0.0), make_drop_off_scene(1.2, 0.2), LOW_POSE
    )
    assert marks[:, 0].min() == pytest.approx(1.2, abs=0.03)
    assert np.allclose(marks[:, 2], 0.2, atol=0.001)
    assert floor[:, 0].max() < 1.21


@pytest.mark.parametrize("event", ["start", "reset", "restore", "odometry_jump"])
def test_tracked_floor_height_applies_before_any_frame_is_fused(event, tmp_path):
    tsdf, scene = TsdfMap(), make_drop_off_scene(1.2, 0.2)
    if event != "start":
        integrate_scene(
            tsdf, [ROOM], LOW_POSE, make_offset(30, 0, 2) @ LOW_POSE, stamp_ns=0, floor_z_m=2.0
        )
    if event == "reset":
        tsdf.reset()
    elif event == "restore":
        tsdf.save(tmp_path / "map.tsdf")
        tsdf.restore(tmp_path / "map.tsdf")
    tsdf.track(LOW_POSE, 10**8, floor_z_m=0.0)
    result = tsdf.obstacles(render_scene(scene, LOW_POSE, FINE_CAMERA)[0], FINE_CAMERA, LOW_POSE)
    assert result.floor_z_m == 0.0
    assert transform_points(LOW_POSE, result.marks_m)[:, 0].min() == pytest.approx(1.2, abs=0.03)


def test_all_points_are_marks_while_floor_is_unknown():
    marks, _, floor, _ = classify_points(TsdfMap(), [ROOM], LOW_POSE)
    assert len(marks) == 80 * 60 and len(floor) == 0


def test_distances_are_euclidean_and_gradients_point_away():
    ball = Sphere((1.7, 0.1, 1.1), 0.3)
    tsdf = scan_room(TsdfMap(), [ROOM, ball])
    T_map_odom = make_offset(3, -2, 0.5, 30)
    tsdf.localise(T_map_odom)
    field = tsdf.distance_field(transform_points(T_map_odom, np.array([1.0, 0, 1])), 1.5)
    points_m = np.random.default_rng(0).uniform([0.95, -0.15, 0.9], [1.25, 0.35, 1.3], (200, 3))
    result = field.query(transform_points(T_map_odom, points_m))
    is_observed = result.observed
    assert is_observed.mean() > 0.9
    np.testing.assert_allclose(
        result.distance_m[is_observed], ball.compute_distance_m(points_m)[is_observed], atol=0.015
    )
    outward = (points_m - ball.center) @ T_map_odom[:3, :3].T
    assert ((result.gradient * outward).sum(axis=1) / np.linalg.norm(outward, axis=1))[
        is_observed
    ].min() > 0.97

    inside = field.query(transform_points(T_map_odom, np.array([1.5, 0.1, 1.1])))
    assert inside.distance_m == pytest.approx(-0.1, abs=0.015)
    assert inside.gradient @ T_map_odom[:3, 0] < -0.9


def test_unobserved_space_has_no_distance():
    tsdf = TsdfMap()
    integrate_scene(tsdf, [ROOM, Box((1.5, -0.5, 0), (1.6, 0.5, 2))], make_pose())
    field = tsdf.distance_field([1, 0, 1], 4, max_distance_m=0.5)
    result = field.query([[0.7, 0, 1], [2.2, 0, 1], [-0.5, 0, 1], [50, 0, 1], [np.nan, 0, 1]])
    assert result.observed.tolist() == [True, False, False, False, False]
    assert result.distance_m[0] == 0.5 and np.isnan(result.distance_m[1:]).all()
    with pytest.raises(InputError, match="512 voxels"):
        tsdf.distance_field([0, 0, 0], 1000)


def test_floor_is_found_under_table_in_real_recording(recordings):
    tsdf = TsdfMap()
    for frame in open_recording(recordings / "kitchen_a", depth_topics=["depth"]).frames():
        camera = frame.calibration.camera
        tsdf.integrate(frame.depth_m, camera, frame.T_odom_cam, stamp_ns=frame.stamp_ns)
    assert get_floor_z_m(tsdf) == pytest.approx(-1.54, abs=0.05)
    assert np.count_nonzero(tsdf.occupancy_grid().cells == 0) > 300
