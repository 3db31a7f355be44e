"""Extracts the layer's occupied voxels, and filters them against the current map."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..geometry.transforms import transform_points
from ..geometry.voxel_grid import ARRAY_AXES
from ..mapping import CellState, Mesh, TsdfMap
from ..semantic_classes import EMPTY, SemanticClass
from .confidence import MIN_OCCUPANCY, calibrate_occupancy, replace_unsupported_labels
from .semantic_layer import SemanticLayer, Tile

_GROUP_TILES = 8  # tiles along each side of one map query; it bounds the query's extent


@dataclass(frozen=True)
class Semantics:
    """A copy of the occupied voxels, in the map's world frame. An absent voxel may be unknown."""

    centers_m: np.ndarray  # (N, 3)
    labels: np.ndarray  # (N,) uint8 indices into `classes`
    # (N,) float32. Observed: the probability of the class. Completed: the calibrated probability
    # that the voxel is occupied.
    confidence: np.ndarray
    observed: np.ndarray  # (N,) bool: true on a surface of the map, false if only predicted
    classes: tuple[SemanticClass, ...]
    voxel_size_m: float

    @property
    def colors(self) -> np.ndarray:
        """The (N, 3) uint8 RGB colour of each voxel's class."""
        return np.array([entry.color for entry in self.classes], np.uint8)[self.labels]

    @property
    def fields(self) -> dict[str, np.ndarray]:
        """The per-voxel fields of a PLY file or a point cloud, besides position and colour."""
        observed = self.observed.astype(np.uint8)
        return {"confidence": self.confidence, "label": self.labels, "observed": observed}

    def counts(self) -> dict[str, int]:
        """Return the number of voxels of each non-empty class, by name."""
        counts = np.bincount(self.labels, minlength=len(self.classes)).tolist()
        return {
            entry.name: count for entry, count in zip(self.classes[1:], counts[1:], strict=True)
        }

    def save(self, path: str | Path) -> None:
        """Write a binary PLY file with one vertex for each voxel, atomically."""
        comments = [f"voxel_size_m {self.voxel_size_m}"]
        comments += [f"label {index} {entry.name}" for index, entry in enumerate(self.classes)]
        points = Mesh(self.centers_m, np.empty((0, 3), np.int32), self.colors)
        points.save(path, self.fields, comments)


def read_semantics(
    layer: SemanticLayer, tiles: Iterable[Tile], tsdf: TsdfMap, classes: tuple[SemanticClass, ...]
) -> Semantics:
    """Return the occupied voxels of `tiles`, except those measured as free or probably empty."""
    groups, size_m = defaultdict(list), layer.spec.voxel_size_m
    for tile in tiles:
        x, y = tile.coordinates
        groups[tile.submap_floor.submap.id, x // _GROUP_TILES, y // _GROUP_TILES].append(tile)
    parts = [
        (np.empty((0, 3)), np.empty((0, len(classes) + 1), "u1"), np.empty(0, bool), np.empty(0))
    ]
    for (submap_id, *_), group in groups.items():
        extracted = zip(*(_extract_occupied_voxels(layer, tile) for tile in group), strict=True)
        centers_m, values, occupancy = map(np.concatenate, extracted)
        T_world_submap = group[0].submap_floor.submap.T_world_submap
        cells = tsdf.measure_cells(submap_id, centers_m, size_m)
        observed = cells == CellState.SURFACE.value
        is_kept = observed | ((cells != CellState.FREE.value) & (occupancy >= MIN_OCCUPANCY))
        centers_m = transform_points(T_world_submap, centers_m[is_kept])
        parts.append((centers_m, values[is_kept], observed[is_kept], occupancy[is_kept]))
    centers_m, values, observed, occupancy = map(np.concatenate, zip(*parts, strict=True))
    labels, class_fractions = replace_unsupported_labels(values[:, :-1], values[:, -1], classes)
    confidence = np.where(observed, class_fractions, occupancy).astype(np.float32)
    return Semantics(centers_m, labels, confidence, observed, classes, size_m)


def _extract_occupied_voxels(layer: SemanticLayer, tile: Tile) -> tuple[np.ndarray, ...]:
    """Return the submap-frame centres, scores with labels, and occupancy of non-empty voxels."""
    content, grid = layer.store.read_tile(tile.tile_id), layer.get_tile_grid(tile)
    indices = np.flatnonzero(content[..., -1] != EMPTY)
    voxel_coordinates = np.column_stack(np.unravel_index(indices, grid.spec.shape))[:, ARRAY_AXES]
    centers_m = grid.origin_m + (voxel_coordinates + 0.5) * grid.spec.voxel_size_m
    values = content.reshape(-1, content.shape[-1])[indices, layer.input_class_count :]
    return centers_m, values, calibrate_occupancy(values, voxel_coordinates[:, 2] == 0)
