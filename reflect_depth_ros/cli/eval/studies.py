"""`reflect-depth eval distillation` and `reflect-depth eval cleaners`."""

from pathlib import Path

from pydantic import Field
from tyro.conf import OmitArgPrefixes

from ...config.base import Settings
from ...config.training.completion import CleanersStudyConfig
from ...config.training.distillation_study import DistillationStudyConfig


class EvalDistillationCommand(DistillationStudyConfig):
    """Train and score the rows of 3D Distillation's tables, and our labels beside them."""

    out: Path = Field(description="Directory for the runs and tables.md. A rerun resumes.")
    workers: int | None = Field(None, ge=1, description="Parallel jobs. Default: one per core.")

    def run_command(self) -> None:
        """Run the study and print its tables."""
        from ...studies.distillation.run import run_distillation_study

        print(run_distillation_study(self, self.out.expanduser().absolute(), self.workers))


class EvalCleanersCommand(Settings):
    """Train and score every row of CleanerS's tables, and ours: about two hours on two cores."""

    out: Path = Field(description="Directory for the runs and table.md. A rerun resumes.")
    table: OmitArgPrefixes[CleanersStudyConfig] = CleanersStudyConfig()

    def run_command(self) -> None:
        """Run the study and print its tables."""
        from ...studies.cleaners.run import run_cleaners_study

        print(run_cleaners_study(self.out.expanduser(), self.table))
