"""Atomic writes of files and directories, and removal of their temporary files."""

import errno
import glob
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..environment import is_writable
from ..errors import InputError

DISK_FULL_ERRNOS = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
_TEMPORARY_PATTERN = ".partial-????????-*"


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, for a file or a new directory, and rename it to `path` on success.

    An existing empty directory is filled and not replaced, since it may be a mount point, a
    symbolic link or the working directory.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    parent = path if (is_empty_directory := _is_empty_directory(path)) else path.parent
    # The suffix stays last because some writers select the file format by it.
    temporary_path = parent / f".partial-{uuid.uuid4().hex[:8]}-{path.name}"
    try:
        yield temporary_path
        for written_path in (*temporary_path.rglob("*"), temporary_path):
            _flush_to_disk(written_path)
        if is_empty_directory and temporary_path.is_dir():
            require_empty_directory(path)
            for entry in list(temporary_path.iterdir()):
                entry.rename(path / entry.name)
        else:
            temporary_path.replace(path)
        _flush_to_disk(parent)
    finally:
        _remove_path(temporary_path)


def write_file(path: Path, content: bytes | str) -> None:
    """Write `content` to `path` atomically.

    Text is encoded as UTF-8. Undecodable bytes of file names in it become question marks.
    """
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(
            content.encode(errors="replace") if isinstance(content, str) else content
        )


def copy_file(source_path: Path, path: Path) -> None:
    """Copy `source_path`, with its modification time, to `path` atomically."""
    with write_atomically(path) as temporary_path:
        shutil.copy2(source_path, temporary_path)


def remove_temporary_files(directory: Path) -> None:
    """Remove the temporary files that killed processes left anywhere under `directory`.

    The caller must be the only writer of `directory`.
    """
    for temporary_path in list(directory.rglob(_TEMPORARY_PATTERN)):
        _remove_path(temporary_path)


def remove_temporary_files_for(path: Path) -> None:
    """Remove the temporary files that killed writers of `path` left next to it.

    The caller must be the only writer of `path`.
    """
    for temporary_path in path.parent.glob(f".partial-????????-{glob.escape(path.name)}"):
        _remove_path(temporary_path)


def _remove_path(temporary_path: Path) -> None:
    if temporary_path.is_dir():
        shutil.rmtree(temporary_path)
    temporary_path.unlink(missing_ok=True)


def _flush_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def require_empty_directory(directory: Path) -> None:
    """Raise `InputError` unless `directory` is new or empty, and writable."""
    if os.path.lexists(directory) and not _is_empty_directory(directory):
        raise InputError(
            f"{directory} already exists. Choose another output directory, or remove it."
        )
    if not is_writable(directory):
        raise InputError(f"{directory} is not writable. Choose another output directory.")


def _is_empty_directory(path: Path) -> bool:
    """Return whether `path` is empty, ignoring `lost+found` and temporary files."""
    return path.is_dir() and all(
        entry.name == "lost+found" or entry.match(_TEMPORARY_PATTERN) for entry in path.iterdir()
    )
