"""Completion samples as tensors on the training device."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional as F

from ...completion.sample_file import Sample
from ...errors import InputError
from ...evaluation.completion import compute_scoring_mask
from ..devices import copy_to_device, get_training_device

Batch = dict[str, Tensor]


def _to_device_tensor(values: np.ndarray) -> Tensor:
    return torch.from_numpy(values).to(get_training_device())


class SampleDataset:
    """Batches of `samples`, which must all have the same grid and classes.

    With `image_paths`, one for each sample, a batch also has `image` and `image_coordinates`.
    """

    def __init__(self, samples: Sequence[Sample], image_paths: Sequence[Path] = ()) -> None:
        if not samples:
            raise InputError("There are no completion samples. Add label sets or increase --rooms.")
        first = samples[0]
        self.spec, self.classes = first.grid.spec, first.classes
        self.channel_count = first.votes.shape[1]
        layouts = {
            (s.tsdf.shape, s.grid.spec.voxel_size_m, s.classes, s.votes.shape[1]) for s in samples
        }
        if len(layouts) > 1:
            raise InputError(
                "The samples differ in grid shape, voxel size or classes. Train on label sets that "
                "were made with the same settings."
            )
        self.volumes = {
            name: _to_device_tensor(np.stack([getattr(sample, name) for sample in samples]))
            for name in ("tsdf", "clean_tsdf", "labels")
        }
        self.volumes["scored"] = _to_device_tensor(
            np.stack([compute_scoring_mask(sample.labels, sample.cells) for sample in samples])
        )
        # Class votes are sparse: each sample owns a slice of `_voxels` and `_votes`.
        offsets = accumulate((len(sample.voxels) for sample in samples), initial=0)
        self._slices = [slice(*bounds) for bounds in pairwise(offsets)]
        self._image_paths = image_paths
        self._voxels = _to_device_tensor(np.concatenate([sample.voxels for sample in samples]))
        self._votes = _to_device_tensor(np.concatenate([sample.votes for sample in samples]))

    def __len__(self) -> int:
        return len(self._slices)

    def __getitem__(self, indices: list[int]) -> Batch:
        """Return (B, X, Z, Y) volumes, still quantised. `votes` has a last axis of classes."""
        device_indices = copy_to_device(torch.tensor(indices))
        slices = [self._slices[index] for index in indices]
        counts = torch.tensor([rows.stop - rows.start for rows in slices])
        offsets = (torch.arange(len(slices)) * self.spec.size).repeat_interleave(counts)
        voxels = torch.cat([self._voxels[rows] for rows in slices]) + copy_to_device(offsets)
        votes = self._votes.new_zeros(len(slices) * self.spec.size, self.channel_count)
        votes[voxels] = torch.cat([self._votes[rows] for rows in slices])
        batch = {name: values[device_indices] for name, values in self.volumes.items()}
        batch["votes"] = votes.unflatten(0, (len(slices), *self.spec.shape))
        return batch | self._load_images(indices) if self._image_paths else batch

    def _load_images(self, indices: list[int]) -> Batch:
        """Return the images, and each voxel's pixel in [-1, 1], or infinity if it has none."""
        files = [load_file(self._image_paths[index]) for index in indices]
        rgb, mapping = (torch.stack([file[name] for file in files]) for name in ("rgb", "mapping"))
        _, height, width, _ = rgb.shape
        factor = mapping.shape[1] // self.spec.shape[0]
        pixels = F.max_pool3d(mapping[:, None].float(), factor)[:, 0]
        coordinates = torch.stack(
            [(pixels % width + 0.5) / width, (pixels // width + 0.5) / height], -1
        )
        coordinates = (2 * coordinates - 1).where(pixels[..., None] >= 0, torch.inf)
        device = get_training_device()
        return {
            "image": rgb.to(device).permute(0, 3, 1, 2) / 255,
            "image_coordinates": coordinates.to(device),
        }
