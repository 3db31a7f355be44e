"""`reflect-depth map`: the live pipeline over every frame of a recording."""

from pathlib import Path

from pydantic import Field
from tyro.conf import Positional, Suppress

from ..config import Config, NodeConfig
from ..config.labels import LabelConfig
from .recording_options import RecordingFlags


class Command(Config, RecordingFlags):
    """Run the live pipeline over every frame of a recording, in order, and save the results."""

    recording: Positional[Path] = Field(description="A ROS 2 bag, a ROS 1 bag or a TUM directory.")
    out: Path = Field(description="A new directory, or that of a stopped run to resume.")
    bag: bool = Field(False, description="Also write outputs.mcap, for RViz or Foxglove.")
    labels: Suppress[LabelConfig] = LabelConfig()
    node: Suppress[NodeConfig] = NodeConfig()

    def run_command(self) -> None:
        """Map the recording. The output directory is checked before the slow imports."""
        from ..offline.map_progress import PROGRESS_FILE
        from ..storage.output_directory import require_empty_or_resumable

        require_empty_or_resumable(output_directory := self.out.expanduser(), PROGRESS_FILE)
        recording = self.open_recording(self.recording)
        settings = {name: getattr(self, name) for name in Config.model_fields}
        config = Config.model_validate(settings | {"input": recording.config})

        from ..offline.map_runner import MapRunner

        MapRunner(recording, config, output_directory, self.bag).map_recording()
