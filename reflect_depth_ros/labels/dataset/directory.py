"""The directory layout of one recording within a label set."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...errors import InputError
from ...geometry import Camera, Scan
from ...image_io.files import read_mask, read_rgb
from ...storage.validation import resolve_child_path
from .scan_file import ScanRecord
from .schema import (
    RELABEL_REMEDY,
    ExtractionRecord,
    FrameRecord,
    SegmentRecord,
    StageRecord,
    require_stored_file,
    to_pose_matrix,
)

KEYFRAMES_DIRECTORY = "keyframes"
EXTRACTION_FILE = "recording.json"
SEGMENT_FILE = "stretch.json"
USABLE_MASK_FILE = "usable.png"
DYNAMIC_MASK_SUFFIX = ".dynamic.png"
SCAN_SUFFIX = ".scan.json"


@dataclass(frozen=True, eq=False)
class Keyframe:
    """A stored keyframe. Its images are read on demand."""

    stamp_ns: int
    name: str  # of its labels: `depth/<name>.png`
    segment_id: str
    camera: Camera  # of `rgb()`
    T_odom_cam: np.ndarray  # as recorded
    floor_z_m: float | None  # as recorded
    image_path: Path

    def rgb(self) -> np.ndarray:
        """Read the rectified image, (H, W, 3) uint8."""
        rgb = read_rgb(require_stored_file(self.image_path))
        if rgb.shape[:2] != (self.camera.height, self.camera.width):
            raise InputError(f"{self.image_path} differs in size from its camera. {RELABEL_REMEDY}")
        return rgb

    def read_usable_mask(self) -> np.ndarray:
        """Read the (H, W) mask of the pixels that the lens covers and `input.mask` allows."""
        return read_mask(resolve_child_path(self.image_path.parent, USABLE_MASK_FILE))

    def read_dynamic_mask(self) -> np.ndarray | None:
        """Read the (H, W) mask of the user's detector, or return None if it marked nothing."""
        path = resolve_child_path(self.image_path.parent, f"{self.stamp_ns}{DYNAMIC_MASK_SUFFIX}")
        return read_mask(path) if path.exists() else None

    def read_scan(self, T_odom_cam: np.ndarray) -> Scan | None:
        """Read the lidar's scan, if any, for the camera pose `T_odom_cam`."""
        path = resolve_child_path(self.image_path.parent, f"{self.stamp_ns}{SCAN_SUFFIX}")
        if not path.exists():
            return None
        return ScanRecord.read_json(path).to_scan(self.stamp_ns, T_odom_cam)


@dataclass(frozen=True)
class LabelDirectory:
    """The directory with one recording's keyframes and labels."""

    path: Path

    @property
    def extraction_path(self) -> Path:
        """The path of `recording.json`, which exists once the keyframes are complete."""
        return resolve_child_path(self.path, f"{KEYFRAMES_DIRECTORY}/{EXTRACTION_FILE}")

    def read_extraction(self) -> ExtractionRecord:
        """Read the record of the keyframe extraction."""
        return ExtractionRecord.read_json(self.extraction_path)

    def read_segment(self, segment_id: str) -> SegmentRecord:
        """Read the record of the segment `segment_id`."""
        return SegmentRecord.read_json(
            resolve_child_path(self.path, f"{KEYFRAMES_DIRECTORY}/{segment_id}/{SEGMENT_FILE}")
        )

    def list_nearby_segments(self, segment_id: str) -> list[str]:
        """Return `segment_id` and the adjacent segments of the same run, in order."""
        run_number, index = map(int, segment_id.split("-"))
        candidates = (format_segment_id(run_number, index + offset) for offset in (-1, 0, 1))
        return [name for name in candidates if (self.path / KEYFRAMES_DIRECTORY / name).is_dir()]

    def read_keyframes(self, segment_id: str) -> list[Keyframe]:
        """Return the keyframes of the segment `segment_id`, in order."""
        segment = self.read_segment(segment_id)
        return [
            Keyframe(
                frame_record.stamp_ns,
                format_label_name(segment, frame_record),
                segment_id,
                segment.camera,
                to_pose_matrix(frame_record.T_odom_cam),
                frame_record.floor_z_m,
                resolve_child_path(
                    self.path, f"{KEYFRAMES_DIRECTORY}/{segment_id}/{frame_record.stamp_ns}.jpg"
                ),
            )
            for frame_record in segment.keyframes
        ]

    def get_stage_record_path(self, stage: str, segment_id: str) -> Path:
        """Return the path of the record of `stage` for the segment `segment_id`."""
        return resolve_child_path(self.path, f"made/{stage}/{segment_id}.json")

    def read_stage_record(self, stage: str, segment_id: str) -> StageRecord | None:
        """Return the record of `stage` for a segment, or None if it has not finished."""
        path = self.get_stage_record_path(stage, segment_id)
        return (
            record if path.exists() and (record := StageRecord.read_json(path)).finished else None
        )


def format_segment_id(run_number: int, index: int) -> str:
    """Return the name of segment `index` of the run `run_number`."""
    return f"{run_number:05d}-{index:05d}"


def format_label_name(segment: SegmentRecord, frame_record: FrameRecord) -> str:
    """Return the path of a frame's labels relative to `depth/`, without a suffix."""
    return (
        f"{segment.subfolder}/{frame_record.stamp_ns}"
        if segment.subfolder
        else str(frame_record.stamp_ns)
    )
