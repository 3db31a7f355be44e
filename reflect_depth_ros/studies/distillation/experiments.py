"""The labels that the study generates, and the students that it trains on them.

A source is the name of a set of depth maps: ground truth, a network's predictions, or labels.
A teacher's predictions have the teacher's name as their source.
"""

from dataclasses import dataclass

from ...config.training.distillation_recipe import PaperLabels, PaperNetwork
from ...config.training.distillation_study import DistillationStudyConfig

ODOMETRY_ERROR = 0.02  # relative error of the simulated drifting odometry
GROUND_TRUTH_SOURCE = "true"
MODEL_TEACHER: PaperNetwork = "monovit"  # the teacher in the paper's model distillation
# The network of the paper's ablations and of its 23% error reduction, and so of our comparison.
BASELINE: PaperNetwork = "monodepth2"
ABLATIONS = {
    "truncation 0.2 m": PaperLabels(truncation_m=0.2),
    "truncation 0.4 m": PaperLabels(truncation_m=0.4),
    "threshold 0.2 m": PaperLabels(threshold_m=0.2),
    "threshold 0.6 m": PaperLabels(threshold_m=0.6),
    "threshold 0.8 m": PaperLabels(threshold_m=0.8),
    "screened": PaperLabels(screening=True),
}


def get_distilled_source(teacher: PaperNetwork, ablation: str = "") -> str:
    """Return the source of the 3D Distillation labels from `teacher`, for a key of `ABLATIONS`."""
    return "_".join([teacher, "3d", *ablation.split()])


def get_projected_source(source: str) -> str:
    """Return the source of the mesh projections that the labels `source` are built from."""
    return f"{source}_projected"


@dataclass(frozen=True)
class Labelling:
    """The settings of one run of `reflect-depth label`."""

    teacher: str
    uses_our_recipe: bool = True  # otherwise the labels are the teacher's predictions
    has_odometry_drift: bool = False

    @property
    def source(self) -> str:
        """The source of these labels."""
        return self.teacher + "_ours" * self.uses_our_recipe + "_drifting" * self.has_odometry_drift


@dataclass(frozen=True)
class Student:
    """A network that is trained on the labels `label_source`."""

    network: PaperNetwork
    label_source: str
    seed: int = 0

    @property
    def source(self) -> str:
        """The source of this student's predictions."""
        return f"{self.network}_from_{self.label_source}_seed_{self.seed}"


GROUND_TRUTH_STUDENT = Student(BASELINE, GROUND_TRUTH_SOURCE)  # the reference for perfect labels


def get_published_students(
    config: DistillationStudyConfig,
) -> dict[tuple[PaperNetwork, str], Student]:
    """Return the students of the paper's tables, by network and method."""
    sources: dict[tuple[PaperNetwork, str], str] = {}
    has_all_rows = config.size == "paper"
    for network in (BASELINE, "hr_depth", MODEL_TEACHER)[: 3 if has_all_rows else 2]:
        sources[network, "self-teaching"] = network
        sources[network, "3D distillation"] = get_distilled_source(network)
        if network != MODEL_TEACHER:
            if has_all_rows:
                sources[network, "model distillation"] = MODEL_TEACHER
            sources[network, "3D + model distillation"] = get_distilled_source(MODEL_TEACHER)
    for ablation in ABLATIONS if has_all_rows else ():
        sources[BASELINE, f"3D, {ablation}"] = get_distilled_source(BASELINE, ablation)
    return {row: Student(row[0], source) for row, source in sources.items()}


def get_compared_students(config: DistillationStudyConfig) -> dict[Labelling, list[Student]]:
    """Return the students that compare our labels with self-teaching, one for each seed."""
    return {
        labelling: [Student(BASELINE, labelling.source, seed) for seed in range(config.seeds)]
        for teacher in config.teachers
        for labelling in (
            Labelling(teacher, uses_our_recipe=False),
            Labelling(teacher),
            *[Labelling(teacher, has_odometry_drift=True)] * (teacher == BASELINE),
        )
    }


def list_students(config: DistillationStudyConfig) -> list[Student]:
    """Return all students of the study, without duplicates."""
    compared = [student for group in get_compared_students(config).values() for student in group]
    students = [*compared, *get_published_students(config).values(), GROUND_TRUTH_STUDENT]
    return list(dict.fromkeys(students))
