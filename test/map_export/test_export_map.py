"""`reflect-depth export-map`. Each file is read by another library than the one that wrote it."""

import json

import cv2
import numpy as np
import open3d as o3d
import pytest
import yaml

from reflect_depth_ros import TsdfMap
from reflect_depth_ros.cli import main
from reflect_depth_ros.geometry import Mesh
from reflect_depth_ros.geometry.mesh import concatenate_meshes
from reflect_depth_ros.map_export.mesh_cleanup import remove_fragments
from reflect_depth_ros.map_export.point_cloud import save_point_cloud

from helpers.analytic_scenes import compute_area_m2
from helpers.box_room import CAMERA, render_drive


def build_corridor(**settings):
    tsdf = TsdfMap(floor_z_m=0.0, **settings)
    for frame in render_drive(40)[::2]:
        tsdf.integrate(frame.depth_m, CAMERA, frame.T_odom_cam, frame.rgb * np.uint8([1, 1, 0]))
    return tsdf


@pytest.fixture(scope="module")
def tsdf():
    return build_corridor()


@pytest.fixture
def export_file(tsdf, tmp_path):
    tsdf.save(tmp_path / "corridor.tsdf", defines_map=False)  # as autosave does

    def run_export(name, *flags, expected_status=0):
        command = ["export-map", str(tmp_path / "corridor.tsdf"), "--out", str(tmp_path / name)]
        assert main([*command, *flags]) == expected_status
        return tmp_path / name

    return run_export


def load_as_nav2_does(path):
    """Return the cells, resolution and origin by the rules of nav2_map_server's map_io.cpp."""
    fields = yaml.safe_load(path.read_text())
    assert (fields["mode"], fields["negate"]) == ("trinary", 0)
    gray = cv2.imread(str(path.parent / fields["image"]), cv2.IMREAD_UNCHANGED)[::-1]
    occupancy = 1 - gray.astype(np.float32) / np.float32(255)
    conditions = occupancy <= fields["free_thresh"], occupancy >= fields["occupied_thresh"]
    return np.select(conditions, [0, 100], -1), fields["resolution"], fields["origin"]


def test_nav2_map_preserves_every_cell(tsdf, export_file):
    cells, resolution_m, origin = load_as_nav2_does(export_file("hall: 2.yaml"))
    grid = tsdf.occupancy_grid()
    assert set(np.unique(cells)) == {-1, 0, 100}
    np.testing.assert_array_equal(cells, grid.cells)
    assert [resolution_m, *origin] == pytest.approx([0.04, *grid.origin_m[:2], 0])


def test_whole_grid_is_not_cropped_around_the_robot(tsdf):
    cropped = build_corridor(grid_size_m=2)
    assert max(cropped.occupancy_grid().cells.shape) <= 50
    expected = tsdf.occupancy_grid().cells
    np.testing.assert_array_equal(cropped.occupancy_grid(whole_map=True).cells, expected)


@pytest.mark.parametrize("suffix", [".ply", ".obj", ".STL", ".glb"])
def test_mesh_has_the_surface_and_colours_of_the_map(tsdf, export_file, suffix):
    mesh, loaded = tsdf.mesh(), o3d.io.read_triangle_mesh(export_file(f"mesh{suffix}"))
    vertices_m, expected_colors = np.asarray(loaded.vertices), mesh.colors / 255
    if suffix == ".glb":  # y is up, and colours are linear
        vertices_m, expected_colors = vertices_m[:, [0, 2, 1]] * (1, -1, 1), expected_colors**2.2
    corners = np.asarray(loaded.triangles)
    np.testing.assert_allclose(vertices_m[corners], mesh.vertices_m[mesh.triangles], atol=1e-4)
    if suffix != ".STL":
        colors = np.asarray(loaded.vertex_colors)[corners]
        np.testing.assert_allclose(colors, expected_colors[mesh.triangles], atol=0.015)


def test_point_cloud_has_the_vertices_and_colours(tsdf, export_file):
    mesh, cloud = tsdf.mesh(), o3d.io.read_point_cloud(export_file("cloud.pcd"))
    np.testing.assert_allclose(cloud.points, mesh.vertices_m, atol=1e-5)
    np.testing.assert_allclose(cloud.colors, mesh.colors / 255)


def test_utm_coordinates_keep_their_precision(tmp_path):
    vertices_m = np.eye(3) * 0.01 + (500_000.123, 4_000_000.456, 30)
    mesh = Mesh.from_geometry(vertices_m, np.array([[0, 1, 2]]))
    save_point_cloud(mesh, tmp_path / "a.pcd")
    cloud = o3d.t.io.read_point_cloud(tmp_path / "a.pcd")
    np.testing.assert_array_equal(cloud.point.positions.numpy(), vertices_m)
    mesh.save(tmp_path / "a.stl")
    assert "4000000.456" in (tmp_path / "a.stl").read_text()
    mesh.save(tmp_path / "a.glb")
    tree = json.JSONDecoder().raw_decode((tmp_path / "a.glb").read_text("latin-1")[20:])[0]
    assert tree["nodes"][-1]["matrix"][12:15] == [500_000, 30, -4_000_000]


def test_simplified_mesh_stays_on_the_surface(tsdf, export_file):
    flags = "--max-triangles", "3000", "--min-fragment-area-m2", "0.05"
    loaded = o3d.io.read_triangle_mesh(export_file("small.ply", *flags))
    assert 2000 < len(loaded.triangles) <= 3000 < len(tsdf.mesh().triangles) / 5
    assert loaded.get_surface_area() == pytest.approx(compute_area_m2(tsdf.mesh()), rel=0.05)
    x, y, z = np.asarray(loaded.vertices).T
    assert np.percentile(np.abs([x - 5, abs(y) - 1.2, z]).min(axis=0), 95) < 0.04


def test_only_fragments_under_the_area_are_removed():
    large, small = (Mesh.from_geometry(np.eye(3) * s, np.array([[0, 1, 2]])) for s in (1, 0.1))
    result = remove_fragments(concatenate_meshes([small, large, small]), 0.01)
    np.testing.assert_array_equal(result.vertices_m[result.triangles], [large.vertices_m])
    assert len(result.vertices_m) == 3


def test_scale_bar_matches_the_width_of_the_corridor(export_file):
    gray = cv2.imread(str(export_file("plan.png")), cv2.IMREAD_GRAYSCALE)
    boxes = cv2.connectedComponentsWithStats((gray < 60).view(np.uint8))[2][1:]
    is_footer = boxes[:, cv2.CC_STAT_TOP] > len(gray) - 80
    bar_px = boxes[is_footer, cv2.CC_STAT_WIDTH].max()  # of 1 m
    corridor_px = boxes[~is_footer, cv2.CC_STAT_HEIGHT].max()
    assert corridor_px / bar_px == pytest.approx(2.4 + 0.04, abs=0.1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a.fbx"], "must end in one of"),
        (["a.json"], "no semantic voxels"),
        (["a.png", "--max-triangles", "5"], "apply only to"),
        (["a.ply", "--min-fragment-area-m2", "1000"], "leaves nothing"),
        (["existing.yaml"], "existing.pgm already exists"),
    ],
)
def test_invalid_request_writes_nothing(export_file, tmp_path, capsys, arguments, message):
    (tmp_path / "existing.pgm").touch()
    assert not export_file(*arguments, expected_status=1).exists()
    assert message in capsys.readouterr().err
