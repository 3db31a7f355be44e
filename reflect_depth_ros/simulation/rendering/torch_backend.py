"""The ray tracer's back end for training: torch tensors, and Warp's BVH on their device."""

from collections.abc import Mapping
from typing import Any

import torch
import warp as wp
from torch import Tensor
from torch.nn import functional as F

from ...compute.device import start_warp
from . import ray_queries
from .ray_tracer import MISS_DISTANCE_M

_BLUR_STRIDE = 4  # downsampling factor for blurring rough reflections


class TorchBackend:
    """Implements `Backend`. On CUDA, Warp and torch must share a stream (`wp.stream_to_torch`)."""

    xp: Any = torch

    def __init__(self, arrays: Mapping[str, Tensor]) -> None:
        start_warp()
        self.device = str(arrays["vertices_m"].device)
        vertices_m = wp.from_torch(arrays["vertices_m"], wp.vec3)
        self._mesh = wp.Mesh(vertices_m, wp.from_torch(arrays["triangles"].ravel()))

    def allocate_array(self, shape: tuple[int, ...], dtype: str = "float32") -> Tensor:
        """Return an uninitialised array on the device."""
        return torch.empty(shape, dtype=getattr(torch, dtype), device=self.device)

    def cast_rays(self, rays: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return each ray's distance, triangle index and barycentric coordinates."""
        count = len(rays)
        hits = (
            self.allocate_array((count,)),
            self.allocate_array((count,), "int32"),
            self.allocate_array((count, 2)),
        )
        wp.launch(
            ray_queries.cast_rays,
            count,
            [self._mesh.id, rays, MISS_DISTANCE_M, *hits],
            device=self.device,
        )
        return hits

    def compute_clearance(self, rays: Tensor) -> Tensor:
        """Return 1.0 for each unoccluded ray segment, else 0.0."""
        clearance = self.allocate_array(tuple(rays.shape[:-2]))
        inputs = [self._mesh.id, rays.reshape(-1, 2, 3), clearance.view(-1)]
        wp.launch(ray_queries.compute_clearance, clearance.numel(), inputs, device=self.device)
        return clearance

    def resize_images(self, images: Tensor, width: int, height: int) -> Tensor:
        """Resize (B, H, W, C) `images` bilinearly."""
        resized = F.interpolate(images.permute(0, 3, 1, 2), (height, width), mode="bilinear")
        return resized.permute(0, 2, 3, 1).contiguous()

    def blur_images(self, images: Tensor, size_px: tuple[int, int]) -> Tensor:
        """Approximate two box filters of (width, height) `size_px` at a reduced resolution."""
        radii = tuple(side // (2 * _BLUR_STRIDE) for side in size_px[::-1])
        coarse = F.avg_pool2d(images.permute(0, 3, 1, 2), _BLUR_STRIDE, ceil_mode=True)
        for _ in range(2):
            coarse = F.avg_pool2d(coarse, [2 * radius + 1 for radius in radii], 1, radii)
        return self.resize_images(coarse.permute(0, 2, 3, 1), images.shape[2], images.shape[1])
