"""Warp argument types, conversions and helper functions that kernels share."""

from typing import Any

import numpy as np
import warp as wp

Bytes: Any = wp.array(dtype=wp.uint8)
Bytes2: Any = wp.array2d(dtype=wp.uint8)
Bytes3: Any = wp.array3d(dtype=wp.uint8)
Ints: Any = wp.array(dtype=wp.int32)
Ints2: Any = wp.array2d(dtype=wp.int32)
Ints3: Any = wp.array3d(dtype=wp.int32)
Floats: Any = wp.array(dtype=wp.float32)
Floats2: Any = wp.array2d(dtype=wp.float32)
Floats3: Any = wp.array3d(dtype=wp.float32)
Vec3: Any = wp.vec3
Vec3i: Any = wp.vec3i
Mat33: Any = wp.mat33

Bytes4: Any = wp.array4d(dtype=wp.uint8)
Floats4: Any = wp.array4d(dtype=wp.float32)


def to_mat33(values: np.ndarray) -> Mat33:
    """Convert a (3, 3) array to a kernel argument, ten times as fast as `wp.mat33(values)`."""
    return Mat33.from_buffer_copy(values.astype(np.float32, order="C"))


def to_vec3(values: np.ndarray) -> Vec3:
    """Convert a (3,) array to a kernel argument."""
    return Vec3.from_buffer_copy(values.astype(np.float32))


@wp.func
def are_both(a: bool, b: bool) -> bool:
    """Return `a and b` without the short-circuit branch, which prevents loop vectorisation."""
    return wp.where(a, b, False)


@wp.func
def as_unsigned(index: int) -> int:
    """Clear the sign bit of `index`, so that the compiler omits Warp's negative-index handling."""
    return index & 0x7FFFFFFF
