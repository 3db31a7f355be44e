"""Kernels that erase from an older submap's page the voxels that a newer submap has observed."""

import warp as wp

from ...compute.warp_types import Bytes, Bytes3, Ints, Ints3, Mat33, Vec3
from ..voxels.block_window import FREE, UNKNOWN, lookup_voxel_index, lookup_voxel_state
from ..voxels.layout import PAGE, get_block_corner, get_octant_center, unpack_weight

wp.set_module_options({"enable_backward": False})

# Bit flags that the kernels set for each block.
ERASED = 1  # at least one voxel was erased
HAS_FREE_VOXELS = 2  # an observed voxel in front of a surface remains
SURFACELESS = 4  # no zero crossing remains in or beside it, so it can be released


@wp.kernel
def erase_superseded_voxels(
    first_block: int,
    older_slots: Ints3,
    newer_slots: Ints3,
    newer_free: Bytes3,
    min_weight: int,
    R: Mat33,
    translation: Vec3,
    words: Ints,
    free_octants: Bytes,
    flags: Bytes,
) -> None:
    """Erase the voxels and free octants of one block that the newer window has observed.

    The block is in the centre page of the older window, whose voxel v is at `R v + translation` in
    the newer one. A border of one voxel is kept beside older surface that the newer window lacks,
    so that the two meshes meet.
    """
    block = first_block + wp.tid()
    corner = get_block_corner(block) + wp.vec3i(PAGE)
    for octant in range(8):
        if ((int(free_octants[block]) >> octant) & 1) != 0:
            point = R @ (wp.vec3(corner) + get_octant_center(octant)) + translation
            if lookup_voxel_state(newer_slots, newer_free, words, min_weight, point) != UNKNOWN:
                free_octants[block] = free_octants[block] & wp.uint8(255 ^ (1 << octant))
    first_index = lookup_voxel_index(older_slots, corner[0], corner[1], corner[2])
    if first_index == 0:
        return
    # Most blocks lie entirely within the newer submap's observed space, and need no border.
    is_at_border = bool(False)
    for i in range(10 * 10 * 10):  # the block and a margin of one voxel
        voxel = corner + wp.vec3i(i % 10 - 1, i // 10 % 10 - 1, i // 100 - 1)
        word = words[lookup_voxel_index(older_slots, voxel[0], voxel[1], voxel[2])]
        if unpack_weight(word) >= min_weight:
            point = R @ wp.vec3(voxel) + translation
            if lookup_voxel_state(newer_slots, newer_free, words, min_weight, point) == UNKNOWN:
                is_at_border = True
                break
    block_flags = int(0)
    for i in range(512):
        word = words[first_index + i]
        if unpack_weight(word) == 0:
            continue
        voxel = corner + wp.vec3i(i & 7, (i >> 3) & 7, i >> 6)
        point = R @ wp.vec3(voxel) + translation
        state = lookup_voxel_state(newer_slots, newer_free, words, min_weight, point)
        is_kept = state == UNKNOWN
        # A voxel at the truncation distance (32767) is far from any surface, so it is no border.
        for k in range(wp.where(is_kept or not is_at_border or (word >> 16) == 32767, 0, 27)):
            neighbor = voxel + wp.vec3i(k % 3 - 1, k // 3 % 3 - 1, k // 9 - 1)
            neighbor_word = words[
                lookup_voxel_index(older_slots, neighbor[0], neighbor[1], neighbor[2])
            ]
            # No border is needed where the newer submap has the same surface slightly further out.
            if unpack_weight(neighbor_word) >= min_weight and (
                neighbor_word >= 0 or word < 0 or state == FREE
            ):
                point = R @ wp.vec3(neighbor) + translation
                if lookup_voxel_state(newer_slots, newer_free, words, min_weight, point) == UNKNOWN:
                    is_kept = True
                    break
        if not is_kept:
            words[first_index + i] = 0
            block_flags |= ERASED
        elif word >= 0 and unpack_weight(word) >= min_weight:
            block_flags |= HAS_FREE_VOXELS
    flags[block] = wp.uint8(block_flags)


@wp.kernel
def find_surfaceless_blocks(
    first_block: int, slots: Ints3, words: Ints, min_weight: int, flags: Bytes
) -> None:
    """Set `SURFACELESS` for one block if no zero crossing remains within two voxels of it."""
    block = first_block + wp.tid()
    corner = get_block_corner(block) + wp.vec3i(PAGE)
    if (
        flags[block] == HAS_FREE_VOXELS
        or lookup_voxel_index(slots, corner[0], corner[1], corner[2]) == 0
    ):
        return
    for i in range(11 * 11 * 11):
        x, y, z = corner[0] + i % 11 - 2, corner[1] + i // 11 % 11 - 2, corner[2] + i // 121 - 2
        word = words[lookup_voxel_index(slots, x, y, z)]
        if unpack_weight(word) >= min_weight:
            for axis in range(3):
                neighbor_index = lookup_voxel_index(
                    slots, x + int(axis == 0), y + int(axis == 1), z + int(axis == 2)
                )
                neighbor_word = words[neighbor_index]
                if unpack_weight(neighbor_word) >= min_weight and (word ^ neighbor_word) < 0:
                    return
    flags[block] = flags[block] | wp.uint8(SURFACELESS)
