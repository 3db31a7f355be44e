"""Each installation method, from the last commit into a new directory outside the checkout.

`make test-install` runs these tests. They need the package index, and take minutes.
"""

import json
import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not os.getenv("TEST_INSTALL"), reason="run `make test-install`")

ROOT, NAME = Path(__file__).resolve().parents[2], "reflect_depth_ros"
UV = [sys.executable, "-m", "uv", "--quiet"]


def run_command(*command, cwd, **variables):
    """Run `command` without this environment's paths, so that it cannot import the checkout."""
    excluded_variables = (
        "PYTHONPATH",
        "VIRTUAL_ENV",
        "TEST_INSTALL",
        "_ROS_WHEELS_BOOTSTRAP_COMPLETE",
    )
    environment = {
        name: value for name, value in os.environ.items() if name not in excluded_variables
    }
    result = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=environment | variables,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def source(tmp_path):
    run_command("git", "clone", "--quiet", ROOT, tmp_path / "src" / NAME, cwd=tmp_path)
    return tmp_path / "src" / NAME


def assert_install_is_complete(prefix, source):
    """Assert that every tracked file of the package and of its share directory is installed."""
    (site,) = prefix.glob("lib/python3*/site-packages")
    for install_directory, directories in (
        (site, [NAME]),
        (prefix / "share" / NAME, ["launch", "config"]),
    ):
        files = run_command("git", "ls-files", *directories, cwd=source).splitlines()
        assert files and [name for name in files if not (install_directory / name).is_file()] == []
    assert (prefix / "share/ament_index/resource_index/packages" / NAME).exists()


def assert_map_is_complete(output_directory):
    summary = json.loads((output_directory / "summary.json").read_text())
    assert summary["complete"] and summary["triangles"] > 1000


@pytest.mark.parametrize("method", ["wheel", "git"])
def test_a_fresh_environment_maps_a_recording(method, source, sim_recording, tmp_path):
    package = f"git+{source.as_uri()}"
    if method == "wheel":
        run_command(*UV, "build", "--out-dir", "dist", source, cwd=tmp_path)
        (package,) = tmp_path.glob("dist/*.whl")
    # `map` needs none of these, and torch's default build is several gigabytes.
    (tmp_path / "left_out.txt").write_text("accelerate\nopen3d\nopen3d-cpu\ntorch\ntransformers\n")
    run_command(*UV, "venv", "--python", sys.executable, "env", cwd=tmp_path)
    run_command(
        *UV, "pip", "install", "-p", "env", "--excludes", "left_out.txt", package, cwd=tmp_path
    )
    assert_install_is_complete(tmp_path / "env", source)

    source.rename(tmp_path / "gone")
    run_command(
        "env/bin/reflect-depth", "map", sim_recording, "--out", "map", "--bag", cwd=tmp_path
    )
    assert_map_is_complete(tmp_path / "map")
    for name in ("a.glb --max-triangles 500", "a.pcd", "a.yaml", "a.png", "a.json"):
        arguments = ["export-map", "map", "--out", *name.split()]
        run_command("env/bin/reflect-depth", *arguments, cwd=tmp_path)
        assert (tmp_path / name.split()[0]).stat().st_size > 100
    assert (tmp_path / "a.json").read_text() == (tmp_path / "map/objects.json").read_text()


def test_colcon_builds_and_tests(source, tmp_path):
    colcon = [sys.executable, "-m", "colcon"]
    run_command(*colcon, "build", cwd=tmp_path)
    prefix = tmp_path / "install" / NAME
    assert_install_is_complete(prefix, source)
    for executable in ("reflect-depth", "pipeline_host", "label_node"):
        assert os.access(prefix / "lib" / NAME / executable, os.X_OK)

    test_paths = [
        "test/config",
        "test/storage",
        "test/nodes/launch_plans/test_launch_plans.py",
    ]  # `make test` runs them all
    options = ["--return-code-on-test-failure", "--event-handlers", "console_direct+"]
    run_command(*colcon, "test", *options, "--pytest-args", *test_paths, cwd=tmp_path)
    result = run_command(*colcon, "test-result", "--all", cwd=tmp_path)
    assert " 0 errors, 0 failures" in result and "Summary: 0 tests" not in result


def test_a_copied_kit_installs_and_maps_with_no_network(source, sim_recording, tmp_path):
    target = f"{sys.version_info.major}.{sys.version_info.minor}-{platform.machine()}"
    run_command(source / "scripts/kit.sh", sys.prefix, "made", target, cwd=tmp_path)
    (tmp_path / "made").rename(tmp_path / "usb stick")
    (tmp_path / "home").mkdir()
    robot_script = """
        bash "usb stick/install.sh" robot && . robot/setup.bash &&
        reflect-depth map "$0" --out map && echo "$AMENT_PREFIX_PATH"
    """
    output = run_command(
        *(ROOT / "scripts/isolated.sh", "bash", "-c", robot_script, sim_recording),
        cwd=tmp_path,
        HOME=str(tmp_path / "home"),
        PATH=f"{sys.base_prefix}/bin:{os.defpath}",
    )
    assert_map_is_complete(tmp_path / "map")
    assert_install_is_complete(tmp_path / "robot", source)
    assert output.splitlines()[-1].startswith(str(tmp_path / "robot"))
    assert os.access(tmp_path / "robot" / "lib" / NAME / "pipeline_host", os.X_OK)
