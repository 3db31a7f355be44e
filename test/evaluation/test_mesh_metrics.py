import numpy as np
import pytest

from reflect_depth_ros import Camera, InputError
from reflect_depth_ros.evaluation import read_ply
from reflect_depth_ros.evaluation.mesh import evaluate_meshes
from reflect_depth_ros.geometry import DepthFrame, Mesh
from reflect_depth_ros.geometry.transforms import transform_points

from helpers.quaternions import from_quaternion

T_WORLD_CAM = from_quaternion([4e5, 5e6, 30], [0.1, 0.5, -0.3, 0.8])  # as large as UTM coordinates
EMPTY = Mesh.from_geometry(np.empty((0, 3)), np.empty((0, 3), int))
QUAD = """ply
format ascii 1.0
comment one quadrilateral
element vertex 4
property float x
property float y
property float z
element face 1
property list uchar int vertex_indices
end_header
0 0 0
1 0 0
1 2 0
0 2 0
4 0 1 2 3
"""


def compute_mesh_metrics(mesh, true_mesh, views=()):
    """Score a tenth of the default sample count, which is enough for these walls."""
    return evaluate_meshes([mesh], true_mesh, views, sample_count=20_000)[0]


def make_walls(*specs):
    """Return rectangles 2 m high, one for each (left, right, depth) in the camera's frame."""
    corners = [[(a, -1, z), (b, -1, z), (b, 1, z), (a, 1, z)] for a, b, z in specs]
    triangles = [np.add([(0, 1, 2), (0, 2, 3)], 4 * i) for i in range(len(specs))]
    vertices_m = transform_points(T_WORLD_CAM, np.reshape(corners, (-1, 3)))
    return Mesh.from_geometry(vertices_m, np.concatenate(triangles))


@pytest.mark.parametrize(("offset_m", "f_score"), [(0, 1), (0.048, 1), (0.052, 0), (3, 0)])
def test_distance_between_parallel_walls_equals_their_offset(offset_m, f_score):
    scores = compute_mesh_metrics(make_walls((-1, 1, 2 + offset_m)), make_walls((-1, 1, 2)))
    assert scores["f_score"] == pytest.approx(f_score, abs=0.001)
    assert scores["accuracy_m"] == pytest.approx(min(offset_m, 1), abs=1e-4)
    assert scores["completeness_m"] == pytest.approx(min(offset_m, 1), abs=1e-4)


def test_half_a_wall_is_precise_but_incomplete():
    scores = compute_mesh_metrics(make_walls((-1, 0, 2)), make_walls((-1, 0.9, 2), (0.9, 1, 2)))
    assert scores["precision"] == 1
    assert scores["recall"] == pytest.approx(0.525, abs=0.01)
    assert scores["completeness_m"] == pytest.approx(0.25, abs=0.01)


def test_only_observed_space_is_scored():
    camera = Camera.from_fov(40, 40, 50)
    view = DepthFrame(0, "camera", camera, T_WORLD_CAM, np.full((40, 40), 2, np.float32))
    truth = make_walls((-1, 1, 2), (-1, 1, 2.1))  # the front and the back of a wall
    assert compute_mesh_metrics(make_walls((-1, 1, 2), (-1, 1, 3)), truth)["f_score"] < 0.55
    assert compute_mesh_metrics(make_walls((-1, 1, 2), (-1, 1, 3)), truth, [view])["f_score"] == 1
    spurious_scores = compute_mesh_metrics(make_walls((-1, 1, 2), (-1, 1, 1.5)), truth, [view])
    assert spurious_scores["precision"] == pytest.approx(1 / (1 + 0.75**2), abs=0.02)


def test_empty_mesh_scores_worst_and_empty_truth_is_rejected():
    scores = compute_mesh_metrics(EMPTY, make_walls((-1, 1, 2)))
    assert (scores["f_score"], scores["accuracy_m"], scores["completeness_m"]) == (0, 1, 1)
    with pytest.raises(InputError, match="true mesh is empty"):
        compute_mesh_metrics(make_walls((-1, 1, 2)), EMPTY)


def test_mesh_in_millimeters_is_rejected():
    wall = make_walls((-1, 1, 2))
    with pytest.raises(InputError, match="in metres"):
        compute_mesh_metrics(Mesh.from_geometry(wall.vertices_m * 1000, wall.triangles), wall)


def test_the_truth_may_be_a_point_cloud():
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, 101)] * 2, [2]), -1).reshape(-1, 3)
    cloud = Mesh.from_geometry(transform_points(T_WORLD_CAM, grid), EMPTY.triangles)
    assert compute_mesh_metrics(make_walls((-1, 1, 2.03)), cloud)["f_score"] == 1


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_text_ply_of_quads_is_read(tmp_path, newline):
    (tmp_path / "quad.ply").write_bytes(QUAD.replace("\n", newline).encode())
    quad = read_ply(tmp_path / "quad.ply")
    a, b, c = quad.vertices_m[quad.triangles.T]
    assert np.cross(b - a, c - a).sum(axis=0).tolist() == [0, 0, 4]


@pytest.mark.parametrize(
    "content",
    [
        "",
        "solid cube\n",
        QUAD[:60],
        QUAD[:-20],
        QUAD[:-10],
        QUAD.replace("4 0 1 2 3", "3 0 1 9"),
        QUAD.replace("1 2 0", "nan 2 0"),
        QUAD.replace("ascii", "binary_little_endian").replace("vertex 4", "vertex 99999999999"),
    ],
    ids=range(8),
)
def test_invalid_ply_is_rejected(tmp_path, content):
    (tmp_path / "broken.ply").write_text(content)
    with pytest.raises(InputError, match=r"broken\.ply"):
        read_ply(tmp_path / "broken.ply")
