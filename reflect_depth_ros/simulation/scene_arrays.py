"""Packs a scene into flat arrays, which are cheap to transfer between processes and devices."""

import cv2
import numpy as np

from .interiors.textures import SIZE_PX
from .rendering.shading import MIP_LEVELS
from .scene import Part, Scene, merge_parts


def pack_scene(scene: Scene, parts: list[Part]) -> dict[str, np.ndarray]:
    """Return the fields of `shading.Geometry`, and `vertices_m`, `labels` and `finishes`."""
    materials = [part.material for part in parts]
    textures = {id(m.texture): m.texture for m in materials if m.texture is not None}
    texture_slots = {key: slot for slot, key in enumerate(textures)}
    vertices_m, triangles = merge_parts(parts)
    uvs = np.concatenate([part.uvs for part in parts])
    edges_m, edges_uv = (np.diff(values[triangles], axis=1) for values in (vertices_m, uvs))
    areas_m2 = np.linalg.norm(np.cross(edges_m[:, 0], edges_m[:, 1]), axis=1)
    areas_uv = np.abs(edges_uv[:, 0, 0] * edges_uv[:, 1, 1] - edges_uv[:, 0, 1] * edges_uv[:, 1, 0])
    blank = np.zeros((SIZE_PX, SIZE_PX, 3), np.uint8)
    fields_by_dtype: dict[type, dict] = {
        np.float32: {
            "vertices_m": vertices_m,
            "normals": np.concatenate([part.normals for part in parts]),
            "uvs": uvs,
            "texels_per_m": SIZE_PX * np.sqrt(areas_uv / (areas_m2 + 1e-12)),
            "tints": [m.tint for m in materials],
            "optics": [(m.reflectance, m.roughness, m.emission) for m in materials],
            "light_positions_m": [light.position_m for light in scene.lights],
            "light_powers": [light.power for light in scene.lights],
            "light_radii_m": [light.radius_m for light in scene.lights],
            "ambient": scene.ambient,
        },
        np.int32: {
            "triangles": triangles,
            "part_indices": np.repeat(
                np.arange(len(parts)), [len(part.triangles) for part in parts]
            ),
            "texture_indices": [texture_slots.get(id(m.texture), -1) for m in materials],
        },
        np.uint8: {
            "texels": [_build_mip_chain(texture) for texture in (*textures.values(), blank)],
            "labels": [part.label for part in parts],
            "finishes": [m.finish for m in materials],
        },
    }
    return {
        name: np.asarray(values, dtype)
        for dtype, fields in fields_by_dtype.items()
        for name, values in fields.items()
    }


def _build_mip_chain(texture: np.ndarray) -> np.ndarray:
    levels = [texture]
    while len(levels) < MIP_LEVELS:
        levels.append(cv2.resize(levels[-1], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
    return np.concatenate([level.reshape(-1, 3) for level in levels])
