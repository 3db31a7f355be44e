"""Reads ROS 1 bags, and converts their messages to ROS 2 CDR."""

from collections import Counter
from collections.abc import Collection, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from rosbags.interfaces import Connection
from rosbags.rosbag1 import Reader, ReaderError
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from ...errors import InputError
from ...messages.builder import BAG_BUILDER
from ...messages.headers import get_frame_id, get_stamp_ns
from ...messages.types import FFMPEG_PACKET, TF, RawMessage, load_typestore
from .bag_file import TopicInfo

MAGIC = b"#ROSBAG "


class Ros1File:
    """A `BagFile` in the ROS 1 format."""

    is_truncated = False  # a truncated ROS 1 bag has no index, and raises InputError

    def __init__(self, path: Path) -> None:
        self._path = path
        counts: Counter[tuple[str, str]] = Counter()
        try:
            with Reader(path) as reader:
                for connection in reader.connections:
                    counts[_get_topic_and_type(connection)] += connection.msgcount
        except ReaderError as error:
            raise InputError(
                f"{path}: {error} `rosbag reindex` repairs a truncated bag."
            ) from error
        self.topics = {topic: TopicInfo(name, count) for (topic, name), count in counts.items()}

    def iter_messages(self, topics: Collection[str]) -> Iterator[RawMessage]:
        """Yield the messages on `topics`, in order of log time."""
        with Reader(self._path) as reader:
            connections = [
                connection
                for connection in reader.connections
                if _get_topic_and_type(connection)[0] in topics
            ]
            for connection, log_ns, data in reader.messages(connections) if connections else ():
                topic, msgtype = _get_topic_and_type(connection)
                if msgtype == FFMPEG_PACKET:
                    cdr = _convert_ffmpeg_packet(data, connection.msgdef.data)
                else:
                    cdr = bytes(load_typestore().ros1_to_cdr(data, msgtype))
                yield RawMessage(topic, msgtype, log_ns, cdr)


def _convert_ffmpeg_packet(data: bytes, definition: str) -> bytes:
    """Convert by the bag's `definition`: ROS 1 has several, and none is that of ROS 2."""
    packet: Any = _load_ffmpeg_typestore(definition).deserialize_ros1(data, FFMPEG_PACKET)
    header = BAG_BUILDER.build_header(get_stamp_ns(packet), get_frame_id(packet))
    fields = {"header": header, "encoding": packet.encoding, "data": packet.data}
    message = BAG_BUILDER.create_message(FFMPEG_PACKET, **fields, pts=getattr(packet, "pts", 0))
    return BAG_BUILDER.serialize_message(message)


@lru_cache(maxsize=4)
def _load_ffmpeg_typestore(definition: str) -> Typestore:
    typestore = get_typestore(Stores.ROS1_NOETIC)
    typestore.register(get_types_from_msg(definition, FFMPEG_PACKET))
    return typestore


def _get_topic_and_type(connection: Connection) -> tuple[str, str]:
    msgtype = TF if connection.msgtype == "tf/msg/tfMessage" else connection.msgtype
    return f"/{connection.topic.lstrip('/')}", msgtype
