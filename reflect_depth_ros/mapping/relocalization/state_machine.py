"""The relocalisation state machine, which decides the coordinate frame and pose of each submap.

docs/map.md has the state diagram. Each `on_*` method is one row of the event table there.
"""

import math
from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from ...config import MapConfig
from ...geometry.odometry_monitor import OdometryMonitor, OdometryStep
from ...geometry.transforms import invert_transform, transform_points
from ..submaps.collection import MAP_FRAME, Submap, SubmapCollection, compute_displacement_m
from .drift_distribution import (
    compute_drift_weights,
    find_drift_start_m,
    interpolate_correction,
    is_tracking_correction,
)
from .replay_detector import ReplayDetector

_MATCH_FRACTION = 1 / 3  # a view with a smaller mismatch fraction matches the submaps
_CONFLICT_FRACTION = 2 / 3  # a view with a larger one was taken at another location
_HELD_FRAME_COUNT = 5  # mismatching frames that are not fused: the first anchored depth is poor
_MAX_MISMATCH_SCORE = 50  # mismatching minus matching frames, at which candidates are rejected
_ORIGIN_RADIUS_M = 1.0  # odometry this close to its origin may have just restarted
_STATIONARY_RADIUS_M = 0.05  # a camera this close to its saved position has not moved
_MIN_KIDNAP_M = 0.5  # only a larger correction is checked against depth, which costs a ray cast
_MAX_TRACKING_INTERVAL_M = 1.5  # of travel; after more, the latest depth has drifted too
_STALE_TOLERANCE_M = 1e-3  # so that an unchanged transform is stale after a jump of unknown size


class LocalizationState(Enum):
    """How the current `odom` frame is related to the stored submaps."""

    ODOMETRY_ONLY = auto()  # no localiser has related `odom` to `map`; the world is `odom`
    MAP_LOADED = auto()  # the world is a file's `map`, and the robot's pose in it is unknown
    VERIFYING_ODOMETRY = auto()  # earlier submaps may be in this `odom`; depth is compared
    LOCALIZED = auto()  # `map`->`odom` is known; the world is `map`
    CORRECTION_PENDING = auto()  # localised, but the next frame may roll back the last correction
    LOST = auto()  # odometry was reset, and the localiser's transform predates the reset


class _Rollback(NamedTuple):
    """The poses before the pending corrections."""

    T_map_odom: np.ndarray
    submap_poses: dict[int, np.ndarray]  # `T_world_submap` by id, of the submaps that moved


class _StaleTransform(NamedTuple):
    """The localiser's last transform before an odometry reset."""

    T_map_odom: np.ndarray
    min_change_m: float  # by which a later transform must differ from it to account for the reset


