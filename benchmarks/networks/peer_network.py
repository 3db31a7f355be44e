"""The network that the benchmarks compare with: Depth Anything V2 Small's architecture."""

import torch
from transformers import DepthAnythingConfig, DepthAnythingForDepthEstimation


class _Peer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.network = DepthAnythingForDepthEstimation(DepthAnythingConfig())
        for module in self.modules():  # the default initialisation underflows in FP16
            if isinstance(module, torch.nn.Conv2d | torch.nn.ConvTranspose2d):
                module.reset_parameters()
        self.network.head.conv3.bias.data.fill_(1)

    def forward(self, image):
        return (self.network(image).predicted_depth,)


def make_peer_network():
    """Return the network with random weights, which do not change its speed."""
    torch.manual_seed(0)
    return _Peer().eval()
