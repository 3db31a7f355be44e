"""The grid from the ground layer: uncertain depth, the driven path, ramps and saved files."""

from dataclasses import dataclass

import numpy as np
import pytest

from reflect_depth_ros import TsdfMap
from reflect_depth_ros.geometry.region import Region
from reflect_depth_ros.geometry.transforms import invert_transform, transform_points

from helpers.analytic_scenes import CAMERA, Box, get_cells, make_offset, make_pose, render_scene

GROUND = Box((-9, -9, -1), (19, 9, 0))
T_BODY_CAM = make_pose(0.2, 0, 0.5, 0, 20)
CONFIDENCE = np.full((CAMERA.height, CAMERA.width), 0.95, np.float32)


def make_body_pose(x_m, z_m=0.0, slope_deg=0.0):
    return make_pose(x_m, 0, z_m, 0, -slope_deg) @ invert_transform(make_pose(z=0))


@dataclass(frozen=True)
class Ramp:
    """A slab 1.2 m wide and 3 m long, whose top rises from the floor at `start_m`."""

    start_m: float
    slope_deg: float
    color: tuple = (90, 90, 90)

    def intersect_rays(self, origin_m, rays):
        T_ramp_world = invert_transform(make_body_pose(self.start_m, 0, self.slope_deg))
        return Box((0, -0.6, -2), (3, 0.6, 0)).intersect_rays(
            transform_points(T_ramp_world, origin_m), np.tensordot(T_ramp_world[:3, :3], rays, 1)
        )


class Robot:
    def __init__(self, **settings):
        self.map, self._stamp_ns = TsdfMap(**settings), 0

    def observe_scene(self, scene, T_world_body, T_odom_body=None):
        """Fuse one frame as predicted depth, and return its obstacle marks in `odom`."""
        T_odom_body = T_world_body if T_odom_body is None else T_odom_body
        depth_m = render_scene(scene, T_world_body @ T_BODY_CAM)[0]
        T_odom_cam, self._stamp_ns = T_odom_body @ T_BODY_CAM, self._stamp_ns + 10**8
        self.map.track(T_odom_cam, self._stamp_ns, "", T_odom_body[2, 3], T_BODY_CAM)
        marks_m = self.map.obstacles(depth_m, CAMERA, T_odom_cam, CONFIDENCE).marks_m
        self.map.integrate(depth_m, CAMERA, T_odom_cam, None, CONFIDENCE, self._stamp_ns)
        return transform_points(T_odom_cam, marks_m)

    def drive_along_x(self, scene, start_m, end_m):
        for x_m in np.arange(start_m, end_m, 0.1):
            marks_m = self.observe_scene(scene, make_body_pose(x_m))
        return marks_m

    def get_cells(self, low_m, high_m):
        return get_cells(self.map.occupancy_grid(), low_m, high_m)


def test_near_views_open_a_door_that_far_views_closed_and_keep_a_table_top():
    robot, wall = Robot(), Box((3.5, -2, 0), (3.6, 2, 2))
    frame = [Box((3.5, -2, 0), (3.6, -0.4, 2)), Box((3.5, 0.4, 0), (3.6, 2, 2))]
    table = Box((2.6, 0.5, 0.62), (3.2, 1.0, 0.7))
    robot.drive_along_x([GROUND, wall, table], 0, 1.0)
    assert (robot.get_cells((3.48, -0.3), (3.53, 0.3)) == 100).mean() > 0.6
    robot.drive_along_x([GROUND, *frame, table, Box((7, -9, 0), (8, 9, 9))], 1.0, 2.4)
    assert (robot.get_cells((3.2, -0.3), (3.9, 0.3)) == 0).all()
    assert (robot.get_cells((3.49, -0.9), (3.52, -0.45)) == 100).all()
    assert (robot.get_cells((2.59, 0.55), (2.61, 0.95)) != 0).all()


def test_far_views_neither_move_nor_double_a_wall_that_was_measured_from_near():
    robot, scene = Robot(), [GROUND, Box((3.0, -2, 0), (3.1, 2, 2))]
    robot.drive_along_x(scene, 1.2, 1.8)
    for x_m in np.append(np.arange(1.7, 0, -0.2), [0.0] * 20):
        robot.observe_scene(scene, make_body_pose(x_m), make_body_pose(x_m - 0.2 * (x_m < 0.2)))
    assert (robot.get_cells((2.5, -0.3), (2.92, 0.3)) == 0).all()
    assert (robot.get_cells((2.99, -0.3), (3.0, 0.3)) == 100).all()


def test_driven_path_is_free_until_an_obstacle_is_observed_there():
    robot = Robot()
    robot.drive_along_x([GROUND], 0, 2)
    assert (robot.get_cells((0, -0.07), (0.6, 0.07)) == 0).all()
    assert (robot.get_cells((0, 0.15), (0.5, 0.3)) == -1).all()
    scene = [GROUND, Box((0, -0.3, 0), (0.4, 0.3, 0.4))]
    for yaw_deg in [*range(0, 180, 30), *[180] * 10]:
        robot.observe_scene(scene, make_offset(2, 0, 0, yaw_deg))
    assert (robot.get_cells((0.39, -0.07), (0.41, 0.07)) == 100).all()


