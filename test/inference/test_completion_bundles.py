"""The shipped completion model on both back ends, and bundles that contradict their manifests."""

import numpy as np
import pytest

from reflect_depth_ros import InputError
from reflect_depth_ros.config import InferenceConfig
from reflect_depth_ros.inference import (
    Bundle,
    load_completion_model,
    load_model,
    open_completion_bundle,
)
from reflect_depth_ros.inference.probes import make_probe_volumes
from reflect_depth_ros.semantic_classes import NYU, NYU_NAMES

from helpers.fake_tensorrt import find_parser_errors


def test_shipped_model_matches_on_tensorrt_and_cpu(gpu):
    bundle = open_completion_bundle("rooms")
    assert bundle.manifest.classes == NYU and bundle.manifest.input_classes == NYU_NAMES
    assert not find_parser_errors(bundle.read_graph())
    models = [load_completion_model("rooms", InferenceConfig(backend=b)) for b in ("auto", "cpu")]
    assert [model.backend.name for model in models] == ["tensorrt-fp16", "cpu-fp32"]
    fast, exact = (
        m.predict_logits(make_probe_volumes(bundle.manifest)[0][0]).argmax(axis=0) for m in models
    )
    assert np.mean(fast == exact) > 0.995
    assert np.mean(exact[:45, 0, 5:55] == NYU_NAMES.index("floor")) > 0.9
    with pytest.raises(InputError, match="takes inputs of shape"):
        models[1].predict_logits(np.zeros((13, 2, 2, 2)))


def test_bundle_with_wrong_task_or_class_count_is_rejected(bundle, tmp_path):
    shipped = open_completion_bundle("rooms")
    fewer = shipped.manifest.model_copy(update={"classes": NYU[:5]})
    Bundle.write_directory(tmp_path / "fewer", fewer, shipped.graph_path.read_bytes())
    with pytest.raises(InputError, match=r"logits of shape \(1, 5, "):
        load_completion_model(tmp_path / "fewer")
    with pytest.raises(InputError, match="task 'completion', but the task 'depth'"):
        load_model(tmp_path / "fewer")
    with pytest.raises(InputError, match="task 'depth', but the task 'completion'"):
        load_completion_model(bundle)
