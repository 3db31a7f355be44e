"""The HTML report of a label set."""

from pathlib import Path

import numpy as np

from ...reports.label_report import RecordingSummary, save_label_report
from ...storage.validation import resolve_child_path
from .directory import LabelDirectory
from .reader import DEPTH_STAGE, read_labelled_keyframes
from .schema import LabelSetIndex

REPORT_FILE = "report.html"
_MAX_PREVIEWS = 48  # in total; they are embedded in the page
_MAX_PREVIEWS_PER_RECORDING = 6


def summarize_recording(directory: LabelDirectory, preview_count: int = 0) -> RecordingSummary:
    """Return a recording's statistics, with up to `preview_count` evenly spaced previews."""
    extraction, labelled_count, coverage_sum, made_by = directory.read_extraction(), 0, 0.0, {}
    preview_names: list[str] = []
    for segment_id in extraction.stretches:
        if record := directory.read_stage_record(DEPTH_STAGE, segment_id):
            keyframes = read_labelled_keyframes(directory, segment_id)
            labelled_count += len(keyframes)
            coverage_sum += sum(keyframe.coverage for keyframe in keyframes)
            preview_names += [name for name in record.files if name.startswith("previews/")]
            made_by = record.made_by
    preview_indices = (
        np.linspace(0, len(preview_names) - 1, min(preview_count, len(preview_names)))
        .round()
        .astype(int)
    )
    teacher = made_by.get("teacher", "")
    return RecordingSummary(
        name=directory.path.name,
        duration_s=extraction.duration_s,
        frames=extraction.frames,
        keyframes=extraction.keyframes,
        labelled=labelled_count,
        coverage=coverage_sum / max(labelled_count, 1),
        recipe=made_by.get("recipe", ""),
        teacher=teacher.get("name", "") if isinstance(teacher, dict) else teacher,
        notes=extraction.notes,
        previews=[
            resolve_child_path(directory.path, preview_names[index]) for index in preview_indices
        ],
    )


def write_report(output_directory: Path, index: LabelSetIndex) -> None:
    """Write `report.html` for the recordings in `index`."""
    directories = [LabelDirectory(output_directory / name) for name in index.recordings]
    preview_count = int(
        np.clip(_MAX_PREVIEWS // max(len(directories), 1), 1, _MAX_PREVIEWS_PER_RECORDING)
    )
    summaries = [
        summarize_recording(directory, preview_count)
        for directory in directories
        if directory.extraction_path.exists()
    ]
    save_label_report(
        output_directory / REPORT_FILE, output_directory.name, summaries, index.unusable
    )
