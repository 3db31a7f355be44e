"""Reading and declaring the configuration as ROS parameters."""

import sys

import pytest
import rclpy
from rclpy.parameter import Parameter

from reflect_depth_ros import Config, InputError
from reflect_depth_ros.config.flat import list_fields
from reflect_depth_ros.config.live import LIVE_SETTINGS
from reflect_depth_ros.nodes.control.live_parameters import LiveParameters
from reflect_depth_ros.nodes.runtime.parameters import (
    create_node,
    declare_config_parameters,
    read_config,
    validate_parameter_files,
)
from reflect_depth_ros.nodes.runtime.pipeline_host import PipelineHost
from reflect_depth_ros.nodes.runtime.process import open_ros_context


@pytest.fixture
def create_nodes():
    nodes = []

    def create_with_arguments(*arguments):
        rclpy.init(args=["--ros-args", *map(str, arguments)])
        nodes.extend(create_node(name) for name in ("depth_node", "map_node"))
        return nodes

    yield create_with_arguments
    for node in nodes:
        node.destroy_node()
    rclpy.shutdown()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("robot", {}),
        ("detail", {"map": {"voxel_size_m": 0.02}, "node": {"mesh_mbit_s": 200}}),
        ("two_cameras", {"node": {"cameras": ["front"], "depth_cameras": ["rear"]}}),
    ],
)
def test_shipped_parameter_files_give_expected_config(
    create_nodes, share_directory, name, expected
):
    nodes = create_nodes("--params-file", share_directory / "config" / f"{name}.yaml")
    assert read_config(nodes) == Config(**expected)


def test_parameter_of_one_node_applies_to_process_and_is_declared(create_nodes):
    depth_node, map_node = nodes = create_nodes(
        "-p", "depth_node:node.stale_s:=2", "-p", "use_sim_time:=true"
    )
    declare_config_parameters(map_node, read_config(nodes), ["map", "node"])
    assert repr(map_node.get_parameter("node.stale_s").value) == "2.0"
    descriptor = map_node.describe_parameter("node.stale_s")
    assert not descriptor.read_only and "obstacles" in descriptor.description
    assert depth_node.get_parameter("use_sim_time").value and not map_node.has_parameter("model")


@pytest.fixture
def live_process(create_nodes):
    """Two nodes with every parameter, and their host. Its pipeline has no network and no map."""
    nodes = create_nodes()
    host = PipelineHost(nodes[0], Config(), predict=False, fuse=False, complete=False)
    for node in nodes:
        declare_config_parameters(node, host.config, list(Config.model_fields))
    LiveParameters(nodes, host)
    host.start()
    yield nodes, host
    host.close()


def test_descriptors_have_ranges_and_only_live_settings_are_writable(live_process):
    descriptors = {name: live_process[0][0].describe_parameter(name) for name in list_fields()}
    assert {name for name, entry in descriptors.items() if not entry.read_only} == {*LIVE_SETTINGS}
    for name, expected_bounds in [
        ("map.min_confidence", (0, 1)),
        ("completion.rate_hz", (0, float("inf"))),
        ("depth.width_px", (160, 640)),
    ]:
        (bounds,) = *descriptors[name].floating_point_range, *descriptors[name].integer_range
        assert (bounds.from_value, bounds.to_value) == expected_bounds


def test_live_change_reaches_the_pipeline_and_every_node(live_process):
    nodes, host = live_process
    for name, value in ("depth.network_hz", 4), ("input.camera_height_m", 0.3):
        assert nodes[1].set_parameters([Parameter(name, value=value)])[0].successful
        assert [node.get_parameter(name).value for node in nodes] == [value, value]
    expected = Config(depth={"network_hz": 4}, input={"camera_height_m": 0.3})
    assert host.worker.run_and_wait(lambda: host.pipeline.config) == host.config == expected
    assert nodes[0].set_parameters([Parameter("use_sim_time", value=True)])[0].successful


def test_invalid_live_change_is_refused_with_its_reason(live_process):
    nodes, host = live_process
    for name, value, expected_text in [
        ("map.voxel_size_m", 0.1, "read-only"),
        ("map.min_confidence", 2.0, "out of range"),
        ("map.min_confidence", 2, "less than or equal to 1"),
        ("map.obstacle_min_height_m", 1.6, "must be above"),
        ("node.stale_s", 0.0, "greater than 0"),
        ("node.stale_s", float("nan"), "node.stale_s"),
        ("node.stale_s", "1", "should be a number"),
        ("node.stale_s", True, "should be a number"),
        ("node.stale_s", None, "cannot be unset"),
        ("node.grid_period_s", 1e30, "out of range"),
    ]:
        (result,) = nodes[0].set_parameters([Parameter(name, value=value)])
        assert not result.successful and expected_text in result.reason, (name, value)
    assert host.config == Config() and nodes[0].get_parameter("node.stale_s").value == 0.5


def test_nodes_of_one_process_must_agree(create_nodes):
    nodes = create_nodes(
        "-p", "depth_node:input.odom_frame:=a", "-p", "map_node:input.odom_frame:=b"
    )
    with pytest.raises(InputError, match="Set it once"):
        read_config(nodes)


@pytest.fixture
def read_file(tmp_path, monkeypatch):
    """Return a function that starts as map_node does, with this text as its parameter file."""

    def read_text_as_config(text):
        (path := tmp_path / "robot.yaml").write_text(text)
        monkeypatch.setattr(sys, "argv", ["map_node", "--ros-args", "--params-file", str(path)])
        monkeypatch.setattr("signal.signal", lambda *_: None)
        with open_ros_context(validate_parameter_files):
            return read_config([create_node("map_node")])

    return read_text_as_config


@pytest.mark.parametrize(
    ("text", "expected_text"),
    [
        ("/**:\n  ros__parameters:\n    map: [", "line 3"),
        ("/**:\n\tros__parameters:\n\t\tmodel: mine\n", "indent with spaces"),
        ("/**:\n  ros__parameters:\n    node.cameras: [front, 1]\n", "one type in each list"),
        ("map:\n  voxel_size_m: 0.02\n", "ros__parameters"),
        ("map_nod:\n  ros__parameters:\n    map.voxel_size_m: 0.02\n", "Did you mean map_node"),
    ],
)
def test_invalid_parameter_file_exits_with_its_message(read_file, text, expected_text):
    with pytest.raises(SystemExit, match=expected_text):
        read_file(text)


def test_a_robot_wide_parameter_file_is_usable(read_file):
    config = read_file(
        "amcl:\n  ros__parameters:\n    max_particles: 2000\n"
        "map_server:\n  ros__parameters:\n    yaml_filename: hall.yaml\n"
        "map_node:\n  ros__parameters:\n    map.voxel_size_m: 0.02\n"
    )
    assert config == Config(map={"voxel_size_m": 0.02})
