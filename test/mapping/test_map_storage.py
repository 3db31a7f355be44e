"""Paging, saving, loading and incremental mesh updates."""

import json
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from reflect_depth_ros import InputError, TsdfMap
from reflect_depth_ros.geometry.transforms import transform_points

from helpers.analytic_scenes import (
    CAMERA,
    ROOM,
    Box,
    assert_same_mesh,
    get_cells,
    integrate_scene,
    make_offset,
    make_pose,
    scan_room,
)

HALL = Box((-2.01, -1.01, 0), (90.01, 1.01, 2.21))
SMALL_BUDGET_BYTES = 8 * 2**20
T_MAP_START = make_offset(1, 2, 0, 20) @ make_pose(1, 0, 0.8)
VERSION_1_PATH = Path(__file__).with_name("version_1.tsdf")


def drive_out_and_back(tsdf):
    tsdf.localise(make_offset(1, 2, 0, 20))
    for x, yaw_deg in [*((x, 0) for x in range(30)), *((x, 180) for x in range(30, 20, -1))]:
        integrate_scene(tsdf, [HALL], make_pose(x, 0, 0.8, yaw_deg, 10))
        assert tsdf.stats().memory_bytes <= tsdf.config.memory_budget_bytes
    return tsdf


def assert_same_map(actual, expected):
    T = T_MAP_START
    assert_same_mesh(actual.mesh(), expected.mesh())
    np.testing.assert_array_equal(
        actual.raycast(CAMERA, T, 3).depth_m, expected.raycast(CAMERA, T, 3).depth_m
    )
    np.testing.assert_array_equal(actual.occupancy_grid().cells, expected.occupancy_grid().cells)
    points_m = np.random.default_rng(0).uniform(-2, 2, (500, 3)) + T[:3, 3]
    distances = [
        m.distance_field(T[:3, 3], 4).query(points_m).distance_m for m in (actual, expected)
    ]
    np.testing.assert_array_equal(*distances)


