"""The cell states of a single frame, from which CleanerS's masks are derived."""

import numpy as np

from ....mapping import CellState

_OCCLUDED_TSDF = -0.5  # normalised; below this, the paper's mask counts a voxel as occluded


def classify_frame_cells(tsdf: np.ndarray, mapping: np.ndarray, in_view: np.ndarray) -> np.ndarray:
    """Return each voxel's `CellState` state. `mapping` is its pixel index, negative for none."""
    conditions = [mapping >= 0, tsdf < _OCCLUDED_TSDF, in_view]
    return np.select(
        conditions, [CellState.SURFACE, CellState.HIDDEN, CellState.FREE], CellState.UNKNOWN
    )
