"""Selects the live TF topics of one robot. Launch plans import this: standard library only.

The name of a dynamic topic also stands for its static topic: `/tf` includes `/tf_static`.
"""

from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath


def list_tf_topics(camera_topics: Iterable[str], namespace: str) -> list[str]:
    """Return `tf` in `namespace` and in each namespace of `camera_topics`, deepest first."""
    names = [*camera_topics, "tf"]
    paths = {path for name in names for path in PurePosixPath("/", namespace, name).parents}
    return [str(path / "tf") for path in sorted(paths, key=lambda path: (-len(path.parts), path))]


class TfSelector:
    """Excludes a topic that defines a frame of a higher-ranked topic: it is another robot's."""

    def __init__(self, ranked_topics: Sequence[str]) -> None:
        self.child_frames: dict[str, set[str]] = {topic: set() for topic in ranked_topics}
        self.expected_topics: set[str] = set()  # requested by the user, or seen with a publisher

    def select_topics(self) -> list[str]:
        """Return the usable topics. An expected topic that is silent blocks the lower ranks."""
        selected_topics = []
        defined_frames: set[str] = set()
        for topic, frames in self.child_frames.items():
            if frames.isdisjoint(defined_frames):
                selected_topics.append(topic)
                defined_frames |= frames
            if not frames and topic in self.expected_topics:
                break
        return selected_topics
