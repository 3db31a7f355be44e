"""Furniture models from Debian's `sweethome3d-furniture`, under CC0 and CC BY 3.0."""

import os
import re
import zipfile
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import open3d as o3d
from filelock import FileLock
from numpy.random import Generator

from ...errors import InputError
from ...storage.atomic import write_atomically
from ...storage.cache import get_cache_directory
from ..scene import Label, Material, Part
from .furniture import FurnitureFactory
from .materials import GLASS, MaterialSampler
from .shapes import project_uvs
from .textures import SIZE_PX

_Z_UP = np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])  # the models have y up and face +z
_MAX_OBJ_BYTES = 2_500_000  # larger models are skipped, because they are slow to ray trace
_PROCEDURAL_PROBABILITY = 0.3  # of using procedural furniture though a model exists
_PERSON_PATTERN = r"\b(male|female|boy|girl)$"
# The first pattern that matches a model's name decides its kind.
_KINDS = [
    ("", Label.EMPTY, r"plug|socket|switch|bill |rug|carpet|mat$|living room|tatami|escalator"),
    ("wall_cabinet", Label.FURNITURE, r"^(small )?upper|hood$"),
    ("wall_object", Label.OBJECT, r"^frame|curtain|blind|white board|clock|calendar|^wall |dart"),
    ("door", Label.WALL, r"^(double |exterior )?door( with panes)?$"),
    ("chair", Label.CHAIR, r"chair|stool|seat$"),
    ("sofa", Label.SOFA, r"sofa|couch|futon"),
    ("bed", Label.BED, r"bed$|crib"),
    ("tv", Label.TV, r"^tv( 16:9)?$|imac|ibook|laptop"),
    (
        "cabinet",
        Label.FURNITURE,
        r"bedside|lower|drawers|chest|vanity|stand$|machine$|stove|island",
    ),
    ("table", Label.TABLE, r"table( on trestles| with tablecloth)?$|desk$|workbench"),
    (
        "wardrobe",
        Label.FURNITURE,
        r"cabinet|bookcase|shelves|wardrobe|cupboard|fridge|piano$|rack$",
    ),
    ("wardrobe", Label.OBJECT, r"toilets|bath$|bathtub|washbasin|radiator|fireplace|refrigerator"),
]


@dataclass(frozen=True)
class CatalogModel:
    """One entry of the catalogue."""

    path: Path
    size_m: tuple[float, ...]  # along the model's x, y (up) and z
    rotation: tuple[float, ...]
    label: Label
    is_person: bool


class CatalogFurnitureFactory(FurnitureFactory):
    """Uses catalogue models for most pieces, and gives half of them new materials."""

    def __init__(self, rng: Generator, materials: MaterialSampler) -> None:
        super().__init__(rng, materials)
        self._models = _index_catalog(_get_catalog_directory())

    def make_piece(self, kind: str) -> list[Part]:
        """Return a random catalogue model of `kind`, or a procedural piece."""
        models = self._models.get(kind)
        procedural_probability = (
            0.6 if kind in ("wall_object", "cabinet", "wall_cabinet") else _PROCEDURAL_PROBABILITY
        )
        if not models or self._rng.random() < procedural_probability:
            return super().make_piece(kind)
        parts = _load_model(models[self._rng.integers(len(models))])
        if self._rng.random() < 0.5:
            return parts
        is_soft = kind in ("sofa", "bed")
        materials = [
            self._materials.sample_soft() if is_soft else self._materials.sample_hard()
            for _ in range(3)
        ]
        return [_apply_material(part, materials[i % 3]) for i, part in enumerate(parts)]


def sample_texture(rng: Generator) -> np.ndarray:
    """Return a random texture of the catalogue's models."""
    models = [model for kind in _index_catalog(_get_catalog_directory()).values() for model in kind]
    while True:
        parts = _load_model(models[rng.integers(len(models))])
        if textures := [p.material.texture for p in parts if p.material.texture is not None]:
            return textures[rng.integers(len(textures))]


def load_people() -> list[list[Part]]:
    """Return the parts of each human figure in the catalogue: standing, sitting or lying."""
    kinds = _index_catalog(_get_catalog_directory()).values()
    return [_load_model(model) for models in kinds for model in models if model.is_person]


def _get_catalog_directory() -> Path:
    return Path(os.environ.get("REFLECT_DEPTH_FURNITURE", "/usr/share/sweethome3d/furniture"))


def _apply_material(part: Part, material: Material) -> Part:
    """Return `part` with `material`, unless it is glass or has its own texture."""
    if part.material is GLASS or part.material.texture is not None:
        return part
    uvs = project_uvs(part.vertices_m, part.normals, material.tile_m or 1.0)
    return replace(part, material=material, uvs=uvs)


