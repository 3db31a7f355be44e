"""The interface of a single bag file, in any storage format."""

from collections.abc import Collection, Iterator
from typing import NamedTuple, Protocol

from ...messages.types import RawMessage

# Twice the largest 4-byte-per-pixel image. A record that declares more is treated as damaged.
MAX_RECORD_BYTES = 2**29


class TopicInfo(NamedTuple):
    """The type and the number of a topic's messages."""

    msgtype: str
    message_count: int


class BagFile(Protocol):
    """One file of a bag. Its messages can be read by several iterators at once."""

    topics: dict[str, TopicInfo]
    is_truncated: bool

    def iter_messages(self, topics: Collection[str]) -> Iterator[RawMessage]:
        """Yield the messages on `topics`, in the order in which they were recorded."""
