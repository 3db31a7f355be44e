"""Validation errors of the settings, reported by flag name."""

import io
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from functools import partial

from pydantic import ValidationError

from ..config.flat import describe_validation_error


@contextmanager
def report_invalid_flags(prog: str, arguments: Sequence[str]) -> Iterator[None]:
    """Replace the pydantic text that tyro prints before it exits. Other output passes through."""
    output = io.StringIO()
    try:
        with redirect_stderr(output):
            yield
    except SystemExit as exit_request:
        cause = exit_request.__context__
        while cause is not None and not isinstance(cause, ValidationError):
            cause = cause.__context__
        if cause is not None:
            message = describe_validation_error(cause, partial(_find_flag, arguments, cause.title))
            output = io.StringIO(f"{prog}: {message}\n")
        raise
    finally:
        sys.stderr.write(output.getvalue())


def _find_flag(arguments: Sequence[str], class_name: str, name: str) -> str:
    """Return the flag in `arguments` that sets the field `name` of the class `class_name`."""
    field = name.partition(".")[0].replace("_", "-")
    flags = [word.partition("=")[0].replace("_", "-") for word in arguments if word[:2] == "--"]
    matches = [flag for flag in flags if flag[2:].rpartition(".")[2] == field]
    # Two groups can have a field of one name: the flags of `MapConfig` start with `--map.`.
    group_prefix = f"--{class_name.removesuffix('Config').lower()}."
    matches.sort(key=lambda flag: not flag.startswith(group_prefix))
    return matches[0] if matches else name
