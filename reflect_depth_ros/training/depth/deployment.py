"""Errors of two models as they are deployed, with anchoring, on held-out segments."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np
from scipy import stats

from ...config import DepthConfig
from ...console import track_progress
from ...depth import DepthEstimator
from ...evaluation import DepthScorer
from ...geometry import Calibration, Frame
from ...inference import DepthModel
from ...labels import LabelledKeyframe, Track

REGIONS = {"all": "abs_rel", "floor": "floor_abs_rel", "obstacles": "obstacles_abs_rel"}
_WARM_UP_KEYFRAME_COUNT = 10  # before a segment, not scored: anchoring needs earlier views
_MAX_SEGMENT_COUNT = 10  # limits the time that a comparison takes
_MIN_BLOCK_COUNT = 4  # fewer segments are split into this many blocks, to estimate the noise
_CONFIDENCE = 0.95  # one-sided
_MIN_RELATIVE_CHANGE = 0.02  # a smaller change is of no use, however consistent it is


class HeldOutSegment(NamedTuple):
    """Consecutive held-out keyframes, and those just before them."""

    warm_up: list[LabelledKeyframe]
    scored: list[LabelledKeyframe]


@dataclass(frozen=True)
class RegionResult:
    """Both models' AbsRel in one region. The fields are keys of summary.json."""

    new_abs_rel: float
    old_abs_rel: float
    noise: float | None  # the smallest difference that counts; None with a single block

    @classmethod
    def from_blocks(cls, errors: np.ndarray) -> "RegionResult":
        """Summarise the (N, 2) errors of the new and the old model with a paired t-test."""
        new_abs_rel, old_abs_rel = errors.mean(axis=0).tolist()
        if len(errors) < 2:
            return cls(new_abs_rel, old_abs_rel, None)
        standard_error = np.diff(errors).std(ddof=1) / math.sqrt(len(errors))
        margin = float(stats.t.ppf(_CONFIDENCE, len(errors) - 1) * standard_error)
        return cls(new_abs_rel, old_abs_rel, max(margin, _MIN_RELATIVE_CHANGE * old_abs_rel))

    @property
    def is_better(self) -> bool:
        """Whether the new model's error is lower by more than the noise."""
        return self.noise is not None and self.old_abs_rel - self.new_abs_rel > self.noise

    @property
    def is_worse(self) -> bool:
        """Whether the new model's error is higher by more than the noise."""
        return self.noise is not None and self.new_abs_rel - self.old_abs_rel > self.noise


def find_held_out_segments(
    tracks: Sequence[Track], validation: Sequence[LabelledKeyframe]
) -> list[HeldOutSegment]:
    """Group `validation` by its position in `tracks`, and return evenly spaced groups."""
    held_out, segments = set(validation), []
    for track in tracks:
        for _, group in groupby(track.keyframes, lambda keyframe: keyframe.segment_id):
            earlier: list[LabelledKeyframe] = []
            for is_held_out, run in groupby(group, held_out.__contains__):
                keyframes = list(run)
                if is_held_out:
                    segments.append(HeldOutSegment(earlier[-_WARM_UP_KEYFRAME_COUNT:], keyframes))
                earlier += keyframes
    return segments[:: -(-len(segments) // _MAX_SEGMENT_COUNT)]


def compare_deployed_depth(
    new: DepthModel, old: DepthModel, segments: Sequence[HeldOutSegment], config: DepthConfig
) -> dict[str, RegionResult]:
    """Return the result of each of `REGIONS` that the labels cover."""
    blocks: list[np.ndarray] = []  # each (keyframe, model, region)
    for segment in track_progress(segments, "Comparing", len(segments)):
        errors = np.stack([list(_score_segment(m, segment, config)) for m in (new, old)], axis=1)
        block_count = min(-(-_MIN_BLOCK_COUNT // len(segments)), len(errors))
        blocks += np.array_split(errors, block_count)
    results = {}
    for index, region in enumerate(REGIONS):
        covered = (block[np.isfinite(block[:, 0, index]), :, index] for block in blocks)
        if means := [errors.mean(axis=0) for errors in covered if len(errors)]:
            results[region] = RegionResult.from_blocks(np.array(means))
    return results


def _score_segment(
    model: DepthModel, segment: HeldOutSegment, config: DepthConfig
) -> Iterator[list[float]]:
    """Yield each keyframe's AbsRel by region, NaN where it is absent. Withheld depth scores 1."""
    first = segment.scored[0]
    calibration = Calibration.from_pinhole(first.camera)
    estimator = DepthEstimator(model, calibration, first.read_usable_mask(), config)
    for index, keyframe in enumerate((*segment.warm_up, *segment.scored)):
        view = keyframe.stamp_ns, "camera", calibration, keyframe.T_odom_cam
        depth = estimator.estimate_depth(Frame(*view, keyframe.rgb(), floor_z_m=keyframe.floor_z_m))
        if index >= len(segment.warm_up):
            scorer, label_m = DepthScorer(0), keyframe.depth_m()
            heights_m = _compute_heights_m(keyframe, label_m)
            scorer.add_frame(keyframe.stamp_ns, depth.depth_m, label_m, heights_m)
            scores = scorer.compute_scores()
            yield [scores.get(name, math.nan) for name in REGIONS.values()]


def _compute_heights_m(keyframe: LabelledKeyframe, label_m: np.ndarray) -> np.ndarray | None:
    """Return each labelled pixel's height above the floor, or None if there is no known floor."""
    if keyframe.refined_floor_z_m is None:
        return None
    rays = keyframe.camera.with_size(label_m.shape[1], label_m.shape[0]).rays()
    up_cam, camera_z_m = keyframe.T_refined_cam[2, :3], keyframe.T_refined_cam[2, 3]
    return label_m * (rays @ up_cam) + camera_z_m - keyframe.refined_floor_z_m
