"""Reads a bag of any storage format and any number of files as one stream of messages.

The format is detected from each file's magic bytes. metadata.yaml is not read: a killed recorder
leaves none, and its layout differs between distributions.
"""

import re
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import zstandard

from ...errors import InputError
from ...faults import Fault, FaultCode
from ...messages.types import TF, RawMessage, is_static_tf
from . import mcap_file, ros1_file, sqlite_file
from .bag_file import MAX_RECORD_BYTES, BagFile, TopicInfo

_FORMATS: dict[bytes, Callable[[Path], BagFile]] = {
    mcap_file.MAGIC: mcap_file.McapFile,
    sqlite_file.MAGIC: sqlite_file.SqliteFile,
    ros1_file.MAGIC: ros1_file.Ros1File,
}
_MAX_OPEN_FILES = 3  # bounds disk use: each open .zstd file has a decompressed temporary copy
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_FILE_NAME = re.compile(r"([^.].*?)(?:_(\d+))?\.(?:mcap|db3|bag)(?:\.zstd)?")


class BagReader:
    """Reads the bag at `path`: its directory, its metadata.yaml, or one of its files."""

    def __init__(self, path: Path) -> None:
        self.topics: dict[str, TopicInfo] = {}
        self.static_tf: list[RawMessage] = []
        self.notices: list[Fault] = []
        self._open_cached_file = lru_cache(maxsize=_MAX_OPEN_FILES)(_open_file)
        self._topics_by_file: dict[Path, Collection[str]] = {}
        selected_files, other_files = _find_files(path)
        if other_files:
            notice = f"Only {path.name} is read. Give its directory to read the whole bag."
            self.notices.append(Fault(FaultCode.INPUT_ASSUMED, notice))
        for file in (*other_files, *selected_files):
            try:
                self._add_file(file, is_selected=file in selected_files)
            except InputError as error:
                if selected_files == [file]:
                    raise
                self.notices.append(Fault(FaultCode.INPUT_INVALID, f"Skipped a file: {error}"))

    def iter_messages(self, topics: Collection[str]) -> Iterator[RawMessage]:
        """Yield the messages on `topics`, in the order in which they were recorded."""
        for file, file_topics in self._topics_by_file.items():
            if requested_topics := [topic for topic in topics if topic in file_topics]:
                yield from self._read_messages(file, requested_topics)

    def _add_file(self, file: Path, is_selected: bool) -> None:
        with _translate_errors(file):
            bag_file = self._open_cached_file(file)[0]
        file_topics = {
            name: topic for name, topic in bag_file.topics.items() if topic.message_count
        }
        # Only a bag's first file holds the static transforms that all of them need.
        tf_topics = [name for name, topic in file_topics.items() if topic.msgtype == TF]
        if static_topics := list(filter(is_static_tf, tf_topics)):
            self.static_tf += self._read_messages(file, static_topics)
        if not is_selected:
            return
        self._topics_by_file[file] = file_topics.keys()
        for name, (msgtype, count) in bag_file.topics.items():
            previous_count = self.topics[name].message_count if name in self.topics else 0
            self.topics[name] = TopicInfo(msgtype, previous_count + count)
        if bag_file.is_truncated:
            notice = f"{file.name} is truncated or damaged. Its complete messages are read."
            self.notices.append(Fault(FaultCode.INPUT_INVALID, notice))

    def _read_messages(self, file: Path, topics: Collection[str]) -> Iterator[RawMessage]:
        with _translate_errors(file):
            bag_file, _temporary_file = self._open_cached_file(file)
            for message in bag_file.iter_messages(topics):
                if message.data[:4] == _ZSTD_MAGIC:  # --compression-mode message
                    stream = zstandard.ZstdDecompressor().stream_reader(message.data)
                    message = message._replace(data=stream.read(MAX_RECORD_BYTES))
                yield message


@contextmanager
def _translate_errors(file: Path) -> Iterator[None]:
    """Convert a storage library's exception into an `InputError` that names `file`."""
    try:
        yield
    except (InputError, OSError):
        raise
    except Exception as error:  # each format's library raises its own exception types
        raise InputError(
            f"{file} is damaged ({error}). Restore it from a copy, or repair it with "
            "`mcap recover`, `sqlite3 .recover` or `rosbag reindex`."
        ) from error


def _open_file(file: Path) -> tuple[BagFile, object]:
    """Return the file's reader, and the temporary file that must outlive it, if any."""
    temporary_file = None
    source = file
    is_compressed = _read_magic(file).startswith(_ZSTD_MAGIC)
    if _read_magic(file, zstandard.open if is_compressed else open) not in _FORMATS:
        raise InputError(f"{file} is not an MCAP, SQLite or ROS 1 bag, or is empty.")
    if is_compressed:
        temporary_file = tempfile.NamedTemporaryFile(prefix="reflect-depth-")  # noqa: SIM115
        with zstandard.open(file, "rb") as compressed_stream:
            shutil.copyfileobj(compressed_stream, temporary_file)
        temporary_file.flush()
        source = Path(temporary_file.name)
    return _FORMATS[_read_magic(source)](source), temporary_file


def _read_magic(file: Path, open_: Callable[[Path, str], Any] = open) -> bytes:
    with open_(file, "rb") as stream:
        return stream.read(8)


def _find_files(path: Path) -> tuple[list[Path], list[Path]]:
    """Return the files to read and the other files of the same bag, each in order."""
    is_whole_bag = path.is_dir() or path.name == "metadata.yaml"
    directory = path if path.is_dir() else path.parent
    bags: dict[str, dict[int, Path]] = {}
    # In reverse, so that a file that `ros2 bag play` has decompressed replaces its .zstd.
    for file in sorted(directory.iterdir(), reverse=True):
        if (name := _FILE_NAME.fullmatch(file.name)) and file.is_file():
            bags.setdefault(name[1], {})[int(name[2] or -1)] = file
    files = [bag[number] for bag in bags.values() for number in sorted(bag)]
    if not is_whole_bag:
        is_bag_directory = (directory / "metadata.yaml").exists() or list(bags) == [
            directory.resolve().name
        ]
        return [path], [file for file in files if file != path] if is_bag_directory else []
    if not bags:
        raise InputError(
            f"{directory} is not a recording. A bag has .mcap, .db3 or .bag files, and a TUM "
            "directory has rgb.txt, groundtruth.txt and camera.yaml."
        )
    if len(bags) > 1:
        names = ", ".join(sorted(file.name for file in files))
        raise InputError(f"{directory} contains several bags: {names}. Name one of them.")
    return files, []
