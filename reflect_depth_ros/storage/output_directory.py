"""Exclusive access to the output directory of a resumable command: `map`, `label` or `train`.

Each command keeps a state file in the directory. That file distinguishes a directory that the
command may resume from one with unrelated contents.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ..errors import InputError
from .atomic import (
    remove_temporary_files,
    remove_temporary_files_for,
    require_empty_directory,
    write_file,
)

LOCK_FILE = ".lock"


@contextmanager
def acquire_output_directory(
    directory: Path, state_file_name: str, initial_state: str
) -> Iterator[None]:
    """Lock `directory` for one run, and remove the temporary files that a killed run left.

    If the state file is missing, `directory` must be new or empty, and the file is created with
    the text `initial_state`. Raises `InputError` if another run holds the lock.
    """
    require_empty_or_resumable(directory, state_file_name)
    if not (directory / state_file_name).exists():
        write_file(directory / state_file_name, initial_state)
    lock = FileLock(directory / LOCK_FILE)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another run is writing {directory}. Wait for it to end.") from None
    try:
        remove_temporary_files(directory)
        yield
    finally:
        lock.release()


def require_empty_or_resumable(directory: Path, state_file_name: str) -> None:
    """Raise `InputError` unless `directory` is new, is empty or contains the state file."""
    if not (directory / state_file_name).exists():
        remove_temporary_files_for(directory / state_file_name)
        require_empty_directory(directory)


def require_same_settings(
    directory: Path, stored: Mapping[str, object], requested: Mapping[str, object]
) -> None:
    """Raise `InputError` if a setting differs from that of the run stored in `directory`.

    A setting that only one side has is ignored, since releases add and remove settings.
    """
    differences = [
        f"{name} (stored {stored[name]!r}, requested {value!r})"
        for name, value in requested.items()
        if name in stored and stored[name] != value
    ]
    if differences:
        raise InputError(
            f"{directory} holds a run with other {', '.join(differences)}. Repeat that run's "
            "command, choose another output directory, or remove this one."
        )
