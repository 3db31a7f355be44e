import json

import numpy as np
import pytest
import torch
import transformers
from scipy import ndimage

from reflect_depth_ros import InputError
from reflect_depth_ros.cli import main
from reflect_depth_ros.completion.encoding import compute_map_tsdf
from reflect_depth_ros.completion.sample_file import Sample
from reflect_depth_ros.config.training.completion import (
    CleanersStudyConfig,
    CompletionTraining,
    SampleConfig,
)
from reflect_depth_ros.export.completion import load_weights
from reflect_depth_ros.geometry.voxel_grid import GridSpec, VoxelGrid
from reflect_depth_ros.inference import (
    Bundle,
    Manifest,
    load_completion_model,
    open_completion_bundle,
)
from reflect_depth_ros.mapping import CellState
from reflect_depth_ros.networks.completion.cleaners import SIZES, CleanerS, NetworkDimensions
from reflect_depth_ros.semantic_classes import NYU, SemanticClass
from reflect_depth_ros.studies.cleaners.run import run_cleaners_study
from reflect_depth_ros.studies.cleaners.tables import format_tables
from reflect_depth_ros.training.completion.augmentation import AugmentedDataset
from reflect_depth_ros.training.completion.dataset import SampleDataset
from reflect_depth_ros.training.completion.samples import simulated
from reflect_depth_ros.training.completion.samples.cache import list_sample_paths, load_samples
from reflect_depth_ros.training.completion.samples.nyu import generate_nyu_samples, get_image_path
from reflect_depth_ros.training.completion.train import train_completion
from reflect_depth_ros.training.completion.trainer import (
    STUDENT,
    TEACHER,
    CompletionRecipe,
    TrainingModel,
    train_model,
)

FLOOR, SOFA = 2, 7


def make_sofa_sample(rng, classes=NYU):
    """Return a sample with a floor, and a sofa of which only the front is observed."""
    grid = VoxelGrid(GridSpec((16, 8, 16)), np.zeros(3))
    labels, cells = np.zeros(grid.spec.shape, int), np.full(grid.spec.shape, CellState.FREE)
    x, y = rng.integers(2, 10, 2)
    labels[:, 0], labels[x : x + 4, 1:5, y : y + 4] = FLOOR, SOFA
    cells[labels > 0] = CellState.SURFACE
    clean = compute_map_tsdf(cells, 0.08)
    cells[x + 1 :, :5, y : y + 4] = CellState.UNKNOWN
    votes = np.moveaxis(np.eye(12)[labels], -1, 0) * (cells == CellState.SURFACE) / 2
    inputs = np.concatenate([compute_map_tsdf(cells, 0.08)[None], votes])
    return Sample.from_float_arrays(grid, classes, inputs, cells, clean, labels, "<b>made up</b>")


def write_label_set(directory, count, classes=NYU):
    rng = np.random.default_rng(0)
    for number in range(count):
        make_sofa_sample(rng, classes).write_file(
            directory / "bag" / "completion" / f"{number:02}.npz"
        )
    return directory


@pytest.fixture
def tiny_networks(monkeypatch):
    monkeypatch.setitem(SIZES, "robot", NetworkDimensions((8,), (16, 16, 16), (8, 8), (), True))
    monkeypatch.setitem(SIZES, "paper", NetworkDimensions((3,), (4, 4, 4), (2, 2), (), False))


def test_training_exports_bundle_that_completes_unobserved_voxels(tiny_networks, tmp_path, capsys):
    labels, output_directory = write_label_set(tmp_path / "labels", 20), tmp_path / "model"
    flags = ["--start", "none", "--steps", "80", "--batch-size", "4"]
    assert main(["train", "completion", str(labels), "--out", str(output_directory), *flags]) == 0
    scores = json.loads((output_directory / "scores.json").read_text())
    assert scores["samples"] == 2 and scores["iou/sofa"] > 50
    assert scores["unseen_iou"] > scores["plane_iou"] + 10
    assert "&lt;b&gt;made up" in (output_directory / "report.html").read_text()

    bundle, sample = (
        open_completion_bundle(output_directory),
        make_sofa_sample(np.random.default_rng(5)),
    )
    load_weights(network := CleanerS(SIZES["robot"], 12, 12).eval(), bundle, bundle.manifest)
    torch_logits = network(torch.from_numpy(sample.inputs)[None])[0][0].detach()
    np.testing.assert_allclose(
        torch_logits,
        load_completion_model(output_directory).predict_logits(sample.inputs),
        atol=1e-3,
    )

    extra_class_labels = write_label_set(
        tmp_path / "extra_class_labels", 3, (*NYU, SemanticClass(name="pallet", color=(1, 2, 3)))
    )
    train_completion(
        [extra_class_labels],
        tmp_path / "tuned",
        CompletionTraining(start=str(output_directory), steps=1),
    )
    assert load_completion_model(tmp_path / "tuned").predict_logits(sample.inputs).shape[0] == 13

    capsys.readouterr()
    assert main(["eval", "completion", str(labels), "--model", str(output_directory)]) == 0
    assert json.loads(capsys.readouterr().out)["samples"] == 20
    assert main(["export", str(output_directory)]) == 0
    for arguments, message in [
        (["eval", "completion", extra_class_labels, "--model", output_directory], "other classes"),
        (["train", "completion", labels, "--out", output_directory], "holds a run with other"),
        (
            ["train", "completion", output_directory, "--out", tmp_path / "a"],
            "no completion samples",
        ),
        (
            ["train", "completion", labels, extra_class_labels, "--out", tmp_path / "b", *flags],
            "differ in",
        ),
    ]:
        assert main([*map(str, arguments)]) == 1 and message in capsys.readouterr().err


