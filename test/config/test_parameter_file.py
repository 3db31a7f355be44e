import random
from pathlib import Path

import pytest
import yaml

from reflect_depth_ros import Config, InputError
from reflect_depth_ros.config.parameter_file import (
    NODE_NAMES,
    format_parameter_file,
    read_parameter_file,
    validate_parameter_file,
)
from reflect_depth_ros.storage.yaml_file import read_yaml

NAV2_PARAMETERS = (Path(__file__).parents[2] / "config" / "nav2.yaml").read_text()


def format_section(section, *lines):
    return f"{section}:\n  ros__parameters:\n" + "".join(f"    {line}\n" for line in lines)


def validate_for_map_node(path):
    validate_parameter_file(path, ["/map_node"])


@pytest.fixture
def write_file(tmp_path):
    def write(*sections):
        (tmp_path / "robot.yaml").write_text("".join(sections))
        return tmp_path / "robot.yaml"

    return write


@pytest.fixture(params=[read_parameter_file, validate_for_map_node])
def load_file(request):
    return request.param


def test_parameters_defined_by_ros_are_ignored(write_file):
    lines = ["use_sim_time: true", "start_type_description_service: false", "model: rooms"]
    lines.append("qos_overrides: {/tf: {subscription: {depth: 5}}}")
    assert read_parameter_file(write_file(format_section("/**", *lines))) == Config(model="rooms")


def test_sections_of_other_packages_are_not_applied(write_file):
    path = write_file(
        NAV2_PARAMETERS,
        format_section("nav_node", "model: standard"),
        format_section("map_server", "map: office.yaml", "rate: 1", "rate: 2"),
        format_section("/**/map_node", "map.voxel_size_m: 0.02"),
        "#" * 40_000,
    )
    assert read_parameter_file(path) == Config(map={"voxel_size_m": 0.02})
    validate_for_map_node(path)


def test_single_character_typos_in_a_section_name_are_refused(write_file, load_file):
    generator = random.Random(0)
    for node_name in NODE_NAMES * 3:
        index = generator.randrange(len(node_name))
        typo = node_name[:index] + generator.choice(["", "x"]) + node_name[index + 1 :]
        with pytest.raises(InputError, match=rf"section {typo} .* Did you mean {node_name}\?"):
            load_file(write_file(format_section(typo, "model: rooms")))


def test_our_settings_under_an_unknown_name_are_refused(write_file, load_file):
    path = write_file(format_section("pipeline_host", "map: {voxel_size_m: 0.02}"))
    with pytest.raises(InputError, match=r"Did you mean /\*\*\?"):
        load_file(path)
    validate_parameter_file(path, ["/pipeline_host"])  # a node that was renamed to it


def test_a_root_section_is_refused_by_a_node_in_a_namespace(write_file):
    root_section = format_section("map_node", "map.voxel_size_m: 0.02")
    with pytest.raises(InputError, match=r"Did you mean /\*\*/map_node\?"):
        validate_parameter_file(write_file(root_section), ["/robot1/map_node"])
    for section in "/robot1/map_node", "/*/map_node", "/**/map_node":
        path = write_file(root_section, format_section(section, "map.voxel_size_m: 0.1"))
        validate_parameter_file(path, ["/robot1/map_node"])


def test_repeated_sections_are_merged(write_file):
    path = write_file(
        format_section("/**", "input: {camera_height_m: 1.65}", "input: {max_pose_gap_s: 1.0}"),
        format_section("/**", "model: rooms"),
    )
    expected = Config(model="rooms", input={"camera_height_m": 1.65, "max_pose_gap_s": 1.0})
    assert read_parameter_file(path) == expected


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (format_section("/**", "model: a", "model: b"), "model is both 'a' and 'b'"),
        (format_section("/**", "model: [a"), "robot.yaml is not valid YAML"),
        ("/**:\n  ros_parameters:\n    model: a\n", "ros__parameters"),
        ("ros__parameters:\n  model: a\n", "ros__parameters"),
        ("- a\n", "ros__parameters"),
    ],
)
def test_malformed_files_are_refused(write_file, load_file, text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        load_file(write_file(text))


def test_a_formatted_config_round_trips(write_file):
    config = Config(model="1e3", node={"cameras": ["a", "b"]})
    assert read_parameter_file(write_file(format_parameter_file(config))) == config


@pytest.mark.parametrize("loader", [yaml.SafeLoader, yaml.BaseLoader])
def test_read_yaml_refuses_a_duplicate_key_at_any_depth(write_file, loader):
    with pytest.raises(yaml.YAMLError, match="fx is on both line 2 and line 4"):
        read_yaml(write_file("cameras:\n- fx: 1\n  fy: 1\n  fx: 2\n"), loader)
    assert len(read_yaml(write_file("- fx: 1\n- fx: 2\n"), loader)) == 2
