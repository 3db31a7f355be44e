"""Metric depth from a prior and posed source views: a three-stage cost-volume network.

Each stage scores offsets from the current log depth (CasMVSNet, Gu et al., CVPR 2020), so the
prior may come from any model and may be wrong in scale by a factor of two.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .cost_volume import GEOMETRY_CHANNELS, GROUP_COUNT, compute_cost_volume, compute_rays
from .layers import TransformerBlock, make_conv

INPUT_SIZE = (320, 240)  # width and height in pixels; multiples of 16
SOURCE_COUNT = 4  # source views for each reference view
OUTPUTS = ("depth", "deviation")

_MIN_FLOOR_INVERSE_DEPTH = 0.04  # 1/m: the floor is ignored beyond 25 m
_AUXILIARY_CHANNELS = (
    7  # a stage's inputs that are derived from the scores, the prior and the floor
)
_UPSAMPLING_CHANNELS = 4 * 9  # weights of 3x3 neighbours for each of 2x2 output pixels


def _resize_like(x: Tensor, reference: Tensor) -> Tensor:
    return F.interpolate(x, reference.shape[2:], mode="bilinear").to(reference.dtype)


def _remove_mean(x: Tensor) -> Tensor:
    return x - x.mean((2, 3), keepdim=True)


def _extract_detail(x: Tensor, radius: int) -> Tensor:
    """Return `x` minus its box-filtered copy: a high-pass filter."""
    return x - F.avg_pool2d(F.pad(x, (radius,) * 4, "replicate"), 2 * radius + 1, 1)


def _upsample_convex(values: Tensor, logits: Tensor) -> Tensor:
    """Upsample (B, 1, H, W) `values` by 2 with convex 3x3 weights (RAFT, Teed and Deng 2020)."""
    height, width = values.shape[2:]
    padded = F.pad(values, (1, 1, 1, 1), "replicate")
    shifted = [padded[..., y : y + height, x : x + width] for y in range(3) for x in range(3)]
    weights = logits.unflatten(1, (4, 9)).softmax(2)
    return F.pixel_shuffle((weights * torch.cat(shifted, 1)[:, None]).sum(2), 2)


class _ResidualBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            make_conv(channels, channels), make_conv(channels, channels)[:2]
        )

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(x + self.layers(x))


class _GlobalContext(nn.Module):
    """Attention at half resolution, which propagates scale into regions with no texture."""

    def __init__(self, channels: int, width: int, block_count: int) -> None:
        super().__init__()
        self.down, self.up = make_conv(channels, width, 2), nn.Conv2d(width, channels, 1)
        self.position = nn.Conv2d(width, width, 5, 1, 2, groups=width)
        self.blocks = nn.Sequential(*(TransformerBlock(width) for _ in range(block_count)))

    def forward(self, x: Tensor) -> Tensor:
        x = self.down(x)
        tokens = self.blocks((x + self.position(x)).flatten(2).transpose(1, 2))
        return self.up(tokens.transpose(1, 2).reshape(x.shape))


def _make_local_context(channels: int, width: int, block_count: int) -> nn.Sequential:
    blocks = (_ResidualBlock(width) for _ in range(block_count))
    return nn.Sequential(make_conv(channels, width, 2), *blocks, nn.Conv2d(width, channels, 1))


class _FeaturePyramid(nn.Module):
    """Unit-length matching features at 1/8, 1/4 and 1/2 size."""

    def __init__(self) -> None:
        super().__init__()
        self.levels = nn.ModuleList(
            nn.Sequential(make_conv(a, b, 2), _ResidualBlock(b))
            for a, b in pairwise((3, 16, 32, 64))
        )
        self.laterals = nn.ModuleList([nn.Conv2d(64, 32, 1), nn.Conv2d(32, 16, 1)])
        self.heads = nn.ModuleList(
            [nn.Conv2d(64, 32, 1), nn.Conv2d(32, 24, 3, 1, 1), nn.Conv2d(16, 16, 3, 1, 1)]
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        x = _remove_mean(images)
        half = self.levels[0](x / (x.square().mean((1, 2, 3), keepdim=True).sqrt() + 0.02))
        quarter = self.levels[1](half)
        eighth = self.levels[2](quarter)
        quarter = quarter + _resize_like(self.laterals[0](eighth), quarter)
        half = half + _resize_like(self.laterals[1](quarter), half)
        levels = zip(self.heads, (eighth, quarter, half), strict=True)
        return [F.normalize(head(x).float(), dim=1) for head, x in levels]


class _Stage(nn.Module):
    """Scores `offset_count` offsets of log depth, `step` apart, and regresses an update."""

    offsets: Tensor

    def __init__(
        self,
        offset_count: int,
        step: float,
        channels: int,
        context_channels: int,
        coarse: nn.Module,
    ) -> None:
        super().__init__()
        offsets = step * (torch.arange(offset_count) - (offset_count - 1) / 2)
        self.register_buffer("offsets", offsets[:, None, None], persistent=False)
        self.view_encoder = nn.Sequential(
            nn.Conv2d(GROUP_COUNT * offset_count + GEOMETRY_CHANNELS, channels, 1),
            nn.ReLU(),
        )
        self.view_values = nn.Conv2d(channels, channels, 1)
        self.view_logit = nn.Conv2d(channels, 1, 1)
        self.stem = make_conv(2 * channels + context_channels + _AUXILIARY_CHANNELS, channels)
        self.coarse, self.decoder = coarse, _ResidualBlock(channels)
        self._head_sizes = [offset_count, 1, 1, 1, 1, 1, _UPSAMPLING_CHANNELS]
        self.head = nn.Conv2d(channels, sum(self._head_sizes), 1)
        self.head.weight.data *= 0.1
        self.log_gains = nn.Parameter(torch.zeros(2))

    def forward(
        self,
        features: Tensor,
        log_depth: Tensor,
        log_prior: Tensor,
        context: Tensor,
        geometry: tuple[Tensor, Tensor, Tensor, Tensor],
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return log depth, the log of its Laplace scale, upsampling logits and features."""
        intrinsics, T_source_ref, view_mask, floor_plane = geometry
        volume, scores = compute_cost_volume(
            features, log_depth + self.offsets, intrinsics, T_source_ref
        )
        encoded, mask = self.view_encoder(volume), view_mask[:, :, None, None, None]
        views = self.view_values(encoded).unflatten(0, view_mask.shape)
        view_logits = self.view_logit(encoded).unflatten(0, view_mask.shape)
        view_weights = (view_logits.float() + 100 * (mask - 1)).softmax(1)
        # The scores are also added directly to the logits: per pixel, and averaged over the image
        # to estimate the scale. Without this skip connection, training is several times slower.
        scores, gains = (view_weights * scores).sum(1), (3 * self.log_gains).exp()
        local_logits = 2 * gains[0] * F.avg_pool2d(scores, 3, 1, 1)
        global_logits = 20 * gains[1] * scores.mean((2, 3), keepdim=True)
        global_offset = self._compute_mean_offset(global_logits)
        has_floor, floor_offset = _compute_floor_offset(floor_plane, intrinsics, log_depth)
        inputs = [
            (view_weights.to(views.dtype) * views).sum(1),
            (F.relu(views) * mask.to(views.dtype)).amax(1),
            context,
            8 * (self._compute_mean_offset(local_logits + global_logits) - global_offset),
            4 * global_offset.expand_as(log_depth),
            3 * _remove_mean(log_depth - log_prior),
            5 * _extract_detail(log_prior, 2),
            has_floor,
            2 * floor_offset,
            (12 * floor_offset).tanh(),
        ]
        x = self.stem(torch.cat([values.to(views.dtype) for values in inputs], 1))
        x = self.decoder(x + _resize_like(self.coarse(x), x))
        with torch.autocast(x.device.type, enabled=False):  # bfloat16 would quantise the depth
            outputs = self.head(x.float()).split(self._head_sizes, 1)
        logits, local_gate, global_gate, residual, floor_gate, log_laplace_scale, upsampling = (
            outputs
        )
        logits = logits + 2 * local_gate.sigmoid() * local_logits
        logits = logits + 2 * global_gate.sigmoid() * global_logits
        update = self._compute_mean_offset(logits) + 0.1 * residual
        update = update + (floor_gate - 3).sigmoid() * has_floor * (floor_offset - update)
        return log_depth + update, log_laplace_scale - 3, upsampling, x

    def _compute_mean_offset(self, logits: Tensor) -> Tensor:
        """Return the expectation of `offsets` under the softmax of `logits` (soft argmax)."""
        return (logits.softmax(1) * self.offsets).sum(1, keepdim=True)


