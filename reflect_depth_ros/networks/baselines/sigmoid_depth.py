"""Depth from the sigmoid outputs of Monodepth2, HR-Depth and MonoViT."""

from torch import Tensor, nn

MIN_DEPTH_M = 0.1  # the depth for a sigmoid of 1
MAX_DEPTH_M = 10.0  # the depth for a sigmoid of 0: the indoor range that is evaluated


def to_depth_m(sigmoid: Tensor) -> Tensor:
    """Convert a sigmoid output, which is linear in inverse depth, to depth."""
    return 1 / (1 / MAX_DEPTH_M + (1 / MIN_DEPTH_M - 1 / MAX_DEPTH_M) * sigmoid)


class SigmoidDepth(nn.Module):
    """An encoder-decoder for (B, 3, H, W) RGB in [0, 1]. H and W are multiples of 32, from 64."""

    def __init__(self, encoder: nn.Module, decoder: nn.Module, mean: float, std: float) -> None:
        super().__init__()
        self.encoder, self.decoder = encoder, decoder
        self._mean, self._std = mean, std

    def predict_sigmoids(self, image: Tensor) -> list[Tensor]:
        """Return four (B, 1, h, w) outputs, at 1, 1/2, 1/4 and 1/8 of the image size."""
        return self.decoder(self.encoder((image - self._mean) / self._std))

    def forward(self, image: Tensor) -> tuple[Tensor]:
        """Return the depth in metres, which is the only output of the exported bundle."""
        return (to_depth_m(self.predict_sigmoids(image)[0]),)
