"""Reads and writes the YAML files of ROS's camera_calibration."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from ..errors import InputError
from ..geometry import Calibration, Camera
from ..storage.yaml_file import read_yaml
from .calibration import build_calibration, get_stereo_offset, normalize_model_name
from .stereo_frames import StereoOffset


def read_calibration(path: Path | str, rectified: bool = False) -> Calibration:
    """Read a calibration file. With `rectified`, its distortion is ignored."""
    with _read_fields(path) as fields:
        return build_calibration(
            int(fields["image_width"]),
            int(fields["image_height"]),
            _get_matrix(fields, "camera_matrix"),
            _get_projection(fields),
            _get_distortion_model(fields),
            _get_matrix(fields, "distortion_coefficients"),
            rectified,
        )


def read_stereo_offset(path: Path | str) -> StereoOffset | None:
    """Return the stereo offset in a calibration file's projection matrix, if it has one."""
    with _read_fields(path) as fields:
        return get_stereo_offset(_get_projection(fields))


@contextmanager
def _read_fields(path: Path | str) -> Iterator[dict[str, Any]]:
    """Yield a calibration file's keys and values. Errors in using them name `path`."""
    path = Path(path).expanduser()
    try:
        # Every scalar stays text, for float() to read: YAML 1.1 does not take 1e-3 as a number.
        yield dict(read_yaml(path, yaml.BaseLoader) or {})
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except (OSError, yaml.YAMLError, KeyError, TypeError, ValueError) as error:
        cause = f"the key {error} is missing" if isinstance(error, KeyError) else error
        raise InputError(
            f"Cannot read the calibration {path}: {cause}\nIt should be the YAML file that "
            "ROS's camera_calibration writes."
        ) from error


def _get_matrix(fields: dict[str, Any], key: str) -> list[float]:
    matrix = fields[key]
    values = matrix["data"] if isinstance(matrix, dict) else matrix
    return np.array(values, float).ravel().tolist()


def _get_projection(fields: dict[str, Any]) -> list[float]:
    return _get_matrix(fields, "projection_matrix") if "projection_matrix" in fields else [0.0] * 12


def _get_distortion_model(fields: dict[str, Any]) -> str:
    """Some releases of camera_calibration write `camera_model` in place of `distortion_model`."""
    distortion_model = normalize_model_name(fields.get("distortion_model", ""))
    camera_model = normalize_model_name(fields.get("camera_model", ""))
    if camera_model in ("", "pinhole"):  # the projection, independent of the distortion
        coefficients = _get_matrix(fields, "distortion_coefficients")
        if not (distortion_model or camera_model) and len(coefficients) == 4 and any(coefficients):
            raise InputError(
                "It has 4 distortion coefficients and no distortion_model, so the lens is "
                "ambiguous. Add `distortion_model: equidistant` for a fisheye, else `plumb_bob`."
            )
        return distortion_model
    if distortion_model not in ("", camera_model):
        raise InputError(
            f"camera_model is {fields['camera_model']!r}, but distortion_model is "
            f"{fields['distortion_model']!r}. Remove the one that is wrong."
        )
    return camera_model


def write_calibration(path: Path, camera: Camera) -> None:
    """Write `camera` as a calibration file without distortion."""

    def format_matrix(values: np.ndarray) -> dict[str, Any]:
        return {"rows": len(values), "cols": len(values.T), "data": values.ravel().tolist()}

    fields = {
        "image_width": camera.width,
        "image_height": camera.height,
        "camera_name": "camera",
        "camera_matrix": format_matrix(camera.K),
        "distortion_model": "plumb_bob",
        "distortion_coefficients": format_matrix(np.zeros((1, 5))),
        "rectification_matrix": format_matrix(np.eye(3)),
        "projection_matrix": format_matrix(camera.K @ np.eye(3, 4)),
    }
    path.write_text(yaml.safe_dump(fields, sort_keys=False, default_flow_style=None))
