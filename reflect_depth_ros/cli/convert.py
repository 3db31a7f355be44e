"""`reflect-depth convert`: converts a TUM directory to a bag."""

from pathlib import Path
from typing import Literal

from pydantic import Field
from tyro.conf import Positional

from ..config import InputConfig
from ..config.base import Settings
from ..console import track_progress
from ..errors import InputError


class Command(Settings):
    """Convert a TUM directory to a ROS 2 bag of images, CameraInfo and TF."""

    folder: Positional[Path] = Field(
        description="A directory with rgb.txt, groundtruth.txt and camera.yaml."
    )
    out: Path = Field(description="The new bag's directory.")
    depth: bool = Field(False, description="Also write the recording's depth, as 32FC1.")
    compressed: bool = Field(False, description="Keep the JPEG or PNG files as CompressedImage.")
    storage: Literal["sqlite3", "mcap"] = Field(
        "sqlite3", description="Every distribution plays SQLite; Humble needs a plugin for MCAP."
    )
    calibration: str = Field("", description="A calibration file to use instead of camera.yaml.")

    def run_command(self) -> None:
        """Write the bag."""
        from ..recordings import TumRecording, open_recording
        from ..recordings.bag.writer import write_bag

        config = InputConfig(calibration=self.calibration)
        recording = open_recording(self.folder, config, depth_topics=["depth"] * self.depth)
        if not isinstance(recording, TumRecording):
            raise InputError(f"{self.folder} is already a bag. `reflect-depth map` can read it.")
        next(recording.frames())  # fail early if the recording has no usable frame
        image_count = len(recording.rgb_files) + len(recording.depth_files)
        message_count = len(recording.poses.poses) + 2 * image_count  # each with a CameraInfo
        messages = track_progress(
            recording.iter_messages(self.compressed), "Converting", message_count
        )
        write_bag(messages, self.out.expanduser(), self.storage)
        print(*recording.log.lines(), f"Wrote {self.out}.", sep="\n")
