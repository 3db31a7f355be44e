"""Validation of input files: size, path and format version."""

import os
import stat
from pathlib import Path

from ..errors import InputError


def check_file(path: Path, max_bytes: int) -> Path:
    """Return `path`, or raise `InputError` unless it is a regular file of at most `max_bytes`.

    Devices and pipes are rejected because reading them may never end.
    """
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"{path} is not a regular file. Check the path.")
    if status.st_size > max_bytes:
        raise InputError(
            f"{path} has {status.st_size:,} bytes, but the limit is {max_bytes:,}. "
            "Check that it is the intended file."
        )
    return path


def resolve_child_path(directory: Path, name: str | Path) -> Path:
    """Return `directory / name`, or raise `InputError` if it is outside `directory`.

    Both `..` and symbolic links are resolved for the check.
    """
    path = directory / name
    if "\0" in str(name) or not Path(os.path.realpath(path)).is_relative_to(directory.resolve()):
        raise InputError(f"{str(name)!r} is outside {directory}. Copy the file into it.")
    return path


def check_version(path: Path, version: object, newest_version: int) -> None:
    """Raise `InputError` unless `version` is an integer from 1 to `newest_version`."""
    if type(version) is not int or version < 1:
        raise InputError(
            f"{path} has no valid format version ({version!r}). Restore it from a copy."
        )
    if version > newest_version:
        raise InputError(
            f"{path} has format version {version}, and this release reads up to {newest_version}. "
            "Upgrade reflect_depth_ros."
        )
