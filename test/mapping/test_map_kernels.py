"""Compare each kernel with a NumPy reference, and test the CUDA path without a GPU."""

from importlib import import_module
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import warp as wp
from scipy.ndimage import binary_erosion, map_coordinates

import reflect_depth_ros
from reflect_depth_ros import InputError, TsdfMap
from reflect_depth_ros.compute import kernel_launcher
from reflect_depth_ros.geometry.transforms import invert_transform, transform_points
from reflect_depth_ros.mapping.integration.depth_tiles import NEAREST_PLANE
from reflect_depth_ros.mapping.map_file import MapContents
from reflect_depth_ros.mapping.submaps.collection import Submap
from reflect_depth_ros.mapping.voxels.layout import PAGE_ENTRY, decode_page_keys, encode_page_keys
from reflect_depth_ros.mapping.voxels.page_codec import decode_page, encode_page
from reflect_depth_ros.storage.spill_database import SpillDatabase

from helpers.analytic_scenes import (
    CAMERA,
    ROOM,
    Sphere,
    assert_same_mesh,
    find_unpaired_edges,
    integrate_scene,
    make_offset,
    make_pose,
    render_scene,
    scan_room,
)

PACKAGE = Path(reflect_depth_ros.__file__).parent
KERNEL_MODULES = [
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
    for path in sorted(PACKAGE.rglob("*.py"))
    if "@wp.kernel" in path.read_text()
]
VOXEL_M, TRUNCATION_M = 0.04, 0.16
BLOCK_VOXELS = np.indices((4, 4, 4, 8, 8, 8)).reshape(2, 3, 64, 512)[:, ::-1]
PAGE_VOXELS = (8 * BLOCK_VOXELS[0] + BLOCK_VOXELS[1]).transpose(1, 2, 0)  # (64, 512, xyz)


def read_voxels(tsdf, submap=1):
    """Return the world position, distance in metres, weight and colour of every stored voxel."""
    parts = []
    for key in sorted(tsdf._store.submap_keys[submap]):
        entry, words, colors = decode_page(tsdf._store.serialize_page(key))
        coordinates = PAGE_VOXELS[entry["slots"][0] != 0].reshape(-1, 3) + 32 * decode_page_keys(
            key
        )
        parts.append(
            (coordinates, words.ravel(), colors.reshape(-1, 3, 64).swapaxes(1, 2).reshape(-1, 3))
        )
    coordinates, words, colors = map(np.concatenate, zip(*parts, strict=True))
    points_m = transform_points(
        tsdf._mapper.submaps.by_id[submap].T_world_submap, coordinates * VOXEL_M
    )
    return points_m, (words >> 16) / 32767 * TRUNCATION_M, (words & 0xFFFF) / 256, colors


def make_map(*fields, floor_z_m=None):
    """Return a map with one submap per (64, 64, 64) field of normalised distances or NaN."""
    tsdf, spill, blocks, submaps = TsdfMap(), SpillDatabase(), {}, []
    entry = np.ones(1, PAGE_ENTRY)
    entry["free"], entry["floor_intersections"] = 0, 0
    for id_, field in enumerate(fields, 1):
        words = (np.rint(np.nan_to_num(field) * 32767).astype(np.int32) << 16) | 256 * ~np.isnan(
            field
        )
        for page in product(range(2), repeat=3):
            coordinates = PAGE_VOXELS + 32 * np.array(page)
            key = int(encode_page_keys(id_, np.array(page)))
            colors = (4 * coordinates).reshape(512, 64, 3).swapaxes(1, 2).astype(np.uint8)
            spill.write_record(
                key, encode_page(entry, words[tuple(coordinates.T)].T.astype(np.int32), colors)
            )
            blocks[key] = 64
        submaps.append(Submap(id_, 0, np.eye(4), np.zeros(3), floor_z_m, 9.0, floor_confirmed=True))
        submaps[-1].needs_projection = True
    tsdf._replace_contents(MapContents(tuple(submaps), spill, blocks, None))
    return tsdf


