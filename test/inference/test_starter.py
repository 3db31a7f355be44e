"""The shipped model, with its real backbone from the hub."""

import os
import shutil
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from safetensors.numpy import load_file, save_file

from reflect_depth_ros import InputError
from reflect_depth_ros.cli import main
from reflect_depth_ros.inference import Bundle, load_model, open_bundle, shipped_bundles
from reflect_depth_ros.inference.backends.passes.fp16 import convert_to_fp16
from reflect_depth_ros.inference.backends.validation import Reference
from reflect_depth_ros.inference.probes import make_probe_images

from helpers.fake_tensorrt import FakeGpu

LOAD_SCRIPT = """
import sys
from reflect_depth_ros.config import InferenceConfig
from reflect_depth_ros.inference import load_model
print(load_model("starter", InferenceConfig(backend="cpu")).backend.name)
print(*{"torch", "transformers", "huggingface_hub", "onnx"} & set(sys.modules))
"""


def load_in_subprocess(**env):
    output = subprocess.check_output(
        [sys.executable, "-c", LOAD_SCRIPT], env=os.environ | env, text=True
    )
    return set(output.split())


@pytest.fixture(scope="module")
def first_start(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REFLECT_DEPTH_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield load_in_subprocess()


def test_first_load_needs_no_torch_and_second_needs_no_hub(first_start, tmp_path):
    assert first_start == {"cpu-int8", "huggingface_hub", "onnx"}
    assert load_in_subprocess(HF_HUB_OFFLINE="1", HF_HOME=str(tmp_path)) == {"cpu-int8"}


def test_assembled_model_matches_torch(first_start, tmp_path):
    """If this fails after a change to the decoder: python -m reflect_depth_ros.export.starter"""
    pytest.importorskip("transformers")
    arguments = [
        str(shipped_bundles.get_weights_path("starter")),
        "--out",
        str(tmp_path / "exported"),
    ]
    assert (
        main(["export", *arguments, "--inference.backend=cpu", "--inference.precision=fp32"]) == 0
    )
    exported, shipped = Bundle.open_directory(tmp_path / "exported"), open_bundle("starter")
    assert Reference(exported, 0).measure_error(Reference(shipped, 0).create_runner()) < 1e-4
    assert Reference(shipped, 0).output_names[-1] == "person"
    ignored_fields = {"name", "licence", "source"}
    assert exported.manifest.model_dump(exclude=ignored_fields) == shipped.manifest.model_dump(
        exclude=ignored_fields
    )


def test_fp16_activations_have_tenfold_overflow_margin(first_start, monkeypatch):
    bundle = open_bundle("starter")
    model = bundle.read_graph()
    output_names = [
        n.output[0] for n in convert_to_fp16(bundle.read_graph()).graph.node if n.op_type != "Cast"
    ]
    names = [name.removesuffix("/fp16") for name in output_names if name.endswith("/fp16")]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = ort.InferenceSession(model.SerializeToString())
    values = session.run(names, {"image": make_probe_images(bundle.manifest)[0]})
    assert len(names) > 400 and max(np.abs(v).max() for v in values) < 65504 / 10

    FakeGpu(monkeypatch)
    assert load_model("starter").backend.name == "tensorrt-fp16"


def test_offline_first_use_reports_remedy(tmp_path):
    env = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "REFLECT_DEPTH_CACHE": str(tmp_path)}
    command = [sys.executable, "-m", "reflect_depth_ros.cli", "export", "starter"]
    result = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert "Connect to the internet" in result.stderr


def test_changed_weights_invalidate_cache(first_start, tmp_path, monkeypatch):
    shutil.copytree(shipped_bundles.SHIPPED_DIRECTORY / "starter", tmp_path / "parts/starter")
    monkeypatch.setattr(shipped_bundles, "SHIPPED_DIRECTORY", tmp_path / "parts")
    path = shipped_bundles.get_weights_path("starter")
    save_file({key: values.ravel() for key, values in load_file(path).items()}, path)
    with pytest.raises(InputError, match=r"export\.starter"):
        open_bundle("starter")
