"""The completion stage: samples that pair a partial live map with the final map.

The samples are model-labelled. Geometry comes from the fused depth labels, and classes from a
segmenter's votes.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.ndimage import uniform_filter

from ...completion import InputBuilder, Observation
from ...completion.sample_file import Sample
from ...config import Config, DepthConfig, MapConfig
from ...geometry import Calibration, DepthFrame, Frame
from ...mapping import CellState, TsdfMap
from ...pipeline import Pipeline
from ...semantic_classes import EMPTY, IGNORED, NYU_NAMES, compute_floor_score
from ..dataset.directory import USABLE_MASK_FILE, LabelDirectory
from ..dataset.reader import COMPLETION_STAGE, LabelledKeyframe, read_labelled_keyframes
from ..teacher import Teacher
from .protocol import StageOutput
from .segmenters import BundleSegmenter, HubSegmenter

REVISION = 2  # increase it when the samples change
_LOOKAHEAD_KEYFRAME_COUNT = 40  # of the next segment, added to the target map
_SAMPLE_INTERVAL = 6  # fused keyframes
_MIN_VOTE_FRACTION = 0.5  # a voxel's class needs a majority
# The robot's settings that have no effect on a sample, or that the stage sets itself.
_IGNORED_MAP_SETTINGS = {"device", "floor_z_m", "grid_size_m", "memory_budget_bytes"}


@dataclass(frozen=True)
class CompletionStage:
    """Writes completion samples from the output of the depth stage."""

    teacher: Teacher  # its live depth gives the inputs the same noise as on the robot
    segmenter: BundleSegmenter | HubSegmenter
    depth_config: DepthConfig = field(default_factory=DepthConfig)
    map_config: MapConfig = field(default_factory=MapConfig)
    name = COMPLETION_STAGE

    def made_by(self) -> dict[str, Any]:
        """Return JSON that identifies the models and settings that determine the samples."""
        settings = {"depth": self.depth_config.model_dump(exclude_defaults=True)}
        settings["map"] = self._map_settings
        return {
            **{group: values for group, values in settings.items() if values},
            "revision": REVISION,
            "teacher": self.teacher.identity,
            "input_classes": self._input_segmenter.identity,
            "segmenter": self.segmenter.identity,
            "classes": [entry.name for entry in self.segmenter.classes],
        }

    def process_segment(
        self, directory: LabelDirectory, segment_id: str, advance: Callable[[float], None]
    ) -> StageOutput:
        """Return the segment's samples. There are none if no floor is found."""
        keyframes = read_labelled_keyframes(directory, segment_id)
        later_keyframes = [
            keyframe
            for name in directory.list_nearby_segments(segment_id)
            if name > segment_id
            for keyframe in read_labelled_keyframes(directory, name)[:_LOOKAHEAD_KEYFRAME_COUNT]
        ]
        target = (
            self._build_target_map(
                keyframes + later_keyframes, lambda fraction: advance(fraction / 2)
            )
            if keyframes
            else None
        )
        if target is None:
            return StageOutput({}, {"samples": 0})
        target_builder, floor_z_m = target
        classes, files = self.segmenter.classes, {}
        source = (
            "model-labelled: a map fused from depth labels, with classes voted by "
            + self.segmenter.identity["name"]
        )
        for keyframe, observation in self._iterate_live_inputs(
            keyframes, floor_z_m, lambda fraction: advance((1 + fraction) / 2)
        ):
            target_observation = target_builder.build_observation(keyframe.T_refined_cam)
            assert target_observation is not None
            labels = compute_voxel_labels(target_observation.cells, target_observation.inputs[1:])
            if ((labels != EMPTY) & (labels != IGNORED)).any():
                arrays = observation.inputs, observation.cells, target_observation.inputs[0], labels
                sample = Sample.from_float_arrays(observation.grid, classes, *arrays, source)
                # The name has a subdirectory with several cameras or after a clock jump.
                files[f"completion/{keyframe.name.replace('/', '_')}.npz"] = sample.to_bytes()
        return StageOutput(files, {"samples": len(files), "source": source})

    @property
    def _map_settings(self) -> dict[str, Any]:
        return self.map_config.model_dump(exclude=_IGNORED_MAP_SETTINGS, exclude_defaults=True)

    @property
    def _input_segmenter(self) -> BundleSegmenter:
        return BundleSegmenter(Teacher("starter", self.teacher.inference))

    def _build_target_map(
        self, keyframes: list[LabelledKeyframe], advance: Callable[[float], None]
    ) -> tuple[InputBuilder, float] | None:
        """Fuse all depth labels and class votes. Return them and the floor height, if any."""
        names = [entry.name for entry in self.segmenter.classes]
        floor_heights_m = [
            keyframe.refined_floor_z_m
            for keyframe in keyframes
            if keyframe.refined_floor_z_m is not None
        ]
        floor_z_m = float(np.median(floor_heights_m)) if floor_heights_m else None
        tsdf, frames = TsdfMap(**self._map_settings, floor_z_m=floor_z_m), []
        for index, keyframe in enumerate(keyframes):
            advance(index / len(keyframes))
            depth_m, weight, pose = keyframe.depth_m(), keyframe.weight(), keyframe.T_refined_cam
            camera = keyframe.camera.with_size(*depth_m.shape[::-1])
            logits = self.segmenter.compute_logits(keyframe.rgb(), keyframe.camera)
            score = compute_floor_score(logits, names)
            tsdf.integrate(depth_m, camera, pose, confidence=weight, floor_score=score)
            frames.append(DepthFrame(0, "", camera, pose, depth_m, weight, classes=logits))
        if tsdf.floor_z_m is None:
            return None
        input_builder = InputBuilder(tsdf, input_class_count=len(names))
        # Older votes decay, so in recording order only the last, grazing views would count.
        for index in np.random.default_rng(0).permutation(len(frames)).tolist():
            input_builder.add_votes(frames[index])
        return input_builder, tsdf.floor_z_m

    def _iterate_live_inputs(
        self, keyframes: list[LabelledKeyframe], floor_z_m: float, advance: Callable[[float], None]
    ) -> Iterator[tuple[LabelledKeyframe, Observation]]:
        """Run the live pipeline, and periodically yield the completion network's input."""
        config = Config(
            model=self.teacher.model,
            inference=self.teacher.inference,
            input={"mask": str(keyframes[0].image_path.with_name(USABLE_MASK_FILE))},
            depth=self.depth_config,
            map=self._map_settings | {"floor_z_m": floor_z_m},
        )
        pipeline, fused_count = Pipeline(config), 0
        assert pipeline.map is not None and pipeline.model is not None
        input_builder = InputBuilder(pipeline.map)
        has_classes = pipeline.model.manifest.classes == NYU_NAMES
        for index, keyframe in enumerate(keyframes):
            advance(index / len(keyframes))
            rgb, calibration = keyframe.rgb(), Calibration.from_pinhole(keyframe.camera)
            frame = Frame(keyframe.stamp_ns, "", calibration, keyframe.T_refined_cam, rgb)
            known_floor_z_m = None if keyframe.floor_z_m is None else floor_z_m
            step = pipeline.process(replace(frame, floor_z_m=known_floor_z_m))
            if not step.fused:
                continue
            depth = step.depth
            if not has_classes:
                depth = replace(
                    depth, classes=self._input_segmenter.compute_logits(rgb, keyframe.camera)
                )
            input_builder.add_votes(depth)
            if fused_count % _SAMPLE_INTERVAL == 0 and (
                observation := input_builder.build_observation(keyframe.T_refined_cam)
            ):
                yield keyframe, observation
            fused_count += 1


def compute_voxel_labels(cells: np.ndarray, votes: np.ndarray) -> np.ndarray:
    """Return `EMPTY` for free cells, and the local majority class for surface cells.

    Unobserved cells, and surface cells with no majority, are `IGNORED`.
    """
    is_surface = cells == CellState.SURFACE
    local_votes = (votes + 4 * uniform_filter(votes, (1, 3, 3, 3), mode="constant"))[:, is_surface]
    best_class = local_votes.argmax(axis=0)
    has_majority = (best_class != EMPTY) & (
        local_votes.max(axis=0) > np.maximum(_MIN_VOTE_FRACTION * local_votes.sum(axis=0), 1e-3)
    )
    labels = np.where(cells == CellState.FREE, EMPTY, IGNORED).astype(np.uint8)
    labels[is_surface] = np.where(has_majority, best_class, IGNORED)
    return labels
