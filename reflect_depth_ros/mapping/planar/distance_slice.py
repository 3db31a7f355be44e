"""The 2D Euclidean distance field of an occupancy grid."""

from dataclasses import dataclass

import cv2
import numpy as np

from ...errors import InputError
from ..queries.occupancy_grid import OccupancyGrid


@dataclass(frozen=True)
class DistanceSlice:
    """Distances between cell centres, on the cells of an `OccupancyGrid`. NaN where unknown."""

    distance_m: np.ndarray  # (y, x) float32, to the nearest obstacle or drop-off; 0 on one
    clearance_m: np.ndarray  # (y, x) float32, to the nearest cell that is not known to be free
    resolution_m: float
    origin_m: np.ndarray  # the outer corner of cell [0, 0], at the floor's height


def compute_distance_slice(
    grid: OccupancyGrid, center_m: np.ndarray, size_m: float, max_distance_m: float = 2.0
) -> DistanceSlice:
    """Return the distances in the part of `grid` within a square of `size_m` around `center_m`.

    Obstacles outside the square count too. Distances saturate at `max_distance_m`.
    """
    if not (size_m > 0 and max_distance_m > 0 and np.isfinite(center_m).all()):
        raise InputError(
            f"size_m={size_m} and max_distance_m={max_distance_m} must be positive, and "
            f"center_m={center_m} finite."
        )
    resolution_m, shape = grid.resolution_m, np.array(grid.cells.shape)
    center = ((np.asarray(center_m)[:2] - grid.origin_m[:2]) / resolution_m)[::-1]

    def find_bounds(half_size_m: float) -> np.ndarray:
        half_size = half_size_m / resolution_m
        return np.clip(np.rint([center - half_size, center + half_size]), 0, shape).astype(np.intp)

    low, high = find_bounds(size_m / 2)
    outer_low, outer_high = find_bounds(size_m / 2 + max_distance_m + resolution_m)
    # The border makes the space outside the grid unknown.
    cells = np.pad(grid.cells[tuple(map(slice, outer_low, outer_high))], 1, constant_values=-1)
    window = tuple(map(slice, low - outer_low + 1, high - outer_low + 1))

    def measure_distances(is_target: np.ndarray) -> np.ndarray:
        distances = cv2.distanceTransform(
            (~is_target).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE
        )
        distances_m = np.minimum(distances[window] * resolution_m, max_distance_m)
        return np.where(cells[window] < 0, np.nan, distances_m).astype(np.float32)

    origin_m = grid.origin_m + np.append(low[::-1] * resolution_m, 0)
    return DistanceSlice(
        measure_distances(cells > 0), measure_distances(cells != 0), resolution_m, origin_m
    )
