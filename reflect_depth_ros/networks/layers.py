"""Layers that the monocular and the multi-view depth networks share."""

from torch import Tensor, nn
from torch.nn import functional as F

_HEAD_COUNT = 4  # attention heads; the stored weights depend on it


class TransformerBlock(nn.Module):
    """A pre-normalisation transformer block on (B, tokens, `width`) tensors.

    Only training on a GPU uses fused attention, because TensorRT 10 miscompiles it.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.qkv = nn.LayerNorm(width), nn.Linear(width, 3 * width)
        self.merge = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.ReLU(), nn.Linear(3 * width, width)
        )

    def forward(self, tokens: Tensor) -> Tensor:
        heads = self.qkv(self.norm(tokens)).unflatten(2, (3 * _HEAD_COUNT, -1)).transpose(1, 2)
        query, key, value = heads.split(_HEAD_COUNT, dim=1)
        if self.training and tokens.is_cuda:
            attended = F.scaled_dot_product_attention(query, key, value)
        else:
            scale = (self.merge.in_features // _HEAD_COUNT) ** -0.5
            attended = (query * scale @ key.transpose(2, 3)).softmax(dim=-1) @ value
        tokens = tokens + self.merge(attended.transpose(1, 2).flatten(2))
        return tokens + self.mlp(tokens)


def make_conv(in_channels: int, out_channels: int, stride: int = 1) -> nn.Sequential:
    """Return a 3x3 convolution followed by batch normalisation and ReLU."""
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, 3, stride, 1, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(),
    )
