"""`reflect-depth eval distillation`: run the stages in order, and their jobs in parallel."""

import logging
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from ...compute.process_pool import run_jobs
from ...config.training.distillation_recipe import PAPER_NETWORKS, PaperLabels, PaperNetwork
from ...config.training.distillation_study import DistillationStudyConfig
from ...evaluation.mesh import SAMPLE_COUNT
from ...export.starter import WEIGHTS_PATHS
from ...labels.multiview.recipe import REVISION
from ...storage.atomic import write_file
from ...storage.cache import compute_file_digest
from ...training.run_directory import acquire_run_directory
from . import experiments
from .labelling_jobs import distill_labels, run_labeller, score_meshes
from .scene_preparation import list_scenes, prepare_scene
from .scenes import IMAGE_SOURCE, TRAINING_SPLIT, Scene
from .scores import Scores, run_job
from .tables import format_tables
from .training_jobs import train_student, train_teacher

TABLES_FILE = "tables.md"
_log = logging.getLogger(__name__)

Jobs = Mapping[str, Callable[[], Scores]]  # by the name of the job's score file


def run_distillation_study(
    config: DistillationStudyConfig, output_directory: Path, worker_count: int | None
) -> str:
    """Run the jobs that have no scores yet, and return the tables as Markdown.

    A later call with more seeds or teachers extends a finished study.
    """
    scenes = list_scenes(config, output_directory)
    settings = {
        "scenes": [f"{scene.split}/{scene.name}" for scene in scenes],
        "reflective_frames": config.scannet.reflective,
        "teacher_training": config.get_training_config("teacher_steps").model_dump(),
        "student_training": config.get_training_config("student_steps").model_dump(),
        # Finished jobs are reused, so labels from another release must not be mixed with them.
        "label_recipes": {"ours": REVISION, "paper": PaperLabels().model_dump()},
        "starter_weights": compute_file_digest(WEIGHTS_PATHS["starter"]),
    }
    with acquire_run_directory(output_directory, settings):
        missing = [scene for scene in scenes if not scene.get_array_path(IMAGE_SOURCE).exists()]
        prepare = partial(prepare_scene, image_size=config.image_size)
        run_jobs(prepare, missing, "Recordings", worker_count)
        score_paths: list[Path] = []
        for title, jobs in _create_stages(config, scenes, output_directory).items():
            jobs_by_path = {
                output_directory / "scores" / f"{name}.json": job for name, job in jobs.items()
            }
            start_s = time.monotonic()
            pending = [(path, job) for path, job in jobs_by_path.items() if not path.exists()]
            run_jobs(run_job, pending, title, worker_count)
            _log.info("%s: %d jobs in %.0f s", title, len(pending), time.monotonic() - start_s)
            score_paths += jobs_by_path
        splits = list(dict.fromkeys(s.split for s in scenes if s.split != TRAINING_SPLIT))
        text = format_tables(Scores.from_files(score_paths), config, splits)
        write_file(output_directory / TABLES_FILE, text)
    return text


def _create_stages(
    config: DistillationStudyConfig, scenes: list[Scene], output_directory: Path
) -> dict[str, Jobs]:
    """Return the jobs by stage title. A job depends only on jobs of earlier stages.

    MonoViT trains slowly, so the jobs that do not depend on it run in the same stage.
    """
    labellings = [
        labelling
        for labelling in experiments.get_compared_students(config)
        if labelling.source not in PAPER_NETWORKS
    ]

    def create_teacher_jobs(*names: PaperNetwork) -> Jobs:
        return {
            name: partial(train_teacher, name, scenes, config, output_directory) for name in names
        }

    def create_labelling_jobs(teacher: str) -> Jobs:
        return {
            f"labels/{labelling.source}/{scene.name}": partial(run_labeller, scene, labelling)
            for labelling in labellings
            for scene in scenes
            if labelling.teacher == teacher and scene.split == TRAINING_SPLIT
        }

    def create_student_jobs(uses_first_stage: bool) -> Jobs:
        first_stage_sources = {experiments.GROUND_TRUTH_SOURCE, "hr_depth", "monodepth2"}
        first_stage_sources |= {each.source for each in labellings if each.teacher == "starter"}
        return {
            student.source: partial(train_student, student, scenes, config, output_directory)
            for student in experiments.list_students(config)
            if (student.label_source in first_stage_sources) == uses_first_stage
        }

    distillation_jobs = {
        f"labels/3d/{scene.name}": partial(distill_labels, scene, _select_recipes(config, scene))
        for scene in scenes
    }
    published_students = experiments.get_published_students(config).values()
    mesh_sources = [*PAPER_NETWORKS, *(student.source for student in published_students)]
    sample_count = SAMPLE_COUNT if config.size == "paper" else SAMPLE_COUNT // 10
    mesh_jobs = {
        f"meshes/{scene.name}": partial(score_meshes, scene, mesh_sources, sample_count)
        for scene in scenes
        if scene.split != TRAINING_SPLIT
    }
    return {
        "Teachers": {
            **create_teacher_jobs("hr_depth", "monodepth2"),
            **create_labelling_jobs("starter"),
        },
        "MonoViT": {
            **create_teacher_jobs("monovit"),
            **create_labelling_jobs("monodepth2"),
            **create_student_jobs(uses_first_stage=True),
        },
        "3D labels": distillation_jobs,
        "Students": create_student_jobs(uses_first_stage=False),
        "Meshes": mesh_jobs,
    }


def _select_recipes(
    config: DistillationStudyConfig, scene: Scene
) -> dict[str, tuple[PaperNetwork, PaperLabels]]:
    """Return the recipes that the students need, or for a test scene those of the ablations."""
    recipes = {
        experiments.get_distilled_source(name): (name, PaperLabels()) for name in PAPER_NETWORKS
    }
    baseline = experiments.BASELINE
    for ablation, settings in experiments.ABLATIONS.items():
        recipes[experiments.get_distilled_source(baseline, ablation)] = baseline, settings
    if scene.split != TRAINING_SPLIT:
        return {source: recipe for source, recipe in recipes.items() if recipe[0] == baseline}
    required_sources = {student.label_source for student in experiments.list_students(config)}
    return {source: recipe for source, recipe in recipes.items() if source in required_sources}
