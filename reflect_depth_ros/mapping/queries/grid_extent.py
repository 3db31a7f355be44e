"""Pad successive occupancy grids to a size and origin that rarely change."""

import numpy as np

from .occupancy_grid import OccupancyGrid

_MARGIN_M = 8.0  # of unknown cells on each side: the exploration between two costmap resizes
_MAX_MARGIN_CELLS = 400  # bounds the message size when voxels are small


class GridPadder:
    """Keeps the size and origin of successive grids constant, until a grid no longer fits.

    When either changes, Nav2's static layer resizes the costmap, which clears its other layers.
    """

    def __init__(self) -> None:
        self._shape = 0, 0
        self._origin_m = np.zeros(3)
        self._resolution_m = 0.0

    def pad_grid(self, grid: OccupancyGrid | None) -> OccupancyGrid | None:
        """Return `grid` within the current extent. After a first grid, None becomes all unknown."""
        if grid is None:
            return self._create_unknown_grid() if self._resolution_m else None
        size = np.array(grid.cells.shape[::-1])
        offset = np.rint((grid.origin_m - self._origin_m)[:2] / grid.resolution_m).astype(np.int64)
        if (offset < 0).any() or (offset + size > self._shape[::-1]).any():
            offset = np.full(2, min(round(_MARGIN_M / grid.resolution_m), _MAX_MARGIN_CELLS))
            width, height = (size + 2 * offset).tolist()
            self._shape, self._resolution_m = (height, width), grid.resolution_m
            self._origin_m[:2] = grid.origin_m[:2] - offset * grid.resolution_m
        self._origin_m[2] = grid.origin_m[2]
        padded = self._create_unknown_grid()
        (left, top), (right, bottom) = offset, offset + size
        padded.cells[top:bottom, left:right] = grid.cells
        return padded

    def _create_unknown_grid(self) -> OccupancyGrid:
        cells = np.full(self._shape, -1, np.int8)
        return OccupancyGrid(cells, self._resolution_m, self._origin_m.copy())
