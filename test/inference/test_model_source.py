"""Resolution of a model source to a shipped model, a bundle directory or a model to convert."""

from pathlib import Path

import numpy as np
import pytest

from reflect_depth_ros import Camera, InputError
from reflect_depth_ros.cli import main
from reflect_depth_ros.config import InferenceConfig
from reflect_depth_ros.inference import is_bundle, load_model, open_any_bundle

from helpers.tiny_models import (
    HEIGHT,
    WIDTH,
    make_noise_image,
    write_bundle,
    write_multiview_bundle,
)


def test_shipped_names_and_bundle_directories_are_bundles(bundle):
    assert all(map(is_bundle, ("starter", "rooms", bundle, str(bundle))))


def test_hub_names_checkpoints_and_other_directories_are_not_bundles(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "starter.safetensors").touch()
    sources = "owner/model", "starter.safetensors", tmp_path, "./starter", Path("rooms")
    assert not any(map(is_bundle, sources))


def test_relative_directory_is_not_confused_with_shipped_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_bundle(tmp_path / "rooms")
    assert open_any_bundle("./rooms").manifest.task == "depth"
    assert open_any_bundle("rooms").manifest.task == "completion"


def test_open_any_bundle_accepts_completion_directory(tmp_path):
    open_any_bundle("rooms").copy_to(tmp_path / "copy")
    assert open_any_bundle(tmp_path / "copy").manifest.task == "completion"


def test_open_any_bundle_reports_error_of_invalid_depth_bundle(bundle):
    path = bundle / "manifest.json"
    path.write_text(path.read_text().replace('"convention": "depth"', '"convention": "metres"'))
    with pytest.raises(InputError, match="convention"):
        open_any_bundle(bundle)


def test_export_copies_multiview_bundle(bundle, tmp_path):
    write_multiview_bundle(bundle / "multiview")
    assert main(["export", str(bundle), f"--out={tmp_path}/copy", "--inference.backend=cpu"]) == 0
    multiview = load_model(tmp_path / "copy", InferenceConfig(backend="cpu")).multiview
    images = [multiview.convert_image(make_noise_image(seed)) for seed in range(3)]
    prior_m = np.linspace(1, 3, HEIGHT * WIDTH).reshape(HEIGHT, WIDTH)
    camera, T_source_refs = Camera.from_fov(WIDTH, HEIGHT, 60), np.stack([np.eye(4)] * 2)
    depth_m, deviation = multiview.predict_depth(images, np.log(prior_m), camera, T_source_refs)
    np.testing.assert_allclose(depth_m, prior_m, rtol=1e-5)
    np.testing.assert_allclose(deviation, np.mean(images, axis=(0, 1)) / 255, rtol=1e-5)
