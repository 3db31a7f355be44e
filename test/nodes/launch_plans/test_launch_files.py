"""The launch files under the real `launch`, with executables that record their command lines.

No package index has `launch`, so these tests run only where ROS is sourced.
"""

import json
import sys

import pytest
import yaml

pytest.importorskip("launch_ros")

from launch.actions import IncludeLaunchDescription, RegisterEventHandler, TimerAction
from launch.event_handlers import OnShutdown
from launch.launch_description import LaunchDescription
from launch.launch_description_sources import AnyLaunchDescriptionSource
from launch.launch_service import LaunchService

RECORD_ARGUMENTS = """#!{python}
import json, pathlib, sys
files = [pathlib.Path(word).read_text() for word in sys.argv if "launch_params" in word]
with open({path!r}, "a") as log:
    print(json.dumps([sys.argv, files]), file=log)
sys.exit(1)
"""
ROBOT_LAUNCH = """
from launch import LaunchDescription
from launch.actions import *
from launch_ros.actions import *

def generate_launch_description():
    def include(**arguments):
        return IncludeLaunchDescription({ours!r}, launch_arguments=arguments.items())
    return LaunchDescription([{actions}])
"""


class Launcher:
    def __init__(self, directory, share):
        self.directory, self.launch_file = directory, str(share / "launch/reflect_depth.launch.py")
        self.log_path, self.configurations = directory / "commands.jsonl", {}
        self.log_path.touch()
        for name in ("share/ament_index/resource_index/packages", "lib/reflect_depth_ros"):
            (directory / name).mkdir(parents=True)
        (directory / "share/ament_index/resource_index/packages/reflect_depth_ros").touch()
        executable = directory / "lib/reflect_depth_ros/pipeline_host"
        executable.write_text(
            RECORD_ARGUMENTS.format(python=sys.executable, path=str(self.log_path))
        )
        executable.chmod(0o755)

    def run_launch(self, robot_actions=None, **command_line):
        """Launch as `ros2 launch` does: our file, or a robot's file with `robot_actions`."""
        path = self.launch_file
        if robot_actions:
            path = self.directory / "robot.launch.py"
            path.write_text(ROBOT_LAUNCH.format(ours=self.launch_file, actions=robot_actions))
        include = IncludeLaunchDescription(
            AnyLaunchDescriptionSource(str(path)), launch_arguments=command_line.items()
        )
        return self.run_actions([include], [f"{k}:={v}" for k, v in command_line.items()])

    def run_actions(self, actions, argv=()):
        service = LaunchService(argv=list(argv))
        service.include_launch_description(LaunchDescription(actions))
        exit_code = service.run()
        self.configurations = service.context.launch_configurations
        return exit_code

    def read_commands(self):
        """Return the command line and the parameters of each start of the nodes."""
        commands = []
        for command, files in map(json.loads, self.log_path.read_text().splitlines()):
            sections = (yaml.safe_load(text)["/**"]["ros__parameters"] for text in files)
            commands.append((command, {k: v for section in sections for k, v in section.items()}))
        return commands


@pytest.fixture
def launcher(tmp_path, share_directory, monkeypatch):
    monkeypatch.setenv("AMENT_PREFIX_PATH", str(tmp_path))
    return Launcher(tmp_path, share_directory)


def test_top_level_arguments_reach_the_nodes_without_rviz_installed(launcher):
    assert launcher.run_launch(image="/front/image", model="./starter", rviz="true") == 0
    ((command, parameters),) = launcher.read_commands()
    assert "image:=/front/image" in command and parameters == {"model": "./starter"}


def test_invalid_top_level_argument_fails_the_launch(launcher):
    assert launcher.run_launch(rviz="maybe") == 1


def test_arguments_are_not_exchanged_with_the_including_file(launcher, share_directory):
    parameter_file = str(share_directory / "config/robot.yaml")
    launcher.run_launch(
        f"""DeclareLaunchArgument("model", default_value="standard"),
        DeclareLaunchArgument("image", default_value="logo.png"),
        include(image="/front/image", params_file={parameter_file!r}),
        DeclareLaunchArgument("params_file", default_value="nav2.yaml"),
        DeclareLaunchArgument("rviz", default_value="true")"""
    )
    ((command, parameters),) = launcher.read_commands()
    assert "image:=/front/image" in command and parameter_file in command and not parameters
    assert launcher.configurations == {
        "model": "standard",
        "image": "logo.png",
        "params_file": "nav2.yaml",
        "rviz": "true",
    }


def test_command_line_argument_applies_unless_another_file_declares_it(launcher):
    actions = 'include(), DeclareLaunchArgument("model", default_value="standard")'
    launcher.run_launch(actions, model="lite", image="/front/image")
    ((command, parameters),) = launcher.read_commands()
    assert "image:=/front/image" in command and not parameters
    assert launcher.configurations["model"] == "lite"


def test_two_includes_of_one_source_keep_their_own_arguments(launcher):
    source = AnyLaunchDescriptionSource(launcher.launch_file)
    arguments = {"namespace": "robot1", "model": "mine"}, {"namespace": "robot2"}
    launcher.run_actions(
        [IncludeLaunchDescription(source, launch_arguments=values.items()) for values in arguments]
    )
    parameters_by_namespace = {
        command[command.index("-r") + 1]: parameters
        for command, parameters in launcher.read_commands()
    }
    assert parameters_by_namespace == {"__ns:=/robot1": {"model": "mine"}, "__ns:=/robot2": {}}


def test_only_namespace_and_clock_are_inherited_from_parent(launcher):
    launcher.run_launch(
        """PushRosNamespace("robot1"), SetParameter("use_sim_time", True),
        SetParameter("robot_name", "one"), include(namespace="front")"""
    )
    ((command, parameters),) = launcher.read_commands()
    assert {"__ns:=/robot1/front", "use_sim_time:=True"} <= set(command) and not parameters
    assert "robot_name:=one" not in command
    assert len(launcher.configurations["global_params"]) == 2


@pytest.mark.parametrize("is_delayed", [False, True])
@pytest.mark.parametrize(
    "arguments", [{}, {"params_file": "absent.yaml"}, {"namespace": "1 x"}, {"depth": "/depth"}]
)
def test_failure_in_included_file_does_not_shut_down_parent(launcher, arguments, is_delayed):
    """The nodes crash, an argument is invalid, or the executable `map_host` is missing."""
    reasons = []
    include = IncludeLaunchDescription(launcher.launch_file, launch_arguments=arguments.items())
    handler = OnShutdown(on_shutdown=lambda event, _: reasons.append(event.reason))
    our_action = TimerAction(period=0.0, actions=[include]) if is_delayed else include
    assert launcher.run_actions([RegisterEventHandler(handler), our_action]) == 0
    assert reasons == ["idle"]
    assert len(launcher.read_commands()) == (not arguments)
