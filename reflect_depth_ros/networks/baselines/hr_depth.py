"""The decoder of HR-Depth (Lyu et al. 2021): a triangular grid of densely connected nodes."""

import torch
from torch import Tensor, nn

from .layers import ChannelGate, ConvBlock, Head, upsample_features
from .resnet import FEATURE_WIDTHS as ENCODER_WIDTHS

_ROW_WIDTHS = (32, 64, 128, 256)  # channels of each row, from fine to coarse
# Row and column of each node, in topological order. Column 0 is the encoder.
_NODES = [(row, column) for column in range(1, 5) for row in range(5 - column)]


class _Node(nn.Module):
    """Merges the node at (`row` + 1, `column` - 1) with all preceding nodes of `row`."""

    def __init__(self, row: int, column: int) -> None:
        super().__init__()
        coarser = ENCODER_WIDTHS[row + 1] if column == 1 else _ROW_WIDTHS[row + 1]
        out_channels = _ROW_WIDTHS[row]
        in_channels = coarser // 2 + ENCODER_WIDTHS[row] + (column - 1) * out_channels
        self.narrow = ConvBlock(coarser, coarser // 2)
        layers: list[nn.Module]
        if row + column == 4:
            layers = [ChannelGate(in_channels), nn.Conv2d(in_channels, out_channels, 1), nn.ReLU()]
        elif column == 1:
            layers = [ConvBlock(in_channels, out_channels)]
        else:
            layers = [
                nn.Conv2d(in_channels, 2 * out_channels, 1, bias=False),
                ConvBlock(2 * out_channels, out_channels),
            ]
        self.merge = nn.Sequential(*layers)

    def forward(self, coarser: Tensor, row_features: list[Tensor]) -> Tensor:
        return self.merge(
            torch.cat([upsample_features(self.narrow(coarser)), *row_features], dim=1)
        )


class HrDepthDecoder(nn.Module):
    """Maps the five feature maps of ResNet-18 to sigmoids at four scales, finest first."""

    def __init__(self) -> None:
        super().__init__()
        self.nodes = nn.ModuleList(_Node(row, column) for row, column in _NODES)
        self.narrow, self.finest = ConvBlock(32, 16), ConvBlock(16, 16)
        self.heads = nn.ModuleList(map(Head, (16, *_ROW_WIDTHS[:3])))

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        rows = [[feature] for feature in features]
        for (row, column), node in zip(_NODES, self.nodes, strict=True):
            rows[row].append(node(rows[row + 1][column - 1], rows[row]))
        levels = [
            self.finest(upsample_features(self.narrow(rows[0][-1]))),
            *(row[-1] for row in rows[:3]),
        ]
        return [head(x) for head, x in zip(self.heads, levels, strict=True)]
