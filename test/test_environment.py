import os
import selectors
import subprocess
import sys

import pytest

from reflect_depth_ros import InputError
from reflect_depth_ros.environment import configure_libraries
from reflect_depth_ros.storage.cache import require_writable_cache


def configure(**environment):
    configure_libraries(environment)
    return environment


def run_python(code, **variables):
    hidden_names = ("CI", "ORT_DISABLE_TELEMETRY", "XDG_CACHE_HOME", "WARP_CACHE_PATH")
    environment = {name: value for name, value in os.environ.items() if name not in hidden_names}
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=environment | variables, capture_output=True, text=True)


@pytest.fixture
def unwritable_home(tmp_path):
    """A regular file, in which not even root can create a directory."""
    (tmp_path / "home").touch()
    return tmp_path / "home"


def test_importing_the_package_disables_telemetry(tmp_path):
    code = "import os, reflect_depth_ros.errors; print(os.environ['ORT_DISABLE_TELEMETRY'])"
    assert run_python(code, HOME=str(tmp_path)).stdout == "1\n"
    assert configure()["HF_HUB_DISABLE_TELEMETRY"] == "1"
    assert configure(ORT_DISABLE_TELEMETRY="0")["ORT_DISABLE_TELEMETRY"] == "0"


def test_openmp_threads_sleep_unless_the_user_chooses_otherwise():
    assert configure()["OMP_WAIT_POLICY"] == "PASSIVE"
    assert configure(OMP_WAIT_POLICY="ACTIVE")["OMP_WAIT_POLICY"] == "ACTIVE"


def test_hub_timeouts_are_limited_to_what_a_selector_accepts():
    environment = configure(HF_HUB_ETAG_TIMEOUT="1500000000", HF_HUB_DOWNLOAD_TIMEOUT="300")
    assert environment["HF_HUB_DOWNLOAD_TIMEOUT"] == "300"
    read_descriptor, write_descriptor = os.pipe()
    with selectors.DefaultSelector() as selector:
        selector.register(write_descriptor, selectors.EVENT_WRITE)
        assert selector.select(int(environment["HF_HUB_ETAG_TIMEOUT"]))
    os.close(read_descriptor)
    os.close(write_descriptor)


def test_library_caches_move_only_out_of_an_unwritable_home(tmp_path, unwritable_home):
    names = {"WARP_CACHE_PATH", "HF_HOME", "ROS_HOME"}
    assert not names & configure(HOME=str(tmp_path), REFLECT_DEPTH_CACHE="/cache").keys()
    moved = configure(HOME=str(unwritable_home), REFLECT_DEPTH_CACHE="/cache", HF_HOME="/mine")
    assert {moved[name] for name in names} == {"/cache/warp", "/cache/ros", "/mine"}


def test_warp_starts_with_an_unwritable_home_or_names_the_variable(tmp_path, unwritable_home):
    code = "from reflect_depth_ros.compute.device import start_warp; start_warp()"
    started = run_python(code, HOME=str(unwritable_home), REFLECT_DEPTH_CACHE=str(tmp_path))
    assert started.returncode == 0 and (tmp_path / "warp").is_dir(), started.stderr
    refused = run_python(code, HOME=str(unwritable_home), REFLECT_DEPTH_CACHE="")
    assert "Set REFLECT_DEPTH_CACHE" in refused.stderr.splitlines()[-1]
    with pytest.raises(InputError, match="REFLECT_DEPTH_CACHE"):
        require_writable_cache(unwritable_home / "entry")
