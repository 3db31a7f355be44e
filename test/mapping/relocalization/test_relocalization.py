"""`TsdfMap` continues a map after a restart or a replay, and while it is being saved."""

import json
import zipfile

import numpy as np
import pytest

from reflect_depth_ros import InputError, TsdfMap

from helpers.analytic_scenes import (
    CAMERA,
    ROOM,
    Box,
    compute_surface_distance_m,
    get_cells,
    integrate_scene,
    make_offset,
    make_pose,
    render_scene,
)

REAR_AREA_M = (-1.8, -1), (-1.2, 1)
CUPBOARD = Box((2.0, -1.5, 0), (2.5, 0.2, 2.0))
SCENE = [ROOM, CUPBOARD]


def drive_lap(tsdf, T_odom_world=np.eye(4)):  # noqa: B008
    """Look backwards, rotate to face forwards and drive 1.5 m, in four seconds."""
    path = [make_pose(0, 0, 1.1, yaw_deg, 30) for yaw_deg in (180, 120, 60)]
    for step, T in enumerate(path + [make_pose(x, 0, 1.1, 0, 15) for x in (0, 0.5, 1, 1.5)]):
        integrate_scene(tsdf, SCENE, T, T_odom_world @ T, stamp_ns=step * 6 * 10**8)
    return tsdf


def is_rear_area_free(tsdf):
    grid = tsdf.occupancy_grid()
    return grid is not None and (get_cells(grid, *REAR_AREA_M) == 0).mean() > 0.9


@pytest.fixture(scope="module")
def saved_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("maps") / "map.tsdf"
    drive_lap(TsdfMap()).save(path)
    return path


def test_loaded_map_continues_in_unchanged_odometry(saved_path):
    tsdf = TsdfMap.load(saved_path)
    integrate_scene(tsdf, SCENE, make_pose(1.2, 0.3, 1.1, 10, 15))
    assert not tsdf.localised and tsdf.stats().submaps == 1 and is_rear_area_free(tsdf)
    tsdf.localise(make_offset(10))  # moves the loaded and the new voxels together
    assert tsdf.mesh().vertices_m[:, 0].min() == pytest.approx(7.99, abs=0.03)


def test_map_restored_at_origin_continues_if_odometry_has_travelled(saved_path):
    tsdf = drive_lap(TsdfMap())
    tsdf.restore(saved_path)
    integrate_scene(tsdf, SCENE, make_pose(0, 0, 1.1, 0, 15))
    assert tsdf.stats().submaps == 1 and is_rear_area_free(tsdf)


def test_loaded_map_is_merged_at_first_overlapping_view(saved_path):
    tsdf = TsdfMap.load(saved_path)
    integrate_scene(tsdf, [Box((8, -1, 0), (12, 1, 2))], make_pose(9, down_deg=20))
    assert not is_rear_area_free(tsdf)
    integrate_scene(tsdf, SCENE, make_pose(1.2, 0, 1.1, 0, 15))
    assert tsdf.stats().unplaced_submaps == 0 and is_rear_area_free(tsdf)


@pytest.mark.parametrize(
    ("T_world_cam", "T_odom_cam"),
    [
        (make_pose(0, 0, 1.1, 0, 15), make_pose(0, 0, 1.1, 0, 15)),  # same view, at the origin
        (make_pose(-1, 0, 1.1, 0, 15), make_pose(1.2, 0, 1.1, 0, 15)),
    ],
)
def test_restarted_odometry_gets_no_free_space_from_loaded_map(saved_path, T_world_cam, T_odom_cam):
    tsdf = TsdfMap.load(saved_path)
    for _ in range(8):
        integrate_scene(tsdf, SCENE, T_world_cam, T_odom_cam)
    assert (
        tsdf.stats().frames and tsdf.stats().unplaced_submaps == 1 and not is_rear_area_free(tsdf)
    )


def test_localiser_does_not_place_submaps_saved_in_odom(tmp_path):
    drive_lap(TsdfMap()).save(tmp_path / "map.tsdf", defines_map=False)
    for has_localiser in (False, True):
        tsdf = TsdfMap.load(tmp_path / "map.tsdf")
        if has_localiser:
            tsdf.localise(make_offset(0.1))
        integrate_scene(tsdf, SCENE, make_pose(1.2, 0.3, 1.1, 10, 15))
        assert is_rear_area_free(tsdf) != has_localiser


def test_looping_bag_reuses_its_submap_and_another_bag_does_not():
    tsdf = drive_lap(TsdfMap())
    block_count = tsdf.stats().blocks
    for _ in range(3):
        drive_lap(tsdf)
    assert tsdf.stats().submaps == 1 and tsdf.stats().blocks < 1.05 * block_count
    assert drive_lap(tsdf, make_offset(1, 0.7, yaw_deg=50)).stats().unplaced_submaps == 1


