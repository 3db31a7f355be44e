"""`reflect-depth train completion`."""

from pathlib import Path

from pydantic import Field
from tyro.conf import OmitArgPrefixes, Positional

from ...config.base import Settings
from ...config.training.completion import CompletionTraining


class TrainCompletionCommand(Settings):
    """Train a completion network on label sets, rendered rooms or NYU, and export it."""

    labels: Positional[tuple[Path, ...]] = Field((), description="Label set directories.")
    out: Path = Field(description="Directory for the bundle, curves and report. A rerun resumes.")
    training: OmitArgPrefixes[CompletionTraining] = CompletionTraining()

    def run_command(self) -> None:
        """Train the network and print its scores."""
        from ...training.completion.train import train_completion

        output_directory = self.out.expanduser()
        if scores := train_completion(self.labels, output_directory, self.training):
            print(
                f"SC IoU {scores['sc_iou']:.1f} and SSC mIoU {scores['ssc_miou']:.1f} on "
                f"{scores['samples']} held-out samples. Open {output_directory / 'report.html'}.\n"
                f"Set completion.model to {output_directory.resolve()} to use it."
            )
