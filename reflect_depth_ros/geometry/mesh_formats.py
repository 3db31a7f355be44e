"""Encodes a mesh as OBJ, STL or GLB, with trimesh."""

from collections.abc import Callable
from typing import Any

import numpy as np
from trimesh import Scene, Trimesh
from trimesh.exchange import gltf, obj, stl
from trimesh.visual.color import srgb_to_linear

from .mesh import Mesh
from .transforms import make_transform

_R_GLTF_WORLD = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])  # glTF's y axis points up
_UNLIT = "KHR_materials_unlit"


def _encode_obj(mesh: Mesh) -> str:
    source = Trimesh(mesh.vertices_m, mesh.triangles, vertex_colors=mesh.colors, process=False)
    return obj.export_obj(source, include_normals=False, digits=5, header="metres, z up")


def _encode_stl(mesh: Mesh) -> bytes | str:
    source = Trimesh(mesh.vertices_m, mesh.triangles, process=False)
    return stl.export_stl_ascii(source) if mesh.needs_float64 else stl.export_stl(source)


def _encode_glb(mesh: Mesh) -> bytes:
    """The float32 vertices keep the world's axes, and the node's transform converts to glTF's."""
    origin_m = mesh.vertices_m.mean(axis=0).round() * mesh.needs_float64
    linear_levels = np.rint(255 * srgb_to_linear(np.arange(256) / 255)).astype(np.uint8)
    colors = linear_levels[mesh.colors]  # glTF's vertex colours are linear
    scene = Scene()
    scene.add_geometry(
        Trimesh(mesh.vertices_m - origin_m, mesh.triangles, vertex_colors=colors, process=False),
        geom_name="map",
        transform=make_transform(_R_GLTF_WORLD, _R_GLTF_WORLD @ origin_m),
    )
    return gltf.export_glb(scene, include_normals=False, tree_postprocessor=_add_unlit_material)


def _add_unlit_material(tree: dict[str, Any]) -> None:
    """The colours already contain the lighting, and glTF's default material is a dark metal."""
    tree["materials"] = [
        {"pbrMetallicRoughness": {"metallicFactor": 0}, "extensions": {_UNLIT: {}}}
    ]
    tree["extensionsUsed"] = [_UNLIT]
    tree["meshes"][0]["primitives"][0]["material"] = 0


ENCODERS: dict[str, Callable[[Mesh], bytes | str]] = {
    ".obj": _encode_obj,
    ".stl": _encode_stl,
    ".glb": _encode_glb,
}
