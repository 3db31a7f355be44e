"""Integrate one frame: relocalisation, floor estimation, block allocation and TSDF fusion."""

import math
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np

from ..config import MapConfig
from ..faults import Fault, FaultCode
from ..geometry import Camera
from ..geometry.odometry_monitor import OdometryMonitor
from ..geometry.orientation import check_floor_below_camera
from ..geometry.transforms import invert_transform, transform_points
from .floor.confirmation import FLOOR_UNCONFIRMED
from .floor.estimator import FloorEstimator
from .floor.world_tilt import WORLD_NOT_UPRIGHT
from .ground.footprint import Footprint
from .ground.layer import SAME_STOREY_M, GroundLayer
from .ground.surface import GroundSurface, find_ground_surface
from .ground.tiles import GroundTiles
from .integration.block_allocation import BlockAllocator
from .integration.depth_tiles import NEAREST_PLANE, TiledDepth
from .integration.frustum import compute_max_ray_length
from .integration.tsdf_integrator import TsdfIntegrator
from .queries.drop_offs import DropOffMemory
from .relocalization.scene_change import SCENE_CHANGED, SceneChangeDetector
from .relocalization.state_machine import LocalizationState, Relocalizer
from .relocalization.view_mismatch import compute_view_mismatch
from .submaps.collection import Submap, SubmapCollection
from .submaps.overlap_resolver import OverlapResolver
from .voxels.layout import PAGE
from .voxels.page_store import PageStore

_FLOOR_UPDATE_THRESHOLD_M = 0.015  # each change of a submap's floor height rebuilds its grid
_MAX_FLOOR_REVISION_M = 0.1  # after a larger change of the estimate, ground evidence is invalid
_RECALL_STEP_M, _RECALL_RADIUS_M = 1.0, 3.5  # of the search for the drop-offs of a loaded map
_GROUND_PERIOD_S = 0.08  # so that a 30 Hz camera updates the ground layer with every third frame
_MAX_PATH_STEP_M = 0.5  # between poses; over a longer step the path may not be straight
_MAX_INTERVAL_S = 0.5  # limits the weight decay, and so the space carving, of a single frame
_OVERLAP_PAGES_PER_FRAME = 4  # bounds the latency that overlap resolution adds to a frame
_SCENE_WARNING_S = 60.0  # of fused frames, for which a scene change is reported
_CACHED_CAMERA_COUNT = 16  # distinct intrinsics whose tile buffers are kept
_UNKNOWN_FLOOR_Z_VOXELS = -1e9  # below every voxel, so that none counts as under the floor


