"""Completion labels from a simulated recording, and their segmenters."""

import codecs

import cv2
import numpy as np
import pytest

from reflect_depth_ros import Camera, InputError
from reflect_depth_ros.completion.sample_file import Sample, find_samples
from reflect_depth_ros.config import InferenceConfig
from reflect_depth_ros.config.labels import LabelConfig
from reflect_depth_ros.labels import create_default_stages, label
from reflect_depth_ros.labels.stages.completion import compute_voxel_labels
from reflect_depth_ros.labels.stages.segmenters import open_segmenter, read_class_map
from reflect_depth_ros.mapping import CellState
from reflect_depth_ros.semantic_classes import EMPTY, IGNORED, NYU_NAMES

FLOOR, WALL = NYU_NAMES.index("floor"), NYU_NAMES.index("wall")


def test_only_observed_voxels_with_a_majority_are_labelled():
    cells, votes = np.zeros((16, 1, 1), np.uint8), np.zeros((12, 16, 1, 1), np.float32)
    cells[:6, 0, 0] = (
        CellState.FREE,
        CellState.HIDDEN,
        CellState.UNKNOWN,
        CellState.SURFACE,
        CellState.SURFACE,
        CellState.FREE,
    )
    cells[[8, 11, 14]] = CellState.SURFACE  # no majority, the empty class, and no votes
    votes[WALL, 1:4], votes[[5, 6, 7], 8], votes[EMPTY, 11] = 0.8, 0.3, 0.9
    expected = np.full(16, IGNORED)
    expected[[0, 5]], expected[[3, 4]] = EMPTY, WALL
    np.testing.assert_array_equal(compute_voxel_labels(cells, votes).ravel(), expected)


def test_sample_labels_cover_more_than_their_inputs(sim_recording, tmp_path):
    config = LabelConfig(every_frame=False, keyframe_hz=3)
    label(
        [sim_recording],
        tmp_path,
        create_default_stages("starter", InferenceConfig(), config),
        config,
    )
    samples = [Sample.read_file(path) for path in find_samples(tmp_path)]
    assert len(samples) >= 2 and all("model-labelled" in sample.source for sample in samples)
    first = samples[0]
    is_occupied = (first.labels != IGNORED) & (first.labels != EMPTY)
    assert np.mean(first.cells[is_occupied] == CellState.UNKNOWN) > 0.1  # observed only later
    assert np.mean(first.labels == IGNORED) > 0.3
    assert len(first.voxels) > 300 and (first.clean_tsdf[is_occupied] == 0).all()
    heights_m = first.grid.compute_centers_m()[..., 2]
    assert (first.labels == FLOOR).sum() > 200 and (first.labels == WALL).sum() > 200
    assert np.mean(np.abs(heights_m[first.labels == FLOOR]) < 0.15) > 0.9
    assert np.median(heights_m[first.labels == WALL]) > 0.5


def test_transformers_segmenter_is_mapped_through_class_map(tmp_path):
    transformers, torch = pytest.importorskip("transformers"), pytest.importorskip("torch")
    torch.manual_seed(0)
    config = transformers.SegformerConfig(
        depths=[1] * 4,
        hidden_sizes=[8] * 4,
        num_attention_heads=[1] * 4,
        decoder_hidden_size=8,
        id2label={0: "sky", 1: "Floor ", 2: "skid"},
    )
    model = transformers.SegformerForSemanticSegmentation(config).eval()
    directory = tmp_path / "model"
    model.save_pretrained(directory)
    (directory / "preprocessor_config.json").write_text(
        '{"image_processor_type": "SegformerImageProcessor", "do_resize": false, '
        '"do_normalize": false}'
    )

    def open_with_class_map(class_map):
        (tmp_path / "classes.yaml").write_text(class_map)
        return open_segmenter(str(directory), str(tmp_path / "classes.yaml"), InferenceConfig())

    pallet_segmenter = open_with_class_map("pallet: [skid]")
    assert [entry.name for entry in pallet_segmenter.classes] == [*NYU_NAMES, "pallet"]
    rgb = cv2.resize(np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8), (160, 120))
    with torch.no_grad():
        expected_labels = model(torch.from_numpy(rgb).permute(2, 0, 1)[None] / 255).logits
    expected_labels = torch.nn.functional.interpolate(expected_labels, (120, 160), mode="bilinear")[
        0
    ].argmax(0)
    actual_labels = pallet_segmenter.compute_logits(rgb, Camera.from_fov(160, 120, 70)).argmax(
        axis=0
    )
    assert len(expected_labels.unique()) == 3
    assert np.mean(actual_labels == np.array([EMPTY, FLOOR, 12])[expected_labels]) > 0.99
    assert open_with_class_map('object: "*"').identity["classes"] == {
        "sky": 11,
        "floor": FLOOR,
        "skid": 11,
    }
    with pytest.raises(InputError, match="Did you mean 'skid'"):
        _ = open_with_class_map("pallet: [skids]").identity

    transformers.SegformerModel(config).save_pretrained(tmp_path / "headless")
    with pytest.raises(InputError, match="lacks weights"):
        _ = open_segmenter(str(tmp_path / "headless"), "", InferenceConfig()).identity


def test_class_map_is_read_in_any_encoding(tmp_path):
    text, path = "Sofa:\r\n  - sofa\r\n  - no\r\ntv: screen  # any\r\n", tmp_path / "classes.yaml"
    for data in (text.encode(), codecs.BOM_UTF8 + text.encode(), text.encode("utf-16")):
        path.write_bytes(data)
        assert read_class_map(path) == {"sofa": ["sofa", "no"], "tv": ["screen"]}
    path.write_text("sofa:\n\t- couch\n")
    assert read_class_map(path) == {"sofa": ["couch"]}
    for invalid_text in ("- sofa\n", "sofa: &many [couch]\nbed: *many\n"):
        path.write_text(invalid_text)
        with pytest.raises(InputError, match="not a class map"):
            read_class_map(path)
