"""Decoder layers that Monodepth2, HR-Depth and MonoViT share."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# Gives an initial depth of about 2 m. A bias of 0 gives 0.2 m, at which a metric baseline warps
# every pixel out of view.
_INITIAL_HEAD_BIAS = -3.2


def upsample_features(x: Tensor) -> Tensor:
    """Double the height and width of `x` by nearest-neighbour interpolation."""
    with torch.autocast(x.device.type, enabled=False):  # copying values does not need FP32
        return F.interpolate(x, scale_factor=2.0)


def _pad_with_reflection(x: Tensor) -> Tensor:
    with torch.autocast(x.device.type, enabled=False):
        return F.pad(x, (1, 1, 1, 1), "reflect")


class ConvBlock(nn.Conv2d):
    """A 3x3 convolution with reflection padding, followed by ELU."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, 3)

    def forward(self, x: Tensor) -> Tensor:
        return F.elu(super().forward(_pad_with_reflection(x)))


class Head(nn.Conv2d):
    """A 3x3 convolution to one sigmoid channel, which encodes inverse depth."""

    def __init__(self, in_channels: int) -> None:
        super().__init__(in_channels, 1, 3)
        assert self.bias is not None
        nn.init.constant_(self.bias, _INITIAL_HEAD_BIAS)

    def forward(self, x: Tensor) -> Tensor:
        assert self.bias is not None
        # The bias is added in FP32: near -3, bfloat16 would quantise depth in steps of 1.5%.
        return (F.conv2d(_pad_with_reflection(x), self.weight).float() + self.bias).sigmoid()


class ChannelGate(nn.Sequential):
    """Squeeze and excitation (Hu et al. 2018)."""

    def __init__(self, width: int) -> None:
        super().__init__(
            nn.Linear(width, width // 16, bias=False),
            nn.ReLU(),
            nn.Linear(width // 16, width, bias=False),
            nn.Sigmoid(),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x * super().forward(x.mean((2, 3)))[..., None, None]
