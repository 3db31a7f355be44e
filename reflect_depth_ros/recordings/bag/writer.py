"""Writes bags in the rosbag2 format."""

import errno
import shutil
import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from rosbags.interfaces import (
    Qos,
    QosDurability,
    QosHistory,
    QosLiveliness,
    QosReliability,
    QosTime,
)
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin, Writer

from ...errors import InputError
from ...messages.types import RawMessage, is_static_tf, load_typestore
from ...storage.atomic import require_empty_directory, write_atomically

_INFINITE_DURATION = QosTime(9223372036, 854775807)  # rmw's infinite duration
_LATCHED_QOS = Qos(
    history=QosHistory.KEEP_LAST,
    depth=100,
    reliability=QosReliability.RELIABLE,
    durability=QosDurability.TRANSIENT_LOCAL,
    deadline=_INFINITE_DURATION,
    lifespan=_INFINITE_DURATION,
    liveliness=QosLiveliness.AUTOMATIC,
    liveliness_lease_duration=_INFINITE_DURATION,
    avoid_ros_namespace_conventions=False,
)
Storage = Literal["sqlite3", "mcap"]


def write_bag(
    messages: Iterable[RawMessage], output_directory: Path, storage: Storage = "sqlite3"
) -> None:
    """Write `messages` to a new bag, atomically. Humble plays MCAP only with a plugin."""
    require_empty_directory(output_directory)
    output_directory = output_directory.resolve()
    # rosbags puts the path in a URI without escaping it.
    if storage == "sqlite3" and set(str(output_directory)) & set("#?%"):
        raise InputError(
            f"SQLite cannot be written to {output_directory}. Remove #, ? and % from the path, "
            "or use MCAP."
        )
    with write_atomically(output_directory) as temporary_path:
        bag_directory = temporary_path / output_directory.name  # rosbags names the files after this
        with _open_writer(_create_writer(bag_directory, storage), ()) as write_message:
            for message in messages:
                write_message(message)
        for file in list(bag_directory.iterdir()):
            file.rename(temporary_path / file.name)
        bag_directory.rmdir()


@contextmanager
def open_mcap_writer(
    path: Path, latched: Collection[str]
) -> Iterator[Callable[[RawMessage], None]]:
    """Yield a function that writes a message to a zstd-compressed, single-file bag.

    The file replaces `path` atomically on exit. The `latched` topics are transient-local.
    """
    with write_atomically(path) as temporary_path:
        directory = temporary_path.with_suffix("")
        writer = _create_writer(directory, "mcap")
        writer.set_compression(CompressionMode.STORAGE, CompressionFormat.ZSTD)
        try:
            with _open_writer(writer, latched) as write_message:
                yield write_message
            (directory / temporary_path.name).rename(temporary_path)
        finally:
            shutil.rmtree(directory, ignore_errors=True)


def _create_writer(directory: Path, storage: Storage) -> Writer:
    # Version 9 changed how QoS is written, and Humble cannot read it.
    return Writer(directory, version=8, storage_plugin=StoragePlugin[storage.upper()])


@contextmanager
def _open_writer(
    writer: Writer, latched: Collection[str]
) -> Iterator[Callable[[RawMessage], None]]:
    connections = {}

    def write_message(message: RawMessage) -> None:
        topic, msgtype, log_ns, data = message
        if topic not in connections:
            qos = [_LATCHED_QOS] if is_static_tf(topic) or topic in latched else []
            connections[topic] = writer.add_connection(
                topic, msgtype, typestore=load_typestore(), offered_qos_profiles=qos
            )
        writer.write(connections[topic], log_ns, data)

    try:
        with writer:
            yield write_message
    except sqlite3.OperationalError as error:
        raise OSError(errno.ENOSPC if "full" in str(error) else errno.EIO, str(error)) from error
