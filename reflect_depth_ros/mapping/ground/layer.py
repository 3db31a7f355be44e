"""The ground layer of each submap: updated from depth and the driven path, and read as flags."""

from typing import Any

import cv2
import numpy as np

from ...compute.kernel_launcher import KernelLauncher
from ...compute.warp_types import to_mat33, to_vec3
from ...config import MapConfig
from ...geometry import Camera
from ...geometry.region import Region
from ...geometry.transforms import invert_transform, transform_points
from ..integration.depth_tiles import TiledDepth
from ..submaps.collection import Submap, SubmapCollection
from ..voxels.block_window import to_voxel_units
from ..voxels.layout import MAX_PAGE_COORDINATE, PAGE, decode_page_keys, encode_page_keys
from . import evidence
from .evidence import BUMP, DROP, FLOOR, IS_OWN, MIN_EVIDENCE, PRECISION, TOP
from .surface import GroundSurface
from .tiles import TILE_SHAPE, GroundTiles

FLOOR_FLAG, DROP_FLAG, OBSTACLE_FLAG, HIDDEN_FLAG = 1, 2, 4, 8  # of a cell; hidden is never free
SAME_STOREY_M = 1.0  # a submap whose floor height differs by more is on another storey
_SAME_LEVEL_M = 0.35  # the drop-offs of a floor at another height do not concern the robot
_FLOOR_TOLERANCE_M = 0.03  # for a camera under 0.4 m high
_FLOOR_TOLERANCE_FRACTION = 0.075  # of the camera's height, with which the depth error grows
_FLOOR_RANGE_RATIO = 6.5  # of the camera's height: predicted floor counts down to a 9 degree ray
_MIN_FLOOR_RANGE_M = 1.5  # for a very low camera
_CERTAIN_EVIDENCE = 2.9  # three views from 2 m; such an obstacle counts whatever the floor under it
_OCCUPIED_RATIO = 0.4  # of an obstacle's evidence to the floor's; less makes a cell unknown
_NEGLIGIBLE_RATIO = (
    0.05  # of an obstacle's evidence to the floor's; less does not make a cell unknown
)
_SAMPLED_WIDTH_PX = 320
_CELL_OFFSETS = np.indices((PAGE, PAGE))[::-1].transpose(1, 2, 0)  # [y, x] is (x, y)
_DRIVEN_CELL = np.full(evidence.CHANNEL_COUNT, -evidence.MAX_VIEW_WEIGHT, np.float32)
_DRIVEN_CELL[[IS_OWN, TOP, PRECISION, FLOOR]] = (
    1,
    0,
    evidence.MAX_VIEW_WEIGHT,
    evidence.MAX_VIEW_WEIGHT,
)


