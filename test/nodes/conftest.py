"""Fixtures of the node tests."""

import os
from importlib.util import find_spec
from pathlib import Path

import pytest

# Without the checks, rclpy serialises an int in a float field as garbage.
os.environ["ROS_PYTHON_CHECK_FIELDS"] = "1"

if find_spec("rclpy") is None:
    collect_ignore_glob = ["*test_*.py"]


@pytest.fixture(scope="session", autouse=True)
def share_directory():
    """The directory that contains `config`. This fixture also restricts DDS to loopback."""
    from reflect_depth_ros.nodes.testing import isolate_ros_environment

    root = Path(__file__).resolve().parents[2]
    isolate_ros_environment(root)
    return root


@pytest.fixture
def ros(tmp_path):
    """A `Harness`. On teardown, checks the fault codes and that no traceback was logged."""
    from reflect_depth_ros.nodes.testing import Harness, get_status_values

    with Harness(tmp_path / "nodes.log") as harness:
        yield harness
    for entry in harness.diagnostics.values():
        assert ("code" in get_status_values(entry)) == (entry.level != entry.OK), entry
    assert "Traceback" not in harness.log_path.read_text()
