"""Labelled keyframes as training data."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor

from ...errors import InputError
from ...geometry import Camera
from ...inference.manifest import SAME_CAMERA_TOLERANCE, Mounting
from ...labels import LabelledKeyframe, Track

MIN_COVERAGE = 0.05  # fraction of labelled pixels below which a keyframe is not used
MIN_KEYFRAME_COUNT = 10  # leaves at least one keyframe for validation
_VALIDATION_FRACTION = 0.12  # of the keyframes
_MAX_SEGMENT_LENGTH = 30  # keyframes; a long recording is then validated in several segments
_MAX_CACHE_BYTES = 512 << 20  # of decoded keyframes in each process
# Height (m), pitch (rad) and roll (rad). A camera is rigidly mounted if 90% of its keyframes are
# this close to the median.
_MOUNTING_TOLERANCES = (0.05, 0.06, 0.06)


def split_keyframes(
    tracks: Sequence[Track],
) -> tuple[list[LabelledKeyframe], list[LabelledKeyframe]]:
    """Return the training and the validation keyframes.

    Validation takes contiguous segments, because adjacent keyframes are nearly identical.
    """
    keyframes = [k for track in tracks for k in track.keyframes if k.coverage >= MIN_COVERAGE]
    count = len(keyframes)
    if count < MIN_KEYFRAME_COUNT:
        raise InputError(
            f"Only {count} keyframes have labels for at least {MIN_COVERAGE:.0%} of their pixels, "
            f"and training needs {MIN_KEYFRAME_COUNT}. Make a longer recording, and label it."
        )
    segment_length = min(_MAX_SEGMENT_LENGTH, round(count * _VALIDATION_FRACTION))
    period = min(count, round(segment_length / _VALIDATION_FRACTION))
    training: list[LabelledKeyframe] = []
    validation: list[LabelledKeyframe] = []
    for index, keyframe in enumerate(keyframes):
        is_held_out = 0 <= index % period - period // 2 < segment_length
        (validation if is_held_out else training).append(keyframe)
    return training, validation


def find_common_camera(keyframes: Sequence[LabelledKeyframe]) -> Camera | None:
    """Return the camera of `keyframes`, or None if their fields of view differ."""
    first, cameras = keyframes[0].camera, {keyframe.camera for keyframe in keyframes}
    return (
        first
        if all(first.compute_intrinsics_difference(c) <= SAME_CAMERA_TOLERANCE for c in cameras)
        else None
    )


def find_common_mounting(keyframes: Sequence[LabelledKeyframe]) -> Mounting | None:
    """Return the camera's median height, pitch and roll above the floor.

    Returns None for a hand-held camera, for several mountings, or if no keyframe has a floor.
    """
    poses = [(k.T_refined_cam, k.refined_floor_z_m) for k in keyframes]
    mountings = [
        list(dict(Mounting.from_pose(T, z_m)).values()) for T, z_m in poses if z_m is not None
    ]
    if not mountings:
        return None
    median = np.median(mountings, axis=0)
    is_rigid = (np.quantile(np.abs(mountings - median), 0.9, axis=0) <= _MOUNTING_TOLERANCES).all()
    return Mounting(**dict(zip(Mounting.model_fields, median, strict=True))) if is_rigid else None


class KeyframeDataset:
    """Batches of `rgb` (B, H, W, 3), `depth_m` and `weight` (B, H, W), and `K` of a 1x1 image."""

    def __init__(self, keyframes: Sequence[LabelledKeyframe], size: tuple[int, int]) -> None:
        self._keyframes = keyframes
        self._size = size
        self._cache: dict[int, tuple[np.ndarray, ...]] = {}

    def __len__(self) -> int:
        return len(self._keyframes)

    def __getitem__(self, indices: list[int]) -> dict[str, Tensor]:
        columns = zip(*map(self._get_item, indices), strict=True)
        return {
            name: torch.from_numpy(np.stack(values))
            for name, values in zip(("rgb", "depth_m", "weight", "K"), columns, strict=True)
        }

    def _get_item(self, index: int) -> tuple[np.ndarray, ...]:
        """The cache never evicts: with shuffled access, eviction would not raise the hit rate."""
        item = self._cache.get(index) or self._read_item(index)
        if len(self._cache) * sum(values.nbytes for values in item) < _MAX_CACHE_BYTES:
            self._cache[index] = item
        return item

    def _read_item(self, index: int) -> tuple[np.ndarray, ...]:
        keyframe = self._keyframes[index]
        labels = (
            cv2.resize(values, self._size, interpolation=cv2.INTER_NEAREST_EXACT)
            for values in (keyframe.depth_m(), keyframe.weight())
        )
        rgb = cv2.resize(keyframe.rgb(), self._size, interpolation=cv2.INTER_AREA)
        return rgb, *labels, keyframe.camera.with_size(1, 1).K.astype(np.float32)
