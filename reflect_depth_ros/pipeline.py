"""The processing of each frame: depth estimation, fusion and completion."""

from collections import OrderedDict
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from .completion import Completer, Semantics
from .completion.layer_file import has_layer
from .compute.executor import MapExecutor, run_inline
from .compute.timing import time_stage
from .config import Config
from .config.live import update_config
from .depth import DepthEstimator, DepthSensor, DepthSource
from .depth.dynamic.masks import remove_dynamic_pixels
from .depth.unposed import UnposedDepthEstimator, UnposedDepthSensor
from .errors import InputError
from .geometry import DepthFrame, Frame
from .geometry.region import Region
from .image_io.files import read_mask
from .inference import load_model
from .mapping import TsdfMap
from .semantic_classes import compute_floor_score

MAX_CAMERA_COUNT = 16  # with state; bounds the memory if every frame has a new `frame_id`


@dataclass(frozen=True)
class FrameResult:
    """One frame's depth, and what the pipeline did with it."""

    depth: DepthFrame
    fused: bool  # whether `depth` was integrated into the map
    timings_ms: dict[str, float]  # by stage
    clock_offset_s: float = 0.0  # as estimated so far, and already applied to the depth's pose
    floor_z_m: float | None = None  # the frame's floor height in `odom`, where known


