"""The JSON files of a label set, as specified in docs/learning.md.

Field names are the stored keys. In them, a segment is called a `stretch`.
"""

import json
from pathlib import Path
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import Field

from ...config.base import Settings
from ...errors import InputError
from ...geometry import Camera
from ...storage.atomic import write_file
from ...storage.versioned_json import JsonFormat

FORMAT_VERSION = 1
RELABEL_REMEDY = (
    "Remove the recording's directory from the label set, and run `reflect-depth label` again."
)
_RECORD_FORMAT = JsonFormat(FORMAT_VERSION, max_bytes=32 << 20, remedy=RELABEL_REMEDY)

# The files may have been edited, so these patterns exclude paths that leave their directory.
_PATH_COMPONENT = r"[\w-][\w.-]*"
FileName = Annotated[
    str, Field(pattern=rf"^{_PATH_COMPONENT}(/{_PATH_COMPONENT})*$", max_length=250)
]
DirectoryName = Annotated[str, Field(pattern=r"^[^/.\x00][^/\x00]*$", max_length=250)]
# Run number, and index within the run.
SegmentId = Annotated[str, Field(pattern=r"^\d{5,12}-\d{5,12}$")]
PoseRows = Annotated[list[float], Field(min_length=12, max_length=12)]
R = TypeVar("R", bound="Record")


class Record(Settings):
    """A JSON file of a label set, with a format version."""

    format_version: int = FORMAT_VERSION

    @classmethod
    def read_json(cls: type[R], path: Path) -> R:
        """Read the file `path`. Raises `InputError` if it is missing, damaged or too new."""
        return _RECORD_FORMAT.read_model(require_stored_file(path), cls)

    def write_json(self, path: Path) -> None:
        """Write the record to `path` atomically."""
        write_file(path, self.to_json())

    def to_json(self) -> str:
        """Return the text of the record's file."""
        return json.dumps(self.model_dump(mode="json")) + "\n"


class LabelSetIndex(Record):
    """`labels.json`: the recordings of a label set."""

    recordings: list[DirectoryName] = Field(default_factory=list)  # labelled, or being labelled
    unusable: dict[str, str] = Field(default_factory=dict)  # the reason, by recording name


class FrameRecord(Settings):
    """The stamp, recorded pose and recorded floor height of one frame."""

    stamp_ns: int = Field(ge=0, lt=2**63)
    T_odom_cam: PoseRows
    floor_z_m: float | None = None


class SegmentRecord(Record):
    """`keyframes/<segment>/stretch.json`: the frames of one unit of work."""

    frame_id: str
    camera: Camera  # rectified, at the size of the stored images
    subfolder: FileName | None  # separates equal stamps of several cameras or clock jumps
    keyframes: list[FrameRecord]
    between: list[FrameRecord]  # non-keyframes up to 1 s after a keyframe


class ExtractionRecord(Record):
    """`keyframes/recording.json`: the result of extracting a recording's keyframes."""

    source: str
    fingerprint: str  # of the source's files, and of the settings that it was read with
    settings: dict[str, Any]
    frames: int
    keyframes: int
    duration_s: float
    notes: list[str]
    stretches: dict[SegmentId, str]  # the digest of each segment's files


class StageRecord(Record):
    """`made/<stage>/<segment>.json`: the outputs of one stage for one segment, and their origin."""

    digest: str  # of `made_by` and of every input
    made_by: dict[str, Any]
    files: list[FileName]
    facts: dict[str, Any]
    finished: bool


def require_stored_file(path: Path) -> Path:
    """Return `path`, or raise `InputError` if the label set lacks that file."""
    if not path.exists():
        raise InputError(f"{path} is missing. {RELABEL_REMEDY}")
    return path


def to_pose_rows(T: np.ndarray) -> list[float]:
    """Return the top three rows of the 4×4 transform `T`, as 12 numbers."""
    return T[:3].ravel().tolist()


def to_pose_matrix(rows: list[float]) -> np.ndarray:
    """Return the 4×4 transform whose top three rows are the 12 numbers `rows`."""
    return np.reshape([*rows, 0.0, 0.0, 0.0, 1.0], (4, 4))
