"""Forward warping of a depth image into another camera pose, with a z-buffer."""

import cv2
import numpy as np
import warp as wp

from ...compute.device import start_warp
from ...compute.kernel_launcher import launch_kernel
from ...geometry import Camera

wp.set_module_options({"enable_backward": False})

_FAR_M = np.float32(1e6)  # the depth of a pixel that received no point


@wp.kernel
def _splat_rows(
    first_row: int,
    depth_m: wp.array2d[float],
    weight: wp.array2d[float],
    M: wp.mat33,
    translation: wp.vec3,
    target_depth_m: wp.array2d[float],
    target_weight: wp.array2d[float],
) -> None:
    row = first_row + wp.tid()
    start = M * wp.vec3(0.0, float(row), 1.0)
    column_step = wp.vec3(M[0, 0], M[1, 0], M[2, 0])
    for column in range(depth_m.shape[1]):
        z_m = depth_m[row, column]
        p = (start + column_step * float(column)) * z_m + translation
        if z_m > 0.0 and p[2] > 0.01:
            u, v = p[0] / p[2] + 0.5, p[1] / p[2] + 0.5
            if (
                u >= 0.0
                and v >= 0.0
                and u < float(target_depth_m.shape[1])
                and v < float(target_depth_m.shape[0])
            ):
                x, y = int(u), int(v)
                if p[2] < target_depth_m[y, x]:
                    target_depth_m[y, x] = p[2]
                    target_weight[y, x] = weight[row, column]


def compute_pixel_transform(camera: Camera, T_other_cam: np.ndarray) -> tuple[wp.mat33, wp.vec3]:
    """Return (M, t) such that the homogeneous pixel p at depth z maps to M p z + t."""
    M = camera.K @ T_other_cam[:3, :3] @ np.linalg.inv(camera.K)
    return wp.mat33(*M.ravel()), wp.vec3(*camera.K @ T_other_cam[:3, 3])


def splat_depth(
    depth_m: np.ndarray, weight: np.ndarray, camera: Camera, T_other_cam: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the depth and weight of the nearest point at each pixel of the other view.

    A pixel that receives no point has the depth `_FAR_M` and the weight 0.
    """
    height, width = depth_m.shape
    outputs = np.full(depth_m.shape, _FAR_M), np.zeros(depth_m.shape, np.float32)
    inputs = [
        depth_m,
        weight,
        *compute_pixel_transform(camera.with_size(width, height), T_other_cam),
    ]
    launch_kernel(_splat_rows, height, inputs, outputs=outputs, grain_size=height)
    return outputs


def reproject_depth(depth_m: np.ndarray, camera: Camera, T_other_cam: np.ndarray) -> np.ndarray:
    """Return `depth_m` as seen from the other pose, 0 where unknown. `camera` may have any size."""
    start_warp()
    depth_m = np.ascontiguousarray(depth_m, np.float32)
    target_depth_m, _ = splat_depth(depth_m, depth_m, camera, T_other_cam)
    # Forward warping leaves one-pixel holes in a surface that has come nearer. Close them.
    closed_m = cv2.morphologyEx(target_depth_m, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    target_depth_m = np.where(target_depth_m > 1.1 * closed_m, closed_m, target_depth_m)
    return target_depth_m * (target_depth_m < _FAR_M)
