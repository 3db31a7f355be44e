"""Corrections, odometry resets and several cameras."""

import numpy as np
import pytest

from reflect_depth_ros import TsdfMap
from reflect_depth_ros.geometry.transforms import invert_transform

from helpers.analytic_scenes import (
    CAMERA,
    ROOM,
    Box,
    compute_area_m2,
    compute_surface_distance_m,
    drive_loop,
    get_cells,
    integrate_scene,
    is_in_box,
    make_offset,
    make_pose,
    scan_room,
)

HALL = Box((-2.01, -1.01, 0), (40.01, 1.01, 2.21))


def drive_along_x(tsdf, positions_m, scene=(HALL,), T_odom_world=None, T_map_odom=None, start_s=0):
    for frame, x in enumerate(positions_m):
        T = make_pose(x, 0, 0.8, 0, 10)
        if T_map_odom is not None:
            tsdf.localise(T_map_odom)
        T_odom_cam = T if T_odom_world is None else T_odom_world @ T
        integrate_scene(tsdf, scene, T, T_odom_cam, stamp_ns=(10 * start_s + frame) * 10**8)


def test_loop_closure_merges_a_duplicated_wall():
    tsdf = TsdfMap(voxel_size_m=0.05)
    before_m, after_m = drive_loop(tsdf, drift_m=0.3, step_m=0.25)
    assert np.ptp(before_m[:, 1]) > 0.2
    assert len(after_m) > 1000
    assert np.abs(after_m[:, 1]).max() < 0.075


def test_tracked_drift_neither_displaces_nor_doubles_a_wall():
    tsdf, crate = TsdfMap(floor_z_m=0.0), Box((2.51, 0.4, 0), (2.9, 1.0, 0.9))
    for frame, x_m in enumerate(np.arange(0, 7, 0.2)):
        T_map_cam = make_pose(x_m, 0, 0.8, 0, 10)
        T_odom_cam = make_pose(1.05 * x_m, 0.005 * x_m**2, 0.8, 0.6 * x_m, 10)
        tsdf.localise(T_map_cam @ invert_transform(T_odom_cam))
        integrate_scene(tsdf, [HALL, crate], T_map_cam, T_odom_cam, stamp_ns=frame * 10**8)
    errors_m = compute_surface_distance_m([HALL, crate], tsdf.mesh().vertices_m)
    assert tsdf.stats().submaps == 2 and np.percentile(errors_m, 99) < 0.03
    assert (get_cells(tsdf.occupancy_grid(), (1.5, -0.8), (9, 0.2)) == 0).all()


def test_submaps_leave_no_gaps_and_little_overlap():
    meshes = []
    for T_map_odom in (None, np.eye(4)):
        tsdf = TsdfMap()
        drive_along_x(tsdf, np.arange(0, 12, 0.3), T_map_odom=T_map_odom)
        meshes.append(tsdf.mesh())
    assert tsdf.stats().submaps == 3
    assert 0.995 < compute_area_m2(meshes[1]) / compute_area_m2(meshes[0]) < 1.06
    for x in (3.5, 6.0, 9.0):
        assert (tsdf.raycast(CAMERA, make_pose(x, -0.5, 0.8, 90)).depth_m[20:100] > 0).mean() > 0.99
    assert (get_cells(tsdf.occupancy_grid(), (2, -0.8), (14, 0.8)) == 0).all()


@pytest.mark.parametrize("correction_m", [0.1, 6.0])
def test_correction_moves_current_submap_and_not_the_first(correction_m):
    tsdf = TsdfMap(voxel_size_m=0.05)
    drive_along_x(tsdf, np.arange(0, 17, 0.4), T_map_odom=np.eye(4))
    tsdf.localise(make_offset(y=correction_m))
    vertices_m = tsdf.mesh().vertices_m
    earlier_m = vertices_m[is_in_box(vertices_m, (0, -9, 0.5), (3, 9, 1))]
    current_m = vertices_m[is_in_box(vertices_m, (18, -9, 0.5), (19.5, 9, 1))]
    assert np.percentile(np.abs(np.abs(earlier_m[:, 1]) - 1.01), 99) < 0.02
    assert np.abs(np.abs(current_m[:, 1] - correction_m) - 1.01).max() < 0.02


@pytest.mark.parametrize("T_jump", [make_offset(0.3), make_offset(4, 1, 0, 70)])
def test_compensated_odometry_jump_moves_no_submap(T_jump):
    tsdf = TsdfMap()
    drive_along_x(tsdf, [0] * 3, [ROOM], T_map_odom=np.eye(4))
    area_before_m2 = compute_area_m2(tsdf.mesh())
    drive_along_x(tsdf, [0] * 3, [ROOM], T_jump, invert_transform(T_jump), start_s=0.3)
    assert tsdf.localised and tsdf.stats().odometry_resets == 1
    assert compute_surface_distance_m([ROOM], tsdf.mesh().vertices_m).max() < 0.03
    assert compute_area_m2(tsdf.mesh()) < 1.15 * area_before_m2


