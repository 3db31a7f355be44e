"""Selects the TF topics of one robot in a bag, and orders its static transforms in time."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from ...errors import InputError
from ...geometry.trajectory import SECOND_NS
from ...geometry.transform_tree import has_other_prefix
from ...ingest.tf_topics import get_dynamic_topic, get_namespace, get_tf_priority, rank_tf_topics
from ...messages.builder import BAG_BUILDER
from ...messages.headers import get_frame_id
from ...messages.types import TF, RawMessage, is_static_tf
from .reader import BagReader

_SAMPLE_NS = 10 * SECOND_NS  # every periodic publisher on a topic appears within this time


class BagTransforms:
    """The TF topics of a bag, each named by its dynamic topic: `/tf` includes `/tf_static`."""

    def __init__(self, reader: BagReader) -> None:
        self._reader = reader
        self._dynamic_topics = {
            name
            for name, (msgtype, count) in reader.topics.items()
            if count and msgtype == TF and not is_static_tf(name)
        }
        self._static_topics = {get_dynamic_topic(message.topic) for message in reader.static_tf}
        self.available_topics = sorted(self._dynamic_topics | self._static_topics)
        self.selected_topics: list[str] = []
        self.dynamic_topics: list[str] = []  # the selected topics that have dynamic messages
        self.initial_static: list[RawMessage] = []  # each link's first value, whenever recorded
        self.static_changes: list[RawMessage] = []  # later values, in order of `log_ns`

    def select_topics(self, camera_topics: Sequence[str], tf_topic: str) -> None:
        """Select `tf_topic` if given, and the topics in the cameras' namespaces.

        Raises `InputError` if that does not determine one robot.
        """
        requested = [t for t in self.available_topics if t.lstrip("/") == tf_topic.lstrip("/")]
        if tf_topic and not requested:
            raise InputError(f"TF on {tf_topic}. {self.describe_choices()}")
        rankings = [rank_tf_topics(self.available_topics, topic) for topic in camera_topics]
        ranked = sorted(dict.fromkeys(chain(*rankings)), key=get_tf_priority)
        selected = self._remove_conflicts(list(dict.fromkeys(requested + ranked)), bool(requested))
        has_own_tf = [bool(ranking) and ranking[0] in selected for ranking in rankings]
        if not requested and any(has_own_tf) and not all(has_own_tf):
            raise InputError(
                f"One robot: {' and '.join(camera_topics)} do not share a TF tree. "
                "Map each robot's cameras in a run of its own."
            )
        static_topics = [topic for topic in selected if topic in self._static_topics]
        if requested and not static_topics:
            static_topics = [topic for topic in ranked if topic in self._static_topics][:1]
        self.selected_topics = selected
        self.dynamic_topics = [topic for topic in selected if topic in self._dynamic_topics]
        self._split_static(self._get_static_messages(static_topics))

    def describe_choices(self) -> str:
        """Return a sentence with the flag that selects an unselected topic, if there is one."""
        topics = [topic for topic in self.available_topics if topic not in self.selected_topics]
        if not topics:
            return ""
        return f"If it is this camera's, select other TF: --input.tf-topic {' or '.join(topics)}."

    def has_unselected_static_parent(self, frame: str) -> bool:
        """Return whether a static transform on an unselected topic has `frame` as its child."""
        topics = [topic for topic in self.available_topics if topic not in self.selected_topics]
        return frame in _get_child_frames(self._get_static_messages(topics))

    def _remove_conflicts(self, ranked: list[str], is_first_requested: bool) -> list[str]:
        """A topic that defines a frame of a higher-ranked topic belongs to another robot."""
        if len(ranked) < 2:
            return ranked
        selected: dict[str, set[str]] = {}
        for topic in ranked:
            messages = chain(self._get_static_messages([topic]), self._sample_dynamic(topic))
            child_frames = _get_child_frames(messages)
            conflict = next((t for t, frames in selected.items() if frames & child_frames), None)
            if conflict is None:
                selected[topic] = child_frames
            elif not is_first_requested and _are_equal_in_rank(conflict, topic):
                raise InputError(f"A choice of TF: --input.tf-topic {conflict} or {topic}.")
        return list(selected)

    def _sample_dynamic(self, topic: str) -> Iterator[RawMessage]:
        start_ns = None
        for message in self._reader.iter_messages(self._dynamic_topics & {topic}):
            start_ns = message.log_ns if start_ns is None else start_ns
            if message.log_ns > start_ns + _SAMPLE_NS:
                return
            yield message

    def _get_static_messages(self, topics: list[str]) -> list[RawMessage]:
        messages = (m for m in self._reader.static_tf if get_dynamic_topic(m.topic) in topics)
        return sorted(messages, key=lambda message: message.log_ns)

    def _split_static(self, messages: list[RawMessage]) -> None:
        latest_links: dict[str, Any] = {}
        for message in messages:
            initial_links, changed_links = [], []
            for link in message.deserialize_message().transforms:
                child, parent = link.child_frame_id.lstrip("/"), get_frame_id(link)
                previous = latest_links.get(child)
                # A second robot's link is a conflict from the start, and not a change.
                if previous is None or has_other_prefix(get_frame_id(previous), parent):
                    initial_links.append(link)
                elif (get_frame_id(previous), previous.transform) != (parent, link.transform):
                    changed_links.append(link)
                latest_links[child] = link
            self.initial_static += _replace_links(message, initial_links)
            self.static_changes += _replace_links(message, changed_links)


def _get_child_frames(messages: Iterable[RawMessage]) -> set[str]:
    frames = set()
    for message in messages:
        with suppress(InputError):  # reported when the frames are read
            frames |= {
                link.child_frame_id.lstrip("/") for link in message.deserialize_message().transforms
            }
    return frames


def _are_equal_in_rank(topic: str, other_topic: str) -> bool:
    is_same_namespace = get_namespace(topic) == get_namespace(other_topic)
    return is_same_namespace and get_tf_priority(topic) == get_tf_priority(other_topic)


def _replace_links(message: RawMessage, links: list[Any]) -> list[RawMessage]:
    """Return `message` with only `links`, or no message if there are none."""
    if not links:
        return []
    return [
        RawMessage.from_message(
            message.topic, message.log_ns, BAG_BUILDER.create_message(TF, transforms=links)
        )
    ]
