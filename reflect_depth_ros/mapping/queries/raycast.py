"""Render depth, normals and colour from the TSDF by ray casting."""

from dataclasses import dataclass

import numpy as np

from ...compute.kernel_launcher import launch_kernel
from ...compute.warp_types import to_mat33, to_vec3
from ...geometry import Camera
from ...geometry.transforms import invert_transform
from ..integration.frustum import Frustum, compute_max_ray_length
from ..submaps.collection import Submap
from ..voxels.block_window import find_existing_keys, iterate_windows
from ..voxels.layout import PAGE
from ..voxels.page_store import PageStore
from .raycast_kernels import TILE_PX, mark_depth_planes, trace_rays


@dataclass(frozen=True)
class RaycastResult:
    """Rendered images of the map. All values are 0 where a ray hits no surface."""

    depth_m: np.ndarray  # (H, W) float32 along the optical axis
    normals: np.ndarray  # (H, W, 3) float32 unit vectors in the world, facing free space
    colors: np.ndarray  # (H, W, 3) uint8 RGB


def raycast_submaps(
    store: PageStore,
    submaps: list[Submap],
    camera: Camera,
    T_world_cam: np.ndarray,
    voxel_size_m: float,
    max_depth_m: float,
) -> RaycastResult:
    """Render the nearest surface of `submaps` from `T_world_cam`, up to `max_depth_m`."""
    size = camera.height, camera.width
    result = RaycastResult(
        np.zeros(size, "f4"), np.zeros((*size, 3), "f4"), np.zeros((*size, 3), "u1")
    )
    tile_shape = -(-camera.height // TILE_PX), -(-camera.width // TILE_PX)
    frustum = Frustum(camera, voxel_size_m)
    for submap in submaps:
        T_submap_cam = invert_transform(submap.T_world_submap) @ T_world_cam
        frustum.set_rotation(T_submap_cam[:3, :3])
        pages = frustum.find_visible_pages(T_submap_cam[:3, 3].tolist(), max_depth_m)
        pages = pages + np.array(frustum.min_page)
        # Rays advance together through depth planes, in steps of about one voxel.
        step_m = voxel_size_m / min(compute_max_ray_length(camera), 2.0)
        keys = find_existing_keys(store, submap.id, pages)
        for window in iterate_windows(store, keys):
            # A border of unobserved blocks lets the kernels clamp coordinates instead of testing
            # them.
            slots = np.zeros([blocks + 2 for blocks in window.slots.shape], np.int32)
            slots[1:-1, 1:-1, 1:-1] = window.slots
            blocks = np.flatnonzero(slots).astype(np.int32)
            window_origin = to_vec3((window.min_page - frustum.min_page) * PAGE - 8)
            plane_flags = np.zeros((*tile_shape, int(max_depth_m / step_m) + 2), np.uint8)
            common_args = [frustum.projection, window_origin, slots, store.min_weight, step_m]
            args = [*common_args, blocks, store.pool.word_slabs]
            launch_kernel(
                mark_depth_planes, len(blocks), args, store.device, [plane_flags], grain_size=128
            )
            args = [*common_args, max_depth_m, plane_flags, store.pool.words, store.pool.colors]
            args.append(to_mat33(submap.T_world_submap[:3, :3]))
            outputs = [result.depth_m, result.normals, result.colors]
            tile_count = tile_shape[0] * tile_shape[1]
            launch_kernel(trace_rays, tile_count, args, store.device, outputs, grain_size=32)
    return result
