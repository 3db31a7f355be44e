"""Runs semantic scene completion on fused frames, and returns the labelled voxels."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import warp as wp

from ..compute.executor import MapExecutor, iterate_on_executor
from ..config import Config
from ..errors import InputError
from ..faults import Fault, FaultCode
from ..geometry import DepthFrame
from ..geometry.region import Region
from ..geometry.transforms import transform_points
from ..geometry.voxel_grid import VoxelGrid
from ..inference import DepthModel, load_completion_model, load_model, require_classes
from ..mapping import CellState, TsdfMap
from ..mapping.submaps.collection import Submap
from ..semantic_classes import compute_softmax
from . import layer_file
from .encoding import compute_visibility_masks
from .input_builder import InputBuilder, Observation
from .rate_limiter import RateLimiter
from .score_fusion import ScoreFusion
from .semantic_layer import SemanticLayer
from .semantic_voxels import Semantics, read_semantics

log = logging.getLogger(__name__)

NO_FLOOR = Fault(
    FaultCode.FLOOR_UNCONFIRMED,
    "Completion is paused: the floor height is unknown. Point the camera at the floor, or provide "
    "base_footprint in TF, input.camera_height_m or map.floor_z_m.",
)
NO_DEPTH = Fault(
    FaultCode.COMPLETION_NO_DEPTH, "Completion is paused: no usable depth frame has been received."
)
NOT_FINITE = Fault(
    FaultCode.NETWORK_OUTPUT_INVALID,
    "The output of completion.model contains NaN or infinity. Train or export the model again.",
)
_VOTE_RATE_HZ = 5.0  # maximum rate of segmentation and voting
_LIVE_RATE_HZ = 3.0  # default prediction rate in a node
_OFFLINE_RATE_HZ = 1.0  # default prediction rate on a recording


@dataclass(frozen=True)
class FrameSchedule:
    """The rate-limited jobs that run on one frame."""

    should_vote: bool  # add the frame's 2D classes to the layer, segmenting its image if needed
    should_predict: bool  # start the completion network


@dataclass(frozen=True)
class SavedLayer:
    """A layer read from a map file, whose tiles are not yet attached to submaps."""

    layer: SemanticLayer
    tiles: layer_file.SavedTiles


@dataclass(frozen=True)
class _Prediction:
    """The network's output for one observation, and the time that it took."""

    observation: Observation
    stamp_ns: int
    scores: np.ndarray  # (classes, X, Z, Y) probabilities
    in_frustum: np.ndarray
    started_s: float
    duration_s: float