@pytest.mark.parametrize("T_body_cam", [None, np.eye(4), make_pose(z=-0.5)])
def test_path_of_a_camera_that_may_be_carried_is_not_free(T_body_cam):
    tsdf = TsdfMap()
    for index in range(5):
        T_odom_cam = make_pose(0.1 * index, 0, 0.2)
        tsdf.track(T_odom_cam, index * 10**8, "", 0.0, T_body_cam)
        tsdf.integrate(render_scene([GROUND], T_odom_cam)[0], CAMERA, T_odom_cam)
    assert (get_cells(tsdf.occupancy_grid(), (0, -0.1), (0.25, 0.1)) == -1).all()


@pytest.mark.parametrize(
    ("slope_deg", "max_slope_deg", "is_free"),
    [(7, 8, True), (12, 8, False), (17, 20, True), (7, 0, False)],
)
def test_ramp_is_free_up_to_max_slope_and_an_obstacle_on_it_is_not(
    slope_deg, max_slope_deg, is_free
):
    robot, top_m = Robot(max_slope_deg=max_slope_deg), np.tan(np.radians(slope_deg)) + 0.15
    scene = [GROUND, Ramp(2.0, slope_deg), Box((3.0, 0.3, 0), (3.1, 0.5, top_m))]
    marks_m = robot.drive_along_x(scene, 0, 1.4)
    lane = robot.get_cells((2.0, -0.3), (3.1, 0.1))
    assert (lane == 0).all() if is_free else (lane == 100).any()
    assert ((np.abs(marks_m[:, 1]) < 0.2) & (marks_m[:, 0] < 3.1)).any() != is_free
    assert (robot.get_cells((2.99, 0.33), (3.01, 0.47)) == 100).all()


@pytest.mark.parametrize("is_planar", [False, True])
def test_robot_on_a_ramp_has_free_cells_ahead_and_none_beyond_its_edges(is_planar):
    robot, slope_rad = Robot(), np.radians(7)
    for along_m in np.arange(0.9, 1.5, 0.1):
        T_world_body = make_body_pose(along_m * np.cos(slope_rad), along_m * np.sin(slope_rad), 7)
        T_odom_body = make_body_pose(along_m) if is_planar else None
        robot.observe_scene([GROUND, Ramp(0.0, 7)], T_world_body, T_odom_body)
    assert (robot.get_cells((1.8, -0.3), (2.8, 0.3)) == 0).all()
    assert (robot.get_cells((2.2, 0.66), (2.8, 1.0)) != 0).all()


@pytest.mark.parametrize("seed", range(8))
def test_steps_and_stairs_are_never_free_at_any_max_slope(seed):
    generator, robot = np.random.default_rng(seed), Robot(max_slope_deg=25)
    rise_m, edge_m = generator.uniform(0.1, 0.2) * (-1) ** seed, generator.uniform(1.8, 2.4)
    run_m = 9 if seed < 4 else generator.uniform(0.25, 0.35)
    steps = [
        Box((edge_m + run_m * i, -9, -9), (edge_m + run_m * (i + 1), 9, rise_m * (i + 1)))
        for i in range(8)
    ]
    robot.drive_along_x([Box((-9, -9, -9), (edge_m, 9, 0)), *steps], 0, 1.1)
    assert (robot.get_cells((edge_m + 0.04, -3), (8, 3)) != 0).all()
    assert (robot.get_cells((1.0, -0.2), (edge_m - 0.15, 0.2)) == 0).all()


def test_drop_off_and_driven_path_are_saved_and_can_be_cleared(tmp_path):
    robot = Robot()
    robot.drive_along_x([Box((-9, -9, -9), (2, 9, 0)), Box((2, -9, -9), (9, 9, -0.3))], 0, 1)
    robot.map.save(tmp_path / "map.tsdf")
    expected = robot.get_cells((0, -1), (3, 1))
    robot.map = TsdfMap.load(tmp_path / "map.tsdf")
    assert (robot.get_cells((0, -1), (3, 1)) == expected).mean() > 0.999
    assert (robot.get_cells((2.04, -0.3), (2.5, 0.3)) == 100).all()
    other_band = TsdfMap.load(tmp_path / "map.tsdf", obstacle_min_height_m=0.4).occupancy_grid()
    assert (other_band.cells == 0).any() and not (other_band.cells == 100).any()
    robot.map.localise(make_offset(1, 0, 0, 180))
    T_odom_cam = T_BODY_CAM
    robot.map.track(T_odom_cam, 0, "", 0.0)
    obstacles = robot.map.obstacles(render_scene([GROUND], T_odom_cam)[0], CAMERA, T_odom_cam)
    fence_m = transform_points(T_odom_cam, obstacles.drop_offs_m)
    assert fence_m[:, 0].max() == pytest.approx(-1, abs=0.05)
    robot.map.clear_region(Region.from_circle(np.array([1.0, 0]), 1.6))
    assert (robot.get_cells((0, -0.3), (2.5, 0.3)) == -1).all()
