"""A cache of files that are slow to build, keyed by a hash of all their inputs.

Each entry is a directory with one file, whose name is its SHA-256.
"""

import hashlib
import json
import logging
import os
import time
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from ..environment import CACHE_VARIABLE, is_writable
from ..errors import InputError
from .atomic import write_file
from .heap import release_free_memory

log = logging.getLogger(__name__)


def compute_file_digest(path: Path) -> str:
    """Return the SHA-256 of a file. The result is reused while its inode and ctime are the same."""
    status = path.stat()
    # A file changed in the last 2 s could change again without getting a new ctime.
    is_cacheable = time.time_ns() - status.st_ctime_ns > 2 * 10**9
    hash_file = _hash_file if is_cacheable else _hash_file.__wrapped__
    return hash_file(path.absolute(), status.st_ino, status.st_ctime_ns)


@lru_cache(maxsize=64)
def _hash_file(path: Path, *_version: int) -> str:
    sha = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            sha.update(chunk)
    return sha.hexdigest()


def get_entry_directory(kind: str, *key_parts: object) -> Path:
    """Return the directory of the cache entry of type `kind` with the key `key_parts`."""
    return get_cache_directory() / kind / hashlib.sha256(repr(key_parts).encode()).hexdigest()[:32]


def find_cached_file(directory: Path) -> Path | None:
    """Return the file of the entry `directory`, or None. A damaged file is removed."""
    for path in directory.glob("[0-9a-f]*"):
        if compute_file_digest(path) == path.stem:
            return path
        log.warning("%s is damaged and will be rebuilt", path)
        path.unlink(missing_ok=True)
    return None


def store_cached_file(directory: Path, suffix: str, content: bytes) -> Path:
    """Store `content` as the only file of the entry `directory`, and return its path."""
    path = directory / f"{hashlib.sha256(content).hexdigest()}{suffix}"
    write_file(path, content)
    for old_path in set(directory.glob("[0-9a-f]*")) - {path}:
        old_path.unlink(missing_ok=True)
    return path


def get_or_create_cached_file(
    directory: Path, suffix: str, create_content: Callable[[], bytes]
) -> Path:
    """Return the file of the entry `directory`, calling `create_content` if it is missing.

    A file lock ensures that only one of several concurrent processes builds it.
    """
    if path := find_cached_file(directory):
        return path
    require_writable_cache(directory)
    directory.mkdir(parents=True, exist_ok=True)
    lock = FileLock(directory / ".lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        log.info("Waiting for another process to finish %s", directory)
        lock.acquire()
    try:
        return find_cached_file(directory) or store_cached_file(directory, suffix, create_content())
    finally:
        lock.release()
        release_free_memory()


def get_cache_directory() -> Path:
    """Return the cache of assembled models, engines and furniture. All of it can be rebuilt."""
    directory = os.environ.get(CACHE_VARIABLE)
    return Path(directory).expanduser() if directory else user_cache_path("reflect_depth_ros")


def require_writable_cache(directory: Path) -> None:
    """Raise `InputError` if the cache entry `directory` cannot be written."""
    if not is_writable(directory):
        raise InputError(
            f"The cache {directory} is not writable. Set {CACHE_VARIABLE} to a writable directory."
        )


def compute_json_digest(*key_parts: object) -> str:
    """Return 32 hexadecimal digits of the SHA-256 of `key_parts`, serialised as JSON."""
    return hashlib.sha256(json.dumps(key_parts, sort_keys=True).encode()).hexdigest()[:32]
