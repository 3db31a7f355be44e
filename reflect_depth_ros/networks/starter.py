"""The monocular networks `starter`, `student` and `accurate`: DINOv2 with LoRA, and a decoder.

The decoder predicts depth, the covariance of its error (the affinity), and per-pixel class logits.
Attribute names of the modules are keys of the shipped weights, and must not change.
"""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import Dinov2Model

from ..config.pretrained import BACKBONES, Backbone
from .layers import TransformerBlock, make_conv

WEIGHTS_VERSION = 1
OUTPUTS = ("depth", "affinity", "classes")
# Focal length over image width of the camera for which the networks predict metres. For another
# camera, the depth is scaled in proportion to its ratio.
CANONICAL_FOCAL_RATIO = 190 / 224

_PATCH_SIZE_PX = 14  # fixed by DINOv2
_COORDINATE_COUNT = 8  # dimensions of the affinity's embedding
_CLASS_COUNT = 12  # empty space, and NYU's eleven classes


@dataclass(frozen=True)
class Architecture:
    """The dimensions of a `MonocularNetwork`."""

    backbone: Backbone
    input_size: tuple[int, int]  # width and height in pixels
    patch_grid: tuple[int, int]  # columns and rows; the backbone's input is resized to fit them
    feature_layers: tuple[
        int, ...
    ]  # backbone layers that the decoder reads; later ones are removed
    lora_rank: int
    token_width: int  # of the decoder's transformer blocks
    block_count: int
    channels: tuple[int, int, int, int]  # of the decoder's levels, from coarse to fine
    convolution_count: int  # at each level


ARCHITECTURES = {
    "starter": Architecture(
        BACKBONES["starter"],
        input_size=(224, 168),
        patch_grid=(16, 12),
        feature_layers=(3, 6, 9, 12),
        lora_rank=12,
        token_width=192,
        block_count=4,
        channels=(96, 64, 32, 16),
        convolution_count=2,
    ),
    "student": Architecture(
        BACKBONES["student"],
        input_size=(160, 120),
        patch_grid=(9, 7),
        feature_layers=(3, 6, 8, 10),
        lora_rank=16,
        token_width=128,
        block_count=2,
        channels=(64, 48, 32, 16),
        convolution_count=1,
    ),
    "accurate": Architecture(
        BACKBONES["accurate"],
        input_size=(448, 336),
        patch_grid=(32, 24),
        feature_layers=(3, 6, 9, 12),
        lora_rank=16,
        token_width=256,
        block_count=3,
        channels=(128, 96, 48, 32),
        convolution_count=2,
    ),
}


class _UpsamplingBlock(nn.Module):
    """Upsamples features to the next level, and refines them with a skip from the image."""

    def __init__(self, in_channels: int, out_channels: int, convolution_count: int) -> None:
        super().__init__()
        self.narrow = nn.Conv2d(in_channels, out_channels, 1)
        self.mix = nn.Sequential(
            *(make_conv(out_channels, out_channels) for _ in range(convolution_count))
        )

    def forward(self, coarse: Tensor, skip: Tensor) -> Tensor:
        fine = F.interpolate(self.narrow(coarse), skip.shape[2:], mode="bilinear")
        return fine + self.mix(fine + skip)


class _LowRankAdapter(nn.Module):
    """Adds `left @ right` to a frozen weight matrix (LoRA, Hu et al. 2022). Export folds it in."""

    def __init__(self, layer: nn.Linear, rank: int) -> None:
        super().__init__()
        self.left = nn.Parameter(torch.zeros(layer.out_features, rank))
        self.right = nn.Parameter(torch.randn(rank, layer.in_features) * layer.in_features**-0.5)

    def forward(self, layer: nn.Linear, x: Tensor) -> Tensor:
        if self.training:  # avoids the full matrix's gradient, which would add 50% to the work
            return F.linear(x, layer.weight, layer.bias) + x @ self.right.T @ self.left.T
        return F.linear(x, layer.weight + self.left @ self.right, layer.bias)


class _AdaptedLinear(nn.Linear):
    """A backbone layer with an adapter. That is not its submodule: its keys are `changes.*`.

    This is a class, not a patched `forward`, so that all layers share one compiled graph.
    """

    change: _LowRankAdapter

    def forward(self, x: Tensor) -> Tensor:
        return self.change(self, x)


