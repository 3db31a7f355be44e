"""Shared by `eval depth`, `mesh` and `navigation`: the ground truth's flags, and the output."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import Field

from ...config import InputConfig
from ...config.base import Settings

if TYPE_CHECKING:
    from ...recordings import Recording


class SensorDepthOptions(Settings):
    """Flags that select a recording's sensor depth as the ground truth."""

    depth_topic: str = Field("depth", description="The bag's topic of ground-truth depth.")
    input: InputConfig = InputConfig()

    def open_depth_recording(self, path: Path) -> "Recording":
        """Open the recording at `path` with its sensor depth."""
        from ...recordings import open_recording

        return open_recording(path, self.input, depth_topics=[self.depth_topic])


def print_scores(scores: dict[str, float]) -> None:
    """Print `scores` as JSON, rounded to four decimals."""
    print(json.dumps({name: round(score, 4) for name, score in scores.items()}, indent=2))
