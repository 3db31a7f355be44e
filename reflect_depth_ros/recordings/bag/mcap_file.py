"""Reads MCAP files, including those that were truncated before their index was written."""

import struct
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import IO

import lz4.frame
import zstandard
from mcap.data_stream import ReadDataStream
from mcap.exceptions import McapError
from mcap.opcode import Opcode
from mcap.reader import SeekingReader
from mcap.records import Channel, ChunkIndex, Message, Schema
from mcap.summary import Summary

from ...messages.types import RawMessage
from .bag_file import MAX_RECORD_BYTES, TopicInfo

MAGIC = b"\x89MCAP0\r\n"
_RECORD_HEADER = struct.Struct("<BQ")  # opcode, length
_CHUNK_HEADER = struct.Struct("<28xI")  # up to the length of the compression's name
_PARSE_ERRORS = (McapError, struct.error, ValueError, KeyError, RuntimeError, zstandard.ZstdError)


class McapFile:
    """A `BagFile` that uses the index if it is valid, and otherwise scans the file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with path.open("rb") as file:
            file.seek(-len(MAGIC), 2)
            self.is_truncated = file.read() != MAGIC
            summary = None if self.is_truncated else _read_summary(file)
            if summary and not all(
                _is_chunk_index_valid(file, chunk) for chunk in summary.chunk_indexes
            ):
                summary, self.is_truncated = None, True
        self._is_indexed = summary is not None
        counts: Counter[tuple[str, str]] = Counter()
        if summary and summary.statistics:
            for channel_id, channel in summary.channels.items():
                name = _get_type_name(summary.schemas.get(channel.schema_id), channel)
                count = summary.statistics.channel_message_counts.get(channel_id, 0)
                counts[channel.topic, name] += count
        else:
            counts.update((message.topic, message.msgtype) for message in self._scan_messages())
        self.topics = {topic: TopicInfo(name, count) for (topic, name), count in counts.items()}

    def iter_messages(self, topics: Collection[str]) -> Iterator[RawMessage]:
        """Yield the messages on `topics`: by log time with an index, else in file order."""
        if not self._is_indexed:
            yield from (message for message in self._scan_messages() if message.topic in topics)
            return
        with self._path.open("rb") as file:
            reader = SeekingReader(file, validate_crcs=True, record_size_limit=MAX_RECORD_BYTES)
            for schema, channel, message in reader.iter_messages(list(topics)):
                name = _get_type_name(schema, channel)
                yield RawMessage(channel.topic, name, message.log_time, message.data)

    def _scan_messages(self) -> Iterator[RawMessage]:
        """Yield the complete messages in file order, up to the first damaged record."""
        schemas: dict[int, Schema] = {}
        channels: dict[int, tuple[str, str]] = {}
        with self._path.open("rb") as file, suppress(*_PARSE_ERRORS):
            file.seek(len(MAGIC))
            for opcode, body in _iter_records(file):
                stream = ReadDataStream(BytesIO(body))
                if opcode == Opcode.SCHEMA:
                    schema = Schema.read(stream)
                    schemas[schema.id] = schema
                elif opcode == Opcode.CHANNEL:
                    channel = Channel.read(stream)
                    name = _get_type_name(schemas.get(channel.schema_id), channel)
                    channels[channel.id] = (channel.topic, name)
                elif opcode == Opcode.MESSAGE:
                    message = Message.read(stream, len(body))
                    yield RawMessage(*channels[message.channel_id], message.log_time, message.data)


def _read_summary(file: IO[bytes]) -> Summary | None:
    file.seek(0)
    with suppress(*_PARSE_ERRORS, OSError, OverflowError, MemoryError):  # a string may declare 4 GB
        summary = SeekingReader(file, record_size_limit=MAX_RECORD_BYTES).get_summary()
        if summary and summary.statistics and summary.chunk_indexes:
            return summary
    return None


def _is_chunk_index_valid(file: IO[bytes], chunk: ChunkIndex) -> bool:
    """Return whether a chunk's declared sizes match its index and are within the limit.

    `mcap` allocates the sizes in the chunk header and in the compression header unchecked.
    """
    with suppress(*_PARSE_ERRORS, OSError, OverflowError):
        file.seek(chunk.chunk_start_offset + _RECORD_HEADER.size)
        uncompressed_size, name_length, compressed_size = struct.unpack(
            f"<16xQ4xI{len(chunk.compression)}xQ", file.read(40 + len(chunk.compression))
        )
        frame_header, frame_content_size = file.read(32), 0
        if chunk.compression == "zstd":
            frame_content_size = zstandard.frame_content_size(frame_header)
        elif chunk.compression == "lz4":
            frame_content_size = lz4.frame.get_frame_info(frame_header)["content_size"]
        indexed_sizes = chunk.uncompressed_size, len(chunk.compression), chunk.compressed_size
        matches_index = (uncompressed_size, name_length, compressed_size) == indexed_sizes
        return matches_index and max(*indexed_sizes, frame_content_size) <= MAX_RECORD_BYTES
    return False


def _get_type_name(schema: Schema | None, channel: Channel) -> str:
    name = schema.name if schema else "unknown"
    return name if channel.message_encoding == "cdr" else f"{name} as {channel.message_encoding}"


def _iter_records(stream: IO[bytes], in_chunk: bool = False) -> Iterator[tuple[int, bytes]]:
    """Yield each complete record's opcode and body, also from within a truncated chunk.

    `mcap` would discard such a chunk with all of its complete messages.
    """
    while len(header := stream.read(_RECORD_HEADER.size)) == _RECORD_HEADER.size:
        opcode, length = _RECORD_HEADER.unpack(header)
        if opcode in (0, Opcode.DATA_END):  # a power loss can leave zeros at the end
            return
        body = stream.read(min(length, MAX_RECORD_BYTES))
        if opcode == Opcode.CHUNK and not in_chunk:
            yield from _iter_records(_unpack_chunk(body), in_chunk=True)
        elif len(body) == length:
            yield opcode, body


def _unpack_chunk(body: bytes) -> IO[bytes]:
    name_end = _CHUNK_HEADER.size + _CHUNK_HEADER.unpack_from(body)[0]
    compression, data = body[_CHUNK_HEADER.size : name_end], body[name_end + 8 :]
    if compression == b"zstd":
        return zstandard.ZstdDecompressor().stream_reader(data)
    if compression == b"lz4":
        data = lz4.frame.LZ4FrameDecompressor().decompress(data, MAX_RECORD_BYTES)
    return BytesIO(data)
