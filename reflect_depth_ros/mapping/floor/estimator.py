"""Estimate the height of the floor under the robot, and reject furniture tops and lower levels."""

from collections import OrderedDict

import cv2
import numpy as np

from ..integration.depth_tiles import TiledDepth
from .confirmation import FloorConfirmation
from .horizontal_surfaces import (
    HEIGHT_TOLERANCE_M,
    HorizontalSurface,
    find_floor_by_segmentation,
    find_horizontal_surfaces,
)

_UPDATE_PERIOD_S = 1.0  # once a height is known; until then every frame is examined
_MIN_FURNITURE_HEIGHT_M = 0.35  # a smaller step down may be a stair
_MAX_FOOTPRINT_CELL_COUNT = 4096  # 41 m² of recently observed floor; bounds the memory
_HANDHELD_HEIGHT_RANGE_M = 0.06  # a camera on a robot varies less in height,
_HANDHELD_TILT_RANGE_RAD = 0.1  # or less in tilt
_HANDHELD_HEIGHTS_M = 1.0, 2.0  # of a hand-held camera above the floor
_MAX_FURNITURE_SCORE = 0.25  # a surface with a lower mean probability of floor is a furniture top
_ESTABLISHED_SUPPORT = 1.5  # summed image fractions; after that, a higher surface is an object
_SCORE_HISTORY_LENGTH = 10  # views whose probabilities of floor are averaged for each height
_MAX_SCORED_HEIGHT_COUNT = 16  # bounds the memory; the least recently observed height is dropped
_SEGMENTED_VIEW_COUNT = 10  # whose median height is used, because a single one is inaccurate
# A low camera observes a stairwell as a shallow dip at first, so a surface is floor only within
# the depth error.
_MIN_TOLERANCE_M = 0.035  # for a camera under 0.32 m high
_TOLERANCE_FRACTION = 0.11  # of the camera's height, with which the depth error grows


def get_floor_tolerance_m(camera_height_m: float) -> float:
    """Return how far above or below the floor's height a surface still counts as floor."""
    return max(_MIN_TOLERANCE_M, _TOLERANCE_FRACTION * camera_height_m)


class _FloorScoreHistory:
    """A segmenter's recent probabilities of floor, for the surfaces at each height."""

    def __init__(self) -> None:
        self._scores_by_height: OrderedDict[float, list[float]] = OrderedDict()

    def add_score(self, surface: HorizontalSurface, floor_score: np.ndarray) -> None:
        """Record the mean of the image `floor_score` over `surface`."""
        score = cv2.resize(floor_score, surface.tile_mask.shape[::-1])[surface.tile_mask].mean()
        z_m = self._match_height(surface.z_m)
        scores = self._scores_by_height.setdefault(z_m, [])
        scores.append(float(score))
        del scores[:-_SCORE_HISTORY_LENGTH]
        self._scores_by_height.move_to_end(z_m)
        if len(self._scores_by_height) > _MAX_SCORED_HEIGHT_COUNT:
            self._scores_by_height.popitem(last=False)

    def get_scores(self, z_m: float | None) -> list[float]:
        """Return the latest probabilities of floor for the surface at `z_m`."""
        return [] if z_m is None else self._scores_by_height.get(self._match_height(z_m), [])

    def is_furniture(self, z_m: float) -> bool:
        """Return whether the surface at `z_m` is classified as furniture. At z = 0 it never is."""
        scores = self.get_scores(z_m) or [1.0]
        return abs(z_m) > HEIGHT_TOLERANCE_M and sum(scores) < _MAX_FURNITURE_SCORE * len(scores)

    def _match_height(self, z_m: float) -> float:
        """Return the stored height of the same surface, or `z_m` if there is none."""
        nearest_m = min(self._scores_by_height, key=lambda key_m: abs(key_m - z_m), default=z_m)
        return nearest_m if abs(nearest_m - z_m) < 3 * HEIGHT_TOLERANCE_M else z_m


