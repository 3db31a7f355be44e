"""Triangle meshes and their file formats."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..storage.atomic import write_atomically, write_file

# Beyond this coordinate, float32 resolves only about 1 mm.
_MAX_FLOAT32_COORDINATE_M = 8192
_TRIMESH_SUFFIXES = (".obj", ".stl", ".glb")
PLACEHOLDER_GRAY = 160  # each RGB channel of a surface that has no measured colour


@dataclass(frozen=True)
class Mesh:
    """A triangle mesh with vertex colours. Triangles are counter-clockwise from free space."""

    vertices_m: np.ndarray  # (N, 3)
    triangles: np.ndarray  # (M, 3) vertex indices; empty for a point cloud
    colors: np.ndarray  # (N, 3) uint8 RGB

    @classmethod
    def from_geometry(cls, vertices_m: np.ndarray, triangles: np.ndarray) -> "Mesh":
        """Create a mesh whose vertices all have the colour `PLACEHOLDER_GRAY`."""
        return cls(vertices_m, triangles, np.full(vertices_m.shape, PLACEHOLDER_GRAY, np.uint8))

    @property
    def needs_float64(self) -> bool:
        """Whether float32 would round the coordinates by about a millimetre or more."""
        return bool(np.abs(self.vertices_m).max(initial=0) > _MAX_FLOAT32_COORDINATE_M)

    def save(
        self,
        path: str | Path,
        fields: Mapping[str, np.ndarray] | None = None,
        comments: Sequence[str] = (),
    ) -> None:
        """Write the mesh atomically as binary PLY, OBJ, STL or GLB, by the suffix of `path`.

        `fields` are additional (N,) uint8 or float32 vertex properties. `fields` and `comments`
        require PLY.
        """
        path = Path(path).expanduser()
        suffix = path.suffix.lower() or ".ply"
        suffixes = (".ply",) if fields or comments else (".ply", *_TRIMESH_SUFFIXES)
        if suffix not in suffixes:
            raise InputError(f"{path} must end in {' or '.join(suffixes)}, which sets the format.")
        if suffix == ".ply":
            self._save_ply(path, fields or {}, comments)
        elif not len(self.triangles):
            raise InputError(f"The mesh is empty, so {path} must end in .ply.")
        else:
            from .mesh_formats import ENCODERS  # trimesh is slow to import

            write_file(path, ENCODERS[suffix](self))

    def _save_ply(
        self, path: Path, fields: Mapping[str, np.ndarray], comments: Sequence[str]
    ) -> None:
        ply_type, dtype = ("double", "<f8") if self.needs_float64 else ("float", "<f4")
        extra_fields = [(name, values.dtype) for name, values in fields.items()]
        vertices = np.empty(
            len(self.vertices_m), [("xyz", dtype, 3), ("rgb", "u1", 3), *extra_fields]
        )
        for name, values in {"xyz": self.vertices_m, "rgb": self.colors, **fields}.items():
            vertices[name] = values
        faces = np.empty(len(self.triangles), [("count", "u1"), ("corners", "<i4", 3)])
        faces["count"], faces["corners"] = 3, self.triangles
        header = [
            "ply",
            "format binary_little_endian 1.0",
            *(f"comment {line}" for line in comments),
            f"element vertex {len(vertices)}",
            *(f"property {ply_type} {axis}" for axis in "xyz"),
            *(f"property uchar {channel}" for channel in ("red", "green", "blue")),
            *(
                f"property {'uchar' if field_dtype == 'u1' else 'float'} {name}"
                for name, field_dtype in extra_fields
            ),
        ]
        if len(faces) or not fields:  # without a face element, viewers open a point cloud
            header += [f"element face {len(faces)}", "property list uchar int vertex_indices"]
        header.append("end_header\n")
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            file.writelines(("\n".join(header).encode(), vertices.tobytes(), faces.tobytes()))


def concatenate_meshes(meshes: Sequence[Mesh]) -> Mesh:
    """Combine `meshes` into one, without merging vertices."""
    if len(meshes) == 1:
        return meshes[0]
    meshes = [Mesh(np.empty((0, 3)), np.empty((0, 3), np.int32), np.empty((0, 3), "u1")), *meshes]
    vertex_offsets = np.cumsum([0, *(len(mesh.vertices_m) for mesh in meshes[:-1])]).tolist()
    return Mesh(
        np.concatenate([mesh.vertices_m for mesh in meshes]),
        np.concatenate(
            [part.triangles + offset for part, offset in zip(meshes, vertex_offsets, strict=True)]
        ),
        np.concatenate([mesh.colors for mesh in meshes]),
    )


def read_ply(path: Path) -> Mesh:
    """Read the vertices and faces of a PLY mesh or point cloud. Colours are not read."""
    from trimesh.exchange.ply import load_ply
    from trimesh.geometry import triangulate_quads

    remedy = "Pass a PLY mesh or point cloud in metres."
    with path.open("rb") as file:
        try:
            ply = load_ply(file, fix_texture=False, skip_materials=True)
            vertices_m = np.asarray(ply.get("vertices", ()), np.float64).reshape(-1, 3)
            triangles = triangulate_quads(ply.get("faces", ())).reshape(-1, 3).astype(np.int64)
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(f"{path} is damaged, or is not PLY ({error}). {remedy}") from error
    declared = {name: element["length"] for name, element in ply["metadata"]["_ply_raw"].items()}
    if len(vertices_m) < declared.get("vertex", 0) or len(triangles) < declared.get("face", 0):
        raise InputError(f"{path} is truncated. {remedy}")
    if not np.isfinite(vertices_m).all():
        raise InputError(f"{path} has vertices that are not finite. {remedy}")
    if triangles.size and not 0 <= triangles.min() <= triangles.max() < len(vertices_m):
        raise InputError(f"{path} has faces with vertices that do not exist. {remedy}")
    return Mesh.from_geometry(vertices_m, triangles)
