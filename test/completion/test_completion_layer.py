"""The semantic layer, with a network whose outputs are known."""

import time
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.ndimage import minimum_filter
from scipy.spatial import KDTree

from reflect_depth_ros import InputError, Pipeline
from reflect_depth_ros.completion.completer import NO_FLOOR, FrameSchedule
from reflect_depth_ros.completion.rate_limiter import RateLimiter
from reflect_depth_ros.completion.sample_file import Sample
from reflect_depth_ros.geometry.region import Region
from reflect_depth_ros.geometry.transforms import invert_transform, transform_points
from reflect_depth_ros.geometry.voxel_grid import GridSpec

from helpers.analytic_scenes import (
    CAMERA,
    ROOM,
    Box,
    is_in_box,
    make_offset,
    make_pose,
    render_scene,
)
from helpers.completion_model import (
    CHAIR,
    FLOOR,
    OBJECT,
    SCENE,
    SPEC,
    TABLE,
    CompletionHarness,
    as_set,
    find_voxel,
    render_classified_frame,
    write_completion_bundle,
)

VIEW = make_pose(0.05, 0.1, 1.1, yaw_deg=-7, down_deg=25)
TOP_M, BEHIND_M = [1.7, 0.03, 0.61], [2.2, 0.03, 0.23]


def test_measured_free_space_overrides_prediction(completion_bundle):
    harness = CompletionHarness(completion_bundle)
    voxels = harness.process_and_get_voxels(VIEW)
    top, behind = find_voxel(voxels, TOP_M), find_voxel(voxels, BEHIND_M)
    assert (voxels.labels[top], voxels.observed[top]) == (TABLE, True)
    assert (voxels.labels[behind], voxels.observed[behind]) == (OBJECT, False)
    assert voxels.confidence[top] > 0.9 and 0.5 < voxels.confidence[behind] < 0.95
    points_m = transform_points(invert_transform(VIEW), voxels.centers_m[~voxels.observed])
    u, v = np.rint(CAMERA.project_points(points_m)).astype(int).T
    in_image = (points_m[:, 2] > 0) & (u >= 0) & (u < 160) & (v >= 0) & (v < 120)
    nearest_m = minimum_filter(render_scene(SCENE, VIEW)[0], 5)[v[in_image], u[in_image]]
    assert in_image.sum() > 1000 and (points_m[in_image, 2] > 0.9 * nearest_m - 0.081).all()
    assert find_voxel(voxels, [0.1, -1.2, 1.0]) is None  # neither in view nor near a measurement

    # Observing the space behind the crate removes the predicted voxel, with no new prediction.
    harness.completer.rate_limiter = RateLimiter(1e-6, None)
    harness.completer.rate_limiter.try_acquire("camera", 0)
    for step in (1, 2, 3):
        harness.process_view(
            make_pose(0.05 + 0.7 * step, 0.1 + 0.4 * step, 1.1, -30 * step, 25 + 5 * step)
        )
    voxels = harness.completer.get_semantics()
    assert harness.completer.prediction_count == 1 and find_voxel(voxels, BEHIND_M) is None
    assert find_voxel(voxels, TOP_M) is not None
    assert (
        find_voxel(harness.pipeline.semantics(), BEHIND_M) is None
        and harness.completer.prediction_count == 2
    )


def test_predicted_empty_does_not_clear_measured_surface(completion_bundle):
    harness = CompletionHarness(completion_bundle)
    logits = np.zeros((12, *SPEC.shape), np.float32)
    logits[0], logits[CHAIR] = 6, 3
    harness.completer.model.predict_logits = lambda inputs: logits
    voxels = harness.process_and_get_voxels(VIEW)
    assert voxels.observed.all() and voxels.labels[find_voxel(voxels, TOP_M)] == CHAIR


def test_label_ignores_alternating_scores_and_follows_persistent_change(completion_bundle):
    harness, labels = CompletionHarness(completion_bundle), []
    for label in [TABLE] * 2 + [CHAIR, TABLE] * 4 + [CHAIR] * 4:
        logits = np.zeros((12, *SPEC.shape), np.float32)
        logits[label], logits[TABLE + CHAIR - label] = 6, 5
        harness.completer.model.predict_logits = lambda inputs, logits=logits: logits
        voxels = harness.process_and_get_voxels(VIEW)
        labels.append(voxels.labels[find_voxel(voxels, TOP_M)])
    assert labels[:10] == [TABLE] * 10 and labels[-1] == CHAIR