class FloorEstimator:
    """Tracks `z_m`, the floor's height in `odom`, which is None until it is given or observed."""

    def __init__(self, given_z_m: float | None) -> None:
        self.z_m = given_z_m
        self.is_given = given_z_m is not None
        self.confirmation = FloorConfirmation()
        self._update_timer_s = 0.0  # until the next frame is examined
        self._score_timer_s = 0.0  # the same for frames with a `floor_score`
        self._score_history = _FloorScoreHistory()
        self._segmented_surfaces: list[HorizontalSurface] = []
        self._camera_z_m: dict[str, float] = {}  # by source, when it last observed the floor
        self._pose_bounds: dict[str, np.ndarray] = {}  # minimum and maximum of `T_odom_cam[2]`
        self._min_distance_m = np.inf  # at which the floor has been observed
        self._support = 0.0  # the sum of the image fractions that the floor has covered
        self._lower_surface: HorizontalSurface | None = None  # the last one below the floor
        self._footprint: set[complex] = set()  # the cells in which the floor was observed

    @property
    def is_confirmed(self) -> bool:
        """Whether `z_m` was given, or is known not to be the top of furniture."""
        return self.is_given or self.confirmation.is_confirmed

    def set_height(self, z_m: float) -> None:
        """Set the floor height to `z_m` (in `odom`) and disable its estimation from depth."""
        self.z_m, self.is_given = z_m, True

    def add_frame(
        self,
        frame: TiledDepth,
        source: str,
        T_odom_cam: np.ndarray,
        interval_s: float,
        floor_score: np.ndarray | None,
    ) -> None:
        """Update the height and its confirmation from a frame, `interval_s` after the last one."""
        self._update_timer_s -= interval_s
        self._score_timer_s -= interval_s
        timer_s = self._update_timer_s if floor_score is None else self._score_timer_s
        if self.is_given or (timer_s > 0 and self.z_m is not None):
            return
        self._update_timer_s = _UPDATE_PERIOD_S
        minimum, maximum = self._pose_bounds.setdefault(source, T_odom_cam[[2, 2]])
        np.minimum(minimum, T_odom_cam[2], out=minimum)
        np.maximum(maximum, T_odom_cam[2], out=maximum)
        is_handheld = _is_handheld(maximum - minimum)
        if surfaces := self._find_candidates(frame, T_odom_cam[:3, 3], floor_score):
            is_predicted = frame.confidence is not None
            self._update_height(
                surfaces, source, float(T_odom_cam[2, 3]), is_handheld, is_predicted
            )
        scores = self._score_history.get_scores(self.z_m)
        self.confirmation.add_frame(
            frame, source, T_odom_cam, self.z_m, self._footprint, scores, is_handheld
        )

    def _find_candidates(
        self, frame: TiledDepth, camera_position_m: np.ndarray, floor_score: np.ndarray | None
    ) -> list[HorizontalSurface]:
        """Return the surfaces that may be floor. Discard `z_m` if it proves to be furniture."""
        surfaces, history = find_horizontal_surfaces(frame, camera_position_m), self._score_history
        if floor_score is not None:
            self._score_timer_s = _UPDATE_PERIOD_S
            for surface in surfaces:
                history.add_score(surface, floor_score)
            if self.z_m is not None and history.is_furniture(self.z_m):
                self.z_m, self._min_distance_m, self._support = None, np.inf, 0.0
                self._footprint, self._lower_surface = set(), None
        surfaces = [surface for surface in surfaces if not history.is_furniture(surface.z_m)]
        if surfaces or self.z_m is not None or floor_score is None:
            return surfaces
        if segmented := find_floor_by_segmentation(frame, camera_position_m, floor_score):
            self._segmented_surfaces.append(segmented)
        if len(self._segmented_surfaces) < _SEGMENTED_VIEW_COUNT:
            return []
        by_height = sorted(self._segmented_surfaces, key=lambda surface: surface.z_m)
        self._segmented_surfaces = []
        return [by_height[_SEGMENTED_VIEW_COUNT // 2]]

    def _update_height(
        self,
        surfaces: list[HorizontalSurface],
        source: str,
        camera_z_m: float,
        is_handheld: bool,
        is_predicted: bool,
    ) -> None:
        nearest = min(surfaces, key=lambda surface: surface.distance_m)
        floor_z_m = nearest.z_m if self.z_m is None else self.z_m
        matches = [s for s in surfaces if abs(s.z_m - floor_z_m) < 1.5 * HEIGHT_TOLERANCE_M]
        if matches:
            self._refine_height(matches[0], floor_z_m)
            self._camera_z_m[source] = camera_z_m
        lowest = min(surfaces, key=lambda surface: surface.z_m)
        if lowest.z_m < floor_z_m - 2 * HEIGHT_TOLERANCE_M:
            self._lower_surface = lowest
        lower = self._lower_surface
        camera_rise_m = camera_z_m - self._camera_z_m.setdefault(source, camera_z_m)
        step_m = nearest.z_m - floor_z_m
        if not matches and abs(camera_rise_m - step_m) < abs(step_m) / 3:  # on stairs or a ramp
            self._adopt_surface(nearest)
        elif lower and self._is_estimate_furniture(lower, floor_z_m, camera_z_m, is_handheld):
            self._adopt_surface(lower)
        elif not matches and is_predicted:
            self._weigh_higher_surface(nearest, floor_z_m, camera_z_m)

    def _weigh_higher_surface(
        self, surface: HorizontalSurface, floor_z_m: float, camera_z_m: float
    ) -> None:
        """Adopt a slightly higher `surface` once it has more support than a new estimate.

        The first predicted depth is the least accurate, so such an estimate may be too low.
        """
        is_near = 0 < surface.z_m - floor_z_m < (camera_z_m - floor_z_m) / 4
        if is_near and abs(floor_z_m) > HEIGHT_TOLERANCE_M and self._support < _ESTABLISHED_SUPPORT:
            self._support -= surface.image_fraction
            if self._support < 0:
                self._adopt_surface(surface)

    def _is_estimate_furniture(
        self, lower: HorizontalSurface, floor_z_m: float, camera_z_m: float, is_handheld: bool
    ) -> bool:
        """Return whether the `lower` surface shows that `floor_z_m` is the top of furniture.

        Beyond a drop-off, the lower surface is further away than the edge, and never beneath the
        floor. A reflection is beneath it, so a floor at z = 0 (REP 105) is never replaced.
        """
        if abs(floor_z_m) < HEIGHT_TOLERANCE_M:
            return False
        if abs(lower.z_m) < HEIGHT_TOLERANCE_M or lower.distance_m < self._min_distance_m:
            return True
        if floor_z_m - lower.z_m < _MIN_FURNITURE_HEIGHT_M:
            return False
        if is_handheld:
            min_height_m, max_height_m = _HANDHELD_HEIGHTS_M
            return camera_z_m - floor_z_m < min_height_m < camera_z_m - lower.z_m < max_height_m
        cells = lower.compute_cells()
        return len(cells & self._footprint) > len(cells) / 10

    def _adopt_surface(self, surface: HorizontalSurface) -> None:
        """Replace the estimate with `surface`."""
        self.z_m, self._min_distance_m = surface.z_m, surface.distance_m
        self._footprint, self._support = surface.compute_cells(), surface.image_fraction
        self._lower_surface = None
        self._camera_z_m.clear()

    def _refine_height(self, surface: HorizontalSurface, floor_z_m: float) -> None:
        """Add another observation of the floor to an exponential moving average."""
        self.z_m = floor_z_m + (surface.z_m - floor_z_m) / 3
        self._support += surface.image_fraction
        self._min_distance_m = min(self._min_distance_m, surface.distance_m)
        if len(self._footprint) > _MAX_FOOTPRINT_CELL_COUNT:
            self._footprint.clear()
        self._footprint |= surface.compute_cells()


def _is_handheld(pose_ranges: np.ndarray) -> bool:
    """Return whether both height and tilt vary. `pose_ranges` is the range of `T_odom_cam[2]`."""
    has_height_varied = pose_ranges[3] > _HANDHELD_HEIGHT_RANGE_M
    return bool(has_height_varied and pose_ranges[:3].max() > _HANDHELD_TILT_RANGE_RAD)
