"""`completion.segmenter` selects the source of the 2D classes, also when using `starter`."""

from dataclasses import replace

import pytest
from onnx import TensorProto, helper

from reflect_depth_ros import Config, InputError, TsdfMap
from reflect_depth_ros.completion import Completer
from reflect_depth_ros.inference import load_model
from reflect_depth_ros.semantic_classes import NYU_NAMES

from helpers.analytic_scenes import make_pose
from helpers.completion_model import render_classified_frame
from helpers.tiny_models import build_tiny_graph, make_noise_image, write_bundle


@pytest.fixture(scope="module")
def classify_frame(completion_bundle):
    """Return a function that gives a frame's logits before and after `classify_frame`."""
    starter = load_model("starter")
    depth = replace(
        render_classified_frame(make_pose(0, 0, 1.1, down_deg=25)), rgb=make_noise_image()
    )

    def classify_with(segmenter):
        config = Config(completion={"model": str(completion_bundle), "segmenter": segmenter})
        completer = Completer(config, TsdfMap(), starter)
        classified_depth = completer.classify_frame(depth, completer.schedule_frame(depth))
        return depth.classes, classified_depth.classes

    return classify_with


def test_default_segmenter_reuses_depth_network_classes(classify_frame):
    before, after = classify_frame("starter")
    assert after is before


def test_other_bundle_replaces_depth_network_classes(classify_frame, tmp_path):
    model, shape = build_tiny_graph(), (1, len(NYU_NAMES), 6, 8)
    model.graph.node.append(helper.make_node("Concat", ["depth"] * shape[1], ["classes"], axis=1))
    model.graph.output.append(helper.make_tensor_value_info("classes", TensorProto.FLOAT, shape))
    _, after = classify_frame(str(write_bundle(tmp_path / "tiny", model, classes=NYU_NAMES)))
    assert after.shape == shape[1:]


def test_empty_segmenter_discards_classes(classify_frame):
    assert classify_frame("")[1] is None


def test_bundle_without_classes_is_rejected(classify_frame, tmp_path):
    with pytest.raises(InputError, match=r"outputs no 2D classes\. Set completion\.segmenter"):
        classify_frame(str(write_bundle(tmp_path / "tiny")))


def test_missing_bundle_is_rejected(classify_frame, tmp_path):
    with pytest.raises(InputError, match="missing"):
        classify_frame(str(tmp_path / "missing"))
