"""`reflect-depth learn`: a depth model from recordings, in one command."""

from pathlib import Path

from pydantic import Field
from tyro.conf import OmitArgPrefixes, Positional, Suppress

from ..config import DepthConfig, MapConfig
from ..config.labels import LabelConfig
from ..config.training.depth import DepthTraining
from . import label
from .recording_options import RecordingFlags
from .train.depth import TrainDepthCommand


class Command(RecordingFlags):
    """Label recordings, train a depth model, export it and judge it. Run it again to resume."""

    recordings: Positional[tuple[Path, ...]] = Field(
        description="ROS 2 bags, ROS 1 bags or TUM directories."
    )
    out: Path = Field(description="Directory for the label set `labels` and the bundle `student`.")
    teacher: str = Field("starter", description="The model that labelling starts from.")
    scheduler: str = Field("", description="A Dask scheduler's address, to label on its workers.")
    training: OmitArgPrefixes[DepthTraining] = DepthTraining()
    labels: LabelConfig = LabelConfig()
    depth: DepthConfig = DepthConfig()
    map: MapConfig = MapConfig()
    depth_topic: Suppress[tuple[str, ...]] = ()

    def run_command(self) -> None:
        """Run `label` without completion samples, then `train depth`."""
        # Labelling is slow, so missing training packages and invalid options must fail before it.
        from ..inference import load_model
        from ..training.depth import train  # noqa: F401

        _ = self.training.network_name
        load_model(self.training.replaces, self.inference)

        labels_directory = self.out.expanduser() / "labels"
        label_fields = {name: value for name, value in self if name in label.Command.model_fields}
        label_fields |= {
            "out": labels_directory,
            "model": self.teacher,
            "labels": self.labels.model_copy(update={"completion": False}),
        }
        print("Step 1 of 2: labelling.", flush=True)
        label.Command(**label_fields).run_command()
        print("Step 2 of 2: training and comparing.", flush=True)
        TrainDepthCommand(
            labels=(labels_directory,),
            out=labels_directory.with_name("student"),
            training=self.training,
            inference=self.inference,
        ).train_student(self.depth)
