"""Compare the camera's translation in a depth sensor's units with the odometry's."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from ...geometry import DepthFrame
from ...geometry.transforms import compute_rotation_angle_rad, invert_transform
from ..thumbnail import Thumbnail

MAX_RATIO = 1.2  # wheel odometry is commonly 5% off, and one measurement adds about as much

_BASELINE_FRACTION = 0.1  # of the median depth: several times _DEPTH_TOLERANCE
_BASELINE_RANGE_M = 0.05, 0.3  # bounds the baseline when the depth's units are wrong
_MIN_INTERVAL_NS = 400_000_000  # limits the cost, and the effect of a clock offset
_MAX_ROTATION_RAD = 0.35  # a larger rotation leaves too little overlap
_LENGTHS = np.geomspace(0.01, 1, 49)  # candidate translations over the median depth, 10% apart
_OCTAVE_STEPS = 7  # indices of _LENGTHS in a factor of two
_DEPTH_TOLERANCE = 0.02  # relative: sensor noise plus about 0.5 degrees of rotation error
_INTENSITY_TOLERANCE = 8.0  # grey levels
_MISSING_RESIDUAL_COST = (
    0.5  # of a point without a residual: midway between an inlier and an outlier
)
_MIN_POINT_COUNT = 100  # inliers, of about 770 reprojected points at 4:3
_MIN_INLIER_FRACTION = 0.6  # of the points that stay in view
_MIN_MARGIN_FRACTION = (
    0.08  # net fraction of points that fit the best length and not half or twice it
)
_HISTORY_LENGTH = 15  # measurements: a passing person affects fewer than half
_MIN_MEASUREMENT_COUNT = 3  # that agree, before there is an estimate
_MIN_CONSENSUS_FRACTION = 2 / 3  # of the history, within MAX_RATIO of its median


@dataclass(frozen=True)
class _Keyframe:
    stamp_ns: int
    T_odom_cam: np.ndarray
    thumbnail: Thumbnail
    median_depth: float


class OdometryScaleEstimator:
    """Estimates depth units per odometry metre by aligning keyframes along the odometry's motion.

    Surfaces that face the motion constrain it. In a scene without them, colour does.
    """

    def __init__(self) -> None:
        self.ratio: float | None = None  # None until enough measurements agree
        self._keyframe: _Keyframe | None = None
        self._log_ratios: deque[float] = deque(maxlen=_HISTORY_LENGTH)

    def add_frame(self, depth: DepthFrame) -> None:
        """Measure the ratio if the camera has moved far enough. `depth` must have valid pixels."""
        previous, can_measure = self._keyframe, False
        if previous is not None:
            if depth.stamp_ns - previous.stamp_ns < _MIN_INTERVAL_NS:
                return
            motion = invert_transform(previous.T_odom_cam) @ depth.T_odom_cam
            baseline_m = np.clip(_BASELINE_FRACTION * previous.median_depth, *_BASELINE_RANGE_M)
            rotation_rad = compute_rotation_angle_rad(motion)
            can_measure = rotation_rad <= _MAX_ROTATION_RAD
            if rotation_rad > _MAX_ROTATION_RAD / 2:  # the overlap would end before a full baseline
                baseline_m /= 2
            if can_measure and np.linalg.norm(motion[:3, 3]) < baseline_m:
                return
        thumbnail = Thumbnail.from_depth(depth.camera, depth.depth_m, depth.rgb)
        if not (valid_depths := thumbnail.depth[thumbnail.depth > 0]).size:
            return
        median_depth = float(np.median(valid_depths))
        self._keyframe = _Keyframe(depth.stamp_ns, depth.T_odom_cam.copy(), thumbnail, median_depth)
        if previous and can_measure and (ratio := _measure_ratio(previous, self._keyframe)):
            self._add_measurement(ratio)

    def _add_measurement(self, ratio: float) -> None:
        self._log_ratios.append(np.log(ratio))
        median = np.median(self._log_ratios)
        agrees = np.abs(np.array(self._log_ratios) - median) < np.log(MAX_RATIO)
        if agrees.sum() >= max(_MIN_MEASUREMENT_COUNT, _MIN_CONSENSUS_FRACTION * len(agrees)):
            self.ratio = float(np.exp(median))


def _measure_ratio(source: _Keyframe, target: _Keyframe) -> float | None:
    """Return depth units per odometry metre, or None if the two views do not determine it."""
    T_target_source = invert_transform(target.T_odom_cam) @ source.T_odom_cam
    if T_target_source[2, 3] < 0:  # points stay in view when projected into the rear camera
        source, target, T_target_source = target, source, invert_transform(T_target_source)
    translation_m = T_target_source[:3, 3]
    ratios = _LENGTHS * source.median_depth / np.linalg.norm(translation_m)
    depth_residuals, intensity_residuals = source.thumbnail.reproject_points(
        target.thumbnail, T_target_source[:3, :3], ratios[:, None] * translation_m
    )
    errors = np.abs(depth_residuals) / _DEPTH_TOLERANCE
    index = _find_minimum(errors)
    if index is None and intensity_residuals is not None:
        index = _find_minimum(np.maximum(errors, intensity_residuals / _INTENSITY_TOLERANCE))
    return None if index is None else float(np.interp(index, np.arange(len(ratios)), ratios))


def _find_minimum(errors: np.ndarray) -> float | None:
    """Return the fractional row of (K, N) normalised `errors` that clearly fits best, if any."""
    if errors.shape[1] < _MIN_POINT_COUNT:
        return None
    costs = np.nan_to_num(np.minimum(errors, 1) ** 2, nan=_MISSING_RESIDUAL_COST).mean(axis=1)
    best = int(costs.argmin())
    if not _OCTAVE_STEPS <= best < len(costs) - _OCTAVE_STEPS:
        return None
    is_inlier, is_outlier = errors < 1, errors >= 1  # NaN is neither
    visible_count = np.count_nonzero(is_inlier[best] | is_outlier[best])
    if is_inlier[best].sum() < max(_MIN_POINT_COUNT, _MIN_INLIER_FRACTION * visible_count):
        return None
    for alternative in (best - _OCTAVE_STEPS, best + _OCTAVE_STEPS):
        gained, lost = (
            is_inlier[best] & is_outlier[alternative],
            is_outlier[best] & is_inlier[alternative],
        )
        if gained.sum() - lost.sum() < _MIN_MARGIN_FRACTION * visible_count:
            return None
    # The vertex of the parabola through the three costs around the minimum.
    before, at, after = costs[best - 1 : best + 2]
    return best + float((before - after) / max(2 * (before - 2 * at + after), 1e-9))
