"""Ray traces a scene, with soft shadows, ambient occlusion and one reflection or transmission.

The algorithm uses only operations that NumPy and torch share. A `Backend` supplies the ray queries
and two image filters.
"""

from collections.abc import Mapping
from typing import Any, Protocol

import warp as wp

from ...compute.device import start_warp
from ..scene import Finish
from . import shading

Array = Any  # of the back end's `xp`

MISS_DISTANCE_M = 60.0  # the distance of a ray that hits nothing
_BOUNCE_VISIBILITY = 0.75  # assumed for reflected surfaces, which get no shadow rays
_BOUNCE_OFFSET_M = 0.012  # starts a secondary ray beyond the thickness of a glass pane
_GLASS_TRANSMITTANCE = 0.9  # fraction of the radiance that passes through glass


class Backend(Protocol):
    """Rays are (..., 2, 3) origins and directions. Images are (B, H, W, C)."""

    xp: Any  # the array module
    device: str

    def allocate_array(self, shape: tuple[int, ...], dtype: str = "float32") -> Array:
        """Return an uninitialised array on the device."""

    def cast_rays(self, rays: Array) -> tuple[Array, Array, Array]:
        """Return each ray's distance (or `MISS_DISTANCE_M`), triangle index and barycentrics."""

    def compute_clearance(self, rays: Array) -> Array:
        """Return 1.0 where nothing lies between origin and origin + direction, else 0.0."""

    def resize_images(self, images: Array, width: int, height: int) -> Array:
        """Resize (B, H, W, C) `images` bilinearly."""

    def blur_images(self, images: Array, size_px: tuple[int, int]) -> Array:
        """Apply a box filter of (width, height) `size_px` twice."""


