"""Reads rosbag2's SQLite files. rosbags' reader ignores a killed recorder's write-ahead log."""

import shutil
import sqlite3
import struct
import tempfile
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from ...messages.types import RawMessage
from .bag_file import TopicInfo

MAGIC = b"SQLite f"
_HEADER = struct.Struct(">16xH10xI")  # page size in bytes, and page count at the last commit


class SqliteFile:
    """A `BagFile` in rosbag2's SQLite format. A truncated one is read up to the damage."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            page_bytes, page_count = _HEADER.unpack(file.read(_HEADER.size))
        page_bytes, file_bytes = (65536 if page_bytes == 1 else page_bytes), path.stat().st_size
        has_wal = path.with_name(f"{path.name}-wal").exists()
        self.is_truncated = not has_wal and file_bytes < page_count * page_bytes
        if self.is_truncated and file_bytes % page_bytes:
            # SQLite would pad the partial last page with zeros, and return them as pixels.
            self._temporary_copy = tempfile.NamedTemporaryFile(prefix="reflect-depth-")  # noqa: SIM115
            path = Path(shutil.copyfile(path, self._temporary_copy.name))
            self._temporary_copy.truncate(file_bytes - file_bytes % page_bytes)
        # Opened as immutable, SQLite writes nothing beside the file, but reads no log either.
        self._uri = f"{path.resolve().as_uri()}?{'mode=ro' if has_wal else 'immutable=1'}"
        rows = self._query_rows("SELECT id, name, type FROM topics")
        self._topics_by_id = {
            int(topic_id): (str(topic), str(msgtype)) for topic_id, topic, msgtype in rows
        }
        counts = Counter(
            topic_id for (topic_id,) in self._query_rows("SELECT topic_id FROM messages")
        )
        self.topics = {
            topic: TopicInfo(name, counts[topic_id])
            for topic_id, (topic, name) in self._topics_by_id.items()
        }

    def iter_messages(self, topics: Collection[str]) -> Iterator[RawMessage]:
        """Yield the messages on `topics`: by log time, or by row if the file is truncated."""
        topic_ids = [
            topic_id for topic_id, (topic, _) in self._topics_by_id.items() if topic in topics
        ]
        condition = f"topic_id IN ({','.join(map(str, topic_ids))})"
        query = (
            f"SELECT topic_id, timestamp, data FROM messages WHERE {condition} ORDER BY timestamp"
        )
        if self.is_truncated:
            # The timestamp index is truncated too. sqlite3 prefetches one row, and so loses the
            # row before an error. All rows are visited, so that this is the file's last row and
            # not the last one that matches, which may be a topic's only message.
            data_column = f"CASE WHEN {condition} THEN data END"
            query = f"SELECT topic_id, timestamp, {data_column} FROM messages ORDER BY id"
        for topic_id, log_ns, payload in self._query_rows(query):
            if isinstance(payload, bytes) and isinstance(log_ns, int):
                yield RawMessage(*self._topics_by_id[topic_id], log_ns, payload)

    def _open_database(self) -> sqlite3.Connection:
        database = sqlite3.connect(self._uri, uri=True, check_same_thread=False)
        database.execute("PRAGMA writable_schema = ON")  # or SQLite rejects a truncated file
        return database

    def _query_rows(self, query: str) -> Iterator[Any]:
        with closing(self._open_database()) as database:
            try:
                yield from database.execute(query)
            except sqlite3.DatabaseError:
                if not self.is_truncated:
                    raise
