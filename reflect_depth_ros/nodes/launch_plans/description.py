"""Converts a launch plan into a launch description. Only `ros2 launch` imports this."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from posixpath import join
from typing import Any

import launch.logging
from launch.actions import ExecuteProcess, GroupAction, OpaqueFunction, Shutdown
from launch.substitutions import SubstitutionFailure
from launch_ros.actions import Node
from launch_ros.substitutions import ExecutableInPackage

from ...errors import InputError
from .argument_scope import ScopedLaunchDescription
from .process_spec import PACKAGE, ProcessSpec, get_dds_environment

PlanProcesses = Callable[[Mapping[str, str], Path], Sequence[ProcessSpec | list[str]]]
_SIGKILL_TIMEOUT_S = 60  # launch's default of 5 s would interrupt the last save of a large map
_RESPAWN_DELAY_S = 2.0  # limits the restart rate of a process that fails at start-up


def create_launch_description(
    arguments: Mapping[str, tuple[str, str]], plan_processes: PlanProcesses, launch_file: str
) -> Any:
    """Return a description that starts the nodes and command lines from `plan_processes`.

    At the top level, the launch ends when the first of those processes exits. In an included file,
    no failure of these processes ends the launch.
    """
    share_directory, description = (
        Path(launch_file).resolve().parents[1],
        ScopedLaunchDescription(arguments),
    )

    def start_processes(context: Any) -> list[Any]:
        is_top_level = description.is_top_level(context)
        try:
            argument_values = description.pop_arguments(context)
            if parent_namespace := context.launch_configurations.get("ros_namespace"):
                argument_values["namespace"] = (
                    join(parent_namespace, argument_values["namespace"]).rstrip("/") or "/"
                )
            actions = _create_actions(
                plan_processes(argument_values, share_directory),
                share_directory,
                context,
                is_top_level,
            )
        except Exception as error:  # launch would shut down every other process
            if is_top_level:
                raise
            launch.logging.get_logger(PACKAGE).error(f"Not started: {error}")
            return []
        return [GroupAction([OpaqueFunction(function=_drop_foreign_parameters), *actions])]

    description.add_action(OpaqueFunction(function=start_processes))
    return description


def _create_actions(
    processes: Sequence[ProcessSpec | list[str]],
    share_directory: Path,
    context: Any,
    is_top_level: bool,
) -> list[Any]:
    actions: list[Any] = []
    for process in processes:
        is_main = not actions
        if isinstance(process, ProcessSpec) and not _is_installed(process, context):
            if process.package == PACKAGE:
                raise InputError(
                    f"{process.executable} is not installed. Build {PACKAGE} and source the "
                    "workspace."
                )
            launch.logging.get_logger(PACKAGE).error(
                f"{process.executable} is not installed, so the launch continues without it. "
                f"Install ros-$ROS_DISTRO-{process.package}, or run it on another computer."
            )
            continue
        should_respawn = isinstance(process, ProcessSpec) and process.respawn
        action = _create_action(
            process,
            on_exit=Shutdown() if is_main and is_top_level and not should_respawn else None,
            respawn=should_respawn,
            respawn_delay=_RESPAWN_DELAY_S,
            sigkill_timeout=str(_SIGKILL_TIMEOUT_S),
            additional_env=get_dds_environment(share_directory, os.environ),
            output="screen",
        )
        actions.append(action)
    return actions


def _is_installed(process: ProcessSpec, context: Any) -> bool:
    try:
        ExecutableInPackage(process.executable, process.package).perform(context)
    except (KeyError, SubstitutionFailure):  # ament's PackageNotFoundError is a KeyError
        return False
    return True


def _create_action(process: ProcessSpec | list[str], **options: Any) -> Any:
    if isinstance(process, list):
        return ExecuteProcess(cmd=process, **options)
    return Node(
        package=process.package,
        executable=process.executable,
        arguments=process.arguments,
        namespace=process.namespace or None,
        parameters=[*process.parameter_files, *filter(None, [process.parameters])],
        remappings=list(process.remaps.items()),
        **options,
    )


def _drop_foreign_parameters(context: Any) -> None:
    """Ignore a parent's `SetParameter` of a name without a group, except `use_sim_time`.

    It is meant for other nodes: ours would reject `robot_name`, and try to load `model`.
    """
    context.launch_configurations["global_params"] = [
        entry
        for entry in context.launch_configurations.get("global_params", [])
        if not isinstance(entry, tuple) or entry[0] == "use_sim_time" or "." in entry[0]
    ]
