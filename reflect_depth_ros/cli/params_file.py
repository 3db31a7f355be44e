"""`--params-file`: applies the nodes' ROS parameter file to a command."""

import argparse
from pathlib import Path
from typing import Any

import tyro

from ..config.parameter_file import read_parameter_file


def read_command_defaults(command: Any, arguments: list[str]) -> Any:
    """Return the settings in `--params-file` as tyro defaults, which other flags override."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--params-file", "--params_file", type=Path)
    path = parser.parse_known_args(arguments)[0].params_file
    if path is None or "params_file" not in command.model_fields:
        return tyro.MISSING_NONPROP
    required_fields = {
        name: tyro.MISSING for name, field in command.model_fields.items() if field.is_required()
    }
    config = read_parameter_file(path.expanduser())
    shared_fields = {name: value for name, value in config if name in command.model_fields}
    return command.model_construct(**shared_fields, **required_fields)
