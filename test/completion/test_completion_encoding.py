"""The grid and the network's input, compared with reference implementations and exact geometry."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import distance_transform_edt

from reflect_depth_ros import InputError, TsdfMap
from reflect_depth_ros.completion import InputBuilder
from reflect_depth_ros.completion.encoding import (
    build_frame_input,
    compute_frame_tsdf,
    compute_frustum_mask,
    compute_map_tsdf,
)
from reflect_depth_ros.geometry.transforms import invert_transform, transform_points
from reflect_depth_ros.geometry.voxel_grid import PAPER_GRID_SPEC, GridSpec, VoxelGrid
from reflect_depth_ros.mapping import CellState

from helpers.analytic_scenes import (
    CAMERA,
    compute_surface_distance_m,
    is_in_box,
    make_offset,
    make_pose,
    render_scene,
)
from helpers.completion_model import (
    CHAIR,
    CRATE,
    FLOOR,
    SCENE,
    SPEC,
    TABLE,
    render_classified_frame,
)

VIEW = make_pose(0.05, 0.1, 1.1, yaw_deg=-7, down_deg=25, roll_deg=4)


def get_value_at(grid, volume, point_m):
    index = grid.find_voxel_indices(np.array(point_m))
    assert index >= 0
    return volume.reshape(*volume.shape[:-3], -1)[..., index]


def test_paper_grid_is_on_floor_ahead_of_camera():
    grid = VoxelGrid.from_camera_pose(
        PAPER_GRID_SPEC, make_pose(5e6, -20, 2.5, yaw_deg=90), floor_z_m=1.0
    )
    np.testing.assert_allclose(
        grid.origin_m, [5e6 - 2.4, -20 + 3.4 - 2.4, 0.95], atol=0.041, rtol=0
    )
    centers_m = grid.compute_centers_m()
    assert np.ptp(centers_m[:, 3, :, 2]) == 0  # axis 1 is height
    np.testing.assert_array_equal(
        grid.find_voxel_indices(centers_m).ravel(), np.arange(PAPER_GRID_SPEC.size)
    )
    assert (
        grid.find_voxel_indices(grid.origin_m - 0.01)
        == grid.find_voxel_indices(grid.origin_m + 2.9)
        == -1
    )
    with pytest.raises(InputError, match="voxels per axis"):
        GridSpec((60, 36, 10**6))


@pytest.mark.parametrize("size_m", [0.02, 0.08, 0.16])
def test_map_tsdf_is_euclidean_and_positive_only_in_free_space(size_m):
    cells = np.random.default_rng(0).choice(4, (30, 20, 25), p=[0.4, 0.4, 0.198, 0.002])
    expected = np.minimum(distance_transform_edt(cells != CellState.SURFACE) * size_m / 0.24, 1)
    np.testing.assert_allclose(
        compute_map_tsdf(cells, size_m), np.where(cells == 1, expected, -expected), 1e-6
    )


def test_frame_tsdf_is_negative_behind_depth_and_one_outside_frustum():
    grid, (depth_m, _) = VoxelGrid.from_camera_pose(SPEC, VIEW, 0.0), render_scene(SCENE, VIEW)
    points_m = transform_points(invert_transform(VIEW), grid.compute_centers_m())
    pixels = np.rint(CAMERA.project_points(points_m))
    in_frustum = (points_m[..., 2] > 0) & ((pixels >= 0) & (pixels < (160, 120))).all(axis=-1)
    assert (compute_frustum_mask(grid, CAMERA, VIEW) != in_frustum).sum() < 3
    assert (compute_frame_tsdf(grid, depth_m, CAMERA, VIEW, 1)[~in_frustum] == 1).all()
    tsdf = compute_frame_tsdf(grid, depth_m, CAMERA, VIEW)
    for x_m, expected in ((1.08, 1), (1.32, 0.09 / 0.24), (1.56, -0.15 / 0.24), (1.8, -1)):
        assert get_value_at(grid, tsdf, [x_m, 0.04, 0.31]) == pytest.approx(expected, abs=0.06)
    assert (compute_frame_tsdf(grid, depth_m * np.nan, CAMERA, VIEW, 1) == 1).all()


@pytest.mark.parametrize(("voxel_size_m", "truncation"), [(0.04, 4), (0.02, 3), (0.1, 4)])
def test_observation_has_map_surfaces_and_votes_of_all_frames(voxel_size_m, truncation):
    T_odom_world = make_offset(4e5 + 0.013, -3e6, 7.3)
    tsdf = TsdfMap(voxel_size_m=voxel_size_m, truncation_voxels=truncation)
    builder = InputBuilder(tsdf, SPEC)
    assert builder.build_observation(VIEW) is None
    for crate in (TABLE, TABLE, CHAIR):
        depth = replace(render_classified_frame(VIEW, crate=crate), T_odom_cam=T_odom_world @ VIEW)
        tsdf.integrate(depth.depth_m, CAMERA, depth.T_odom_cam, floor_z_m=7.3)
        builder.add_votes(depth)
    observation = builder.build_observation(depth.T_odom_cam)
    grid = replace(observation.grid, origin_m=observation.grid.origin_m - T_odom_world[:3, 3])
    centers_m, is_surface = grid.compute_centers_m(), observation.cells == CellState.SURFACE
    assert (
        np.percentile(np.abs(compute_surface_distance_m(SCENE, centers_m[is_surface])), 98)
        < 0.05 + voxel_size_m
    )
    assert not is_in_box(
        centers_m[observation.cells == CellState.FREE], CRATE.low, CRATE.high
    ).any()
    assert get_value_at(grid, observation.cells, [0.9, 0, 0.6]) == CellState.FREE
    assert (
        get_value_at(grid, observation.cells, [2.4, 0, 0.0]) == CellState.UNKNOWN
    )  # behind the crate
    assert get_value_at(grid, observation.inputs[0], [2.3, 0, 0.1]) < 0
    assert get_value_at(grid, observation.inputs[1:], [1.2, 0.2, 0]).argmax() == FLOOR
    assert get_value_at(grid, observation.cells, [1.2, 0.2, 0]) == CellState.SURFACE
    votes = get_value_at(grid, observation.inputs[1:], [1.41, 0, 0.4])
    np.testing.assert_allclose(votes[[TABLE, CHAIR]], [2 / 4, 1 / 4], atol=0.02)


def test_frame_input_and_observation_have_equal_votes_for_one_frame():
    depth, tsdf = render_classified_frame(VIEW), TsdfMap(floor_z_m=0.0)
    depth = replace(depth, confidence=np.full_like(depth.depth_m, 0.6))
    builder = InputBuilder(tsdf, SPEC)
    tsdf.integrate(depth.depth_m, CAMERA, VIEW)
    builder.add_votes(depth)
    observation = builder.build_observation(VIEW)
    frame_votes = build_frame_input(observation.grid, depth)[1:]
    assert frame_votes.max() > 0.4
    np.testing.assert_allclose(observation.inputs[1:], frame_votes, atol=0.003)
