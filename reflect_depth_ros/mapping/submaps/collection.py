"""The submaps of one map: rigid voxel grids, each with a pose in a numbered coordinate frame."""

from dataclasses import dataclass

import numpy as np

from ...config import MapConfig
from ...geometry.transforms import (
    compute_pose_distance,
    invert_transform,
    make_transform,
    transform_points,
)
from ..voxels.layout import MAX_PAGE_COORDINATE, PAGE

MAP_FRAME = 0  # frames from 1 up are `odom` frames that no localiser has related to `map`
_LEVER_ARM_M = 3.0  # converts a rotation to the displacement of a surface at this range


@dataclass
class Submap:
    """The pose and extent of one rigid voxel grid. Its voxels are in the page store."""

    id: int
    frame: int
    T_world_submap: np.ndarray  # into `frame`; replaced when it changes, never modified in place
    center_m: np.ndarray  # the first camera position, in the submap
    floor_z_m: float | None = None  # in the submap
    radius_m: float = 0.0  # of a sphere around `center_m` that contains all its pages
    start_travel_m: float = 0.0  # the odometry's travel when it was created
    floor_confirmed: bool = False  # otherwise `floor_z_m` may be the top of furniture
    needs_projection: bool = False  # whether it has voxels that its ground layer does not cover


def compute_displacement_m(T_a: np.ndarray, T_b: np.ndarray, point_m: np.ndarray) -> float:
    """Return how far apart two transforms put the surfaces around `point_m`."""
    distance_m = np.linalg.norm(transform_points(T_a, point_m) - transform_points(T_b, point_m))
    return float(distance_m) + _LEVER_ARM_M * compute_pose_distance(T_a, T_b)[1]