def test_volume_augmentation_keeps_inputs_and_labels_aligned():
    rng = np.random.default_rng(0)
    dataset = SampleDataset([make_sofa_sample(rng) for _ in range(3)])
    augmented, distinct_tsdfs = AugmentedDataset(dataset, dataset, uses_paper_recipe=False), set()
    for seed in range(40):
        torch.manual_seed(seed)
        batch, teacher_batch = augmented[[2, 0]]
        torch.testing.assert_close(batch, teacher_batch)
        has_votes, is_occupied = batch["votes"].any(4).bool(), batch["labels"] > 0
        assert torch.equal(is_occupied, batch["clean_tsdf"] == 0) and is_occupied[:, :, 0].all()
        assert not batch["tsdf"][has_votes].any()
        distinct_tsdfs.add(batch["tsdf"][0].numpy().tobytes())
    assert len(distinct_tsdfs) == 8


def test_paper_recipe_keeps_voxels_aligned_with_augmented_pixels(
    tiny_networks, prepared_nyu, temporary_sample_cache, tmp_path
):
    groups = generate_nyu_samples(prepared_nyu, "train", SampleConfig())
    dataset = SampleDataset(
        load_samples(list_sample_paths(groups, "frame", True)), [get_image_path(groups[0])]
    )
    for seed in range(5):
        torch.manual_seed(seed)
        (batch,) = AugmentedDataset(dataset, None, uses_paper_recipe=True)[[0]]
        coordinates = batch["image_coordinates"][:, 12, 5, 15].view(1, 1, 1, 2)
        red, _, blue = torch.grid_sampler(batch["image"], coordinates, 0, 0, False).flatten()
        assert red > blue + 0.3
    config = transformers.ResNetConfig(depths=[1] * 4, hidden_sizes=[4] * 4, embedding_size=4)
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path / "encoder")
    recipe = CompletionRecipe(
        "paper", step_count=1, batch_size=1, encoder=str(tmp_path / "encoder")
    )
    teacher, student = (TrainingModel(recipe, role, dataset) for role in (TEACHER, STUDENT))
    train_model(student, dataset, tmp_path / "student", teacher.eval())
    assert student.image.classify.weight.grad.any() and student.image.stages[3].weight.grad.any()
    assert next(student.predict_labels(dataset)).shape == (30, 18, 30)


def test_cleaners_study_produces_every_table_from_rendered_rooms(
    tiny_networks, temporary_sample_cache, tmp_path, monkeypatch
):
    monkeypatch.setattr(simulated, "SHORT_CLIP", (6, 3))
    monkeypatch.setattr(simulated, "LAP_CLIP", (6, 3))
    config = CleanersStudyConfig(
        furniture="light", rooms=1, test_rooms=(20, 21), seeds=1, steps=1, batch_size=2, workers=1
    )
    text = run_cleaners_study(tmp_path / "table", config)
    assert [len(table.splitlines()) - 2 for table in text.split("\n\n")] == [10, 5, 3, 2, 3]
    assert text == run_cleaners_study(tmp_path / "table", config)
    with pytest.raises(InputError, match="other steps"):
        run_cleaners_study(tmp_path / "table", config.model_copy(update={"steps": 2}))

    groups = simulated.generate_room_samples([20], config)
    map_sample, frame = (
        load_samples(list_sample_paths(groups, kind))[-1] for kind in ("map", "frame")
    )
    near_truth = ndimage.maximum_filter(map_sample.labels, 3) > 0
    assert near_truth[map_sample.clean_tsdf == 0].mean() > 0.97
    assert (map_sample.labels[map_sample.clean_tsdf > 60] > 0).mean() < 0.01
    assert np.mean(frame.tsdf != frame.clean_tsdf) > 0.005  # the input's depth is predicted
    assert len(map_sample.voxels) > len(frame.voxels) > 0


def test_depth_model_without_classes_is_rejected(tmp_path):
    manifest = Manifest(name="mine", licence="", input_size=(32, 24), convention="depth")
    Bundle.write_directory(tmp_path / "mine", manifest, b"")
    with pytest.raises(InputError, match=r"outputs no 2D classes.*--depth-model"):
        simulated.generate_room_samples([20], SampleConfig(depth_model=str(tmp_path / "mine")))


def test_gains_are_paired_by_seed():
    keys = ["sc_iou", "ssc_miou", "sc_precision", "sc_recall", "whole_iou", "whole_miou"]
    runs = {"baseline": (10, 20), "teacher": (50, 50), "student": (11, 23)}
    text = format_tables(
        {name: [dict.fromkeys(keys, v) for v in both] for name, both in runs.items()}
    )
    assert "| Baseline: one frame | 15.0 ± 7.1 |" in text
    assert "| The paper's student over the baseline | +2.0 ± 1.4 |" in text
