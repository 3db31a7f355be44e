"""`reflect-depth eval cleaners`: train and score the rows of CleanerS's tables, and our own."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from filelock import FileLock

from ...completion.sample_file import Sample
from ...compute.process_pool import run_jobs
from ...config.simulation import FIRST_TRAINING_SEED
from ...config.training.completion import CleanersStudyConfig
from ...datasets.nyu import find_frames
from ...errors import InputError
from ...networks.completion.image_features import ImageFeatures
from ...semantic_classes import NYU
from ...storage.atomic import write_file
from ...training.completion.dataset import SampleDataset
from ...training.completion.samples.cache import list_sample_paths, load_samples
from ...training.completion.samples.noise import NOISE_MODELS
from ...training.completion.samples.nyu import generate_nyu_samples, get_image_path
from ...training.completion.samples.simulated import generate_room_samples, list_training_seeds
from ...training.completion.scoring import read_scores, save_scores, score_predictions
from ...training.completion.trainer import (
    STUDENT,
    TEACHER,
    CompletionRecipe,
    TrainingModel,
    TrainingRole,
    train_model,
)
from ...training.run_directory import acquire_run_directory
from .tables import MAIN_METRICS, format_tables

_ROBOT_STEP_COUNT = 700  # with this, the default study takes about two hours on two cores
_ROBOT_BATCH_SIZE = 16  # samples, as in `train completion`
_PAPER_EPOCH_COUNT = 100  # the paper's schedule
_PAPER_BATCH_SIZE = 4  # samples; the paper's schedule
_EARLY_SAMPLE_COUNT = 5  # the first 10 s of a lap, when the map is still incomplete


@dataclass(frozen=True)
class Experiment:
    """One table row: a network's input, its role in training, and the name of its teacher."""

    sample_kind: str
    role: TrainingRole = TrainingRole()  # noqa: RUF009 (it is frozen)
    teacher: str | None = None


# This teacher uses the full grid. It costs as much as eight rows, so all seeds share one run.
_FINE_TEACHER = "fine_teacher"
EXPERIMENTS = {
    _FINE_TEACHER: Experiment("frame", TEACHER),
    "teacher": Experiment("frame", TEACHER),
    "map_teacher": Experiment("map", TEACHER),
    "baseline": Experiment("frame"),
    "map": Experiment("map"),
    "regression": Experiment("frame", TrainingRole(regresses_tsdf=True)),
    "default": Experiment("map", STUDENT, "map_teacher"),
    "student": Experiment("frame", STUDENT, "teacher"),
    "features": Experiment("frame", TrainingRole(distills_features=True), "teacher"),
    "logits": Experiment("frame", TrainingRole(distills_logits=True), "teacher"),
    "fine_student": Experiment("frame", STUDENT, _FINE_TEACHER),
}


@dataclass(frozen=True)
class _StudyPlan:
    output_directory: Path
    recipe: CompletionRecipe
    small_grid: bool
    training_groups: tuple[Path, ...]
    test_groups: tuple[Path, ...]

    def get_run_directory(self, name: str, seed: int) -> Path:
        return self.output_directory / f"{name}-{0 if name == _FINE_TEACHER else seed}"

    def get_scores_path(self, name: str, seed: int) -> Path:
        return self.get_run_directory(name, seed) / "scores.json"


def run_cleaners_study(output_directory: Path, config: CleanersStudyConfig) -> str:
    """Run the experiments that have no scores yet, and return the tables as Markdown.

    A later call with a larger `config.seeds` extends a finished study.
    """
    _validate_config(config)
    with acquire_run_directory(output_directory, config.model_dump(exclude={"workers", "seeds"})):
        plan = _create_plan(output_directory, config)
        names = [
            name
            for name, experiment in EXPERIMENTS.items()
            if (plan.small_grid or _FINE_TEACHER not in (name, experiment.teacher))
            and not (config.nyu and experiment.sample_kind == "map")
        ]
        seeds = {name: range(1 if name == _FINE_TEACHER else config.seeds) for name in names}
        jobs = [(name, seed) for name in names for seed in seeds[name]]
        # Teachers run first.
        jobs.sort(key=lambda job: (not EXPERIMENTS[job[0]].role.reads_clean_tsdf, job[1]))
        pending = [job for job in jobs if not plan.get_scores_path(*job).exists()]
        run_jobs(partial(_run_experiment, plan), pending, "Rows", config.workers)
        results = {
            name: [read_scores(plan.get_scores_path(name, seed)) for seed in seeds[name]]
            for name in names
            if name != _FINE_TEACHER
        }
        text = format_tables(results)
        write_file(output_directory / "table.md", text)
        return text


