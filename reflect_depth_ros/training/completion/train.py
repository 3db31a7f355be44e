"""`reflect-depth train completion`: train a teacher and its student, and export the student."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from ...config.simulation import TEST_SEEDS
from ...config.training.completion import DEFAULT_ROOM_COUNT, CompletionTraining
from ...datasets.nyu import find_frames
from ...errors import InputError
from ...export.completion import export_completion, load_weights
from ...geometry.voxel_grid import ROBOT_GRID_SPEC
from ...inference import CompletionManifest, load_completion_model, open_completion_bundle
from ...inference.shipped_bundles import SHIPPED_COMPLETION_MODEL
from ...storage.cache import compute_json_digest
from ..devices import get_process_state
from ..run_directory import acquire_run_directory, compute_files_digest, install_bundle
from .dataset import SampleDataset
from .report import HeldOutSamples, evaluate_model, find_label_samples
from .samples.cache import list_sample_paths, load_samples
from .samples.nyu import generate_nyu_samples
from .samples.simulated import generate_room_samples, list_training_seeds
from .scoring import score_predictions
from .trainer import STUDENT, TEACHER, CompletionRecipe, TrainingModel, train_model

_FROM_SCRATCH_DEFAULTS = (5000, 16)  # step count and batch size, from random weights
_FINE_TUNING_DEFAULTS = (300, 4)  # step count and batch size, from a bundle
_FINE_TUNING_RATE_FACTOR = 0.1  # on the learning rate, to stay near the bundle's weights
_VALIDATION_ROOM_COUNT = 6  # at most; their seeds follow those of the test rooms
_MAX_CURVE_SAMPLES = 24  # limits the time that a validation during training takes
_FURNITURE_CREDIT = " (furnished with Sweet Home 3D's models: CC0 and CC BY 3.0)"


def train_completion(
    label_sets: Sequence[Path], output_directory: Path, config: CompletionTraining
) -> dict[str, float] | None:
    """Train or resume, export a bundle to `output_directory`, and return its held-out scores.

    Under `torchrun`, all processes but the main one return None.
    """
    has_real_data = bool(label_sets or config.nyu)
    start = config.start or (
        SHIPPED_COMPLETION_MODEL if has_real_data and config.size == "robot" else "none"
    )
    initial_bundle = None if start == "none" else open_completion_bundle(start)
    step_count, batch_size = _FINE_TUNING_DEFAULTS if initial_bundle else _FROM_SCRATCH_DEFAULTS
    recipe = CompletionRecipe(
        config.size, config.steps or step_count, config.batch_size or batch_size, config.seed
    )
    paths_by_set = [find_label_samples(directory) for directory in label_sets]
    label_paths = [path for paths in paths_by_set for path in paths]
    if config.nyu:
        find_frames(config.nyu, "train")  # an invalid path fails before run.json records it
    settings = config.model_dump(exclude={"workers"}) | {
        "labels": compute_json_digest([(path.name, path.stat().st_size) for path in label_paths])
    }
    with acquire_run_directory(output_directory, settings, compute_files_digest(label_paths)):
        default_room_count = 0 if has_real_data else DEFAULT_ROOM_COUNT
        room_count = config.rooms if config.rooms is not None else default_room_count
        training_paths, held_out = _collect_samples(paths_by_set, room_count, config)
        samples = load_samples(training_paths)
        dataset, sources = SampleDataset(samples), sorted({sample.source for sample in samples})
        del samples  # `dataset` has a copy
        source = f"CleanerS, trained on {'; '.join(sources)}"
        if (room_count or config.bedrooms) and config.furniture == "catalog":
            source += _FURNITURE_CREDIT
        if initial_bundle:
            source += f"; from {initial_bundle.manifest.name}: {initial_bundle.manifest.source}"
        manifest = CompletionManifest(
            name=output_directory.resolve().name,
            licence="Apache-2.0" + has_real_data * ", and the terms of the data and of its labels",
            source=source,
            grid=replace(dataset.spec, ahead_m=ROBOT_GRID_SPEC.ahead_m),
            classes=dataset.classes,
        )
        teacher_recipe = replace(recipe, step_count=(recipe.step_count + 1) // 2)
        teacher = TrainingModel(teacher_recipe, TEACHER, dataset)
        student = TrainingModel(recipe, STUDENT, dataset)
        stride = -(-len(held_out.inputs) // _MAX_CURVE_SAMPLES)
        validation = HeldOutSamples(held_out.inputs[::stride], held_out.frames[::stride])
        runs = (teacher, output_directory / "teacher", None), (student, output_directory, teacher)
        for model, directory, model_teacher in runs:
            if initial_bundle:
                load_weights(model.network, initial_bundle, manifest)
            train_model(
                model,
                dataset,
                directory,
                model_teacher,
                validate=partial(_validate_model, model, validation),
                rate_factor=_FINE_TUNING_RATE_FACTOR if initial_bundle else 1.0,
            )
        if not get_process_state().is_main_process:
            return None
        install_bundle(output_directory, partial(export_completion, student.network, manifest))
        return evaluate_model(load_completion_model(output_directory), held_out, output_directory)


def _collect_samples(
    paths_by_set: Sequence[list[Path]], room_count: int, config: CompletionTraining
) -> tuple[list[Path], HeldOutSamples]:
    """Return the paths of the training samples, and the held-out samples.

    Held out are the last 10% of each label set and of NYU's training split, and separate rooms.
    """
    label_splits = [_split_paths(paths) for paths in paths_by_set]
    nyu_groups = generate_nyu_samples(config.nyu, "train", config) if config.nyu else []
    training_groups, held_out_groups = _split_paths(nyu_groups)
    if seeds := list_training_seeds(room_count, config.bedrooms):
        validation_count = min(_VALIDATION_ROOM_COUNT, len(seeds))
        validation_seeds = range(TEST_SEEDS.stop, TEST_SEEDS.stop + validation_count)
        room_groups = generate_room_samples([*seeds, *validation_seeds], config)
        training_groups += room_groups[: len(seeds)]
        held_out_groups += room_groups[len(seeds) :]
    training_paths = [path for paths, _ in label_splits for path in paths]
    training_paths += list_sample_paths(training_groups, "map")
    training_paths += list_sample_paths(training_groups, "sensor")
    if not training_paths:
        sample_count = sum(map(len, paths_by_set)) + len(nyu_groups)
        raise InputError(
            f"The training split has 0 samples ({sample_count} found, at least 10% held out). Add "
            f"label sets or increase --rooms ({room_count})."
        )
    held_out_paths = [path for _, paths in label_splits for path in paths]
    return training_paths, HeldOutSamples.from_paths(held_out_groups, held_out_paths)


def _split_paths(paths: list[Path]) -> tuple[list[Path], list[Path]]:
    training_count = len(paths) * 9 // 10
    return paths[:training_count], paths[training_count:]


def _validate_model(model: TrainingModel, held_out: HeldOutSamples) -> dict[str, float]:
    predictions = model.predict_labels(SampleDataset(held_out.inputs))
    scores = score_predictions(predictions, held_out.inputs, held_out.frames)
    return {name: scores[name] for name in ("sc_iou", "ssc_miou", "unseen_iou")}
