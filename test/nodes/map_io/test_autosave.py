"""Autosave over a real map and real files, with each run's jobs called directly."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from reflect_depth_ros import Config, FaultCode, Pipeline, TsdfMap
from reflect_depth_ros.config.parameter_file import format_parameter_file, read_parameter_file
from reflect_depth_ros.nodes.map_io.autosave import Autosave
from reflect_depth_ros.nodes.map_io.autosave_history import AutosaveHistory
from reflect_depth_ros.nodes.map_io.files import MapFiles
from reflect_depth_ros.nodes.testing import get_status_values

from helpers.robot import CAMERA


class NodeRun:
    """One run of map_node, from its start."""

    def __init__(self, ros, directory, **settings):
        config = Config(node={"output_dir": str(directory), **settings})
        pipeline = Pipeline(config, predict=False)
        self.map = pipeline.map
        host = SimpleNamespace(
            config=config,
            pipeline=pipeline,
            map=self.map,
            worker=SimpleNamespace(run_and_wait=lambda step: step()),
            ready=SimpleNamespace(wait=lambda: None),
            report_job_error=pytest.fail,
        )
        self.files = MapFiles(host, on_replaced=lambda: None)
        self.files.close()
        self.files.post_job = lambda _, job: job()
        self.autosave = Autosave(ros.node, host, self.files)

    def fuse_and_save(self, depth_m):
        """Fuse a wall at `depth_m`, save, and return the map's block count."""
        self.map.integrate(np.full((CAMERA.height, CAMERA.width), depth_m), CAMERA, np.eye(4))
        self.autosave.request_save()
        return self.map.stats().blocks


def read_block_counts(directory):
    paths = sorted((directory / "autosave").glob("*.tsdf"))
    return [TsdfMap.load(path).stats().blocks for path in paths]


def test_by_default_each_map_is_saved_and_none_is_restored_or_overwritten(ros, tmp_path):
    user_paths = [tmp_path / name for name in ("map.tsdf", "harness.autosave.tsdf")]
    for path in user_paths:
        path.write_text("the user's")
    first = NodeRun(ros, tmp_path)
    first.fuse_and_save(1.0)
    expected_counts = [first.fuse_and_save(3.0)]
    second = NodeRun(ros, tmp_path)
    assert second.map.stats().blocks == 0
    second.autosave.request_save()  # a restart that maps nothing
    assert read_block_counts(tmp_path) == expected_counts

    expected_counts.append(second.fuse_and_save(1.0))
    second.files.reset_map()
    expected_counts.append(second.fuse_and_save(2.0))
    assert read_block_counts(tmp_path) == expected_counts
    assert [path.read_text() for path in user_paths] == ["the user's"] * 2


def test_restore_autosave_loads_the_newest_map_and_respects_a_reset(ros, tmp_path):
    block_counts = [NodeRun(ros, tmp_path).fuse_and_save(depth_m) for depth_m in (2.0, 1.0)]
    run = NodeRun(ros, tmp_path, restore_autosave=True)
    assert run.map.stats().blocks == block_counts[1]
    run.files.reset_map()
    run.autosave.request_save()
    assert NodeRun(ros, tmp_path, restore_autosave=True).map.stats().blocks == 0
    assert read_block_counts(tmp_path) == [*block_counts, 0]


def test_period_alone_uses_one_persistent_file(ros, tmp_path):
    block_count = NodeRun(ros, tmp_path, autosave_s=30).fuse_and_save(2.0)
    assert [path.name for path in tmp_path.rglob("*.tsdf")] == ["harness.autosave.tsdf"]
    unrestored = NodeRun(ros, tmp_path, autosave_s=30, restore_autosave=False)
    assert unrestored.map.stats().blocks == 0
    assert [unrestored.fuse_and_save(1.0)] == read_block_counts(tmp_path)
    assert NodeRun(ros, tmp_path, autosave_s=30).map.stats().blocks == block_count


def test_a_period_of_zero_writes_nothing(ros, tmp_path):
    NodeRun(ros, tmp_path / "maps", autosave_s=0).fuse_and_save(1.0)
    assert not (tmp_path / "maps").exists()


def test_dumped_defaults_do_not_enable_restore(tmp_path):
    (tmp_path / "dump.yaml").write_text(format_parameter_file(Config()))
    assert read_parameter_file(tmp_path / "dump.yaml").node.autosave_s is None


def test_autosave_keeps_disk_reserve_and_recovers(ros, tmp_path, monkeypatch):
    run = NodeRun(ros, tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=1e11, free=1e8))
        block_count = run.fuse_and_save(1.0)
    assert get_status_values(run.autosave.build_status())["code"] == FaultCode.AUTOSAVE_FAILED
    assert not read_block_counts(tmp_path)
    run.autosave.request_save()
    assert not get_status_values(run.autosave.build_status()) and read_block_counts(tmp_path) == [
        block_count
    ]


def test_an_unusable_output_directory_is_reported(ros, tmp_path):
    (tmp_path / "file").touch()
    run = NodeRun(ros, tmp_path / "file")
    run.fuse_and_save(1.0)
    assert get_status_values(run.autosave.build_status())["code"] == FaultCode.AUTOSAVE_FAILED


@pytest.mark.parametrize("seed", range(3))
def test_retention_keeps_the_five_newest_files_and_the_largest(tmp_path, seed):
    history, sizes = AutosaveHistory(tmp_path, "map_node"), {}
    foreign_paths = {tmp_path / f"{name}.tsdf" for name in ("r1.map_node-0001", "map_node-hall")}
    for path in foreign_paths:
        path.touch()
    for size in np.random.default_rng(seed).permutation(30):
        path = history.get_next_path()
        assert path not in sizes
        sizes[path] = path.write_bytes(bytes(int(size)))
        history.remove_old_files()
        expected_paths = {*list(sizes)[-5:], max(sizes, key=sizes.get), *foreign_paths}
        assert set(tmp_path.iterdir()) == expected_paths