class Decoder(nn.Module):
    """Returns log depth, affinity and class logits at half the input size.

    The affinity models the error of log depth as a Gaussian process. Channel 0 is its standard
    deviation. The other channels embed each pixel so that nearby pixels have correlated errors.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self._grid = architecture.patch_grid[::-1]
        width, channels = architecture.token_width, architecture.channels
        self.embed = nn.Linear(
            len(architecture.feature_layers) * architecture.backbone.width, width
        )
        self.position = nn.Parameter(torch.zeros(1 + self._grid[0] * self._grid[1], width))
        blocks = (TransformerBlock(width) for _ in range(architecture.block_count))
        self.blocks = nn.Sequential(*blocks, nn.LayerNorm(width))
        self.unpack = nn.Linear(width, 4 * (channels[0] + _CLASS_COUNT))
        self.stem = nn.ModuleList(make_conv(a, b, 2) for a, b in pairwise((3, *channels[:0:-1])))
        self.ups = nn.ModuleList(
            _UpsamplingBlock(a, b, architecture.convolution_count) for a, b in pairwise(channels)
        )
        self.head = nn.Conv2d(channels[-1], 2 + _COORDINATE_COUNT, 1)
        self.head.weight.data *= 0.1
        self.class_edges = nn.Conv2d(channels[-2], _CLASS_COUNT, 1)

    def forward(self, features: Tensor, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        tokens = self.blocks(self.embed(features) + self.position)[:, 1:]
        x = F.pixel_shuffle(self.unpack(tokens).transpose(1, 2).unflatten(2, self._grid), 2)
        layout = torch.channels_last if self.training else torch.contiguous_format  # for speed
        logits, x = (
            v.contiguous(memory_format=layout) for v in (x[:, :_CLASS_COUNT], x[:, _CLASS_COUNT:])
        )
        skips = [image]
        for down in self.stem:
            skips.append(down(skips[-1]))
        for up in self.ups:
            coarse, x = x, up(x, skips.pop())
        logits = F.interpolate(logits, coarse.shape[2:], mode="bilinear") + self.class_edges(coarse)
        logits = F.interpolate(logits, x.shape[2:], mode="bilinear")
        with torch.autocast(x.device.type, enabled=False):  # bfloat16 would quantise the depth
            outputs = self.head(x.float())
            log_depth, std_logit, embedding = outputs.split([1, 1, _COORDINATE_COUNT], dim=1)
        rows, columns = (torch.linspace(-1, 1, side, device=x.device) for side in x.shape[2:])
        # The first three coordinates are learned as offsets from the image position and log depth.
        base = torch.stack(torch.meshgrid(rows * 1.5, columns * 2, indexing="ij"))
        base = torch.cat([base.expand(len(x), -1, -1, -1), 3 * log_depth.detach()], dim=1)
        coordinates = torch.cat([base + embedding[:, :3], embedding[:, 3:]], dim=1)
        affinity = torch.cat([0.6 * (std_logit - 1).sigmoid(), coordinates], dim=1)
        return log_depth + 0.9, affinity, logits


class MonocularNetwork(nn.Module):
    """Takes an ImageNet-normalised (B, 3, H, W) image, and returns `OUTPUTS`."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.shape = architecture
        self.decoder = Decoder(architecture)
        self.changes = nn.ModuleList()  # the low-rank adapters
        self.backbone = Dinov2Model.from_pretrained(
            architecture.backbone.name,
            revision=architecture.backbone.revision,
            attn_implementation="eager",
        )
        self.backbone.requires_grad_(False)
        del self.backbone.encoder.layer[architecture.feature_layers[-1] :]
        for layer in [part for part in self.backbone.modules() if isinstance(part, nn.Linear)]:
            self.changes.append(adapter := _LowRankAdapter(layer, architecture.lora_rank))
            layer.__class__, vars(layer)["change"] = _AdaptedLinear, adapter
        self.eval()

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        log_depth, affinity, logits = self.decoder(self.extract_features(image), image)
        return log_depth.exp(), affinity, logits

    def extract_features(self, image: Tensor) -> Tensor:
        """Return the (B, 1 + patches, C) normalised tokens of all `feature_layers`."""
        backbone_input = image
        size = tuple(_PATCH_SIZE_PX * count for count in self.shape.patch_grid)
        if size != self.shape.input_size:
            backbone_input = F.interpolate(image, size[::-1], mode="bilinear")
        tokens, layer_features = self.backbone.embeddings(backbone_input), []
        for number, layer in enumerate(self.backbone.encoder.layer, 1):
            tokens = layer(tokens)
            if number in self.shape.feature_layers:
                layer_features.append(F.layer_norm(tokens, [self.shape.backbone.width]))
        features = torch.cat(layer_features, dim=2)
        if self.training:  # channel dropout limits overfitting to the rendered images
            features = F.dropout1d(features.mT, 0.1).mT
        return features
