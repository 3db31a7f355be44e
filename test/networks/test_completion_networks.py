import pytest
import torch
import transformers
from torch.nn import functional as F

from reflect_depth_ros import InputError
from reflect_depth_ros.export.completion import load_weights
from reflect_depth_ros.inference import open_completion_bundle
from reflect_depth_ros.networks.completion.cleaners import (
    SIZES,
    CleanerS,
    SscNet,
    TsdfNet,
    project_features,
)
from reflect_depth_ros.networks.completion.ddr import DDR
from reflect_depth_ros.networks.completion.image_features import ImageFeatures
from reflect_depth_ros.training.completion.losses import (
    compute_cross_entropy,
    compute_logit_distillation,
)


def count_parameters(module):
    return sum(weight.numel() for weight in module.parameters())


def test_paper_networks_have_published_parameter_counts():
    with torch.device("meta"):
        assert count_parameters(TsdfNet(SIZES["paper"])) == 7_193_623
        assert count_parameters(SscNet(SIZES["paper"], 12)) == 6_748_428
        assert count_parameters(CleanerS(SIZES["paper"], 256, 12)) == 7_193_623 + 6_748_428


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("grid", [(60, 36, 60), (30, 18, 30)])
def test_logits_cover_either_grid(size, grid):
    with torch.device("meta"):
        (logits,) = CleanerS(SIZES[size], 12, 7).eval()(torch.empty(1, 13, *grid))
    assert logits.shape == (1, 7, *grid)


def test_dilated_block_has_receptive_field_of_dense_kernel():
    torch.manual_seed(0)
    volume = torch.randn(1, 8, 9, 9, 9, requires_grad=True)
    DDR(8, 32, 8, dilation=3).eval()(volume)[0, :, 4, 4, 4].sum().backward()
    receptive_field = volume.grad[0].abs().sum(0) > 0
    assert receptive_field[1::3, 1::3, 1::3].all() and receptive_field.sum() == 27


def test_flips_inside_the_network_are_undone():
    network = CleanerS(SIZES["robot"], 2, 3).eval()
    network.ssc_net = torch.nn.Conv3d(SIZES["robot"].widths[0], 3, 1)  # flip-equivariant
    tsdf, features = torch.randn(1, 1, 8, 8, 8), torch.randn(1, 2, 8, 8, 8)
    plain, flipped = (
        network.complete_volume(tsdf, features, flip_axes) for flip_axes in ([], [2, 4])
    )
    torch.testing.assert_close(plain, flipped)


def test_projection_fills_only_the_given_voxels():
    volume = project_features(
        torch.tensor([[1.0, 2], [3, 4]]), torch.tensor([5, 24 + 13]), (2, 2, 3, 4)
    )
    assert volume[0, :, 0, 1, 1].tolist() == [1, 2] and volume[1, :, 1, 0, 1].tolist() == [3, 4]
    assert volume.sum() == 10


ENCODERS = {
    "Segformer": {
        "depths": [1] * 4,
        "hidden_sizes": [8, 8, 16, 16],
        "num_attention_heads": [1] * 4,
    },
    "ResNet": {"depths": [1] * 4, "hidden_sizes": [8, 8, 16, 16], "embedding_size": 4},
}


@pytest.mark.parametrize("kind", ENCODERS)
def test_2d_network_samples_upsampled_pixels_and_trains_only_its_head(kind, tmp_path):
    config = getattr(transformers, f"{kind}Config")(**ENCODERS[kind])
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path)
    network, feature_maps = ImageFeatures(str(tmp_path), 12).train(), []
    network.fuse.register_forward_hook(lambda *call: feature_maps.append(call[2]))
    coordinates = (torch.tensor([[10, 20], [63, 0]]) + 0.5) / 32 - 1
    features, logits = network(torch.randn(2, 3, 64, 64), torch.tensor([0, 1]), coordinates)
    assert feature_maps[0].shape == (2, 256, 16, 16) and logits.shape == (2, 12)
    full = F.interpolate(feature_maps[0], (64, 64), mode="bilinear")
    torch.testing.assert_close(features, torch.stack([full[0, :, 20, 10], full[1, :, 0, 63]]))
    logits.sum().backward()
    assert not network.encoder.training and network.stages[0].weight.grad.any()
    assert all(weight.grad is None for weight in network.encoder.parameters())


def test_directory_without_encoder_is_rejected(tmp_path):
    with pytest.raises(InputError, match="did not load as an encoder"):
        ImageFeatures(str(tmp_path), 12)


def test_losses_match_reference_implementation():
    torch.manual_seed(1)
    student, teacher = 3 * torch.randn(2, 2, 200, 6)
    labels, mask = torch.randint(5, (2, 200)), torch.rand(2, 200) < 0.6
    labels[0][labels[0] == 2] = 1
    labels[:, :9], mask[:, :9] = 255, False
    center_terms, affinity_terms = [], []
    for s, t, label, item_mask in zip(student, teacher, labels, mask, strict=True):
        s, t, label = s[item_mask], t[item_mask], label[item_mask]
        classes = [c for c in label.unique() if c]
        cs, ct = (torch.stack([x[label == c].mean(0) for c in classes]) for x in (s, t))
        p, q = ct.softmax(1), cs.softmax(1)
        center_terms.append((p * (p / q).log()).sum(1).mean())
        cosines = [F.cosine_similarity(x[:, None], c, dim=2) for x, c in ((s, cs), (t, ct))]
        affinity_terms.append(F.mse_loss(*cosines))
    actual = compute_logit_distillation(student, teacher, labels, mask)
    torch.testing.assert_close(actual["kd_sc"], torch.stack(center_terms).mean())
    torch.testing.assert_close(actual["kd_sa"], torch.stack(affinity_terms).mean())
    expected = F.cross_entropy(student[mask], labels[mask], label_smoothing=0.2)
    torch.testing.assert_close(compute_cross_entropy(student, labels, mask), expected)


def test_shipped_model_is_robot_network_with_only_tensorrt_operators():
    bundle = open_completion_bundle("rooms")
    load_weights(CleanerS(SIZES["robot"], 12, 12), bundle, bundle.manifest)
    nodes = bundle.read_graph().graph.node
    assert {node.op_type for node in nodes} <= {
        *("Conv", "ConvTranspose", "BatchNormalization", "Relu", "Add", "AveragePool"),
        *("Slice", "Constant", "Unsqueeze", "Identity"),
    }
    for node in nodes:
        attributes = {
            attribute.name: max([attribute.i, *attribute.ints]) for attribute in node.attribute
        }
        assert attributes.get("group", 1) == 1
        assert node.op_type == "Conv" or attributes.get("dilations", 1) == 1
