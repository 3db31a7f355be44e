"""The `floor.yaml` of a TUM directory: the height of the floor that the robot drove on."""

import math
from pathlib import Path

import numpy as np
import yaml
from scipy.spatial.transform import Rotation

from ...errors import InputError
from ...geometry.transforms import MAX_POSITION_M, make_transform
from ...storage.validation import check_version
from ...storage.yaml_file import read_yaml

FLOOR_FILE = "floor.yaml"
_VERSION = 1


def write_floor(directory: Path, floor_z_m: float) -> None:
    """Write `floor_z_m`, in the world frame, to the floor file of `directory`."""
    fields = {"format_version": _VERSION, "floor_z_m": float(floor_z_m)}
    (directory / FLOOR_FILE).write_text(yaml.safe_dump(fields, sort_keys=False))


def read_floor(directory: Path) -> float | None:
    """Return `floor_z_m` from the floor file of `directory`, or None if there is no file."""
    path = directory / FLOOR_FILE
    if not path.exists():
        return None
    remedy = f"Write the lines `format_version: {_VERSION}` and `floor_z_m: 0.0`, or remove it."
    try:
        fields = read_yaml(path)
        check_version(path, fields["format_version"], _VERSION)
        floor_z_m = float(fields["floor_z_m"])
    except InputError:
        raise
    except (yaml.YAMLError, KeyError, TypeError, ValueError, OverflowError) as error:
        raise InputError(f"Cannot read {path} ({error!r}). {remedy}") from error
    if not abs(floor_z_m) < MAX_POSITION_M:
        raise InputError(
            f"{path} gives a height of floor_z_m={floor_z_m}, which is out of range. {remedy}"
        )
    return floor_z_m


def compute_T_world_footprint(T_world_cam: np.ndarray, floor_z_m: float) -> np.ndarray:
    """Return the level frame on the floor below an optical frame, with the same heading."""
    right = T_world_cam[:3, 0]  # unlike the view direction, it stays level when the camera tilts
    heading = Rotation.from_rotvec([0, 0, math.atan2(right[0], -right[1])])
    return make_transform(heading.as_matrix(), [*T_world_cam[:2, 3], floor_z_m])