class RayTracer:
    """Renders the `arrays` of `pack_scene`, which must be on the device of `backend`."""

    def __init__(self, arrays: Mapping[str, Array], backend: Backend) -> None:
        start_warp()
        self._arrays, self._backend = arrays, backend
        self._geometry = shading.Geometry()
        for name, field in vars(shading.Geometry)["vars"].items():
            if name == "ambient":
                value = wp.vec3(*arrays[name].tolist())
            else:
                flat = wp.from_dlpack(arrays[name])
                value = flat.view(field.type.dtype)
            setattr(self._geometry, name, value)

    def trace_images(self, rays: Array, focal_px: float) -> tuple[Array, Array, Array, Array]:
        """Return linear radiance, distance, labels and finishes for (B, H, W, 2, 3) unit rays.

        The last three are 0 where a ray hits nothing.
        """
        shape, rays = tuple(rays.shape[:3]), rays.reshape(-1, 2, 3)
        surfaces, parts, distances_m = self._find_surfaces(rays, 1 / focal_px)
        radiance = self._shade_surfaces(
            rays, surfaces, parts, self._estimate_visibility(surfaces, shape)
        )
        self._add_transmission(radiance, rays, surfaces, parts, focal_px)
        self._add_reflection(radiance, rays, surfaces, parts, focal_px, shape)
        is_hit = distances_m < MISS_DISTANCE_M
        maps = distances_m, self._arrays["labels"][parts], self._arrays["finishes"][parts]
        return radiance.reshape(*shape, 3), *((values * is_hit).reshape(shape) for values in maps)

    def _launch_kernel(self, kernel: Any, shape: Any, *inputs: Any) -> None:
        wp.launch(kernel, shape, list(inputs), device=self._backend.device)

    def _find_surfaces(self, rays: Array, pixel_rad: float) -> tuple[Array, Array, Array]:
        backend, ray_count = self._backend, len(rays)
        hits = backend.cast_rays(rays)
        outputs = (
            backend.allocate_array((ray_count, 3, 3)),
            backend.allocate_array((ray_count,), "int32"),
        )
        inputs = self._geometry, rays, *hits, pixel_rad
        self._launch_kernel(shading.find_surfaces, ray_count, *inputs, *outputs)
        return *outputs, hits[0]

    def _estimate_visibility(self, surfaces: Array, shape: tuple[int, ...]) -> Array:
        """Return light and ambient visibility, from probe rays at every second pixel."""
        backend, (count, height, width) = self._backend, shape
        coarse = backend.allocate_array((count, (height + 1) // 2, (width + 1) // 2, 3, 3))
        coarse[...] = surfaces.reshape(*shape, 3, 3)[:, ::2, ::2]
        coarse = coarse.reshape(-1, *coarse.shape[2:])
        grid = tuple(coarse.shape[:2])
        probes, visibility = (
            backend.allocate_array((*grid, 2, 2, 3)),
            backend.allocate_array((*grid, 2)),
        )
        self._launch_kernel(shading.aim_probes, grid, self._geometry, coarse, probes)
        clearance = backend.compute_clearance(probes)
        self._launch_kernel(shading.filter_probes, grid, coarse, clearance, visibility)
        images = visibility.reshape(count, -1, grid[1], 2)
        return backend.resize_images(images, width, height).reshape(-1, 2)

    def _shade_surfaces(self, rays: Array, *inputs: Array) -> Array:
        radiance = self._backend.allocate_array((len(rays), 3))
        self._launch_kernel(
            shading.shade_surfaces, len(rays), self._geometry, rays, *inputs, radiance
        )
        return radiance

    def _trace_bounce(self, origins_m: Array, directions: Array, focal_px: float) -> Array:
        rays = self._backend.xp.stack([origins_m + _BOUNCE_OFFSET_M * directions, directions], 1)
        surfaces, parts, _ = self._find_surfaces(rays, 2 / focal_px)
        visibility = self._backend.allocate_array((len(rays), 2))
        visibility[...] = _BOUNCE_VISIBILITY
        return self._shade_surfaces(rays, surfaces, parts, visibility)

    def _add_transmission(
        self, radiance: Array, rays: Array, surfaces: Array, parts: Array, focal_px: float
    ) -> None:
        (glass,) = self._backend.xp.where(self._arrays["finishes"][parts] == int(Finish.GLASS))
        if len(glass):
            behind = self._trace_bounce(surfaces[glass, 0], rays[glass, 1], focal_px)
            radiance[glass] += _GLASS_TRANSMITTANCE * behind

    def _add_reflection(
        self,
        radiance: Array,
        rays: Array,
        surfaces: Array,
        parts: Array,
        focal_px: float,
        shape: tuple[int, ...],
    ) -> None:
        """Blend in reflections, weighted by Schlick's approximation of the Fresnel term."""
        backend, optics = self._backend, self._arrays["optics"]
        (reflective,) = backend.xp.where(optics[:, 0][parts] > 0)
        if not len(reflective):
            return
        directions, normals = rays[reflective, 1], surfaces[reflective, 1]
        cosines = -(directions * normals).sum(1)[:, None]
        sharp = self._trace_bounce(
            surfaces[reflective, 0], directions + 2 * cosines * normals, focal_px
        )
        # Rough reflections are blurred in screen space; channel 3 is the normalising weight.
        layer = backend.allocate_array((len(rays), 4))
        layer[...] = 0
        layer[reflective, :3], layer[reflective, 3] = sharp, 1
        size_px = (int(focal_px / 60) * 2 + 1, int(focal_px / 25) * 2 + 1)
        blurred = backend.blur_images(layer.reshape(*shape, 4), size_px).reshape(-1, 4)[reflective]
        reflectance, roughness = optics[parts[reflective], :2].T[..., None]
        reflected = sharp + (1.5 * roughness).clip(max=1) * (
            blurred[:, :3] / blurred[:, 3:] - sharp
        )
        fresnel = reflectance + (1 - reflectance) * (1 - 0.7 * roughness) * (1 - cosines) ** 5
        radiance[reflective] += fresnel * (reflected - radiance[reflective])
