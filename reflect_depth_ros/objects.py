"""Object instances: their type, queries and `objects.json`. docs/formats.md has the format."""

import json
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import product
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from .errors import InputError
from .semantic_classes import ClassName, ColorChannel
from .storage.atomic import write_file
from .storage.versioned_json import JsonFormat

VERSION = 1
_FORMAT = JsonFormat(VERSION, max_bytes=2**26, remedy="Export it again from the saved map.")
_CORNER_SIGNS = np.array(list(product((-0.5, 0.5), repeat=3)))
# The 12 edges of a box, as pairs of indices into `ObjectInstance.corners_m`.
BOX_EDGES = tuple((i, i | bit) for i in range(8) for bit in (1, 2, 4) if not i & bit)

_Fraction = Annotated[float, Field(ge=0, le=1)]
_Length = Annotated[float, Field(gt=0)]


@dataclass(frozen=True)
class ObjectInstance:
    """One object, with an upright oriented box in the map's world frame."""

    id: int  # unique within one `Objects`; it does not identify the object across updates
    class_name: ClassName
    confidence: _Fraction
    center_m: tuple[float, float, float]
    size_m: tuple[_Length, _Length, _Length]  # length, width and height; length >= width
    yaw_rad: float  # of the length axis about z, from -pi/2 to pi/2
    observed_fraction: _Fraction  # of its voxels; the others are completed
    color: tuple[ColorChannel, ColorChannel, ColorChannel]  # of its class

    @property
    def corners_m(self) -> np.ndarray:
        """The (8, 3) corners of the box. `BOX_EDGES` connects them."""
        return (_CORNER_SIGNS * self.size_m) @ self._R_world_box.T + self.center_m

    def compute_distance_m(self, point_m: Sequence[float] | np.ndarray) -> float:
        """Return the distance from `point_m` to the box, 0 inside. For (x, y) it is horizontal."""
        point_m = _validate_point(point_m)
        axes = slice(len(point_m))
        offset_m = (point_m - self.center_m[axes]) @ self._R_world_box[axes, axes]
        return math.hypot(*np.maximum(np.abs(offset_m) - np.divide(self.size_m[axes], 2), 0))

    @property
    def _R_world_box(self) -> np.ndarray:
        cos, sin = math.cos(self.yaw_rad), math.sin(self.yaw_rad)
        return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])


@dataclass(frozen=True)
class Objects:
    """An immutable sequence of `ObjectInstance`."""

    instances: tuple[ObjectInstance, ...]
    class_names: tuple[str, ...]  # all classes that can have instances

    def __len__(self) -> int:
        return len(self.instances)

    def __iter__(self) -> Iterator[ObjectInstance]:
        return iter(self.instances)

    def __getitem__(self, index: int) -> ObjectInstance:
        return self.instances[index]

    def select(
        self,
        class_name: str | None = None,
        *,
        near_m: Sequence[float] | np.ndarray | None = None,
        radius_m: float = math.inf,
        min_confidence: float = 0.0,
    ) -> "Objects":
        """Return the instances that match every argument.

        With `near_m`, a point (x, y) or (x, y, z), they are sorted by the distance to their boxes,
        which is at most `radius_m`.
        """
        if class_name is not None and class_name not in self.class_names:
            raise InputError(
                f"class_name={class_name!r} must be one of {', '.join(self.class_names)}."
            )
        if not radius_m >= 0 or (near_m is None and radius_m != math.inf):
            raise InputError(f"radius_m={radius_m} needs near_m, and must not be negative.")
        if not 0 <= min_confidence <= 1:
            raise InputError(f"min_confidence={min_confidence} must be from 0 to 1.")
        matches = [
            instance
            for instance in self
            if class_name in (None, instance.class_name) and instance.confidence >= min_confidence
        ]
        if near_m is not None:
            point_m = _validate_point(near_m)
            distances_m = [instance.compute_distance_m(point_m) for instance in matches]
            order = np.argsort(distances_m, kind="stable")
            matches = [matches[index] for index in order if distances_m[index] <= radius_m]
        return replace(self, instances=tuple(matches))

    def count_by_class(self) -> dict[str, int]:
        """Return the number of instances of each of `class_names`."""
        counts = Counter(instance.class_name for instance in self)
        return {name: counts[name] for name in self.class_names}

    def save(self, path: str | Path) -> None:
        """Write the JSON file `path` atomically, with one instance on each line."""
        rows = ",".join(f"\n    {json.dumps(asdict(instance))}" for instance in self)
        write_file(
            Path(path).expanduser(),
            f'{{\n  "format_version": {VERSION},\n  "classes": {json.dumps(self.class_names)},\n'
            f'  "objects": [{rows}\n  ]\n}}\n',
        )

    @classmethod
    def load(cls, path: str | Path) -> "Objects":
        """Read a file that `save` wrote."""
        content = _FORMAT.read_model(Path(path).expanduser(), _ObjectFile)
        return cls(content.objects, content.classes)


class _ObjectFile(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, defer_build=True)

    classes: tuple[ClassName, ...]
    objects: tuple[ObjectInstance, ...]


def _validate_point(point_m: Any) -> np.ndarray:
    try:
        values_m = np.asarray(point_m, np.float64)
    except (TypeError, ValueError):
        values_m = np.empty(0)
    if values_m.shape not in ((2,), (3,)) or not np.isfinite(values_m).all():
        raise InputError(f"A point must be finite (x, y) or (x, y, z) in metres, not {point_m!r}.")
    return values_m
