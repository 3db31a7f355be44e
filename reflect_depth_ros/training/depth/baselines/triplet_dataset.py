"""Triplets of recorded frames: a target, and an earlier and a later source view with parallax."""

import logging
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import numpy as np
import torch
from torch import Tensor

from ....console import track_progress
from ....errors import InputError
from ....geometry import Camera, Frame, Rectifier
from ....geometry.transforms import compute_rotation_angle_rad, invert_transform
from ....recordings import Recording
from ....recordings.checksum import compute_frame_checksum
from .photometric_loss import compute_warp_matrix

_MIN_BASELINE_M = 0.12  # between target and source; a shorter one gives too little parallax
_MAX_BASELINE_M = 0.6  # with a longer one, the views overlap too little
_MAX_ROTATION_RAD = math.radians(30)  # with a larger one, the views overlap too little
_MIN_SPACING_M = 0.02  # a frame closer than this to the previous view is a near duplicate
_SEARCH_VIEW_COUNT = 100  # on each side; bounds the search if the camera oscillates in one spot
_log = logging.getLogger(__name__)

RecordingOpener = Callable[[Path], Recording]


@dataclass(frozen=True)
class _View:
    image_index: int
    camera: Camera
    T_odom_cam: np.ndarray

    def compute_distance_m(self, T_odom_cam: np.ndarray) -> float:
        return math.dist(self.T_odom_cam[:3, 3], T_odom_cam[:3, 3])


class TripletDataset:
    """Batches of (B, 3, H, W, 3) uint8 RGB with the target first, and (B, 2, 3, 4) warp matrices.

    The images are memory-mapped from an unnamed file in `temporary_directory`, so that long
    recordings need little memory. A recording that is unreadable or has no triplet is skipped with
    a warning.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        open_recording: RecordingOpener,
        size: tuple[int, int],
        temporary_directory: Path,
    ) -> None:
        self._size = size
        self.checksum = 0  # of the stored frames
        self._triplets: list[tuple[_View, _View, _View]] = []
        errors = []
        temporary_directory.mkdir(parents=True, exist_ok=True)
        with TemporaryFile(dir=temporary_directory) as file:
            for path in track_progress(paths, "Reading", len(paths)):
                try:
                    self._triplets += self._read_triplets(path, open_recording, file)
                except InputError as error:
                    errors.append(str(error))
            if not self._triplets:
                raise InputError("\n".join(["No recording has a frame to train on.", *errors]))
            file.flush()
            self._rgb = np.memmap(file, np.uint8, "r").reshape(-1, size[1], size[0], 3)
        for message in errors:
            _log.warning("Skipped a recording: %s", message)

    @property
    def cameras(self) -> set[Camera]:
        """The distinct rectified cameras of the target views."""
        return {target.camera for target, _, _ in self._triplets}

    def __len__(self) -> int:
        return len(self._triplets)

    def __getitem__(self, indices: list[int]) -> tuple[Tensor, Tensor]:
        triplets = [self._triplets[index] for index in indices]
        rgb = self._rgb[np.array([[view.image_index for view in triplet] for triplet in triplets])]
        warps = [
            [
                compute_warp_matrix(
                    target.camera,
                    source.camera,
                    invert_transform(source.T_odom_cam) @ target.T_odom_cam,
                )
                for source in sources
            ]
            for target, *sources in triplets
        ]
        return torch.from_numpy(np.asarray(rgb)), torch.from_numpy(np.array(warps))

    def _read_triplets(
        self, path: Path, open_recording: RecordingOpener, file: IO[bytes]
    ) -> list[tuple[_View, _View, _View]]:
        triplets = []
        for views in self._store_views(open_recording(path).frames(), file):
            for i, target in enumerate(views):
                earlier = _find_source(target, reversed(views[max(i - _SEARCH_VIEW_COUNT, 0) : i]))
                later = _find_source(target, views[i + 1 : i + 1 + _SEARCH_VIEW_COUNT])
                if earlier and later:
                    triplets.append((target, earlier, later))
        if not triplets:
            raise InputError(
                f"{path} has no frame with both an earlier and a later frame at a distance of "
                f"{_MIN_BASELINE_M:g} to {_MAX_BASELINE_M:g} m and within "
                f"{math.degrees(_MAX_ROTATION_RAD):.0f} degrees. Record while the camera "
                "translates: a stationary or only rotating camera has no parallax."
            )
        return triplets

    def _store_views(self, frames: Iterable[Frame], file: IO[bytes]) -> Iterable[list[_View]]:
        """Append the rectified images to `file`, and return each camera's views in order."""
        get_rectifier = cache(Rectifier)
        views_by_camera: dict[str, list[_View]] = {}
        for frame in frames:
            views = views_by_camera.setdefault(frame.frame_id, [])
            if views and views[-1].compute_distance_m(frame.T_odom_cam) < _MIN_SPACING_M:
                continue
            assert frame.rgb is not None
            self.checksum = compute_frame_checksum(frame, self.checksum)
            rectifier = get_rectifier(frame.calibration, *self._size)
            rgb = rectifier.color(frame.rgb)
            views.append(_View(file.tell() // rgb.size, rectifier.camera, frame.T_odom_cam))
            file.write(rgb.tobytes())
        return views_by_camera.values()


def _find_source(target: _View, candidates: Iterable[_View]) -> _View | None:
    """Return the first candidate with enough baseline, or None if that one overlaps too little."""
    for view in candidates:
        if (baseline_m := view.compute_distance_m(target.T_odom_cam)) >= _MIN_BASELINE_M:
            angle_rad = compute_rotation_angle_rad(
                invert_transform(view.T_odom_cam) @ target.T_odom_cam
            )
            has_overlap = baseline_m <= _MAX_BASELINE_M and angle_rad <= _MAX_ROTATION_RAD
            return view if has_overlap else None
    return None
