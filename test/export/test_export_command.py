"""`reflect-depth export` on real architectures with small random weights, to keep CI small."""

import json

import numpy as np
import onnx
import pytest

from reflect_depth_ros import Camera, InputError
from reflect_depth_ros.cli import main
from reflect_depth_ros.config import InferenceConfig
from reflect_depth_ros.inference import Manifest, load_model
from reflect_depth_ros.inference.backends.passes.fp16 import convert_to_fp16

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

VIT = {"hidden_size": 32, "num_hidden_layers": 4, "num_attention_heads": 2}
NECK = {"neck_hidden_sizes": [8, 8, 16, 16], "fusion_hidden_size": 16}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("REFLECT_DEPTH_CACHE", str(tmp_path / "cache"))


def make_depth_anything_config(**fields):
    backbone = transformers.Dinov2Config(
        **VIT, image_size=518, out_indices=[1, 2, 3, 4], reshape_hidden_states=False
    )
    return transformers.DepthAnythingConfig(
        backbone_config=backbone, reassemble_hidden_size=32, head_hidden_size=8, **NECK, **fields
    )


def save_model(directory, config, preprocessing=None):
    torch.manual_seed(0)
    model = transformers.AutoModelForDepthEstimation.from_config(config).eval()
    for layer in model.modules():
        if isinstance(layer, torch.nn.Conv2d | torch.nn.ConvTranspose2d):
            layer.reset_parameters()  # the default initialisation gives nearly constant depth
            last = layer
    last.bias.data.fill_(0.5)
    model.save_pretrained(directory)
    if preprocessing:
        (directory / "preprocessor_config.json").write_text(json.dumps(preprocessing))
    return model


def run_export(*arguments):
    return main(["export", *map(str, arguments), "--inference.backend", "cpu"])


PREPROCESSING = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3, "size": 64}
DPT = transformers.DPTConfig(**VIT, **NECK, image_size=64, backbone_out_indices=[0, 1, 2, 3])
GLPN = transformers.GLPNConfig(depths=[1] * 4, hidden_sizes=[8, 16, 20, 32])


@pytest.mark.parametrize(
    ("config", "preprocessing", "convention", "size", "mean", "std"),
    [
        (make_depth_anything_config(), None, "relative_inverse_depth", (308, 238), 0.485, 0.229),
        (make_depth_anything_config(depth_estimation_type="metric", max_depth=20),
         PREPROCESSING | {"size": 56}, "depth", (56, 56), 0.5, 0.5),
        (DPT, PREPROCESSING, "relative_inverse_depth", (64, 64), 0.5, 0.5),
        (GLPN, {"size_divisor": 32, "do_rescale": True}, "depth", (320, 256), 0, 1),
    ],
    ids=["depth anything", "metric depth anything", "dpt", "glpn"],
)  # fmt: skip
def test_exported_transformers_model_matches_torch(
    tmp_path, config, preprocessing, convention, size, mean, std
):
    original = save_model(tmp_path / "hub", config, preprocessing)
    (tmp_path / "hub" / "README.md").write_text("---\nlicense: cc-by-nc-4.0\n---\n")
    assert run_export(tmp_path / "hub", "--out", tmp_path / "bundle") == 0

    model = load_model(tmp_path / "bundle", InferenceConfig(backend="cpu", precision="fp32"))
    manifest = model.manifest
    assert (manifest.convention, manifest.input_size) == (convention, size)
    assert (manifest.mean[0], manifest.std[0], manifest.licence) == (mean, std, "cc-by-nc-4.0")
    rgb = np.random.default_rng(0).integers(0, 256, (size[1], size[0], 3), np.uint8)
    with torch.no_grad():
        expected = (
            original(torch.from_numpy(manifest.normalise_image(rgb))).predicted_depth[0].numpy()
        )
    actual = model.predict(rgb, Camera.from_fov(*size, 60)).values
    np.testing.assert_allclose(actual, expected, atol=0.01 * expected.std())

    graph = onnx.load(tmp_path / "bundle" / "model.onnx")
    assert [(opset.domain, opset.version) for opset in graph.opset_import] == [("", 17)]
    assert b"cubic" not in {a.s for node in graph.graph.node for a in node.attribute}
    onnx.checker.check_model(convert_to_fp16(graph), full_check=True)


def test_options_are_stored_in_manifest_and_output_is_not_overwritten(tmp_path, capsys):
    save_model(tmp_path / "hub", make_depth_anything_config(depth_estimation_type="metric"))
    arguments = (tmp_path / "hub", "--out", tmp_path / "bundle", "--focal-px", 50, "--size")
    assert run_export(*arguments, 60, 42) == 1 and "multiples of 14" in capsys.readouterr().err
    assert run_export(*arguments, 56, 42, "--licence", "MIT") == 0
    assert run_export(*arguments, 70, 56) == 1 and "already exists" in capsys.readouterr().err
    assert run_export(tmp_path / "bundle", "--out", tmp_path / "copy") == 0
    manifest = Manifest.read_file(tmp_path / "copy" / "manifest.json")
    assert (manifest.input_size, manifest.focal_px, manifest.licence) == ((56, 42), 50, "MIT")


def test_pickles_and_incomplete_weights_are_rejected(tmp_path, capsys):
    from safetensors.torch import save_file

    directory, output_directory = tmp_path / "hub", tmp_path / "bundle"
    weights = save_model(directory, make_depth_anything_config()).state_dict()
    save_file(
        {k: v for k, v in weights.items() if "head" not in k}, directory / "model.safetensors"
    )
    assert (
        run_export(directory, "--out", output_directory) == 1
        and "lacks weights" in capsys.readouterr().err
    )
    (directory / "model.safetensors").unlink()
    torch.save(weights, directory / "pytorch_model.bin")
    assert (
        run_export(directory, "--out", output_directory) == 1
        and "safetensors" in capsys.readouterr().err
    )
    assert run_export(directory / "pytorch_model.bin", "--out", output_directory) == 1
    assert "does not hold weights" in capsys.readouterr().err and not output_directory.exists()


def test_graph_that_differs_from_torch_is_not_written(tmp_path):
    from reflect_depth_ros.export import export_bundle

    class Branching(torch.nn.Module):
        def forward(self, image):
            return (image[:, :1] * image.mean().item(),)  # tracing freezes this number

    manifest = Manifest(name="x", licence="MIT", input_size=(32, 24), convention="depth")
    with pytest.raises(InputError, match="differs from torch"):
        export_bundle(Branching(), manifest, tmp_path / "out" / "bundle")
    assert not list((tmp_path / "out").iterdir())