def test_voxels_of_removed_object_are_cleared(completion_bundle):
    harness = CompletionHarness(completion_bundle)
    assert find_voxel(harness.process_and_get_voxels(VIEW), TOP_M) is not None
    for _ in range(5):
        voxels = harness.process_and_get_voxels(VIEW, scene=(ROOM,))
    assert not is_in_box(voxels.centers_m, (1.3, -0.5, 0.3), (2.1, 0.5, 0.8)).any()


def test_cleared_region_loses_its_voxels_and_no_others(completion_bundle):
    harness = CompletionHarness(completion_bundle)
    before_m = harness.process_and_get_voxels(VIEW).centers_m
    harness.pipeline.clear_region(Region.from_polygon([(1.6, 0), (9, 0), (9, 9), (1.6, 9)]))
    is_inside = is_in_box(before_m, (1.6, 0, -9), (9, 9, 9))
    assert is_inside.sum() > 100
    np.testing.assert_array_equal(harness.pipeline.semantics().centers_m, before_m[~is_inside])


def test_completion_waits_for_floor_and_rejects_table_top(completion_bundle):
    harness, scene = (
        CompletionHarness(completion_bundle),
        (ROOM, Box((0.3, -1.2, 0), (2.4, 1.2, 0.75))),
    )
    T_odom_world = make_offset(z=-1.5)
    for down_deg in (50, 50, 50):
        view = make_pose(0.5, 0, 1.4, 0, down_deg)
        voxels = harness.process_and_get_voxels(view, T_odom_world @ view, None, scene=scene)
    assert harness.completer.fault == NO_FLOOR and not len(voxels.labels)
    for yaw_deg in (90, 180, 180, 180):
        view = make_pose(0.5, 0, 1.4, yaw_deg, 35)
        voxels = harness.process_and_get_voxels(view, T_odom_world @ view, None, scene=scene)
    assert harness.completer.fault is None
    assert voxels.labels[find_voxel(voxels, [-1.0, 0.03, -1.5])] == FLOOR


def test_layer_follows_pose_corrections_without_duplicate_voxels(completion_bundle):
    harness = CompletionHarness(completion_bundle, {"submap_length_m": 0.5})
    before = harness.process_and_get_voxels(VIEW)
    T_map_odom = make_offset(10, -4, 0.2, yaw_deg=33)
    harness.pipeline.map.localise(T_map_odom)
    moved = harness.pipeline.semantics()
    np.testing.assert_allclose(moved.centers_m, transform_points(T_map_odom, before.centers_m))

    # New submaps, on drifting odometry that the localiser corrects.
    for step in range(1, 7):
        T_world_cam, drift = (
            make_offset(y=0.3 * (step % 2)) @ VIEW,
            make_offset(0.004 * step, yaw_deg=0.1 * step),
        )
        voxels = harness.process_and_get_voxels(
            T_world_cam,
            drift @ T_world_cam,
            0.0,
            T_map_odom @ invert_transform(drift),
            crate=TABLE if step < 6 else CHAIR,
        )
    assert max(harness.pipeline.map.submaps.by_id) > 2
    voxels = replace(
        voxels, centers_m=transform_points(invert_transform(T_map_odom), voxels.centers_m)
    )
    assert voxels.labels[find_voxel(voxels, TOP_M)] == TABLE  # the earlier votes were adopted
    assert not KDTree(voxels.centers_m).query_pairs(0.04)


def test_floor_change_keeps_votes_and_odometry_reset_hides_voxels(completion_bundle):
    harness = CompletionHarness(completion_bundle)
    for _ in range(3):
        harness.process_and_get_voxels(VIEW)
    voxels = harness.process_and_get_voxels(VIEW, floor_z_m=0.035, crate=CHAIR)
    assert not KDTree(voxels.centers_m).query_pairs(0.07)
    assert np.isclose(voxels.centers_m[:, 2].min(), 0.025)
    assert voxels.labels[find_voxel(voxels, [1.41, 0.03, 0.35])] == TABLE
    harness.pipeline.map.restart_odometry()
    assert not len(harness.pipeline.semantics().labels)


