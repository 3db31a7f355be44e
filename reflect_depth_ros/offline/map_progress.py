"""The progress of `reflect-depth map`, stored in its output directory until it has finished."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import BaseModel, NonNegativeInt

from ..faults import FaultCode
from ..reports.fault_counts import FaultCounts
from ..storage.atomic import write_file
from ..storage.output_directory import LOCK_FILE, acquire_output_directory, require_same_settings
from ..storage.versioned_json import JsonFormat

PROGRESS_FILE = "unfinished.json"
VERSION = 1
_FORMAT = JsonFormat(VERSION, max_bytes=2**27, remedy="Remove its directory, and map again.")


class MapProgress(BaseModel):
    """`unfinished.json`: statistics of the frames that the saved map contains."""

    format_version: int = VERSION
    job: dict[str, Any]  # the inputs and settings that a resumed run must match
    frames: NonNegativeInt = 0
    fused: NonNegativeInt = 0
    elapsed_s: float = 0.0
    faults: Counter[str] = Counter()  # by message, as stored before faults had codes
    fault_counts: FaultCounts = FaultCounts()  # of the frames that were not fused
    warning_counts: FaultCounts = FaultCounts()
    fault_codes: dict[int, FaultCode] = {}  # by frame index, for the timeline of a resumed run
    warning_codes: dict[int, FaultCode] = {}
    input_checksum: NonNegativeInt | None = None  # of the first `frames` frames, where recorded
    unusable_stamps_ns: list[int] = []
    clock_offset_s: float = 0.0
    warning: str | None = None  # as stored before faults had codes
    bag_end_ns: NonNegativeInt = 0

    @property
    def usable_frame_count(self) -> int:
        """The number of frames whose depth had no fault."""
        return self.frames - len(self.unusable_stamps_ns)

    def save_progress(self, output_directory: Path) -> None:
        """Write `unfinished.json` in `output_directory`."""
        write_file(output_directory / PROGRESS_FILE, self.to_json())

    def to_json(self) -> str:
        """Return the text of `unfinished.json`."""
        return json.dumps(self.model_dump())


@contextmanager
def acquire_map_directory(output_directory: Path, job: dict[str, Any]) -> Iterator[MapProgress]:
    """Lock `output_directory` for `job`, and yield its stored progress or a new one."""
    with acquire_output_directory(output_directory, PROGRESS_FILE, MapProgress(job=job).to_json()):
        progress = _FORMAT.read_model(output_directory / PROGRESS_FILE, MapProgress)
        require_same_settings(output_directory, progress.job, job)
        yield progress
    (output_directory / LOCK_FILE).unlink(missing_ok=True)
