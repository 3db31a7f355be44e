"""Create the three depth networks that 3D Distillation (Shi et al. 2023) uses."""

from .hr_depth import HrDepthDecoder
from .monodepth2 import Monodepth2Decoder
from .monovit import MonoVitDecoder, MpVitSmall
from .resnet import ResNet18
from .sigmoid_depth import SigmoidDepth

_RESNET_DECODERS = {"monodepth2": Monodepth2Decoder, "hr_depth": HrDepthDecoder}


def create_published_network(name: str, pretrained: bool = True) -> SigmoidDepth:
    """Return the network `name`. With `pretrained`, a ResNet encoder has ImageNet weights.

    MonoViT always has random weights, because we have no openly licensed MPViT checkpoint.
    """
    if name == "monovit":
        return SigmoidDepth(MpVitSmall(), MonoVitDecoder(), mean=0.0, std=1.0)
    encoder = ResNet18()
    if pretrained:
        encoder.load_imagenet_weights()
    return SigmoidDepth(encoder, _RESNET_DECODERS[name](), mean=0.45, std=0.225)
