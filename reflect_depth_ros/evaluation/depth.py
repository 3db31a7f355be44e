"""Depth metrics (Eigen et al. 2014), extended so that omitting difficult pixels cannot help."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import cv2
import numpy as np

WARM_UP_S = 2.0  # not scored at the start of a recording, while anchoring finds the metric scale
MIN_OBSTACLE_HEIGHT_M = 0.1  # a pixel within this distance of the floor's plane is floor


def compute_depth_metrics(
    depth_m: np.ndarray | None, true_m: np.ndarray, median_scale: bool = False
) -> dict[str, float]:
    """Score one image over all pixels with ground truth. Return {} if there are none.

    A pixel without a prediction has an error of 1 in `abs_rel` and fails every `delta_` threshold.
    The other scores cover the pixels that have both depths, whose fraction is `coverage`.
    `median_scale` first scales the prediction to the median of `true_m`.
    """
    has_truth = _is_known(true_m)
    if not (pixel_count := int(has_truth.sum())):
        return {}
    predicted_m = np.zeros_like(true_m) if depth_m is None else _resize_depth(depth_m, true_m.shape)
    has_both = has_truth & (predicted_m > 0)
    estimate, truth = predicted_m[has_both].astype(np.float64), true_m[has_both].astype(np.float64)
    if median_scale and len(estimate):
        estimate *= np.median(truth) / np.median(estimate)
    ratio = np.maximum(estimate / truth, truth / estimate)
    scores = {
        "abs_rel": (np.sum(np.abs(estimate - truth) / truth) + pixel_count - len(estimate))
        / pixel_count,
        "coverage": len(estimate) / pixel_count,
        **{f"delta_{i}": np.sum(ratio < 1.25**i) / pixel_count for i in (1, 2, 3)},
    }
    if len(estimate):
        scores["sq_rel"] = np.mean((estimate - truth) ** 2 / truth)
        scores["rmse_m"] = np.sqrt(np.mean((estimate - truth) ** 2))
        scores["rmse_log"] = np.sqrt(np.mean(np.log(ratio) ** 2))
    return {name: float(score) for name, score in scores.items()}


def iterate_region_metrics(
    depth_m: np.ndarray, true_m: np.ndarray, regions: Mapping[str, np.ndarray]
) -> Iterator[tuple[str, float, dict[str, float]]]:
    """Yield each region's name, its fraction of the pixels with ground truth, and its scores."""
    predicted_m, has_truth = _resize_depth(depth_m, true_m.shape), _is_known(true_m)
    for name, mask in regions.items():
        if (region_mask := mask & has_truth).any():
            fraction = np.count_nonzero(region_mask) / np.count_nonzero(has_truth)
            yield (
                name,
                float(fraction),
                compute_depth_metrics(predicted_m[region_mask], true_m[region_mask]),
            )


class DepthScorer:
    """Averages per-image scores over a recording, excluding its first `warm_up_s` seconds."""

    def __init__(self, warm_up_s: float = WARM_UP_S, median_scale: bool = False) -> None:
        self._warm_up_ns = round(warm_up_s * 1e9)
        self._median_scale = median_scale
        self._first_ns: int | None = None
        self._scores: dict[str, list[float]] = defaultdict(list)

    def add_frame(
        self,
        stamp_ns: int,
        depth_m: np.ndarray | None,
        true_m: np.ndarray | None,
        heights_m: np.ndarray | None = None,
    ) -> None:
        """Add one frame. `heights_m`, of `true_m` above the floor, splits floor from obstacles.

        Pass every frame in order, even without depth: the first starts the warm-up.
        """
        if self._first_ns is None:
            self._first_ns = stamp_ns
        if true_m is None or (self._warm_up_ns and stamp_ns - self._first_ns <= self._warm_up_ns):
            return
        for name, score in compute_depth_metrics(depth_m, true_m, self._median_scale).items():
            self._scores[name].append(score)
        if heights_m is not None and _is_known(true_m).any():
            self._add_regions(depth_m, true_m, heights_m)

    def _add_regions(
        self, depth_m: np.ndarray | None, true_m: np.ndarray, heights_m: np.ndarray
    ) -> None:
        depth_m = np.zeros_like(true_m) if depth_m is None else _resize_depth(depth_m, true_m.shape)
        if self._median_scale and (has_both := _is_known(true_m) & (depth_m > 0)).any():
            depth_m = depth_m * (np.median(true_m[has_both]) / np.median(depth_m[has_both]))
        regions = {
            "floor": np.abs(heights_m) <= MIN_OBSTACLE_HEIGHT_M,
            "obstacles": heights_m > MIN_OBSTACLE_HEIGHT_M,
        }
        fractions = dict.fromkeys(regions, 0.0)
        for region, fraction, scores in iterate_region_metrics(depth_m, true_m, regions):
            fractions[region] = fraction
            self._scores[f"{region}_abs_rel"].append(scores["abs_rel"])
        for region, fraction in fractions.items():
            self._scores[f"{region}_fraction"].append(fraction)

    def compute_scores(self) -> dict[str, float]:
        """Return the mean scores and the frame count, or {} if no frame was scored."""
        if not self._scores:
            return {}
        means = {name: float(np.mean(scores)) for name, scores in self._scores.items()}
        return {"frames": len(self._scores["abs_rel"]), **means}


def _is_known(depth_m: np.ndarray) -> np.ndarray:
    return np.isfinite(depth_m) & (depth_m > 0)


def _resize_depth(depth_m: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resize bilinearly in inverse depth, as Monodepth2 does, ignoring unknown pixels."""
    is_known = _is_known(depth_m)
    if depth_m.shape == shape:
        return np.where(is_known, depth_m, 0)
    inverse = np.divide(1, depth_m, out=np.zeros(depth_m.shape, np.float32), where=is_known)
    inverse, weight = (cv2.resize(v, shape[::-1]) for v in (inverse, is_known.astype(np.float32)))
    return np.divide(weight, inverse, out=np.zeros_like(weight), where=weight >= 0.5)
