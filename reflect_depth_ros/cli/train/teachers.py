"""`reflect-depth train teachers`."""

from pathlib import Path

from pydantic import Field
from tyro.conf import OmitArgPrefixes, Positional, Suppress

from ...config import InferenceConfig
from ...config.training.distillation_recipe import PAPER_NETWORKS, PaperNetwork, PaperTraining
from ..recording_options import RecordingFlags


class TrainTeachersCommand(RecordingFlags):
    """Train the `paper` recipe's teachers on recordings, from images and poses alone."""

    recordings: Positional[tuple[Path, ...]] = Field(
        description="ROS 2 bags, ROS 1 bags or TUM directories."
    )
    out: Path = Field(description="Directory for one bundle per network. A rerun resumes.")
    networks: tuple[PaperNetwork, ...] = Field(PAPER_NETWORKS, description="The networks to train.")
    training: OmitArgPrefixes[PaperTraining] = PaperTraining()
    depth_topic: Suppress[tuple[str, ...]] = ()
    params_file: Suppress[Path | None] = None
    inference: Suppress[InferenceConfig] = InferenceConfig()

    def run_command(self) -> None:
        """Train and export each network."""
        from ...training.depth.baselines.teachers import train_teachers

        output_directory = self.out.expanduser()
        names = {"input", "image_topic", "camera_info_topic"}
        input_settings = self.model_dump(include=names, exclude_defaults=True)
        train_teachers(
            self.recordings,
            self.open_recording,
            input_settings,
            self.networks,
            self.training,
            output_directory,
        )
        print("Wrote", ", ".join(str(output_directory / name) for name in self.networks))
