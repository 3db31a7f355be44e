"""Depth bundles: their format, validation and cache."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from reflect_depth_ros import Camera, InputError
from reflect_depth_ros.config import InferenceConfig
from reflect_depth_ros.inference import Bundle, load_model
from reflect_depth_ros.storage.cache import get_entry_directory, get_or_create_cached_file

from helpers.tiny_models import HEIGHT, WIDTH, build_tiny_graph, make_noise_image, write_bundle

CAMERA = Camera(WIDTH, HEIGHT, 30.0, 30.0, 15.5, 11.5)
EXACT = InferenceConfig(backend="cpu", precision="fp32")
VERSION_1 = Path(__file__).with_name("bundle_v1")


def edit_manifest(directory, **changes):
    path = directory / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_format_1_stays_readable(cache):
    """Its graph is exp(mean of the normalised channels), for a focal length of 15 px."""
    model, rgb = load_model(VERSION_1), make_noise_image()
    expected_m = np.exp(((rgb / 255 - (0.5, 0.4, 0.3)) / (0.5, 1, 2)).mean(axis=2)) * 30 / 15
    np.testing.assert_allclose(model.predict(rgb, CAMERA).values, expected_m, rtol=5e-3)
    assert model.manifest.is_trained_on(CAMERA) and model.manifest.licence == "Apache-2.0"


def test_outputs_match_onnx_runtime(bundle):
    model = load_model(bundle, EXACT)
    image = ((make_noise_image() / 255 - model.manifest.mean) / model.manifest.std).transpose(
        2, 0, 1
    )
    session = ort.InferenceSession(str(bundle / "model.onnx"))
    depth, tokens = session.run(None, {"image": image[None].astype(np.float32)})
    prediction = model.predict(make_noise_image(), CAMERA)
    assert prediction.values.dtype == np.float32
    np.testing.assert_allclose(prediction.values, depth[0, 0], rtol=1e-4)
    np.testing.assert_allclose(prediction.extras["tokens"], tokens[0], atol=1e-4)


@pytest.mark.parametrize(("convention", "scale"), [("depth", 2), ("relative_inverse_depth", 1)])
def test_focal_length_scales_depth_at_any_resolution(bundle, convention, scale):
    unscaled = load_model(bundle, EXACT).predict(make_noise_image(), CAMERA).values
    edit_manifest(bundle, convention=convention, focal_px=15)
    for camera in (CAMERA, CAMERA.with_size(640, 480), CAMERA.with_size(1280, 720)):
        values = load_model(bundle, EXACT).predict(make_noise_image(), camera).values
        np.testing.assert_allclose(values, scale * unscaled, rtol=1e-6)


def test_training_camera_is_recognised_at_any_resolution(tmp_path):
    manifest = Bundle.open_directory(write_bundle(tmp_path / "a", training_camera=CAMERA)).manifest
    assert manifest.is_trained_on(CAMERA.with_size(640, 480))
    assert manifest.is_trained_on(Camera(WIDTH, HEIGHT, 30.2, 30.1, 15.6, 11.4))
    assert not manifest.is_trained_on(Camera(WIDTH, HEIGHT, 25.0, 25.0, 15.5, 11.5))
    for change in ({"training_camera": None}, {"convention": "relative_inverse_depth"}):
        assert not manifest.model_copy(update=change).is_trained_on(CAMERA)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_manifest_with_windows_encoding_is_read(bundle, encoding):
    edit_manifest(bundle, name="café")
    path, before = bundle / "manifest.json", Bundle.open_directory(bundle).manifest
    path.write_bytes(before.model_dump_json(indent=2).replace("\n", "\r\n").encode(encoding))
    assert Bundle.open_directory(bundle).manifest == before


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"format_version": 2, "new": 1}, "Upgrade"),
        ({"format_version": None}, "no valid format version"),
        ({"convention": "metres"}, "convention"),
        ({"focal": 100}, "focal"),
        ({"focal_px": float("nan")}, "focal_px"),
        ({"std": [0, 1, 1]}, "std"),
        ({"input_size": [10**9, 24]}, "input_size"),
        ({"input_size": [64, 48]}, "its manifest specifies"),
        ({"classes": ["empty", "floor"]}, "no output `classes`"),
        ({"training_camera": vars(CAMERA) | {"fx": -1}}, "training_camera"),
        ({"source": "x" * 2**21}, "1,048,576"),
    ],
)
def test_invalid_manifest_is_rejected_with_cause(bundle, changes, cause):
    load_model(bundle)  # a warm cache must not bypass validation
    edit_manifest(bundle, **changes)
    with pytest.raises(InputError, match=cause):
        load_model(bundle)


@pytest.mark.parametrize("name", ["manifest.json", "model.onnx"])
def test_corrupt_files_load_or_raise_input_error(bundle, name):
    rng, original, rejected_count = np.random.default_rng(0), (bundle / name).read_bytes(), 0
    for trial in range(40):
        damaged = bytearray(original[: rng.integers(1, len(original))] if trial % 2 else original)
        damaged[rng.integers(min(len(damaged), 1500))] = rng.integers(256)
        (bundle / name).write_bytes(damaged)
        try:
            load_model(bundle, EXACT)
        except InputError as error:
            rejected_count += 1
            assert str(bundle) in str(error)
    assert rejected_count >= 20


def test_error_for_non_bundle_suggests_export(bundle):
    (bundle / "model.onnx").unlink()
    for source in (bundle, "depth-anything/Depth-Anything-V2-Small-hf"):
        with pytest.raises(InputError, match="reflect-depth export"):
            load_model(source)


@pytest.mark.parametrize("in_attribute", [False, True])
def test_graph_with_external_data_is_rejected(bundle, in_attribute):
    graph = build_tiny_graph()
    weight = graph.graph.initializer[0]
    (bundle.parent / "private").write_bytes(weight.raw_data)
    onnx.external_data_helper.set_external_data(weight, "../private")
    weight.ClearField("raw_data")
    if in_attribute:
        graph.graph.node.insert(
            0, onnx.helper.make_node("Constant", [], [weight.name], value=weight)
        )
        del graph.graph.initializer[0]
    (bundle / "model.onnx").write_bytes(graph.SerializeToString())
    with pytest.raises(InputError, match="other files"):
        load_model(bundle)


def test_image_of_wrong_size_or_dtype_is_rejected(bundle):
    for rgb in (make_noise_image()[:20], make_noise_image() / 255):
        with pytest.raises(InputError, match="input_size"):
            load_model(bundle).predict(rgb, CAMERA)


def test_corrupt_or_deleted_cache_is_rebuilt(bundle, cache):
    before = load_model(bundle).predict(make_noise_image(), CAMERA).values
    for path in (*cache.rglob("*.onnx"), *cache.rglob("*.npz")):
        path.write_bytes(b"cut off")
    assert np.array_equal(load_model(bundle).predict(make_noise_image(), CAMERA).values, before)
    shutil.rmtree(cache)
    assert np.array_equal(load_model(bundle).predict(make_noise_image(), CAMERA).values, before)


def test_concurrent_callers_build_cache_entry_once(cache):
    builds, barrier = [], threading.Barrier(4)

    def get_entry(_):
        barrier.wait()
        return get_or_create_cached_file(
            get_entry_directory("test", 1), ".bin", lambda: builds.append(1) or b"content"
        )

    with ThreadPoolExecutor(4) as pool:
        assert {path.read_bytes() for path in pool.map(get_entry, range(4))} == {b"content"}
    assert builds == [1]
