"""One node's per-run autosave files: their names, their retention and their disk space."""

import re
import shutil
from pathlib import Path

from ...errors import InputError
from ...storage.atomic import remove_temporary_files_for

_RETAINED_COUNT = 5  # newest files; the largest is retained too, so it survives repeated restarts
_RESERVE_BYTES = 2**29  # left free for logs and bags
_MAX_RESERVE_FRACTION = 0.1  # of a small file system


class AutosaveHistory:
    """The autosave files of `node_name` in `directory`.

    Files are numbered, not dated, because a robot without a real-time clock boots with an old date.
    """

    def __init__(self, directory: Path, node_name: str) -> None:
        self.directory, self._node_name = directory, node_name

    def list_paths(self) -> list[Path]:
        """Return this node's files, oldest first."""
        return [path for _, path in self._list_numbered_paths()]

    def get_next_path(self) -> Path:
        """Return the path whose number follows the highest existing number."""
        number = max((number for number, _ in self._list_numbered_paths()), default=0) + 1
        return self.directory / f"{self._node_name}-{number:04d}.tsdf"

    def remove_partial_files(self) -> None:
        """Remove the temporary files of a process that was killed during a save."""
        for path in (*self.list_paths(), self.get_next_path()):
            remove_temporary_files_for(path)

    def remove_old_files(self) -> None:
        """Remove all files except the `_RETAINED_COUNT` newest and the largest."""
        paths = self.list_paths()
        largest_path = max(paths, key=lambda path: path.stat().st_size, default=None)
        for path in paths[:-_RETAINED_COUNT]:
            if path != largest_path:
                path.unlink()

    def require_space(self, size_bytes: int) -> None:
        """Raise `InputError` if writing `size_bytes` would leave less than the reserve free."""
        self.directory.mkdir(parents=True, exist_ok=True)
        usage = shutil.disk_usage(self.directory)
        required_bytes = size_bytes + min(_RESERVE_BYTES, _MAX_RESERVE_FRACTION * usage.total)
        if usage.free < required_bytes:
            raise InputError(
                f"The map is not saved: {self.directory} has {usage.free / 1e6:.0f} MB free, and "
                f"autosave needs {required_bytes / 1e6:.0f} MB. Free some disk space, or change "
                "node.output_dir."
            )

    def _list_numbered_paths(self) -> list[tuple[int, Path]]:
        pattern = re.compile(rf"{re.escape(self._node_name)}-(\d+)\.tsdf")
        matches = ((pattern.fullmatch(path.name), path) for path in self.directory.glob("*.tsdf"))
        return sorted((int(match[1]), path) for match, path in matches if match)
