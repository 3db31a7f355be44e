"""Kernels for TSDF ray casting, as in KinectFusion (Newcombe et al. 2011).

The rays of one image tile advance together as a packet, and skip the depth planes that contain no
solid voxel.
"""

import warp as wp

from ...compute.warp_types import (
    Bytes,
    Bytes3,
    Floats2,
    Floats3,
    Ints,
    Ints3,
    Mat33,
    Vec3,
    are_both,
    as_unsigned,
)
from ..integration.depth_tiles import MIN_DEPTH_M
from ..integration.frustum import CameraProjection
from ..voxels.layout import (
    FloatSlab,
    WordSlab,
    WordSlabs,
    get_octant_center,
    read_color,
    to_voxel_index,
    unpack_distance,
    unpack_weight,
)

wp.set_module_options({"enable_backward": False})

TILE_PX = 8  # a tile's 64 rays fill one slab vector
_QUADRANT_MASK = 0x0F0F0F0F  # bit mask of a slab's voxels with x < 4 and y < 4


@wp.kernel
def mark_depth_planes(
    first_item: int,
    projection: CameraProjection,
    window_origin: Vec3,
    slots: Ints3,
    min_weight: int,
    step_m: float,
    blocks: Ints,
    word_slabs: WordSlabs,
    plane_flags: Bytes3,
) -> None:
    """Flag, for each tile, the depth planes on which its rays may hit one block's solid voxels."""
    block = blocks[first_item + wp.tid()]
    x, y = block % slots.shape[2], block // slots.shape[2] % slots.shape[1]
    z = block // (slots.shape[2] * slots.shape[1])
    corner = wp.vec3(float(x), float(y), float(z)) * 8.0 + window_origin - projection.position
    A, half_size = projection.to_image, wp.vec3(2.0)
    for upper in range(2):
        solid = wp.int64(0)
        for layer in range(4):
            words = word_slabs[slots[z, y, x] * 8 + upper * 4 + layer]
            for i in range(64):
                solid |= wp.int64(
                    are_both(words[i] < 0, unpack_weight(words[i]) >= min_weight)
                ) << wp.int64(i)
        for quadrant in range(4):
            shift = wp.int64((quadrant & 1) * 4 + (quadrant & 2) * 16)
            if ((solid >> shift) & wp.int64(_QUADRANT_MASK)) == wp.int64(0):
                continue
            center = A @ (corner + get_octant_center(upper * 4 + quadrant))
            half_depth_m = wp.dot(wp.abs(A[2]), half_size)
            if center[2] + half_depth_m < MIN_DEPTH_M:
                continue
            middle_m = wp.max(center[2], MIN_DEPTH_M)
            near_m = wp.max(center[2] - half_depth_m, 0.01)
            u, v = center[0] / middle_m, center[1] / middle_m
            # An octant that extends behind the near plane can cover any pixel.
            margin_px = wp.where(center[2] < MIN_DEPTH_M, 1e5, 0.0)
            du = wp.dot(wp.abs(A[0] - A[2] * u), half_size) / near_m + margin_px
            dv = wp.dot(wp.abs(A[1] - A[2] * v), half_size) / near_m + margin_px
            # Start one plane earlier, because a hit requires a free sample before the solid one.
            start = wp.max(int(near_m / step_m), 1)
            end = wp.min(int((center[2] + half_depth_m) / step_m) + 1, plane_flags.shape[2])
            for row in range(
                _to_tile_index(v - dv, 0, plane_flags.shape[0]),
                _to_tile_index(v + dv, 1, plane_flags.shape[0]),
            ):
                left = _to_tile_index(u - du, 0, plane_flags.shape[1])
                for column in range(left, _to_tile_index(u + du, 1, plane_flags.shape[1])):
                    for plane in range(start, end):
                        plane_flags[row, column, plane] = wp.uint8(1)


@wp.func
def _to_tile_index(pixel: float, index_offset: int, tile_count: int) -> int:
    return int(wp.clamp(pixel / float(TILE_PX) + float(index_offset), 0.0, float(tile_count)))


