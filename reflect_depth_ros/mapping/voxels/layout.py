"""The grouping, addressing and encoding of voxels.

A voxel is a sample at an integer multiple of the voxel size, in the frame of its submap.

- A slab is 8x8 voxels: the unit of vectorised work.
- A block is 8 slabs: the unit of allocation. An octant is an eighth of it, 4x4x4 voxels.
- A page is 4x4x4 blocks: the unit of paging to disk and of mesh updates.

In each, x is the fastest-varying index. A slot is the index of a block in the block pool.
"""

from typing import Any

import numpy as np
import warp as wp

from ...compute.warp_types import Bytes, Vec3, Vec3i, as_unsigned

BLOCK = 8  # voxels along a side
PAGE = 32  # voxels along a side
BLOCK_BYTES = BLOCK**3 * 7  # per voxel, a 32-bit word and three colour bytes

# A voxel's word holds the signed distance in its upper 16 bits, and the weight in its lower 16.
DISTANCE_ONE = 32767.0  # encodes one truncation distance; positive is in front of the surface
WEIGHT_ONE = 256.0  # encodes the weight of one fully confident view
MAX_WEIGHT = 16.0  # in views; the cap keeps the running average responsive to change

PAGE_ENTRY = np.dtype(
    [
        ("slots", "<i4", 64),  # each block's slot in the pool; 0 if it is not allocated
        ("free", "u1", 64),  # per block, one bit for each octant that was observed to be free
        # For a block below the floor, the (x, y) at which the ray to it crossed the floor, in
        # voxels from the block's first voxel. Otherwise 0.
        ("floor_intersections", "<f4", (64, 2)),
    ]
)

# A page key packs the submap id and the page coordinates into one integer.
_AXIS_BITS = 14
MAX_PAGE_COORDINATE = 1 << (_AXIS_BITS - 1)
SUBMAP_SHIFT = 3 * _AXIS_BITS
_SHIFTS = np.arange(3, dtype=np.int64) * _AXIS_BITS
KEY_STRIDES = 1 << _SHIFTS  # the key increment of one page along x, y and z
CORNERS = (np.arange(8)[:, None] >> np.arange(3)) & 1  # (8, 3) corners of a unit cube

# Kernel argument types. Warp creates them at run time, so they are annotated as Any.
WordSlab: Any = wp.types.vector(64, wp.int32)
FloatSlab: Any = wp.types.vector(64, wp.float32)
ColorSlab: Any = wp.types.vector(192, wp.uint8)  # 64 reds, then greens, then blues
WordSlabs: Any = wp.array(dtype=WordSlab)
ColorSlabs: Any = wp.array(dtype=ColorSlab)

wp.set_module_options({"enable_backward": False})


def encode_page_keys(submap_id: int, pages: np.ndarray) -> np.ndarray:
    """Return the keys of the pages with the (..., 3) coordinates `pages` in a submap."""
    return (submap_id << SUBMAP_SHIFT) + (pages + MAX_PAGE_COORDINATE) @ KEY_STRIDES


def decode_page_keys(keys: Any) -> np.ndarray:
    """Return the (..., 3) page coordinates of `keys`."""
    biased = np.asarray(keys, np.int64)[..., None] >> _SHIFTS & 2 * MAX_PAGE_COORDINATE - 1
    return biased - MAX_PAGE_COORDINATE


@wp.func
def unpack_distance(word: int) -> float:
    """Return a voxel's signed distance, in units of the truncation distance."""
    return float(word >> 16) * (1.0 / DISTANCE_ONE)


@wp.func
def unpack_weight(word: int) -> int:
    """Return a voxel's weight, in units of 1 / `WEIGHT_ONE` views."""
    return word & 0xFFFF


@wp.func
def to_voxel_index(slot: int, x: int, y: int, z: int) -> int:
    """Return the index in the pool of voxel (x, y, z), whose block is in `slot`."""
    return as_unsigned((slot << 9) | ((z & 7) << 6) | ((y & 7) << 3) | (x & 7))


@wp.func
def to_block_index(x: int, y: int, z: int) -> int:
    """Return the index, 0 to 63 within its page, of the block that contains voxel (x, y, z)."""
    return ((z & 24) << 1) | ((y & 24) >> 1) | ((x & 24) >> 3)


@wp.func
def get_block_corner(block: int) -> Vec3i:
    """Return the first voxel of `block`, relative to its page."""
    return wp.vec3i((block & 3) << 3, (block & 12) << 1, (block & 48) >> 1)


@wp.func
def get_octant_center(octant: int) -> Vec3:
    """Return the centre of `octant`, in voxels from the first voxel of its block."""
    return wp.vec3(
        float((octant & 1) << 2) + 1.5, float((octant & 2) << 1) + 1.5, float(octant & 4) + 1.5
    )


@wp.func
def read_color(colors: Bytes, index: int) -> Vec3:
    """Return the RGB colour of the voxel at `index` in the pool."""
    # Like `as_unsigned`, but the additions below cannot overflow.
    red_index = ((index >> 6) * 192 + (index & 63)) & 0x3FFFFFFF
    return wp.vec3(
        float(colors[red_index]), float(colors[red_index + 64]), float(colors[red_index + 128])
    )
