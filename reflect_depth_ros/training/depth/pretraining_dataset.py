"""Rendered still images, in one file per room. Training starts before all rooms are rendered."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from filelock import FileLock
from safetensors import safe_open
from torch import Tensor

from ...config.simulation import Furniture
from ...networks.starter import CANONICAL_FOCAL_RATIO
from ...storage.validation import check_version
from ..checkpoint import write_tensors

FORMAT_VERSION = 1
VIEWS_PER_ROOM = 16  # images in each file
_IMAGE_SIZE = (224, 168)  # width and height in pixels: the input size of `starter`
_TENSOR_NAMES = ("rgb", "depth_m", "labels")
_INITIAL_ROOM_FRACTION = 0.04  # of the rooms, which the first step samples from
_GROWTH_FRACTION = 0.75  # of the run, over which the sampled range grows by all rooms
_RECENCY_EXPONENT = 0.7  # below 1, so that recently added rooms are sampled more often
_LIGHT_FURNITURE_PERIOD = 8  # one training room in this many has `light` furniture


def select_furniture(furniture: Furniture, seed: int) -> Furniture:
    """Return the furniture of training room `seed`: `light` for every eighth, else `furniture`."""
    return furniture if seed % _LIGHT_FURNITURE_PERIOD else "light"


def ensure_room_file(directory: Path, furniture: Furniture, seed: int) -> Path:
    """Return the path of the file of room `seed`, and render it first if it does not exist.

    The stored depth is scaled to `CANONICAL_FOCAL_RATIO`.
    """
    path = directory / furniture / f"{seed}.safetensors"
    with FileLock(path.with_suffix(".lock")):
        if path.exists():
            return path
        from ...simulation.stills import render_stills  # only rendering needs Open3D

        views = list(
            render_stills(seed, select_furniture(furniture, seed), _IMAGE_SIZE, VIEWS_PER_ROOM)
        )
        focals_px = np.sqrt([view.camera.fx * view.camera.fy for view in views])[:, None, None]
        depth_m = np.stack([_downsample_image(view.depth_m) for view in views])
        arrays = (
            np.stack([view.rgb for view in views]),
            (depth_m * CANONICAL_FOCAL_RATIO * _IMAGE_SIZE[0] / focals_px).astype(np.float16),
            np.stack([_downsample_image(view.labels) for view in views]),
        )
        tensors = dict(zip(_TENSOR_NAMES, map(torch.from_numpy, arrays), strict=True))
        write_tensors(path, tensors, {"version": str(FORMAT_VERSION)})
    return path


def _downsample_image(image: np.ndarray) -> np.ndarray:
    return cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_NEAREST_EXACT)


class StillImageDataset:
    """Batches of (B, H, W, 3) RGB, with depth and labels at half that size."""

    def __init__(self, directory: Path, furniture: Furniture, seeds: Sequence[int]) -> None:
        self._directory = directory
        self._furniture = furniture
        self._seeds = seeds
        self._files: dict[int, Any] = {}  # memory-mapped, so the page cache limits memory use

    def __len__(self) -> int:
        return len(self._seeds) * VIEWS_PER_ROOM

    def __getitem__(self, indices: list[int]) -> list[Tensor]:
        items = [(self._get_file(i // VIEWS_PER_ROOM), i % VIEWS_PER_ROOM) for i in indices]
        return [
            torch.from_numpy(np.stack([file.get_slice(name)[view] for file, view in items]))
            for name in _TENSOR_NAMES
        ]

    def _get_file(self, room_index: int) -> Any:
        if room_index not in self._files:
            path = ensure_room_file(self._directory, self._furniture, self._seeds[room_index])
            self._files[room_index] = file = safe_open(path, "numpy")
            check_version(path, int(file.metadata()["version"]), FORMAT_VERSION)
        return self._files[room_index]


class ProgressiveDataset:
    """`draw_count` random draws from a prefix of `stills` that grows with the draw's index.

    Early steps need only the first rooms, so training does not wait until all are rendered.
    """

    def __init__(self, stills: StillImageDataset, draw_count: int) -> None:
        self._stills = stills
        self._draw_count = draw_count

    def __len__(self) -> int:
        return self._draw_count

    def __getitem__(self, draws: list[int]) -> list[Tensor]:
        fraction = min(1, _INITIAL_ROOM_FRACTION + draws[0] / self._draw_count / _GROWTH_FRACTION)
        prefix_length = fraction * len(self._stills)
        positions = np.random.default_rng(draws[0]).random(len(draws)) ** _RECENCY_EXPONENT
        return self._stills[(positions * prefix_length).astype(int).tolist()]
