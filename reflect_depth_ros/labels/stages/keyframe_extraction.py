"""Extraction of a recording's keyframes, which is cached and independent of the teacher."""

import hashlib
import shutil
from collections.abc import Callable
from pathlib import Path

from ...config import InputConfig, MapConfig
from ...config.base import Settings
from ...config.labels import LabelConfig
from ...errors import InputError
from ...recordings import TumRecording, open_recording
from ...storage.atomic import write_atomically
from ...storage.cache import compute_json_digest
from ..dataset.directory import (
    EXTRACTION_FILE,
    KEYFRAMES_DIRECTORY,
    SEGMENT_FILE,
    LabelDirectory,
)
from ..dataset.schema import ExtractionRecord, SegmentRecord
from .keyframe_selection import KeyframeSelector

_SELECTION_SETTINGS = {"keyframe_m", "keyframe_deg", "keyframe_hz", "stretch_keyframes"}
# Omitted from the fingerprint when unset, so that label sets that predate them stay up to date.
_OPTIONAL_INPUTS = ("scan_topic", "dynamic_mask_topic")


class RecordingOptions(Settings):
    """How to find the camera and its poses in each recording."""

    input: InputConfig = InputConfig()
    image_topics: tuple[str, ...] = ()
    info_topics: tuple[str, ...] = ()
    max_speed_m_s: float = MapConfig().max_speed_m_s  # a faster change of pose ends a run


def extract_keyframes(
    source: Path,
    directory: LabelDirectory,
    options: RecordingOptions,
    config: LabelConfig,
    advance: Callable[[float], None] = lambda _: None,
) -> ExtractionRecord:
    """Store the keyframes of the recording `source` in `directory`, and return their record.

    Nothing is written if the stored keyframes came from the same files and settings.
    """
    settings = options.model_dump(mode="json") | config.model_dump(include=_SELECTION_SETTINGS)
    for name in _OPTIONAL_INPUTS:
        if not settings["input"][name]:
            del settings["input"][name]
    recording = open_recording(
        source, options.input, image_topics=options.image_topics, info_topics=options.info_topics
    )
    input_paths = [
        recording.path,
        *map(Path, filter(None, [options.input.mask, options.input.calibration])),
    ]
    if isinstance(recording, TumRecording):  # an image can change while the index files do not
        input_paths += recording.rgb_files.values()
    fingerprint = compute_json_digest(
        settings, [_hash_file_metadata(path.expanduser()) for path in input_paths]
    )
    if (
        directory.extraction_path.exists()
        and directory.read_extraction().fingerprint == fingerprint
    ):
        return directory.read_extraction()
    if not directory.extraction_path.exists():  # a killed run may have left a partial directory
        shutil.rmtree(directory.path / KEYFRAMES_DIRECTORY, ignore_errors=True)
    with write_atomically(directory.path / KEYFRAMES_DIRECTORY) as temporary_path:
        selector = KeyframeSelector(recording, temporary_path, config, options.max_speed_m_s)
        notes = selector.select_keyframes(advance)
        extraction = ExtractionRecord(
            source=str(source),
            fingerprint=fingerprint,
            settings=settings,
            frames=selector.frame_count,
            keyframes=selector.keyframe_count,
            duration_s=selector.duration_s,
            notes=notes,
            stretches=dict(sorted(selector.digests.items())),
        )
        extraction.write_json(temporary_path / EXTRACTION_FILE)
        if directory.extraction_path.exists():
            _require_same_recording(directory, extraction, temporary_path)
            directory.extraction_path.unlink()  # first, so that a partial directory has no record
        shutil.rmtree(directory.path / KEYFRAMES_DIRECTORY, ignore_errors=True)
    return extraction


def _hash_file_metadata(path: Path) -> str:
    """Hash the name, size and modification time of a file, or of a directory's files."""
    sha = hashlib.sha256()
    path = path.parent if path.name == "metadata.yaml" else path
    # Not recursive: a label set may be inside the directory, and the caller lists the images.
    for file in sorted(path.iterdir()) if path.is_dir() else [path]:
        if file.is_file():
            sha.update(repr((file.name, file.stat().st_size, file.stat().st_mtime_ns)).encode())
    return sha.hexdigest()


def _require_same_recording(
    directory: LabelDirectory, new: ExtractionRecord, new_keyframes_directory: Path
) -> None:
    """Refuse to replace another recording's keyframes. The first stamp identifies it."""
    old = directory.read_extraction()
    if old.source == new.source:
        return
    old_segment = directory.read_segment(min(old.stretches, default=""))
    new_segment = SegmentRecord.read_json(
        new_keyframes_directory / min(new.stretches) / SEGMENT_FILE
    )
    if old_segment.keyframes[0].stamp_ns != new_segment.keyframes[0].stamp_ns:
        raise InputError(
            f"{directory.path} has the labels of {old.source}, another recording of the same name. "
            "Rename one of them, or choose another output directory."
        )
