"""The 2D distance slice, against a brute-force reference."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from reflect_depth_ros import InputError
from reflect_depth_ros.mapping import OccupancyGrid, compute_distance_slice
from reflect_depth_ros.messages.builder import BAG_BUILDER
from reflect_depth_ros.outputs.topics import build_slice_message

ORIGIN_M = np.array([-1.0, 2.0, 0.3])


def read_slice(grid, center_m, size_m):
    distances = compute_distance_slice(grid, center_m, size_m, max_distance_m=0.8)
    message = build_slice_message(BAG_BUILDER, BAG_BUILDER.build_header(0, "map"), distances)
    assert [field.name for field in message.fields] == ["x", "y", "z", "intensity", "clearance"]
    return message.data.view("<f4").reshape(-1, 5)


@pytest.mark.parametrize("seed", range(8))
def test_points_are_the_known_cells_of_the_square_with_exact_distances(seed):
    generator = np.random.default_rng(seed)
    cells = generator.choice(np.int8([-1, 0, 100]), (30, 40), p=[0.02, 0.975, 0.005])
    center_m = ORIGIN_M + 0.1 * generator.integers(0, 30, 3)
    points = read_slice(OccupancyGrid(cells, 0.1, ORIGIN_M), center_m, 2.0)

    padded = np.pad(cells, 1, constant_values=-1)
    centers_m = ORIGIN_M[:2] + 0.1 * (np.moveaxis(np.indices(padded.shape)[::-1], 0, -1) - 0.5)
    is_expected = (padded >= 0) & (np.abs(centers_m - center_m[:2]).max(axis=-1) < 1)
    np.testing.assert_allclose(points[:, :2], centers_m[is_expected], atol=1e-5)
    np.testing.assert_allclose(points[:, 2], ORIGIN_M[2])
    for distances_m, is_target in (points[:, 3], padded > 0), (points[:, 4], padded != 0):
        expected_m = cdist(points[:, :2], centers_m[is_target]).min(axis=1, initial=0.8)
        np.testing.assert_allclose(distances_m, expected_m, atol=1e-4)


def test_grid_without_obstacles_saturates_and_a_square_outside_it_is_empty():
    grid = OccupancyGrid(np.zeros((5, 5), np.int8), 0.1, ORIGIN_M)
    np.testing.assert_allclose(read_slice(grid, ORIGIN_M, 9)[:, 3], np.full(25, 0.8))
    for offset_m in (-50, 50, 1e30):
        assert len(read_slice(grid, ORIGIN_M + offset_m, 2)) == 0
    with pytest.raises(InputError, match="size_m=0"):
        read_slice(grid, ORIGIN_M, 0)
