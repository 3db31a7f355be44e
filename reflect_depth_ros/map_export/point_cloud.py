"""Writes a mesh's vertices as a point cloud in PCL's PCD format."""

from pathlib import Path

import numpy as np
from pypcd4 import Encoding, MetaData, PointCloud

from ..geometry import Mesh
from ..storage.atomic import write_atomically


def save_point_cloud(mesh: Mesh, path: Path) -> None:
    """Write the position and colour of each vertex of `mesh` to the binary PCD file `path`."""
    coordinate_bytes = 8 if mesh.needs_float64 else 4
    metadata = MetaData(
        fields=("x", "y", "z", "rgb"),
        size=(*[coordinate_bytes] * 3, 4),
        type=("F",) * 4,
        count=(1,) * 4,
        points=len(mesh.vertices_m),
        width=len(mesh.vertices_m),
    )
    columns = [*mesh.vertices_m.T, PointCloud.encode_rgb(mesh.colors)]
    cloud = PointCloud(metadata, np.rec.fromarrays(columns, metadata.build_dtype()))
    with write_atomically(path) as temporary_path:
        cloud.save(temporary_path, Encoding.BINARY)