def test_kidnapping_does_not_move_the_previous_submap():
    tsdf, other_room = TsdfMap(), Box((18.01, -0.91, 0), (21.51, 0.91, 2))
    drive_along_x(tsdf, [0] * 3, [ROOM], T_map_odom=np.eye(4))
    drive_along_x(tsdf, [20] * 3, [other_room], make_offset(-20), make_offset(20), start_s=0.3)
    vertices_m = tsdf.mesh().vertices_m
    assert compute_surface_distance_m([ROOM, other_room], vertices_m).max() < 0.03
    assert np.count_nonzero(vertices_m[:, 0] < 5) > 3000


def test_wrong_initial_transform_is_corrected_for_the_whole_map():
    tsdf = TsdfMap()
    drive_along_x(tsdf, [0] * 3, [ROOM], T_map_odom=make_offset(5, 5, 0, 40))
    drive_along_x(tsdf, [0] * 3, [ROOM], T_map_odom=np.eye(4), start_s=0.3)
    assert compute_surface_distance_m([ROOM], tsdf.mesh().vertices_m).max() < 0.03


def test_queries_exclude_old_submaps_after_reset_until_relocalised():
    tsdf, earlier_floor_m = TsdfMap(), ((2.0, -0.5), (4.0, 0.5))
    drive_along_x(tsdf, np.arange(0, 9, 0.4), T_map_odom=np.eye(4))
    T_odom_world = make_offset(yaw_deg=90) @ make_offset(-9)
    drive_along_x(tsdf, [9] * 3, T_odom_world=T_odom_world, T_map_odom=np.eye(4), start_s=2.3)
    tsdf.localise(make_offset(0.02))
    assert not tsdf.localised  # the transform does not account for the reset yet
    assert (tsdf.stats().odometry_resets, tsdf.stats().unplaced_submaps) == (1, 2)
    assert (get_cells(tsdf.occupancy_grid(), (3.5, -0.5), (5, 0.5)) == -1).all()
    assert not tsdf.distance_field([4, 0, 0.8], 1).query([4, 0, 0.8]).observed
    assert not tsdf.raycast(CAMERA, make_pose(5, 0, 0.8)).depth_m.any()

    tsdf.localise(invert_transform(T_odom_world))
    assert tsdf.localised and tsdf.stats().unplaced_submaps == 0
    assert (get_cells(tsdf.occupancy_grid(), *earlier_floor_m) == 0).all()
    assert compute_surface_distance_m([HALL], tsdf.mesh().vertices_m).max() < 0.05


def test_revisits_erase_removed_object_and_keep_block_count_bounded():
    tsdf, person = TsdfMap(voxel_size_m=0.05), Box((1.5, -0.2, 0), (1.8, 0.2, 1.7))
    tsdf.localise(np.eye(4))
    scan_room(tsdf, [ROOM, person])
    block_counts = []
    for _ in range(6):
        vertices_m = scan_room(tsdf).mesh().vertices_m
        block_counts.append(tsdf.stats().blocks)
    assert not is_in_box(vertices_m, (1.3, -0.4, 0.1), (2.0, 0.4, 2)).any()
    assert max(block_counts[3:]) < 1.15 * max(block_counts[:3])


def test_odometry_reset_is_detected_in_unfused_frames():
    tsdf = TsdfMap()
    drive_along_x(tsdf, [0], [ROOM])
    for frame in range(1, 50):
        tsdf.track(make_pose(1.5 * (frame > 20), 0, 0.8, 0, 10), frame * 10**8)
    drive_along_x(tsdf, [0], [ROOM], make_offset(1.5), start_s=5)
    assert (tsdf.stats().submaps, tsdf.stats().odometry_resets) == (2, 1)


def test_two_cameras_share_one_map_and_one_reset():
    tsdf = TsdfMap()
    for frame in range(6):
        T_odom_world = make_offset(30 if frame > 3 else 0)
        for source, yaw_deg in (("front", 0), ("rear", 180)):
            T, is_late = make_pose(yaw_deg=yaw_deg), source == "rear"
            if is_late and frame == 4:  # taken before the T_jump, and arriving after it
                T_odom_world = make_offset()
            stamp_ns = frame * 10**8 - is_late * 5 * 10**7
            integrate_scene(tsdf, [ROOM], T, T_odom_world @ T, stamp_ns=stamp_ns, source=source)
    assert (tsdf.stats().submaps, tsdf.stats().odometry_resets) == (2, 1)
    x_m = tsdf.mesh().vertices_m[:, 0]
    for wall_m in (-2.01, 3.01, 27.99, 33.01):
        assert np.count_nonzero(np.abs(x_m - wall_m) < 0.01) > 1000
    assert not tsdf.raycast(CAMERA, make_pose(yaw_deg=180)).depth_m.any()
