"""ResNet-18 (He et al. 2016) as an encoder, with the tensor names of its ImageNet checkpoint.

`transformers.ResNetBackbone` is the same network with other tensor names. It cannot replace this
module, because stored training checkpoints use the names here as their keys.
"""

from torch import Tensor, nn
from torch.nn import functional as F

IMAGENET_CHECKPOINT = "timm/resnet18.a1_in1k"
FEATURE_WIDTHS = (64, 64, 128, 256, 512)  # channels at strides 2, 4, 8, 16 and 32


class _ResidualBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        stride = out_channels // in_channels
        self.conv1 = nn.Conv2d(in_channels, out_channels, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(out_channels, out_channels, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(out_channels), nn.BatchNorm2d(out_channels)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.append(nn.Conv2d(in_channels, out_channels, 1, stride, bias=False))
            self.downsample.append(nn.BatchNorm2d(out_channels))

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.downsample(x) + self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x))))))


class ResNet18(nn.Module):
    """Maps a normalised image to five feature maps with `FEATURE_WIDTHS` channels."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(_ResidualBlock(FEATURE_WIDTHS[i], width), _ResidualBlock(width, width))
            for i, width in enumerate(FEATURE_WIDTHS[1:])
        )

    def load_imagenet_weights(self) -> None:
        """Load the ImageNet weights, with the kernels rescaled to match He initialisation."""
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file

        tensors = load_file(hf_hub_download(IMAGENET_CHECKPOINT, "model.safetensors"))
        self.load_state_dict({k: v for k, v in tensors.items() if not k.startswith("fc.")})
        # This checkpoint's kernels have ten times the usual magnitude, so with Adam they learn a
        # tenth as fast. Rescaling the statistics of the following normalisation keeps the output.
        convolutions = [m for m in self.modules() if isinstance(m, nn.Conv2d)]
        norms = [m for m in self.modules() if isinstance(m, nn.BatchNorm2d)]
        for convolution, norm in zip(convolutions, norms, strict=True):
            kernel, state = convolution.weight.data, norm.state_dict()
            scale = (2 / kernel[0].numel()) ** 0.5 / kernel.std()
            kernel *= scale
            state["running_mean"] *= scale
            state["running_var"] *= scale**2

    def forward(self, image: Tensor) -> list[Tensor]:
        features = [F.relu(self.bn1(self.conv1(image)))]
        features.append(self.layer1(F.max_pool2d(features[0], 3, 2, 1)))
        for layer in (self.layer2, self.layer3, self.layer4):
            features.append(layer(features[-1]))
        return features
