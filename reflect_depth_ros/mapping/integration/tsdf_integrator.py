"""Projective TSDF integration (Curless and Levoy 1996), with decay of contradicted voxels."""

import numpy as np
import warp as wp

from ...compute.kernel_launcher import KernelLauncher
from ...compute.warp_types import Bytes, Floats, Ints, Ints2, are_both, as_unsigned
from ...geometry.mesh import PLACEHOLDER_GRAY
from ..voxels.layout import (
    DISTANCE_ONE,
    MAX_WEIGHT,
    WEIGHT_ONE,
    ColorSlab,
    ColorSlabs,
    FloatSlab,
    WordSlab,
    WordSlabs,
    unpack_distance,
    unpack_weight,
)
from ..voxels.page_store import PageStore
from .block_allocation import (
    BLOCK_INDEX,
    CORNER,
    FLAGS,
    HAS_SURFACE,
    IS_REFLECTION,
    NEW_BLOCK,
    PAGE_INDEX,
    SLOT,
    IntegrationPlan,
)
from .depth_tiles import (
    MIN_DEPTH_M,
    NO_DEPTH_M,
    IntegrationParameters,
    TiledDepth,
    unpack_gain,
    unpack_min_depth,
)
from .frustum import CameraProjection
from .space_carving import BELOW_FLOOR_MARGIN_M

wp.set_module_options({"enable_backward": False})

# At 2 m, a view with confidence has the weight 1 / (1 + UNCERTAINTY_PENALTY (1 - confidence)),
# which is 0.5 at a confidence of 0.96. Depth error grows with depth, so the weight is also scaled
# by (2 m / depth)², within limits.
UNCERTAINTY_PENALTY = 25.0
_MIN_RANGE_FACTOR = 0.4  # the lower limit of that scale, so that distant views still accumulate
_MAX_RANGE_FACTOR = 2.0  # the upper limit, so that one near view does not dominate
# The minimum weight of a view where it carves a surface, as a fraction of `min_weight`. Without it,
# views of low weight would carve too slowly.
MIN_CARVING_WEIGHT_FRACTION = 0.4
_TOLERANCE_OFFSET = 0.1  # in truncation distances; keeps the tolerance positive at short range
_MIN_COLOR_BLEND = 0.125  # with a smaller blend factor, 8-bit rounding would discard updates
_NEAR_SURFACE_DISTANCE = 0.9  # in truncation distances; a block with no nearer voxel is deallocated

# Status flags of a slab.
_CHANGED = 1  # it changed enough to update the mesh
_NEEDED = 2  # it is near a surface, so its block must stay allocated
_EVERY_SLAB = 0x0101010101010101  # replicates a flag over the eight status bytes of a block


class TsdfIntegrator:
    """Updates the voxels of a `PageStore`, on its device."""

    def __init__(self, store: PageStore) -> None:
        self._store, self._integrate_slab = store, KernelLauncher(_integrate_slab, store.device)
        self._statuses = np.empty(0, np.uint8)

    def integrate_frame(
        self, frame: TiledDepth, color: np.ndarray | None, plan: IntegrationPlan
    ) -> None:
        """Integrate `frame` and the (H, W, 3) `color` into the blocks of `plan`.

        Then deallocate the blocks that are no longer near a surface, and notify the store's
        listeners.
        """
        store, jobs = self._store, plan.jobs[: plan.job_count]
        if 8 * plan.job_count > len(self._statuses):
            self._statuses = np.empty(16 * plan.job_count, np.uint8)
        args = [frame.frustum.projection, frame.parameters, store.min_weight, plan.jobs]
        args += [frame.depth_m, frame.confidence, None if color is None else _as_words(color)]
        args += [frame.flat_packed_tiles, frame.packed_tiles.shape[1]]
        outputs = [store.pool.word_slabs, store.pool.color_slabs, self._statuses]
        self._integrate_slab(8 * plan.job_count, args, outputs, grain_size=400)

        statuses = self._statuses[: 8 * plan.job_count].view(np.int64)
        empty_jobs = np.flatnonzero(statuses & _NEEDED * _EVERY_SLAB == 0)
        if len(empty_jobs):
            store.release_blocks(
                plan.rows[jobs[empty_jobs, PAGE_INDEX]], jobs[empty_jobs, BLOCK_INDEX]
            )
            statuses[empty_jobs] = _CHANGED
        changed = np.zeros((len(plan.keys), 64), np.float32)
        changed[jobs[:, PAGE_INDEX], jobs[:, BLOCK_INDEX]] = statuses & _CHANGED * _EVERY_SLAB != 0
        store.notify_listeners(plan.keys, changed)