class Pipeline:
    """Estimates metric depth for each frame, fuses it into a map, and completes the map.

    `predict` loads the depth network, `fuse` creates the map, and `complete` adds semantic
    completion. For live input, `time_share` is the largest fraction of wall-clock time that
    completion may use. Only one thread at a time may use a pipeline.
    """

    def __init__(
        self,
        config: Config | None = None,
        predict: bool = True,
        fuse: bool = True,
        complete: bool = False,
        time_share: float | None = None,
    ) -> None:
        self.config = config = (config or Config()).model_copy(deep=True)
        self._time_share = time_share
        self._mask = read_mask(config.input.mask) if config.input.mask else None
        self.model = load_model(config.model, config.inference) if predict else None
        self.map = TsdfMap(**config.map.model_dump()) if fuse or complete else None
        self.completer: Completer | None = None
        if self.map is not None:
            self.map.warm_up()
            if complete:
                self.completer = Completer(config, self.map, self.model, time_share)
        # By (frame_id, has depth), least recently used first.
        self._sources: OrderedDict[tuple[str, bool], DepthSource] = OrderedDict()
        self._clock_jump_count = 0

    def process(self, frame: Frame) -> FrameResult:
        """Run `estimate_depth`, then `integrate_depth`."""
        return self.integrate_depth(self.estimate_depth(frame))

    def estimate_depth(self, frame: Frame) -> FrameResult:
        """Return the frame's metric depth without fusing it.

        The map receives the frame's pose, localisation and floor height, so `map.obstacles` is
        valid for this depth. Every camera loses its history when `frame.clock_jump_count` changes,
        and one camera does when its `stamp_ns` decreases.
        """
        if frame.clock_jump_count != self._clock_jump_count:
            self._clock_jump_count = frame.clock_jump_count
            self.forget_history()
        timings_ms: dict[str, float] = {}
        with time_stage(timings_ms, "depth"):
            source = self._get_source(frame)
            depth = source.estimate_depth(frame)
        clock_offset_s = 0.0
        if isinstance(source.estimator, DepthEstimator):
            timings_ms = {
                "network": source.network_ms,
                "anchoring": timings_ms["depth"] - source.network_ms,
            }
            clock_offset_s = source.estimator.clock_estimator.offset_s
        if self.map is not None:
            with time_stage(timings_ms, "fusion"):
                if frame.T_map_odom is not None:
                    self.map.localise(frame.T_map_odom)
                self.map.track(
                    depth.T_odom_cam,
                    depth.stamp_ns,
                    depth.frame_id,
                    frame.floor_z_m,
                    frame.T_body_cam,
                )
                depth = source.mark_moving_objects(frame, depth, self.map.find_free_points)
                self.map.update_dynamic_layer(depth)
        return FrameResult(depth, False, timings_ms, clock_offset_s, frame.floor_z_m)

    def integrate_depth(self, step: FrameResult, should_complete: bool = True) -> FrameResult:
        """Fuse and complete the latest result of `estimate_depth`.

        Depth with a `fault`, including one that the caller has set, is not fused. Neither is
        depth that is not `fresh`: it repeats an earlier measurement, or its pose is uncertain.
        Nor are the pixels of its `dynamic_mask`.
        """
        depth, timings_ms = step.depth, dict(step.timings_ms)
        if self.map is None or depth.fault is not None or not depth.fresh:
            return step
        depth = remove_dynamic_pixels(depth)
        logits, class_names = depth.classes, self.model.manifest.classes if self.model else ()
        completer = self.completer if should_complete and not self.map.is_frozen else None
        if completer:
            with time_stage(timings_ms, "completion"):
                schedule = completer.schedule_frame(depth)
                depth = completer.classify_frame(depth, schedule)
            if depth.classes is not None:
                logits, class_names = depth.classes, completer.input_classes
        with time_stage(timings_ms, "fusion"):
            self.map.integrate(
                depth.depth_m,
                depth.camera,
                depth.T_odom_cam,
                color=depth.rgb,
                confidence=depth.confidence,
                stamp_ns=depth.stamp_ns,
                source=depth.frame_id,
                floor_z_m=step.floor_z_m,
                floor_score=compute_floor_score(logits, class_names),
            )
        if completer:
            with time_stage(timings_ms, "completion"):
                completer.update_layer(depth, schedule)
        depth = replace(depth, depth_m=step.depth.depth_m)
        return replace(step, depth=depth, fused=not self.map.is_frozen, timings_ms=timings_ms)

    def semantics(self) -> Semantics:
        """Return the labelled voxels of the whole map, after any running prediction has ended."""
        if self.completer is None:
            raise InputError("semantics() needs a pipeline that was created with complete=True.")
        self.completer.finish_predictions()
        return self.completer.get_semantics()

    def save_map(
        self, path: str | Path, executor: MapExecutor = run_inline, defines_map: bool = True
    ) -> None:
        """Write the map and its semantic layer to one file, as `TsdfMap.save` does."""
        with (
            self.completer.freeze_layer(executor) if self.completer else nullcontext(()) as entries
        ):
            self._map.save(path, entries, executor, defines_map)

    def load_map(self, path: str | Path, executor: MapExecutor = run_inline) -> str | None:
        """Replace the map and its semantic layer. Return a notice if the layer was not loaded."""
        if not has_layer(Path(path)):
            self._map.restore(path, executor)
        elif self.completer is None:
            self._map.restore(path, executor)
            return "Its semantic voxels were not loaded, because completion is off."
        elif (layer := self.completer.read_layer(Path(path))) is None:
            self._map.restore(path, executor)
            return (
                "Its semantic voxels were not loaded, because completion.model has other classes "
                "or voxels."
            )
        else:
            self._map.restore(path, executor, partial(self.completer.install_layer, layer))
        return None

    def reset_map(self) -> None:
        """Clear the map and its semantic layer. The cameras keep their landmarks."""
        self._map.reset()

    def clear_region(self, region: Region, executor: MapExecutor = run_inline) -> None:
        """Make `region`, in the map's world frame, unknown in the map and its semantic layer."""
        if self.completer:
            executor(partial(self.completer.clear_region, region))
        self._map.clear_region(region, executor)

    def update_settings(self, changes: Mapping[str, Any]) -> None:
        """Change live settings, by dotted name: all of them, or none and raise `InputError`."""
        previous_share = self.config.completion.time_share
        update_config(self.config, changes)
        if self.map is not None:
            self.map.apply_settings(self.config.map)
        if self.completer:
            settings = self.config.completion
            if self._time_share == previous_share:  # otherwise the caller has overridden it
                self._time_share = settings.time_share
            self.completer.set_limits(settings.rate_hz, self._time_share)

    def forget_history(self) -> None:
        """Discard every camera's landmarks, tracks and faults. The map is unchanged."""
        self._sources.clear()

    @property
    def _map(self) -> TsdfMap:
        if self.map is None:
            raise InputError("This pipeline has no map. Create it with fuse=True.")
        return self.map

    def _get_source(self, frame: Frame) -> DepthSource:
        key = frame.frame_id, frame.depth_m is not None
        source = self._sources.get(key)
        if source is None or not source.can_accept_frame(frame):
            estimator = self._create_estimator(frame)
            source = self._sources[key] = DepthSource(estimator, self.config.map.settle_s)
        self._sources.move_to_end(key)
        if len(self._sources) > MAX_CAMERA_COUNT:
            self._sources.popitem(last=False)
        return source

    def _create_estimator(self, frame: Frame) -> DepthEstimator | DepthSensor:
        if frame.depth_m is not None:
            sensor_class = DepthSensor if self.config.input.has_poses else UnposedDepthSensor
            return sensor_class(frame.calibration, self._mask)
        if self.model is None or frame.rgb is None:
            raise InputError("A frame needs depth_m, or rgb and a pipeline with predict=True.")
        estimator_class = DepthEstimator if self.config.input.has_poses else UnposedDepthEstimator
        return estimator_class(self.model, frame.calibration, self._mask, self.config.depth)