def _validate_config(config: CleanersStudyConfig) -> None:
    """Reject invalid settings before run.json records them and samples are generated."""
    start, stop = config.test_rooms
    if not 0 <= start < stop <= FIRST_TRAINING_SEED:
        raise InputError(
            f"--test-rooms takes two increasing seeds from 0 to {FIRST_TRAINING_SEED}, not {start} "
            f"and {stop}."
        )
    if config.nyu:
        find_frames(config.nyu, "train")
        if config.size == "paper":
            ImageFeatures(config.encoder, len(NYU))


def _create_plan(output_directory: Path, config: CleanersStudyConfig) -> _StudyPlan:
    is_paper = config.size == "paper"
    if config.nyu:
        training = generate_nyu_samples(config.nyu, "train", config)
        test = generate_nyu_samples(config.nyu, "test", config)
    else:
        seeds = [*list_training_seeds(config.rooms), *range(*config.test_rooms)]
        groups = generate_room_samples(seeds, config)
        training, test = groups[: config.rooms], groups[config.rooms :]
    batch_size = config.batch_size or (_PAPER_BATCH_SIZE if is_paper else _ROBOT_BATCH_SIZE)
    paper_step_count = _PAPER_EPOCH_COUNT * len(list_sample_paths(training, "frame")) // batch_size
    step_count = config.steps or (paper_step_count if is_paper else _ROBOT_STEP_COUNT)
    encoder = config.encoder if is_paper and config.nyu else None
    small_grid = config.grid == "small" if config.grid else not is_paper
    recipe = CompletionRecipe(config.size, step_count, batch_size, encoder=encoder)
    return _StudyPlan(output_directory, recipe, small_grid, tuple(training), tuple(test))


def _create_dataset(
    plan: _StudyPlan, paths: Sequence[Path], samples: Sequence[Sample]
) -> SampleDataset:
    image_paths = [get_image_path(path.parents[1]) for path in paths if plan.recipe.encoder]
    return SampleDataset(samples, image_paths)


@cache
def _load_training_dataset(plan: _StudyPlan, kind: str, small_grid: bool) -> SampleDataset:
    paths = list_sample_paths(plan.training_groups, kind, small_grid)
    return _create_dataset(plan, paths, load_samples(paths))


def _train_experiment(plan: _StudyPlan, name: str, seed: int) -> TrainingModel:
    """Train or restore the model and its teacher. Blocks while another process trains either."""
    experiment, directory = EXPERIMENTS[name], plan.get_run_directory(name, seed)
    kind, teacher_name = experiment.sample_kind, experiment.teacher
    dataset = _load_training_dataset(plan, kind, plan.small_grid and name != _FINE_TEACHER)
    fine_dataset = (
        _load_training_dataset(plan, kind, False) if teacher_name == _FINE_TEACHER else None
    )
    teacher = _train_experiment(plan, teacher_name, seed) if teacher_name else None
    recipe = replace(plan.recipe, seed=0 if name == _FINE_TEACHER else seed)
    model = TrainingModel(recipe, experiment.role, dataset)
    directory.mkdir(exist_ok=True)
    with FileLock(directory / ".lock"):
        train_model(model, dataset, directory, teacher, fine_dataset)
    return model


def _run_experiment(plan: _StudyPlan, job: tuple[str, int]) -> None:
    """Train the experiment `job`, a name and a seed, and save its scores on the test groups."""
    name, model = job[0], _train_experiment(plan, *job)
    small_grid = plan.small_grid and name != _FINE_TEACHER
    frame_paths = list_sample_paths(plan.test_groups, "frame", small_grid)
    indexed_frames = [(int(path.stem), Sample.read_file(path)) for path in frame_paths]

    def score_samples(kind: str, max_count: float = math.inf) -> dict[str, float]:
        """Score the first `max_count` samples of `kind` in each group."""
        all_paths = list_sample_paths(plan.test_groups, kind, small_grid)
        paths = [path for path in all_paths if int(path.stem) < max_count]
        samples = load_samples(paths)
        frames = [frame for index, frame in indexed_frames if index < max_count]
        predictions = model.predict_labels(_create_dataset(plan, paths, samples))
        return score_predictions(predictions, samples, frames)

    scores = score_samples(EXPERIMENTS[name].sample_kind)
    if name in ("baseline", "default"):
        early = score_samples(EXPERIMENTS[name].sample_kind, _EARLY_SAMPLE_COUNT)
        scores |= {f"early/{key}": early[key] for key in MAIN_METRICS}
    for noise in NOISE_MODELS:
        if name == "teacher" and list_sample_paths(plan.test_groups, noise):
            noisy = score_samples(noise)
            scores |= {f"{noise}/{key}": scores[key] - noisy[key] for key in MAIN_METRICS}
    save_scores(plan.get_scores_path(*job), scores)