def make_hills_field():
    x, y, z = np.indices((64, 64, 64))
    return np.clip((z - 20.3 - 4 * np.sin(x / 7) * np.cos(y / 9)) / 4, -1, 1)


def test_fusion_is_the_weighted_mean_of_truncated_distances():
    tsdf, rng, frames = TsdfMap(), np.random.default_rng(0), []
    for _ in range(4):  # views of the ceiling, so that no truncation band is widened for a floor
        T = make_pose(*rng.uniform([1, -0.1, 0.6, -5, -55, -30], [1.2, 0.1, 0.7, 5, -50, 30]))
        depth_m = render_scene([ROOM], T)[0] + rng.uniform(-0.01, 0.01, (120, 160)).astype(
            np.float32
        )
        color = np.tile(rng.integers(256, size=3, dtype=np.uint8), (120, 160, 1))
        frames.append((depth_m, CAMERA, T, color, rng.uniform(0.96, 1, (120, 160))))
        tsdf.integrate(*frames[-1])
    points_m, distances_m, weights, colors = read_voxels(tsdf)

    total, sums, in_band = 0, 0, True
    for depth_m, camera, T, color, confidence in frames:
        local_m = transform_points(invert_transform(T), points_m)
        u, v = np.rint(camera.project_points(local_m)).astype(int).T
        in_band &= (u >= 0) & (u < 160) & (v >= 0) & (v < 120)
        u, v = u.clip(0, 159), v.clip(0, 119)
        distance_m = depth_m[v, u] - local_m[:, 2]
        weight = np.clip((2 / local_m[:, 2]) ** 2, 0.4, 2) / (1 + 25 * (1 - confidence[v, u]))
        in_band &= np.abs(distance_m) < TRUNCATION_M / 3
        total, sums = total + weight, sums + weight * np.vstack([distance_m, color[v, u].T])
    assert in_band.sum() > 2000
    assert np.percentile(np.abs(weights - total)[in_band], 99) < 0.02
    assert np.percentile(np.abs(distances_m - sums[0] / total)[in_band], 99) < 0.0002
    assert np.percentile(np.abs(colors.T - sums[1:] / total)[:, in_band], 99) < 2


@pytest.mark.parametrize("seed", range(3))
def test_every_measured_point_gets_its_block_and_free_octants_are_empty(seed):
    tsdf, scene = TsdfMap(), [ROOM, Sphere((1.5, 0, 1), 0.3)]
    T = make_pose(
        *np.random.default_rng(seed).uniform([-1, -1, 0.5, -30, -30, -90], [0, 1, 2, 30, 30, 90])
    )
    integrate_scene(tsdf, scene, T)
    depth_m = render_scene(scene, T)[0]
    points_m = transform_points(T, CAMERA.rays() * depth_m[..., None]).reshape(-1, 3)
    stored = set(map(tuple, np.rint(read_voxels(tsdf)[0] / VOXEL_M).tolist()))
    assert np.mean([tuple(p) in stored for p in np.rint(points_m / VOXEL_M).tolist()]) > 0.998

    points_m = np.random.default_rng(0).uniform([-2, -2, -1], [4, 2, 3], (20000, 3))
    free = tsdf.distance_field([1, 0, 1], 6, 0.1).query(points_m).distance_m > 0
    local_m = transform_points(invert_transform(T), points_m)
    pixels = np.rint(CAMERA.project_points(local_m)).astype(int)
    u, v = pixels.clip(0, [159, 119]).T
    outside_m = np.abs(pixels.T - [u, v]).max(axis=0) * np.abs(local_m[:, 2]) / CAMERA.fx
    empty = (outside_m == 0) & (local_m[:, 2] > 0) & (local_m[:, 2] < depth_m[v, u])
    assert free[empty].mean() > 0.85 and empty[free].mean() > 0.92
    assert outside_m[free].max() < 5 * VOXEL_M


