"""Classify the points of one depth frame for a planner's costmap, without using the TSDF."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import warp as wp

from ...compute.kernel_launcher import launch_kernel
from ...compute.warp_types import Floats, Floats2, Floats3, Mat33, to_mat33
from ...config import MapConfig
from ...geometry import Camera
from ..ground.surface import GroundSurface, get_ground_z, is_on_ramp
from ..integration.depth_tiles import MIN_DEPTH_M, NO_DEPTH_M, read_confidence
from .drop_offs import DropOffMemory

wp.set_module_options({"enable_backward": False})

_TILE_COLUMNS = 80  # across the image; bounds the size of the point clouds
_DROP_MARK_HEIGHT_M = 0.2  # of the virtual fence on a drop-off: within a costmap's height band
_TOO_CLOSE_DEPTH_M = 0.5  # an upper bound on the minimum range of common depth cameras
_CATEGORY_COUNT = 5
_MARK, _UNSURE, _FLOOR, _BEYOND, _DROP = range(_CATEGORY_COUNT)


@dataclass(frozen=True)
class Obstacles:
    """(N, 3) float32 points in the camera's optical frame."""

    marks_m: np.ndarray  # confident points in the height band, and a virtual fence on drop-offs
    unsure_m: np.ndarray  # low-confidence points in the band: for marking, never for clearing
    # Confident floor points. Those below the floor are moved along their rays onto it. Empty while
    # the floor is unconfirmed.
    floor_m: np.ndarray
    beyond_m: np.ndarray  # confident points above the band, out of range or up a ramp: clear only
    floor_z_m: float | None  # in `odom`. While None, all points in range are marks or unsure
    drop_offs_m: np.ndarray  # the virtual fence on nearby drop-offs of this and earlier frames


def find_obstacles(
    config: MapConfig,
    depth_m: np.ndarray,
    confidence: np.ndarray | None,
    camera: Camera,
    T_odom_cam: np.ndarray,
    floor_z_m: float | None,
    ground: "GroundSurface | None",  # a Warp struct has no `|`
    is_floor_confirmed: bool,
    drop_offs: DropOffMemory,
) -> Obstacles:
    """Classify a frame's points by their height above `ground`, and update `drop_offs`.

    `ground` has the axes of `odom`. It is None if `floor_z_m` is.
    """
    tile_px = -(-camera.width // _TILE_COLUMNS)
    rows, columns = -(-camera.height // tile_px), -(-camera.width // tile_px)
    points = np.zeros((_CATEGORY_COUNT, rows * columns, 3), np.float32)
    up = T_odom_cam[2, :3]
    band_m = config.height_band_m
    flat_confidence = None if confidence is None else confidence.ravel()
    args: list[object] = [depth_m, flat_confidence, camera.rays(), tile_px]
    args += [to_mat33(T_odom_cam[:3, :3]), GroundSurface() if ground is None else ground]
    args += (-np.inf, np.inf) if ground is None else band_m
    args += [config.max_depth_m, config.carve_confidence]
    launch_kernel(_classify_tile, rows * columns, args, outputs=[points], grain_size=rows * columns)
    marks, unsure, floor, beyond, drops = (category[category[:, 2] != 0] for category in points)
    fence_offset_m = (up * min(_DROP_MARK_HEIGHT_M, sum(band_m) / 2)).astype(np.float32)
    marks, remembered = np.concatenate([marks, drops + fence_offset_m]), drops
    if floor_z_m is not None and ground is not None:
        if ground.width_m:
            drop_offs.remove_points(T_odom_cam[:3, 3], partial(is_on_ramp, ground))
        remembered = drop_offs.update_points(
            drops, depth_m, confidence, camera, T_odom_cam, floor_z_m
        )
    if not is_floor_confirmed:  # it may be a table top, so its points may mark but never clear
        unsure, floor = np.concatenate([unsure, floor]), floor[:0]
    return Obstacles(marks, unsure, floor, beyond, floor_z_m, remembered + fence_offset_m)


def fill_too_close(
    depth_m: np.ndarray, confidence: np.ndarray | None, too_close: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return depth and confidence in which `too_close` pixels have confidence 0.

    Their depth is set to its upper bound: the frame's minimum depth, or `_TOO_CLOSE_DEPTH_M` if
    that is less.
    """
    is_measured = (depth_m > MIN_DEPTH_M) & ~too_close
    filled_m = np.where(too_close, depth_m[is_measured].min(initial=_TOO_CLOSE_DEPTH_M), depth_m)
    confidence = np.ones_like(depth_m) if confidence is None else confidence
    return filled_m, np.where(too_close, np.float32(0), confidence)


@wp.kernel
def _classify_tile(
    first_item: int,
    depth_m: Floats2,
    confidence: Floats,
    rays: Floats3,
    tile_px: int,
    R_odom_cam: Mat33,
    ground: GroundSurface,
    min_height_m: float,
    max_height_m: float,
    max_depth_m: float,
    carve_confidence: float,
    points: Floats3,
) -> None:
    """Keep a tile's nearest point of each category, so that downsampling preserves thin objects."""
    tile = first_item + wp.tid()
    height, width = depth_m.shape[0], depth_m.shape[1]
    camera_height_m = -get_ground_z(ground, 0.0, 0.0)
    columns = (width + tile_px - 1) // tile_px
    top, left = tile // columns * tile_px, tile % columns * tile_px
    for v in range(top, wp.min(top + tile_px, height)):
        for u in range(left, wp.min(left + tile_px, width)):
            z = depth_m[v, u]
            if not (z > MIN_DEPTH_M and z < NO_DEPTH_M):
                continue
            ray = wp.vec3(rays[v, u, 0], rays[v, u, 1], 1.0)
            offset_m = R_odom_cam @ ray * z
            height_m = offset_m[2] - get_ground_z(ground, offset_m[0], offset_m[1])
            rise_per_m = (height_m - camera_height_m) / z
            is_confident = read_confidence(confidence, v * width + u) >= carve_confidence
            category = int(_BEYOND)
            if height_m < min_height_m:
                if rise_per_m >= 0.0 or camera_height_m <= 0.0:
                    continue
                category = wp.where(height_m > -min_height_m, _FLOOR, _DROP)
                floor_depth_m = -camera_height_m / rise_per_m
                z = wp.min(floor_depth_m, z)
                if category == _DROP and z > max_depth_m:
                    continue
                # A costmap would mark a ramp by its height, so the ramp may only clear.
                if category == _FLOOR and offset_m[2] + camera_height_m > min_height_m:
                    category = _BEYOND
            elif height_m <= max_height_m and z <= max_depth_m:
                category = wp.where(is_confident, _MARK, _UNSURE)
            if not is_confident and category != _UNSURE:
                continue
            if points[category, tile, 2] == 0.0 or z < points[category, tile, 2]:
                for axis in range(3):
                    points[category, tile, axis] = ray[axis] * z
