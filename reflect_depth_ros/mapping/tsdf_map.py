"""`TsdfMap`, the public interface for fusing, querying, saving and loading a map."""

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import warp as wp
from pydantic import ValidationError

from ..compute.executor import MapExecutor, run_inline
from ..config import MapConfig
from ..config.map import MAX_RANGE_VOXELS
from ..errors import InputError
from ..faults import Fault
from ..geometry import Camera, DepthFrame
from ..geometry.camera import validate_image
from ..geometry.mesh import Mesh, concatenate_meshes
from ..geometry.orientation import check_floor_below_camera
from ..geometry.region import Region
from ..geometry.transforms import invert_transform, transform_points, validate_pose
from ..storage.spill_database import SpillDatabase
from . import map_file
from .integration.frustum import compute_max_ray_length
from .mapper import Mapper
from .meshing.extraction import extract_mesh
from .meshing.marching_cubes import MarchingCubes
from .meshing.mesh_updates import MeshChanges, MeshUpdateQueue
from .queries.cell_states import CellState, measure_cells
from .queries.distance_field import DistanceField
from .queries.dynamic_layer import DynamicLayer
from .queries.obstacles import Obstacles, fill_too_close, find_obstacles
from .queries.occupancy_grid import GridBuilder, GridRequest, OccupancyGrid
from .queries.raycast import RaycastResult, raycast_submaps
from .queries.whole_grid import build_whole_grid
from .region_clearing import clear_page, find_region_pages
from .submaps.collection import Submap, SubmapCollection
from .voxels.page_store import PageStore

_HOST_KERNEL_MODULES = (
    "integration.frustum",
    "integration.depth_tiles",
    "integration.block_allocation",
    "ground.evidence",
    "queries.obstacles",
)
_DEVICE_KERNEL_MODULES = (
    "voxels.block_pool",
    "integration.tsdf_integrator",
    "meshing.marching_cubes",
    "queries.raycast_kernels",
    "submaps.overlap_kernels",
    "queries.occupancy_grid",
    "queries.distance_field",
    "queries.cell_states",
)


@dataclass(frozen=True)
class MapStats:
    """Counters and memory use of a `TsdfMap`."""

    frames: int  # that were fused
    submaps: int
    unplaced_submaps: int  # in the mesh and saved files, but in no other query
    odometry_resets: int
    cleared_regions: int
    blocks: int  # of 512 voxels, in memory or on disk
    memory_bytes: int
    budget_bytes: int
    disk_bytes: int
    warning: Fault | None  # why the map lacks surface or free space


