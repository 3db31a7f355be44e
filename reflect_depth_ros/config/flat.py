"""Conversion between `Config` and dotted parameter names such as `map.voxel_size_m`."""

from collections.abc import Callable, Mapping
from difflib import get_close_matches
from functools import reduce
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from ..errors import InputError
from . import Config


def list_fields(group: type[BaseModel] = Config, prefix: str = "") -> dict[str, FieldInfo]:
    """Return the fields of `group` and of its nested groups, by dotted name."""
    fields = {}
    for name, field in group.model_fields.items():
        if isinstance(field.default, BaseModel):
            fields.update(list_fields(type(field.default), f"{prefix}{name}."))
        else:
            fields[prefix + name] = field
    return fields


def flatten_config(config: Config) -> dict[str, Any]:
    """Return every setting by dotted name, as a number, string, boolean, list or None."""
    tree = config.model_dump(mode="json")
    return {name: reduce(dict.__getitem__, name.split("."), tree) for name in list_fields()}


def from_flat(values: Mapping[str, Any]) -> Config:
    """Return the default config with `values` applied. Raises `InputError` for an invalid one."""
    known_names = list(list_fields())
    tree: dict[str, Any] = {}
    for name, value in values.items():
        if name not in known_names:
            suggestion = _find_closest_name(name, known_names)
            raise InputError(f"There is no parameter {name}. Did you mean {suggestion}?")
        *groups, leaf = name.split(".")
        reduce(lambda branch, group: branch.setdefault(group, {}), groups, tree)[leaf] = value
    try:
        return Config.model_validate(tree)
    except ValidationError as error:
        raise InputError(describe_validation_error(error)) from None


def describe_validation_error(
    error: ValidationError, format_name: Callable[[str], str] = str
) -> str:
    """Return one sentence for each invalid value. `format_name` maps dotted names to flags."""
    sentences = []
    for detail in error.errors():
        reason = detail["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        name = ".".join(map(str, detail["loc"]))
        subject = f"{format_name(name)} cannot be {detail['input']!r}: " if name else ""
        sentences.append(f"{subject}{reason.rstrip('.')}.")
    return " ".join(sentences)


def _find_closest_name(name: str, known_names: list[str]) -> str:
    suffix_matches = [full_name for full_name in known_names if full_name.endswith(f".{name}")]
    return (suffix_matches or get_close_matches(name, known_names, n=1, cutoff=0))[0]
