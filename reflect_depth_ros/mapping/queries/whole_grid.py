"""Builds the occupancy grid of a whole map, for export, while fusion may continue."""

import math
from collections.abc import Callable

import numpy as np

from ...compute.executor import MapExecutor
from ...config import MapConfig
from ...errors import InputError
from ...geometry.transforms import transform_points
from ..voxels.layout import PAGE, decode_page_keys
from ..voxels.page_store import PageStore
from .occupancy_grid import GridBuilder, GridRequest, OccupancyGrid

_PAGES_PER_STEP = 128  # bounds the time for which one step delays a frame
_MAX_CELL_COUNT = 2**29  # a square of 926 m at 4 cm; it needs about 1.5 GB of memory


def build_whole_grid(
    store: PageStore,
    config: MapConfig,
    create_request: Callable[[], GridRequest | None],
    executor: MapExecutor,
) -> OccupancyGrid | None:
    """Return the uncropped grid of the submaps that `create_request` returns.

    It has its own `GridBuilder`, since the live grid evicts the patches outside its area.
    """

    def start_builder() -> tuple[GridBuilder, int]:
        page_count = sum(map(len, store.submap_keys.values()))
        return GridBuilder(store, config.model_copy(update={"grid_size_m": math.inf})), page_count

    def prepare_patches() -> bool:
        request = create_request()
        return request is None or builder.prepare_patches(request, pages_per_step)

    def build_grid() -> OccupancyGrid | None:
        if (request := create_request()) is None:
            return None
        _check_extent(store, request, config.voxel_size_m)
        return builder.build_grid(request)

    builder, page_count = executor(start_builder)
    # Each step scans all keys, so a large map takes larger steps, which keeps the total linear.
    pages_per_step = max(_PAGES_PER_STEP, page_count // 32)
    try:
        # Fusion invalidates patches meanwhile, so the number of steps is limited.
        any(executor(prepare_patches) for _ in range(page_count // pages_per_step))
        return executor(build_grid)
    finally:
        executor(builder.close)


def _check_extent(store: PageStore, request: GridRequest, voxel_size_m: float) -> None:
    page_m = PAGE * voxel_size_m
    corners_m = [
        transform_points(submap.T_world_submap, decode_page_keys(list(keys)) * page_m)
        for submap in request.submaps
        if (keys := store.submap_keys.get(submap.id))
    ]
    if corners_m:
        width_m, height_m, _ = np.ptp(np.concatenate(corners_m), axis=0) + page_m
        if width_m * height_m > _MAX_CELL_COUNT * voxel_size_m**2:
            raise InputError(
                f"The map spans {width_m:.0f} x {height_m:.0f} m, and a grid holds at most "
                f"{_MAX_CELL_COUNT:,} cells. Increase map.voxel_size_m ({voxel_size_m:g}), or map "
                "the site in parts."
            )
