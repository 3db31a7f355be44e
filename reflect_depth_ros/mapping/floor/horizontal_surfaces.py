"""Detect the horizontal surfaces of one depth frame as peaks in a histogram of point heights."""

from dataclasses import dataclass

import cv2
import numpy as np

from ..integration.depth_tiles import DEPTH_PLANE, TiledDepth

HEIGHT_TOLERANCE_M = 0.05  # points this far above or below a surface belong to it
CELL_SIZE_M = 0.1  # of the grid in which a surface's extent is recorded

_SAMPLE_COLUMN_COUNT = 28  # tiles are subsampled to about this width, which bounds the cost
_MIN_IMAGE_FRACTION = 0.02  # a surface that covers less of the image is ignored
_BIN_SIZE_M = 0.02  # of the histogram; five bins span a surface
_SMOOTHING_KERNEL = 1, 2, 3, 2, 1  # triangular, over those five bins
_MIN_CAMERA_HEIGHT_M = 0.04  # a surface that is less far below the camera is no floor candidate
_MAX_CAMERA_HEIGHT_M = 4.0  # nor is one that is further below
_MIN_SEGMENTED_SCORE = 0.8  # probability of floor that replaces the test of a tile's normal


@dataclass(frozen=True)
class HorizontalSurface:
    """The points of one frame that lie at one height."""

    z_m: float  # in `odom`
    points_m: np.ndarray  # (N, 3) in `odom`
    distance_m: float  # horizontally from the camera; the 5th percentile over the points
    tile_mask: np.ndarray  # (h, w) bool, over the subsampled tiles

    @property
    def image_fraction(self) -> float:
        """The fraction of the image that the surface covers."""
        return float(self.tile_mask.mean())

    def compute_cells(self) -> set[complex]:
        """Return the indices of the grid cells that the surface covers, as x + iy."""
        indices = np.floor(self.points_m[:, :2] / CELL_SIZE_M, order="C")
        return set(indices.view(complex)[:, 0].tolist())


def find_horizontal_surfaces(
    frame: TiledDepth, camera_position_m: np.ndarray
) -> list[HorizontalSurface]:
    """Return the upward-facing surfaces below the camera, highest histogram peak first."""
    return _group_by_height(frame, camera_position_m, frame.is_level != 0, _MIN_IMAGE_FRACTION)


def find_floor_by_segmentation(
    frame: TiledDepth, camera_position_m: np.ndarray, floor_score: np.ndarray
) -> HorizontalSurface | None:
    """Return the surface that `floor_score` marks as floor, if almost no point lies below it.

    This finds floor that is visible only between furniture, and is too narrow to have a normal.
    """
    has_depth = frame.tiles[DEPTH_PLANE] > 0
    is_floor = has_depth & (cv2.resize(floor_score, has_depth.shape[::-1]) > _MIN_SEGMENTED_SCORE)
    surfaces = _group_by_height(frame, camera_position_m, is_floor, _MIN_IMAGE_FRACTION / 2)
    if not surfaces:
        return None
    heights_m = camera_position_m[2] + frame.tiles[3][has_depth] * frame.parameters.voxel_m
    lower_fraction = np.mean(heights_m < surfaces[0].z_m - 2 * HEIGHT_TOLERANCE_M)
    return surfaces[0] if lower_fraction < _MIN_IMAGE_FRACTION / 4 else None


def _group_by_height(
    frame: TiledDepth, camera_position_m: np.ndarray, mask: np.ndarray, min_fraction: float
) -> list[HorizontalSurface]:
    """Group the tiles in `mask` into surfaces that cover over `min_fraction` of the image."""
    stride = slice(None, None, max(1, mask.shape[1] // _SAMPLE_COLUMN_COUNT))
    is_usable = mask[stride, stride] & (
        frame.tiles[DEPTH_PLANE, stride, stride] < frame.parameters.max_depth_m
    )
    offsets_m = frame.tiles[1:4, stride, stride][:, is_usable].T * frame.parameters.voxel_m
    below_camera_m = -offsets_m[:, 2]
    is_unassigned = (below_camera_m > _MIN_CAMERA_HEIGHT_M) & (
        below_camera_m < _MAX_CAMERA_HEIGHT_M
    )
    min_point_count = min_fraction * is_usable.size
    surfaces: list[HorizontalSurface] = []
    while np.count_nonzero(is_unassigned) > min_point_count:
        bins = (below_camera_m[is_unassigned] / _BIN_SIZE_M).astype(int)
        counts = np.bincount(bins, minlength=len(_SMOOTHING_KERNEL))
        peak_m = (np.convolve(counts, _SMOOTHING_KERNEL, "same").argmax() + 0.5) * _BIN_SIZE_M
        from_peak_m = np.abs(below_camera_m - peak_m)
        tile_mask = is_usable.copy()
        tile_mask[is_usable] = is_unassigned & (from_peak_m < HEIGHT_TOLERANCE_M)
        points_m = offsets_m[tile_mask[is_usable]]
        if len(points_m) <= min_point_count:
            break
        distances_m = np.sort(np.hypot(points_m[:, 0], points_m[:, 1]))
        z_m = float(camera_position_m[2] + np.sort(points_m[:, 2])[len(points_m) // 2])
        distance_m = float(distances_m[len(distances_m) // 20])
        surfaces.append(HorizontalSurface(z_m, points_m + camera_position_m, distance_m, tile_mask))
        is_unassigned &= from_peak_m > 2 * HEIGHT_TOLERANCE_M
    return surfaces