class TsdfMap:
    """A sparse, coloured truncated signed distance field (Curless and Levoy, 1996).

    `settings` are the fields of `MapConfig`. Depth is fused in `odom`. Queries and results are in
    the world frame, which is `map` while `localised` and otherwise `odom`.

    While `is_frozen` is true, depth is not fused and the localiser moves no submap.

    One thread owns a map. Results are copies, which any thread may keep. Another thread may call
    the methods that take an `executor`, one at a time, while fusion continues.
    """

    def __init__(self, **settings: Any) -> None:
        try:
            self.config = MapConfig(**settings)
        except ValidationError as error:
            problems = (" ".join([*map(str, e["loc"]), e["msg"]]) for e in error.errors())
            raise InputError(f"Invalid map settings: {'; '.join(problems)}") from None
        self._store = PageStore(self.config)
        self._marching_cubes = MarchingCubes(self._store)
        self._mesh_updates = MeshUpdateQueue(self._marching_cubes, self.config.voxel_size_m)
        self._grid_builder = GridBuilder(self._store, self.config)
        self._mapper = Mapper(self.config, self._store)
        self._generation = self.cleared_region_count = 0
        self.is_frozen = False
        self._dynamic_layer = DynamicLayer(self.config)

    @property
    def generation(self) -> int:
        """The number of times that `reset` or `restore` has replaced the contents."""
        return self._generation

    @property
    def localised(self) -> bool:
        """Whether the world frame is `map`, and not `odom`."""
        return self._mapper.submaps.localised

    @property
    def T_world_odom(self) -> np.ndarray:
        """The transform from `odom` to the world frame."""
        return self._mapper.submaps.T_world_odom.copy()

    @property
    def submaps(self) -> SubmapCollection:
        """The submaps of the current `generation`, for a layer that moves with the map."""
        return self._mapper.submaps

    @property
    def floor_z_m(self) -> float | None:
        """The floor's height in `odom`, or None while it is unknown."""
        return self._mapper.floor.z_m

    @property
    def floor_confirmed(self) -> bool:
        """Whether `floor_z_m` is known not to be a furniture top. Until then no cell is free."""
        return self._mapper.is_floor_confirmed

    def integrate(
        self,
        depth_m: np.ndarray,
        camera: Camera,
        T_odom_cam: np.ndarray,
        color: np.ndarray | None = None,
        confidence: np.ndarray | None = None,
        stamp_ns: int | None = None,
        source: str = "",
        floor_z_m: float | None = None,
        floor_score: np.ndarray | None = None,
    ) -> None:
        """Fuse (H, W) depth along the optical axis. 0, NaN and infinity mean unknown.

        `color` is (H, W, 3) uint8 RGB, and `confidence` (H, W) from 0 to 1. `stamp_ns` sets the
        rate of space carving and enables the detection of odometry jumps; without it, frames count
        as 0.1 s apart. Each camera needs its own `source`. `floor_z_m`, the floor's height in
        `odom`, replaces the estimate from depth. `floor_score`, a segmenter's probability of floor
        at any resolution, distinguishes the floor from a table top.
        """
        depth_m, confidence = _validate_depth(depth_m, confidence, camera)
        color = None if color is None else validate_image("color", color, camera, np.uint8, 3)
        T_odom_cam = validate_pose("T_odom_cam", T_odom_cam)
        _check_floor_height(floor_z_m)
        if self.is_frozen:
            self._mapper.observe_frame(
                depth_m, confidence, camera, T_odom_cam, stamp_ns, source, floor_z_m, floor_score
            )
            return
        self._mapper.integrate_frame(
            depth_m, color, confidence, camera, T_odom_cam, stamp_ns, source, floor_z_m, floor_score
        )

    def track(
        self,
        T_odom_cam: np.ndarray,
        stamp_ns: int,
        source: str = "",
        floor_z_m: float | None = None,
        T_body_cam: np.ndarray | None = None,
    ) -> None:
        """Update the camera pose, and the floor height in `odom` if known, without fusing depth.

        Call it for each frame that is not fused, so that odometry resets are detected, and before
        `obstacles`. `integrate` may follow with the same pose and `stamp_ns`. With `T_body_cam`,
        the camera's mounting on a ground robot, the driven path becomes free.
        """
        _check_floor_height(floor_z_m)
        T_odom_cam = validate_pose("T_odom_cam", T_odom_cam)
        T_body_cam = None if T_body_cam is None else validate_pose("T_body_cam", T_body_cam)
        mapper = self._mapper
        if mapper.track_pose(T_odom_cam, stamp_ns, source, floor_z_m):
            given_z_m = mapper.floor.z_m if mapper.floor.is_given else None
            mapper.footprint.update_pose(T_odom_cam, T_body_cam, given_z_m)
            if not self.is_frozen:
                mapper.mark_driven_path()

    def localise(self, T_map_odom: np.ndarray) -> None:
        """Apply the localiser's transform. Call it before `integrate`, with that frame's value."""
        relocalizer = self._mapper.relocalizer
        if self.is_frozen and relocalizer.has_map_transform:
            self.submaps.start_run()  # a correction moves only the submaps of the current run
        relocalizer.update_transform(validate_pose("T_map_odom", T_map_odom))

    def restart_odometry(self) -> None:
        """Declare that poses from now on are unrelated to earlier ones."""
        self._mapper.restart_odometry()

    def continue_run(self) -> None:
        """After `restore`, declare that poses are in the `odom` that the file was saved in."""
        self._mapper.continue_run()

    def mesh(self, executor: MapExecutor = run_inline) -> Mesh:
        """Return the mesh of all submaps. An unplaced submap is drawn at its last known pose."""

        def list_submap_pages() -> list[tuple[list[int], np.ndarray]]:
            submaps = self._resolve_submaps().by_id.values()
            return [(list(self._store.submap_keys[s.id]), s.T_world_submap) for s in submaps]

        voxel_size_m = self.config.voxel_size_m
        meshes = [
            extract_mesh(self._marching_cubes, keys, T_world_submap, voxel_size_m, executor)
            for keys, T_world_submap in executor(list_submap_pages)
        ]
        return concatenate_meshes(meshes)

    def save_mesh(self, path: str | Path, executor: MapExecutor = run_inline) -> None:
        """Write the mesh to `path` atomically, in the format that its suffix names."""
        self.mesh(executor).save(path)

    def mesh_changes(self, max_triangles: int | None = None) -> MeshChanges:
        """Return the chunks of `mesh` that have changed or moved since the last call, oldest first.

        Chunks beyond `max_triangles` stay queued for a later call. The first is always returned.
        """
        return self._mesh_updates.collect_changes(self._resolve_submaps(), max_triangles)

    def resend_mesh(self, chunk_ids: Collection[int] | None = None) -> None:
        """Queue the chunks with `chunk_ids`, or all chunks, for `mesh_changes` again."""
        if chunk_ids is None:
            self._mesh_updates.queue_all_chunks()
        else:
            self._mesh_updates.queue_chunks(chunk_ids)

    def raycast(
        self, camera: Camera, T_world_cam: np.ndarray, max_depth_m: float | None = None
    ) -> RaycastResult:
        """Render depth, normals and colour. `max_depth_m` defaults to the map's own setting."""
        voxel_size_m = self.config.voxel_size_m
        T_world_cam = validate_pose("T_world_cam", T_world_cam)
        max_depth_m = self.config.max_depth_m if max_depth_m is None else max_depth_m
        if not 0 < max_depth_m <= MAX_RANGE_VOXELS * voxel_size_m:
            raise InputError(
                f"max_depth_m={max_depth_m} must be positive and at most "
                f"{MAX_RANGE_VOXELS * voxel_size_m:g} ({MAX_RANGE_VOXELS} voxels)."
            )
        range_m = max_depth_m * compute_max_ray_length(camera)
        submaps = self._resolve_submaps().find_nearby(T_world_cam[:3, 3], range_m)
        return raycast_submaps(self._store, submaps, camera, T_world_cam, voxel_size_m, max_depth_m)

    def distance_field(
        self, center_m: np.ndarray, size_m: float, max_distance_m: float = 2.0
    ) -> DistanceField:
        """Return the Euclidean distance field of a cube of side `size_m` around `center_m`."""
        center_m, voxel_size_m = np.asarray(center_m, np.float64), self.config.voxel_size_m
        submaps = self._resolve_submaps()
        return DistanceField(
            self._marching_cubes, submaps, voxel_size_m, center_m, size_m, max_distance_m
        )

    def occupancy_grid(
        self, whole_map: bool = False, executor: MapExecutor = run_inline
    ) -> OccupancyGrid | None:
        """Return the occupancy grid of the robot's storey, or None while the floor is unknown.

        It covers `grid_size_m` around the robot, or with `whole_map` all placed submaps.
        `executor` applies to `whole_map`.
        """
        if whole_map:
            create_request = partial(self._create_grid_request, math.inf)
            return build_whole_grid(self._store, self.config, create_request, executor)
        request = self._create_grid_request()
        grid = self._grid_builder.build_grid(request) if request else None
        if grid is not None:
            self._dynamic_layer.mark_cells(grid, self.T_world_odom)
        return grid

    def update_dynamic_layer(self, depth: DepthFrame) -> None:
        """Show the frame's `dynamic_mask` in `occupancy_grid` briefly. Call it for every frame."""
        mask = None if depth.fault else depth.dynamic_mask
        self._dynamic_layer.add_frame(
            depth.depth_m, depth.camera, depth.T_odom_cam, mask, depth.stamp_ns, self.floor_z_m
        )

    def find_free_points(self, points_odom_m: np.ndarray) -> np.ndarray:
        """Return which of (N, 3) points are in free space. None is, without an active submap."""
        if (active := self.submaps.active) is None:
            return np.zeros(len(points_odom_m), bool)
        T_submap_odom = invert_transform(active.T_world_submap) @ self.T_world_odom
        points_m = transform_points(T_submap_odom, points_odom_m)
        return self.measure_cells(active.id, points_m, self.config.voxel_size_m) == CellState.FREE

    def prepare_grid(self, max_pages: int) -> bool:
        """Precompute up to `max_pages` pages for `occupancy_grid`. Return whether all are done."""
        request = self._create_grid_request()
        return self._grid_builder.prepare_patches(request, max_pages) if request else True

    def obstacles(
        self,
        depth_m: np.ndarray,
        camera: Camera,
        T_odom_cam: np.ndarray,
        confidence: np.ndarray | None = None,
        too_close: np.ndarray | None = None,
    ) -> Obstacles:
        """Classify a frame's points by height above the floor, and update the stored drop-offs.

        `too_close` is (H, W) bool: pixels below the sensor's minimum range. They go to `unsure_m`.
        """
        depth_m, confidence = _validate_depth(depth_m, confidence, camera)
        if too_close is not None:
            too_close = validate_image("too_close", too_close, camera, bool)
            depth_m, confidence = fill_too_close(depth_m, confidence, too_close)
        T_odom_cam, floor_z_m = validate_pose("T_odom_cam", T_odom_cam), self.floor_z_m
        if check_floor_below_camera(T_odom_cam, floor_z_m):
            floor_z_m = None  # the height band would discard every obstacle
        ground = None
        if floor_z_m is not None:
            self._mapper.recall_drop_offs(T_odom_cam[:3, 3])
            ground = self._mapper.find_ground(depth_m, confidence, camera, T_odom_cam, np.eye(3))
        return find_obstacles(
            self.config,
            depth_m,
            confidence,
            camera,
            T_odom_cam,
            floor_z_m,
            ground,
            self.floor_confirmed,
            self._mapper.drop_offs,
        )

    def measure_cells(self, submap_id: int, centers_m: np.ndarray, side_m: float) -> np.ndarray:
        """Return a `CellState` for each cube of `side_m` at (N, 3) `centers_m` in a submap."""
        return measure_cells(self._store, self.submaps, submap_id, centers_m, side_m, self.config)

    def stats(self) -> MapStats:
        """Return the map's counters, memory use and current warning."""
        mapper, store, submaps = self._mapper, self._store, self._mapper.submaps
        return MapStats(
            frames=mapper.frame_count,
            submaps=len(submaps.by_id),
            unplaced_submaps=len(submaps.by_id) - len(submaps.list_placed()),
            odometry_resets=mapper.odometry_reset_count,
            cleared_regions=self.cleared_region_count,
            blocks=store.block_count,
            memory_bytes=store.memory_bytes,
            budget_bytes=store.budget_bytes,
            disk_bytes=store.disk_bytes,
            warning=mapper.warning,
        )

    def save(
        self,
        path: str | Path,
        layers: Iterable[tuple[str, bytes]] = (),
        executor: MapExecutor = run_inline,
        defines_map: bool = True,
    ) -> None:
        """Write the map to `path` atomically, with the (name, content) entries of other `layers`.

        With `defines_map`, a map that was never localised has its last `odom` saved as `map`.
        """
        executor(self._resolve_submaps)
        map_file.save_map(
            Path(path), self.config, self._store, self._mapper, layers, executor, defines_map
        )

    @classmethod
    def load(cls, path: str | Path, **settings: Any) -> "TsdfMap":
        """Return a new map with a file's contents. `settings` override those in the file."""
        tsdf = cls(**{**map_file.read_manifest(Path(path)).get_settings(), **settings})
        tsdf.restore(path)
        return tsdf

    def restore(
        self,
        path: str | Path,
        executor: MapExecutor = run_inline,
        on_replaced: Callable[[], None] = lambda: None,
    ) -> None:
        """Replace the contents with a file's, or change nothing if it is damaged.

        The world is then the file's `map` frame. To add to it, call `localise` first, or continue
        in the `odom` that it was built in. `on_replaced` runs in the same `executor` job as the
        replacement, so that other layers change together with the map.
        """
        contents = map_file.load_map(Path(path), self.config, self._store.max_pages)

        def replace_contents() -> None:
            drop_offs = self._mapper.drop_offs  # they are in `odom`, which a file does not change
            self._replace_contents(contents)
            self._mapper.drop_offs = drop_offs
            on_replaced()

        executor(replace_contents)

    def reset(self) -> None:
        """Remove all submaps and state, and keep the settings."""
        self._replace_contents(map_file.MapContents((), SpillDatabase(), {}, None))

    def clear_region(self, region: Region, executor: MapExecutor = run_inline) -> None:
        """Make `region`, in the world frame, unknown: no surface, free space or drop-off."""
        store, voxel_size_m = self._store, self.config.voxel_size_m

        def list_pages() -> list[tuple[Submap, int]]:
            return [
                (submap, key)
                for submap in self._resolve_submaps().list_placed()
                for key in find_region_pages(store, submap, region, voxel_size_m)
            ]

        def finish_clearing() -> None:
            region_odom = region.apply_transform(invert_transform(self.T_world_odom))
            self._mapper.drop_offs.clear_region(region_odom)
            for submap in self.submaps.list_placed():
                self._mapper.ground.clear_region(submap, region)
            self.cleared_region_count += 1

        for submap, key in executor(list_pages):
            executor(partial(clear_page, store, key, submap.T_world_submap, region, voxel_size_m))
        executor(finish_clearing)

    def apply_settings(self, config: MapConfig) -> None:
        """Adopt `config`, which may differ from the map's own only in `config.live` settings."""
        if config != self.config:
            vars(self.config).update(vars(config))  # in place: the map's parts share this object
            self._mapper.apply_settings()
            self._grid_builder.patches.clear()

    def warm_up(self) -> None:
        """Compile and load every kernel now, so that none delays a frame on its first use."""
        for name in _HOST_KERNEL_MODULES:
            wp.load_module(import_module(f".{name}", __package__), "cpu")
        for name in _DEVICE_KERNEL_MODULES:
            wp.load_module(import_module(f".{name}", __package__), self._store.device)

    def _resolve_submaps(self) -> SubmapCollection:
        """Return the submaps, after resolving all pending overlaps."""
        self._mapper.overlap_resolver.resolve_overlaps(self._mapper.submaps)
        return self._mapper.submaps

    def _create_grid_request(self, size_m: float | None = None) -> GridRequest | None:
        """Return the grid's submaps, centre and floor height, or None if no floor is known."""
        submaps = self._resolve_submaps()
        latest = next((s for s in submaps.list_placed()[::-1] if s.floor_z_m is not None), None)
        if latest is None:
            return None
        floor_m = transform_points(
            latest.T_world_submap, np.array([*latest.center_m[:2], latest.floor_z_m])
        )
        center_m = floor_m
        if submaps.active is not None or self._mapper.relocalizer.has_map_transform:
            center_m = transform_points(submaps.T_world_odom, self._mapper.odometry.position_m)
        nearby = submaps.find_nearby(center_m, (size_m or self.config.grid_size_m) / math.sqrt(2))
        return GridRequest(
            nearby, center_m, float(floor_m[2]), latest.floor_confirmed, self._mapper.ground
        )

    def _replace_contents(self, contents: map_file.MapContents) -> None:
        self._store.replace_pages(contents.spill, contents.block_counts)
        self._mesh_updates.remove_all_chunks()
        self._grid_builder.patches.clear()
        travel_m = self._mapper.odometry.travel_m
        self._mapper = Mapper(self.config, self._store, contents.submaps, contents.ground_tiles)
        self._mapper.relocalizer.on_map_loaded(contents.resume_position_m, travel_m)
        self._generation += 1


def _validate_depth(
    depth_m: np.ndarray, confidence: np.ndarray | None, camera: Camera
) -> tuple[np.ndarray, np.ndarray | None]:
    if confidence is not None:
        confidence = validate_image("confidence", confidence, camera, np.float32)
    return validate_image("depth_m", depth_m, camera, np.float32), confidence


def _check_floor_height(floor_z_m: float | None) -> None:
    if floor_z_m is not None and not math.isfinite(floor_z_m):
        raise InputError(
            f"floor_z_m is {floor_z_m}. Pass a finite height, or None if it is unknown."
        )
