"""CleanerS (Wang et al., CVPR 2023): 3D-TSDFNet and 3D-SSCNet, at the paper's size and a robot's.

Volumes are (batch, channels, X, Z, Y), with Z up.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .ddr import DDR

_TSDF_DROPOUT = 0.3  # probability, in 3D-TSDFNet at the paper's size
_HEAD_DROPOUT = 0.1  # probability, before the head at the paper's size


@dataclass(frozen=True)
class NetworkDimensions:
    """The channel counts and the structure of a `CleanerS` network."""

    stem_widths: tuple[int, ...]  # of the layers before the first of `widths`
    widths: tuple[int, int, int]  # at strides 1, 2 and 4
    bottleneck_widths: tuple[int, int]  # of the DDR blocks at strides 2 and 4
    dilations: tuple[int, ...]  # one DDR block for each, after a level's strided block
    # If true, the network runs on blocks of 2×2×2 voxels at an eighth of the cost, and the head
    # upsamples. It then also has the second skip connection, which the paper's supplement describes
    # and its code omits, one more DDR block before the head, and no dropout.
    is_half_resolution: bool


SIZES = {
    "paper": NetworkDimensions((3, 64), (256, 256, 512), (64, 128), (1, 2, 3), False),
    "robot": NetworkDimensions((16,), (48, 80, 128), (40, 64), (2,), is_half_resolution=True),
}


def _add_norm_and_relu(convolution: nn.Conv3d) -> nn.Sequential:
    return nn.Sequential(convolution, nn.BatchNorm3d(convolution.out_channels), nn.ReLU())


class _UpsamplingBlock(nn.Module):
    """A transposed convolution to the spatial size of `reference`."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.spread = nn.ConvTranspose3d(in_channels, out_channels, 3, 2, 1)
        self.norm = nn.BatchNorm3d(out_channels)

    def forward(self, coarse: Tensor, reference: Tensor) -> Tensor:
        return F.relu(self.norm(self.spread(coarse, [int(side) for side in reference.shape[2:]])))


class _Hourglass(nn.Module):
    """An encoder-decoder with two levels: the body of both 3D networks."""

    def __init__(self, size: NetworkDimensions, dropout: float) -> None:
        super().__init__()
        self._skips_twice = size.is_half_resolution
        self.downs = nn.ModuleList(
            nn.Sequential(
                DDR(in_channels, size.bottleneck_widths[0], width, stride=2),
                *(DDR(width, bottleneck, width, dilation) for dilation in size.dilations),
            )
            for (in_channels, width), bottleneck in zip(
                pairwise(size.widths), size.bottleneck_widths, strict=True
            )
        )
        self.ups = nn.ModuleList(_UpsamplingBlock(a, b) for a, b in pairwise(size.widths[::-1]))
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        half = self.downs[0](x)
        half = half + self.dropout(self.ups[0](self.downs[1](half), half))
        full = self.ups[1](half, x)
        return full + x if self._skips_twice else full


class TsdfNet(nn.Sequential):
    """3D-TSDFNet: computes features from a one-channel TSDF."""

    def __init__(self, size: NetworkDimensions) -> None:
        widths = (*size.stem_widths, size.widths[0])
        kernel_stride_padding = (2, 2, 0) if size.is_half_resolution else (3, 1, 1)
        super().__init__(
            _add_norm_and_relu(nn.Conv3d(1, widths[0], *kernel_stride_padding, bias=False)),
            *(
                _add_norm_and_relu(nn.Conv3d(a, b, 3, 1, 1, bias=False))
                for a, b in pairwise(widths)
            ),
            _Hourglass(size, 0.0 if size.is_half_resolution else _TSDF_DROPOUT),
        )


class SscNet(nn.Sequential):
    """3D-SSCNet: computes each voxel's class logits from features."""

    def __init__(self, size: NetworkDimensions, class_count: int) -> None:
        width, is_half = size.widths[0], size.is_half_resolution
        before_head = DDR(width, width // 2, width) if is_half else nn.Dropout3d(_HEAD_DROPOUT)
        super().__init__(_Hourglass(size, 0.0), before_head, _make_head(size, class_count))


def _make_head(size: NetworkDimensions, out_channels: int) -> nn.Module:
    if size.is_half_resolution:
        return nn.ConvTranspose3d(size.widths[0], out_channels, 2, 2)
    return nn.Conv3d(size.widths[0], out_channels, 1)


def project_features(features: Tensor, voxels: Tensor, shape: Sequence[int]) -> Tensor:
    """Scatter (K, C) `features` into zeros. `voxels` are flat indices of `shape`, (B, X, Z, Y)."""
    volume = features.new_zeros(torch.Size(shape).numel(), features.shape[1])
    return volume.index_copy_(0, voxels, features).unflatten(0, tuple(shape)).movedim(-1, 1)


class CleanerS(nn.Module):
    """Predicts class logits from a TSDF and from 2D features on the surface voxels.

    Class 0 is empty space. With `regresses_tsdf`, an additional head predicts the clean TSDF: the
    alternative to distillation that the paper compares with.
    """

    def __init__(
        self,
        size: NetworkDimensions,
        feature_channels: int,
        class_count: int,
        regresses_tsdf: bool = False,
    ) -> None:
        super().__init__()
        self._folded = size.is_half_resolution
        width, stride = size.widths[0], 1 + size.is_half_resolution
        self.tsdf_net, self.ssc_net = TsdfNet(size), SscNet(size, class_count)
        self.lift = (
            nn.Identity()
            if feature_channels == width and not size.is_half_resolution
            else nn.Conv3d(feature_channels, width, stride, stride, bias=False)
        )
        self.regression = _make_head(size, 1) if regresses_tsdf else None
        if size.is_half_resolution:
            # A short run converges faster if the sparse votes initially have the magnitude of the
            # TSDF's features, and if the initial prediction is empty space.
            state = self.state_dict()
            state["lift.weight"] *= 10
            state["ssc_net.2.weight"] *= 0.3
            state["ssc_net.2.bias"][0] = 3

    def complete_volume(
        self, tsdf: Tensor, features: Tensor, flip_axes: Sequence[int] = ()
    ) -> tuple[Tensor, Tensor]:
        """Return the logits and 3D-TSDFNet's features.

        As an augmentation, 3D-SSCNet's input is flipped along `flip_axes`, and its output back.
        """
        if not self._folded:  # at half resolution, `lift` already pools the sparse features
            mean = F.avg_pool3d(features, 3, 1, 1)
            features = torch.where(features == 0, mean.to(features.dtype), features)
        tsdf_features = self.tsdf_net(tsdf)
        combined = tsdf_features + self.lift(features)
        if flip_axes:
            return self.ssc_net(combined.flip(*flip_axes)).flip(*flip_axes), tsdf_features
        return self.ssc_net(combined), tsdf_features

    def forward(self, volume: Tensor) -> tuple[Tensor]:
        """Return the logits for a bundle's input: the TSDF in channel 0, then the features."""
        return self.complete_volume(volume[:, :1], volume[:, 1:])[:1]
