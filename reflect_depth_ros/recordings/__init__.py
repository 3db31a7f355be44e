"""Bags and TUM RGB-D directories, read as frames with poses."""

from collections.abc import Sequence
from pathlib import Path

from ..config import InputConfig
from ..errors import InputError
from .recording import Recording
from .tum.recording import TumRecording
from .tum.writer import TumWriter

__all__ = ["Recording", "TumRecording", "TumWriter", "open_recording"]


def open_recording(
    path: Path | str,
    config: InputConfig | None = None,
    *,
    image_topics: Sequence[str] = (),
    depth_topics: Sequence[str] = (),
    info_topics: Sequence[str] = (),
) -> Recording:
    """Open a bag or a TUM directory, by its path or that of one of its files.

    Give one topic per camera, and only if the bag has several candidates. Sensor depth is read only
    from `depth_topics`, where `depth` means a directory's `depth.txt` or a bag's only depth topic.
    """
    path, config = Path(path).expanduser(), config or InputConfig()
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a bag or a TUM directory.")
    list_names = ("rgb.txt", "depth.txt", "groundtruth.txt")
    if path.name in (*list_names, "camera.yaml"):
        path = path.parent
    if any((path / name).exists() for name in list_names[:2]):
        return TumRecording(path, config, with_depth=bool(depth_topics))
    from .bag.recording import BagRecording  # a live node has no use for the storage libraries

    return BagRecording(path, config, image_topics, depth_topics, info_topics)
