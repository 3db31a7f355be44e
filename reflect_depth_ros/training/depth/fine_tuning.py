"""The training recipe `ours`: fine-tune the shipped weights on a robot's own labels."""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from ...config.training.depth import DepthTraining
from ...export.starter import WEIGHTS_PATHS, load_checkpoint
from ...networks.starter import CANONICAL_FOCAL_RATIO
from ..augmentation import (
    flip_random_items,
    jitter_colors,
    normalize_images,
    sample_symmetric_uniform,
)
from ..devices import enable_mixed_precision
from ..loop import Schedule
from .losses import MIN_LABEL_DEPTH_M, compute_anchored_loss, compute_depth_loss

_LEARNING_RATE = 1e-4  # higher rates overfit the labelled views and degrade all others
_EPOCH_COUNT = 40  # sets the default step count
_MIN_STEP_COUNT = 400  # lower limit of that default, for short recordings
_MAX_STEP_COUNT = 20_000  # upper limit of that default, which bounds the training time
_DEFAULT_BATCH_SIZE = 8  # images
_PRETRAINED_KEYFRAME_WEIGHT = 15  # the shipped weights count as much as this many keyframes
_MAX_ROTATION_RAD = 0.15  # of the augmentation, about each axis
_LOG_ZOOM_RANGE = 0.2  # of the augmentation: the zoom's logarithm is from -0.5 to 1.5 times this


class FineTunedStudent:
    """A shipped network, with the optimiser, schedule and loss that fine-tune it."""

    output_names = ("depth", "affinity")  # the labels have no classes, so that output would drift

    def __init__(self, config: DepthTraining) -> None:
        self._config = config
        self.network, manifest = load_checkpoint(WEIGHTS_PATHS[config.network_name])
        self.network.register_forward_hook(lambda _, __, outputs: outputs[: len(self.output_names)])
        self.manifest = manifest.model_copy(update={"classes": ()})
        width, height = manifest.input_size
        self.data_size = width * 5 // 4, height * 5 // 4  # keeps the detail that zooming needs
        self._trainable = [values for values in self.network.parameters() if values.requires_grad]
        self._pretrained = [values.detach().clone() for values in self._trainable]

    def create_optimizer(self) -> torch.optim.Optimizer:
        """Return Adam for the decoder and the low-rank adapters."""
        return torch.optim.Adam(self._trainable, _LEARNING_RATE, fused=True)

    def create_schedule(self, keyframe_count: int) -> Schedule:
        """Return the schedule for `keyframe_count` training keyframes."""
        batch_size = self._config.batch_size or _DEFAULT_BATCH_SIZE
        default_step_count = min(
            max(_EPOCH_COUNT * keyframe_count // batch_size, _MIN_STEP_COUNT), _MAX_STEP_COUNT
        )
        step_count = self._config.steps or default_step_count
        return Schedule(step_count, batch_size, seed=self._config.seed, use_cuda_graph=True)

    def compute_loss(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """Augment a batch of `KeyframeDataset`, and return its loss terms."""
        self.network.decoder.eval()  # keeps the pretrained batch normalisation statistics
        image, label_m, weight = flip_random_items(
            *augment_rotation_and_zoom(batch, self.manifest.input_size)
        )
        image = normalize_images(jitter_colors(image, 0.2, 0.02))
        with enable_mixed_precision():
            depth_m, affinity = self.network(image)
        error = (depth_m / label_m.clamp(min=MIN_LABEL_DEPTH_M)).log()
        return {
            "depth": compute_depth_loss(error, weight, scale_weight=1.0),
            "anchored": compute_anchored_loss(error, affinity, weight, image),
        }

    @torch.no_grad()
    def blend_pretrained_weights(self, keyframe_count: int) -> None:
        """Interpolate towards the shipped weights (WiSE-FT, Wortsman et al. 2022).

        This limits catastrophic forgetting, which is worse for a small `keyframe_count`.
        """
        fraction = _PRETRAINED_KEYFRAME_WEIGHT / (_PRETRAINED_KEYFRAME_WEIGHT + keyframe_count)
        for trained, pretrained in zip(self._trainable, self._pretrained, strict=True):
            trained.lerp_(pretrained.to(trained), fraction)


def augment_rotation_and_zoom(
    batch: dict[str, Tensor], size: tuple[int, int]
) -> tuple[Tensor, Tensor, Tensor]:
    """Warp `batch` to a randomly rotated and zoomed camera at the same position.

    The warp is a homography, so it is exact at any depth. Returns the image at `size`, and at half
    that size the depth for `CANONICAL_FOCAL_RATIO` and its weight.
    """
    image, K = batch["rgb"].permute(0, 3, 1, 2) / 255, batch["K"][:, None, None]
    focal, center = K[..., :2, :2].diagonal(dim1=3, dim2=4), K[..., :2, 2] + 0.5
    zoom = (sample_symmetric_uniform(image, _LOG_ZOOM_RANGE) + _LOG_ZOOM_RANGE / 2).exp()
    rotation_vector = torch.cat(
        [sample_symmetric_uniform(image, _MAX_ROTATION_RAD) for _ in range(3)], dim=3
    )
    angle_rad = rotation_vector.norm(dim=3, keepdim=True).clamp(min=1e-6)
    cross_axis = partial(torch.linalg.cross, rotation_vector / angle_rad)

    def warp_values(
        values: Tensor, width: int, height: int, mode: str
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the warped `values`, the ratio of old to new depth, and the valid pixels."""
        x, y = ((torch.arange(side, device=K.device) + 0.5) / side for side in (width, height))
        normalized_pixels = torch.stack(torch.meshgrid(x, y, indexing="xy"), dim=2)
        rays = F.pad((normalized_pixels - center) / (focal * zoom), (0, 1), value=1)
        tangents = cross_axis(rays)
        # Rodrigues' rotation formula.
        rays = rays + angle_rad.sin() * tangents + (1 - angle_rad.cos()) * cross_axis(tangents)
        grid = 2 * (rays[..., :2] / rays[..., 2:] * focal + center) - 1
        sampled = F.grid_sample(values, grid, mode, "reflection", align_corners=False)
        return sampled, rays[:, None, ..., 2], (grid.abs() < 1).all(3)[:, None]

    labels = torch.stack([batch["depth_m"], batch["weight"]], dim=1)
    labels, depth_ratio, is_inside = warp_values(labels, size[0] // 2, size[1] // 2, "nearest")
    depth_m, weight = labels.split(1, dim=1)
    focal_ratio = zoom * (focal[..., :1] * focal[..., 1:] * size[1] / size[0]).sqrt()
    label_m = depth_m / depth_ratio * CANONICAL_FOCAL_RATIO / focal_ratio
    return warp_values(image, *size, "bilinear")[0], label_m, weight * is_inside * (depth_m > 0)
