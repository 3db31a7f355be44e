"""Random augmentation of batches of completion samples."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from ..augmentation import jitter_colors, sample_symmetric_uniform
from ..devices import copy_to_device, get_training_device
from .dataset import Batch, SampleDataset

_NO_VOTES_FRACTION = 0.1  # of the samples; simulates a depth camera with no colour image
_REGIONS_PER_SIDE = 5  # the grid is divided horizontally into 5x5 regions
_MISCLASSIFIED_FRACTION = 0.1  # of the regions; simulates a segmenter's errors on real images
_ZOOM_RANGE = 0.2  # the image is scaled by 1 ± this


@dataclass(frozen=True)
class VolumeAugmentation:
    """A flip or 90-degree rotation about the vertical axis, and errors in the class votes."""

    flip_axes: list[int]
    swaps_axes: bool
    has_no_votes: Tensor  # by sample
    is_misclassified: Tensor  # by sample and region
    class_permutation: Tensor  # applies in the misclassified regions

    @classmethod
    def sample_parameters(cls, batch_size: int, channel_count: int) -> "VolumeAugmentation":
        """Return a random augmentation for votes with `channel_count` classes."""
        flips_x, flips_y, swaps_axes = (torch.rand(3) < 0.5).tolist()
        device, regions = get_training_device(), (_REGIONS_PER_SIDE, _REGIONS_PER_SIDE)
        return cls(
            [1] * flips_x + [3] * flips_y,
            swaps_axes,
            torch.rand(batch_size, 1, 1, 1, device=device) < _NO_VOTES_FRACTION,
            torch.rand(batch_size, 1, *regions, device=device) < _MISCLASSIFIED_FRACTION,
            copy_to_device(torch.randperm(channel_count)),
        )

    def __call__(self, batch: Batch) -> Batch:
        votes = batch["votes"]
        _, nx, _, ny, _ = votes.shape
        is_permuted = F.interpolate(self.is_misclassified.float(), (nx, ny)).transpose(1, 2) > 0
        votes = votes.where(~is_permuted[..., None], votes[..., self.class_permutation])
        votes = votes * ~self.has_no_votes[..., None]
        return {
            name: (values.transpose(1, 3) if self.swaps_axes and nx == ny else values)
            .flip(self.flip_axes)
            .contiguous()
            for name, values in (batch | {"votes": votes}).items()
        }


def augment_images(batch: Batch) -> Batch:
    """Apply CleanerS's image augmentation: colour jitter, scaling, crop or padding, and a flip.

    The voxels' `image_coordinates` are transformed to match.
    """
    image = jitter_colors(batch["image"])
    zoom = 1 + sample_symmetric_uniform(image, _ZOOM_RANGE)
    scale = torch.cat([zoom * sample_symmetric_uniform(image, 1).sign(), zoom], dim=3)
    offsets = [sample_symmetric_uniform(image, 1), sample_symmetric_uniform(image, 1)]
    translation = torch.cat(offsets, dim=3) * (zoom - 1)
    identity_grid = F.affine_grid(torch.eye(2, 3).to(image)[None], [1, *image.shape[1:]], False)
    image = F.grid_sample(image, (identity_grid - translation) / scale, align_corners=False)
    coordinates = batch["image_coordinates"] * scale[:, None] + translation[:, None]
    return batch | {"image": image, "image_coordinates": coordinates}


@dataclass(frozen=True)
class AugmentedDataset:
    """Lists of augmented batches: one of `dataset`, then one of `fine_dataset` if that is set.

    `fine_dataset` holds the same observations on a finer grid, for a full-resolution teacher.
    """

    dataset: SampleDataset
    fine_dataset: SampleDataset | None
    uses_paper_recipe: bool

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, indices: list[int]) -> list[Batch]:
        batches = [data[indices] for data in (self.dataset, self.fine_dataset) if data is not None]
        if self.uses_paper_recipe:
            return [augment_images(batch) if "image" in batch else batch for batch in batches]
        augment = VolumeAugmentation.sample_parameters(len(indices), self.dataset.channel_count)
        return list(map(augment, batches))
