"""The flags of the verbs that read a recording's frames."""

from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import Field
from tyro.conf import UseAppendAction

from ..config import InferenceConfig, InputConfig
from ..config.base import Settings

if TYPE_CHECKING:
    from ..recordings import Recording


class RecordingFlags(Settings):
    """Flags that select a recording's topics and settings."""

    image_topic: UseAppendAction[tuple[str, ...]] = Field(
        (), description="The camera, if a bag has several. Repeat it to use more than one."
    )
    depth_topic: UseAppendAction[tuple[str, ...]] = Field(
        (),
        description="Use a sensor's depth instead of the network's. `depth` selects the only one.",
    )
    camera_info_topic: UseAppendAction[tuple[str, ...]] = Field(
        (), description="One for each camera, if it is not in the image topic's namespace."
    )
    scan_topic: str = Field("", description="A 2D lidar. Short for --input.scan-topic.")
    dynamic_mask_topic: str = Field("", description="Short for --input.dynamic-mask-topic.")
    params_file: Path | None = Field(
        None, description="The nodes' parameter file, or an earlier run's settings.yaml."
    )
    input: InputConfig = InputConfig()
    inference: InferenceConfig = InferenceConfig()

    def build_input_config(self) -> InputConfig:
        """Return `input` with the short flags applied."""
        topics = {"scan_topic": self.scan_topic, "dynamic_mask_topic": self.dynamic_mask_topic}
        return self.input.model_copy(update={name: t for name, t in topics.items() if t})

    def open_recording(self, path: Path) -> "Recording":
        """Open the recording at `path` with these flags."""
        from ..recordings import open_recording

        return open_recording(
            path,
            self.build_input_config(),
            image_topics=self.image_topic,
            depth_topics=self.depth_topic,
            info_topics=self.camera_info_topic,
        )