def replay_bag(tsdf, scale=1.0, T_odom_world=np.eye(4), drift_m=0.0):  # noqa: B008
    """Imitate predicted depth: two frames are unanchored, and the rest have an error of `scale`.

    Return the number of submaps, and of unplaced ones.
    """
    for step in range(12):
        T, stamp_ns = make_pose(0.1 * step + drift_m, 0, 1.1, 0, 15), step * 2 * 10**8
        if step < 2 or not scale:
            tsdf.track(T_odom_world @ T, stamp_ns)
        else:
            depth_m = render_scene(SCENE, T)[0] * scale
            tsdf.integrate(depth_m, CAMERA, T_odom_world @ T, stamp_ns=stamp_ns)
    return tsdf.stats().submaps, tsdf.stats().unplaced_submaps


def test_replay_is_detected_by_poses_despite_depth_errors(tmp_path):
    tsdf = TsdfMap()
    assert [replay_bag(tsdf, scale) for scale in (0, 1, 1.4, 0, 1)][1:] == [(1, 0)] * 4
    assert replay_bag(tsdf, 1, make_offset(1, 0.7, yaw_deg=50)) == (2, 1)
    assert replay_bag(tsdf)[1] == 1

    tsdf.save(tmp_path / "map.tsdf")
    loaded = TsdfMap.load(tmp_path / "map.tsdf")
    loaded.continue_run()
    np.testing.assert_array_equal(loaded.occupancy_grid().cells, tsdf.occupancy_grid().cells)

    # Neither the poses nor the depth match an earlier run.
    submap_count, unplaced_count = replay_bag(tsdf, 0.6, drift_m=1e-4)
    assert submap_count - unplaced_count == 1 and unplaced_count > 1


def test_repeated_stationary_pose_is_not_a_replay():
    tsdf = drive_lap(TsdfMap())
    for _ in range(2):
        tsdf.track(make_pose(0, 0, 1.1, 180, 30), 0)
    assert tsdf.stats().unplaced_submaps == 1


def test_map_saved_after_clock_reset_is_merged_despite_initial_mismatches(tmp_path):
    tsdf, T = drive_lap(TsdfMap()), make_pose(0, 0, 1.1, 0, 15)
    tsdf.track(T, 0)
    tsdf.save(tmp_path / "map.tsdf")
    tsdf.restore(tmp_path / "map.tsdf")
    for scale in [1.4] * 7 + [1.0] * 9:
        tsdf.integrate(render_scene(SCENE, T)[0] * scale, CAMERA, T)
    assert tsdf.stats().unplaced_submaps == 0 and is_rear_area_free(tsdf)


def test_looping_bag_is_relocalised_by_unchanged_transform():
    tsdf = TsdfMap()
    for x, stamp_s in (0, 1), (1.5, 5), (0, 1), (0.1, 2):
        tsdf.localise(make_offset(10))
        integrate_scene(tsdf, SCENE, make_pose(x), stamp_ns=stamp_s * 10**9)
    assert tsdf.localised and tsdf.stats().unplaced_submaps == 0


def test_fusion_during_save_loses_no_surface(tmp_path):
    tsdf, jobs = TsdfMap(submap_length_m=1), []
    tsdf.localise(np.eye(4))
    before = drive_lap(tsdf).mesh()

    def run_after_fusing_frame(job):
        if len(jobs) < 8:  # new submaps erase voxels of older ones
            integrate_scene(
                tsdf, SCENE, make_pose(0.2 * len(jobs), 0, 1.1, 180 - 25 * len(jobs), 30)
            )
        jobs.append(job)
        return job()

    tsdf.save(tmp_path / "map.tsdf", executor=run_after_fusing_frame)
    after_m = TsdfMap.load(tmp_path / "map.tsdf").mesh().vertices_m
    assert len(jobs) > 5 and np.quantile(compute_surface_distance_m(SCENE, after_m), 0.99) < 0.04
    saved_cells = set(map(tuple, np.round(after_m / 0.2).tolist()))
    expected_cells = set(map(tuple, np.round(before.vertices_m / 0.2).tolist()))
    assert len(expected_cells - saved_cells) < 0.01 * len(expected_cells)


def test_incrementally_prepared_grid_equals_direct_grid(saved_path):
    tsdf = TsdfMap.load(saved_path)
    assert 3 < [tsdf.prepare_grid(8) for _ in range(30)].index(True) < 29
    expected = TsdfMap.load(saved_path).occupancy_grid().cells
    np.testing.assert_array_equal(tsdf.occupancy_grid().cells, expected)


def test_file_with_more_pages_than_the_budget_can_index_is_rejected(saved_path, tmp_path):
    with (
        zipfile.ZipFile(saved_path) as source,
        zipfile.ZipFile(tmp_path / "big.tsdf", "w") as archive,
    ):
        manifest = json.loads(source.read("map.json"))
        manifest["submaps"][0]["pages"] = 10**9
        archive.writestr("map.json", json.dumps(manifest))
    with pytest.raises(InputError, match="memory_budget_bytes"):
        TsdfMap.load(tmp_path / "big.tsdf")


def test_maximum_min_weight_still_allows_free_cells():
    tsdf = TsdfMap(min_weight=6)
    for _ in range(20):
        integrate_scene(tsdf, [ROOM], make_pose(0, 0, 1.1, 180, 30))
    assert is_rear_area_free(tsdf)
    with pytest.raises(InputError, match="min_weight"):
        TsdfMap(min_weight=6.5)
