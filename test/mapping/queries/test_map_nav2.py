"""Nav2's response to the obstacle topics and the grid, with the values in config/nav2.yaml."""

import numpy as np
import pytest

from reflect_depth_ros import Camera, TsdfMap
from reflect_depth_ros.config import MapConfig
from reflect_depth_ros.geometry import DepthFrame
from reflect_depth_ros.geometry.transforms import transform_points
from reflect_depth_ros.mapping import GridPadder, OccupancyGrid
from reflect_depth_ros.messages.builder import BAG_BUILDER
from reflect_depth_ros.outputs.topics import create_depth_factories, create_obstacle_factories

from helpers.analytic_scenes import CAMERA, ROOM, Box, make_offset, make_pose, render_scene
from helpers.costmap_model import NAV2_PARAMETERS, RESOLUTION_M, VoxelLayerModel

NARROW_CAMERA = Camera.from_fov(160, 120, 62.6)  # 49 degrees vertically
EDGE_X_M = 0.01
FAR_WALL = Box((2.5, -9, -9), (3, 9, 9))
STAIRWELL = [Box((-9, -9, -9), (EDGE_X_M, 9, 0)), Box((0, -9, -9), (9, 9, -0.5)), FAR_WALL]
LEVEL_FLOOR = [Box((-9, -9, -9), (9, 9, 0)), FAR_WALL]


def build_clouds(tsdf, scene, T_world_cam, T_odom_cam=None):
    """Return the points of each published obstacle topic, in the scene's frame."""
    T_odom_cam = T_world_cam if T_odom_cam is None else T_odom_cam
    depth_m = render_scene(scene, T_world_cam, NARROW_CAMERA)[0]
    depth = DepthFrame(0, "camera", NARROW_CAMERA, T_odom_cam, depth_m)
    builders = create_obstacle_factories(
        BAG_BUILDER, depth, tsdf.obstacles(depth_m, NARROW_CAMERA, T_odom_cam)
    )
    clouds = {name: build().data.view("<f4").reshape(-1, 3) for name, build in builders.items()}
    return {f"/{name}": transform_points(T_world_cam, cloud) for name, cloud in clouds.items()}


def update_costmap(costmap, tsdf, scene, T_world_cam):
    """Return the x of the nearest lethal cell's near side, in a 0.3 m lane along the x axis."""
    costmap.apply_clouds(build_clouds(tsdf, scene, T_world_cam), T_world_cam[:3, 3])
    cells_m = costmap.get_lethal_cells_m()
    lanes_y_m = np.arange(-0.125, 0.13, RESOLUTION_M)
    nearest_m = [cells_m[np.isclose(cells_m[:, 1], y_m), 0].min(initial=99) for y_m in lanes_y_m]
    return max(nearest_m) - RESOLUTION_M / 2


@pytest.mark.parametrize("height_m", [0.2, 0.3, 0.5, 1.0])
def test_drop_off_stays_lethal_through_approach_recovery_and_retreat(height_m):
    tsdf, costmap = TsdfMap(floor_z_m=0.0), VoxelLayerModel("global_costmap")
    for x_m in np.arange(-2.6, -0.1, 0.1):
        lethal_x_m = update_costmap(costmap, tsdf, STAIRWELL, make_pose(x_m, 0, height_m))
        if x_m > -1.55:
            assert lethal_x_m == pytest.approx(EDGE_X_M, abs=RESOLUTION_M)
    costmap.clear_marks()
    retreat = [make_pose(x_m, 0, height_m) for x_m in (-0.6, -1.5, -2.5, -3.1, -3.4, -4.0)]
    for T_world_cam in [make_pose(-0.2, 0, height_m, yaw_deg) for yaw_deg in (180, 60)] + retreat:
        lethal_x_m = update_costmap(costmap, tsdf, STAIRWELL, T_world_cam)
        assert lethal_x_m == pytest.approx(EDGE_X_M, abs=RESOLUTION_M)


def test_costmap_model_erases_a_fence_that_is_not_remembered():
    costmap = VoxelLayerModel("local_costmap")
    for x_m in np.arange(-1.3, -0.15, 0.05):
        lethal_x_m = update_costmap(
            costmap, TsdfMap(floor_z_m=0.0), STAIRWELL, make_pose(x_m, 0, 0.5)
        )
    assert lethal_x_m == pytest.approx(0.85, abs=0.11)  # as with Nav2's own VoxelGrid class


@pytest.mark.parametrize("height_m", [0.2, 0.5, 1.0])
def test_false_drop_off_leaves_the_costmap_once_floor_is_seen(height_m):
    tsdf, costmap = TsdfMap(floor_z_m=0.0), VoxelLayerModel("local_costmap")
    reflection = [STAIRWELL[0], Box((0.5, -9, -9), (9, 9, 0)), STAIRWELL[1], FAR_WALL]
    T_world_cam = make_pose(-1.0, 0, height_m, 0, 25 * height_m)
    for _ in range(6):
        assert update_costmap(costmap, tsdf, reflection, T_world_cam) < 0.1
    for _ in range(5):
        lethal_x_m = update_costmap(costmap, tsdf, LEVEL_FLOOR, T_world_cam)
    assert lethal_x_m > 2.3


def test_floor_that_is_slightly_too_high_is_not_lethal():
    scene = [*LEVEL_FLOOR, Box((0, -9, 0), (9, 9, 0.07))]  # under map.obstacle_min_height_m
    tsdf, costmap = TsdfMap(floor_z_m=0.0), VoxelLayerModel("local_costmap")
    assert update_costmap(costmap, tsdf, scene, make_pose(-0.4, 0, 0.3)) > 2.3


