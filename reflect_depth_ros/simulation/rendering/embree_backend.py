"""The ray tracer's CPU back end: NumPy arrays, Embree through Open3D, and OpenCV."""

from typing import Any

import cv2
import numpy as np
import open3d as o3d

from ..scene import Part, merge_parts
from .ray_tracer import MISS_DISTANCE_M

_HIT_FIELDS = ("t_hit", "primitive_ids", "primitive_uvs")


class EmbreeBackend:
    """Implements `Backend`. Moving parts have their own BVH; their triangles are numbered last."""

    xp: Any = np
    device = "cpu"

    def __init__(self, static_parts: list[Part]) -> None:
        self._scenes = [_build_bvh(static_parts)]
        self._static_triangle_count = sum(len(part.triangles) for part in static_parts)

    def set_moving_parts(self, parts: list[Part]) -> None:
        """Rebuild the BVH of the moving parts."""
        self._scenes[1:] = [_build_bvh(parts)]

    def allocate_array(self, shape: tuple[int, ...], dtype: str = "float32") -> np.ndarray:
        """Return an uninitialised array on the device."""
        return np.empty(shape, dtype)

    def cast_rays(self, rays: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each ray's distance, triangle index and barycentric coordinates."""
        results = (scene.cast_rays(_to_tensor(rays)) for scene in self._scenes)
        hits, *others = ([result[name].numpy() for name in _HIT_FIELDS] for result in results)
        for moving in others:
            is_nearer = moving[0] < hits[0]
            moving[1] += self._static_triangle_count
            for values, moving_values in zip(hits, moving, strict=True):
                values[is_nearer] = moving_values[is_nearer]
        triangles = np.maximum(hits[1].view(np.int32), 0)  # a miss has all bits set
        return np.minimum(hits[0], np.float32(MISS_DISTANCE_M)), triangles, hits[2]

    def compute_clearance(self, rays: np.ndarray) -> np.ndarray:
        """Return 1.0 for each unoccluded ray segment, else 0.0."""
        clearance = np.ones(rays.size // 6, np.float32)
        for scene in self._scenes:
            clearance *= ~scene.test_occlusions(_to_tensor(rays), tfar=1.0).numpy()
        return clearance.reshape(rays.shape[:-2])

    def resize_images(self, images: np.ndarray, width: int, height: int) -> np.ndarray:
        """Resize (B, H, W, C) `images` bilinearly."""
        return np.stack([cv2.resize(image, (width, height)) for image in images])

    def blur_images(self, images: np.ndarray, size_px: tuple[int, int]) -> np.ndarray:
        """Apply a box filter of (width, height) `size_px` twice."""
        return np.stack([cv2.blur(cv2.blur(image, size_px), size_px) for image in images])


def _to_tensor(rays: np.ndarray) -> Any:
    return o3d.core.Tensor.from_numpy(rays.reshape(-1, 6))


def _build_bvh(parts: list[Part]) -> Any:
    vertices_m, triangles = merge_parts(parts)
    scene = o3d.t.geometry.RaycastingScene()
    tensor = o3d.core.Tensor.from_numpy
    scene.add_triangles(tensor(vertices_m.astype(np.float32)), tensor(triangles.astype(np.uint32)))
    return scene