def read_entries(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.fixture(scope="module")
def unpaged_map():
    return drive_out_and_back(TsdfMap())


@pytest.fixture(scope="module")
def paged_map():
    return drive_out_and_back(TsdfMap(memory_budget_bytes=SMALL_BUDGET_BYTES))


def test_paged_map_equals_unpaged_map(unpaged_map, paged_map):
    assert paged_map.stats().disk_bytes > SMALL_BUDGET_BYTES and unpaged_map.stats().disk_bytes == 0
    assert_same_map(paged_map, unpaged_map)
    # A view whose pages exceed the budget is ray cast in parts.
    unpaged_m, paged_m = (
        m.raycast(CAMERA, T_MAP_START, 30).depth_m for m in (unpaged_map, paged_map)
    )
    assert unpaged_m.max() > 15 and np.abs(paged_m - unpaged_m)[unpaged_m > 0].max() < 0.15
    assert paged_map.stats().memory_bytes <= SMALL_BUDGET_BYTES


def test_budget_below_one_view_raises_and_preserves_the_map():
    tsdf = TsdfMap(voxel_size_m=0.01, memory_budget_bytes=2**22)
    integrate_scene(tsdf, [ROOM], make_pose(2.7))
    before = tsdf.mesh()
    with pytest.raises(InputError, match="memory_budget_bytes"):
        integrate_scene(tsdf, [ROOM], make_pose())
    assert_same_mesh(tsdf.mesh(), before)


def test_full_disk_raises_and_preserves_the_map():
    tsdf = TsdfMap(memory_budget_bytes=SMALL_BUDGET_BYTES)
    database = tsdf._store._spill._database
    database.execute("PRAGMA max_page_count = 4")
    with pytest.raises(OSError, match="disk"):
        for x in range(30):
            before = tsdf.mesh()
            integrate_scene(tsdf, [HALL], make_pose(x, 0, 0.8))
    assert_same_mesh(tsdf.mesh(), before)
    database.execute("PRAGMA max_page_count = 1000000")
    integrate_scene(tsdf, [HALL], make_pose(x, 0, 0.8))
    assert len(tsdf.mesh().triangles) > len(before.triangles)


def test_reset_releases_all_memory():
    tsdf = scan_room(TsdfMap(memory_budget_bytes=SMALL_BUDGET_BYTES))
    before = tsdf.mesh()
    tsdf.reset()
    assert tsdf.stats() == TsdfMap(memory_budget_bytes=SMALL_BUDGET_BYTES).stats()
    assert_same_mesh(scan_room(tsdf).mesh(), before)


def test_generation_counts_resets_and_successful_restores(tmp_path):
    tsdf = TsdfMap()
    integrate_scene(tsdf, [ROOM], make_pose())
    tsdf.restart_odometry()
    tsdf.save(tmp_path / "map.tsdf")
    with pytest.raises(InputError):
        tsdf.restore(tmp_path / "missing.tsdf")
    assert tsdf.generation == 0
    tsdf.reset()
    assert tsdf.generation == 1
    tsdf.restore(tmp_path / "map.tsdf")
    assert tsdf.generation == 2


def test_save_and_load_preserve_all_query_results(unpaged_map, paged_map, tmp_path):
    paged_map.save(tmp_path / "a.tsdf")
    loaded = TsdfMap.load(tmp_path / "a.tsdf")
    assert_same_map(loaded, unpaged_map)
    loaded.save(tmp_path / "b.tsdf")
    assert read_entries(tmp_path / "a.tsdf") == read_entries(tmp_path / "b.tsdf")


def test_loaded_map_is_unplaced_after_reboot_until_localised(tmp_path):
    scan_room(TsdfMap()).save(tmp_path / "room.tsdf")
    tsdf, rear_area_m = TsdfMap.load(tmp_path / "room.tsdf"), ((-1.8, -1), (-1.2, 1))
    integrate_scene(tsdf, [ROOM], make_pose(1, down_deg=25), make_pose(0, down_deg=25))
    assert (get_cells(tsdf.occupancy_grid(), *rear_area_m) == -1).all()
    tsdf.localise(make_offset(1))
    assert (get_cells(tsdf.occupancy_grid(), *rear_area_m) == 0).all()
    assert tsdf.mesh().vertices_m[:, 0].max() == pytest.approx(3.01, abs=0.02)


def test_format_version_1_stays_readable():
    mesh = TsdfMap.load(VERSION_1_PATH).mesh()
    assert len(mesh.triangles) > 100
    np.testing.assert_allclose(mesh.vertices_m[:, 1], 3.03, atol=0.002)
    assert (mesh.colors == (200, 100, 50)).all()


def edit_manifest(entries, **fields):
    entries["map.json"] = json.dumps({**json.loads(entries["map.json"]), **fields})


@pytest.mark.parametrize(
    ("corrupt_entries", "expected_text"),
    [
        (lambda entries: entries.pop("map.json"), "map.json"),
        (lambda entries: entries.popitem(), "manifest lists"),
        (lambda entries: entries.update({"1/0/0/99999": b""}), "out of range"),
        (lambda entries: entries.update({"../../x": b""}), "damaged"),
        (lambda entries: entries.update({min(entries): entries[min(entries)][:-7]}), "damaged"),
        (lambda entries: entries.update({min(entries): bytes(10**7)}), "too large"),
        (lambda entries: entries.update({"map.json": "[" * 10**5}), "damaged"),
        (lambda entries: edit_manifest(entries, version=2), "Upgrade"),
        (lambda entries: edit_manifest(entries, voxel_size_m=0.5), "map.voxel_size_m"),
        (lambda entries: edit_manifest(entries, submaps=[{}]), "damaged"),
    ],
)
def test_damaged_file_is_rejected_and_live_map_is_unchanged(
    corrupt_entries, expected_text, tmp_path
):
    tsdf, entries = TsdfMap.load(VERSION_1_PATH), read_entries(VERSION_1_PATH)
    before = tsdf.mesh()
    corrupt_entries(entries)
    with zipfile.ZipFile(tmp_path / "bad.tsdf", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in entries.items():
            archive.writestr(name, content)
    with pytest.raises(InputError, match=expected_text):
        tsdf.restore(tmp_path / "bad.tsdf")
    assert_same_mesh(tsdf.mesh(), before)


def test_bit_flip_or_truncation_never_changes_the_map(tmp_path):
    tsdf, original, rng = (
        TsdfMap.load(VERSION_1_PATH),
        VERSION_1_PATH.read_bytes(),
        np.random.default_rng(0),
    )
    before, rejected_count = tsdf.mesh(), 0
    for trial in range(400):
        index, data = rng.integers(len(original)), bytearray(original)
        data[index] ^= 1 << rng.integers(8)
        (tmp_path / "bad.tsdf").write_bytes(data if trial % 8 else original[:index])
        try:
            tsdf.restore(tmp_path / "bad.tsdf")
        except InputError:
            rejected_count += 1
        assert_same_mesh(tsdf.mesh(), before)
    assert rejected_count > 200


def test_sigkill_during_save_preserves_the_previous_file(tmp_path):
    path = tmp_path / "map.tsdf"
    path.write_bytes(VERSION_1_PATH.read_bytes())
    script = f"""
import os, signal, sys
from reflect_depth_ros import TsdfMap
tsdf = TsdfMap.load(sys.argv[1])
tsdf._store.serialize_page = lambda key: os.kill(os.getpid(), {int(signal.SIGKILL)})
tsdf.save(sys.argv[1])
"""
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == -signal.SIGKILL
    assert path.read_bytes() == VERSION_1_PATH.read_bytes()


class Viewer:
    """Keeps a copy of the mesh from `mesh_changes` alone."""

    def __init__(self):
        self.chunks = {}

    def apply_changes(self, tsdf, max_triangles=None):
        changes = tsdf.mesh_changes(max_triangles)
        for chunk_id in changes.removed:
            self.chunks.pop(chunk_id)
        self.chunks.update({chunk.id: chunk for chunk in changes.chunks})
        return changes

    def assert_matches_map(self, tsdf):
        corners = [
            transform_points(chunk.T_world_chunk, chunk.mesh.vertices_m)[chunk.mesh.triangles]
            for chunk in self.chunks.values()
        ]
        mesh = tsdf.mesh()
        centroids_m = np.sort(np.concatenate(corners).mean(axis=1), axis=0)
        expected_m = np.sort(mesh.vertices_m[mesh.triangles].mean(axis=1), axis=0)
        np.testing.assert_allclose(centroids_m, expected_m, atol=0.002)


def test_applied_mesh_changes_reproduce_the_mesh():
    tsdf, viewer, rng = TsdfMap(), Viewer(), np.random.default_rng(0)
    tsdf.localise(np.eye(4))
    for frame in range(30):
        scene = [ROOM, Box((1.3, 0.1, 0.8), (1.6, 0.4, 1.2))] if frame < 8 else [ROOM]
        integrate_scene(
            tsdf, scene, make_pose(*rng.uniform([-0.5, -0.3, 0.8, -30], [0.5, 0.3, 1.2, 30]))
        )
        if frame == 20:
            tsdf.localise(make_offset(0.2, 0, 0, 3))
        viewer.apply_changes(tsdf)
        viewer.assert_matches_map(tsdf)
    assert tsdf.stats().submaps > 1
    tsdf.reset()
    viewer.apply_changes(tsdf)
    assert viewer.chunks == {}


def test_only_changed_chunks_are_returned():
    tsdf, viewer = scan_room(TsdfMap()), Viewer()
    chunk_count = len(viewer.apply_changes(tsdf).chunks)
    assert viewer.apply_changes(tsdf).chunks == []
    integrate_scene(tsdf, [ROOM], make_pose(2.4, 0.6, 0.6))
    assert 0 < len(viewer.apply_changes(tsdf).chunks) < chunk_count / 5
    tsdf.localise(np.eye(4))
    assert len(viewer.apply_changes(tsdf).chunks) == chunk_count
    tsdf.localise(make_offset(0.005))
    assert viewer.apply_changes(tsdf).chunks == []


def test_mesh_is_resent_within_max_triangles(paged_map):
    Viewer().apply_changes(paged_map)
    paged_map.resend_mesh()
    viewer = Viewer()
    assert len(viewer.apply_changes(paged_map, max_triangles=1).chunks) == 1
    while (changes := viewer.apply_changes(paged_map, max_triangles=9000)).pending:
        assert 0 < sum(len(chunk.mesh.triangles) for chunk in changes.chunks) <= 9000
    viewer.assert_matches_map(paged_map)
