"""No cell is free on an unconfirmed floor, in a tilted world, or from another storey."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from reflect_depth_ros import TsdfMap
from reflect_depth_ros.faults import FaultCode, get_fault_code
from reflect_depth_ros.geometry.transforms import make_transform

from helpers.analytic_scenes import (
    CAMERA,
    ROOM,
    Box,
    get_cells,
    integrate_scene,
    make_offset,
    make_pose,
    render_scene,
)

T_ODOM_WORLD = make_offset(z=-1.4)  # odometry that did not start on the floor
GROUND = Box((-9, -9, -1), (9, 9, 0))
ROBOT_POSE = make_pose(0, 0, 0.4, 0, 5)


def get_warning_code(tsdf):
    return get_fault_code(tsdf.stats().warning)


def count_free_cells(tsdf):
    grid = tsdf.occupancy_grid()
    return 0 if grid is None else np.count_nonzero(grid.cells == 0)


def fuse_poses(tsdf, scene, poses, T_odom_world=T_ODOM_WORLD, start_s=0.0, **options):
    for index, T_world_cam in enumerate(poses):
        stamp_ns = round((start_s + 0.5 * index) * 1e9)
        integrate_scene(
            tsdf, scene, T_world_cam, T_odom_world @ T_world_cam, stamp_ns=stamp_ns, **options
        )


@pytest.mark.parametrize("seed", range(8))
def test_furniture_top_is_never_free(seed):
    generator, tsdf = np.random.default_rng(seed), TsdfMap()
    length_m, width_m, top_m = generator.uniform([0.8, 0.6, 0.4], [2.0, 1.0, 0.9])
    table = Box((0, -width_m, 0), (length_m, width_m, top_m))
    scene = [GROUND, table, Box((length_m, -9, 0), (9, 9, 3))]
    for index in range(8):
        x_m, y_m, z_m, yaw_deg = generator.uniform([-0.1, -0.2, 1.3, -15], [0.3, 0.2, 1.5, 15])
        T_world_cam = make_pose(x_m, y_m, z_m, yaw_deg, 40)
        fuse_poses(tsdf, scene, [T_world_cam], start_s=index)
        if (grid := tsdf.occupancy_grid()) is not None:
            assert (get_cells(grid, (0.1, 0.1 - width_m), (length_m, width_m - 0.1)) != 0).all()


def test_unconfirmed_floor_is_reported_and_never_free_even_after_reload(tmp_path):
    tsdf, T_world_cam = TsdfMap(), make_pose(0, 0, 1.3, 0, 50)
    scene = [Box((0, -1, 0), (1.2, 1, 0.75)), Box((1.2, -9, 0), (9, 9, 3))]
    fuse_poses(tsdf, scene, [T_world_cam] * 3)
    obstacles = tsdf.obstacles(
        render_scene(scene, T_world_cam)[0], CAMERA, T_ODOM_WORLD @ T_world_cam
    )
    assert tsdf.floor_z_m == pytest.approx(0.75 - 1.4, abs=0.02) and not tsdf.floor_confirmed
    assert get_warning_code(tsdf) == FaultCode.FLOOR_UNCONFIRMED
    assert len(obstacles.floor_m) == 0 and len(obstacles.unsure_m) > 1000
    tsdf.save(tmp_path / "map.tsdf")
    assert count_free_cells(tsdf) == count_free_cells(TsdfMap.load(tmp_path / "map.tsdf")) == 0


def test_driving_on_a_narrow_floor_confirms_it_for_earlier_submaps_too():
    tsdf, corridor = TsdfMap(submap_length_m=0.5), Box((-2, -0.5, 0), (9, 0.5, 2.4))
    tsdf.localise(np.eye(4))
    poses = [make_pose(x_m, 0, 0.3, 0, 10) for x_m in np.arange(0, 2.2, 0.15)]
    fuse_poses(tsdf, [corridor], poses[:4])
    assert count_free_cells(tsdf) == 0
    fuse_poses(tsdf, [corridor], poses[4:], start_s=2)
    assert get_warning_code(tsdf) is None
    assert (get_cells(tsdf.occupancy_grid(), (0.7, -0.2), (3, 0.2)) == 0).all()


@pytest.mark.parametrize("roll_deg", [90, 180])
def test_rolled_depth_camera_gives_free_cells(roll_deg):
    tsdf = TsdfMap()
    poses = [make_pose(0, 0, 1.1, yaw_deg, 25, roll_deg) for yaw_deg in range(0, 240, 30)]
    fuse_poses(tsdf, [ROOM], poses)
    assert get_warning_code(tsdf) is None and count_free_cells(tsdf) > 2000


@pytest.mark.parametrize("floor_z_m", [None, 0.0])
def test_north_east_down_world_is_reported_and_hides_no_obstacle(floor_z_m):
    T_odom_world = make_transform(Rotation.from_euler("x", np.pi).as_matrix(), np.zeros(3))
    tsdf, poses = TsdfMap(), [make_pose(-1.5, 0, 1.1, yaw_deg) for yaw_deg in (0, 10, -10)]
    fuse_poses(tsdf, [ROOM], poses, T_odom_world, floor_z_m=floor_z_m)
    assert get_warning_code(tsdf) == FaultCode.WORLD_NOT_UPRIGHT
    assert count_free_cells(tsdf) == 0
    obstacles = tsdf.obstacles(render_scene([ROOM], poses[0])[0], CAMERA, T_odom_world @ poses[0])
    assert len(obstacles.marks_m) > 1000 and len(obstacles.floor_m) == 0


def simulate_elevator_ride(scene_before, scene_after, is_localised=False, has_door_depth=True):
    """Map a scene behind and ahead, wait 3 s at a closed door, and observe the second scene."""
    tsdf, T_odom_world = TsdfMap(floor_z_m=0.0), np.eye(4)
    if is_localised:
        tsdf.localise(np.eye(4))
    fuse_poses(tsdf, scene_before, [make_pose(0, 0, 0.4, 180, 5), ROBOT_POSE], T_odom_world)
    if has_door_depth:
        door = Box((0.6, -2, 0), (0.7, 2, 2.4))
        fuse_poses(tsdf, [*scene_before, door], [ROBOT_POSE] * 6, T_odom_world, start_s=1)
    fuse_poses(tsdf, scene_after, [ROBOT_POSE] * 5, T_odom_world, start_s=4)
    if is_localised:
        tsdf.localise(make_offset(0.01))
    return tsdf


@pytest.mark.parametrize(
    ("wall_x_m", "is_localised", "has_door_depth"),
    [(4.5, False, True), (2.0, True, True), (4.5, True, False)],
)
def test_previous_storey_is_removed_from_grid(wall_x_m, is_localised, has_door_depth):
    upper_storey = [Box((-1, -2.5, 0), (wall_x_m, 2.5, 2.4))]
    tsdf = simulate_elevator_ride([ROOM], upper_storey, is_localised, has_door_depth)
    grid = tsdf.occupancy_grid()
    assert get_warning_code(tsdf) == FaultCode.MAP_SCENE_CHANGED
    assert (get_cells(grid, (-1.6, -0.3), (-1.0, 0.3)) == -1).all()
    assert (get_cells(grid, (1.0, -0.3), (1.7, 0.3)) == 0).all()
    assert tsdf.localised == is_localised and tsdf.mesh().vertices_m[:, 0].min() < -1.9


def test_door_and_passing_people_keep_the_map():
    before, after = (Box((2.0, y_m, 0), (2.3, y_m + 0.5, 1.8)) for y_m in (-0.8, 0.2))
    tsdf = simulate_elevator_ride([ROOM, before], [ROOM, after])
    assert get_warning_code(tsdf) is None
    assert (get_cells(tsdf.occupancy_grid(), (-1.6, -0.3), (-1.0, 0.3)) == 0).all()
