"""TSDF fusion as in 3D Distillation: all views have equal weight, and weights never decay.

`TsdfMap` does neither, so this module uses Open3D's voxel block grid.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import open3d as o3d

from ...geometry import DepthFrame, Mesh
from ...geometry.transforms import invert_transform

_MAX_DEPTH_M = 10.0  # farther depth is not fused
_BLOCK_VOXELS = 16  # along a side of Open3D's voxel blocks


def fuse_mesh(frames: Sequence[DepthFrame], voxel_size_m: float, truncation_m: float) -> Mesh:
    """Fuse `frames` into a TSDF and return its mesh."""
    to_tensor, attribute_types = o3d.core.Tensor.from_numpy, (o3d.core.float32,) * 2
    grid = o3d.t.geometry.VoxelBlockGrid(
        ("tsdf", "weight"),
        attribute_types,
        [o3d.core.SizeVector([1])] * 2,
        voxel_size_m,
        _BLOCK_VOXELS,
        500,
    )
    origin_m = frames[0].T_odom_cam[:3, 3]  # Open3D works in float32
    for frame in frames:
        depth_m = np.where(frame.depth_m < _MAX_DEPTH_M, frame.depth_m, 0).astype(np.float32)
        if not depth_m[:-3:4, :-3:4].any():
            continue  # Open3D allocates blocks from these pixels, and fails if there are none
        K, T_origin_cam = frame.camera.K, frame.T_odom_cam.copy()
        K[:2, 2] += 0.5  # Open3D truncates pixel coordinates
        T_origin_cam[:3, 3] -= origin_m
        view_arguments = (
            o3d.t.geometry.Image(to_tensor(depth_m)),
            to_tensor(K),
            to_tensor(invert_transform(T_origin_cam)),
        )
        range_arguments = 1.0, _MAX_DEPTH_M, truncation_m / voxel_size_m
        grid.integrate(
            grid.compute_unique_block_coordinates(*view_arguments, *range_arguments),
            *view_arguments,
            *range_arguments,
        )
    if not grid.hashmap().size():
        return Mesh.from_geometry(np.empty((0, 3)), np.empty((0, 3), int))
    mesh = grid.extract_triangle_mesh(weight_threshold=0.5)
    return Mesh.from_geometry(
        mesh.vertex.positions.numpy() + origin_m, mesh.triangle.indices.numpy()
    )


def render_depth_images(mesh: Mesh, frames: Sequence[DepthFrame]) -> Iterator[np.ndarray]:
    """Yield the depth of `mesh` from each frame's camera, with 0 where a ray misses."""
    origin_m, to_tensor = frames[0].T_odom_cam[:3, 3], o3d.core.Tensor.from_numpy
    scene = o3d.t.geometry.RaycastingScene()
    if len(mesh.triangles):
        vertices_m = (mesh.vertices_m - origin_m).astype(np.float32)
        scene.add_triangles(to_tensor(vertices_m), to_tensor(mesh.triangles.astype(np.uint32)))
    for frame in frames:
        rays = np.empty((*frame.depth_m.shape, 6), np.float32)
        rays[..., :3] = frame.T_odom_cam[:3, 3] - origin_m
        rays[..., 3:] = frame.camera.rays() @ frame.T_odom_cam[:3, :3].T  # z = 1, so t is depth
        yield np.nan_to_num(scene.cast_rays(to_tensor(rays))["t_hit"].numpy(), posinf=0)
