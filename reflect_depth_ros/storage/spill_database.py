"""A temporary SQLite key-value store for data that exceeds a memory budget."""

import sqlite3
import weakref
from collections.abc import Iterator
from contextlib import contextmanager


class SpillDatabase:
    """Binary records by integer key, in a temporary file.

    The file is deleted when the process ends, even if it is killed. Disk errors raise `OSError`.
    """

    def __init__(self) -> None:
        self._database = sqlite3.connect("", isolation_level=None, check_same_thread=False)
        weakref.finalize(self, self._database.close)
        self._database.executescript(
            "PRAGMA page_size = 8192; PRAGMA cache_size = 16; PRAGMA journal_mode = MEMORY;"
            "CREATE TABLE pages (key INTEGER PRIMARY KEY, record BLOB)"
        )

    def write_record(self, key: int, record: bytes) -> None:
        """Store `record` under `key`, replacing any earlier record."""
        with _convert_to_os_error():
            self._database.execute("REPLACE INTO pages VALUES (?, ?)", (key, record))

    def read_record(self, key: int) -> bytes:
        """Return the record stored under `key`, which must exist."""
        with _convert_to_os_error():
            rows = self._database.execute("SELECT record FROM pages WHERE key = ?", (key,))
            return rows.fetchone()[0]

    def delete_record(self, key: int) -> None:
        """Delete the record stored under `key`, if there is one."""
        with _convert_to_os_error():
            self._database.execute("DELETE FROM pages WHERE key = ?", (key,))


@contextmanager
def _convert_to_os_error() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise OSError(
            f"The map cannot use its temporary file: {error}. Free some disk space, set "
            "SQLITE_TMPDIR to a larger disk, or increase map.memory_budget_bytes."
        ) from error