class Completer:
    """Maintains the semantic layer of the map `tsdf`.

    For each frame, call `schedule_frame` and `classify_frame` before fusion, and `update_layer`
    after it. Unless a method says otherwise, call it on the map's thread. The network runs on a
    worker thread with a CPU back end, and on the calling thread with TensorRT.

    `time_share` is the maximum fraction of wall time for completion. With None, only frame stamps
    limit the rate, so the result is deterministic.
    """

    def __init__(
        self,
        config: Config,
        tsdf: TsdfMap,
        depth_model: DepthModel | None = None,
        time_share: float | None = None,
    ) -> None:
        settings, self._map, self._is_live = config.completion, tsdf, time_share is not None
        self.model = load_completion_model(
            settings.model, config.inference.model_copy(update={"threads": 1})
        )
        manifest = self.model.manifest
        self.fault: Fault | None = NO_DEPTH  # why completion is paused
        self.warning: Fault | None = None
        self.prediction_count = 0
        self.stamp_ns = 0  # of the frame of the latest fused prediction
        # That prediction's grid in `odom`, and the `CellState` of its voxels.
        self.predicted_grid: tuple[VoxelGrid, np.ndarray] | None = None
        self._default_rate_hz = _LIVE_RATE_HZ if self._is_live else _OFFLINE_RATE_HZ
        self.rate_limiter = RateLimiter(settings.rate_hz or self._default_rate_hz, time_share)
        self._vote_limiter = RateLimiter(_VOTE_RATE_HZ, time_share and time_share / 2)
        class_counts = len(manifest.input_classes), len(manifest.classes)
        self._input_builder = InputBuilder(
            tsdf, manifest.grid, *class_counts, settings.memory_budget_bytes
        )
        self._score_fusion = ScoreFusion()
        self._network_thread = ThreadPoolExecutor(1, thread_name_prefix="completion")
        self._pending: Future[_Prediction] | None = None
        # The latest frame, and the submap that it was fused into.
        self._latest: tuple[DepthFrame, Submap | None] | None = None
        self._has_unpredicted_frame = False  # no prediction has started on `_latest`
        self._is_frozen = False
        # The depth network's class output is already computed, so it replaces the default
        # segmenter.
        self._reuses_depth_classes = (
            depth_model is not None
            and depth_model.manifest.classes == self.input_classes
            and settings.segmenter in ("starter", config.model)
        )
        self._segmenter: DepthModel | None = None
        if depth_model and self._reuses_depth_classes:
            self._segmenter = depth_model
        elif settings.segmenter:
            self._segmenter = self._load_segmenter(config)
        for kernel_class in (InputBuilder, ScoreFusion):
            wp.load_module(sys.modules[kernel_class.__module__], "cpu")

    @property
    def input_classes(self) -> tuple[str, ...]:
        """The names of the 2D classes that the network takes."""
        return self.model.manifest.input_classes

    @property
    def memory_bytes(self) -> int:
        """The size of the layer's tiles that are in memory."""
        return self._input_builder.layer.store.memory_bytes

    def set_limits(self, rate_hz: float | None, time_share: float | None) -> None:
        """Replace `completion.rate_hz`, and the constructor's `time_share`."""
        self.rate_limiter.set_limits(rate_hz or self._default_rate_hz, time_share)
        self._vote_limiter.set_limits(_VOTE_RATE_HZ, time_share and time_share / 2)

    def clear_region(self, region: Region) -> None:
        """Erase the layer in `region`, after fusing the pending prediction, which may cover it."""
        self.collect_prediction()
        self._has_unpredicted_frame = False
        self._input_builder.layer.clear_region(self._map.submaps, region)

    def schedule_frame(self, depth: DepthFrame) -> FrameSchedule:
        """Decide which rate-limited jobs run on a frame. Call it once, before the frame is fused.

        Both jobs are scheduled before either runs. Otherwise, at a low frame rate, the time charged
        for the segmenter would block the network on every frame.
        """
        is_idle = not self._is_frozen and not (self._is_live and self._pending)
        return FrameSchedule(
            should_predict=is_idle
            and self.rate_limiter.try_acquire(depth.frame_id, depth.stamp_ns),
            should_vote=self._vote_limiter.try_acquire(depth.frame_id, depth.stamp_ns),
        )

    def classify_frame(self, depth: DepthFrame, schedule: FrameSchedule) -> DepthFrame:
        """Return `depth` with `classes` set to logits of `input_classes`, or to None."""
        if not self._reuses_depth_classes:
            depth = replace(depth, classes=None)
        needs_classes = schedule.should_vote and depth.classes is None
        if needs_classes and depth.rgb is not None and self._segmenter:
            with self._vote_limiter.measure_work(), self.rate_limiter.measure_work():
                segmentation = self._segmenter.predict_classes(depth.rgb, depth.camera)
            if segmentation.fault is None:
                return replace(depth, classes=segmentation.logits)
        return depth

    def update_layer(self, depth: DepthFrame, schedule: FrameSchedule) -> None:
        """Run the jobs in `schedule` on the result of `classify_frame`, after it is fused."""
        if self._is_frozen:
            return
        self._latest, self._has_unpredicted_frame = (depth, self._map.submaps.active), True
        self.collect_prediction(wait=schedule.should_predict)
        if schedule.should_vote:
            with self._vote_limiter.measure_work(), self.rate_limiter.measure_work():
                self._input_builder.add_votes(depth)
        if self._map.floor_z_m is None:
            self.fault = NO_FLOOR
        elif schedule.should_predict:
            self._start_prediction(depth)

    def collect_prediction(self, wait: bool = True) -> None:
        """Fuse the pending prediction, if any, into the layer.

        With `wait` false, it does so only if the prediction has finished and `time_share` is set.
        """
        pending = self._pending
        if pending is None or self._is_frozen or not (wait or (self._is_live and pending.done())):
            return
        self._pending = None
        result = pending.result()
        self.rate_limiter.charge_time(result.started_s, result.duration_s)
        with self.rate_limiter.measure_work():
            if not np.isfinite(result.scores[0]).all():  # softmax propagates NaN to all classes
                self.fault = NOT_FINITE
            elif result.observation.submap_floor is self._input_builder.submap_floor:
                self._score_fusion(
                    self._input_builder.layer, result.observation, result.scores, result.in_frustum
                )
                self.prediction_count, self.stamp_ns = self.prediction_count + 1, result.stamp_ns
                self.predicted_grid = result.observation.grid, result.observation.cells
                self.fault = NO_FLOOR if self._map.floor_z_m is None else None

    def finish_predictions(self) -> None:
        """Wait for the pending prediction. Without `time_share`, also predict the latest frame."""
        self.collect_prediction()
        if (
            self._has_unpredicted_frame
            and not self._is_live
            and (depth := self._get_latest_depth())
        ):
            self._start_prediction(depth)
            self.collect_prediction()

    def get_semantics(self, range_m: float | None = None) -> Semantics:
        """Return the occupied voxels of all placed submaps.

        With `range_m`, return only the tiles within that distance of the camera. Without a current
        frame, the distance is from the centre of the newest submap.
        """
        layer, submaps = self._input_builder.layer, self._map.submaps
        placed = {submap.id: submap for submap in submaps.list_placed()}
        if range_m is None or not placed:
            tiles = [tile for tile in layer.iter_tiles() if tile.submap_floor.submap.id in placed]
        elif (depth := self._get_latest_depth()) is None:  # no frame since a load or a reset
            newest = placed[max(placed)]
            tiles = layer.find_tiles_near(
                submaps, transform_points(newest.T_world_submap, newest.center_m), range_m
            )
        else:
            position_m = transform_points(submaps.T_world_odom, depth.T_odom_cam[:3, 3])
            tiles = layer.find_tiles_near(submaps, position_m, range_m)
        return read_semantics(layer, tiles, self._map, self.model.manifest.classes)

    @contextmanager
    def freeze_layer(self, executor: MapExecutor) -> Iterator[Iterator[tuple[str, bytes]]]:
        """Keep the layer constant, and yield its (name, content) entries for the map file.

        Any thread may call it. Frames that are fused meanwhile do not update the layer.
        """

        def finish_and_freeze() -> SemanticLayer:
            self.finish_predictions()
            self._is_frozen = True
            return self._input_builder.layer

        try:
            layer = executor(finish_and_freeze)
            yield iterate_on_executor(layer_file.iter_entries(layer, self.model.manifest), executor)
        finally:
            self._is_frozen = False

    def read_layer(self, path: Path) -> SavedLayer | None:
        """Read the layer of the map file `path` without installing it. Any thread may call it.

        Return None if its classes or voxel grid differ from the model's.
        """
        layer = self._input_builder.create_layer()
        tiles = layer_file.read_tiles(path, layer, self.model.manifest)
        return None if tiles is None else SavedLayer(layer, tiles)

    def install_layer(self, saved: SavedLayer) -> None:
        """Replace the layer with `saved`, right after the map of the same file is restored."""
        layer_file.attach_tiles(saved.layer, saved.tiles, self._map.submaps)
        self._input_builder.install_layer(saved.layer)

    def _get_latest_depth(self) -> DepthFrame | None:
        """Return the latest frame, or None if its submap is no longer the active one."""
        depth, submap = self._latest or (None, None)
        return depth if submap is self._map.submaps.active else None

    def _load_segmenter(self, config: Config) -> DepthModel | None:
        """Load `completion.segmenter`. If `starter` fails to load, warn and return None."""
        try:
            model = load_model(config.completion.segmenter, config.inference)
        except InputError as error:
            if config.completion.segmenter != "starter":
                raise
            # A robot with a depth camera must map even if `starter` was never downloaded.
            self.warning = Fault(
                FaultCode.COMPLETION_NO_CLASSES,
                f"Completion uses geometry only, because the segmenter did not load. {error}",
            )
            log.warning("%s", self.warning)
            return None
        require_classes(model.manifest, "completion.segmenter", self.input_classes)
        return model

    def _start_prediction(self, depth: DepthFrame) -> None:
        self._has_unpredicted_frame = False
        with self.rate_limiter.measure_work():
            observation = self._input_builder.build_observation(depth.T_odom_cam)
        if observation is None:
            return
        predict = partial(self._predict_scores, observation, depth)
        if self.model.backend.name.startswith("cpu"):
            self._pending = self._network_thread.submit(predict, time.thread_time)
        else:  # TensorRT shares the map's CUDA stream
            self._pending = Future()
            self._pending.set_result(predict(time.perf_counter))

    def _predict_scores(
        self, observation: Observation, depth: DepthFrame, clock_s: Callable[[], float]
    ) -> _Prediction:
        """Run the network, and mark the space that `depth` shows to be free in `observation`.

        `clock_s` measures the cost: on the CPU thread time, which excludes waiting for a core.
        """
        started_s, clock_start_s = time.perf_counter(), clock_s()
        scores = compute_softmax(self.model.predict_logits(observation.inputs))
        in_frustum, is_free = compute_visibility_masks(
            observation.submap_grid,
            replace(depth, T_odom_cam=observation.T_submap_odom @ depth.T_odom_cam),
            self._map.config.carve_confidence,
        )
        # The map stores free space in coarse cells, which omit the border of the frustum.
        observation.cells[is_free & (observation.cells == CellState.UNKNOWN.value)] = CellState.FREE
        return _Prediction(
            observation, depth.stamp_ns, scores, in_frustum, started_s, clock_s() - clock_start_s
        )
