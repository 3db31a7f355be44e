"""Dimensional decomposition residual blocks (Li et al. 2019), as CleanerS uses them."""

from torch import Tensor, nn
from torch.nn import functional as F

_Triple = tuple[int, int, int]


def _make_triple(axis: int, value: int, default: int = 1) -> _Triple:
    """Return `value` for `axis`, and `default` for the other two axes."""
    x, z, y = (value if index == axis else default for index in range(3))
    return x, z, y


def _add_norm(convolution: nn.Conv3d) -> nn.Sequential:
    return nn.Sequential(convolution, nn.BatchNorm3d(convolution.out_channels))


def _make_pointwise_conv(in_channels: int, out_channels: int) -> nn.Sequential:
    return _add_norm(nn.Conv3d(in_channels, out_channels, 1, bias=False))


def _make_shortcut(in_channels: int, out_channels: int, stride: _Triple) -> nn.Module:
    """Return a skip connection whose output has the shape of a convolution with `stride`."""
    if max(stride) == 1:
        return nn.Identity()
    return nn.Sequential(
        nn.AvgPool3d(stride, ceil_mode=True), _make_pointwise_conv(in_channels, out_channels)
    )


class DDR(nn.Module):
    """A residual bottleneck whose 3×3×3 kernel is factorised into three 1D kernels.

    `out_channels` may differ from `in_channels` only if `stride` exceeds 1.
    """

    def __init__(
        self,
        in_channels: int,
        bottleneck_channels: int,
        out_channels: int,
        dilation: int = 1,
        stride: int = 1,
    ) -> None:
        super().__init__()
        self.narrow = _make_pointwise_conv(in_channels, bottleneck_channels)
        self.widen = _make_pointwise_conv(bottleneck_channels, out_channels)
        self.kernels = nn.ModuleList(
            _add_norm(
                nn.Conv3d(
                    bottleneck_channels,
                    bottleneck_channels,
                    kernel_size=_make_triple(axis, 3),
                    stride=_make_triple(axis, stride),
                    padding=_make_triple(axis, dilation, 0),
                    dilation=_make_triple(axis, dilation),
                    bias=False,
                )
            )
            for axis in range(3)
        )
        self.adapters = nn.ModuleList(
            _make_shortcut(bottleneck_channels, bottleneck_channels, _make_triple(axis, stride))
            for axis in (1, 0, 0)
        )
        self.shortcut = _make_shortcut(in_channels, out_channels, (stride, stride, stride))

    def forward(self, x: Tensor) -> Tensor:
        a = self.kernels[2](F.relu(self.narrow(x)))
        b = self.kernels[1](F.relu(a))
        a = self.adapters[0](a)
        b = b + a
        c = self.kernels[0](F.relu(b)) + self.adapters[1](a) + self.adapters[2](b)
        return F.relu(self.widen(F.relu(c)) + self.shortcut(x))