def _as_words(color: np.ndarray) -> np.ndarray:
    """Return an int32 view in which one read gives a pixel's RGB. It omits the last pixel."""
    return np.ndarray(color.size // 3 - 1, "<i4", color, strides=3)


@wp.kernel
def _integrate_slab(
    first_item: int,
    projection: CameraProjection,
    parameters: IntegrationParameters,
    min_weight: int,
    jobs: Ints2,
    depth_m: Floats,
    confidence: Floats,
    rgb: Ints,
    flat_packed_tiles: Ints,
    tile_columns: int,
    word_slabs: WordSlabs,
    color_slabs: ColorSlabs,
    statuses: Bytes,
) -> None:
    """Integrate one slab. Short loops over local arrays let LLVM vectorise it."""
    item = first_item + wp.tid()
    job, slab = item >> 3, jobs[item >> 3, SLOT] * 8 + (item & 7)
    flags = jobs[job, FLAGS]
    corner = wp.vec3(
        float(jobs[job, CORNER]),
        float(jobs[job, CORNER + 1]),
        float(jobs[job, CORNER + 2] + (item & 7)),
    )
    if (flags & NEW_BLOCK) != 0:
        word_slabs[slab] = WordSlab(0)
        color_slabs[slab] = ColorSlab(wp.uint8(PLACEHOLDER_GRAY))

    # Project the voxels into the image.
    start, A = projection.to_image @ (corner - projection.position), projection.to_image
    tiles_per_px = 1.0 / float(parameters.tile_px)
    last_pixel = wp.max(projection.width * projection.height - 2, 0)  # as in `_as_words`
    pixels, tiles, voxel_z = WordSlab(), WordSlab(), FloatSlab()
    for i in range(64):
        x, y = float(i & 7), float(i >> 3)
        z = start[2] + A[2, 0] * x + A[2, 1] * y
        scale = 1.0 / wp.max(z, MIN_DEPTH_M)
        exact_u = (start[0] + A[0, 0] * x + A[0, 1] * y) * scale
        exact_v = (start[1] + A[1, 0] * x + A[1, 1] * y) * scale
        u = wp.clamp(exact_u, 0.0, float(projection.width) - 0.01)
        v = wp.clamp(exact_v, 0.0, float(projection.height) - 0.01)
        pixels[i] = wp.min(int(v) * projection.width + int(u), last_pixel)
        tiles[i] = int(v * tiles_per_px) * tile_columns + int(u * tiles_per_px)
        is_in_image = are_both(are_both(u == exact_u, v == exact_v), z > MIN_DEPTH_M)
        voxel_z[i] = wp.where(is_in_image, z, 2.0 * NO_DEPTH_M)

    # Read the images.
    depths, is_touched = FloatSlab(), int(0)
    for i in range(64):
        depth = depth_m[as_unsigned(pixels[i])]
        depths[i] = wp.where(are_both(depth > MIN_DEPTH_M, depth < NO_DEPTH_M), depth, -NO_DEPTH_M)
    slab_tiles, confidences, view_weights = WordSlab(), FloatSlab(1.0), FloatSlab(WEIGHT_ONE)
    per_truncation, observed_weight = 1.0 / parameters.truncation_m, float(min_weight)
    for i in range(64):
        slab_tiles[i] = flat_packed_tiles[as_unsigned(tiles[i])]
        is_touched |= int(
            (depths[i] - voxel_z[i]) * unpack_gain(slab_tiles[i]) > -parameters.truncation_m
        )
    below_floor_z = parameters.floor_z - BELOW_FLOOR_MARGIN_M / parameters.voxel_m
    is_reflection = (flags & IS_REFLECTION) != 0 and corner[2] < below_floor_z
    if is_touched == 0 and not is_reflection and (flags & HAS_SURFACE) != 0:
        statuses[item] = wp.uint8(_NEEDED)
        return
    if confidence.shape[0] != 0:
        for i in range(64):
            confidences[i] = confidence[as_unsigned(pixels[i])]
            range_factor = wp.clamp(
                4.0 / (voxel_z[i] * voxel_z[i]), _MIN_RANGE_FACTOR, _MAX_RANGE_FACTOR
            )
            view_weights[i] = (
                WEIGHT_ONE
                * range_factor
                / (1.0 + UNCERTAINTY_PENALTY * wp.max(1.0 - confidences[i], 0.0))
            )

    # Compute each voxel's measured distance and weight.
    words = word_slabs[slab]
    reflection_decay = wp.where(is_reflection, parameters.decay_factor, 1.0)
    measured_distances, weights, added_weights = FloatSlab(), FloatSlab(), FloatSlab()
    for i in range(64):
        depth = depths[i]
        z = voxel_z[i]
        pixel_confidence = confidences[i]
        min_depth_m = unpack_min_depth(slab_tiles[i])
        old_distance = unpack_distance(words[i])
        weight = float(unpack_weight(words[i])) * reflection_decay
        gain = per_truncation * unpack_gain(slab_tiles[i])
        new_distance = (depth - z) * gain
        in_band = are_both(
            are_both(new_distance > -1.0, depth <= parameters.max_depth_m),
            pixel_confidence >= parameters.min_confidence,
        )
        can_carve = are_both(
            pixel_confidence >= parameters.carve_confidence,
            z <= parameters.max_depth_m + parameters.truncation_m,
        )
        # A ray that passes close beside a nearer surface does not carve it. This preserves thin
        # objects.
        is_beside_surface = are_both(
            (depth - min_depth_m) * gain > 2.0, wp.abs(min_depth_m - z) < 2.0 * parameters.voxel_m
        )
        is_used = wp.where(
            new_distance < 1.0,
            in_band,
            are_both(can_carve, not are_both(is_beside_surface, weight >= observed_weight)),
        )
        # A voxel's weight decays if the measurement differs by more than the depth tolerance.
        tolerance = parameters.relative_tolerance * depth * gain + _TOLERANCE_OFFSET
        is_contradicted = are_both(
            are_both(is_used, can_carve), wp.abs(new_distance - old_distance) > tolerance
        )
        decayed_weight = wp.max(weight * parameters.decay_factor, wp.min(weight, observed_weight))
        weights[i] = wp.where(is_contradicted, decayed_weight, weight)
        measured_distances[i] = wp.clamp(new_distance, -1.0, 1.0)
        min_added_weight = wp.where(
            are_both(can_carve, new_distance - tolerance > wp.max(old_distance, 0.0)),
            MIN_CARVING_WEIGHT_FRACTION * observed_weight,
            0.0,
        )
        added_weights[i] = wp.where(is_used, wp.max(view_weights[i], min_added_weight), 0.0)

    # Update distances and weights.
    color_blends = FloatSlab()
    changes, near_surface, has_color_update = int(0), int(0), int(0)
    for i in range(64):
        word, old_distance = words[i], unpack_distance(words[i])
        blend = added_weights[i] / wp.max(weights[i] + added_weights[i], 1e-3)
        distance = old_distance + blend * (measured_distances[i] - old_distance)
        total_weight = int(wp.min(weights[i] + added_weights[i], MAX_WEIGHT * WEIGHT_ONE))
        new_word = (int(wp.rint(distance * DISTANCE_ONE)) << 16) | total_weight
        words[i] = new_word
        updates_color = are_both(blend > 0.0, measured_distances[i] < 1.0)
        color_blends[i] = wp.where(
            updates_color, wp.where(old_distance >= 1.0, 1.0, wp.max(blend, _MIN_COLOR_BLEND)), 0.0
        )
        has_color_update |= int(updates_color)
        crossed_min_weight = (unpack_weight(word) >= min_weight) != (total_weight >= min_weight)
        changes |= int(((word ^ new_word) >> 23) != 0) | int(crossed_min_weight)
        near_surface |= int(are_both(total_weight > 0, distance < _NEAR_SURFACE_DISTANCE))
    word_slabs[slab] = words

    # Update colours.
    if has_color_update != 0 and rgb.shape[0] != 0:
        pixel_colors = WordSlab()
        for i in range(64):
            pixel_colors[i] = rgb[as_unsigned(pixels[i])]
        colors = color_slabs[slab]
        for channel in range(3):
            for i in range(64):
                before = int(colors[channel * 64 + i])
                step = float(((pixel_colors[i] >> (8 * channel)) & 255) - before) * color_blends[i]
                after = int(float(before) + step + 0.5)
                colors[channel * 64 + i] = wp.uint8(after)
                changes |= (before ^ after) >> 3
        color_slabs[slab] = colors
    needed = wp.where((near_surface | (flags & HAS_SURFACE)) != 0, _NEEDED, 0)
    statuses[item] = wp.uint8(wp.where(changes != 0, _CHANGED, 0) | needed)
