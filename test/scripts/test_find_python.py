"""scripts/find_python.sh, with stub interpreters and no download."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"


@pytest.fixture
def find_python(tmp_path):
    """`python3` is a failing shim, and only the versioned name leads to this interpreter."""
    (tmp_path / "python3").write_text("#!/bin/sh\nexit 127\n")
    (tmp_path / "python3").chmod(0o755)
    (tmp_path / f"python{VERSION}").symlink_to(Path(sys.executable).resolve())

    def run_script(*arguments, **variables):
        variables |= {"PATH": f"{tmp_path}:{os.defpath}", "HOME": str(tmp_path)}
        command = [ROOT / "scripts/find_python.sh", *arguments]
        environment = variables | {"PYTHON_DOWNLOADS": "never"}
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    return run_script


def test_requested_version_is_found_regardless_of_python3(find_python):
    interpreter = find_python(VERSION).stdout.strip()
    assert f"Python {VERSION}." in subprocess.check_output([interpreter, "-V"], text=True)


def test_a_missing_version_is_an_error(find_python):
    result = find_python("3.99")
    assert (result.returncode, result.stdout) == (1, "") and "python3.99" in result.stderr


def test_a_sourced_ros_selects_the_interpreter_that_imports_rclpy(find_python, tmp_path):
    assert "Source its setup.bash" in find_python(ROS_DISTRO="jazzy").stderr
    (tmp_path / "python3").unlink()
    (tmp_path / "python3").symlink_to(Path(sys.executable).resolve())
    (tmp_path / "rclpy").mkdir()
    (tmp_path / "rclpy/node.py").write_text(f"import sys; assert sys.version == {sys.version!r}")
    interpreter = find_python(ROS_DISTRO="jazzy", PYTHONPATH=str(tmp_path)).stdout.strip()
    assert f"Python {VERSION}." in subprocess.check_output([interpreter, "-V"], text=True)


@pytest.mark.skipif(not os.getenv("CI"), reason="checks the environments of .ci/run")
def test_ci_runs_on_the_pinned_or_the_oldest_python():
    assert VERSION in ((ROOT / ".python-version").read_text().strip(), "3.10")
