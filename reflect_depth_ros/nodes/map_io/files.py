"""Reads and writes the files in `node.output_dir` without blocking fusion."""

from collections.abc import Callable
from datetime import datetime
from pathlib import Path

from ...errors import InputError
from ...map_export import nav2_map
from ...storage.atomic import copy_file
from ...storage.heap import release_free_memory
from ..runtime.pipeline_host import PipelineHost
from ..runtime.worker import Worker


class MapFiles:
    """The map's file operations. Call them from jobs that are passed to `post_job`.

    The jobs run sequentially on a dedicated thread. Each method returns a message for the user.
    `on_replaced` runs on the pipeline's thread after a load or a reset.
    """

    def __init__(self, host: PipelineHost, on_replaced: Callable[[], None]) -> None:
        self.output_directory = Path(host.config.node.output_dir).expanduser().resolve()
        self._host, self._on_replaced, self._run_on_pipeline = (
            host,
            on_replaced,
            host.worker.run_and_wait,
        )
        # The modification time of each file that holds an earlier state of the current map.
        self._own_mtimes_ns: dict[Path, int] = {}
        self._worker = Worker(host.report_job_error, "files")
        self._worker.post_job("start", host.ready.wait)
        self.post_job, self.close = self._worker.post_job, self._worker.close

    def save_map(self, path: Path, defines_map: bool = True) -> str:
        """Write the map and its semantic layer to `path`."""
        pipeline = self._host.pipeline
        return self._write_with_backup(
            path, lambda: pipeline.save_map(path, self._run_on_pipeline, defines_map)
        )

    def save_mesh(self, path: Path) -> str:
        """Write the mesh to `path`."""
        return self._write_with_backup(
            path, lambda: self._host.map.save_mesh(path, self._run_on_pipeline)
        )

    def save_nav2_map(self, path: Path) -> str:
        """Write the whole map's occupancy grid to the YAML file `path` and its image."""
        grid = nav2_map.require_grid(self._host.map.occupancy_grid(True, self._run_on_pipeline))
        return self._write_with_backup(
            path, lambda: nav2_map.save_nav2_map(grid, path), nav2_map.copy_nav2_map
        )

    def load_map(self, path: Path) -> str:
        """Replace the map with the contents of `path`."""
        omission_notice = self._host.pipeline.load_map(path, self._run_on_pipeline)
        self._own_mtimes_ns = {} if omission_notice else {path: path.stat().st_mtime_ns}
        self._run_on_pipeline(self._on_replaced)
        release_free_memory()
        return f"Loaded {path}. {omission_notice}" if omission_notice else f"Loaded {path}"

    def reset_map(self) -> str:
        """Empty the map."""
        self._run_on_pipeline(self._host.pipeline.reset_map)
        self._own_mtimes_ns = {}
        self._run_on_pipeline(self._on_replaced)
        return "The map is empty"

    def _write_with_backup(
        self, path: Path, save: Callable[[], None], copy: Callable[[Path, Path], None] = copy_file
    ) -> str:
        """Call `save`. If `path` holds another map, first `copy` it to a dated name."""
        backup_notice = ""
        try:
            if path.exists() and self._own_mtimes_ns.get(path) != path.stat().st_mtime_ns:
                modified_time = datetime.fromtimestamp(path.stat().st_mtime)
                backup_path = path.with_stem(f"{path.stem}-{modified_time:%Y%m%d-%H%M%S-%f}")
                copy(path, backup_path)
                backup_notice = f"; the earlier file is kept as {backup_path.name}"
            save()
        except OSError as error:
            raise InputError(
                f"Cannot write {path}: {error.strerror or error}. Earlier files are unchanged. "
                "Free some disk space, or check node.output_dir."
            ) from error
        finally:
            release_free_memory()
        self._own_mtimes_ns[path] = path.stat().st_mtime_ns
        return f"Saved {path}{backup_notice}"