def test_unconfident_floor_does_not_remove_a_drop_off():
    tsdf, T_odom_cam = TsdfMap(floor_z_m=0.0), make_pose(-1, 0, 0.3)
    expected_count = len(build_clouds(tsdf, STAIRWELL, T_odom_cam)["/obstacles/drop_offs"])
    depth_m = render_scene(LEVEL_FLOOR, T_odom_cam)[0]
    obstacles = tsdf.obstacles(depth_m, CAMERA, T_odom_cam, np.full_like(depth_m, 0.4))
    assert len(obstacles.drop_offs_m) == expected_count > 100


def test_drop_offs_follow_an_odometry_reset_and_never_clear():
    tsdf, T_world_cam = TsdfMap(floor_z_m=0.0), make_pose(-1, 0, 0.3)
    build_clouds(tsdf, STAIRWELL, T_world_cam)
    T_world_cam, T_odom_world = make_pose(-1, 0, 0.3, 180), make_offset(20, 5, 0, 70)
    tsdf.track(T_world_cam, 0)
    tsdf.track(T_odom_world @ T_world_cam, 10**8)
    clouds = build_clouds(tsdf, STAIRWELL, T_world_cam, T_odom_world @ T_world_cam)
    assert clouds["/obstacles/drop_offs"][:, 0].min() == pytest.approx(EDGE_X_M, abs=0.04)
    assert clouds["/obstacles"][:, 0].max() > EDGE_X_M
    assert clouds["/obstacles/confident"][:, 0].max() < -1
    tsdf.reset()
    assert len(build_clouds(tsdf, STAIRWELL, T_world_cam)["/obstacles/drop_offs"]) == 0


def test_too_close_pixels_mark_and_never_clear():
    T_odom_cam = make_pose(z=0.3)
    depth_m, too_close = render_scene([ROOM], T_odom_cam)[0], np.zeros((120, 160), bool)
    too_close[40:70, 60:100], depth_m[40:70, 60:100] = True, 0
    obstacles = TsdfMap(floor_z_m=0.0).obstacles(depth_m, CAMERA, T_odom_cam, too_close=too_close)
    assert len(obstacles.unsure_m) == 15 * 20 and obstacles.unsure_m[:, 2].max() <= 0.5
    clearing_m = np.concatenate([obstacles.marks_m, obstacles.floor_m, obstacles.beyond_m])
    columns, rows = np.rint(CAMERA.project_points(clearing_m)).astype(int).T
    assert not too_close[rows, columns].any()
    depth = DepthFrame(0, "camera", CAMERA, T_odom_cam, depth_m, too_close=too_close)
    image = create_depth_factories(BAG_BUILDER, depth)["image"]()
    np.testing.assert_array_equal(np.isneginf(image.data.view("<f4")), too_close.ravel())


def test_collision_monitor_has_timeout_and_detects_fence_but_not_floor():
    monitor = NAV2_PARAMETERS["collision_monitor"]["ros__parameters"]
    (source,) = (monitor[name] for name in monitor["observation_sources"])
    assert source["enabled"] and 0 < source["source_timeout"] <= 0.5
    assert source["min_height"] > MapConfig().obstacle_min_height_m
    points_m = build_clouds(TsdfMap(floor_z_m=0.0), STAIRWELL, make_pose(-1, 0, 0.3))[
        source["topic"]
    ]
    in_band = (points_m[:, 2] >= source["min_height"]) & (points_m[:, 2] <= source["max_height"])
    assert points_m[in_band, 0].min() == pytest.approx(EDGE_X_M, abs=0.04)


@pytest.mark.parametrize("costmap_name", ["local_costmap", "global_costmap"])
def test_layer_height_limit_is_explicit_and_both_costmaps_agree(costmap_name):
    layer = NAV2_PARAMETERS[costmap_name][costmap_name]["ros__parameters"]["camera_layer"]
    assert layer["min_obstacle_height"] == layer["origin_z"]
    local = NAV2_PARAMETERS["local_costmap"]["local_costmap"]["ros__parameters"]["camera_layer"]
    assert layer == local


def test_padded_grid_keeps_its_extent_and_every_cell_position():
    generator, padder, extents = np.random.default_rng(0), GridPadder(), set()
    assert padder.pad_grid(None) is None
    for second in range(60):  # 0.5 m of exploration each
        origin_cells = np.array([-12 * second, 0]) + generator.integers(-30, 30, 2)
        cells = generator.choice(np.int8([0, 100]), (100, 100 + 12 * second))
        grid = OccupancyGrid(cells, 0.04, np.append((origin_cells - 0.5) * 0.04, 0.1))
        padded = padder.pad_grid(grid)
        extents.add((padded.cells.shape, *padded.origin_m))
        rows, columns = np.nonzero(padded.cells >= 0)
        corner_m = padded.origin_m + 0.04 * np.array([columns[0], rows[0], 0])
        np.testing.assert_allclose(corner_m, grid.origin_m, atol=1e-9)
        np.testing.assert_array_equal(padded.cells[rows, columns], cells.ravel())
    assert len(extents) <= 4
    emptied = padder.pad_grid(None)
    assert (emptied.cells == -1).all() and (emptied.cells.shape, *emptied.origin_m) in extents
