"""Size-limited reading of YAML files, without aliases or deep nesting."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from .validation import check_file

MAX_YAML_BYTES = 2**15  # for hand-written files; it bounds the parsing time
_MAX_YAML_DEPTH = 20  # nesting levels; the parser is recursive


class YamlPairs(list[tuple[Any, Any]]):
    """A YAML mapping as (key, value) pairs, in which a key may repeat."""


class _PairsLoader(yaml.SafeLoader):
    pass


_PairsLoader.add_constructor(
    "tag:yaml.org,2002:map", lambda loader, node: YamlPairs(loader.construct_pairs(node, deep=True))
)


def read_yaml(path: Path, loader: type[yaml.BaseLoader | yaml.SafeLoader] = yaml.SafeLoader) -> Any:
    """Read a hand-written file. Raises `yaml.YAMLError` for invalid syntax or a duplicate key."""
    with _read_yaml_text(path, MAX_YAML_BYTES) as text:
        _check_unique_keys(yaml.compose(text, loader))
        return yaml.load(text, loader)


def read_yaml_pairs(path: Path, max_bytes: int) -> Any:
    """Like `read_yaml`, for a format that allows duplicate keys: each mapping is `YamlPairs`."""
    with _read_yaml_text(path, max_bytes) as text:
        return yaml.load(text, _PairsLoader)


@contextmanager
def _read_yaml_text(path: Path, max_bytes: int) -> Iterator[bytes]:
    """Yield the text with tabs expanded, and convert parsing errors to `yaml.YAMLError`."""
    text = check_file(path, max_bytes).read_bytes()
    try:
        _check_aliases_and_depth(text.expandtabs())
        yield text.expandtabs()
    # PyYAML raises the built-in errors for a malformed date, number or tag.
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:
        tab_advice = "\nIndent every line with spaces, not tabs." * (b"\t" in text)
        raise yaml.YAMLError(f"{error}{tab_advice}") from error


def _check_unique_keys(node: yaml.Node | None) -> None:
    """Reject a duplicate key, of which PyYAML would keep only the last value."""
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _check_unique_keys(item)
    elif isinstance(node, yaml.MappingNode):
        line_numbers: dict[str, int] = {}
        for key, value in node.value:
            name, line_number = str(key.value), key.start_mark.line + 1
            if name in line_numbers:
                raise yaml.YAMLError(
                    f"The key {name} is on both line {line_numbers[name]} and line {line_number}. "
                    "Keep one."
                )
            line_numbers[name] = line_number
            _check_unique_keys(value)


def _check_aliases_and_depth(text: bytes) -> None:
    """Reject deep nesting and aliases, which can expand to billions of values."""
    depth = 0
    for event in yaml.parse(text):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if isinstance(event, yaml.AliasEvent) or depth > _MAX_YAML_DEPTH:
            raise yaml.YAMLError(
                f"YAML aliases and nesting over {_MAX_YAML_DEPTH} levels are not supported:\n"
                f"{event.start_mark}"
            )
