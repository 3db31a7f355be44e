"""`frames.csv`: the pose and intrinsics of each depth image that `reflect-depth map` wrote."""

import csv
from dataclasses import astuple, dataclass
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..geometry import DepthFrame
from ..geometry.trajectory import Pose
from ..geometry.transforms import invert_transform, make_transform, to_quaternion
from ..mapping import TsdfMap
from ..mapping.submaps.collection import Submap
from ..storage.atomic import write_atomically

FRAMES_FILE = "frames.csv"
_FRAME_COLUMNS = ("stamp_ns", "file", "usable", "width", "height", "fx", "fy", "cx", "cy")
_POSE_COLUMNS = ("tx", "ty", "tz", "qx", "qy", "qz", "qw")


@dataclass(slots=True)
class _Row:
    values: tuple  # of `_FRAME_COLUMNS`
    submap: Submap | None
    T_parent_cam: np.ndarray  # the parent is `submap`, or without one the world


class FrameTable:
    """Stores each pose relative to its submap, so that it follows the map's loop closures."""

    def __init__(self, tsdf: TsdfMap) -> None:
        self._map, self._rows = tsdf, list[_Row]()
        # The rows since the last odometry reset that have no submap, each with its `T_odom_cam`.
        self._pending: list[tuple[_Row, np.ndarray]] = []
        self._reset_count = 0

    def add_frame(self, depth: DepthFrame, file: Path) -> None:
        """Add the frame that the map received last. `file` is its image, relative to `depth/`."""
        submaps, is_usable = self._map.submaps, int(depth.fault is None)
        values = depth.stamp_ns, file.as_posix(), is_usable, *astuple(depth.camera)
        self._rows.append(row := _Row(values, None, submaps.T_world_odom @ depth.T_odom_cam))
        if (reset_count := self._map.stats().odometry_resets) != self._reset_count:
            self._pending, self._reset_count = [], reset_count
        self._pending.append((row, depth.T_odom_cam))
        if submaps.active is not None:
            T_submap_odom = make_transform(np.eye(3), -submaps.origin_m)
            for row, T_odom_cam in self._pending:
                row.submap, row.T_parent_cam = submaps.active, T_submap_odom @ T_odom_cam
            self._pending = []

    def save_rows(self, output_directory: Path) -> None:
        """Write the table, with the poses in the frame of the map's current mesh."""
        with (
            write_atomically(output_directory / FRAMES_FILE) as temporary_path,
            temporary_path.open("w", newline="") as file,
        ):
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow([*_FRAME_COLUMNS, *_POSE_COLUMNS, "submap"])
            for row in self._rows:
                T_world_parent = row.submap.T_world_submap if row.submap else np.eye(4)
                pose = np.concatenate(to_quaternion(T_world_parent @ row.T_parent_cam)).round(9)
                writer.writerow([*row.values, *pose.tolist(), row.submap.id if row.submap else 0])

    def load_rows(self, output_directory: Path, row_count: int) -> None:
        """Read the first `row_count` rows of a stopped run, right after its map is loaded."""
        if not (path := output_directory / FRAMES_FILE).exists():  # release 0.1.0 wrote none
            return
        try:
            with path.open(newline="") as file:
                self._rows = list(map(self._parse_row, csv.DictReader(file)))[:row_count]
        except (csv.Error, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{path} is damaged ({error!r}). Remove it to resume without its rows."
            ) from error

    def _parse_row(self, fields: dict[str, str]) -> _Row:
        pose = [float(fields[name]) for name in _POSE_COLUMNS]
        T_parent_cam = Pose.create_validated(pose[:3], pose[3:]).to_matrix()
        if submap := self._map.submaps.by_id.get(int(fields["submap"])):
            T_parent_cam = invert_transform(submap.T_world_submap) @ T_parent_cam
        return _Row(tuple(fields[name] for name in _FRAME_COLUMNS), submap, T_parent_cam)
