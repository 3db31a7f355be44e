"""MonoViT (Zhao et al. 2022): MPViT-small (Lee et al. 2022) with HR-Depth's decoder."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from .hr_depth import HrDepthDecoder
from .layers import ChannelGate
from .resnet import FEATURE_WIDTHS as DECODER_INPUT_WIDTHS

_WIDTHS = (64, 128, 216, 288, 288)  # output channels of the stem and of each stage
_PATH_COUNTS = (2, 3, 3, 3)  # parallel transformer paths in each stage
_BLOCK_COUNTS = (1, 3, 6, 3)  # transformer blocks in each path of a stage
_HEAD_COUNT_BY_KERNEL = {3: 2, 5: 3, 7: 3}  # by the kernel size of the position encoding
_HEAD_COUNT = sum(_HEAD_COUNT_BY_KERNEL.values())
_LAST_DROP_RATE = 0.2  # of stochastic depth; it rises linearly from 0 in the first block


def _make_depthwise_conv(
    width: int, kernel: int = 3, stride: int = 1, bias: bool = False
) -> nn.Conv2d:
    return nn.Conv2d(width, width, kernel, stride, kernel // 2, groups=width, bias=bias)


def _make_pointwise_conv(in_channels: int, out_channels: int) -> nn.Conv2d:
    return nn.Conv2d(in_channels, out_channels, 1, bias=False)


def _add_norm_and_activation(*convolutions: nn.Conv2d) -> nn.Sequential:
    norm = nn.BatchNorm2d(convolutions[-1].out_channels)
    return nn.Sequential(*convolutions, norm, nn.Hardswish())


def _apply_to_tokens(convolution: nn.Module, tokens: Tensor) -> Tensor:
    """Apply `convolution` to (B, H, W, C) `tokens`."""
    return convolution(tokens.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class _RelativePosition(nn.ModuleList):
    """Convolutional relative position encoding, with a kernel size for each group of heads."""

    def __init__(self, width: int) -> None:
        widths = {
            kernel: heads * width // _HEAD_COUNT for kernel, heads in _HEAD_COUNT_BY_KERNEL.items()
        }
        super().__init__(_make_depthwise_conv(n, kernel, bias=True) for kernel, n in widths.items())
        self._widths = list(widths.values())

    def forward(self, values: Tensor) -> Tensor:
        groups = zip(self, values.split(self._widths, dim=3), strict=True)
        return torch.cat(
            [_apply_to_tokens(window, group.contiguous()) for window, group in groups], 3
        )


class _Block(nn.Module):
    """Factorised attention, whose cost is linear in the token count, and an MLP."""

    def __init__(self, width: int, drop_rate: float) -> None:
        super().__init__()
        self._keep_rate = 1 - drop_rate
        self.qkv = nn.Sequential(nn.LayerNorm(width, 1e-6), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width, 1e-6),
            nn.Linear(width, 4 * width),
            nn.GELU(),
            nn.Linear(4 * width, width),
        )

    def forward(self, tokens: Tensor, relative_position: nn.Module) -> Tensor:
        parts = self.qkv(tokens).split(self.merge.in_features, dim=3)
        q, k, v = (p.flatten(1, 2).unflatten(2, (_HEAD_COUNT, -1)).transpose(1, 2) for p in parts)
        context = k.transpose(2, 3).softmax(dim=3) @ v
        scale = (self.merge.in_features // _HEAD_COUNT) ** -0.5
        attended = (q @ (context * scale)).transpose(1, 2).reshape(tokens.shape)
        attended = attended + parts[0] * relative_position(parts[2])
        tokens = tokens + self._drop_path(self.merge(attended))
        return tokens + self._drop_path(self.mlp(tokens))

    def _drop_path(self, branch: Tensor) -> Tensor:
        """Apply stochastic depth (Huang et al. 2016) to a residual `branch`."""
        if not self.training:
            return branch
        keep_mask = branch.new_empty(len(branch), 1, 1, 1).bernoulli_(self._keep_rate)
        return branch * keep_mask.div_(self._keep_rate)


class _Path(nn.Module):
    """Transformer blocks that share their two position encodings."""

    def __init__(self, width: int, drop_rates: list[float]) -> None:
        super().__init__()
        self.position, self.relative = (
            _make_depthwise_conv(width, bias=True),
            _RelativePosition(width),
        )
        self.blocks = nn.ModuleList(_Block(width, rate) for rate in drop_rates)

    def forward(self, x: Tensor) -> Tensor:
        tokens = x.permute(0, 2, 3, 1)
        for block in self.blocks:
            tokens = block(tokens + _apply_to_tokens(self.position, tokens), self.relative)
        return tokens.permute(0, 3, 1, 2)


class _Stage(nn.Module):
    """Halves the resolution. Each path has a larger receptive field than the previous one."""

    def __init__(
        self, width: int, out_channels: int, path_count: int, drop_rates: list[float]
    ) -> None:
        super().__init__()
        self.embeddings = nn.ModuleList(
            _add_norm_and_activation(
                _make_depthwise_conv(width, stride=1 if path else 2),
                _make_pointwise_conv(width, width),
            )
            for path in range(path_count)
        )
        self.local = nn.Sequential(
            _add_norm_and_activation(_make_pointwise_conv(width, width)),
            _add_norm_and_activation(_make_depthwise_conv(width)),
            _make_pointwise_conv(width, width),
            nn.BatchNorm2d(width),
        )
        self.paths = nn.ModuleList(_Path(width, drop_rates) for _ in range(path_count))
        self.merge = _add_norm_and_activation(
            _make_pointwise_conv((1 + path_count) * width, out_channels)
        )

    def forward(self, x: Tensor) -> Tensor:
        branches: list[Tensor] = []
        for embedding, path in zip(self.embeddings, self.paths, strict=True):
            x = embedding(x)
            if not branches:
                branches.append(x + self.local(x))
            branches.append(path(x))
        return self.merge(torch.cat(branches, dim=1))


class MpVitSmall(nn.Module):
    """The MPViT-small encoder: maps an image to five feature maps, at strides 2 to 32."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            _add_norm_and_activation(nn.Conv2d(3, 32, 3, 2, 1, bias=False)),
            _add_norm_and_activation(nn.Conv2d(32, _WIDTHS[0], 3, 1, 1, bias=False)),
        )
        drop_rates = torch.linspace(0, _LAST_DROP_RATE, sum(_BLOCK_COUNTS)).split(
            list(_BLOCK_COUNTS)
        )
        self.stages = nn.ModuleList(
            _Stage(*widths, path_count, rates.tolist())
            for widths, path_count, rates in zip(
                pairwise(_WIDTHS), _PATH_COUNTS, drop_rates, strict=True
            )
        )

    def forward(self, image: Tensor) -> list[Tensor]:
        features = [self.stem(image)]
        for stage in self.stages:
            features.append(stage(features[-1]))
        return features


class MonoVitDecoder(nn.Module):
    """Adapts the feature maps of MPViT to the widths of ResNet-18, for HR-Depth's decoder."""

    def __init__(self) -> None:
        super().__init__()
        self.adapters = nn.ModuleList(
            nn.Sequential(
                ChannelGate(in_channels),
                nn.Conv2d(in_channels, out_channels, 3, padding=1),
                nn.ReLU(),
            )
            for in_channels, out_channels in zip(_WIDTHS[1:], DECODER_INPUT_WIDTHS[1:], strict=True)
        )
        self.nodes = HrDepthDecoder()

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        adapted = [adapter(x) for adapter, x in zip(self.adapters, features[1:], strict=True)]
        return self.nodes([features[0], *adapted])