@cache
def _index_catalog(directory: Path) -> dict[str, list[CatalogModel]]:
    """Extract the archives in `directory` into the cache, and return their models by kind."""
    archives = sorted(directory.glob("*.sh3f"))
    if not archives:
        raise InputError(
            f"No furniture (*.sh3f) in {directory}. Run `apt install sweethome3d-furniture`, "
            "set REFLECT_DEPTH_FURNITURE to a directory that has it, or use --furniture light."
        )
    models: dict[str, list[CatalogModel]] = {}
    for archive in archives:
        root = get_cache_directory() / "furniture" / f"{archive.stem}-{archive.stat().st_size}"
        root.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(root.parent / ".lock"):  # several processes may start together
            if not root.exists():
                with (
                    write_atomically(root) as temporary_directory,
                    zipfile.ZipFile(archive) as zipped,
                ):
                    zipped.extractall(temporary_directory)
        entries: dict[str, dict[str, str]] = {}
        text = (root / "PluginFurnitureCatalog.properties").read_text("latin-1")
        for key, number, value in re.findall(r"^(\w+)#(\d+)=(.*)$", text, re.MULTILINE):
            entries.setdefault(number, {})[key] = value.strip()
        for entry in entries.values():
            size_m = tuple(float(entry[side]) / 100 for side in ("width", "height", "depth"))
            kind, label = _classify_entry(entry, max(size_m))
            path = root / entry["model"].lstrip("/")
            if kind and path.stat().st_size < _MAX_OBJ_BYTES:
                rotation = entry.get("modelRotation", "1 0 0 0 1 0 0 0 1").split()
                is_person = bool(re.search(_PERSON_PATTERN, entry["name"].lower()))
                model = CatalogModel(path, size_m, tuple(map(float, rotation)), label, is_person)
                models.setdefault(kind, []).append(model)
    return models


def _classify_entry(entry: dict[str, str], longest_m: float) -> tuple[str, Label]:
    """Return the kind and the label of a catalogue entry. An empty kind means unused."""
    if not 0.08 < longest_m < 3:
        return "", Label.EMPTY
    for kind, label, pattern in _KINDS:
        if re.search(pattern, entry["name"].lower()):
            return kind, label
    if entry["category"] in ("Doors and windows", "Staircases") or longest_m > 1.9:
        return "", Label.EMPTY
    return ("trinket" if longest_m < 0.55 else "floor_object"), Label.OBJECT


@cache
def _load_model(model: CatalogModel) -> list[Part]:
    """Return the parts of `model` in metres, with z up and the base centred on the origin."""
    with o3d.utility.VerbosityContextManager(o3d.utility.VerbosityLevel.Error):
        loaded = o3d.io.read_triangle_model(model.path)  # type: ignore[arg-type]
    pieces = [piece for piece in loaded.meshes if len(piece.mesh.triangles)]
    R = np.reshape(model.rotation, (3, 3))
    all_vertices = np.concatenate([piece.mesh.vertices for piece in pieces]) @ R.T
    scale = np.divide(model.size_m, np.maximum(np.ptp(all_vertices, axis=0), 1e-6))
    base = all_vertices.min(axis=0) + np.ptp(all_vertices, axis=0) * (0.5, 0, 0.5)
    parts = []
    for piece in pieces:
        mesh, record = piece.mesh, loaded.materials[piece.material_idx]
        if not mesh.has_vertex_normals():
            mesh.compute_vertex_normals()
        triangles, uvs = np.array(mesh.triangles), np.zeros((len(mesh.vertices), 2))
        material = (
            GLASS if record.base_color[3] < 0.6 else Material(tint=record.base_color[:3] * 0.9)
        )
        if record.albedo_img is not None and mesh.has_triangle_uvs():
            uvs[triangles.ravel()] = np.asarray(mesh.triangle_uvs)
            material = Material(texture=_convert_texture(np.asarray(record.albedo_img)))
        vertices_m = ((np.asarray(mesh.vertices) @ R.T - base) * scale) @ _Z_UP.T
        normals = np.asarray(mesh.vertex_normals) @ (_Z_UP @ R).T
        parts.append(Part(vertices_m, normals, uvs, triangles, material, model.label))
    return parts


def _convert_texture(image: np.ndarray) -> np.ndarray:
    image = np.atleast_3d(cv2.resize(image[::-1], (SIZE_PX, SIZE_PX), interpolation=cv2.INTER_AREA))
    return image[..., [0, 1, 2] if image.shape[2] >= 3 else [0, 0, 0]].astype(np.uint8)