def test_tiles_hold_the_nearest_valid_depth_on_their_staircase():
    tsdf, rng, camera = TsdfMap(), np.random.default_rng(0), CAMERA.with_size(560, 420)
    depth_m = rng.choice([np.nan, np.inf, 0, -1, *rng.uniform(1, 4, 4)], (420, 560)).astype("f4")
    tsdf.integrate(depth_m, camera, make_pose())
    steps = np.arange(10)
    samples = depth_m.reshape(42, 10, 56, 10)[:, steps & ~3, :, steps]
    nearest_m = np.where(np.isfinite(samples) & (samples > 0), samples, 1e4).min(axis=0)
    np.testing.assert_array_equal(
        tsdf._mapper._get_tiled_depth(camera).tiles[NEAREST_PLANE], nearest_m
    )


def test_marching_cubes_cuts_every_edge_and_is_watertight_on_noise():
    field = np.ones((64, 64, 64))
    field[20:44, 20:44, 20:44] = np.random.default_rng(0).uniform(-0.99, 0.99, (24, 24, 24))
    field = np.rint(field * 32767) / 32767
    mesh, cuts = make_map(field).mesh(), []
    for step in np.eye(3, dtype=int):
        shifted_field = np.roll(field, -step, (0, 1, 2))
        cut = (field < 0) != (shifted_field < 0)
        fraction = (field[cut] / (field[cut] - shifted_field[cut])).clip(0.001, 0.999)
        cuts.append(np.argwhere(cut) + fraction[:, None] * step)
    vertices = mesh.vertices_m / VOXEL_M
    np.testing.assert_allclose(np.sort(vertices, 0), np.sort(np.concatenate(cuts), 0), atol=1e-4)
    assert np.median(np.abs(mesh.colors - 4 * vertices)) < 0.5
    assert find_unpaired_edges(mesh.triangles) == []


def test_only_cells_with_eight_observed_corners_are_meshed():
    field = make_hills_field()
    field[np.random.default_rng(0).random(field.shape) < 0.05] = np.nan
    mesh = make_map(field).mesh()
    corners = [field[x : 63 + x, y : 63 + y, z : 63 + z] for x, y, z in product(range(2), repeat=3)]
    cut = (np.min(corners, axis=0) < 0) & (np.max(corners, axis=0) >= 0)
    cells = np.floor(mesh.vertices_m[mesh.triangles].mean(axis=1) / VOXEL_M)
    np.testing.assert_array_equal(np.unique(cells, axis=0), np.argwhere(cut))
    assert len(np.unique(mesh.triangles)) == len(mesh.vertices_m)


def test_ray_cast_finds_the_first_zero_of_the_trilinear_field():
    field = make_hills_field()
    camera = CAMERA.with_size(40, 30)
    T = make_pose(0.9, 1.2, 1.8, 20, 70)
    view = make_map(field).raycast(camera, T)
    depths_m = np.arange(0.5, 1.6, 0.002)
    points = transform_points(T, camera.rays() * depths_m[:, None, None, None]) / VOXEL_M
    values = map_coordinates(field, np.moveaxis(points, -1, 0), order=1, mode="nearest")
    assert np.percentile(np.abs(view.depth_m - depths_m[(values < 0).argmax(axis=0)]), 99) < 0.004
    hits = transform_points(T, camera.rays() * view.depth_m[..., None]) / VOXEL_M
    assert np.percentile(np.abs(view.colors - 4 * hits), 99) < 3
    slopes = np.stack([map_coordinates(g, hits.T, order=1).T for g in np.gradient(field)], -1)
    assert ((slopes * view.normals).sum(-1) / np.linalg.norm(slopes, axis=-1)).min() > 0.99


def test_grid_classifies_columns_by_surface_height():
    field = make_hills_field()
    cells = make_map(field, floor_z_m=20 * VOXEL_M).occupancy_grid().cells
    heights = field[:, :, 20].T * -4  # in voxels above the floor
    assert (cells[(heights > -0.85) & (heights < 0.85)] == 0).all()
    assert (cells[(heights > 0.9) & (heights < 1.2)] == -1).all()
    assert (cells[(heights > -1.95) & (heights < -0.9)] == -1).all()
    assert (cells[np.abs(heights) > 2.05] == 100).all()


