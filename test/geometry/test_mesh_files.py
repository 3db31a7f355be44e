import numpy as np
import pytest
import trimesh

from reflect_depth_ros import InputError
from reflect_depth_ros.geometry.mesh import Mesh, concatenate_meshes

RNG = np.random.default_rng(0)
MESH = Mesh(
    RNG.uniform(-5, 5, (30, 3)),
    np.arange(30, dtype=np.int32).reshape(-1, 3),
    RNG.integers(0, 256, (30, 3), np.uint8),
)


@pytest.mark.parametrize("suffix", [".ply", ".obj", ".OBJ", ".stl"])
def test_the_suffix_selects_the_format(tmp_path, suffix):
    MESH.save(path := tmp_path / f"mesh{suffix}")
    assert path.read_bytes().startswith(b"ply") == (suffix == ".ply")
    loaded = trimesh.load_mesh(path, process=False)
    np.testing.assert_allclose(loaded.triangles, MESH.vertices_m[MESH.triangles], atol=1e-5)
    if suffix != ".stl":
        np.testing.assert_array_equal(loaded.visual.vertex_colors[:, :3], MESH.colors)


def test_format_that_cannot_store_the_mesh_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r"must end in \.ply or \.obj"):
        MESH.save(tmp_path / "mesh.fbx")
    with pytest.raises(InputError, match=r"must end in \.ply,"):
        MESH.save(tmp_path / "mesh.obj", {"label": np.zeros(30, np.uint8)})
    with pytest.raises(InputError, match="empty"):
        concatenate_meshes([]).save(tmp_path / "mesh.glb")
    assert not any(tmp_path.iterdir())
