"""Accumulate each cell's evidence of floor and hazards, weighted by the precision of each view."""

import numpy as np
import warp as wp

from ...compute.warp_types import Floats, Floats2, Floats3, Mat33, Vec3
from ..integration.depth_tiles import MIN_DEPTH_M, NO_DEPTH_M, read_confidence
from .surface import GroundSurface, get_ground_z

wp.set_module_options({"enable_backward": False})

# The channels of a cell. All but the first three are evidence: positive for, and negative against.
IS_OWN = 0  # 1 if this submap has observed the cell, and has not only inherited it
PRECISION = 1  # the largest weight of a view so far
TOP = 2  # the height of the highest surface so far, in metres
FLOOR = 3
DROP = 4
BUMP = 5  # the lowest height bin: above the floor, and too low to be an obstacle
BIN_COUNT = 7
CHANNEL_COUNT = BUMP + BIN_COUNT
_HIT_WEIGHT, _HIT_TOP, HIT_CHANNEL_COUNT = range(BIN_COUNT, BIN_COUNT + 3)  # after a frame's bins
# The edges of the obstacle bins, as fractions of the height band.
BIN_EDGE_FRACTIONS = np.array([0, 0.08, 0.18, 0.29, 0.47, 0.72, 1])

MAX_VIEW_WEIGHT = 16.0
MAX_VIEW_COUNT = 3.0  # evidence saturates at this many of the cell's most precise views
MIN_EVIDENCE = 0.2  # of a free or an occupied cell
_MISS_RATIO = 0.25  # the weight of a ray through a bin, relative to a surface in it
_DIP_RATIO = 2.0  # the same for a ray that ends below the floor, relative to floor
_FULL_HIT_AREA = 0.5  # of a cell's area, as the camera sees it; flying pixels cover less
_RANGE_STD = 0.06  # of predicted depth on obstacles, as a fraction of that depth
_YIELDING_VIEW_COUNT = 2 * MAX_VIEW_COUNT  # of refuting views; more evidence is more precise
_LEVEL_STEP_M = 0.1  # over which floor must be level
_PIXEL_STEP = 4  # pixels are sampled on diagonals, which cross every thin object


@wp.struct
class GroundView:
    """A camera over a window of cells. Offsets from the camera have the submap's axes."""

    first_cell_m: Vec3  # the offset of cell [0, 0]
    to_image: Mat33  # maps an offset to (u z, v z, z), with pixel centres at 0.5
    from_image: Mat33
    cell_m: float
    max_depth_m: float
    min_confidence: float
    carve_confidence: float
    floor_tolerance_m: float
    max_floor_depth_m: float  # further out, floor cannot be told from a drop-off or a bump
    decay_factor: float  # the fraction of its evidence that a contradicted bin keeps
    pixel_area: float  # at a depth of 1 m
    stride_px: int


@wp.func
def _compute_weight(confidence: Floats, pixel: int, depth_m: float) -> float:
    """Return a view's weight. The variance of predicted depth grows with its fourth power."""
    ratio = 4.0 / wp.max(depth_m * depth_m, 1.0)
    if confidence.shape[0] == 0:
        return wp.max(ratio, 1.0)
    return ratio * ratio * confidence[pixel]


