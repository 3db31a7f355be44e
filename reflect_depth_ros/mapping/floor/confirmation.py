"""Decide whether a horizontal surface found in depth is the floor, and not a furniture top."""

import math
from collections import deque
from collections.abc import Sequence

import cv2
import numpy as np

from ...faults import Fault, FaultCode
from ..integration.depth_tiles import DEPTH_PLANE, TiledDepth
from .horizontal_surfaces import CELL_SIZE_M
from .world_tilt import WorldTiltDetector

FLOOR_UNCONFIRMED = Fault(
    FaultCode.FLOOR_UNCONFIRMED,
    "No cell is free, because no surface is confirmed as the floor: it could be a table top. Give "
    "the floor's height (base_footprint in TF, input.camera_height_m or map.floor_z_m), point the "
    "camera at a wide area of floor, or drive 1 m over floor that it has observed.",
)

_HISTORY_LENGTH = 30  # observations, about one a second
_MAX_HEIGHT_CHANGE_M = 0.1  # between observations; a larger change is another surface
_ORIGIN_TOLERANCE_M = 0.05  # odometry that starts on the floor has it at z = 0 (REP 105)
_LOWER_MARGIN_M = 0.25  # more than depth error puts the floor's own points below it
_LOWER_MARGIN_FRACTION = 0.25  # of the camera's height, if larger: depth error grows with it
_MAX_LOWER_RATIO = 0.05  # of points below the surface to points on it; allows for reflections
_ON_SURFACE_M = 0.08  # points this far above or below the surface are on it
_MIN_EXTENT_M = 1.5, 2.6  # width and length; larger than a table, a counter or a bed
_MIN_AREA_M2 = 1.0  # of sampled cells, so that scattered patches do not count as one wide surface
_MIN_STANDING_HEIGHT_M = 1.3  # a hand-held camera is not this far above a table or a bed
_TABLE_HEIGHTS_M = 0.6, 1.0  # of tables and counters above the floor
_MIN_TABLE_RATIO = 0.25  # of horizontal points at those heights to points on the surface
_MIN_CLASS_SCORE = 0.7  # a segmenter's probability of floor
_MIN_CLASS_VIEW_COUNT = 3  # one view's classes are not reliable
_MIN_DRIVEN_M = 0.6  # further than a camera overhangs furniture
_DRIVEN_SAMPLE_COUNT = 4  # poses above the surface that must share one height and tilt
_DRIVEN_SAMPLE_SPACING_M = _MIN_DRIVEN_M / (_DRIVEN_SAMPLE_COUNT - 1)
_MAX_DRIVEN_VARIATION = 0.03  # metres of height and radians of tilt; a hand varies more


