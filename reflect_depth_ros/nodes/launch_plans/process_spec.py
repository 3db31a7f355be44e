"""The specification of a launched process, and the argument handling that plans share."""

import json
import os
import re
import shutil
import sysconfig
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from posixpath import dirname, join

from ...errors import InputError
from ...ingest.tf_topics import remove_transport_suffix

PACKAGE = "reflect_depth_ros"
DEFAULT_IMAGE = "camera/image_raw"
PROFILE_VARIABLES = ("FASTDDS_DEFAULT_PROFILES_FILE", "FASTRTPS_DEFAULT_PROFILES_FILE")
DDS_VARIABLES = (*PROFILE_VARIABLES, "FASTDDS_BUILTIN_TRANSPORTS")  # our profile would override it
BOOLEAN_VALUES = ("true", "false", "1", "0")
_NAMESPACE_PATTERN = re.compile(r"/?([A-Za-z_]\w*(/[A-Za-z_]\w*)*/?)?", re.ASCII)


@dataclass(frozen=True)
class ProcessSpec:
    """A ROS executable with its arguments, parameters and remappings."""

    executable: str
    package: str = PACKAGE
    arguments: list[str] = field(default_factory=list)
    namespace: str = ""
    parameter_files: list[str] = field(default_factory=list)
    parameters: dict[str, object] = field(default_factory=dict)  # these override the files
    remaps: dict[str, str] = field(default_factory=dict)
    respawn: bool = False

    def build_command(self) -> list[str]:
        """Return the command line that `ros2 launch` would run."""
        command = [find_executable(self.package, self.executable), *self.arguments, "--ros-args"]
        for path in self.parameter_files:
            command += ["--params-file", path]
        for name, value in self.parameters.items():
            command += ["-p", f"{name}:={json.dumps(value, ensure_ascii=False)}"]
        for name, topic in {"__ns": join("/", self.namespace), **self.remaps}.items():
            command += ["-r", f"{name}:={topic}"]
        return command


def resolve_arguments(
    arguments: Mapping[str, str], declarations: Mapping[str, tuple[str, str]]
) -> dict[str, str]:
    """Return the value or the default of each declared argument, and validate the namespace."""
    values = {name: arguments.get(name, default) for name, (default, _) in declarations.items()}
    if not _NAMESPACE_PATTERN.fullmatch(values["namespace"]):
        raise InputError(
            f"namespace is {values['namespace']!r}. Use letters, digits and underscores, "
            "with no digit first, and / between levels."
        )
    values["namespace"] = values["namespace"].rstrip("/") or values["namespace"]
    return values


def get_model_parameters(values: Mapping[str, str]) -> dict[str, object]:
    """Return the parameter `model` if the argument is set, otherwise no parameter."""
    return {"model": expand_home(values["model"])} if values["model"] else {}


def expand_home(model: str) -> str:
    """Expand a leading `~` in `model`, without normalising the path."""
    # `Path` would turn the directory `./starter` into the name of a shipped model.
    return os.path.expanduser(model)  # noqa: PTH111


def get_dds_environment(share_directory: Path, environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variable that selects our Fast DDS profile, unless the user has configured DDS."""
    if any(environment.get(name) for name in DDS_VARIABLES):
        return {}
    name = (
        "fastdds_localhost.xml" if environment.get("ROS_LOCALHOST_ONLY") == "1" else "fastdds.xml"
    )
    is_before_kilted = int(version("rclpy").split(".")[0]) < 9  # which renamed the variable
    return {PROFILE_VARIABLES[is_before_kilted]: str(share_directory / "config" / name)}


def find_executable(package: str, name: str) -> str:
    """Return the path of `name` in this Python's scripts directory, or else in an ament prefix."""
    prefixes = os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep)
    directories = [sysconfig.get_path("scripts"), *(f"{path}/lib/{package}" for path in prefixes)]
    path = shutil.which(name, path=os.pathsep.join(directories))
    if path is None:
        raise InputError(f"{name} is not installed. Build {package} and source the workspace.")
    return path


def get_camera_info_topic(image_topic: str) -> str:
    """Return the `camera_info` topic in the namespace of `image_topic`."""
    return join(dirname(remove_transport_suffix(image_topic)), "camera_info")


def parse_boolean(values: Mapping[str, str], name: str) -> bool:
    """Return the argument `name` as a bool. Raise `InputError` for an invalid value."""
    if values[name].lower() not in BOOLEAN_VALUES:
        raise InputError(f"{name} is {values[name]!r}. Set it to true or false.")
    return values[name].lower() in ("true", "1")


def resolve_existing_path(path: str, name: str) -> str:
    """Return the absolute `path`. If it does not exist, raise `InputError` for argument `name`."""
    absolute_path = Path(path).expanduser().absolute()
    if not absolute_path.exists():  # launch itself would ignore a missing parameter file
        raise InputError(f"{absolute_path} does not exist. Correct the argument {name}.")
    return str(absolute_path)