def test_memory_budget_is_respected_without_data_loss(completion_bundle):
    corridor = (Box((-1, -0.81, 0), (40, 0.81, 2.0)),)
    small, large = (
        CompletionHarness(completion_bundle, memory_budget_bytes=2**23),
        CompletionHarness(completion_bundle),
    )
    for x_m in (*range(0, 32, 2), 30):
        voxels, expected = (
            harness.process_and_get_voxels(make_pose(x_m, 0, 0.8, 0, 15), scene=corridor)
            for harness in (small, large)
        )
    assert small.completer.memory_bytes <= 2**23 < large.completer.memory_bytes
    np.testing.assert_array_equal(voxels.centers_m, expected.centers_m)
    np.testing.assert_array_equal(voxels.labels, expected.labels)
    assert voxels.centers_m[:, 0].min() < 1
    assert 23 < small.completer.get_semantics(range_m=5).centers_m[:, 0].min() < 25


def test_layer_is_saved_loaded_and_reset_with_map(completion_bundle, tmp_path):
    harness, other, path = (
        CompletionHarness(completion_bundle),
        CompletionHarness(completion_bundle),
        tmp_path / "map.tsdf",
    )
    for _ in range(3):
        saved = harness.process_and_get_voxels(VIEW)
    harness.pipeline.save_map(path)
    harness.pipeline.reset_map()
    assert not len(harness.pipeline.semantics().labels)
    other.process_and_get_voxels(make_pose(yaw_deg=180, down_deg=20))
    assert other.pipeline.load_map(path) is None
    assert as_set(other.pipeline.semantics()) == as_set(saved)
    assert as_set(other.completer.get_semantics(range_m=10)) == as_set(saved)

    # A new session's odometry has another origin, and the localiser aligns it with the map.
    T_map_odom = make_offset(1, 2, yaw_deg=50)
    voxels = other.process_and_get_voxels(
        VIEW, invert_transform(T_map_odom) @ VIEW, 0.0, T_map_odom, crate=CHAIR
    )
    on_top = is_in_box(voxels.centers_m, (1.5, -0.3, 0.6), (1.9, 0.3, 0.66))
    assert on_top.sum() > 25 and (voxels.labels[on_top] == TABLE).all()
    assert not KDTree(voxels.centers_m).query_pairs(0.03)

    without_completion = Pipeline(predict=False)
    assert "completion is off" in without_completion.load_map(path) and len(
        without_completion.map.mesh().triangles
    )
    coarse = CompletionHarness(
        write_completion_bundle(tmp_path / "coarse", grid=SPEC.coarsen_voxels())
    )
    assert "other classes or voxels" in coarse.pipeline.load_map(path)
    assert len(coarse.pipeline.map.mesh().triangles)


def test_map_and_layer_are_replaced_in_one_executor_step(completion_bundle, tmp_path):
    harness, snapshots = CompletionHarness(completion_bundle), []
    saved = as_set(harness.process_and_get_voxels(VIEW))
    harness.pipeline.save_map(tmp_path / "map.tsdf")

    def run_and_record(step):
        result = step()
        snapshots.append(as_set(harness.completer.get_semantics()))
        return result

    harness.pipeline.load_map(tmp_path / "map.tsdf", run_and_record)
    assert snapshots and all(voxels == saved for voxels in snapshots)


def test_schedule_limits_votes_and_predictions_by_frame_stamp(completion_bundle):
    completer, depth = CompletionHarness(completion_bundle).completer, render_classified_frame(VIEW)
    frames = (replace(depth, stamp_ns=index * 10**8) for index in range(11))
    schedules = [completer.schedule_frame(frame) for frame in frames]
    assert [i for i, schedule in enumerate(schedules) if schedule.should_vote] == [
        0,
        2,
        4,
        6,
        8,
        10,
    ]
    assert [i for i, schedule in enumerate(schedules) if schedule.should_predict] == [0, 9]


@pytest.mark.parametrize("should_vote", [False, True])
@pytest.mark.parametrize("should_predict", [False, True])
def test_update_runs_only_scheduled_jobs(completion_bundle, should_vote, should_predict):
    harness, depth = CompletionHarness(completion_bundle), render_classified_frame(VIEW)
    harness.pipeline.map.integrate(depth.depth_m, CAMERA, VIEW, floor_z_m=0.0)
    harness.completer.update_layer(depth, FrameSchedule(should_vote, should_predict))
    assert (
        harness.completer.memory_bytes > 0
    ) == should_vote  # only votes have allocated tiles yet
    harness.completer.collect_prediction()
    assert harness.completer.prediction_count == should_predict


