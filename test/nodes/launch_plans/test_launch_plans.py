"""The processes that the launch plans specify, without `launch`."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from reflect_depth_ros import InputError
from reflect_depth_ros.config import NodeConfig
from reflect_depth_ros.nodes.launch_plans import label
from reflect_depth_ros.nodes.launch_plans.pipeline import plan_processes
from reflect_depth_ros.nodes.launch_plans.process_spec import get_dds_environment


@pytest.mark.parametrize(
    ("arguments", "executable", "remaps"),
    [
        ({}, "pipeline_host", {"image": "camera/image_raw", "camera_info": "camera/camera_info"}),
        (
            {"image": "/front/image_raw/compressed"},
            "pipeline_host",
            {"image": "/front/image_raw/compressed", "camera_info": "/front/camera_info"},
        ),
        (
            {"image": "/image", "camera_info": "/lens"},
            "pipeline_host",
            {"image": "/image", "camera_info": "/lens"},
        ),
        (
            {"depth": "/d/image_rect", "image": "/c/image"},
            "map_host",
            {
                "depth/image": "/d/image_rect",
                "depth/camera_info": "/d/camera_info",
                "depth/color": "/c/image",
            },
        ),
    ],
)
def test_topics_become_remaps(share_directory, arguments, executable, remaps):
    (nodes,) = plan_processes(arguments, share_directory)
    assert (nodes.executable, nodes.remaps) == (executable, remaps)


def test_model_overrides_parameter_file_only_when_set(share_directory):
    arguments = {"params_file": str(share_directory / "config" / "robot.yaml")}
    assert plan_processes(arguments, share_directory)[0].parameters == {}
    assert (
        plan_processes(arguments | {"model": "mine"}, share_directory)[0].parameters["model"]
        == "mine"
    )


@pytest.mark.parametrize("model", ["./starter", "./rooms", "starter", "maps/../student"])
def test_model_path_is_not_normalized_to_shipped_name(share_directory, model):
    (nodes,) = plan_processes({"model": model, "completion": model}, share_directory)
    assert nodes.parameters == {"model": model, "completion.model": model}
    (labeller,) = label.plan_processes(
        {"bag": str(share_directory), "model": model}, share_directory
    )
    assert labeller.parameters == {"model": model}


def test_home_directory_in_model_path_is_expanded(share_directory):
    assert plan_processes({"model": "~/mine"}, share_directory)[0].parameters == {
        "model": str(Path.home() / "mine")
    }


@pytest.mark.parametrize(
    ("value", "expected"),
    [("", {}), ("false", {"use_sim_time": False}), ("1", {"use_sim_time": True})],
)
def test_use_sim_time_is_passed_only_when_given(share_directory, value, expected):
    parameter_file = str(share_directory / "config" / "robot.yaml")
    arguments = {"use_sim_time": value, "rviz": "true", "params_file": parameter_file}
    nodes, rviz = plan_processes(arguments, share_directory)
    assert nodes.parameters == rviz.parameters == expected
    assert nodes.parameter_files == rviz.parameter_files == [parameter_file]


def test_the_tf_argument_reaches_the_nodes_and_rviz(share_directory):
    nodes, rviz = plan_processes({"tf": "/robot1/tf", "rviz": "true"}, share_directory)
    assert nodes.parameters == {"input.tf_topic": "/robot1/tf"}
    assert rviz.remaps == {"/tf": "/robot1/tf", "/tf_static": "/robot1/tf_static"}


def test_stale_s_does_not_exceed_nav2s_timeouts(share_directory):
    text = (share_directory / "config" / "nav2.yaml").read_text()
    timeouts_s = re.findall(r"(?:expected_update_rate|source_timeout): ([\d.]+)", text)
    assert NodeConfig().stale_s <= min(filter(None, map(float, timeouts_s)))


def test_launch_modules_import_without_third_party_dependencies():
    modules = ", ".join(
        f"reflect_depth_ros.nodes.launch_plans.{name}" for name in ("label", "record")
    )
    code = f"import sys; sys.modules.update(pydantic=None, cv2=None, scipy=None); import {modules}"
    subprocess.run(
        [sys.executable, "-c", f"{code}, reflect_depth_ros.nodes.record_monitor"], check=True
    )


def test_rviz_opens_the_layout_in_the_nodes_namespace(share_directory):
    _, rviz = plan_processes(
        {"rviz": "True", "namespace": "robot", "fixed_frame": "map"}, share_directory
    )
    assert rviz.namespace == "robot"
    assert rviz.arguments == [
        "-d",
        str(share_directory / "config" / "reflect_depth.rviz"),
        "-f",
        "map",
    ]


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ({"params_file": "absent.yaml"}, "absent.yaml does not exist"),
        ({"bag": "absent"}, "absent does not exist"),
        ({"rviz": "maybe"}, "true or false"),
        ({"namespace": "1st"}, "namespace is '1st'"),
    ],
)
def test_error_names_invalid_argument(share_directory, arguments, expected_text):
    with pytest.raises(InputError, match=expected_text):
        plan_processes(arguments, share_directory)


def test_unreadable_recording_fails_launch_with_its_error(share_directory, tmp_path):
    (tmp_path / "rgb.txt").touch()
    with pytest.raises(InputError, match=r"lacks groundtruth\.txt"):
        plan_processes({"bag": str(tmp_path)}, share_directory)


def test_user_dds_configuration_takes_precedence(share_directory):
    assert (
        get_dds_environment(share_directory, {"FASTRTPS_DEFAULT_PROFILES_FILE": "mine.xml"}) == {}
    )
    assert get_dds_environment(share_directory, {"FASTDDS_BUILTIN_TRANSPORTS": "LARGE_DATA"}) == {}


@pytest.mark.parametrize(("localhost_only", "adds_udp"), [("0", True), ("1", False)])
def test_dds_profile_respects_localhost_only(share_directory, localhost_only, adds_udp):
    (path,) = set(
        get_dds_environment(share_directory, {"ROS_LOCALHOST_ONLY": localhost_only}).values()
    )
    assert ("<type>UDPv4</type>" in (share_directory / path).read_text()) == adds_udp
