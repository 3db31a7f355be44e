"""Decides which TF topics, and which other topics, belong to the robot that has the camera."""

import re
from collections.abc import Collection, Iterable
from pathlib import PurePosixPath

from ..messages.types import is_static_tf


def get_dynamic_topic(tf_topic: str) -> str:
    """Return `/robot1/tf` for both `/robot1/tf` and `/robot1/tf_static`."""
    return tf_topic.removesuffix("_static") if is_static_tf(tf_topic) else tf_topic


def get_namespace(topic: str) -> PurePosixPath:
    """Return `/robot1/camera` for `/robot1/camera/image_raw`."""
    return PurePosixPath("/", topic).parent


def remove_transport_suffix(image_topic: str) -> str:
    """Return `/camera/image` for `/camera/image/compressed`, and for the other transports."""
    return re.sub("/(compressed(Depth)?|zstd|ffmpeg|foxglove)$", "", image_topic)


def is_in_namespace(topic: str, namespace: PurePosixPath) -> bool:
    """Return whether `topic` is in `namespace`, at any depth."""
    return get_namespace(topic).is_relative_to(namespace)


def get_tf_priority(tf_topic: str) -> tuple[int, bool]:
    """Return a sort key: the deepest namespace first, then the standard name `tf`."""
    return -len(get_namespace(tf_topic).parts), PurePosixPath(tf_topic).name != "tf"


def rank_tf_topics(tf_topics: Iterable[str], camera_topic: str) -> list[str]:
    """Return the dynamic TF topics whose namespace contains `camera_topic`, nearest first."""
    dynamic_topics = sorted({get_dynamic_topic(topic) for topic in tf_topics})
    candidates = [t for t in dynamic_topics if is_in_namespace(camera_topic, get_namespace(t))]
    return sorted(candidates, key=get_tf_priority)


def is_from_other_robot(topic: str, camera_topic: str, tf_topics: Collection[str]) -> bool:
    """Return whether `topic` belongs to another robot than `camera_topic`.

    It does if it is in a namespace of `tf_topics` that the camera is not in, or if the two
    namespaces first differ by a number only, as `/robot1` and `/robot2` do.
    """
    for namespace in map(get_namespace, tf_topics):
        if is_in_namespace(topic, namespace) and not is_in_namespace(camera_topic, namespace):
            return True
    pairs = zip(get_namespace(topic).parts, get_namespace(camera_topic).parts, strict=False)
    first_difference = next((pair for pair in pairs if pair[0] != pair[1]), ())
    return len({re.sub(r"\d+", "0", name) for name in first_difference}) == 1
