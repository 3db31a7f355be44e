"""The decoder of Monodepth2 (Godard et al. 2019): a U-Net with a head at four scales."""

import torch
from torch import Tensor, nn

from .layers import ConvBlock, Head, upsample_features
from .resnet import FEATURE_WIDTHS as ENCODER_WIDTHS

_WIDTHS = (16, 32, 64, 128, 256)  # channels of the levels, from fine to coarse


class Monodepth2Decoder(nn.Module):
    """Maps the five feature maps of ResNet-18 to sigmoids at four scales, finest first."""

    def __init__(self) -> None:
        super().__init__()
        in_widths, skip_widths = (*_WIDTHS[1:], ENCODER_WIDTHS[-1]), (0, *ENCODER_WIDTHS[:-1])
        self.narrow = nn.ModuleList(map(ConvBlock, in_widths, _WIDTHS))
        self.merge = nn.ModuleList(
            ConvBlock(n + s, n) for n, s in zip(_WIDTHS, skip_widths, strict=True)
        )
        self.heads = nn.ModuleList(map(Head, _WIDTHS[:4]))

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        levels = [features[-1]]
        for level in reversed(range(len(_WIDTHS))):
            x = upsample_features(self.narrow[level](levels[0]))
            x = torch.cat([x, features[level - 1]], dim=1) if level else x
            levels.insert(0, self.merge[level](x))
        return [head(x) for head, x in zip(self.heads, levels, strict=False)]
