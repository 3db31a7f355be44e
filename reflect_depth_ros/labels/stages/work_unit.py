"""Execution of one stage on one segment, and invalidation of its stored results."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...errors import InputError
from ...storage.atomic import write_file
from ...storage.cache import compute_json_digest
from ...storage.validation import resolve_child_path
from ..dataset.directory import LabelDirectory
from ..dataset.schema import StageRecord
from .protocol import Stage


def run_work_unit(
    stage: Stage,
    directory: LabelDirectory,
    segment_id: str,
    digest: str,
    made_by: dict[str, Any],
    advance: Callable[[float], None] = lambda _: None,
) -> None:
    """Run `stage` on one segment and store its output, in any process that sees `directory`.

    The record is written first, as unfinished, so that it lists every file that a killed process
    may leave.
    """
    if stage.made_by() != made_by:
        raise InputError(
            "A worker's model or release differs from the one that started the run. Install the "
            "same ones on every machine."
        )
    output = stage.process_segment(directory, segment_id, advance)
    path = directory.get_stage_record_path(stage.name, segment_id)
    record = StageRecord(
        digest=digest,
        made_by=made_by,
        files=list(output.files),
        facts=output.metadata,
        finished=False,
    )
    record.write_json(path)
    for name, content in output.files.items():
        write_file(directory.path / name, content)
    record.model_copy(update={"finished": True}).write_json(path)


def compute_segment_digests(
    directory: LabelDirectory, made_by: dict[str, Any], previous_digests: dict[str, str]
) -> dict[str, str]:
    """Return a stage's digest for each segment, given those of the previous stage."""
    return {
        segment_id: compute_json_digest(
            made_by,
            [
                previous_digests[nearby_id]
                for nearby_id in directory.list_nearby_segments(segment_id)
            ],
        )
        for segment_id in previous_digests
    }


def require_same_origin(directory: LabelDirectory, stage: str, made_by: dict[str, Any]) -> None:
    """Raise `InputError` if `stage` has finished results that were made with another `made_by`."""
    for path in _list_record_paths(directory, stage):
        record = StageRecord.read_json(path)
        for key in sorted(record.made_by.keys() | made_by.keys()) if record.finished else ():
            stored, requested = record.made_by.get(key), made_by.get(key)
            if compute_json_digest(stored) != compute_json_digest(requested):
                raise InputError(
                    f"{directory.path} holds finished {stage} labels whose {key} is {stored}, not "
                    f"{requested}. Choose another output directory, or replace them with "
                    "--overwrite (the parameter labels.overwrite)."
                )


def remove_outdated_results(
    directory: LabelDirectory, stage: str, previous_digests: dict[str, str]
) -> None:
    """For a `stage` that this run omits, remove the results whose inputs have changed."""
    if record_paths := _list_record_paths(directory, stage):  # all records have the same `made_by`
        remove_stale_results(
            directory,
            stage,
            compute_segment_digests(
                directory, StageRecord.read_json(record_paths[0]).made_by, previous_digests
            ),
        )


def remove_stale_results(
    directory: LabelDirectory, stage: str, digests: dict[str, str]
) -> set[str]:
    """Remove unfinished, incomplete and outdated results. Return the IDs of the valid segments."""
    valid_ids = set()
    for path in _list_record_paths(directory, stage):
        record = StageRecord.read_json(path)
        files = [resolve_child_path(directory.path, name) for name in record.files]
        if (
            record.finished
            and record.digest == digests.get(path.stem)
            and all(file.exists() for file in files)
        ):
            valid_ids.add(path.stem)
            continue
        record.model_copy(update={"finished": False}).write_json(path)
        for file in files:
            file.unlink(missing_ok=True)
        path.unlink()
    return valid_ids


def _list_record_paths(directory: LabelDirectory, stage: str) -> list[Path]:
    return sorted(directory.get_stage_record_path(stage, "").parent.glob("[0-9]*.json"))
