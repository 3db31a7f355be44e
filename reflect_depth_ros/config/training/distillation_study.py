"""Settings of `reflect-depth eval distillation`."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from ..base import Settings
from ..simulation import TEST_SEEDS
from .distillation_recipe import EPOCH_COUNT, PaperTraining

ComparedTeacher = Literal["monodepth2", "starter"]

_PAPER_TRIPLET_COUNT = 45_539  # assumed size of the paper's training split
_PAPER_STEP_COUNT = EPOCH_COUNT * _PAPER_TRIPLET_COUNT // PaperTraining().batch_size
_COUNTS_BY_SIZE = {
    "small": {"rooms": 50, "teacher_steps": 1500, "student_steps": 1000},
    "paper": {
        "rooms": 1265,
        "teacher_steps": _PAPER_STEP_COUNT,
        "student_steps": _PAPER_STEP_COUNT,
    },
}
_SMALL_TRAINING = PaperTraining(width=128, height=96, learning_rate=3e-4)  # for a CPU


class ScanNetConfig(Settings):
    """Use ScanNet instead of rendered rooms."""

    scans: tuple[Path, ...] = Field((), description="Directories that contain exported scenes.")
    train: Path | None = Field(None, description="File that lists the scenes to train on.")
    test: tuple[Path, ...] = Field(
        (), description="Files that list the scenes to score. Each list is scored separately."
    )
    reflective: tuple[Path, ...] = Field(
        (), description="Files that list the reflective frames of the test scenes."
    )


class DistillationStudyConfig(Settings):
    """The data, the training length and the compared teachers of the 3D Distillation study."""

    size: Literal["small", "paper"] = Field(
        "small",
        description="`small` takes about two hours on two cores. `paper` is 384x288 with 45,539 "
        "images for 41 epochs, trains a student for every published row, and needs a GPU.",
    )
    rooms: int | None = Field(
        None, ge=1, description="Number of rooms to train on. Default: set by --size."
    )
    teacher_steps: int | None = Field(
        None, ge=1, description="Optimiser steps of each teacher. Default: set by --size."
    )
    student_steps: int | None = Field(
        None, ge=1, description="Optimiser steps of each student. Default: set by --size."
    )
    test_seeds: tuple[int, ...] = Field(
        tuple(TEST_SEEDS),
        min_length=1,
        description="Seeds of the rooms to score. Use 20 to 999 for tuning.",
    )
    seeds: int = Field(3, ge=1, description="Number of students for each compared kind of label.")
    teachers: tuple[ComparedTeacher, ...] = Field(
        ("monodepth2", "starter"),
        description="Teachers for which the recipe `ours` is compared with self-teaching.",
    )
    scannet: ScanNetConfig = ScanNetConfig()

    def get_count(self, name: Literal["rooms", "teacher_steps", "student_steps"]) -> int:
        """Return the field `name`, or its default for `size` if it is unset."""
        return getattr(self, name) or _COUNTS_BY_SIZE[self.size][name]

    def get_training_config(
        self, steps_field: Literal["teacher_steps", "student_steps"]
    ) -> PaperTraining:
        """Return the training settings for `size`, with the step count from `steps_field`."""
        settings = _SMALL_TRAINING if self.size == "small" else PaperTraining()
        return settings.model_copy(update={"steps": self.get_count(steps_field)})

    @property
    def input_size(self) -> tuple[int, int]:
        """Width and height of the networks' input, in pixels."""
        return self.get_training_config("teacher_steps").input_size

    @property
    def image_size(self) -> tuple[int, int]:
        """Width and height of the recorded images and of their ground-truth depth, in pixels."""
        return (256, 192) if self.size == "small" else (640, 480)
