"""The interface of bags and TUM directories."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..config import InputConfig
from ..errors import InputError
from ..geometry import Frame
from ..ingest.input_log import InputLog
from ..messages.types import RawMessage


class Recording(ABC):
    """Images with their calibration and poses, on disk."""

    path: Path
    config: InputConfig  # completed with the detected pose source
    contents: list[str]  # one line for each topic or list file
    world_frame: str  # the frame that `T_odom_cam` is in
    image_count: int  # an upper bound on the number of frames
    camera_count: int
    sources: dict[str, str]  # what is read, by role: image, calibration, poses, ...
    topics: dict[str, str]  # the same roles' topics in `iter_messages`
    log: InputLog  # of the latest pass through `frames`

    def frames(self) -> Iterator[Frame]:
        """Yield every usable frame in order. If there is none, raise `InputError` with causes."""
        self.log, is_empty = InputLog(), True
        for frame in self._iter_frames():
            is_empty = False
            yield frame
        if is_empty:
            raise InputError("\n".join([f"{self.path} gave no usable frame.", *self.log.lines()]))

    def find_first_T_map_odom(self) -> np.ndarray | None:
        """Return the first localisation, if any. It also applies to the frames before it."""
        return None

    @abstractmethod
    def iter_messages(self) -> Iterator[RawMessage]:
        """Yield the selected inputs as ROS 2 messages in order of time, to play or to write."""

    @abstractmethod
    def _iter_frames(self) -> Iterator[Frame]:
        """Yield the usable frames, and record the dropped images in `log`."""