class Mapper:
    """Fuses frames into `store`. A reset or a load replaces it, with all the state that it has."""

    def __init__(
        self,
        config: MapConfig,
        store: PageStore,
        saved: tuple[Submap, ...] = (),
        ground_tiles: GroundTiles | None = None,
    ) -> None:
        self._config, self._store = config, store
        self.submaps = SubmapCollection(config, saved)
        self.odometry = OdometryMonitor(config.max_speed_m_s)
        self.relocalizer = Relocalizer(config, self.submaps, self.odometry)
        self.floor = FloorEstimator(config.floor_z_m)
        self.drop_offs = DropOffMemory(config)
        self.ground = GroundLayer(config, self.submaps, ground_tiles or GroundTiles())
        self.footprint = Footprint()
        # The travel up to which copied pages may have voxels that the ground layer lacks.
        self._projection_end_m = -math.inf
        self._height_band_m = config.height_band_m
        self._since_ground_s: dict[str, float] = {}  # by source
        self._is_loaded = bool(saved)
        self._recall_state, self._recall_position_m = (-1, 0), np.zeros(3)
        self._ground_z_m: float | None = None  # the floor of the active submap's first evidence
        self._scene_detectors: defaultdict[str, SceneChangeDetector]  # by source
        self._scene_detectors = defaultdict(partial(SceneChangeDetector, config))
        self._scene_warning_s = 0.0
        self.overlap_resolver = OverlapResolver(store, config.voxel_size_m)
        self.frame_count = 0
        self.odometry_reset_count = 0
        self._surface_fault: Fault | None = None  # why the last frame added no surface
        self._floor_fault: Fault | None = None  # set while a given floor is above the camera
        self._visible_keys: list[int] = []  # of the pages that the last frame was fused into
        self._since_fusion_s: dict[str, float] = {}  # by source
        self._allocator, self._integrator = BlockAllocator(store), TsdfIntegrator(store)
        self._get_tiled_depth = lru_cache(maxsize=_CACHED_CAMERA_COUNT)(partial(TiledDepth, config))

    @property
    def is_floor_confirmed(self) -> bool:
        """Whether the floor is confirmed, and a given height is below the camera."""
        return self.floor.is_confirmed and self._floor_fault is None

    @property
    def warning(self) -> Fault | None:
        """The most serious reason why the map lacks surface or free space, if any."""
        if fault := self._floor_fault or self._surface_fault:
            return fault
        if self._scene_warning_s > 0:
            return SCENE_CHANGED
        if self.frame_count and not self.floor.is_confirmed:
            is_tilted = self.floor.confirmation.world_tilt.is_tilted
            return WORLD_NOT_UPRIGHT if is_tilted else FLOOR_UNCONFIRMED
        return None

    def apply_settings(self) -> None:
        """Discard the buffers that depend on the config, after it has changed."""
        self._get_tiled_depth.cache_clear()
        if self._config.height_band_m != self._height_band_m:  # the bins were for the old band
            self._height_band_m = self._config.height_band_m
            self._projection_end_m = self.odometry.travel_m + 2 * self._config.max_depth_m
            for submap in self.submaps.by_id.values():
                self.ground.remove_submap(submap.id)
                submap.needs_projection = True

    def continue_run(self) -> None:
        """Continue the last run of a loaded file, without verifying that `odom` is the same."""
        self._restore_floor(self.relocalizer.on_run_continued())

    def restart_odometry(self) -> None:
        """Treat later poses as unrelated to earlier ones."""
        self.odometry.clear_poses()
        self.relocalizer.on_odometry_reset()
        self.drop_offs.clear_points()
        self._record_odometry_reset()

    def track_pose(
        self,
        T_odom_cam: np.ndarray,
        stamp_ns: int | None,
        source: str,
        floor_z_m: float | None,
        measure_mismatch: Callable[[], float | None] | None = None,
    ) -> bool:
        """Update the pose and the given floor height. Return False if they predate a reset."""
        if self.odometry.is_stale(source, stamp_ns):
            return False
        step = self.odometry.update_pose(source, stamp_ns, T_odom_cam)
        self._since_fusion_s[source] = self._since_fusion_s.get(source, 0.0) + step.interval_s
        if self.relocalizer.update_pose(step, T_odom_cam, measure_mismatch):
            if step.has_jumped and step.is_replay:
                self.drop_offs.clear_points()
            elif step.T_odom_before is not None:
                self.drop_offs.apply_odometry_jump(step.T_odom_before, T_odom_cam)
            self._record_odometry_reset()
        if stamp_ns is not None:
            self._restore_floor(self.relocalizer.check_replay(T_odom_cam, stamp_ns))
        if floor_z_m is not None and self._config.floor_z_m is None:
            self.floor.set_height(floor_z_m)
        given_z_m = self.floor.z_m if self.floor.is_given else None
        self._floor_fault = check_floor_below_camera(T_odom_cam, given_z_m)
        return True

    def mark_driven_path(self) -> None:
        """Make the cells free that the footprint has covered since the last call."""
        submap, config = self.submaps.active, self._config
        if submap is None or submap.floor_z_m is None or not config.robot_radius_m:
            return
        segment_m = self.footprint.pop_segment(config.voxel_size_m, _MAX_PATH_STEP_M)
        if segment_m is not None and self.is_floor_confirmed:
            ends_m = transform_points(self.submaps.T_submap_odom, segment_m)[:, :2]
            self.ground.mark_driven(submap, *ends_m)

    def recall_drop_offs(self, position_m: np.ndarray) -> None:
        """Copy the drop-offs of a loaded map into `drop_offs`, as the robot comes near them."""
        submaps, previous_m = self.submaps, self._recall_position_m
        is_unplaced = self.relocalizer.state is LocalizationState.MAP_LOADED
        if not self._is_loaded or is_unplaced or self.floor.z_m is None:
            return
        center_m = transform_points(submaps.T_world_odom, np.append(position_m[:2], self.floor.z_m))
        state = submaps.world_frame, len(submaps.current_run)
        if state != self._recall_state or math.dist(previous_m, center_m) > _RECALL_STEP_M:
            self._recall_state, self._recall_position_m = state, center_m
            points_m = self.ground.find_drop_off_edges(center_m, _RECALL_RADIUS_M)
            points_m = transform_points(invert_transform(submaps.T_world_odom), points_m)
            self.drop_offs.add_points(points_m, position_m)

    def find_ground(
        self,
        depth_m: np.ndarray,
        confidence: np.ndarray | None,
        camera: Camera,
        T_odom_cam: np.ndarray,
        R_target_odom: np.ndarray,
    ) -> GroundSurface:
        """Return a frame's ground along the axes of a target frame. The floor must be known."""
        assert self.floor.z_m is not None
        support = self.footprint.get_support(T_odom_cam, self.floor.z_m)
        support_m, normal = (R_target_odom @ vector for vector in support)
        R_target_cam = R_target_odom @ T_odom_cam[:3, :3]
        return find_ground_surface(
            self._config, depth_m, confidence, camera, R_target_cam, support_m, normal
        )

    def integrate_frame(
        self,
        depth_m: np.ndarray,
        color: np.ndarray | None,
        confidence: np.ndarray | None,
        camera: Camera,
        T_odom_cam: np.ndarray,
        stamp_ns: int | None,
        source: str,
        floor_z_m: float | None,
        floor_score: np.ndarray | None,
    ) -> None:
        """Track the pose and fuse the depth. The arguments are those of `TsdfMap.integrate`."""
        measure_mismatch = partial(self._measure_active_mismatch, depth_m, camera, T_odom_cam)
        if not self.track_pose(T_odom_cam, stamp_ns, source, floor_z_m, measure_mismatch):
            return
        self.relocalizer.on_depth_frame()
        if not self._verify_odometry(depth_m, camera, T_odom_cam):
            return
        since_fusion_s = self._since_fusion_s.pop(source)
        interval_s = min(since_fusion_s, _MAX_INTERVAL_S)
        self._scene_warning_s -= interval_s
        if self.floor.z_m is not None and self._scene_detectors[source].detect_change(
            depth_m, confidence, camera, T_odom_cam, self.floor.z_m, since_fusion_s
        ):
            self.relocalizer.on_scene_change()
            self._scene_detectors.clear()
            self._scene_warning_s = _SCENE_WARNING_S
        submap = self._ensure_active_submap(T_odom_cam[:3, 3])
        frame = self._get_tiled_depth(camera)
        T_submap_cam = self.submaps.T_submap_odom @ T_odom_cam
        farthest_m = frame.load_frame(depth_m, confidence, T_submap_cam[:3, :3], interval_s)
        self.frame_count += 1
        self._surface_fault = _check_depth_range(self._config, frame, farthest_m)
        if farthest_m != 0:
            T_floor_cam = T_submap_cam.copy()  # the axes of `frame`, and the heights of `odom`
            T_floor_cam[2, 3] = T_odom_cam[2, 3]
            self.floor.add_frame(frame, source, T_floor_cam, interval_s, floor_score)
            self._fuse_depth(submap, frame, color, camera, T_submap_cam[:3, 3], farthest_m)
            since_ground_s = self._since_ground_s.pop(source, _GROUND_PERIOD_S) + interval_s
            if 0 < since_ground_s < _GROUND_PERIOD_S:
                self._since_ground_s[source] = since_ground_s
            elif self._prepare_ground_layer(submap):
                self._since_ground_s[source] = 0.0
                R_submap_odom = self.submaps.T_submap_odom[:3, :3]
                ground = self.find_ground(depth_m, confidence, camera, T_odom_cam, R_submap_odom)
                range_m = min(farthest_m + self._config.truncation_m, self._config.max_depth_m)
                self.ground.integrate_frame(submap, frame, camera, T_submap_cam, ground, range_m)
                self.mark_driven_path()

    def observe_frame(
        self,
        depth_m: np.ndarray,
        confidence: np.ndarray | None,
        camera: Camera,
        T_odom_cam: np.ndarray,
        stamp_ns: int | None,
        source: str,
        floor_z_m: float | None,
        floor_score: np.ndarray | None,
    ) -> None:
        """Use a frame for relocalisation and the floor's height, and change no voxel."""
        if not self.track_pose(T_odom_cam, stamp_ns, source, floor_z_m):
            return
        self.relocalizer.on_depth_frame()
        self._verify_odometry(depth_m, camera, T_odom_cam)
        interval_s = min(self._since_fusion_s.pop(source), _MAX_INTERVAL_S)
        frame = self._get_tiled_depth(camera)
        if frame.load_frame(depth_m, confidence, T_odom_cam[:3, :3], interval_s) != 0:
            self.floor.add_frame(frame, source, T_odom_cam, interval_s, floor_score)

    def _fuse_depth(
        self,
        submap: Submap,
        frame: TiledDepth,
        color: np.ndarray | None,
        camera: Camera,
        position_m: np.ndarray,
        farthest_m: float,
    ) -> None:
        """Fuse `frame`, taken at `position_m` in `submap`, whose largest depth is `farthest_m`."""
        config, submaps = self._config, self.submaps
        camera_position_m = position_m.tolist()
        range_m = min(farthest_m, config.max_depth_m) + config.truncation_m
        pages = frame.frustum.find_visible_pages(camera_position_m, range_m)
        self._apply_floor_height(submap, frame)
        plan = self._allocator.allocate_blocks(submap.id, frame, pages)
        self._integrator.integrate_frame(frame, color, plan)

        # A page extends up to its diagonal beyond the ray that allocated it.
        extent_m = (config.max_depth_m + config.truncation_m) * compute_max_ray_length(camera)
        extent_m += PAGE * config.voxel_size_m * math.sqrt(3)
        from_center_m = math.dist(camera_position_m, submap.center_m.tolist())
        submap.radius_m = max(submap.radius_m, from_center_m + extent_m)
        self._visible_keys = plan.keys[plan.rows != 0].tolist()
        if len(submaps.by_id) > 1:
            self.overlap_resolver.mark_fused(self._visible_keys)
            self.overlap_resolver.resolve_overlaps(submaps, _OVERLAP_PAGES_PER_FRAME)

    def _prepare_ground_layer(self, submap: Submap) -> bool:
        """Discard ground evidence of another floor. Return whether the frame may add to it."""
        z_m, first_z_m = submap.floor_z_m, self._ground_z_m
        max_change_m = SAME_STOREY_M if self.floor.is_given else _MAX_FLOOR_REVISION_M
        if first_z_m is not None and (z_m is None or abs(z_m - first_z_m) > max_change_m):
            self.ground.remove_submap(submap.id)
            self._ground_z_m, submap.needs_projection = None, True
        if not submap.floor_confirmed:
            submap.needs_projection = True
            self._projection_end_m = self.odometry.travel_m + 2 * self._config.max_depth_m
        elif self._ground_z_m is None:
            self._ground_z_m = z_m
        return submap.floor_confirmed

    def _measure_active_mismatch(
        self, depth_m: np.ndarray, camera: Camera, T_odom_cam: np.ndarray
    ) -> float | None:
        active = [self.submaps.active] if self.submaps.active else []
        T_world_cam = self.submaps.T_world_odom @ T_odom_cam
        return compute_view_mismatch(
            self._store, self._config, active, depth_m, camera, T_world_cam
        )

    def _verify_odometry(self, depth_m: np.ndarray, camera: Camera, T_odom_cam: np.ndarray) -> bool:
        """Compare a frame with the relocaliser's candidates. Return whether to fuse it."""
        relocalizer = self.relocalizer
        if relocalizer.state is not LocalizationState.VERIFYING_ODOMETRY:
            return True
        mismatch_fraction = compute_view_mismatch(
            self._store, self._config, relocalizer.candidates, depth_m, camera, T_odom_cam
        )
        if mismatch_fraction is None:
            return True
        self._restore_floor(relocalizer.on_view_compared(mismatch_fraction))
        return not relocalizer.is_holding_frames

    def _restore_floor(self, merged: Submap | None) -> None:
        """Take an unknown floor height from the newest submap of a run that was just merged."""
        if merged is not None and merged.floor_z_m is not None and self.floor.z_m is None:
            self.floor.z_m = merged.floor_z_m + float(merged.T_world_submap[2, 3])
            if merged.floor_confirmed:
                self.floor.confirmation.accept_height(self.floor.z_m)

    def _record_odometry_reset(self) -> None:
        self.odometry_reset_count += 1
        self.footprint = Footprint()
        self.floor = FloorEstimator(self._config.floor_z_m)
        self._scene_detectors.clear()

    def _ensure_active_submap(self, position_m: np.ndarray) -> Submap:
        # With no localiser no correction will come, and a single submap has no seams.
        previous = self.submaps.active
        submap, shares_lattice = self.submaps.ensure_active(
            position_m, self.odometry.travel_m, limit_length=self.relocalizer.has_map_transform
        )
        if shares_lattice:
            # The new submap starts with the visible pages, so their running averages continue.
            self._store.copy_pages(self._visible_keys, submap.id)
            self._visible_keys = []
            has_old_pages = previous is not None and previous.needs_projection and self._is_loaded
            submap.needs_projection = (
                has_old_pages or self.odometry.travel_m < self._projection_end_m
            )
            self.ground.continue_in_submap(submap)
        if submap is not previous:
            self._ground_z_m = (
                previous.floor_z_m
                if previous and shares_lattice and previous.floor_confirmed
                else None
            )
        return submap

    def _apply_floor_height(self, submap: Submap, frame: TiledDepth) -> None:
        """Pass the floor height to `submap`, and to the integration kernels through `frame`."""
        submap.floor_confirmed = self.is_floor_confirmed
        if self.floor.z_m is None:
            frame.parameters.floor_z, submap.floor_z_m = _UNKNOWN_FLOOR_Z_VOXELS, None
            return
        z_m = self.submaps.to_submap_height(self.floor.z_m, self.odometry.position_m)
        if submap.floor_z_m is None or abs(z_m - submap.floor_z_m) > _FLOOR_UPDATE_THRESHOLD_M:
            submap.floor_z_m = z_m
        frustum_z_voxels = frame.frustum.min_page[2] * PAGE
        frame.parameters.floor_z = z_m / self._config.voxel_size_m - frustum_z_voxels


def _check_depth_range(config: MapConfig, frame: TiledDepth, farthest_m: float) -> Fault | None:
    """Return why `frame`, whose largest usable depth is `farthest_m`, adds no surface, or None."""
    if farthest_m == 0:
        return Fault(
            FaultCode.MAP_NO_SURFACE,
            "No pixel of the last frame has a valid depth and a confidence of at least "
            f"map.min_confidence ({config.min_confidence:g}).",
        )
    if farthest_m > config.max_depth_m and frame.tiles[NEAREST_PLANE].min() > config.max_depth_m:
        return Fault(
            FaultCode.MAP_NO_SURFACE,
            f"Every depth in the last frame exceeds map.max_depth_m ({config.max_depth_m:g}). "
            "Increase it, or check that depth is in metres.",
        )
    return None
