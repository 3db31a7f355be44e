"""Summarise a depth frame in coarse tiles, for block allocation and TSDF integration."""

import math

import cv2
import numpy as np
import warp as wp

from ...compute.kernel_launcher import KernelLauncher
from ...compute.warp_types import Bytes2, Floats, Floats3, Ints2, Vec3, are_both, as_unsigned
from ...config import MapConfig
from ...geometry import Camera
from .frustum import CameraProjection, Frustum

wp.set_module_options({"enable_backward": False})

MIN_DEPTH_M = 0.05  # a smaller depth is invalid; it also bounds the perspective division
NO_DEPTH_M = 1e4  # this depth and any greater one, including infinity, are invalid
_SENSOR_TOLERANCE = 0.05  # fraction by which depth without confidence may differ from the map
_PREDICTED_TOLERANCE = 0.04  # the same for depth with confidence
_SENSOR_DECAY_S = 0.5  # time constant of a voxel's weight while frames contradict it
_PREDICTED_DECAY_S = 0.25  # shorter, because predicted frames have lower weights
_FLOOR_BAND_VOXELS = 1.35  # minimum truncation band under a floor, so that it contains a voxel
_DEFAULT_TILE_COUNT = 56  # along the image's longer side, if the voxel size allows it
_MAX_TILE_PX = 16  # `_find_nearest_pixels` stores a pixel's step in four bits
_MAX_LEVEL_SLOPE_SQUARED = 0.06  # a surface steeper than 14 degrees is not level
_MIN_GAIN = 0.125  # widens the truncation band by at most a factor of 8

DEPTH_PLANE, NEAREST_PLANE = 0, 4  # indices along the first axis of `TiledDepth.tiles`
# The range of valid depths as float32 bit patterns: its start, and its length.
_MIN_BITS = int(np.float32(MIN_DEPTH_M).view(np.int32)) + 1
_DEPTH_BITS = int(np.float32(NO_DEPTH_M).view(np.int32)) - _MIN_BITS
_EROSION_KERNEL = np.ones((3, 3), np.uint8)


@wp.struct
class IntegrationParameters:
    """The parameters of the integration kernels for one frame."""

    voxel_m: float
    truncation_m: float
    max_depth_m: float
    min_confidence: float
    carve_confidence: float
    relative_tolerance: float  # the largest error of a confident pixel, as a fraction of its depth
    decay_factor: float  # the fraction of its weight that a contradicted voxel keeps
    tile_px: int
    floor_z: float  # in the voxel coordinates of `CameraProjection`; very negative if unknown