def test_frozen_layer_ignores_frames_until_released(completion_bundle):
    harness = CompletionHarness(completion_bundle)
    harness.process_and_get_voxels(VIEW)
    with harness.completer.freeze_layer(lambda step: step()) as entries:
        expected = dict(entries)
    with harness.completer.freeze_layer(lambda step: step()) as entries:
        for _ in range(3):
            harness.process_view(VIEW, crate=CHAIR)
        assert dict(entries) == expected
    assert harness.pipeline.map.stats().frames == 4 and harness.completer.prediction_count == 1
    harness.process_and_get_voxels(VIEW)
    assert harness.completer.prediction_count == 2


def test_loading_corrupt_layer_changes_nothing(completion_bundle, tmp_path):
    harness = CompletionHarness(completion_bundle)
    before = as_set(harness.process_and_get_voxels(VIEW))
    harness.pipeline.save_map(tmp_path / "good.tsdf")
    with (
        zipfile.ZipFile(tmp_path / "good.tsdf") as good,
        zipfile.ZipFile(tmp_path / "bad.tsdf", "w") as bad,
    ):
        for name in good.namelist():
            content = good.read(name)
            bad.writestr(name, b"\xff" * len(content) if name.endswith("semantics/1") else content)
    with pytest.raises(InputError, match="label out of range"):
        harness.pipeline.load_map(tmp_path / "bad.tsdf")
    assert as_set(harness.pipeline.semantics()) == before


def test_ply_has_one_vertex_per_voxel(completion_bundle, tmp_path):
    voxels = CompletionHarness(completion_bundle).process_and_get_voxels(VIEW)
    voxels.save(tmp_path / "semantics.ply")
    header, data = (tmp_path / "semantics.ply").read_bytes().split(b"end_header\n", 1)
    dtypes = {"float": "<f4", "uchar": "u1"}
    lines = [line.split() for line in header.decode().splitlines()]
    rows = np.frombuffer(data, [(w[2], dtypes[w[1]]) for w in lines if w[0] == "property"])
    assert ["comment", "label", "8", "table"] in lines
    np.testing.assert_allclose(rows["z"], voxels.centers_m[:, 2], atol=1e-6)
    top = rows[find_voxel(voxels, TOP_M)]
    assert top[["red", "green", "blue", "label", "observed"]].tolist() == (30, 119, 181, TABLE, 1)


def test_rate_limiter_respects_time_fraction_and_serves_each_camera(monkeypatch):
    now_s, served_cameras = [100.0], []
    monkeypatch.setattr(time, "perf_counter", lambda: now_s[0])
    limiter = RateLimiter(rate_hz=2.5, time_fraction=0.08)
    while now_s[0] < 200:
        for camera in ("front", "left", "right"):
            if limiter.try_acquire(camera, int(now_s[0] * 1e9)):
                served_cameras.append(camera)
                with limiter.measure_work():
                    now_s[0] += 0.1
        now_s[0] += 1 / 30
    assert 75 <= len(served_cameras) <= 81
    assert min(map(served_cameras.count, ("front", "left", "right"))) >= 24


def test_version_1_files_stay_readable(tmp_path):
    directory, spec = Path(__file__).parent, GridSpec((8, 4, 8), 0.32, 1.4)
    harness = CompletionHarness(
        write_completion_bundle(tmp_path / "b", grid=spec),
        {"voxel_size_m": 0.32, "truncation_voxels": 2},
    )
    assert harness.pipeline.load_map(directory / "semantics_v1.tsdf") is None
    voxels = harness.pipeline.semantics()
    assert (voxels.counts()["floor"], voxels.counts()["table"], voxels.observed.sum()) == (
        32,
        6,
        44,
    )
    sample = Sample.read_file(directory / "sample_v1.npz")
    assert sample.grid.spec == spec and sample.inputs.shape == (13, 8, 4, 8)
    assert np.bincount(sample.labels.ravel())[[0, FLOOR, TABLE, 255]].tolist() == [98, 37, 7, 114]


def test_segmenter_does_not_starve_network_at_low_frame_rate(completion_bundle, monkeypatch):
    now_s = [100.0]

    def advance_clock():
        now_s[0] += 1e-4
        return now_s[0]

    harness = CompletionHarness(completion_bundle, time_share=0.06)
    monkeypatch.setattr(time, "perf_counter", advance_clock)
    for _ in range(4):
        now_s[0] += 60
        harness.process_and_get_voxels(VIEW)
    assert harness.completer.prediction_count == 4
    harness.process_and_get_voxels(VIEW)  # within the time budget's delay
    assert harness.completer.prediction_count == 4
