"""The protocol of a labelling stage."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from ..dataset.directory import LabelDirectory


@dataclass(frozen=True)
class StageOutput:
    """The output of one stage for one segment."""

    files: dict[str, bytes]  # by path relative to the recording's directory
    metadata: dict[str, Any] = field(default_factory=dict)  # JSON, stored in the stage's record


class Stage(Protocol):
    """A step of labelling that processes each segment independently. It must be picklable.

    It may read the output of earlier stages for its segment and the adjacent ones.
    """

    @property
    def name(self) -> str:
        """The name of the stage's directory under `made/`."""

    def made_by(self) -> dict[str, Any]:
        """Return JSON that changes whenever the output would."""

    def process_segment(
        self, directory: LabelDirectory, segment_id: str, advance: Callable[[float], None]
    ) -> StageOutput:
        """Compute the output for one segment.

        `advance` reports the completed fraction, and raises an exception if the run must stop.
        """