class FloorConfirmation:
    """Accumulates evidence that the floor candidate is the floor, until the candidate changes."""

    def __init__(self) -> None:
        self.is_confirmed = False
        self.world_tilt = WorldTiltDetector()
        self._z_m: float | None = None
        self._is_proven = False
        self._heights_m: deque[np.ndarray] = deque(maxlen=_HISTORY_LENGTH)
        self._horizontal_heights_m: deque[np.ndarray] = deque(maxlen=_HISTORY_LENGTH)
        self._poses_above: dict[str, deque[np.ndarray]] = {}

    def accept_height(self, z_m: float) -> None:
        """Confirm `z_m`, a height that was confirmed in an earlier run."""
        self._z_m, self._is_proven, self.is_confirmed = z_m, True, True

    def add_frame(
        self,
        frame: TiledDepth,
        source: str,
        T_odom_cam: np.ndarray,
        z_m: float | None,
        cells: set[complex],
        class_scores: list[float],
        is_handheld: bool,
    ) -> None:
        """Add a frame's evidence about the surface at height `z_m` in `odom`.

        `cells` are the grid cells in which it was observed, as x + iy, and `class_scores` a
        segmenter's probabilities that it is floor.
        """
        if z_m is None or self._z_m is None or abs(z_m - self._z_m) > _MAX_HEIGHT_CHANGE_M:
            self._is_proven, self._poses_above = False, {}
        self._z_m = z_m
        if self._is_proven:
            return
        depth_m = frame.tiles[DEPTH_PLANE]
        is_valid = (depth_m > 0) & (depth_m < frame.parameters.max_depth_m)
        heights_m = T_odom_cam[2, 3] + frame.tiles[3] * frame.parameters.voxel_m
        self._heights_m.append(heights_m[is_valid])
        self._horizontal_heights_m.append(heights_m[is_valid & (frame.is_level != 0)])
        self.world_tilt.add_frame(frame, T_odom_cam, is_valid)
        if z_m is None or (self.world_tilt.is_tilted and abs(z_m) >= _ORIGIN_TOLERANCE_M):
            self.is_confirmed = False
            return
        camera_height_m = float(T_odom_cam[2, 3] - z_m)
        is_lowest = _is_lowest(self._heights_m, z_m, camera_height_m)
        is_under_table = (
            is_handheld and camera_height_m > _MIN_STANDING_HEIGHT_M and self._has_table_above(z_m)
        )
        # Classes are independent evidence, so early depth errors need not leave the history first.
        is_classified = (
            len(class_scores) >= _MIN_CLASS_VIEW_COUNT
            and min(class_scores[-_MIN_CLASS_VIEW_COUNT:]) > _MIN_CLASS_SCORE
            and _is_lowest(list(self._heights_m)[-_MIN_CLASS_VIEW_COUNT:], z_m, camera_height_m)
        )
        self._is_proven = (
            self._has_driven_over(source, T_odom_cam, cells)
            or is_classified
            or (is_lowest and (is_under_table or _is_larger_than_furniture(cells)))
        )
        # A hand-held camera's odometry may have started on a table.
        is_at_origin = abs(z_m) < _ORIGIN_TOLERANCE_M and (is_lowest or not is_handheld)
        self.is_confirmed = self._is_proven or is_at_origin

    def _has_table_above(self, floor_z_m: float) -> bool:
        """Return whether recent views show horizontal surfaces at a table's height."""
        offsets_m = np.concatenate(self._horizontal_heights_m) - floor_z_m
        table_count = np.histogram(offsets_m, _TABLE_HEIGHTS_M)[0][0]
        surface_count = _count_on_surface(np.concatenate(self._heights_m) - floor_z_m)
        return bool(table_count > _MIN_TABLE_RATIO * surface_count)

    def _has_driven_over(self, source: str, T_odom_cam: np.ndarray, cells: set[complex]) -> bool:
        """Return whether the camera has moved above the surface at a constant height and tilt."""
        poses = self._poses_above.setdefault(source, deque(maxlen=_DRIVEN_SAMPLE_COUNT))
        position_m = T_odom_cam[:2, 3]
        is_new = all(math.dist(position_m, T[:2, 3]) >= _DRIVEN_SAMPLE_SPACING_M for T in poses)
        if is_new and complex(*np.floor(position_m / CELL_SIZE_M)) in cells:
            poses.append(T_odom_cam)
        return len(poses) == _DRIVEN_SAMPLE_COUNT and bool(
            np.ptp([T[2] for T in poses], axis=0).max() < _MAX_DRIVEN_VARIATION
        )


def _count_on_surface(offsets_m: np.ndarray) -> int:
    return int(np.count_nonzero(np.abs(offsets_m) < _ON_SURFACE_M))


def _is_lowest(heights_m: Sequence[np.ndarray], z_m: float, camera_height_m: float) -> bool:
    """Return whether almost none of the views' point `heights_m` lie below the surface at `z_m`."""
    offsets_m = np.concatenate(heights_m) - z_m
    margin_m = max(_LOWER_MARGIN_M, _LOWER_MARGIN_FRACTION * camera_height_m)
    return bool(np.sum(offsets_m < -margin_m) < _MAX_LOWER_RATIO * _count_on_surface(offsets_m))


def _is_larger_than_furniture(cells: set[complex]) -> bool:
    """Return whether the smallest rectangle around `cells` is larger than any furniture top."""
    if len(cells) * CELL_SIZE_M**2 < _MIN_AREA_M2:
        return False
    indices = np.array(list(cells))
    offsets = (indices - indices[0]).view(np.float64).reshape(-1, 2).astype(np.float32)
    sides_m = np.sort(cv2.minAreaRect(offsets)[1]) * CELL_SIZE_M
    return bool((sides_m >= _MIN_EXTENT_M).all())