def test_older_submap_keeps_uncovered_voxels_and_one_voxel_border():
    older, newer = make_hills_field(), make_hills_field()
    newer[37:], newer[:, 45:] = np.nan, np.nan
    tsdf = make_map(older, newer)
    tsdf.submaps.move_submap(tsdf.submaps.by_id[2], np.eye(4))
    tsdf.mesh()
    points_m, _, weights, _ = read_voxels(tsdf)
    kept = np.zeros(older.shape, bool)
    kept[tuple(np.rint(points_m / VOXEL_M).astype(int).T)] = weights > 0
    covered = binary_erosion(~np.isnan(newer), np.ones((3, 3, 3)), border_value=1)
    band = np.abs(older) < 0.3
    np.testing.assert_array_equal(kept[band], ~covered[band])


def test_obstacles_are_each_tiles_nearest_point_in_the_band():
    T, depth_m = make_pose(z=0.5), np.random.default_rng(0).uniform(0.3, 6, (120, 160)).astype("f4")
    marks_m = TsdfMap(floor_z_m=0.0).obstacles(depth_m, CAMERA, T).marks_m
    height_m = transform_points(T, CAMERA.rays() * depth_m[..., None])[..., 2]
    in_band = (height_m >= 0.08) & (height_m <= 1.5) & (depth_m <= 5)
    nearest_m = np.where(in_band, depth_m, np.inf).reshape(60, 2, 80, 2).min(axis=(1, 3))
    nearest_m = nearest_m[np.isfinite(nearest_m)]
    np.testing.assert_array_equal(marks_m[: len(nearest_m), 2], nearest_m)


def test_launching_on_copies_as_on_cuda_gives_the_same_map(monkeypatch):
    def compute_outputs():
        tsdf = TsdfMap(memory_budget_bytes=6 * 2**20, device="cpu")
        tsdf.localise(make_offset(1))
        scan_room(tsdf)
        distances_m = tsdf.distance_field([1, 0, 1], 2).query([1.7, 0.4, 0.5]).distance_m
        view, grid = tsdf.raycast(CAMERA, make_pose(1)), tsdf.occupancy_grid()
        return tsdf.mesh(), view.depth_m, grid.cells, distances_m

    def launch_with_copies(self, count, args, outputs=(), grain_size=1):
        if count:
            kernel_launcher.launch_on_copies(self._kernel, count, args, "cpu", outputs)

    mesh, *arrays = compute_outputs()
    monkeypatch.setattr(kernel_launcher.KernelLauncher, "__call__", launch_with_copies)
    staged_mesh, *staged = compute_outputs()
    assert_same_mesh(staged_mesh, mesh)
    np.testing.assert_equal(staged, arrays)


def test_warming_up_loads_every_kernel_of_the_map(monkeypatch):
    loaded = set()
    monkeypatch.setattr(wp, "load_module", lambda module, device: loaded.add(module.__name__))
    TsdfMap().warm_up()
    assert loaded == {name for name in KERNEL_MODULES if ".mapping." in name}


def test_cuda_is_rejected_without_gpu():
    if wp.is_cuda_available():
        pytest.skip("needs a machine with no GPU")
    with pytest.raises(InputError, match="CUDA"):
        TsdfMap(device="cuda")


@pytest.mark.parametrize("name", KERNEL_MODULES)
def test_every_kernel_compiles_for_jetson_orin_and_hopper(name, tmp_path):
    wp.init()
    wp.compile_aot_module(import_module(name), arch=[87, 90], module_dir=tmp_path, use_ptx=False)
    for arch in (87, 90):
        (cubin,) = tmp_path.glob(f"*.sm{arch}.cubin")
        assert b"_cuda_kernel_forward" in cubin.read_bytes()
