"""The final outputs of `reflect-depth map`: map, mesh, voxels, report and summary."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..completion import Semantics, find_objects
from ..errors import InputError
from ..faults import Fault, FaultCode
from ..map_export.nav2_map import get_image_path, require_grid, save_nav2_map
from ..mapping import OccupancyGrid, TsdfMap
from ..pipeline import Pipeline
from ..recordings import Recording
from ..reports import MapReport
from ..storage.atomic import write_file
from .map_progress import MapProgress

SUMMARY_VERSION = 1
MAP_FILE = "map.tsdf"
BAG_FILE = "outputs.mcap"


class MapOutputWriter:
    """Writes the outputs of one run. Create it before the run processes frames."""

    def __init__(
        self, recording: Recording, pipeline: Pipeline, report: MapReport, progress: MapProgress
    ) -> None:
        self._recording, self._pipeline = recording, pipeline
        self._report, self._progress, self._resumed_frame_count = report, progress, progress.frames

    def save_outputs(self, output_directory: Path, stop_reason: str | None) -> None:
        """Write all outputs and print a summary. `stop_reason` is None for a complete run."""
        recording, pipeline, progress = self._recording, self._pipeline, self._progress
        tsdf, model, config = pipeline.map, pipeline.model, pipeline.config
        assert tsdf is not None
        pipeline.save_map(output_directory / MAP_FILE)
        mesh, stats = tsdf.mesh(), tsdf.stats()
        mesh.save(output_directory / "mesh.ply")
        voxels, voxel_statistics, voxel_notes = self._save_semantics(output_directory)
        resume_note = f"Resumed after frame {self._resumed_frame_count}; timings start there."
        objects = None if voxels is None else find_objects(voxels)
        if objects is not None:
            objects.save(output_directory / "objects.json")
        grid, grid_note = _save_grid(tsdf, output_directory / "map.yaml")
        optional_notes = [
            stop_reason and f"Stopped early: {stop_reason}",
            resume_note if self._resumed_frame_count else None,
            *self._explain_sparse_map(len(mesh.triangles), stats.warning),
            progress.warning,
            *(warning for warning, _ in progress.warning_counts.get_most_common()),
            model.backend.error if model else None,
            grid_note if len(mesh.triangles) else None,
            *voxel_notes,
            *recording.log.lines(),
        ]
        notes = [note for note in optional_notes if note]
        statistics: dict[str, Any] = {
            "images": recording.image_count,
            "frames": progress.frames,
            "frames_usable": progress.usable_frame_count,
            "frames_fused": progress.fused,
            "frames_per_s": progress.frames / progress.elapsed_s,
            "triangles": len(mesh.triangles),
            "voxel_size_m": config.map.voxel_size_m,
            "world_frame": config.input.map_frame if tsdf.localised else recording.world_frame,
            "model": config.model if model else None,
            "backend": model.backend.name if model else None,
            **voxel_statistics,
        }
        report_statistics = {
            key.replace("_", " ").capitalize(): value
            for key, value in statistics.items()
            if value is not None
        }
        self._report.save_html(
            output_directory / "report.html",
            mesh,
            report_statistics,
            [note for note in notes if not self._is_on_timeline(note)],
            voxels,
            grid,
            objects or (),
        )
        summary = {
            "format_version": SUMMARY_VERSION,
            "recording": str(recording.path),
            "complete": stop_reason is None,
            "sources": recording.sources,
            **statistics,
            "skipped": {kind: dropped.count for kind, dropped in recording.log.dropped.items()},
            "notes": notes,
            "faults": _format_counts(progress.fault_counts.get_most_common()),
            "warnings": _format_counts(progress.warning_counts.get_most_common()),
            "note_codes": [note.code if isinstance(note, Fault) else None for note in notes],
            "clock_offset_s": progress.clock_offset_s,
            "map": asdict(stats),
            "voxels_by_class": voxels.counts() if voxels else None,
            "objects_by_class": None if objects is None else objects.count_by_class(),
            "timings": self._report.summarize_timings(),
            "unusable_stamps_ns": progress.unusable_stamps_ns,
        }
        write_file(output_directory / "summary.json", json.dumps(summary, indent=2) + "\n")
        print(
            f"{progress.frames} frames at {statistics['frames_per_s']:.1f} a second: "
            f"{progress.usable_frame_count} with usable depth, {progress.fused} fused, "
            f"{len(mesh.triangles):,} triangles.",
            *notes,
            f"Open {output_directory / 'report.html'} or {output_directory / 'mesh.ply'}.",
            sep="\n",
        )

    def _save_semantics(
        self, output_directory: Path
    ) -> tuple[Semantics | None, dict[str, Any], list[str | None]]:
        """Write `semantics.ply`, and return the voxels, their statistics and notes."""
        if (completer := self._pipeline.completer) is None:
            return None, {}, []
        voxels = self._pipeline.semantics()
        voxels.save(output_directory / "semantics.ply")
        statistics = {
            "completion_model": self._pipeline.config.completion.model,
            "voxels_observed": int(voxels.observed.sum()),
            "voxels_completed": int((~voxels.observed).sum()),
        }
        return (
            voxels,
            statistics,
            [completer.fault, completer.warning, completer.model.backend.error],
        )

    def _is_on_timeline(self, note: str) -> bool:
        """Return whether the report's tables of faults and warnings already state `note`."""
        progress = self._progress
        codes = {*progress.fault_codes.values(), *progress.warning_codes.values()}
        has_all_frames = self._report.frame_count == progress.frames
        return has_all_frames and isinstance(note, Fault) and note.code in codes

    def _explain_sparse_map(self, triangle_count: int, warning: Fault | None) -> list[str]:
        """Return notes on the frames that were not fused, and on an empty or sparse map."""
        progress = self._progress
        notes: list[str] = [
            Fault(fault.code, f"{count} frames not fused: {fault}")
            for fault, count in progress.fault_counts.get_most_common()
        ]
        notes += [
            f"{count} frames not fused: {text}" for text, count in progress.faults.most_common(3)
        ]
        notes += [warning] if warning else []
        if not triangle_count:
            default_note = "No surface within map.max_depth_m reached map.min_weight."
            if not self._pipeline.config.input.has_poses:
                default_note = "input.camera_pitch_deg is set, so poses are not read or fused."
            return [
                Fault(FaultCode.MAP_NO_SURFACE, "The mesh is empty."),
                *(notes or [default_note]),
            ]
        # The fused count would mislead: propagated depth is usable, but is not fused.
        usable_count, image_count = progress.usable_frame_count, self._recording.image_count
        if usable_count < image_count / 2:
            note = f"The map is sparse: {usable_count} of {image_count} images gave usable depth."
            return [note, *notes]
        return notes


def _save_grid(tsdf: TsdfMap, path: Path) -> tuple[OccupancyGrid | None, str | None]:
    """Write the Nav2 map `path`. Return the grid, or a note on why there is none."""
    try:
        grid = require_grid(tsdf.occupancy_grid(whole_map=True))
    except InputError as error:
        for stale_path in (path, get_image_path(path)):  # of the run that this one resumed
            stale_path.unlink(missing_ok=True)
        return None, f"{path.name} was not written. {error}"
    save_nav2_map(grid, path)
    return grid, None


def _format_counts(counts: list[tuple[Fault, int]]) -> list[dict[str, Any]]:
    return [{"code": fault.code, "frames": count, "message": fault} for fault, count in counts]
