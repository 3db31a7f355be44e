"""Score an occupancy grid against the positions of floor, obstacles and the driven path."""

from collections import defaultdict
from collections.abc import Mapping

import cv2
import numpy as np
from scipy.ndimage import distance_transform_edt
from scipy.spatial import KDTree

from ..mapping import OccupancyGrid

TOLERANCE_M = 0.1
ROBOT_RADIUS_M = 0.15
FLOOR, OBSTACLES, DROP_OFFS, PATH = "floor", "obstacles", "drop_offs", "path"
_FREE, _OCCUPIED = 0, 100


class NavigationScorer:
    """Sums cell counts over grids. docs/evaluation.md defines the scores.

    Every kind of ground truth other than `FLOOR` and `PATH` is a hazard.
    """

    def __init__(
        self, tolerance_m: float = TOLERANCE_M, robot_radius_m: float = ROBOT_RADIUS_M
    ) -> None:
        self._tolerance_m, self._robot_radius_m = tolerance_m, robot_radius_m
        # By score name: the sum of its samples, and their number.
        self._sums: defaultdict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))
        self._counts: defaultdict[str, int] = defaultdict(int)

    def add_grid(self, grid: OccupancyGrid, truth_m: Mapping[str, np.ndarray]) -> None:
        """Score `grid` at the (N, 2) positions of each kind in `truth_m`, in the grid's frame."""
        sampler = _GridSampler(grid, max(self._tolerance_m, self._robot_radius_m))
        hazards_m = {kind: p for kind, p in truth_m.items() if kind not in (FLOOR, PATH)}
        for kind, points_m in hazards_m.items():
            self._counts[f"{kind}_cells"] += len(points_m)
            for suffix, radius_m in ("", self._tolerance_m), ("_strict", 0.0):
                self._add_samples(f"{kind}_found{suffix}", sampler.has_occupied(points_m, radius_m))
                self._add_samples(f"{kind}_free{suffix}", sampler.is_all_free(points_m, radius_m))
        if FLOOR in truth_m:
            all_hazards_m = np.concatenate([np.empty((0, 2)), *hazards_m.values()])
            self._add_floor(sampler, truth_m[FLOOR], all_hazards_m)
        if PATH in truth_m:
            path_m = truth_m[PATH]
            self._counts["path_poses"] += len(path_m)
            self._add_samples("path_blocked", sampler.has_occupied(path_m, 0.0))
            self._add_samples(
                "path_blocked_strict", sampler.has_occupied(path_m, self._robot_radius_m)
            )
            self._add_samples("path_free", sampler.is_all_free(path_m, 0.0))
        self._add_samples("wall_thickness_m", _measure_thicknesses_m(grid))

    def compute_scores(self) -> dict[str, float]:
        """Return the sample counts, and every score that has samples."""
        means = {name: float(total / count) for name, (total, count) in self._sums.items() if count}
        return dict(sorted((means | self._counts).items()))

    def _add_floor(
        self, sampler: "_GridSampler", floor_m: np.ndarray, hazards_m: np.ndarray
    ) -> None:
        distances_m = KDTree(hazards_m).query(floor_m, distance_upper_bound=2 * self._tolerance_m)[
            0
        ]
        open_floor_m = floor_m[distances_m > self._tolerance_m]
        self._counts["floor_cells"] += len(open_floor_m)
        for suffix, points_m in ("", open_floor_m), ("_strict", floor_m):
            self._add_samples(f"floor_free{suffix}", sampler.is_all_free(points_m, 0.0))
            self._add_samples(f"floor_occupied{suffix}", sampler.has_occupied(points_m, 0.0))

    def _add_samples(self, name: str, samples: np.ndarray) -> None:
        self._sums[name] += samples.sum(), len(samples)


class _GridSampler:
    """Tests the cells whose centres are within a radius of the cell that contains a point."""

    def __init__(self, grid: OccupancyGrid, max_radius_m: float) -> None:
        margin = int(max_radius_m / grid.resolution_m) + 2
        cells = np.pad(grid.cells, margin, constant_values=-1)
        self._resolution_m = grid.resolution_m
        self._origin_m = grid.origin_m[:2] - margin * grid.resolution_m
        self._to_not_free_m = distance_transform_edt(cells == _FREE, grid.resolution_m)
        self._to_occupied_m = np.full(cells.shape, np.inf)
        if (cells == _OCCUPIED).any():
            self._to_occupied_m = distance_transform_edt(cells != _OCCUPIED, grid.resolution_m)

    def has_occupied(self, points_m: np.ndarray, radius_m: float) -> np.ndarray:
        """Return whether any cell within `radius_m` of each (N, 2) point is occupied."""
        return self._to_occupied_m[self._to_indices(points_m)] <= radius_m + 1e-9

    def is_all_free(self, points_m: np.ndarray, radius_m: float) -> np.ndarray:
        """Return whether every cell within `radius_m` of each (N, 2) point is free."""
        return self._to_not_free_m[self._to_indices(points_m)] > radius_m + 1e-9

    def _to_indices(self, points_m: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        cells = np.floor((points_m - self._origin_m) / self._resolution_m).astype(np.int64)
        columns, rows = np.clip(cells, 0, np.array(self._to_occupied_m.shape[::-1]) - 1).T
        return rows, columns


def _measure_thicknesses_m(grid: OccupancyGrid) -> np.ndarray:
    """Return, for each occupied cell on a ridge, the width of the occupied band through it."""
    is_occupied = np.pad(grid.cells == _OCCUPIED, 1)
    # At twice the resolution, a band of any width has its ridge at the same half-cell offset.
    doubled = is_occupied.repeat(2, axis=0).repeat(2, axis=1)
    depths = distance_transform_edt(doubled).astype(np.float32)
    is_ridge = doubled & (depths >= cv2.dilate(depths, np.ones((3, 3), np.uint8)))
    return depths[is_ridge] * grid.resolution_m
