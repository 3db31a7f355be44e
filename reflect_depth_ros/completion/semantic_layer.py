"""A world-fixed layer of voxel columns that start at the floor and move with their submaps."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from ..geometry.region import Region
from ..geometry.transforms import invert_transform, transform_points
from ..geometry.voxel_grid import BELOW_FLOOR_M, GridSpec, VoxelGrid
from ..mapping.submaps.collection import Submap, SubmapCollection
from .tile_store import TILE_COLUMNS, TileStore

# A tile follows a smaller change of floor height; after a larger one it is discarded.
_SAME_FLOOR_M = 0.15
_STOREY_SEPARATION_M = 2.0  # a tile over this far above or below is on another storey, and stays

TileCoordinates = tuple[int, int]  # in tiles, along the submap's x and y
GridSlices = tuple[slice, slice, slice]


@dataclass(frozen=True)
class SubmapFloor:
    """A submap and a floor height. Tiles with the same pair share one voxel lattice."""

    submap: Submap
    floor_z_m: float  # in the submap's frame


@dataclass(frozen=True)
class Tile:
    """A square of `TILE_COLUMNS` by `TILE_COLUMNS` voxel columns."""

    submap_floor: SubmapFloor
    coordinates: TileCoordinates
    tile_id: int  # in the `TileStore`


class SemanticLayer:
    """Tiles of voxels. Each voxel stores bytes: its class votes, its class scores, then its label.

    Updates go to the current `SubmapFloor`, which adopts older tiles as the camera approaches them.
    Each position is therefore stored once, and its data survives new submaps and floor estimates.
    """

    def __init__(
        self, spec: GridSpec, input_class_count: int, output_class_count: int, budget_bytes: int
    ) -> None:
        self.spec, self.input_class_count, self.output_class_count = (
            spec,
            input_class_count,
            output_class_count,
        )
        self.store = TileStore(
            spec.shape[1], input_class_count + output_class_count + 1, budget_bytes
        )
        self._tiles: dict[int, dict[TileCoordinates, list[Tile]]] = {}  # by submap id

    def iter_tiles(self) -> Iterator[Tile]:
        """Yield every tile, including those of unplaced submaps."""
        for submap_id in self._tiles:
            yield from self._iter_submap_tiles(submap_id)

    def find_tiles_near(
        self, submaps: SubmapCollection, point_m: np.ndarray, radius_m: float
    ) -> list[Tile]:
        """Return the tiles within `radius_m` of the world point `point_m`, newest submap first."""
        tiles, tile_m = [], TILE_COLUMNS * self.spec.voxel_size_m
        radius_tiles = radius_m / tile_m + math.sqrt(0.5)
        for submap in submaps.find_nearby(point_m, radius_m + tile_m)[::-1]:
            stacks = self._tiles.get(submap.id, {})
            center = (
                transform_points(invert_transform(submap.T_world_submap), point_m)[:2] / tile_m
                - 0.5
            )
            ranges = (
                range(math.ceil(value - radius_tiles), math.floor(value + radius_tiles) + 1)
                for value in center
            )
            for xy in stacks if len(stacks) < 4 * radius_tiles**2 else product(*ranges):
                if xy in stacks and math.dist(xy, center) <= radius_tiles:
                    tiles += stacks[xy]
        return tiles

    def get_tile_grid(self, tile: Tile) -> VoxelGrid:
        """Return the voxel grid of `tile`, in its submap's frame."""
        size_m = self.spec.voxel_size_m
        x_m, y_m = (index * TILE_COLUMNS * size_m for index in tile.coordinates)
        spec = GridSpec(self.store.shape[:3], size_m)
        return VoxelGrid(spec, np.array([x_m, y_m, tile.submap_floor.floor_z_m - BELOW_FLOOR_M]))

    def add_tile(
        self, submap_floor: SubmapFloor, coordinates: TileCoordinates, tile_id: int
    ) -> Tile:
        """Register the stored tile `tile_id` at `coordinates`, and return it."""
        tile = Tile(submap_floor, coordinates, tile_id)
        self._tiles.setdefault(submap_floor.submap.id, {}).setdefault(coordinates, []).append(tile)
        return tile

    def iter_tile_views(
        self, submap_floor: SubmapFloor, grid: VoxelGrid, column_mask: np.ndarray | None = None
    ) -> Iterator[tuple[np.ndarray, GridSlices]]:
        """Yield a writable view of each tile that overlaps `grid`, with the grid's matching slices.

        Without `column_mask`, yield the existing tiles. With an (X, Y) `column_mask`, yield the
        tiles under it, creating them if needed. A view is valid until the next one is yielded.
        """
        first_column = np.rint(grid.origin_m[:2] / self.spec.voxel_size_m).astype(np.int64).tolist()
        spans = (
            _split_into_tiles(start, count)
            for start, count in zip(first_column, grid.spec.shape[::2], strict=True)
        )
        for (x, tile_xs, xs), (y, tile_ys, ys) in product(*spans):
            stack = self._tiles.get(submap_floor.submap.id, {}).get((x, y), [])
            tile = next(
                (tile for tile in stack if tile.submap_floor.floor_z_m == submap_floor.floor_z_m),
                None,
            )
            if tile if column_mask is None else column_mask[xs, ys].any():
                tile = tile or self.add_tile(submap_floor, (x, y), self.store.add_tile())
                yield self.store.edit_tile(tile.tile_id)[tile_xs, :, tile_ys], (xs, slice(None), ys)

    def adopt_tiles(
        self, submaps: SubmapCollection, submap_floor: SubmapFloor, grid: VoxelGrid
    ) -> None:
        """Move to `submap_floor` all other tiles near `grid`, and those of dropped submaps."""
        half_m = np.array(grid.spec.shape[::2]) * grid.spec.voxel_size_m / 2
        center_m = grid.origin_m + np.append(half_m, 0)
        center_m = transform_points(submap_floor.submap.T_world_submap, center_m)
        for tile in self.find_tiles_near(submaps, center_m, math.hypot(*half_m)):
            if (tile.submap_floor.submap.id, tile.submap_floor.floor_z_m) != (
                submap_floor.submap.id,
                submap_floor.floor_z_m,
            ):
                self._move_tile(tile, submap_floor, _STOREY_SEPARATION_M)
        for submap_id in self._tiles.keys() - submaps.by_id.keys():
            for tile in list(self._iter_submap_tiles(submap_id)):
                self._move_tile(tile, submap_floor, math.inf)

    def clear_region(self, submaps: SubmapCollection, region: Region) -> None:
        """Erase the votes, scores and labels of the columns in `region`, which is in the world."""
        placed_ids = {submap.id for submap in submaps.list_placed()}
        tile_m = TILE_COLUMNS * self.spec.voxel_size_m
        for tile in self.iter_tiles():
            submap, grid = tile.submap_floor.submap, self.get_tile_grid(tile)
            corner_m = transform_points(submap.T_world_submap, grid.origin_m)
            if submap.id in placed_ids and region.is_near(corner_m, 2 * tile_m):
                centers_m = transform_points(submap.T_world_submap, grid.compute_centers_m()[:, 0])
                x, y = np.nonzero(region.contains_points(centers_m))
                if len(x):
                    self.store.edit_tile(tile.tile_id)[x, :, y] = 0

    def _iter_submap_tiles(self, submap_id: int) -> Iterator[Tile]:
        return (tile for stack in self._tiles[submap_id].values() for tile in stack)

    def _move_tile(self, tile: Tile, submap_floor: SubmapFloor, max_step_m: float) -> None:
        """Resample `tile` into `submap_floor` and remove it, if it is within `max_step_m` in z.

        Its data is discarded if the floors differ by `_SAME_FLOOR_M` or more, or if the submaps are
        in different frames.
        """
        source, size_m = self.get_tile_grid(tile), self.spec.voxel_size_m
        T_new_old = (
            invert_transform(submap_floor.submap.T_world_submap)
            @ tile.submap_floor.submap.T_world_submap
        )
        half_m = TILE_COLUMNS * size_m / 2
        center_m = source.origin_m + np.array([half_m, half_m, BELOW_FLOOR_M])
        center_m = transform_points(T_new_old, center_m)
        step_m = abs(center_m[2] - submap_floor.floor_z_m)
        if step_m > max_step_m:
            return
        if step_m < _SAME_FLOOR_M and tile.submap_floor.submap.frame == submap_floor.submap.frame:
            side = math.ceil(TILE_COLUMNS * math.sqrt(2)) + 2
            corner_m = np.floor(center_m[:2] / size_m - side / 2) * size_m
            target = VoxelGrid(GridSpec((side, 1, side), size_m), np.append(corner_m, center_m[2]))
            points_m = transform_points(
                invert_transform(T_new_old), target.compute_centers_m()[:, 0]
            )
            points_m[..., 2] = source.origin_m[2] + size_m / 2
            self._copy_columns(
                self.store.read_tile(tile.tile_id),
                source.find_voxel_indices(points_m),
                submap_floor,
                target,
            )
        self._remove_tile(tile)

    def _copy_columns(
        self,
        content: np.ndarray,
        source_indices: np.ndarray,
        submap_floor: SubmapFloor,
        grid: VoxelGrid,
    ) -> None:
        """Copy columns of `content` into `grid`, where they rank higher than the existing ones.

        `source_indices` is (X, Y): the flat index in `content` of each column's lowest voxel, or
        -1.
        """
        x, _, y = np.unravel_index(np.maximum(source_indices, 0), content.shape[:3])
        ranks = np.where(source_indices >= 0, self._rank_columns(content)[x, y], 0)
        for view, (xs, _, ys) in self.iter_tile_views(submap_floor, grid, ranks > 0):
            i, j = np.nonzero(ranks[xs, ys] > self._rank_columns(view))
            view[i, :, j] = content[x[xs, ys][i, j], :, y[xs, ys][i, j]]

    def _rank_columns(self, content: np.ndarray) -> np.ndarray:
        """Return each column's rank: 2 with votes, 1 with only predictions, and 0 if unused."""
        maxima = content.max(axis=1)
        return maxima.any(axis=2).astype(int) + maxima[..., : self.input_class_count].any(axis=2)

    def _remove_tile(self, tile: Tile) -> None:
        self.store.remove_tile(tile.tile_id)
        stacks = self._tiles[tile.submap_floor.submap.id]
        stacks[tile.coordinates] = [
            other for other in stacks[tile.coordinates] if other is not tile
        ]
        if not stacks[tile.coordinates]:
            del stacks[tile.coordinates]
        if not stacks:
            del self._tiles[tile.submap_floor.submap.id]


def _split_into_tiles(start: int, count: int) -> list[tuple[int, slice, slice]]:
    """Split `count` columns from `start`, along one axis, at the tile boundaries.

    Return (tile coordinate, slice of the tile, slice of the columns) for each tile.
    """
    spans = []
    for tile in range(start // TILE_COLUMNS, (start + count - 1) // TILE_COLUMNS + 1):
        corner = tile * TILE_COLUMNS
        low, high = max(start, corner), min(start + count, corner + TILE_COLUMNS)
        spans.append((tile, slice(low - corner, high - corner), slice(low - start, high - start)))
    return spans
