"""Compare two sources of scale: triangulation with the odometry, and the camera's height."""

from collections import deque

import numpy as np
from scipy.spatial import cKDTree

from ...faults import Fault, FaultCode
from ...geometry.transforms import transform_points
from ..prior import DepthPrior
from .gaussian_process import DepthResiduals

_MAX_LOG_RATIO = 0.2  # wheel odometry, the mounting and reflections together reach about 0.12
_INDIRECT_LOG_TOLERANCE = 0.2  # added for a textureless floor, compared through the network's shape
_NOISE_SIGMAS = 3.0  # of a triangulation's scale, which is uncertain during fast rotation
_NEIGHBOR_RADIUS_FRACTION = 1 / 25  # of the image: about half the spacing of the floor's residuals
_MIN_NEIGHBOR_COUNT = 15  # triangulated points on the floor, for a direct comparison
_RATIO_QUANTILE = 0.35  # below the median, since reflections triangulate beyond the floor
_MIN_RUN_LENGTH = 3  # consecutive triangulations with one outcome
_MIN_RUN_DISTANCE_M = 2.0  # once the sources have agreed: longer than a ramp's base or a highlight
_PATH_RADIUS_M = 0.2  # about half a small robot's width
_HEIGHT_TOLERANCE_FRACTION = 0.05  # of the camera's height; a rigid mounting varies less
_HISTORY_LENGTH = 100  # triangulations: at least 20 s


class FloorScaleCheck:
    """Detects a persistent ratio between the triangulated floor and the floor given by TF.

    A level surface at another height may be a table or a stairwell. Depth is withheld if the
    network predicts it at the floor's height. That becomes a conflict after a few triangulations
    if the sources have never agreed, and in any case once the robot has driven over the surface.
    """

    def __init__(self) -> None:
        self._conflict: Fault | None = None
        self.has_agreed = False  # whether triangulation has confirmed the floor, since any conflict
        self._is_ambiguous = False
        self._agreement_count, self._height_m = 0, 0.0
        self._positions_m: deque[np.ndarray] = deque(maxlen=_HISTORY_LENGTH)
        self._agreed_log_scales: deque[float] = deque(maxlen=_HISTORY_LENGTH)  # of the network
        # The current run of disagreements: log ratios, and the surface's points in odom's plane.
        self._log_ratios: deque[float] = deque(maxlen=_HISTORY_LENGTH)
        self._surfaces_m: deque[np.ndarray] = deque(maxlen=_HISTORY_LENGTH)

    @property
    def fault(self) -> Fault | None:
        """The confirmed conflict, or else an ambiguity while a conflict is possible."""
        if self._conflict or not self._is_ambiguous:
            return self._conflict
        return Fault(
            FaultCode.SCALE_AMBIGUOUS,
            f"Depth is withheld until more motion tests whether {self._describe_ratio()}",
        )

    def add_triangulation(
        self,
        prior: DepthPrior,
        T_odom_cam: np.ndarray,
        height_m: float,
        surface: DepthResiduals,
        triangulated: DepthResiduals,
        scale_variance: float,
    ) -> bool:
        """Add one triangulation, whose points share an error of `scale_variance`.

        `surface` constrains a level surface to `height_m` below the camera. Return whether the
        triangulation confirms that it is the floor.
        """
        self._positions_m.append(T_odom_cam[:2, 3])
        if abs(height_m - self._height_m) > _HEIGHT_TOLERANCE_FRACTION * height_m:
            self._height_m = height_m  # a hand-held or lifted camera can pass over a table
            self._clear_run()
        if not len(surface):
            self._is_ambiguous = False
            return False
        log_ratio, tolerance = _measure_log_ratio(prior, surface, triangulated)
        noise = _NOISE_SIGMAS * scale_variance**0.5
        if max(abs(log_ratio), noise / 2) < _MAX_LOG_RATIO:
            self._clear_run()
            self._agreement_count += 1
            if self._agreement_count >= _MIN_RUN_LENGTH:
                self.has_agreed, self._conflict = True, None
                self._agreed_log_scales.append(float(np.median(surface.values)))
            return self._conflict is None and tolerance == _MAX_LOG_RATIO
        if abs(log_ratio) > max(tolerance, noise):
            if self._log_ratios and log_ratio * self._log_ratios[-1] < 0:
                self._clear_run()
            self._agreement_count = 0
            self._log_ratios.append(log_ratio)
            points_m = surface.compute_points_m(prior) * np.exp(log_ratio)
            self._surfaces_m.append(transform_points(T_odom_cam, points_m)[:, :2])
            typical_log_scale = np.median(self._agreed_log_scales or [0.0])
            self._evaluate_run(float(np.median(surface.values) - typical_log_scale))
        return False

    def _clear_run(self) -> None:
        self._is_ambiguous = False
        self._log_ratios.clear()
        self._surfaces_m.clear()

    def _evaluate_run(self, floor_log_scale: float) -> None:
        """`floor_log_scale` is the network's excess scale error if this is the floor."""
        log_ratio, run_length = self._log_ratios[-1], len(self._log_ratios)
        # A surface above the floor may be furniture, and one below a stairwell. If so, the
        # network's depth is nearer to the triangulation than to the floor's height.
        is_predicted_as_floor = abs(floor_log_scale) < abs(floor_log_scale + log_ratio)
        self._is_ambiguous |= is_predicted_as_floor or (log_ratio > 0 and not self.has_agreed)
        if run_length < _MIN_RUN_LENGTH:
            return
        if (
            self._conflict
            or (self._is_ambiguous and not self.has_agreed)
            or self._has_driven_over()
        ):
            self.has_agreed = False
            self._conflict = Fault(
                FaultCode.SCALE_CONFLICT,
                f"Two sources of scale disagree: {self._describe_ratio()} Check the odometry's "
                "wheel radius and units, and the camera's height and pitch in TF or "
                "input.camera_height_m.",
            )

    def _has_driven_over(self) -> bool:
        positions_m = np.array(self._positions_m)
        steps_m = np.linalg.norm(np.diff(positions_m[-len(self._log_ratios) :], axis=0), axis=1)
        if self.has_agreed and steps_m.sum() < _MIN_RUN_DISTANCE_M:
            return False
        distances_m, _ = cKDTree(positions_m).query(np.vstack(self._surfaces_m))
        return bool(distances_m.min() < _PATH_RADIUS_M)

    def _describe_ratio(self) -> str:
        ratio = float(np.exp(np.median(self._log_ratios)))
        return (
            f"distances from the odometry are {ratio:.2f} times those from the floor's height. "
            f"By the odometry the camera is {ratio * self._height_m:.2f} m above the floor, and by "
            f"TF {self._height_m:.2f} m."
        )


def _measure_log_ratio(
    prior: DepthPrior, surface: DepthResiduals, triangulated: DepthResiduals
) -> tuple[float, float]:
    """Return the log of triangulated over floor depth, and the least value that is significant."""
    distances_px, nearest = cKDTree(surface.pixels).query(triangulated.pixels)
    log_ratios = triangulated.values - surface.values[nearest]
    is_on_surface = distances_px < _NEIGHBOR_RADIUS_FRACTION * prior.camera.width
    if np.count_nonzero(is_on_surface) >= _MIN_NEIGHBOR_COUNT:
        return float(np.quantile(log_ratios[is_on_surface], _RATIO_QUANTILE)), _MAX_LOG_RATIO
    return float(np.median(log_ratios)), _MAX_LOG_RATIO + _INDIRECT_LOG_TOLERANCE
