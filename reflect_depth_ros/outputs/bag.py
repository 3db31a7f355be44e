"""Write a run's outputs to one MCAP file, on the nodes' topics, for RViz or Foxglove."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from posixpath import join
from typing import TYPE_CHECKING, Any

import numpy as np

from ..config import Config
from ..geometry import DepthFrame
from ..geometry.clock_jumps import is_clock_jump
from ..geometry.trajectory import SECOND_NS, Pose
from ..mapping import Obstacles, ObstacleScanner, TsdfMap, compute_distance_slice
from ..messages.builder import BAG_BUILDER
from ..messages.types import RawMessage
from ..recordings.bag.reader import BagReader
from ..recordings.bag.writer import open_mcap_writer
from .markers import BYTES_PER_TRIANGLE, MARKER_ARRAY_TYPE, build_delete_markers, serialize_chunks
from .topics import (
    SCAN_FRAME_SUFFIX,
    SCAN_TOPIC,
    MessageFactories,
    build_grid_message,
    build_scan_message,
    build_slice_message,
    create_depth_factories,
    create_obstacle_factories,
    get_scan_pose,
)
from .voxels import create_voxel_factories

if TYPE_CHECKING:
    from ..completion import Completer

# Writing every frame's images and cloud would make a bag twice the size of the camera's raw video.
_DEPTH_PERIOD_NS = SECOND_NS // 5  # of the depth images and the obstacles
_MAP_PERIOD_NS = SECOND_NS  # of the depth cloud, mesh changes, grid and semantic voxels
_MAX_MESSAGE_TRIANGLES = 4_000_000 // BYTES_PER_TRIANGLE  # 4 MB for each mesh message


class OutputBag:
    """An output bag whose stamps are monotonic: those after a clock jump get a time offset."""

    def __init__(
        self,
        config: Config,
        odom_frame: str,
        tsdf: TsdfMap,
        completer: "Completer | None",
        end_ns: int = 0,
    ) -> None:
        """`end_ns` is the last stamp of the earlier run that this one resumes, or 0."""
        self.end_ns = end_ns
        self._config, self._odom_frame = config, odom_frame
        self._map, self._completer = tsdf, completer
        self._write_raw: Callable[[RawMessage], None]
        self._stamp_offset_ns = 0
        self._scanners: defaultdict[str, ObstacleScanner] = defaultdict(ObstacleScanner)
        self._scan_poses: dict[str, Pose] = {}  # as last written, by frame
        self._period_indices: dict[str, int] = {}  # in which each output was last written

    @contextmanager
    def open_file(self, path: Path) -> Iterator[None]:
        """Open `path` for writing. A resumed run first copies its messages up to `end_ns`."""
        with open_mcap_writer(path, latched=["/occupancy_grid"]) as self._write_raw:
            if self.end_ns and path.exists():
                earlier = BagReader(path)
                for message in earlier.iter_messages(earlier.topics):
                    if message.log_ns <= self.end_ns:
                        self._write_raw(message)
                self._delete_chunks([], delete_all=True)  # chunk ids restart with each run
            yield

    def write_frame(self, depth: DepthFrame, namespace: str = "") -> None:
        """Write the outputs that are due after fusing `depth`, in its camera's `namespace`."""
        if is_clock_jump(self.end_ns, depth.stamp_ns + self._stamp_offset_ns):
            self._stamp_offset_ns = self.end_ns + _DEPTH_PERIOD_NS - depth.stamp_ns
        stamp_ns = depth.stamp_ns + self._stamp_offset_ns
        depth, self.end_ns = replace(depth, stamp_ns=stamp_ns), max(self.end_ns, stamp_ns)
        self._write_tf(stamp_ns, self._odom_frame, depth.frame_id, depth.T_odom_cam)
        if self._map.localised:
            self._write_tf(stamp_ns, self._world_frame, self._odom_frame, self._map.T_world_odom)
        if self._claim_period(join(namespace, "depth"), _DEPTH_PERIOD_NS):
            factories = create_depth_factories(BAG_BUILDER, depth)
            if not self._claim_period(join(namespace, "points"), _MAP_PERIOD_NS):
                factories.pop("points", None)
            self._write_messages(factories, join(namespace, "depth"))
            if not depth.fault:
                obstacles = self._map.obstacles(
                    depth.depth_m, depth.camera, depth.T_odom_cam, depth.confidence, depth.too_close
                )
                factories = create_obstacle_factories(BAG_BUILDER, depth, obstacles)
                self._write_messages(factories, namespace)
                self._write_scan(depth, obstacles, namespace)
        if self._claim_period("map", _MAP_PERIOD_NS):
            self.write_map(self._config.completion.range_m)

    def write_map(self, range_m: float | None = None) -> None:
        """Write the mesh changes, the grid, and semantic voxels within `range_m` of the camera.

        Without `range_m`, as at the end of a run, also write the whole grid's distance slice.
        """
        has_pending_chunks = True
        while has_pending_chunks:
            changes = self._map.mesh_changes(_MAX_MESSAGE_TRIANGLES)
            if changes.removed:
                self._delete_chunks(changes.removed, delete_all=False)
            if changes.chunks:
                data = serialize_chunks(BAG_BUILDER, self._world_frame, changes.chunks)
                self._write_raw(RawMessage("/mesh", MARKER_ARRAY_TYPE, self.end_ns, data))
            has_pending_chunks = changes.pending > 0
        header = BAG_BUILDER.build_header(self.end_ns, self._world_frame)
        grid = self._map.occupancy_grid()
        self._write_message("/occupancy_grid", build_grid_message(BAG_BUILDER, header, grid))
        if grid is not None and range_m is None:
            distances = compute_distance_slice(grid, grid.origin_m, np.inf)
            self._write_message(
                "/distance_slice", build_slice_message(BAG_BUILDER, header, distances)
            )
        if self._completer:
            voxels = self._completer.get_semantics(range_m)
            self._write_messages(create_voxel_factories(BAG_BUILDER, header, voxels))

    @property
    def _world_frame(self) -> str:
        return self._config.input.map_frame if self._map.localised else self._odom_frame

    def _claim_period(self, output: str, period_ns: int) -> bool:
        """Return True at the first call for `output` within each period of the bag's time."""
        previous_index = self._period_indices.get(output)
        self._period_indices[output] = self.end_ns // period_ns
        return previous_index != self._period_indices[output]

    def _write_scan(self, depth: DepthFrame, obstacles: Obstacles, namespace: str) -> None:
        scan = self._scanners[namespace].build_scan(depth, obstacles, self._map.config)
        frame, pose = depth.frame_id + SCAN_FRAME_SUFFIX, get_scan_pose(scan)
        if self._scan_poses.get(frame) != pose:
            self._scan_poses[frame] = pose
            header = BAG_BUILDER.build_header(depth.stamp_ns, depth.frame_id)
            self._write_message("/tf_static", BAG_BUILDER.build_tf_message(header, frame, pose))
        header = BAG_BUILDER.build_header(depth.stamp_ns, frame)
        self._write_message(
            join("/", namespace, SCAN_TOPIC), build_scan_message(BAG_BUILDER, header, scan)
        )

    def _delete_chunks(self, chunk_ids: list[int], delete_all: bool) -> None:
        markers = build_delete_markers(BAG_BUILDER, self._world_frame, chunk_ids, delete_all)
        self._write_message("/mesh", markers)

    def _write_tf(self, stamp_ns: int, parent: str, child: str, T_parent_child: np.ndarray) -> None:
        header, pose = BAG_BUILDER.build_header(stamp_ns, parent), Pose.from_matrix(T_parent_child)
        self._write_message("/tf", BAG_BUILDER.build_tf_message(header, child, pose))

    def _write_messages(self, factories: MessageFactories, namespace: str = "") -> None:
        for name, build_message in factories.items():
            self._write_message(join("/", namespace, name), build_message())

    def _write_message(self, topic: str, message: Any) -> None:
        self._write_raw(RawMessage.from_message(topic, self.end_ns, message))
