"""An uncompressed image whose pixels are computed only if the frame is used."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any


@dataclass
class LazyImage:
    """The fields of a sensor_msgs/Image. The first access to `data` calls `load_data`."""

    header: Any
    height: int
    width: int
    encoding: str
    step: int
    load_data: Callable[[], Any]  # returns a buffer, or raises `InputError`
    is_bigendian: bool = False

    @cached_property
    def data(self) -> Any:
        """The `height` rows of `step` bytes."""
        return self.load_data()
