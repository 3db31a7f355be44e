"""Labels recordings: the common part of `reflect-depth label` and `label_node`."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from ..config.labels import LabelConfig
from ..errors import InputError
from ..storage.atomic import DISK_FULL_ERRNOS, remove_temporary_files
from ..storage.output_directory import acquire_output_directory
from .dataset.directory import LabelDirectory
from .dataset.reader import COMPLETION_STAGE, DEPTH_STAGE, INDEX_FILE
from .dataset.report import REPORT_FILE, summarize_recording, write_report
from .dataset.schema import LabelSetIndex
from .stages.keyframe_extraction import RecordingOptions, extract_keyframes
from .stages.protocol import Stage
from .stages.work_unit import (
    compute_segment_digests,
    remove_outdated_results,
    remove_stale_results,
    require_same_origin,
    run_work_unit,
)

log = logging.getLogger(__name__)

KEYFRAME_STAGE = "keyframes"
_MAX_PENDING_UNITS = 1024  # submitted to the executor at a time
_NO_LABELS_MESSAGE = (
    "No depth could be measured. Record while driving past textured surfaces, and check the poses "
    "and the calibration with `reflect-depth doctor`."
)


@dataclass(frozen=True)
class LabelProgress:
    """The progress of the current stage."""

    stage: str  # `keyframes`, which counts recordings, then each stage, which counts segments
    completed_count: float
    total_count: int
    recording: str
    # A new JPEG that shows image, prediction, projection, uncertainty and label.
    preview_path: Path | None = None


@dataclass(frozen=True)
class LabelResult:
    """The result of `label`. A unit of work is one stage on one segment."""

    labelled_counts: dict[str, int]  # keyframes with a label, by recording
    unusable_reasons: dict[str, str]  # by recording
    computed_unit_count: int
    reused_unit_count: int  # from an earlier run
    report_path: Path


def label(
    recordings: Sequence[Path],
    out: Path,
    stages: Sequence[Stage],
    config: LabelConfig | None = None,
    recording_options: RecordingOptions | None = None,
    executor: Executor | None = None,
    on_progress: Callable[[LabelProgress], None] = lambda _: None,
) -> LabelResult:
    """Compute what is missing or out of date for `recordings` in the label set `out`.

    Its other recordings are not changed. The workers of `executor` must see the recordings, the
    model and `out` under the same paths. `on_progress` is called in the calling thread; an
    exception from it stops the run, which can be resumed.
    """
    out = out.expanduser().absolute()
    made_by = [stage.made_by() for stage in stages]  # fails before any file is changed
    sources = _assign_recording_names(recordings)
    config = config or LabelConfig()
    with acquire_output_directory(out, INDEX_FILE, LabelSetIndex().to_json()):
        for name in () if config.overwrite else sources:
            for stage, identity in zip(stages, made_by, strict=True):
                require_same_origin(LabelDirectory(out / name), stage.name, identity)
        run = _LabelRun(out, list(sources), executor, on_progress)
        extract = partial(
            extract_keyframes, options=recording_options or RecordingOptions(), config=config
        )
        units = [
            _WorkUnit(name, "", partial(extract, source, LabelDirectory(out / name)))
            for name, source in sources.items()
        ]
        run.run_units(KEYFRAME_STAGE, units, len(units))
        run.run_stages(stages, made_by)
        result = run.finish_run()
        remove_temporary_files(out)  # left by killed workers
        return result


@dataclass(frozen=True)
class _WorkUnit:
    recording: str
    segment_id: str
    work: Callable[..., Any]


class _LabelRun:
    """The state of one call of `label`."""

    def __init__(
        self,
        output_directory: Path,
        names: list[str],
        executor: Executor | None,
        on_progress: Callable[[LabelProgress], None],
    ) -> None:
        self._output_directory, self._names = output_directory, names
        self._executor, self._on_progress = executor, on_progress
        self._initial_index = LabelSetIndex.read_json(output_directory / INDEX_FILE)
        self._existing_names = set(self._initial_index.recordings)
        self._unusable_reasons: dict[str, str] = {}
        self._computed_count = self._reused_count = 0
        self._write_index()

    def run_stages(self, stages: Sequence[Stage], made_by: list[dict[str, Any]]) -> None:
        """Remove stale results, and then run each stage on the segments that lack one."""
        directories = {
            name: LabelDirectory(self._output_directory / name)
            for name in self._list_usable_names()
        }
        digests = {
            name: directory.read_extraction().stretches for name, directory in directories.items()
        }
        plans = []
        for stage, identity in zip(stages, made_by, strict=True):
            units, total_count = [], 0
            for name, directory in directories.items():
                expected_digests = compute_segment_digests(directory, identity, digests[name])
                digests[name] = expected_digests
                has_records = directory.get_stage_record_path(stage.name, "").parent.exists()
                valid_ids = remove_stale_results(directory, stage.name, expected_digests)
                if has_records and (missing_count := len(expected_digests) - len(valid_ids)):
                    log.info(
                        "%s: %d segments of %s are unfinished or out of date",
                        name,
                        missing_count,
                        stage.name,
                    )
                units += [
                    _WorkUnit(
                        name,
                        segment_id,
                        partial(run_work_unit, stage, directory, segment_id, digest, identity),
                    )
                    for segment_id, digest in expected_digests.items()
                    if segment_id not in valid_ids
                ]
                total_count += len(expected_digests)
            plans.append((stage.name, units, total_count))
        if [stage.name for stage in stages] == [DEPTH_STAGE]:
            for name, directory in directories.items():
                remove_outdated_results(directory, COMPLETION_STAGE, digests[name])
        for stage_name, units, total_count in plans:
            self._computed_count += len(units)
            self._reused_count += total_count - len(units)
            self.run_units(stage_name, units, total_count)

    def run_units(self, stage: str, units: list[_WorkUnit], total_count: int) -> None:
        """Run `units`, the unfinished ones of the `total_count` units of `stage`."""
        completed_count = total_count - len(units)

        def advance(unit: _WorkUnit, fraction: float) -> None:
            self._on_progress(
                LabelProgress(stage, completed_count + fraction, total_count, unit.recording)
            )

        usable_units = (unit for unit in units if unit.recording not in self._unusable_reasons)
        for unit, get_result in self._execute_units(usable_units, advance):
            try:
                get_result()
            except (InputError, OSError) as error:
                # Only an extraction error is specific to one recording, unless the disk is full.
                if stage != KEYFRAME_STAGE or getattr(error, "errno", None) in DISK_FULL_ERRNOS:
                    raise
                self._skip_recording(unit.recording, str(error))
            completed_count += 1
            directory = LabelDirectory(self._output_directory / unit.recording)
            record = directory.read_stage_record(stage, unit.segment_id)
            preview_names = (
                [name for name in record.files if name.startswith("previews/")] if record else []
            )
            preview_paths: list[Path | None] = [directory.path / name for name in preview_names]
            for preview_path in preview_paths or [None]:
                self._on_progress(
                    LabelProgress(stage, completed_count, total_count, unit.recording, preview_path)
                )

    def finish_run(self) -> LabelResult:
        """Write the index and the report. Raises `InputError` if no recording has labels."""
        summaries = {
            name: summarize_recording(LabelDirectory(self._output_directory / name))
            for name in self._list_usable_names()
        }
        for name, summary in summaries.items():
            if not summary.labelled:
                self._existing_names.discard(name)
                self._skip_recording(name, _NO_LABELS_MESSAGE)
        write_report(self._output_directory, self._write_index())
        if not self._list_usable_names():
            reasons = (f"{name}: {reason}" for name, reason in self._unusable_reasons.items())
            raise InputError("\n".join(["No recording could be labelled.", *reasons]))
        labelled_counts = {name: summaries[name].labelled for name in self._list_usable_names()}
        return LabelResult(
            labelled_counts,
            self._unusable_reasons,
            self._computed_count,
            self._reused_count,
            self._output_directory / REPORT_FILE,
        )

    def _execute_units(
        self, units: Iterator[_WorkUnit], advance: Callable[[_WorkUnit, float], None]
    ) -> Iterable[tuple[_WorkUnit, Callable[[], Any]]]:
        """Yield each unit with a function that returns its result or raises its exception."""
        if self._executor is None:
            for unit in units:
                advance(unit, 0)
                yield unit, partial(unit.work, advance=partial(advance, unit))
            return
        pending: dict[Future[Any], _WorkUnit] = {}
        try:
            while True:
                for unit in islice(units, _MAX_PENDING_UNITS - len(pending)):
                    pending[self._executor.submit(unit.work)] = unit
                if not pending:
                    return
                advance(next(iter(pending.values())), 0)
                for future in wait(pending, 1.0, FIRST_COMPLETED).done:
                    yield pending.pop(future), future.result
        finally:
            for future in pending:
                future.cancel()

    def _list_usable_names(self) -> list[str]:
        return [name for name in self._names if name not in self._unusable_reasons]

    def _skip_recording(self, name: str, reason: str) -> None:
        log.warning("%s is skipped. %s", name, reason)
        self._unusable_reasons[name] = reason
        directory = self._output_directory / name
        if directory.is_dir() and not any(directory.iterdir()):
            directory.rmdir()
        self._write_index()

    def _write_index(self) -> LabelSetIndex:
        """Write `labels.json`. An unreadable recording keeps the labels of an earlier run."""
        existing_names = {
            name
            for name in self._existing_names
            if name not in self._unusable_reasons
            or LabelDirectory(self._output_directory / name).extraction_path.exists()
        }
        other_reasons = {
            name: reason
            for name, reason in self._initial_index.unusable.items()
            if name not in self._names
        }
        index = LabelSetIndex(
            recordings=sorted(existing_names | set(self._list_usable_names())),
            unusable=dict(sorted((other_reasons | self._unusable_reasons).items())),
        )
        index.write_json(self._output_directory / INDEX_FILE)
        return index


def _assign_recording_names(recordings: Sequence[Path]) -> dict[str, Path]:
    """Name each recording after its directory or file. Duplicates get their parent's name too."""
    paths = list(dict.fromkeys(path.expanduser().resolve() for path in recordings))
    if not paths:
        raise InputError("No recording was given. Name one or more bags or directories.")
    roots = [path.parent if path.suffix in (".yaml", ".txt") else path for path in paths]
    names = [(root.stem if root.is_file() else root.name).lstrip(".") or "root" for root in roots]
    name_counts = Counter([*names, INDEX_FILE, REPORT_FILE])
    names = [
        f"{root.parent.name.lstrip('.')}_{name}" if name_counts[name] > 1 else name
        for root, name in zip(roots, names, strict=True)
    ]
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"Several recordings would be named {duplicates[0]}. Rename one of them.")
    return dict(zip(names, paths, strict=True))
