"""Queries on a bag's topics, shared by camera discovery and pose discovery."""

from collections.abc import Iterable, Sequence
from typing import Any

from ...errors import InputError
from ...ingest.tf_topics import get_namespace, is_from_other_robot, is_in_namespace, rank_tf_topics
from ...messages.video.packet import to_video_packet
from .reader import BagReader
from .transforms import BagTransforms


class TopicCatalog:
    """A bag's topics, with the problems that discovery finds in them.

    Discovery appends to `missing_inputs` and continues, so that one error lists every problem.
    """

    def __init__(self, reader: BagReader) -> None:
        self.reader = reader
        self.transforms = BagTransforms(reader)
        self.missing_inputs: list[str] = []  # what is absent or ambiguous, each with its remedy
        self.notices = list(reader.notices)  # problems that leave the bag usable
        self._first_messages: dict[str, Any] = {}

    def list_topics(self, *msgtypes: str) -> list[str]:
        """Return the sorted topics that have at least one message of one of `msgtypes`."""
        topics = self.reader.topics.items()
        return sorted(name for name, (msgtype, count) in topics if count and msgtype in msgtypes)

    def resolve_topics(self, names: Sequence[str], *msgtypes: str) -> list[str]:
        """Return the topics that match `names`, with or without a leading slash.

        A name with no topic of one of `msgtypes` is reported in `missing_inputs`.
        """
        topics_by_name = {topic.lstrip("/"): topic for topic in self.list_topics(*msgtypes)}
        resolved_topics = []
        for name in names:
            if name.lstrip("/") in topics_by_name:
                resolved_topics.append(topics_by_name[name.lstrip("/")])
                continue
            type_names = " or ".join(msgtype.rpartition("/")[2] for msgtype in msgtypes)
            choices = ", ".join(topics_by_name.values()) or "none"
            self.missing_inputs.append(
                f"{type_names} messages on {name}. Topics of that type: {choices}."
            )
        return resolved_topics

    def read_first_message(self, topic: str) -> Any:
        """Return the first intact message on `topic`, deserialised; video as a `VideoPacket`."""
        if topic in self._first_messages:
            return self._first_messages[topic]
        for message in self.reader.iter_messages([topic]):
            try:
                first = message.deserialize_message()
            except InputError:
                continue
            return self._first_messages.setdefault(topic, to_video_packet(first) or first)
        raise InputError(f"Every message on {topic} is damaged. Restore the bag from a copy.")

    def remove_other_robots_topics(self, topics: Iterable[str], camera_topic: str) -> list[str]:
        """Return those of `topics` that may belong to the robot that has `camera_topic`.

        If the robot's TF is in a namespace, its other topics are expected there too.
        """
        tf_topics = self.transforms.available_topics
        robot_namespace = get_namespace(next(iter(rank_tf_topics(tf_topics, camera_topic)), "/tf"))
        return [
            topic
            for topic in topics
            if is_in_namespace(topic, robot_namespace)
            and not is_from_other_robot(topic, camera_topic, tf_topics)
        ]
