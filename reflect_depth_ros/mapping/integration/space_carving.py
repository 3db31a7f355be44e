"""Space carving: the evidence of a frame about blocks in which it measures no surface."""

import warp as wp

from ...compute.warp_types import Floats, Ints2, Vec3, are_both, as_unsigned
from ..voxels.layout import get_octant_center
from .depth_tiles import (
    MIN_DEPTH_M,
    NO_DEPTH_M,
    IntegrationParameters,
    read_confidence,
    unpack_min_depth,
)
from .frustum import CameraProjection, is_in_frustum, to_pixel_index

wp.set_module_options({"enable_backward": False})

BELOW_FLOOR_MARGIN_M = 0.1  # a surface further below the floor is a stairwell or a reflection
_OCTANT_MARGIN_VOXELS = 3.0  # of free depth behind an octant's centre, to cover its extent


@wp.func
def is_floor_closed(
    projection: CameraProjection,
    parameters: IntegrationParameters,
    depth_m: Floats,
    confidence: Floats,
    x: float,
    y: float,
) -> bool:
    """Return whether the frame observes floor at (x, y), and nothing below the floor around it.

    A surface that was observed through the floor at that point was then a reflection. The opening
    of a stairwell fails this test, at the point or at one of four probes around it.
    """
    height = projection.position[2] - parameters.floor_z
    tolerance = 0.5 * BELOW_FLOOR_MARGIN_M / (parameters.voxel_m * wp.max(height, 1.0))
    for probe in range(5):
        probe_radius = wp.where(probe == 4, 0.0, BELOW_FLOOR_MARGIN_M / parameters.voxel_m)
        probe_offset = wp.vec3(
            float((probe & 1) * 2 - 1) * probe_radius, float((probe & 2) - 1) * probe_radius, 0.0
        )
        projected = projection.to_image @ (
            wp.vec3(x, y, parameters.floor_z) + probe_offset - projection.position
        )
        pixel = to_pixel_index(projection, projected)
        if pixel >= 0:
            z = depth_m[pixel]
            if z > projected[2] * (1.0 + tolerance):
                return False
            if probe == 4 and read_confidence(confidence, pixel) >= parameters.carve_confidence:
                return height > 0.0 and z > wp.max(projected[2] * (1.0 - tolerance), MIN_DEPTH_M)
    return False


@wp.func
def _compute_free_depth_m(parameters: IntegrationParameters, depth_m: float) -> float:
    """Return the depth up to which a ray with the measurement `depth_m` is certainly free."""
    return wp.min(depth_m * (1.0 - 2.0 * parameters.relative_tolerance), parameters.max_depth_m)


@wp.func
def find_free_octants(
    projection: CameraProjection,
    parameters: IntegrationParameters,
    depth_m: Floats,
    confidence: Floats,
    packed_tiles: Ints2,
    corner: Vec3,
) -> int:
    """Return a bit mask for the block at `corner`.

    Bits 0 to 7 are its free octants. Bit 8 is set if any part of it may be free.
    """
    free_bits = int(0)
    start = projection.to_image @ (corner - projection.position)
    tiles_per_px = 1.0 / float(parameters.tile_px)
    for octant in range(8):
        projected = start + projection.to_image @ get_octant_center(octant)
        scale = 1.0 / wp.max(projected[2], 1e-3)
        exact_u, exact_v = projected[0] * scale, projected[1] * scale
        u = wp.clamp(exact_u, 0.0, float(projection.width) - 0.5)
        v = wp.clamp(exact_v, 0.0, float(projection.height) - 0.5)
        pixel = int(v) * projection.width + int(u)
        z = depth_m[pixel]
        if z > projected[2] and z < NO_DEPTH_M:  # noqa: SIM102
            if read_confidence(confidence, pixel) >= parameters.carve_confidence:
                free_bits |= 256
                min_depth_m = unpack_min_depth(
                    packed_tiles[int(v * tiles_per_px), int(u * tiles_per_px)]
                )
                free_depth_m = _compute_free_depth_m(parameters, wp.min(z, min_depth_m))
                is_in_image = u == exact_u and v == exact_v and projected[2] > MIN_DEPTH_M
                if (
                    is_in_image
                    and projected[2] + _OCTANT_MARGIN_VOXELS * parameters.voxel_m < free_depth_m
                ):
                    free_bits |= 1 << octant
    return free_bits


@wp.func
def is_carving_candidate(
    projection: CameraProjection,
    parameters: IntegrationParameters,
    depth_m: Floats,
    corner: Vec3,
    is_allocated: bool,
) -> bool:
    """Return whether to run `find_free_octants`, by a branch-free test of the block's centre."""
    center = corner + wp.vec3(3.5)
    projected = projection.to_image @ (center - projection.position)
    scale = 1.0 / wp.max(projected[2], 1e-3)
    u = wp.clamp(projected[0] * scale, 0.0, float(projection.width) - 0.5)
    v = wp.clamp(projected[1] * scale, 0.0, float(projection.height) - 0.5)
    depth = depth_m[as_unsigned(int(v) * projection.width + int(u))]
    is_unoccluded = are_both(
        _compute_free_depth_m(parameters, depth) > projected[2], depth > MIN_DEPTH_M
    )
    is_visible = is_in_frustum(
        projection, center, 4.0, parameters.max_depth_m + parameters.truncation_m
    )
    return are_both(is_visible, wp.where(is_allocated, True, is_unoccluded))