class Relocalizer:
    """Moves submaps between coordinate frames in response to corrections, resets and replays.

    `update_transform`, `update_pose` and `check_replay` classify their input, and call the `on_*`
    method of the resulting event. A method that can merge earlier submaps into the current `odom`
    returns the newest of them if it does, and otherwise None.
    """

    candidates: list[Submap]  # of an earlier run that may be in the current `odom`
    _rollback: _Rollback | None  # in CORRECTION_PENDING
    _stale_transform: _StaleTransform | None  # in LOST
    _saved_position_m: np.ndarray | None  # from a load until the first depth

    def __init__(
        self, config: MapConfig, submaps: SubmapCollection, odometry: OdometryMonitor
    ) -> None:
        self._config, self._submaps, self._odometry = config, submaps, odometry
        self._replay_detector = ReplayDetector()
        self._is_restart_possible = True
        self._reset_state(LocalizationState.ODOMETRY_ONLY)

    @property
    def has_map_transform(self) -> bool:
        """Whether a localiser has related the current `odom` to `map`."""
        return self.state in (LocalizationState.LOCALIZED, LocalizationState.CORRECTION_PENDING)

    @property
    def is_holding_frames(self) -> bool:
        """Whether a mismatching frame is left unfused, so that it does not start a new submap."""
        return (
            self.state is LocalizationState.VERIFYING_ODOMETRY
            and self._submaps.active is None
            and self._mismatch_score < _HELD_FRAME_COUNT
        )

    @property
    def resume_position_m(self) -> np.ndarray | None:
        """The camera position that a file needs to resume in this `odom`; None while localised."""
        saved_position_m = self._saved_position_m
        if self._submaps.active is None and (saved_position_m is not None or not self.candidates):
            return saved_position_m
        return None if self._submaps.localised else self._odometry.position_m

    def update_transform(self, T_map_odom: np.ndarray) -> None:
        """Apply the localiser's transform, unless it is unchanged or predates an odometry reset."""
        if not self.has_map_transform:
            if not self._is_transform_stale(T_map_odom):
                self.on_first_transform(T_map_odom)
            return
        submaps, odometry = self._submaps, self._odometry
        if np.array_equal(T_map_odom, submaps.T_world_odom):
            return
        is_recent = odometry.travel_m - self._last_correction_travel_m < _MAX_TRACKING_INTERVAL_M
        if is_recent and is_tracking_correction(
            submaps, T_map_odom, odometry.position_m, odometry.travel_m
        ):
            self.on_tracking_correction(T_map_odom)
            return
        correction_m = compute_displacement_m(submaps.T_world_odom, T_map_odom, odometry.position_m)
        drift_start_m = find_drift_start_m(
            submaps.current_run, correction_m, odometry.travel_m, self._last_correction_travel_m
        )
        if drift_start_m is None:
            self.on_large_correction(T_map_odom)
        else:
            self.on_drift_correction(T_map_odom, drift_start_m)

    def update_pose(
        self,
        step: OdometryStep,
        T_odom_cam: np.ndarray,
        measure_mismatch: Callable[[], float | None] | None = None,
    ) -> bool:
        """Process one camera pose. Return whether the odometry was discontinuous before it.

        `measure_mismatch` compares the frame's depth with the active submap, and is None for a
        pose without depth.
        """
        T_odom_before = step.T_odom_before
        if T_odom_before is None:  # this camera's first pose
            if self._saved_position_m is not None:
                self.on_first_pose_after_load(T_odom_cam[:3, 3])
            if self.state is LocalizationState.CORRECTION_PENDING:
                self.on_correction_confirmed()
            return False
        if self.state is LocalizationState.CORRECTION_PENDING:
            is_jump = self._detect_compensated_jump(T_odom_before, T_odom_cam, measure_mismatch)
            if is_jump:
                self.on_compensated_jump()
                return True
            if is_jump is not None:
                self.on_correction_confirmed()
        if step.has_jumped and step.is_replay:
            self.on_clock_reset()
        elif step.has_jumped:
            self.on_odometry_reset(compute_displacement_m(T_odom_before, T_odom_cam, np.zeros(3)))
        return step.has_jumped

    def check_replay(self, T_odom_cam: np.ndarray, stamp_ns: int) -> Submap | None:
        """Record a stamped pose, and merge the earlier run that it repeats, if there is one."""
        if self._submaps.localised:
            return None
        earlier_frame = self._replay_detector.add_pose(
            self._submaps.world_frame, stamp_ns, T_odom_cam
        )
        return None if earlier_frame is None else self.on_replay_detected(earlier_frame)

    def on_first_transform(self, T_map_odom: np.ndarray) -> None:
        """Move all submaps of the current run into `map` as one rigid body."""
        self._apply_correction(T_map_odom, [1.0] * len(self._submaps.current_run))
        self.state, self.candidates, self._stale_transform = LocalizationState.LOCALIZED, [], None

    def on_tracking_correction(self, T_map_odom: np.ndarray) -> None:
        """Apply a small correction to later depth only: earlier depth had correct poses."""
        self._submaps.move_odom_frame(T_map_odom)
        self._last_correction_travel_m = self._odometry.travel_m

    def on_drift_correction(self, T_map_odom: np.ndarray, drift_start_m: float) -> None:
        """Distribute a correction over the submaps that began after `drift_start_m` of travel."""
        weights = compute_drift_weights(self._submaps.current_run, drift_start_m)
        self._apply_pending_correction(T_map_odom, weights)

    def on_large_correction(self, T_map_odom: np.ndarray) -> None:
        """Move only the newest submap: a relocalisation says nothing about earlier poses."""
        self._apply_pending_correction(T_map_odom, [1.0])

    def on_correction_confirmed(self) -> None:
        """Keep the pending corrections."""
        self.state, self._rollback = LocalizationState.LOCALIZED, None

    def on_compensated_jump(self) -> None:
        """Roll back the pending corrections, which compensated for a discontinuity in odometry.

        The submaps were correct before it. Later depth goes into a new submap.
        """
        assert self._rollback is not None
        submaps = self._submaps
        for submap_id, T_world_submap in self._rollback.submap_poses.items():
            if submap_id in submaps.by_id:
                submaps.move_submap(submaps.by_id[submap_id], T_world_submap)
        submaps.start_run()
        self._reset_state(LocalizationState.LOCALIZED)

    def on_odometry_reset(self, jump_m: float = 0.0) -> None:
        """Start a new `odom` frame, after a pose jump of `jump_m` (0 if the size is unknown)."""
        if self._submaps.localised:
            self._reset_state(LocalizationState.LOST)
            self._stale_transform = _StaleTransform(self._submaps.T_world_odom, jump_m / 2)
        else:
            self._reset_state(LocalizationState.ODOMETRY_ONLY)
        self._submaps.start_odom_frame()

    def on_clock_reset(self) -> None:
        """Start a new `odom` frame that may equal the last: stamps and poses went back together."""
        candidates = [] if self.has_map_transform else self._submaps.current_run or self.candidates
        self._reset_state(LocalizationState.ODOMETRY_ONLY)
        self._submaps.start_odom_frame()
        if candidates:
            self.state, self.candidates = LocalizationState.VERIFYING_ODOMETRY, candidates

    def on_map_loaded(self, saved_position_m: np.ndarray | None, travel_m: float) -> None:
        """Make a file's `map` frame the world. Call it once, before any other event.

        `saved_position_m` is the file's `resume_position_m`, and `travel_m` the distance that the
        robot covered with the previous map: odometry that has travelled has not just restarted.
        """
        self._saved_position_m = saved_position_m
        self._is_restart_possible = travel_m < _ORIGIN_RADIUS_M
        if saved := list(self._submaps.by_id.values()):
            self.state, self._submaps.world_frame = LocalizationState.MAP_LOADED, MAP_FRAME
            if saved_position_m is not None:
                self.candidates = [submap for submap in saved if submap.frame == saved[-1].frame]

    def on_first_pose_after_load(self, position_m: np.ndarray) -> None:
        """Start to verify the `odom` of a file saved with no localiser, unless it has restarted."""
        assert self._saved_position_m is not None
        if self._is_restart_possible and _has_restarted(self._saved_position_m, position_m):
            self._drop_candidates()
        self._leave_loaded_map()

    def on_depth_frame(self) -> None:
        """Prepare to fuse depth. After a load with no localiser, it is fused in `odom`."""
        self._saved_position_m = None
        self._leave_loaded_map()

    def on_view_compared(self, mismatch_fraction: float) -> Submap | None:
        """Count a frame's vote on `candidates`. Merge them once most frames have matched."""
        self._mismatch_score += -1 if mismatch_fraction < _MATCH_FRACTION else 1
        if self._mismatch_score < 0:
            return self._merge_run(self.candidates)
        if self._mismatch_score >= _MAX_MISMATCH_SCORE:
            self._drop_candidates()
        return None

    def on_run_continued(self) -> Submap | None:
        """Merge a loaded file's last run unverified: the caller declares `odom` unchanged."""
        if self._saved_position_m is None or not self.candidates:
            return None
        self._odometry.position_m, self._saved_position_m = self._saved_position_m, None
        self._leave_loaded_map()
        return self._merge_run(self.candidates)

    def on_replay_detected(self, earlier_frame: int) -> Submap | None:
        """Merge the submaps of `earlier_frame`, whose stamped poses the current run repeats."""
        submaps = self._submaps
        if run := [submap for submap in submaps.by_id.values() if submap.frame == earlier_frame]:
            return self._merge_run(run)
        # That run fused nothing, but a later replay may still repeat its poses.
        self._replay_detector.merge_frames(earlier_frame, submaps.world_frame)
        return None

    def on_scene_change(self) -> None:
        """Remove all submaps from the world permanently. A localised robot stays localised."""
        if self.has_map_transform:
            self._submaps.detach_placed()
            self._reset_state(LocalizationState.LOCALIZED)
        else:
            self._submaps.start_odom_frame()
            self._reset_state(LocalizationState.ODOMETRY_ONLY)

    def _reset_state(self, state: LocalizationState) -> None:
        """Enter `state` at the start of a run, with no data from the previous run."""
        self.state = state
        self.candidates = []
        self._mismatch_score = 0  # mismatching minus matching frames, in VERIFYING_ODOMETRY
        self._rollback = self._stale_transform = self._saved_position_m = None
        self._last_correction_travel_m = 0.0

    def _leave_loaded_map(self) -> None:
        if self.state is LocalizationState.MAP_LOADED:
            self._submaps.use_odom_as_world()
            self.state = (
                LocalizationState.VERIFYING_ODOMETRY
                if self.candidates
                else LocalizationState.ODOMETRY_ONLY
            )

    def _drop_candidates(self) -> None:
        self.candidates = []
        if self.state is LocalizationState.VERIFYING_ODOMETRY:
            self.state = LocalizationState.ODOMETRY_ONLY

    def _merge_run(self, run: list[Submap]) -> Submap:
        self._replay_detector.merge_frames(run[-1].frame, self._submaps.world_frame)
        self._submaps.merge_earlier_run(run)
        self._drop_candidates()
        return run[-1]

    def _apply_pending_correction(self, T_map_odom: np.ndarray, weights: list[float]) -> None:
        self._rollback = self._rollback or _Rollback(self._submaps.T_world_odom, {})
        for submap in self._submaps.current_run[-len(weights) :]:
            self._rollback.submap_poses.setdefault(submap.id, submap.T_world_submap)
        self._apply_correction(T_map_odom, weights)
        self.state = LocalizationState.CORRECTION_PENDING

    def _apply_correction(self, T_map_odom: np.ndarray, weights: list[float]) -> None:
        """Move the submaps of the current run, newest first, by `weights` of the correction."""
        submaps = self._submaps
        T_map_world = T_map_odom @ invert_transform(submaps.T_world_odom)
        pivot_m = transform_points(submaps.T_world_odom, self._odometry.position_m)
        for submap, weight in zip(reversed(submaps.current_run), weights, strict=False):
            T_weighted = interpolate_correction(T_map_world, pivot_m, weight)
            submap.frame = MAP_FRAME
            submaps.move_submap(submap, T_weighted @ submap.T_world_submap)
        submaps.world_frame, submaps.T_world_odom = MAP_FRAME, T_map_odom
        self._last_correction_travel_m = self._odometry.travel_m

    def _is_transform_stale(self, T_map_odom: np.ndarray) -> bool:
        if (stale := self._stale_transform) is None:
            return False
        change_m = compute_displacement_m(stale.T_map_odom, T_map_odom, self._odometry.position_m)
        return change_m <= stale.min_change_m + _STALE_TOLERANCE_M

    def _detect_compensated_jump(
        self,
        T_odom_before: np.ndarray,
        T_odom_cam: np.ndarray,
        measure_mismatch: Callable[[], float | None] | None,
    ) -> bool | None:
        """Return whether the pending correction cancels a step in `odom` or follows a kidnapping.

        Return None if only a frame with depth can decide.
        """
        assert self._rollback is not None
        T_map_odom_before, T_map_odom = self._rollback.T_map_odom, self._submaps.T_world_odom
        odom_step_m = compute_displacement_m(T_odom_before, T_odom_cam, np.zeros(3))
        map_step_m = compute_displacement_m(
            T_map_odom_before @ T_odom_before, T_map_odom @ T_odom_cam, np.zeros(3)
        )
        if odom_step_m > max(2 * map_step_m, map_step_m + self._config.truncation_m):
            return True
        if (
            compute_displacement_m(T_map_odom_before, T_map_odom, T_odom_cam[:3, 3])
            <= _MIN_KIDNAP_M
        ):
            return False
        if measure_mismatch is None:
            return None
        mismatch_fraction = measure_mismatch()
        return mismatch_fraction is not None and mismatch_fraction > _CONFLICT_FRACTION


def _has_restarted(saved_position_m: np.ndarray, position_m: np.ndarray) -> bool:
    """Return whether odometry is back at its origin. Depth cannot tell similar corridors apart."""
    from_origin_m = math.hypot(*position_m[:2])
    from_saved_m = math.dist(saved_position_m[:2], position_m[:2])
    has_moved = from_saved_m > max(_STATIONARY_RADIUS_M, from_origin_m / 2)
    return from_origin_m < _ORIGIN_RADIUS_M and has_moved
