from types import SimpleNamespace

import numpy as np
import pytest
import torch

from reflect_depth_ros import InputError
from reflect_depth_ros.config.training.depth import DepthTraining
from reflect_depth_ros.export.starter import load_checkpoint
from reflect_depth_ros.geometry.transforms import T_BODY_OPTICAL, make_transform
from reflect_depth_ros.training.depth.comparison import Comparison, ModelResult
from reflect_depth_ros.training.depth.dataset import find_common_mounting, split_keyframes
from reflect_depth_ros.training.depth.deployment import RegionResult
from reflect_depth_ros.training.depth.fine_tuning import FineTunedStudent
from reflect_depth_ros.training.depth.pretraining import train_starter
from reflect_depth_ros.training.loop import Schedule


def test_pretraining_renders_rooms_and_writes_loadable_weights(tmp_path):
    path = train_starter(tmp_path, "student", 1, "light", Schedule(2, 2), renderer_count=1)
    network, manifest = load_checkpoint(path)
    depth_m, affinity, classes = network(torch.randn(manifest.input_shape))
    assert path.stat().st_size < 4e6
    assert depth_m.shape == (1, 1, 60, 80) and classes.shape == (1, 12, 60, 80)
    assert affinity.isfinite().all() and all(change.left.any() for change in network.changes)
    with pytest.raises(InputError, match="other rooms"):
        train_starter(tmp_path, "student", 2, "light", Schedule(2, 2), renderer_count=1)


@pytest.mark.parametrize("count", [10, 43, 260, 5000])
def test_validation_split_consists_of_contiguous_segments(count):
    keyframes = [SimpleNamespace(index=i, coverage=0.9) for i in range(count)]
    training, validation = split_keyframes([SimpleNamespace(keyframes=keyframes)])
    held_out_indices = np.array([keyframe.index for keyframe in validation])
    assert sorted(k.index for k in training + validation) == list(range(count))
    assert 0.09 < len(held_out_indices) / count < 0.15
    assert (np.diff(held_out_indices) > 1).sum() <= count // 250


@pytest.mark.parametrize(("keyframe_count", "retained_fraction"), [(15, 0.5), (1485, 0.99)])
def test_weight_blending_retains_more_of_the_update_with_more_keyframes(
    keyframe_count, retained_fraction
):
    student = FineTunedStudent(DepthTraining())
    bias = student.network.decoder.head.bias
    shipped = bias.detach().clone()
    bias.data += 1
    student.blend_pretrained_weights(keyframe_count)
    torch.testing.assert_close(bias.detach(), shipped + retained_fraction)


def test_too_few_labelled_keyframes_are_rejected():
    keyframes = [SimpleNamespace(coverage=coverage) for coverage in [0.9] * 9 + [0.0] * 20]
    with pytest.raises(InputError, match="Only 9 keyframes"):
        split_keyframes([SimpleNamespace(keyframes=keyframes)])


def test_mounting_is_found_only_for_constant_camera_height():
    def make_keyframes(heights_m):
        poses = [make_transform(np.eye(3), [0, 0, z_m - 1]) @ T_BODY_OPTICAL for z_m in heights_m]
        return [SimpleNamespace(T_refined_cam=T, refined_floor_z_m=-1.0) for T in poses]

    assert find_common_mounting(
        make_keyframes(np.linspace(0.29, 0.31, 21))
    ).height_m == pytest.approx(0.3)
    assert find_common_mounting(make_keyframes(np.linspace(1.0, 1.6, 21))) is None


@pytest.mark.parametrize(
    ("errors", "obstacle_errors", "expected"),
    [
        ([0.05, 0.06, 0.05, 0.06], [0.1] * 4, "is better"),
        ([0.02, 0.14, 0.03, 0.13], [0.1] * 4, "within the noise"),
        ([0.099] * 4, [0.1] * 4, "within the noise"),
        ([0.01], [0.01], "within the noise"),
        ([0.05, 0.06, 0.05, 0.06], [0.14, 0.15, 0.13, 0.15], "worse on obstacles"),
    ],
)
def test_better_needs_a_gain_beyond_the_noise_and_no_loss(errors, obstacle_errors, expected):
    deployed = {
        region: RegionResult.from_blocks(np.array([(error, 0.1) for error in values]))
        for region, values in {"all": errors, "obstacles": obstacle_errors}.items()
    }
    new, old = ModelResult("mine", 0.01, 0.01, 6), ModelResult("starter", 0.12, 0.07, 20)
    comparison = Comparison(new, old, 9, [], deployed)
    assert expected in comparison.verdict and comparison.better == (expected == "is better")


def test_recipe_and_network_must_be_compatible():
    assert (
        DepthTraining().network_name == "student"
        and DepthTraining(recipe="paper").network_name == "monodepth2"
    )
    with pytest.raises(InputError, match="does not train hr_depth"):
        _ = DepthTraining(recipe="ours", network="hr_depth").network_name