class GroundLayer:
    """Cells of the voxels' size, with evidence at heights above the local ground."""

    def __init__(self, config: MapConfig, submaps: SubmapCollection, tiles: GroundTiles) -> None:
        self._config, self._submaps, self.tiles = config, submaps, tiles
        self._flags: dict[int, np.ndarray] = {}  # by key, until the tile changes
        self._view_keys: list[int] = []  # of the tiles that the last frame covered
        self._scatter_hits = KernelLauncher(evidence.scatter_hits)
        self._update_cells = KernelLauncher(evidence.update_cells)

    def integrate_frame(
        self,
        submap: Submap,
        frame: TiledDepth,
        camera: Camera,
        T_submap_cam: np.ndarray,
        ground: GroundSurface,
        range_m: float,
    ) -> None:
        """Add the depth of `frame` up to `range_m`. `ground` has the axes of `submap`."""
        config, cell_m, position_m = self._config, self._config.voxel_size_m, T_submap_cam[:3, 3]
        corners = camera.rays()[[0, 0, -1, -1], [0, -1, 0, -1]] * range_m
        outline_m = transform_points(T_submap_cam, np.vstack([corners, np.zeros(3)]))[:, :2]
        keys, first_cell, cells = self._read_window(submap, outline_m)
        to_image = frame.frustum.to_image / cell_m
        view: Any = evidence.GroundView()
        view.first_cell_m = to_vec3(np.append(first_cell * cell_m - position_m[:2], 0))
        view.to_image, view.from_image = to_mat33(to_image), to_mat33(np.linalg.inv(to_image))
        view.cell_m, view.max_depth_m = cell_m, min(range_m, config.max_depth_m)
        view.min_confidence, view.carve_confidence = config.min_confidence, config.carve_confidence
        band_m = config.height_band_m
        tolerance_m = max(_FLOOR_TOLERANCE_M, -_FLOOR_TOLERANCE_FRACTION * ground.plane[2])
        view.floor_tolerance_m = tolerance_m = min(tolerance_m, band_m[0])
        view.max_floor_depth_m = view.max_depth_m
        if frame.confidence is not None:
            view.max_floor_depth_m = max(_MIN_FLOOR_RANGE_M, -_FLOOR_RANGE_RATIO * ground.plane[2])
        view.decay_factor = frame.parameters.decay_factor
        view.pixel_area = 1 / (camera.fx * camera.fy)
        view.stride_px = stride_px = max(
            1, round(camera.width / _SAMPLED_WIDTH_PX * min(1, cell_m / 0.04))
        )
        edges_m = np.append(tolerance_m, np.interp(evidence.BIN_EDGE_FRACTIONS, (0, 1), band_m))
        depth_m = frame.depth_m.reshape(camera.height, camera.width)
        args = [view, ground, edges_m.astype(np.float32), depth_m, frame.confidence]
        hits = np.zeros((*cells.shape[:2], evidence.HIT_CHANNEL_COUNT), np.float32)
        row_count = -(-camera.height // stride_px)
        self._scatter_hits(row_count, args, [hits], grain_size=row_count)
        self._update_cells(len(cells), [*args, hits], [cells], grain_size=len(cells))
        self._write_window(keys, cells)
        self._view_keys = keys.ravel().tolist()

    def mark_driven(self, submap: Submap, start_m: np.ndarray, end_m: np.ndarray) -> None:
        """Make the cells free that the robot covered between two (2,) positions in `submap`."""
        radius_m, step_m = self._config.robot_radius_m, end_m - start_m

        def is_covered(centers_m: np.ndarray) -> np.ndarray:
            offsets_m = centers_m - start_m
            fractions = np.clip(offsets_m @ step_m / max(step_m @ step_m, 1e-12), 0, 1)
            return np.linalg.norm(offsets_m - fractions[..., None] * step_m, axis=2) < radius_m

        outline_m = np.array([m + r for m in (start_m, end_m) for r in (-radius_m, radius_m)])
        keys, first_cell, cells = self._read_window(submap, outline_m)
        indices = np.indices(cells.shape[:2])[::-1].transpose(1, 2, 0)
        cells[is_covered((first_cell + indices) * self._config.voxel_size_m)] = _DRIVEN_CELL
        self._write_window(keys, cells)

    def clear_region(self, submap: Submap, region: Region) -> None:
        """Make the cells of `submap` unknown that are in `region`, which is in the world."""
        cell_m = self._config.voxel_size_m
        region = region.apply_transform(invert_transform(submap.T_world_submap))
        keys = np.fromiter(self.tiles.submap_keys.get(submap.id, ()), np.int64)
        is_near = region.is_near((decode_page_keys(keys) + 0.5) * PAGE * cell_m, PAGE * cell_m)
        for key in keys[is_near].tolist():
            centers_m = (decode_page_keys(key)[:2] * PAGE + _CELL_OFFSETS) * cell_m
            is_kept = ~region.contains_points(centers_m)
            self._write_tile(key, self.tiles.read_tile(key) * is_kept[..., None])
            self.tiles.evict_tiles()

    def continue_in_submap(self, submap: Submap) -> None:
        """Copy the tiles of the last view to a new `submap` with the same lattice."""
        for key in filter(self.tiles.__contains__, self._view_keys):
            copy_key = int(encode_page_keys(submap.id, decode_page_keys(key)))
            self._write_tile(copy_key, self.tiles.read_tile(key))
        self._view_keys = []
        for submap_id in self.tiles.submap_keys.keys() - self._submaps.by_id.keys():
            self.remove_submap(submap_id)

    def remove_submap(self, submap_id: int) -> None:
        """Delete all cells of a submap."""
        for key in self.tiles.remove_submap(submap_id):
            self._flags.pop(key, None)

    def find_drop_off_edges(self, center_m: np.ndarray, radius_m: float) -> np.ndarray:
        """Return the (N, 3) world positions of the drop-off cells that outline each drop-off.

        `center_m` is on the floor. A cell is omitted if a newer submap has observed floor there.
        """
        cell_m, points_m = self._config.voxel_size_m, np.empty((0, 3))
        for submap in self._submaps.find_nearby(center_m, radius_m):
            T_submap_world = invert_transform(submap.T_world_submap)
            position_m = transform_points(T_submap_world, center_m)
            if submap.floor_z_m is None or abs(position_m[2] - submap.floor_z_m) > _SAME_LEVEL_M:
                continue
            keys = np.fromiter(self.tiles.submap_keys.get(submap.id, ()), np.int64)
            offsets_m = ((decode_page_keys(keys) + 0.5) * PAGE * cell_m - position_m)[:, :2]
            for key in keys[np.hypot(*offsets_m.T) < radius_m].tolist():
                flags, first_cell = self.get_flags(key), decode_page_keys(key)[:2] * PAGE
                cells = (
                    np.rint(transform_points(T_submap_world, points_m)[:, :2] / cell_m) - first_cell
                )
                is_replaced = ((cells >= 0) & (cells < PAGE)).all(axis=1)
                is_replaced[is_replaced] = (
                    flags[tuple(cells[is_replaced].astype(int).T[::-1])] == FLOOR_FLAG
                )
                is_drop = (flags == DROP_FLAG).view(np.uint8)
                is_edge = is_drop > cv2.erode(is_drop, None, borderValue=0)
                edges_m = np.insert(
                    (first_cell + _CELL_OFFSETS[is_edge]) * cell_m, 2, submap.floor_z_m, axis=1
                )
                points_m = np.vstack(
                    [points_m[~is_replaced], transform_points(submap.T_world_submap, edges_m)]
                )
        return points_m

    def has_flags(self, key: int) -> bool:
        """Return whether `get_flags` is cached for a tile."""
        return key in self._flags

    def get_flags(self, key: int) -> np.ndarray:
        """Return the (PAGE, PAGE) flags of a tile: 0 where its submap has observed nothing."""
        if key not in self._flags:
            self._flags[key] = _classify_cells(self.tiles.read_tile(key))
        return self._flags[key]

    def _read_window(
        self, submap: Submap, outline_m: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the keys, the first cell and a copy of the tiles around (N, 2) `outline_m`."""
        pages = np.floor((outline_m / self._config.voxel_size_m + 0.5) / PAGE).astype(np.int64)
        low, high = pages.min(axis=0), pages.max(axis=0) + 1
        y, x = np.mgrid[low[1] : high[1], low[0] : high[0]]
        keys = encode_page_keys(submap.id, np.dstack([x, y, 0 * x]))
        cells = np.zeros((len(keys), PAGE, keys.shape[1], *TILE_SHAPE[1:]), np.float32)
        for (row, column), key in np.ndenumerate(keys):
            if int(key) in self.tiles:
                cells[row, :, column] = self.tiles.read_tile(int(key))
            elif len(self.tiles.submap_keys) > 1 or submap.id not in self.tiles.submap_keys:
                self._inherit_tile(submap, int(key), cells[row, :, column])
        return keys, low * PAGE, cells.reshape(PAGE * len(keys), -1, TILE_SHAPE[2])

    def _write_window(self, keys: np.ndarray, cells: np.ndarray) -> None:
        tiles = cells.reshape(len(keys), PAGE, keys.shape[1], *TILE_SHAPE[1:])
        for (row, column), key in np.ndenumerate(keys):
            self._write_tile(int(key), tiles[row, :, column].copy())
        self.tiles.evict_tiles(2 * max(keys.size, len(self._view_keys)))

    def _write_tile(self, key: int, tile: np.ndarray) -> None:
        self.tiles.write_tile(key, tile)
        self._flags.pop(key, None)

    def _inherit_tile(self, submap: Submap, key: int, tile: np.ndarray) -> None:
        """Fill a new `tile` from older submaps, so that their evidence continues to count."""
        cell_m = self._config.voxel_size_m
        indices = np.insert(decode_page_keys(key)[:2] * PAGE + _CELL_OFFSETS, 2, 0, axis=2)
        center_m = np.append(indices[PAGE // 2, PAGE // 2, :2] * cell_m, submap.floor_z_m or 0)
        center_m = transform_points(submap.T_world_submap, center_m)
        for older in self._submaps.find_nearby(center_m, PAGE * cell_m):
            T_older_world = invert_transform(older.T_world_submap)
            if older.id >= submap.id or older.floor_z_m is None:
                continue
            if abs(transform_points(T_older_world, center_m)[2] - older.floor_z_m) > SAME_STOREY_M:
                continue
            T_older_submap = to_voxel_units(T_older_world @ submap.T_world_submap, cell_m)
            sources = np.rint(transform_points(T_older_submap, indices)).astype(np.int64)
            pages = np.clip(sources // PAGE, -MAX_PAGE_COORDINATE, MAX_PAGE_COORDINATE - 1)
            source_keys = encode_page_keys(older.id, pages * (1, 1, 0))
            for source_key in filter(self.tiles.__contains__, np.unique(source_keys).tolist()):
                values = self.tiles.read_tile(source_key)[
                    sources[..., 1] % PAGE, sources[..., 0] % PAGE
                ]
                is_copied = (source_keys == source_key) & (values[..., IS_OWN] > 0)
                tile[is_copied] = values[is_copied]
        tile[..., IS_OWN] = 0


def _classify_cells(tile: np.ndarray) -> np.ndarray:
    obstacle = tile[..., BUMP + 1 :].max(axis=2)
    is_doubtful = obstacle > _NEGLIGIBLE_RATIO * tile[..., FLOOR]
    conditions = [
        tile[..., IS_OWN] == 0,
        obstacle > np.clip(_OCCUPIED_RATIO * tile[..., FLOOR], MIN_EVIDENCE, _CERTAIN_EVIDENCE),
        tile[..., DROP] > MIN_EVIDENCE,
        is_doubtful | (tile[..., FLOOR] < 0) | (tile[..., BUMP] > 0) | (tile[..., DROP] > 0),
        tile[..., FLOOR] > MIN_EVIDENCE,
    ]
    flags = [0, OBSTACLE_FLAG, DROP_FLAG, HIDDEN_FLAG, FLOOR_FLAG]
    return np.select(conditions, flags, 0).astype(np.uint8)
