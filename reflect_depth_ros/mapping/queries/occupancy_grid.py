"""Build a 2D occupancy grid from the ground layer, and from the TSDF where that is missing."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import cv2
import numpy as np
import warp as wp

from ...compute.kernel_launcher import launch_kernel
from ...compute.warp_types import Bytes3, Floats, Ints, Ints2
from ...config import MapConfig
from ...geometry.transforms import transform_points
from ..floor.estimator import get_floor_tolerance_m
from ..ground.layer import (
    DROP_FLAG,
    FLOOR_FLAG,
    HIDDEN_FLAG,
    OBSTACLE_FLAG,
    SAME_STOREY_M,
    GroundLayer,
)
from ..submaps.collection import Submap
from ..voxels.block_window import to_voxel_units
from ..voxels.layout import (
    CORNERS,
    KEY_STRIDES,
    PAGE,
    decode_page_keys,
    to_block_index,
    to_voxel_index,
    unpack_distance,
    unpack_weight,
)
from ..voxels.page_store import PageStore

wp.set_module_options({"enable_backward": False})

_MAX_DROP_M = 4.0  # pages further below the floor are not examined
_OBSTACLE_MARGIN_VOXELS = 0.75  # in front of a surface; detects obstacles thinner than a voxel
_HIDDEN_DEPTH_VOXELS = 2.0  # a voxel further behind a surface is occluded, not an obstacle
_PAGE_AND_ABOVE = np.array([0, KEY_STRIDES[2]])  # key offsets


def _to_cell_value(flags: int) -> int:
    """Return the cell value of a column. An obstacle overrides the floor, and the floor a drop."""
    for flag, value in (OBSTACLE_FLAG, 100), (HIDDEN_FLAG, -1), (FLOOR_FLAG, 0), (DROP_FLAG, 100):
        if flags & flag:
            return value
    return -1


_CELL_VALUES = np.array([_to_cell_value(flags) for flags in range(16)], np.int8)


@dataclass(frozen=True)
class OccupancyGrid:
    """A grid with the conventions of `nav_msgs/OccupancyGrid`, aligned with the world axes."""

    cells: np.ndarray  # (y, x) int8: -1 unknown, 0 free, 100 an obstacle or a drop-off
    resolution_m: float
    origin_m: np.ndarray  # the outer corner of cell [0, 0], at the floor's height


@dataclass(frozen=True)
class GridRequest:
    """The submaps, centre and floor of a grid, in the world frame."""

    submaps: list[Submap]
    center_m: np.ndarray
    floor_z_m: float
    floor_confirmed: bool
    ground: GroundLayer


class GridBuilder:
    """Builds grids from patches: the column flags of single pages.

    A patch is cached until its page or its floor height changes.
    """

    def __init__(self, store: PageStore, config: MapConfig) -> None:
        self._store, self._config = store, config
        self.patches: dict[int, tuple[float, np.ndarray | None]] = {}
        store.change_listeners.append(self._invalidate_patches)

    def close(self) -> None:
        """Stop following the store's changes."""
        self._store.change_listeners.remove(self._invalidate_patches)

    def prepare_patches(self, request: GridRequest, max_pages: int) -> bool:
        """Update up to `max_pages` patches for `build_grid`. Return True if none is left."""
        for submap, keys, submap_floor_z_m in self._select_pages(request):
            stale_keys = self._find_stale_keys(keys, submap_floor_z_m)
            self._update_patches(submap, stale_keys[:max_pages], submap_floor_z_m)
            if (max_pages := max_pages - len(stale_keys)) < 0:
                return False
            for key in self._select_tile_keys(request, submap):
                if not request.ground.has_flags(key):
                    if (max_pages := max_pages - 1) < 0:
                        return False
                    request.ground.get_flags(key)
        return True

    def build_grid(self, request: GridRequest) -> OccupancyGrid | None:
        """Return the grid around `request.center_m`, cropped to the known area, or None."""
        voxel_m = self._config.voxel_size_m
        center_m = request.center_m
        floor_z_m = request.floor_z_m
        layers, used_keys = [], []
        for submap, keys, submap_floor_z_m in self._select_pages(request):
            self._update_patches(
                submap, self._find_stale_keys(keys, submap_floor_z_m), submap_floor_z_m
            )
            patches = {key: self.patches[key][1] for key in keys.tolist()}
            tiles = {
                key: request.ground.get_flags(key)
                for key in self._select_tile_keys(request, submap)
            }
            for flags, is_ground in (patches, False), (tiles, True):
                layers += [
                    (*layer, is_ground)
                    for layer in self._build_layer(
                        submap, flags, submap_floor_z_m, request.floor_confirmed
                    )
                ]
            used_keys += keys.tolist()
        # Evict the patches outside the grid.
        self.patches = {key: self.patches[key] for key in used_keys}
        if not layers:
            return None
        half_size = self._config.grid_size_m / 2 / voxel_m
        low = np.maximum(
            np.min([box[0] for box, *_ in layers], 0), center_m[:2] / voxel_m - half_size
        )
        high = np.minimum(
            np.max([box[1] for box, *_ in layers], 0), center_m[:2] / voxel_m + half_size
        )
        low, high = np.ceil(low).astype(np.int64), np.floor(high).astype(np.int64)
        columns = np.zeros(np.maximum(high - low, 1)[::-1], np.uint8)
        for box, to_world, image, is_ground in layers:
            (x0, y0), (x1, y1) = np.clip(box, low, high).astype(np.int64) - low
            if x1 > x0 and y1 > y0:
                warp = to_world - np.array([[0, 0, low[0] + x0], [0, 0, low[1] + y0]])
                size = int(x1 - x0), int(y1 - y0)
                warped = cv2.warpAffine(image, warp, size, flags=cv2.INTER_NEAREST)
                if is_ground:  # it includes the evidence of older submaps
                    columns[y0:y1, x0:x1] *= warped == 0
                columns[y0:y1, x0:x1] |= warped
        return OccupancyGrid(
            _CELL_VALUES[columns], voxel_m, np.append((low - 0.5) * voxel_m, floor_z_m)
        )

    def _invalidate_patches(self, keys: list[int]) -> None:
        if self.patches:
            for key in keys:
                self.patches.pop(key, None)

    def _select_pages(self, request: GridRequest) -> Iterator[tuple[Submap, np.ndarray, float]]:
        """Yield each submap on this storey, its page keys in the grid, and its floor height."""
        center_m, floor_z_m = request.center_m, request.floor_z_m
        for submap in request.submaps:
            z_offset_m = (
                transform_points(submap.T_world_submap, submap.center_m)[2] - submap.center_m[2]
            )
            submap_floor_z_m = submap.floor_z_m
            if submap_floor_z_m is None or (request.floor_confirmed and not submap.floor_confirmed):
                submap_floor_z_m = floor_z_m - z_offset_m
            if abs(submap_floor_z_m + z_offset_m - floor_z_m) < SAME_STOREY_M:
                keys = self._select_keys(submap, center_m, submap_floor_z_m)
                yield submap, keys, submap_floor_z_m

    def _find_stale_keys(self, keys: np.ndarray, floor_z_m: float) -> np.ndarray:
        stale_keys = [
            key for key in keys.tolist() if self.patches.get(key, (None,))[0] != floor_z_m
        ]
        return np.array(stale_keys, np.int64)

    def _select_keys(self, submap: Submap, center_m: np.ndarray, floor_z_m: float) -> np.ndarray:
        """Return the keys of the pages to project, within the grid's area and height range."""
        if not submap.needs_projection:
            return np.empty(0, np.int64)
        config, page_m = self._config, PAGE * self._config.voxel_size_m
        keys = np.fromiter(self._store.submap_keys[submap.id], np.int64)
        page_centers_m = (decode_page_keys(keys) + 0.5) * page_m
        world_centers_m = transform_points(submap.T_world_submap, page_centers_m)
        offsets_m = np.abs(world_centers_m - center_m)[:, :2]
        height_m = page_centers_m[:, 2] - floor_z_m
        in_range = (height_m > -_MAX_DROP_M - page_m / 2) & (
            height_m < config.obstacle_max_height_m + page_m / 2
        )
        return np.sort(keys[in_range & (offsets_m < config.grid_size_m / 2 + page_m).all(axis=1)])

    def _select_tile_keys(self, request: GridRequest, submap: Submap) -> list[int]:
        """Return the keys of the submap's ground tiles that overlap the grid's area."""
        page_m = PAGE * self._config.voxel_size_m
        keys = np.fromiter(request.ground.tiles.submap_keys.get(submap.id, ()), np.int64)
        centers_m = transform_points(submap.T_world_submap, (decode_page_keys(keys) + 0.5) * page_m)
        offsets_m = np.abs(centers_m - request.center_m)[:, :2]
        return keys[(offsets_m < self._config.grid_size_m / 2 + page_m).all(axis=1)].tolist()

    def _update_patches(self, submap: Submap, stale_keys: np.ndarray, floor_z_m: float) -> None:
        config, store, voxel_m = self._config, self._store, self._config.voxel_size_m
        max_dip_m = get_floor_tolerance_m(submap.center_m[2] - floor_z_m)
        for batch, rows in store.iterate_batches(stale_keys, _PAGE_AND_ABOVE):
            page_z = decode_page_keys(batch)[:, 2] * PAGE
            floor_heights = (floor_z_m / voxel_m - page_z).astype("f4")
            slots = store.slots[rows].reshape(-1, 128)
            args = [slots, store.pool.words, store.min_weight, floor_heights]
            args += [config.obstacle_min_height_m / voxel_m, config.obstacle_max_height_m / voxel_m]
            args += [config.truncation_voxels, max_dip_m / voxel_m]
            patches = np.zeros((len(batch), PAGE, PAGE), np.uint8)
            launch_kernel(
                _classify_columns, len(batch) * 16, args, store.device, [patches], grain_size=128
            )
            for key, patch in zip(batch.tolist(), patches, strict=True):
                self.patches[key] = floor_z_m, patch.copy() if patch.any() else None

    def _build_layer(
        self,
        submap: Submap,
        flags_by_key: Mapping[int, np.ndarray | None],
        floor_z_m: float,
        floor_confirmed: bool,
    ) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Return the bounds in cells, (2, 3) transform and flag image of a submap.

        The result is a list with that one tuple, or empty if the submap has no flags.
        """
        patches = {
            key: flags for key, flags in flags_by_key.items() if flags is not None and flags.any()
        }
        if not patches:
            return []
        corners = decode_page_keys(list(patches))[:, :2] * PAGE
        low = corners.min(axis=0)
        size = corners.max(axis=0) - low + PAGE
        image = np.zeros(size[::-1], np.uint8)
        for (x, y), patch in zip((corners - low).tolist(), patches.values(), strict=True):
            image[y : y + PAGE, x : x + PAGE] |= patch
        if not (floor_confirmed or submap.floor_confirmed):
            image &= ~np.uint8(FLOOR_FLAG)
        voxel_m = self._config.voxel_size_m
        T = to_voxel_units(submap.T_world_submap, voxel_m)
        start = transform_points(T, np.append(low, floor_z_m / voxel_m))[:2]
        outline = (CORNERS[:4, :2] * size) @ T[:2, :2].T + start
        box = np.array([np.floor(outline.min(axis=0)), np.ceil(outline.max(axis=0))])
        return [(box, np.column_stack([T[:2, :2], start]), image)]


@wp.kernel
def _classify_columns(
    first_item: int,
    slots: Ints2,
    words: Ints,
    min_weight: int,
    floor_heights: Floats,
    min_height: float,
    max_height: float,
    truncation: float,
    max_dip: float,
    patches: Bytes3,
) -> None:
    """Compute the flags of one column of blocks. Lengths are in voxels.

    Each row of `slots` has the 64 slots of a page, followed by those of the page above it.
    """
    item = first_item + wp.tid()
    page, left, top = item >> 4, (item & 3) * 8, (item & 12) * 2
    for z in range(PAGE):
        slot = slots[page, to_block_index(left, top, z)]
        height = float(z) - floor_heights[page]
        if slot == 0 or height > max_height:
            continue
        slot_above = slots[page, ((z + 1) >> 5) * 64 + to_block_index(left, top, z + 1)]
        for i in range(64):
            x, y = left + (i & 7), top + (i >> 3)
            word, flags = words[to_voxel_index(slot, x, y, z)], int(0)
            if unpack_weight(word) < min_weight:
                continue
            distance = unpack_distance(word)
            # A voxel slightly in front of a surface counts too, for obstacles that are too thin or
            # too low to contain a voxel.
            if (
                height >= wp.max(min_height, 1.0)
                and distance * truncation < _OBSTACLE_MARGIN_VOXELS
            ):
                flags = wp.where(
                    distance * truncation > -_HIDDEN_DEPTH_VOXELS, OBSTACLE_FLAG, HIDDEN_FLAG
                )
            word_above = words[to_voxel_index(slot_above, x, y, z + 1)]
            gradient_z = unpack_distance(word_above) - distance
            # Accept a voxel on the surface, because the one below it is often unobserved.
            on_surface = distance < 0.1 and gradient_z > 0.2 and wp.abs(height) < 0.5
            # A surface height, and therefore free floor, requires 2.5 times `min_weight`.
            is_observed = (
                2 * wp.min(unpack_weight(word), unpack_weight(word_above)) >= 5 * min_weight
            )
            if (word < 0 or on_surface) and word_above >= 0 and is_observed:
                top_height = height - distance / gradient_z
                if top_height < -min_height:
                    flags |= DROP_FLAG
                elif top_height > min_height:
                    flags |= OBSTACLE_FLAG
                # Behind an edge, the truncation band continues under free space. The limit on the
                # gradient excludes it.
                elif gradient_z < 1.0 and wp.abs(top_height) < max_dip:
                    flags |= FLOOR_FLAG
            patches[page, y, x] = patches[page, y, x] | wp.uint8(flags)
