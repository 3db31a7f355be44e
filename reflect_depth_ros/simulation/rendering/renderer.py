"""Renders single views of a scene through a pinhole camera, on the CPU."""

from dataclasses import dataclass

import numpy as np

from ...geometry import Camera
from ..scene import Part, Scene
from ..scene_arrays import pack_scene
from .embree_backend import EmbreeBackend
from .ray_tracer import MISS_DISTANCE_M, RayTracer


@dataclass(frozen=True)
class RenderedView:
    """The ray tracer's images for one camera pose."""

    radiance: np.ndarray  # (H, W, 3) float32 linear RGB
    depth_m: np.ndarray  # (H, W) to the first surface, including glass; 0 for no hit
    labels: np.ndarray  # (H, W) uint8 `Label`
    finishes: np.ndarray  # (H, W) uint8 `Finish`


class Renderer:
    """Renders `scene`. `moving_parts` may move between views, but must keep their triangles."""

    def __init__(self, scene: Scene, moving_parts: list[Part] | None = None) -> None:
        self._arrays = pack_scene(scene, scene.parts + (moving_parts or []))
        self._backend = EmbreeBackend(scene.parts)
        self._tracer = RayTracer(self._arrays, self._backend)

    def set_moving_parts(self, parts: list[Part]) -> None:
        """Replace the moving parts with `parts`, which have the same triangles."""
        self._backend.set_moving_parts(parts)
        normals = np.concatenate([part.normals for part in parts])
        self._arrays["normals"][-len(normals) :] = normals

    def render_depth(self, camera: Camera, T_world_cam: np.ndarray) -> np.ndarray:
        """Return only depth, which is much faster than `render_view`. It is infinite for no hit."""
        rays, cosines = _compute_camera_rays(camera, T_world_cam)
        distances_m = self._backend.cast_rays(rays)[0].reshape(cosines.shape)
        return np.where(distances_m < MISS_DISTANCE_M, distances_m * cosines, np.float32(np.inf))

    def render_view(self, camera: Camera, T_world_cam: np.ndarray) -> RenderedView:
        """Return radiance, depth, labels and finishes."""
        rays, cosines = _compute_camera_rays(camera, T_world_cam)
        images = self._tracer.trace_images(rays.reshape(1, *cosines.shape, 2, 3), camera.fx)
        radiance, distances_m, labels, finishes = (image[0] for image in images)
        return RenderedView(radiance, distances_m * cosines, labels, finishes)


def _compute_camera_rays(camera: Camera, T_world_cam: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (H * W, 2, 3) origins and unit directions, and (H, W) cosines to the optical axis."""
    cosines = np.einsum("hwi,hwi->hw", camera.rays(), camera.rays()) ** -0.5
    rays = np.empty((cosines.size, 2, 3), np.float32)
    rays[:, 0] = T_world_cam[:3, 3]
    R_world_cam = T_world_cam[:3, :3].astype(np.float32)
    rays[:, 1] = (camera.rays() * cosines[..., None]).reshape(-1, 3) @ R_world_cam.T
    return rays, cosines
