"""Saves the map periodically and at exit, and optionally restores it at start-up."""

import time
from pathlib import Path
from typing import NamedTuple

from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.node import Node

from ...errors import InputError
from ...faults import Fault, FaultCode
from ...mapping.voxels.layout import BLOCK_BYTES
from ...storage.atomic import remove_temporary_files_for
from ..runtime.pipeline_host import PipelineHost
from ..runtime.status import build_status
from ..runtime.timers import create_steady_timer
from .autosave_history import AutosaveHistory
from .files import MapFiles

DEFAULT_PERIOD_S = 60.0  # used when node.autosave_s is unset
_IDLE_RATIO = 10  # idle time per unit of saving time, which lengthens a large map's default period


class _MapState(NamedTuple):
    generation: int | None  # of the `TsdfMap`; None before the first save or restore
    frame_count: int
    block_count: int
    cleared_region_count: int = 0


class Autosave:
    """Saves each map to its own file in `AutosaveHistory`, which a restart never overwrites.

    If only `node.autosave_s` is set, one persistent file is saved and restored instead.
    """

    def __init__(self, node: Node, host: PipelineHost, files: MapFiles) -> None:
        self._node, self._host, self._files = node, host, files
        self._config = config = host.config.node
        # Named after the node, so that two nodes on one machine write different files.
        name = node.get_fully_qualified_name().strip("/").replace("/", ".")
        self._history = AutosaveHistory(files.output_directory / "autosave", name)
        self._persistent_path = files.output_directory / f"{name}.autosave.tsdf"
        self._is_persistent = bool(config.autosave_s) and config.restore_autosave is None
        self._period_s = DEFAULT_PERIOD_S if config.autosave_s is None else config.autosave_s
        self._history_path: Path | None = None  # the current map's file, once it is written
        self._saved_state = _MapState(None, 0, 0)
        self._next_save_s = 0.0
        self._message = "Nothing has been saved yet" if self._period_s else "Off"
        self._save_fault: Fault | None = None
        self._restore_fault: Fault | None = None
        files.post_job(self._restore_map, self._restore_map)
        if self._period_s:
            create_steady_timer(node, self._period_s, self._request_periodic_save)

    def request_save(self) -> None:
        """Queue a save on the file thread, unless autosave is disabled."""
        if self._period_s:
            self._files.post_job(self._save_map, self._save_map)

    def log_outcome(self) -> None:
        """Log the result of the last save. At exit, diagnostics are no longer published."""
        if self._save_fault:
            self._node.get_logger().error(f"autosave: {self._save_fault}")
        elif self._period_s:
            self._node.get_logger().info(f"autosave: {self._message}")

    def build_status(self) -> DiagnosticStatus:
        """Return the status `autosave`."""
        return build_status(
            "autosave", self._message, error=self._save_fault, warning=self._restore_fault
        )

    def _request_periodic_save(self) -> None:
        if time.monotonic() >= self._next_save_s:
            self.request_save()

    def _read_state(self) -> _MapState:
        tsdf = self._host.map

        def read_state() -> _MapState:
            stats = tsdf.stats()
            return _MapState(tsdf.generation, stats.frames, stats.blocks, stats.cleared_regions)

        return self._host.worker.run_and_wait(read_state)

    def _find_restore_path(self) -> Path | None:
        if self._config.localization_only and not self._config.restore_autosave:
            return self._files.output_directory / f"{self._config.map_name}.tsdf"
        paths = [self._persistent_path] if self._persistent_path.exists() else []
        if self._config.restore_autosave:
            paths += self._history.list_paths()[-1:]
        return max(paths, key=lambda path: path.stat().st_mtime_ns, default=None)

    def _restore_map(self) -> None:
        if self._is_persistent or self._config.restore_autosave or self._config.localization_only:
            try:
                if path := self._find_restore_path():
                    self._message = self._files.load_map(path)
                    self._node.get_logger().info(f"autosave: {self._message}")
                    self._saved_state = self._read_state()
            except (InputError, OSError) as error:
                message = f"The map starts empty, and the old file is kept. {error}"
                self._restore_fault = Fault(FaultCode.RESTORE_FAILED, message)

    def _save_map(self) -> None:
        state, start_s = self._read_state(), time.monotonic()
        if state == self._saved_state or not (state.block_count or self._should_save_empty_map()):
            return
        try:
            if self._is_persistent:
                remove_temporary_files_for(self._persistent_path)
                self._write_map(self._persistent_path)
            else:
                self._save_to_history(state)
        except (InputError, OSError) as error:
            message = str(error)
            if isinstance(error, OSError):
                message = f"The map is not saved: {error}. Check node.output_dir."
            self._save_fault = Fault(FaultCode.AUTOSAVE_FAILED, message)
            return
        self._saved_state, self._save_fault = state, None
        if self._config.autosave_s is None:
            self._next_save_s = start_s + (1 + _IDLE_RATIO) * (time.monotonic() - start_s)

    def _should_save_empty_map(self) -> bool:
        """Return whether the next start would otherwise restore the map from before a reset."""
        is_restore_enabled = self._is_persistent or bool(self._config.restore_autosave)
        return is_restore_enabled and self._saved_state.block_count > 0

    def _save_to_history(self, state: _MapState) -> None:
        self._history.remove_partial_files()
        self._history.require_space(state.block_count * BLOCK_BYTES)  # before compression
        is_same_map = state.generation == self._saved_state.generation
        path = (is_same_map and self._history_path) or self._history.get_next_path()
        self._write_map(path)
        self._history_path = path
        self._history.remove_old_files()

    def _write_map(self, path: Path) -> None:
        # A localiser that starts after a reboot must not treat this `odom` as its `map` frame.
        self._message = self._files.save_map(path, defines_map=False)
