"""Reads a label set."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from pydantic import ValidationError

from ...config.base import Settings
from ...errors import InputError
from ...geometry import Camera
from ...image_io.files import decode_image, read_depth_png, read_image_bytes
from ...storage.validation import resolve_child_path
from .directory import Keyframe, LabelDirectory
from .schema import (
    RELABEL_REMEDY,
    LabelSetIndex,
    PoseRows,
    StageRecord,
    require_stored_file,
    to_pose_matrix,
)

INDEX_FILE = "labels.json"
DEPTH_STAGE = "depth"
COMPLETION_STAGE = "completion"


class KeyframeMetadata(Settings):
    """A keyframe's refined pose and floor height, and the fraction of its pixels with a label."""

    T_odom_cam: PoseRows
    floor_z_m: float | None
    coverage: float


class DepthMetadata(Settings):
    """The `facts` of the depth stage's record."""

    keyframes: dict[int, KeyframeMetadata]  # by stamp


@dataclass(frozen=True, eq=False)
class LabelledKeyframe(Keyframe):
    """A keyframe with a depth label."""

    T_refined_cam: np.ndarray  # the pose to fuse the label with; consistent within one segment
    refined_floor_z_m: float | None  # detected or recorded, in the frame of that pose
    coverage: float
    directory: Path

    @property
    def depth_path(self) -> Path:
        """The path of the label's 16-bit PNG."""
        return require_stored_file(resolve_child_path(self.directory, f"depth/{self.name}.png"))

    @property
    def weight_path(self) -> Path:
        """The path of the weight's 8-bit PNG."""
        return require_stored_file(resolve_child_path(self.directory, f"weight/{self.name}.png"))

    def depth_m(self) -> np.ndarray:
        """Read the label: (h, w) float32 over the image's field of view, 0 where there is none."""
        return read_depth_png(self.depth_path)

    def weight(self) -> np.ndarray:
        """Read the label's weight: (h, w) float32 in [0, 1], 0 where there is no label."""
        path = self.weight_path
        return decode_image(read_image_bytes(path), path, cv2.IMREAD_GRAYSCALE) / np.float32(255)


@dataclass(frozen=True)
class Track:
    """One camera's labelled keyframes in one recording, in order."""

    recording: str
    frame_id: str
    camera: Camera
    keyframes: list[LabelledKeyframe]
    made_by: dict[str, Any]


class LabelSet:
    """A finished label set. Its images are read on demand."""

    def __init__(self, path: Path | str) -> None:
        self.path = path = Path(path).expanduser()
        if not (path / INDEX_FILE).is_file():
            raise InputError(
                f"{path} is not a label set: it has no {INDEX_FILE}. Give the output directory "
                "of `reflect-depth label`."
            )
        index = LabelSetIndex.read_json(path / INDEX_FILE)
        self.directories = [
            LabelDirectory(resolve_child_path(path, name)) for name in index.recordings
        ]
        self.unusable = index.unusable
        self.tracks = [track for directory in self.directories for track in _read_tracks(directory)]

    @property
    def keyframes(self) -> list[LabelledKeyframe]:
        """The labelled keyframes of all tracks."""
        return [keyframe for track in self.tracks for keyframe in track.keyframes]


def read_labelled_keyframes(directory: LabelDirectory, segment_id: str) -> list[LabelledKeyframe]:
    """Return a segment's keyframes that have a label. The depth stage must have finished it."""
    try:
        metadata_by_stamp = DepthMetadata.model_validate(
            _read_finished_record(directory, segment_id).facts
        ).keyframes
    except ValidationError as error:
        path = directory.get_stage_record_path(DEPTH_STAGE, segment_id)
        raise InputError(f"{path} is damaged. {RELABEL_REMEDY}") from error
    return [
        LabelledKeyframe(
            **vars(keyframe),
            T_refined_cam=to_pose_matrix(metadata.T_odom_cam),
            refined_floor_z_m=metadata.floor_z_m,
            coverage=metadata.coverage,
            directory=directory.path,
        )
        for keyframe in directory.read_keyframes(segment_id)
        if (metadata := metadata_by_stamp.get(keyframe.stamp_ns))
    ]


def _read_tracks(directory: LabelDirectory) -> list[Track]:
    if not directory.extraction_path.exists():
        raise _create_unfinished_error(directory)
    tracks: dict[tuple[str, Camera], Track] = {}
    for segment_id in directory.read_extraction().stretches:
        segment = directory.read_segment(segment_id)
        made_by = _read_finished_record(directory, segment_id).made_by
        new_track = Track(directory.path.name, segment.frame_id, segment.camera, [], made_by)
        track = tracks.setdefault((segment.frame_id, segment.camera), new_track)
        track.keyframes.extend(read_labelled_keyframes(directory, segment_id))
    return [track for track in tracks.values() if track.keyframes]


def _read_finished_record(directory: LabelDirectory, segment_id: str) -> StageRecord:
    if (record := directory.read_stage_record(DEPTH_STAGE, segment_id)) is None:
        raise _create_unfinished_error(directory)
    return record


def _create_unfinished_error(directory: LabelDirectory) -> InputError:
    return InputError(
        f"{directory.path} is not finished. Run the same `reflect-depth label` command again."
    )
