"""Score completion on posed RGB-D video, against what the depth sensor measures later."""

from collections import Counter, deque
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import maximum_filter

from ..completion import Semantics
from ..errors import InputError
from ..geometry import DepthFrame
from ..geometry.transforms import invert_transform, transform_points
from ..geometry.voxel_grid import VoxelGrid
from ..mapping import CellState, TsdfMap
from .completion import is_unobserved, predict_plane_occupancy

HORIZON_S = 15.0  # a prediction is scored this much later; it bounds odometry drift and memory
_CONFIDENCE_BIN_COUNT = 10


@dataclass(frozen=True)
class Snapshot:
    """The published voxels in one prediction's grid. The arrays are (X, Z, Y)."""

    stamp_ns: int
    grid: VoxelGrid  # in `odom`
    is_unseen: np.ndarray  # by both the live map and the sensor
    confidence: np.ndarray  # 0 where no voxel was published
    baseline: np.ndarray


class VideoCompletionScorer:
    """Pools scores over predictions. Add sensor frames and predictions in the order of stamps."""

    def __init__(self) -> None:
        self._sensor_map = TsdfMap()
        self._pending: deque[Snapshot] = deque()
        self._counts: Counter[str] = Counter()
        self._confidence_errors = np.zeros(_CONFIDENCE_BIN_COUNT)  # signed sums, by bin

    def add_sensor_frame(self, frame: DepthFrame) -> None:
        """Fuse a frame of ground-truth depth, and score the predictions that are due."""
        while self._pending and frame.stamp_ns - self._pending[0].stamp_ns > HORIZON_S * 1e9:
            self._score_snapshot(self._pending.popleft())
        reset_count = self._sensor_map.stats().odometry_resets
        self._sensor_map.integrate(
            frame.depth_m, frame.camera, frame.T_odom_cam, stamp_ns=frame.stamp_ns
        )
        if self._sensor_map.stats().odometry_resets > reset_count:
            self._pending.clear()  # their grids are in the previous `odom`

    def add_prediction(
        self, stamp_ns: int, grid: VoxelGrid, cells: np.ndarray, voxels: Semantics
    ) -> None:
        """Add the published `voxels`, in `odom`. `cells` are the live map's states in `grid`."""
        confidence = np.zeros(grid.spec.shape, np.float32)
        indices = grid.find_voxel_indices(voxels.centers_m)
        confidence.flat[indices[indices >= 0]] = voxels.confidence[indices >= 0]
        is_unseen = is_unobserved(cells) & is_unobserved(self._measure_cells(grid))
        baseline = predict_plane_occupancy(cells)
        self._pending.append(Snapshot(stamp_ns, grid, is_unseen, confidence, baseline))

    def compute_scores(self) -> dict[str, float]:
        """Score the remaining predictions, and return the counts and the scores in percent."""
        while self._pending:
            self._score_snapshot(self._pending.popleft())
        counts = self._counts
        if not counts["occupied"]:
            raise InputError(
                f"None of {counts['predictions']} predictions has an unseen surface that the "
                "sensor measured later. Use a recording in which the camera moves and sees the "
                "floor; `reflect-depth doctor` checks it."
            )
        scores: dict[str, float] = {name: counts[name] for name in ("predictions", "occupied")}
        scores["published"] = counts["unseen"]
        for name in "unseen", "plane":
            correct_count, count = counts[f"{name}_correct"], counts[name]
            scores[f"{name}_iou"] = correct_count / (count + counts["occupied"] - correct_count)
            scores[f"{name}_precision"] = correct_count / max(count, 1)
            scores[f"{name}_precision_1_voxel"] = counts[f"{name}_near"] / max(count, 1)
            scores[f"{name}_recall"] = correct_count / counts["occupied"]
        error_sum = float(np.abs(self._confidence_errors).sum())
        scores["calibration_error"] = error_sum / max(counts["unseen"], 1)
        return {k: v if isinstance(v, int) else 100 * v for k, v in scores.items()}

    def _measure_cells(self, grid: VoxelGrid) -> np.ndarray:
        if (submap := self._sensor_map.submaps.active) is None:
            return np.full(grid.spec.shape, CellState.UNKNOWN, np.uint8)
        centers_m = transform_points(
            invert_transform(submap.T_world_submap), grid.compute_centers_m().reshape(-1, 3)
        )
        cells = self._sensor_map.measure_cells(submap.id, centers_m, grid.spec.voxel_size_m)
        return cells.reshape(grid.spec.shape)

    def _score_snapshot(self, snapshot: Snapshot) -> None:
        cells = self._measure_cells(snapshot.grid)
        is_scored, is_surface = (
            snapshot.is_unseen & ~is_unobserved(cells),
            cells == CellState.SURFACE,
        )
        is_occupied, is_near = is_surface[is_scored], maximum_filter(is_surface, 3)[is_scored]
        confidence = snapshot.confidence[is_scored]
        self._counts.update(predictions=1, occupied=int(is_occupied.sum()))
        for name, mask in ("unseen", confidence > 0), ("plane", snapshot.baseline[is_scored]):
            self._counts[name] += int(mask.sum())
            self._counts[f"{name}_correct"] += int(is_occupied[mask].sum())
            self._counts[f"{name}_near"] += int(is_near[mask].sum())
        self._confidence_errors += np.histogram(
            confidence,
            _CONFIDENCE_BIN_COUNT,
            (0, 1),
            weights=(confidence - is_occupied) * (confidence > 0),
        )[0]