def _compute_floor_offset(
    floor_plane: Tensor, intrinsics: Tensor, log_depth: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the mask of rays that hit the floor, and the floor's log depth minus `log_depth`."""
    x, y = compute_rays(intrinsics, int(log_depth.shape[2]), int(log_depth.shape[3]))
    a, b, c = floor_plane[:, :, None, None].split(1, dim=1)
    inverse_depth = a * x + b * y + c
    has_floor = (inverse_depth > _MIN_FLOOR_INVERSE_DEPTH).float()
    offset = -inverse_depth.clamp(min=_MIN_FLOOR_INVERSE_DEPTH).log() - log_depth
    return has_floor, offset.clamp(-1, 1) * has_floor


class MultiViewNetwork(nn.Module):
    """Refines a depth prior with posed source views. docs/models.md describes its inputs."""

    def __init__(self) -> None:
        super().__init__()
        self.features = _FeaturePyramid()
        self.context = nn.ModuleList(
            nn.Sequential(make_conv(a, b, 2), make_conv(b, b)) for a, b in pairwise((5, 24, 48, 64))
        )
        self.stages = nn.ModuleList(
            [
                _Stage(32, 0.05, 96, 64, _GlobalContext(96, 128, 4)),
                _Stage(12, 0.03, 64, 48 + 32, _make_local_context(64, 96, 2)),
                _Stage(6, 0.04, 32, 24 + 16, _make_local_context(32, 48, 1)),
            ]
        )
        self.carries = nn.ModuleList([nn.Conv2d(96, 32, 1), nn.Conv2d(64, 16, 1)])

    def forward(
        self, images: Tensor, log_prior: Tensor, *geometry: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return depth in metres, and the Laplace scale of its logarithm's error."""
        log_depth, log_laplace_scale = self.predict_stages(images, log_prior, *geometry)[-1]
        return log_depth.exp(), log_laplace_scale.exp()

    def predict_stages(
        self, images: Tensor, log_prior: Tensor, *geometry: Tensor
    ) -> list[tuple[Tensor, Tensor]]:
        """Return each stage's log depth and log Laplace scale, at 1/4, 1/2 and full size."""
        levels = self.features(_to_training_layout(images.flatten(0, 1), self.training))
        x = [4 * images[:, 0] - 2, 2 * _remove_mean(log_prior), 10 * _extract_detail(log_prior, 3)]
        contexts = [_to_training_layout(torch.cat(x, 1), self.training)]
        for level in self.context:
            contexts.append(level(contexts[-1]))
        outputs, log_depth, hidden = [], F.avg_pool2d(log_prior, 8), None
        for index, stage in enumerate(self.stages):
            prior, context = F.avg_pool2d(log_prior, 8 >> index), contexts.pop()
            if hidden is not None:
                propagated = _resize_like(self.carries[index - 1](hidden), context)
                context = torch.cat([context, propagated], 1)
            features = levels[index].unflatten(0, images.shape[:2])
            log_depth, log_laplace_scale, upsampling, hidden = stage(
                features, log_depth.detach(), prior, context, geometry
            )
            if stage is self.stages[-1]:
                log_depth = _upsample_convex(log_depth, upsampling)
            else:  # only the update is upsampled, which preserves the prior's detail
                update = _upsample_convex(log_depth - prior, upsampling)
                log_depth = F.avg_pool2d(log_prior, 4 >> index) + update
            outputs.append((log_depth, _resize_like(log_laplace_scale, log_depth)))
        return outputs


def _to_training_layout(x: Tensor, is_training: bool) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last) if is_training else x