class TiledDepth:
    """The latest frame of one camera: its flattened images, and each tile's nearest pixel.

    The buffers are reused, because allocating them would cost more than the computation.
    """

    def __init__(self, config: MapConfig, camera: Camera) -> None:
        self.frustum = Frustum(camera, config.voxel_size_m)
        self.depth_m = np.empty(0, np.float32)
        self.confidence: np.ndarray | None = None
        # At `max_depth_m` a tile is three to four voxels wide, so every block is hit by a tile.
        voxel_px = config.voxel_size_m * min(camera.fx, camera.fy) / config.max_depth_m
        default_px = max(camera.width, camera.height) / _DEFAULT_TILE_COUNT
        tile_px = max(1, int(min(max(default_px, 3 * voxel_px), 4 * voxel_px, _MAX_TILE_PX)))
        self.parameters = parameters = IntegrationParameters()
        parameters.voxel_m, parameters.truncation_m = config.voxel_size_m, config.truncation_m
        parameters.max_depth_m, parameters.tile_px = config.max_depth_m, tile_px
        parameters.min_confidence = config.min_confidence
        parameters.carve_confidence = config.carve_confidence

        shape = -(-camera.height // tile_px), -(-camera.width // tile_px)
        # Planes: 0 is the depth, or 0 if its confidence is too low to fuse; 1 to 3 are the point's
        # offset from the camera in voxels; 4 is the depth regardless of confidence.
        self.tiles = np.empty((5, *shape), np.float32)
        # Whether the point is on an upward-facing surface.
        self.is_level = np.empty(shape, np.uint8)
        self.packed_tiles = np.empty(shape, np.int32)  # see `unpack_min_depth` and `unpack_gain`
        self.flat_packed_tiles = self.packed_tiles.ravel()
        self._nearest_m = self.tiles[NEAREST_PLANE]
        self._eroded_m = self.packed_tiles.view(np.float32)
        self._find_nearest_pixels = KernelLauncher(_find_nearest_pixels)
        self._find_level_tiles = KernelLauncher(_find_level_tiles)

    def load_frame(
        self, depth_m: np.ndarray, confidence: np.ndarray | None, R: np.ndarray, interval_s: float
    ) -> float:
        """Load a frame whose camera has the orientation `R`, `interval_s` after the last one.

        Return the largest tile depth that can be fused, or 0 if there is none.
        """
        parameters, frustum, row_count = self.parameters, self.frustum, len(self.is_level)
        self.depth_m = depth_m.ravel()
        self.confidence = None if confidence is None else confidence.ravel()
        if confidence is None:
            parameters.relative_tolerance, decay_s = _SENSOR_TOLERANCE, _SENSOR_DECAY_S
        else:
            parameters.relative_tolerance, decay_s = _PREDICTED_TOLERANCE, _PREDICTED_DECAY_S
        parameters.decay_factor = math.exp(-interval_s / decay_s)
        frustum.set_rotation(R)
        args = [frustum.projection, parameters, self.depth_m, self.confidence]
        self._find_nearest_pixels(row_count, args, [self.tiles], grain_size=row_count)
        cv2.erode(self._nearest_m, _EROSION_KERNEL, self._eroded_m)
        row_step, column_step = (1, 0) if abs(R[2, 1]) >= abs(R[2, 0]) else (0, 1)
        args = [parameters, self.tiles, row_step, column_step]
        outputs = [self.is_level, self.packed_tiles]
        self._find_level_tiles(row_count, args, outputs, grain_size=row_count)
        return float(self.tiles[DEPTH_PLANE].max())


@wp.func
def read_confidence(confidence: Floats, pixel: int) -> float:
    """Return the confidence of `pixel`, or 1 if the frame has no confidence image."""
    if confidence.shape[0] == 0:
        return 1.0
    return confidence[pixel]


@wp.func
def unpack_min_depth(packed_tile: int) -> float:
    """Return the minimum depth of a tile and its eight neighbours: `packed_tile` as a float."""
    return wp.cast(packed_tile, wp.float32)


@wp.func
def unpack_gain(packed_tile: int) -> float:
    """Return the factor for signed distances along a tile's rays, from its lowest byte.

    It is below 1 where the rays graze a floor. That keeps the truncation band more than one voxel
    thick; otherwise there might be no voxel with a negative distance under the floor.
    """
    return 1.0 - float(packed_tile & 255) * (1.0 / 256.0)


@wp.func
def read_tile_offset(tiles: Floats3, row: int, column: int) -> Vec3:
    """Return the offset of a tile's point from the camera, in voxels."""
    return wp.vec3(tiles[1, row, column], tiles[2, row, column], tiles[3, row, column])


@wp.kernel
def _find_nearest_pixels(
    first_item: int,
    projection: CameraProjection,
    parameters: IntegrationParameters,
    depth_m: Floats,
    confidence: Floats,
    tiles: Floats3,
) -> None:
    """Fill one row of `tiles` from the nearest valid pixel on each tile's diagonal."""
    row = first_item + wp.tid()
    top = row * parameters.tile_px
    for column in range(tiles.shape[2]):
        left = column * parameters.tile_px
        corner = top * projection.width + left
        # Sample a staircase along the tile's diagonal: it crosses every thin vertical object, with
        # few reads. Positive floats sort like their bit patterns, so the key holds the depth in its
        # high bits and the step in its low four. Invalid depths wrap around and sort last.
        min_key = wp.uint32(_DEPTH_BITS)
        for step in range(
            wp.min(parameters.tile_px, wp.min(projection.height - top, projection.width - left))
        ):
            bits = wp.cast(
                depth_m[as_unsigned(corner + (step & ~3) * projection.width + step)], wp.uint32
            )
            min_key = wp.min(
                min_key, ((bits - wp.uint32(_MIN_BITS)) | wp.uint32(15)) ^ wp.uint32(step)
            )
        is_valid = min_key < wp.uint32(_DEPTH_BITS)
        best_step = wp.where(is_valid, 15 - (int(min_key) & 15), 0)
        pixel = corner + (best_step & ~3) * projection.width + best_step
        z = wp.where(is_valid, depth_m[pixel], 0.0)
        tiles[NEAREST_PLANE, row, column] = wp.where(is_valid, z, NO_DEPTH_M)
        z = wp.where(read_confidence(confidence, pixel) >= parameters.min_confidence, z, 0.0)
        tiles[DEPTH_PLANE, row, column] = z
        offset = projection.from_image @ wp.vec3(
            float(left + best_step) + 0.5, float(top + (best_step & ~3)) + 0.5, 1.0
        )
        for axis in range(3):
            tiles[1 + axis, row, column] = offset[axis] * z


@wp.func
def _is_level(point: Vec3, max_slope_squared: float, tiles: Floats3, row: int, column: int) -> bool:
    """Return whether the slope from `point` to the point of another tile is within the limit."""
    row, column = wp.clamp(row, 0, tiles.shape[1] - 1), wp.clamp(column, 0, tiles.shape[2] - 1)
    step = read_tile_offset(tiles, row, column) - point
    return step[2] * step[2] < max_slope_squared * (step[0] * step[0] + step[1] * step[1])


@wp.kernel
def _find_level_tiles(
    first_item: int,
    parameters: IntegrationParameters,
    tiles: Floats3,
    row_step: int,
    column_step: int,
    level_mask: Bytes2,
    packed_tiles: Ints2,
) -> None:
    """Flag one row's tiles that lie on a level surface below the camera, and store their gain."""
    row = first_item + wp.tid()
    for column in range(level_mask.shape[1]):
        point = read_tile_offset(tiles, row, column)
        is_flat, gain_loss = False, 0
        if point[2] < 0.0:
            # A depth discontinuity runs along the ray, so require a much flatter slope.
            slope_squared = (
                0.25 * point[2] * point[2] / (point[0] * point[0] + point[1] * point[1] + 1e-6)
            )
            limit = wp.min(slope_squared, _MAX_LEVEL_SLOPE_SQUARED)
            is_next_level = _is_level(point, limit, tiles, row + row_step, column + column_step)
            is_previous_level = _is_level(point, limit, tiles, row - row_step, column - column_step)
            is_flat = are_both(is_next_level, is_previous_level)
            gain = (
                -point[2]
                * parameters.truncation_m
                / (_FLOOR_BAND_VOXELS * tiles[DEPTH_PLANE, row, column])
            )
            gain_loss = wp.where(is_flat, int(256.0 * (1.0 - wp.clamp(gain, _MIN_GAIN, 1.0))), 0)
        level_mask[row, column] = wp.uint8(is_flat)
        packed_tiles[row, column] = (packed_tiles[row, column] & ~255) | gain_loss
