"""Generates docs/parameters.md, which it prints when run as a module."""

import json
from itertools import groupby
from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from . import Config
from .flat import flatten_config, list_fields
from .live import LIVE_SETTINGS

INTRODUCTION = """\
# Parameters

<!-- Written by `make docs` from reflect_depth_ros/config. -->

A setting has one name everywhere:

| Where | Example |
|---|---|
| A parameter file | `map.voxel_size_m: 0.02` under `/**: ros__parameters:` |
| `ros2 run` | `--ros-args -p map.voxel_size_m:=0.02` |
| `reflect-depth map` | `--map.voxel-size-m 0.02` |
| Python | `Config(map={"voxel_size_m": 0.02})` |

A node reads its parameters when it starts, and refuses an unknown name or a value out of range.
Those marked live can also [change while it runs](control.md#live-parameters).
[nodes.md](nodes.md) lists the ready parameter files."""

_BOUND_SYMBOLS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}


def format_allowed_values(field: FieldInfo) -> str:
    """Return the choices or the range of `field`, as text."""
    if get_origin(field.annotation) is Literal:
        return ", ".join(map(str, get_args(field.annotation)))
    return ", ".join(
        f"{symbol} {getattr(constraint, bound)}"
        for constraint in field.metadata
        for bound, symbol in _BOUND_SYMBOLS.items()
        if getattr(constraint, bound, None) is not None
    )


def format_reference_page() -> str:
    """Return the Markdown page that lists every setting."""
    config = Config()
    defaults, lines = flatten_config(config), [INTRODUCTION]
    for group, members in groupby(list_fields().items(), lambda item: item[0].split(".")[0]):
        lines += [
            "",
            f"## {group}",
            "",
            "| Name | Default | Allowed | Live | Meaning |",
            "|---" * 5 + "|",
        ]
        for name, field in members:
            default = "unset" if defaults[name] is None else f"`{json.dumps(defaults[name])}`"
            allowed, live = format_allowed_values(field), "yes" if name in LIVE_SETTINGS else ""
            lines.append(f"| `{name}` | {default} | {allowed} | {live} | {field.description} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(format_reference_page(), end="")