@wp.func
def _lookup_index(slots: Ints3, x: int, y: int, z: int) -> int:
    return to_voxel_index(
        slots[as_unsigned(z) >> 3, as_unsigned(y) >> 3, as_unsigned(x) >> 3], x, y, z
    )


@wp.kernel
def trace_rays(
    first_item: int,
    projection: CameraProjection,
    window_origin: Vec3,
    slots: Ints3,
    min_weight: int,
    step_m: float,
    max_depth_m: float,
    plane_flags: Bytes3,
    words: Ints,
    voxel_colors: Bytes,
    R_world_submap: Mat33,
    depth_m: Floats2,
    normals: Floats3,
    colors: Bytes3,
) -> None:
    """Cast the rays of one tile. A hit overwrites the output images only if it is nearer."""
    tile = first_item + wp.tid()
    row, column = tile // plane_flags.shape[1], tile % plane_flags.shape[1]
    camera_position, B = projection.position - window_origin, projection.from_image
    max_position = (
        wp.vec3(float(slots.shape[2]), float(slots.shape[1]), float(slots.shape[0])) * 8.0
    )
    max_position -= wp.vec3(2.0)
    ray_x, ray_y, ray_z = FloatSlab(), FloatSlab(), FloatSlab()
    for i in range(64):
        ray = B @ wp.vec3(float(column * 8 + (i & 7)) + 0.5, float(row * 8 + (i >> 3)) + 0.5, 1.0)
        ray_x[i] = ray[0]
        ray_y[i] = ray[1]
        ray_z[i] = ray[2]

    # Find each ray's first zero crossing from a free voxel to a solid one.
    hit_m, previous_distance = FloatSlab(0.0), FloatSlab(-1.0)
    hit_count = int(0)
    for plane in range(plane_flags.shape[2]):
        if plane_flags[as_unsigned(row), as_unsigned(column), plane] == 0:
            continue
        t = float(plane) * step_m
        for i in range(64):
            x = int(wp.clamp(camera_position[0] + 0.5 + ray_x[i] * t, 0.0, max_position[0]))
            y = int(wp.clamp(camera_position[1] + 0.5 + ray_y[i] * t, 0.0, max_position[1]))
            z = int(wp.clamp(camera_position[2] + 0.5 + ray_z[i] * t, 0.0, max_position[2]))
            word = words[_lookup_index(slots, x, y, z)]
            is_observed, distance = unpack_weight(word) >= min_weight, unpack_distance(word)
            is_crossing = are_both(
                are_both(is_observed, word < 0),
                are_both(previous_distance[i] >= 0.0, hit_m[i] == 0.0),
            )
            hit_m[i] = wp.where(
                is_crossing, t + step_m * distance / (previous_distance[i] - distance), hit_m[i]
            )
            previous_distance[i] = wp.where(is_observed, distance, -1.0)
            hit_count += int(is_crossing)
        if hit_count == 64:
            break
    if hit_count == 0:
        return

    # Refine the hit by a Newton step on the trilinear field, whose gradient is the normal. Repeat
    # once if a step was longer than `step_m`.
    normal_x, normal_y, normal_z = FloatSlab(0.0), FloatSlab(0.0), FloatSlab(0.0)
    point_x, point_y, point_z, indices = FloatSlab(), FloatSlab(), FloatSlab(), WordSlab()
    red = FloatSlab(0.0)
    green = FloatSlab(0.0)
    blue = FloatSlab(0.0)
    color_weight_sum = FloatSlab(1e-9)
    for iteration in range(2):
        for i in range(64):
            point_x[i] = wp.clamp(camera_position[0] + ray_x[i] * hit_m[i], 0.0, max_position[0])
            point_y[i] = wp.clamp(camera_position[1] + ray_y[i] * hit_m[i], 0.0, max_position[1])
            point_z[i] = wp.clamp(camera_position[2] + ray_z[i] * hit_m[i], 0.0, max_position[2])
        value, gx, gy, gz = FloatSlab(0.0), FloatSlab(0.0), FloatSlab(0.0), FloatSlab(0.0)
        min_corner_weight, color_weights = WordSlab(0xFFFF), FloatSlab()
        corner = int(0)
        while corner < 8:
            cx, cy, cz = corner & 1, (corner >> 1) & 1, corner >> 2
            sx, sy, sz = float(2 * cx - 1), float(2 * cy - 1), float(2 * cz - 1)
            for i in range(64):
                x, y, z = int(point_x[i]), int(point_y[i]), int(point_z[i])
                index = _lookup_index(slots, x + cx, y + cy, z + cz)
                word = words[index]
                wx = float(1 - cx) + sx * (point_x[i] - float(x))
                wy = float(1 - cy) + sy * (point_y[i] - float(y))
                wz = float(1 - cz) + sz * (point_z[i] - float(z))
                distance = unpack_distance(word)
                value[i] = value[i] + distance * wx * wy * wz
                gx[i] = gx[i] + distance * sx * wy * wz
                gy[i] = gy[i] + distance * wx * sy * wz
                gz[i] = gz[i] + distance * wx * wy * sz
                min_corner_weight[i] = wp.min(min_corner_weight[i], unpack_weight(word))
                indices[i] = index
                # A voxel at the truncation distance has no valid colour.
                color_weights[i] = wp.where(
                    are_both(distance < 1.0, unpack_weight(word) > 0), wx * wy * wz + 1e-6, 0.0
                )
            if iteration == 0:
                for i in range(64):
                    color = read_color(voxel_colors, indices[i]) * color_weights[i]
                    red[i] = red[i] + color[0]
                    green[i] = green[i] + color[1]
                    blue[i] = blue[i] + color[2]
                    color_weight_sum[i] = color_weight_sum[i] + color_weights[i]
            corner += 1
        needs_iteration = int(0)
        for i in range(64):
            ray_derivative = gx[i] * ray_x[i] + gy[i] * ray_y[i] + gz[i] * ray_z[i]
            is_valid = are_both(
                are_both(min_corner_weight[i] >= min_weight, ray_derivative < 0.0), hit_m[i] != 0.0
            )
            correction_m = wp.clamp(
                -value[i] / wp.min(ray_derivative, -1e-6), -3.0 * step_m, 3.0 * step_m
            )
            hit_m[i] = wp.where(is_valid, hit_m[i] + correction_m, hit_m[i])
            normal_x[i] = wp.where(is_valid, gx[i], normal_x[i])
            normal_y[i] = wp.where(is_valid, gy[i], normal_y[i])
            normal_z[i] = wp.where(is_valid, gz[i], normal_z[i])
            needs_iteration |= int(are_both(is_valid, wp.abs(correction_m) > step_m))
        if needs_iteration == 0:
            break

    for i in range(64):
        u, v = column * 8 + (i & 7), row * 8 + (i >> 3)
        gradient = wp.vec3(normal_x[i], normal_y[i], normal_z[i])
        if u >= projection.width or v >= projection.height:
            continue
        # At the border of the observed volume there is no gradient, so the normal faces the camera.
        gradient = wp.where(
            wp.length_sq(gradient) > 0.0, gradient, -wp.vec3(ray_x[i], ray_y[i], ray_z[i])
        )
        t = hit_m[i]
        if t < MIN_DEPTH_M or t > max_depth_m or (depth_m[v, u] != 0.0 and depth_m[v, u] < t):
            continue
        depth_m[v, u] = t
        normal = R_world_submap @ gradient * (1.0 / wp.length(gradient))
        color = wp.vec3(red[i], green[i], blue[i]) * (1.0 / color_weight_sum[i])
        for axis in range(3):
            normals[v, u, axis] = normal[axis]
            colors[v, u, axis] = wp.uint8(int(color[axis] + 0.5))
