"""Labelling on a real Dask scheduler and workers, each a process on 127.0.0.1."""

import signal
import subprocess
import sys

import pytest

from reflect_depth_ros.cli import main
from reflect_depth_ros.labels import dask_executor

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.usefixtures("loopback_only")

ADDRESS = "tcp://127.0.0.1:8786"
LOOPBACK_FLAGS = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
# Kills the first worker that has written a file of a segment.
KILL_WORKER_PRELOAD = """
import contextlib, os, signal
from reflect_depth_ros.labels.stages import work_unit

def write_and_kill_worker(path, content, write=work_unit.write_file):
    write(path, content)
    with contextlib.suppress(FileExistsError):
        os.mkdir("killed")
        os.kill(os.getpid(), signal.SIGKILL)

work_unit.write_file = write_and_kill_worker
"""


@pytest.fixture
def start_dask(tmp_path):
    processes = []

    def start_process(*arguments):
        command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK_FLAGS]
        processes.append(subprocess.Popen(command, cwd=tmp_path))
        return processes[-1]

    yield start_process
    for process in processes:
        process.kill()
        process.wait()


def read_files(directory):
    files = (path for path in directory.rglob("[!.]*") if path.is_file())
    return {path.relative_to(directory): path.read_bytes() for path in files}


def test_cluster_labels_match_local_labels_after_worker_loss(
    start_dask, label_command, labelled_directory, tmp_path
):
    start_dask("scheduler")
    (tmp_path / "kill_worker.py").write_text(KILL_WORKER_PRELOAD)
    options = "--nthreads", "1", "--no-nanny", "--preload", "kill_worker.py"
    workers = [start_dask("worker", ADDRESS, *options) for _ in range(2)]
    with distributed.Client(ADDRESS, timeout=60) as client:
        client.wait_for_workers(2, timeout=60)
    assert main([*label_command, "--out", str(tmp_path / "labels"), "--scheduler", ADDRESS]) == 0
    assert {worker.poll() for worker in workers} == {-signal.SIGKILL, None}
    expected = read_files(labelled_directory)
    assert sum(path.parent.name == "depth" and path.suffix == ".png" for path in expected) > 20
    assert read_files(tmp_path / "labels") == expected


def test_dask_is_required_only_with_a_scheduler(label_command, tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with dask_executor.connect_cluster("") as executor:
        assert executor is None
    assert main([*label_command, "--out", str(tmp_path / "labels"), "--scheduler", ADDRESS]) == 1
    assert "pip install distributed" in capsys.readouterr().err


@pytest.mark.parametrize("address", ["127.0.0.1:9", "nonsense://127.0.0.1"])
def test_a_missing_scheduler_is_named(address, label_command, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(dask_executor, "CONNECT_TIMEOUT_S", 0.2)
    assert main([*label_command, "--out", str(tmp_path / "labels"), "--scheduler", address]) == 1
    assert f"No Dask scheduler answers at {address}" in capsys.readouterr().err
    assert not (tmp_path / "labels").exists()
