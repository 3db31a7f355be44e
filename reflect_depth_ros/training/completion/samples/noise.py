"""CleanerS's depth noise models. The paper gives only the rates; the other values are assumed."""

from collections.abc import Callable
from dataclasses import replace
from itertools import product

import cv2
import numpy as np
from numpy.random import Generator

from ....completion.sample_file import TSDF_SCALE, Sample

NOISE_KINDS = ("zero", "delta", "mixed")
NOISE_PERCENTAGES = (20, 50, 80)  # of the image that is affected, as in the paper
NOISE_MODELS = {
    f"{kind}_{percent}": (kind, percent)
    for kind, percent in product(NOISE_KINDS, NOISE_PERCENTAGES)
}
# Rows and columns of patches. A sensor's errors are spatially correlated, and noise in single
# pixels would average out within a voxel.
_PATCH_GRID_SHAPE = (30, 40)
_DELTA_STD_M = 0.15  # of a patch's displacement: about two voxels


def add_depth_noise(rng: Generator, depth_m: np.ndarray, kind: str, percent: float) -> np.ndarray:
    """Return `depth_m` with `percent` of its patches removed (`zero`), displaced (`delta`) or both.

    For `mixed`, the removed and the displaced patches are chosen independently.
    """

    def upsample_patches(patches: np.ndarray) -> np.ndarray:
        size = depth_m.shape[::-1]
        return cv2.resize(patches.astype(np.float32), size, interpolation=cv2.INTER_NEAREST)

    is_removed, is_displaced = rng.random((2, *_PATCH_GRID_SHAPE)) < percent / 100
    is_valid = depth_m > 0
    if kind != "zero":
        offsets_m = is_displaced * rng.normal(0, _DELTA_STD_M, _PATCH_GRID_SHAPE)
        depth_m = np.maximum(depth_m + upsample_patches(offsets_m), 0.01)
    if kind != "delta":
        is_valid &= upsample_patches(is_removed) == 0
    return depth_m * is_valid


def create_noisy_samples(
    rng: Generator,
    frame: Sample,
    clean_depth_m: np.ndarray,
    encode_tsdf: Callable[[np.ndarray], np.ndarray],
) -> dict[str, Sample]:
    """Return a copy of `frame` for each of `NOISE_MODELS`, with noise in the teacher's TSDF."""
    tsdfs = {
        name: encode_tsdf(add_depth_noise(rng, clean_depth_m, *model))
        for name, model in NOISE_MODELS.items()
    }
    return {
        name: replace(frame, clean_tsdf=np.rint(tsdf * TSDF_SCALE).astype(np.int8))
        for name, tsdf in tsdfs.items()
    }