@wp.kernel
def scatter_hits(
    first_item: int,
    view: GroundView,
    ground: GroundSurface,
    bin_edges_m: Floats,
    depth_m: Floats2,
    confidence: Floats,
    hits: Floats3,
) -> None:
    """Add one image row's surface area to the bins of `hits`. Runs sequentially."""
    row = first_item + wp.tid()
    v, step_px = row * view.stride_px, _PIXEL_STEP * view.stride_px
    area = view.pixel_area * float(step_px * view.stride_px)
    area /= _FULL_HIT_AREA * view.cell_m * view.cell_m
    for u in range(v % step_px + row // _PIXEL_STEP % view.stride_px, depth_m.shape[1], step_px):
        z, pixel = depth_m[v, u], v * depth_m.shape[1] + u
        if not (z > MIN_DEPTH_M and z <= view.max_depth_m):
            continue
        point = view.from_image @ wp.vec3(float(u) + 0.5, float(v) + 0.5, 1.0) * z
        height_m = point[2] - get_ground_z(ground, point[0], point[1])
        if height_m < bin_edges_m[0] or height_m > bin_edges_m[BIN_COUNT]:
            continue
        x = int(wp.floor((point[0] - view.first_cell_m[0]) / view.cell_m + 0.5))
        y = int(wp.floor((point[1] - view.first_cell_m[1]) / view.cell_m + 0.5))
        is_inside = x >= 0 and y >= 0 and x < hits.shape[1] and y < hits.shape[0]
        if not is_inside or read_confidence(confidence, pixel) < view.min_confidence:
            continue
        index = int(0)
        while height_m > bin_edges_m[index + 1]:
            index += 1
        if index > 0 or z < view.max_floor_depth_m:
            hits[y, x, index] = hits[y, x, index] + area * z * z
            weight = _compute_weight(confidence, pixel, z)
            hits[y, x, _HIT_WEIGHT] = wp.max(hits[y, x, _HIT_WEIGHT], weight)
            hits[y, x, _HIT_TOP] = wp.max(hits[y, x, _HIT_TOP], height_m)


@wp.func
def _find_pixel(projected: Vec3, depth_m: Floats2) -> int:
    """Return the flat index of the pixel at (u z, v z, z), or -1 if it is outside the image."""
    if projected[2] < MIN_DEPTH_M or projected[0] < 0.0 or projected[1] < 0.0:
        return -1
    u, v = int(projected[0] / projected[2]), int(projected[1] / projected[2])
    return wp.where(u < depth_m.shape[1] and v < depth_m.shape[0], v * depth_m.shape[1] + u, -1)


@wp.func
def _read_confident_depth(
    view: GroundView, depth_m: Floats2, confidence: Floats, pixel: int
) -> float:
    """Return the depth of `pixel`, or 0 if it may not clear space."""
    if pixel < 0 or read_confidence(confidence, pixel) < view.carve_confidence:
        return 0.0
    z = depth_m[pixel // depth_m.shape[1], pixel % depth_m.shape[1]]
    return wp.where(z > MIN_DEPTH_M and z < NO_DEPTH_M, z, 0.0)


@wp.func
def _add_evidence(cells: Floats3, y: int, x: int, channel: int, change: float) -> None:
    precision = wp.max(cells[y, x, PRECISION], wp.abs(change))
    limit = MAX_VIEW_COUNT * wp.max(precision, MIN_EVIDENCE)
    cells[y, x, channel] = wp.clamp(cells[y, x, channel] + change, -_MISS_RATIO * limit, limit)
    cells[y, x, PRECISION] = precision
    cells[y, x, IS_OWN] = 1.0


@wp.func
def _is_explained(cells: Floats3, y: int, x: int, step: Vec3, count: int, weight: float) -> bool:
    """Return whether a more precise obstacle lies within `count` steps along the ray."""
    for index in range(-count, count + 1):
        other_x = x + int(wp.rint(step[0] * float(index)))
        other_y = y + int(wp.rint(step[1] * float(index)))
        if other_x >= 0 and other_y >= 0 and other_x < cells.shape[1] and other_y < cells.shape[0]:
            for channel in range(BUMP + 1, CHANNEL_COUNT):
                if cells[other_y, other_x, channel] > 2.0 * MAX_VIEW_COUNT * weight:
                    return True
    return False


@wp.func
def _update_ground(
    view: GroundView,
    ground: GroundSurface,
    min_drop_m: float,
    depth_m: Floats2,
    confidence: Floats,
    offset: Vec3,
    cells: Floats3,
    y: int,
    x: int,
) -> None:
    """Update a cell's floor and drop-off from the ray through its ground point at `offset`."""
    projected = view.to_image @ offset
    pixel = _find_pixel(projected, depth_m)
    z = _read_confident_depth(view, depth_m, confidence, pixel)
    if z == 0.0:
        return
    # Use the pixel's own ray: at a grazing angle, half a pixel changes the height.
    u, v = float(pixel % depth_m.shape[1]), float(pixel // depth_m.shape[1])
    point = view.from_image @ wp.vec3(u + 0.5, v + 0.5, 1.0) * z
    height_m = point[2] - get_ground_z(ground, point[0], point[1])
    weight = _compute_weight(confidence, pixel, projected[2])
    if height_m < -view.floor_tolerance_m:
        _add_evidence(cells, y, x, FLOOR, -_DIP_RATIO * weight)
        _add_evidence(cells, y, x, DROP, wp.where(height_m < -min_drop_m, weight, 0.0))
    elif height_m < view.floor_tolerance_m and projected[2] < view.max_floor_depth_m:
        # A wall's foot, and a wall beyond a drop-off, also have the floor's height. A ray further
        # along the ground, by at least two pixels, tells them apart.
        per_pixel_m = wp.sqrt(view.pixel_area) * z * z / wp.max(-offset[2], MIN_DEPTH_M)
        step_m = wp.max(2.0 * per_pixel_m, _LEVEL_STEP_M)
        ahead = offset + wp.normalize(wp.vec3(offset[0], offset[1], 0.0)) * step_m
        ahead[2] = get_ground_z(ground, ahead[0], ahead[1])
        ahead_projected = view.to_image @ ahead
        ahead_pixel = _find_pixel(ahead_projected, depth_m)
        ahead_z = _read_confident_depth(view, depth_m, confidence, ahead_pixel)
        is_level = ahead_z - z > 0.3 * (ahead_projected[2] - projected[2])
        is_reached = z > projected[2] - 0.25 * view.cell_m and z < projected[2] + view.cell_m
        is_at_edge = (ahead_z / ahead_projected[2] - 1.0) * -offset[
            2
        ] > 2.0 * view.floor_tolerance_m
        if (is_level or is_reached) and not is_at_edge:
            _add_evidence(cells, y, x, FLOOR, weight)
            _add_evidence(cells, y, x, DROP, -weight)


@wp.kernel
def update_cells(
    first_item: int,
    view: GroundView,
    ground: GroundSurface,
    bin_edges_m: Floats,
    depth_m: Floats2,
    confidence: Floats,
    hits: Floats3,
    cells: Floats3,
) -> None:
    """Update one row of `cells`. Runs sequentially, since it reads the neighbouring rows."""
    y = first_item + wp.tid()
    up = view.to_image @ wp.vec3(0.0, 0.0, 1.0)
    for x in range(cells.shape[1]):
        offset = view.first_cell_m + wp.vec3(float(x), float(y), 0.0) * view.cell_m
        offset[2] = get_ground_z(ground, offset[0], offset[1])
        base, hit_weight = view.to_image @ offset, hits[y, x, _HIT_WEIGHT]
        if hit_weight == 0.0 and (base[2] > view.max_depth_m or base[2] < -bin_edges_m[BIN_COUNT]):
            continue
        _update_ground(view, ground, bin_edges_m[1], depth_m, confidence, offset, cells, y, x)
        range_std_m = wp.where(confidence.shape[0] == 0, 0.0, _RANGE_STD * base[2])
        precision = cells[y, x, PRECISION]
        if hit_weight > 0.0 and range_std_m > 0.0:
            step = wp.normalize(wp.vec3(offset[0], offset[1], 0.0))
            if _is_explained(cells, y, x, step, int(2.0 * range_std_m / view.cell_m), hit_weight):
                continue
        cells[y, x, TOP] = wp.max(cells[y, x, TOP], hits[y, x, _HIT_TOP])
        kept_fraction, refuting_weight = float(1.0), float(0.0)
        for index in range(BIN_COUNT):
            channel, hit = BUMP + index, wp.min(hits[y, x, index], 1.0)
            before = cells[y, x, channel]
            if hit > 0.0:
                _add_evidence(cells, y, x, channel, hit * hit_weight)
            if hit == 1.0 or (index == 0 and base[2] > view.max_floor_depth_m):
                continue
            bottom_m, top_m = float(bin_edges_m[index]), float(bin_edges_m[index + 1])
            if cells[y, x, channel] > 0.0:
                top_m = wp.clamp(cells[y, x, TOP], bottom_m, top_m)
            if _find_pixel(base + up * top_m, depth_m) < 0:
                # The top of a surface is out of view. It yields with its refuted lower part, unless
                # it was measured more precisely.
                if before > 0.0 and before < _YIELDING_VIEW_COUNT * refuting_weight:
                    cells[y, x, channel] = cells[y, x, channel] * kept_fraction
                continue
            center = base + up * (0.5 * (bottom_m + top_m))
            pixel = _find_pixel(center, depth_m)
            margin_m = _read_confident_depth(view, depth_m, confidence, pixel) - center[2]
            if margin_m < 0.5 * view.cell_m:
                continue
            weight = _compute_weight(confidence, pixel, center[2])
            is_contradicted = margin_m > 2.0 * (range_std_m + view.cell_m)
            if not is_contradicted and 2.0 * weight < precision and range_std_m > 0.0:
                continue  # this view's own error explains the difference
            if is_contradicted and hit_weight == 0.0 and before > 0.0:
                cells[y, x, channel] = before * view.decay_factor
            _add_evidence(cells, y, x, channel, -_MISS_RATIO * (1.0 - hit) * weight)
            cells[y, x, PRECISION] = wp.max(cells[y, x, PRECISION], weight)
            if index > 0 and before > 0.0 and cells[y, x, channel] < kept_fraction * before:
                kept_fraction = wp.max(cells[y, x, channel], 0.0) / before
                refuting_weight = weight
