import pytest
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

from reflect_depth_ros.networks.baselines.factory import create_published_network
from reflect_depth_ros.networks.baselines.resnet import IMAGENET_CHECKPOINT, ResNet18


@pytest.mark.parametrize(
    ("name", "encoder_count", "decoder_count"),
    [
        ("monodepth2", 11_176_512, 3_152_724),
        ("hr_depth", 11_176_512, 2_891_796),
        ("monovit", 22_603_400, 5_234_372),
    ],
)
def test_network_has_published_parameter_count_and_no_unused_parameter(
    name, encoder_count, decoder_count
):
    torch.manual_seed(0)
    network = create_published_network(name, pretrained=False).eval()
    for part, count in ((network.encoder, encoder_count), (network.decoder, decoder_count)):
        assert sum(parameter.numel() for parameter in part.parameters()) == count
    image = torch.rand(1, 3, 64, 96)
    sigmoids = network.predict_sigmoids(image)
    assert [s.shape[1:] for s in sigmoids] == [(1, 64 >> i, 96 >> i) for i in range(4)]
    sum(sigmoid.mean() for sigmoid in sigmoids).backward()
    assert [key for key, value in network.named_parameters() if value.grad is None] == []
    with torch.no_grad():
        assert 1.5 < network(image)[0].median() < 2.7  # where a metric warp stays in view


@torch.no_grad()
def test_rescaling_imagenet_kernels_preserves_features():
    rescaled, original = ResNet18().eval(), ResNet18().eval()
    rescaled.load_imagenet_weights()
    original.load_state_dict(
        load_file(hf_hub_download(IMAGENET_CHECKPOINT, "model.safetensors")), strict=False
    )
    assert rescaled.layer4[1].conv2.weight.std() < original.layer4[1].conv2.weight.std() / 5
    image = torch.randn(1, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    for actual, expected in zip(rescaled(image), original(image), strict=True):
        assert (actual - expected).norm() < 2e-3 * expected.norm()