class SubmapCollection:
    """All submaps, and the `active` one that depth is fused into.

    `T_submap_odom` takes `odom` to the active submap. Both have the same z axis.

    A run is the sequence of submaps made with continuous odometry. `world` is the frame of query
    results, and a submap in that frame is called placed. `Relocalizer` decides when either changes.
    """

    def __init__(self, config: MapConfig, saved: tuple[Submap, ...] = ()) -> None:
        self._config = config
        self.by_id = {submap.id: submap for submap in saved}
        self._moved_ids: set[int] = set()
        self._changed_ids: set[int] = set()
        self._last_id = max(self.by_id, default=0)
        self._last_frame = max((submap.frame for submap in saved), default=MAP_FRAME)
        self.start_odom_frame()

    @property
    def localised(self) -> bool:
        """Whether the world is `map`."""
        return self.world_frame == MAP_FRAME

    @property
    def origin_m(self) -> np.ndarray:
        """The origin of the active submap, in `odom`."""
        return -self.T_submap_odom[:3, 3] @ self.T_submap_odom[:3, :3]

    def to_submap_height(self, z_m: float, position_m: np.ndarray) -> float:
        """Convert a height in `odom`, near `position_m`, to one in the active submap."""
        return float(self.T_submap_odom[2] @ (*position_m[:2], z_m, 1))

    def list_placed(self) -> list[Submap]:
        """Return the submaps whose pose in the world is known, oldest first."""
        return [submap for submap in self.by_id.values() if submap.frame == self.world_frame]

    def find_nearby(self, point_m: np.ndarray, radius_m: float) -> list[Submap]:
        """Return the placed submaps that may have voxels within `radius_m` of a world point."""
        placed = self.list_placed()
        if not placed:
            return []
        poses = np.array([submap.T_world_submap for submap in placed])
        centers_m = np.array([submap.center_m for submap in placed])[..., None]
        offsets_m = (poses[:, :3, :3] @ centers_m)[..., 0] + poses[:, :3, 3] - point_m
        distances_m = np.linalg.norm(offsets_m, axis=1) - radius_m
        pairs = zip(placed, distances_m.tolist(), strict=True)
        return [submap for submap, distance_m in pairs if distance_m <= submap.radius_m]

    def start_run(self) -> None:
        """End the current run, and keep the world. The next depth frame creates a submap."""
        self.active: Submap | None = None
        self.T_submap_odom = self.T_submap_odom_start = np.eye(4)  # now, and when it was created
        self.current_run: list[Submap] = []  # oldest first

    def start_odom_frame(self) -> None:
        """Start a run in a new `odom` frame, which becomes the world and has no submaps."""
        self.start_run()
        self._last_frame += 1
        self.world_frame, self.T_world_odom = self._last_frame, np.eye(4)

    def use_odom_as_world(self) -> None:
        """Make the latest `odom` frame the world, in place of a loaded file's `map`."""
        self.world_frame = self._last_frame

    def detach_placed(self) -> None:
        """Move the placed submaps to a new frame that never becomes the world, and start a run."""
        self._last_frame += 1
        for submap in self.list_placed():
            submap.frame = self._last_frame
        self.start_run()

    def merge_earlier_run(self, run: list[Submap]) -> None:
        """Place the submaps of an earlier `run`, whose `odom` has proved to be the current one."""
        for submap in run:
            submap.frame = self.world_frame
        if self.active is not None:
            self._moved_ids.add(self.active.id)  # it now overlaps the submaps of `run`
        elif run[-1].id == self._last_id:  # a file's newest submap must belong to its last run
            self.active = run[-1]  # so that a looping bag adds no submaps
            self.T_submap_odom = invert_transform(self.active.T_world_submap)
            self.T_submap_odom_start = self.T_submap_odom
        self.current_run = run + self.current_run

    def ensure_active(
        self, position_m: np.ndarray, travel_m: float, limit_length: bool
    ) -> tuple[Submap, bool]:
        """Return the submap to fuse into, and whether it is new and has its predecessor's lattice.

        With `limit_length`, a new submap starts after each `map.submap_length_m` of travel.
        """
        page_m = PAGE * self._config.voxel_size_m
        active = self.active
        is_in_range = (
            np.abs(transform_points(self.T_submap_odom, position_m)).max()
            < page_m * MAX_PAGE_COORDINATE / 2
        )
        if active is not None and is_in_range:
            if not limit_length or travel_m - active.start_travel_m < self._config.submap_length_m:
                return active, False
        else:
            self.T_submap_odom = make_transform(np.eye(3), -np.floor(position_m / page_m) * page_m)
        self.T_submap_odom_start = self.T_submap_odom
        self._last_id += 1
        T_world_submap = self.T_world_odom @ invert_transform(self.T_submap_odom)
        center_m = transform_points(self.T_submap_odom, position_m)
        self.active = Submap(self._last_id, self.world_frame, T_world_submap, center_m)
        self.active.start_travel_m = travel_m
        self.by_id[self.active.id] = self.active
        self._changed_ids.add(self.active.id)
        self.current_run.append(self.active)
        return self.active, bool(active is not None and is_in_range)

    def move_odom_frame(self, T_world_odom: np.ndarray) -> None:
        """Change the pose of `odom` in the world, and leave every submap where it is."""
        assert self.active is not None
        self.T_world_odom = T_world_odom
        self.T_submap_odom = invert_transform(self.active.T_world_submap) @ T_world_odom

    def move_submap(self, submap: Submap, T_world_submap: np.ndarray) -> None:
        """Set the pose of `submap`, and record the change."""
        submap.T_world_submap = T_world_submap
        self._moved_ids.add(submap.id)
        self._changed_ids.add(submap.id)

    def remove_submap(self, submap_id: int) -> None:
        """Remove a submap that has no pages left."""
        del self.by_id[submap_id]
        self.current_run = [submap for submap in self.current_run if submap.id != submap_id]
        self._changed_ids.add(submap_id)

    def pop_moved_ids(self) -> set[int]:
        """Return and clear the ids of the submaps whose overlaps may have changed."""
        submap_ids, self._moved_ids = self._moved_ids, set()
        return submap_ids

    def pop_changed_ids(self) -> set[int]:
        """Return and clear the ids of the submaps that were created, moved or removed."""
        submap_ids, self._changed_ids = self._changed_ids, set()
        return submap_ids
