"""Writes an occupancy grid as the image and the YAML file that `nav2_map_server` loads."""

import json
import re
from pathlib import Path

import numpy as np
import yaml
from PIL import Image

from ..errors import InputError
from ..mapping import OccupancyGrid
from ..storage.atomic import copy_file, write_atomically, write_file

_FREE_GRAY, _UNKNOWN_GRAY, _OCCUPIED_GRAY = 254, 205, 0  # as in Nav2's map saver
# The server computes a pixel's occupancy as 1 - gray / 255, which is 0.1961 for `_UNKNOWN_GRAY`.
# The common `free_thresh` of 0.25 would therefore load unknown cells as free.
_FREE_THRESHOLD, _OCCUPIED_THRESHOLD = 0.196, 0.65


def require_grid(grid: OccupancyGrid | None) -> OccupancyGrid:
    """Return `grid`, or raise `InputError` for None."""
    if grid is None:
        raise InputError(
            "The map has no occupancy grid, because it is empty or its floor height is unknown. "
            "Point the camera at the floor, or provide base_footprint in TF, "
            "input.camera_height_m or map.floor_z_m."
        )
    return grid


def get_image_path(yaml_path: Path) -> Path:
    """Return the path of the image that belongs to `yaml_path`."""
    return yaml_path.with_suffix(".pgm")


def render_grid(grid: OccupancyGrid) -> np.ndarray:
    """Return the uint8 grayscale image of `grid`, with x to the right and y up."""
    gray_by_value = np.full(256, _UNKNOWN_GRAY, np.uint8)
    gray_by_value[[0, 100]] = _FREE_GRAY, _OCCUPIED_GRAY
    return gray_by_value[grid.cells[::-1].view(np.uint8)]


def save_nav2_map(grid: OccupancyGrid, yaml_path: Path) -> None:
    """Write `yaml_path`, and the PGM image with the same stem."""
    image_path = get_image_path(yaml_path)
    # The image is renamed last, so that a full disk leaves an earlier pair of files unchanged.
    with write_atomically(image_path) as temporary_path:
        Image.fromarray(render_grid(grid)).save(temporary_path)
        metadata = {
            "image": image_path.name,
            "mode": "trinary",
            "resolution": float(grid.resolution_m),
            "origin": [*grid.origin_m[:2].round(6).tolist(), 0.0],  # x, y and yaw
            "negate": 0,
            "occupied_thresh": _OCCUPIED_THRESHOLD,
            "free_thresh": _FREE_THRESHOLD,
        }
        text = yaml.safe_dump(
            metadata, sort_keys=False, default_flow_style=None, allow_unicode=True
        )
        write_file(yaml_path, text)


def copy_nav2_map(source_path: Path, yaml_path: Path) -> None:
    """Copy the map `source_path` and the image with its stem. The copy refers to its own image."""
    content, source_image = source_path.read_bytes(), get_image_path(source_path)
    if source_image.exists():
        copy_file(source_image, image_path := get_image_path(yaml_path))
        # The file may be another program's, so all its other text is preserved.
        name = re.escape(source_image.name.encode())
        line = b"image: " + json.dumps(image_path.name, ensure_ascii=False).encode()
        pattern = rb"""\bimage *: *["']?(?:[^\n"']*/)?%b["']?""" % name
        content = re.sub(pattern, lambda _: line, content)
    write_file(yaml_path, content)
