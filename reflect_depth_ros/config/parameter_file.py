"""ROS parameter files, read and validated by the same rules for commands and nodes."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import yaml

from ..errors import InputError
from ..storage.yaml_file import YamlPairs, read_yaml_pairs
from . import Config
from .flat import flatten_config, from_flat, list_fields

NODE_NAMES = ("depth_node", "map_node", "completion_node", "label_node", "play_node")
_PARAMETERS_KEY = "ros__parameters"
_ROS_PARAMETERS = ("use_sim_time", "start_type_description_service")
_ROS_PARAMETER_PREFIX = "qos_overrides."
_WILDCARD_PATTERNS = {"*": r"/\w+", "**": r"(/\w+)*"}
_MAX_FILE_BYTES = 2**18  # a robot-wide file; Nav2's stock parameters take about 15 kB
_MIN_NAME_SIMILARITY = 0.85  # difflib ratio: one typo in `map_node` gives 0.87, `nav_node` 0.75

_Sections = dict[str, list[tuple[str, Any]]]  # absolute node name pattern: (name, value) pairs


def is_ros_parameter(name: str) -> bool:
    """Return whether ROS itself defines the parameter `name`, which is then not a setting."""
    return name in _ROS_PARAMETERS or name.startswith(_ROS_PARAMETER_PREFIX)


def read_parameter_file(path: Path) -> Config:
    """Return the settings of the wildcard sections and of this package's nodes' sections."""
    with _add_path_to_errors(path):
        sections = _select_sections(_read_sections(path), NODE_NAMES)
        return from_flat(_merge_values([pair for pairs in sections.values() for pair in pairs]))


def validate_parameter_file(path: Path, node_names: Sequence[str] = ()) -> None:
    """Raise `InputError` if ROS would drop one of the file's settings without an error.

    `node_names` are the fully qualified names of this process's nodes, after remapping.
    Without them, only the syntax is checked, which is possible before `rclpy.init`.
    """
    with _add_path_to_errors(path):
        sections = _read_sections(path)
        if not node_names:
            return
        sections = _select_sections(sections, [*NODE_NAMES, *map(_get_base_name, node_names)])
        for pairs in sections.values():
            _merge_values(pairs)
        for node_name in node_names:
            _validate_namespace(sections, node_name)


def format_parameter_file(config: Config) -> str:
    """Return every setting of `config` as the text of a parameter file."""
    # ROS can read neither a null nor an empty list, and both are only ever defaults.
    values = {
        name: value for name, value in flatten_config(config).items() if value not in (None, [])
    }
    return yaml.safe_dump({"/**": {_PARAMETERS_KEY: values}}, sort_keys=False)


@contextmanager
def _add_path_to_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {error}") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _read_sections(path: Path) -> _Sections:
    """Group the parameters by section. Repeated sections are merged, as ROS merges them."""
    sections: _Sections = {}
    for keys, value in _iterate_leaves(read_yaml_pairs(path, _MAX_FILE_BYTES), ()):
        if _PARAMETERS_KEY not in keys[1:-1]:
            raise InputError(
                f"`{': '.join(keys) or value}` is not a parameter of any node. "
                f"Put the settings under `/**:` and then `{_PARAMETERS_KEY}:`."
            )
        index = keys.index(_PARAMETERS_KEY, 1)
        section = "/" + "/".join(part for key in keys[:index] for part in key.split("/") if part)
        if not is_ros_parameter(name := ".".join(keys[index + 1 :])):
            sections.setdefault(section, []).append((name, value))
    return sections


def _iterate_leaves(tree: Any, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(tree, YamlPairs):
        for key, branch in tree:
            yield from _iterate_leaves(branch, (*keys, str(key)))
    elif tree is not None:
        yield keys, tree


def _select_sections(sections: _Sections, base_names: Sequence[str]) -> _Sections:
    """Drop other packages' sections, and refuse one that is a misspelling of ours."""
    selected = {}
    for section, pairs in sections.items():
        base_name = _get_base_name(section)
        if base_name in (*base_names, *_WILDCARD_PATTERNS):
            selected[section] = pairs
            continue
        names = [name for name, _ in pairs]
        similar_names = get_close_matches(base_name, base_names, 1, _MIN_NAME_SIMILARITY)
        has_our_group = any(name.partition(".")[0] in Config.model_fields for name in names)
        # `model`, the only name without a group, is common in other packages.
        our_names = (list_fields().keys() - {"model"}) & set(names)
        if (similar_names and has_our_group) or 2 * len(our_names) >= len(names):
            suggestion = similar_names[0] if similar_names else "/**"
            raise InputError(
                f"The section {base_name} sets {min(our_names or names)}, but there is no node of "
                f"that name. Did you mean {suggestion}? The nodes are {', '.join(NODE_NAMES)}."
            )
    return selected


def _merge_values(pairs: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in pairs:
        if name in values and values[name] != value:
            raise InputError(f"{name} is both {values[name]!r} and {value!r}. Keep one.")
        values[name] = value
    return values


def _validate_namespace(sections: _Sections, node_name: str) -> None:
    """ROS applies a section `map_node:` in the root namespace only."""
    base_name = _get_base_name(node_name)
    own_sections = [section for section in sections if _get_base_name(section) == base_name]
    if f"/{base_name}" in sections and not any(
        _is_section_match(s, node_name) for s in own_sections
    ):
        raise InputError(
            f"The section {base_name} does not apply to {node_name}, which is in a namespace. "
            f"Did you mean /**/{base_name}?"
        )


def _is_section_match(section: str, node_name: str) -> bool:
    parts = section.split("/")[1:]
    pattern = "".join(_WILDCARD_PATTERNS.get(part, f"/{re.escape(part)}") for part in parts)
    return re.fullmatch(pattern, node_name) is not None


def _get_base_name(node_name: str) -> str:
    return node_name.rpartition("/")[2]
