"""Plans and follows a path, from an occupancy grid and obstacle points alone."""

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.csgraph import dijkstra

CELL_M = 0.06
MARGIN_M = 2.5  # of the planning window around the robot and the goal
LETHAL_M = 0.22  # the robot's radius, and a tolerance
INFLATION_M, INFLATION_COST = 0.55, 8.0
UNKNOWN_COST = 3.0  # of a cell, where a free one costs 1
HOLE_COST, MAX_HOLE_CELLS = 30.0, 9  # of unknown cells that free ones enclose
BLIND_RADIUS_M = 0.5  # the camera sees no floor within it
HYSTERESIS_FACTOR = 0.4  # on the cost of the previous path
LETHAL_COST = 1e4
LOOKAHEAD_M, STOPPING_DISTANCE_M = 0.3, 0.35
SPEED_M_S, TURN_RATE_RAD_S = 0.35, 0.9
MAX_HEADING_ERROR_RAD = 0.35  # above it the robot rotates in place, so the camera sees the path


def plan_motion(grid, marks_m, pose, goal_m, previous_path_m):
    """Return a path, and the (forward, angular) velocity or None if its next cells are blocked.

    `pose` is (x, y, yaw), and `marks_m` are (N, 2) obstacle points, both in the frame of `grid`.
    Unknown cells can be crossed at a higher cost, as with Nav2's `allow_unknown`.
    """
    origin_m = np.floor((np.minimum(pose[:2], goal_m) - MARGIN_M) / CELL_M) * CELL_M
    shape = tuple(((np.maximum(pose[:2], goal_m) + MARGIN_M - origin_m) / CELL_M).astype(int))

    def rasterize_points(points_m):
        indices = np.floor((points_m - origin_m) / CELL_M).astype(int)
        mask = np.zeros(shape, bool)
        mask[tuple(indices[((indices >= 0) & (indices < shape)).all(1)].T)] = True
        return mask

    def rasterize_cells(value):
        indices = np.argwhere(value == grid.cells.T)
        return rasterize_points(grid.origin_m[:2] + (indices + 0.5) * grid.resolution_m)

    is_free = rasterize_cells(0)
    # The grid reports an object under `obstacle_min_height_m` as a hole in the free floor.
    is_enclosed = ndimage.binary_closing(is_free, np.ones((MAX_HOLE_CELLS,) * 2))
    is_hole = ndimage.binary_opening(is_enclosed & rasterize_cells(-1) & ~is_free, np.ones((2, 2)))
    centers_m = origin_m + (np.indices(shape).transpose(1, 2, 0) + 0.5) * CELL_M
    is_hole &= np.linalg.norm(centers_m - pose[:2], axis=2) > BLIND_RADIUS_M
    is_occupied = rasterize_cells(100) | rasterize_points(marks_m)
    is_occupied[0, 0] = True  # the distance transform needs one occupied cell
    clearance_m = ndimage.distance_transform_edt(~is_occupied) * CELL_M
    costs = 1 + UNKNOWN_COST * ndimage.uniform_filter(1.0 - is_free, 5)
    costs += HOLE_COST * ndimage.maximum_filter(is_hole, 2 * round(LETHAL_M / CELL_M) + 1)
    costs += INFLATION_COST * (1 - clearance_m / INFLATION_M).clip(0)
    costs[ndimage.maximum_filter(rasterize_points(previous_path_m), 3)] *= HYSTERESIS_FACTOR
    costs += LETHAL_COST * (1 - clearance_m / LETHAL_M).clip(0)
    start, goal = (tuple(((p - origin_m) / CELL_M).astype(int)) for p in (pose[:2], goal_m))
    path = _find_path(costs, start, goal)
    path_m = centers_m[tuple(path.T)]

    # A robot that is already too near an obstacle may move away from it.
    clearance_ahead_m = clearance_m[tuple(path[: round(STOPPING_DISTANCE_M / CELL_M)].T)].min()
    if clearance_ahead_m < min(LETHAL_M, clearance_m[start]):
        return path_m, None
    dx, dy = path_m[: round(LOOKAHEAD_M / CELL_M) + 1][-1] - pose[:2]
    error_rad = np.angle(np.exp(1j * (np.arctan2(dy, dx) - pose[2])))
    speed_m_s = SPEED_M_S if abs(error_rad) < MAX_HEADING_ERROR_RAD else 0.0
    return path_m, (speed_m_s, np.clip(3 * error_rad, -TURN_RATE_RAD_S, TURN_RATE_RAD_S))


def _find_path(costs, start, goal):
    """Return the (N, 2) cells of the cheapest 8-connected path from `start` to `goal`."""
    nodes = np.arange(costs.size).reshape(costs.shape)
    pairs = [
        (nodes[1:], nodes[:-1], 1),
        (nodes[:, 1:], nodes[:, :-1], 1),
        (nodes[1:, 1:], nodes[:-1, :-1], 2**0.5),
        (nodes[1:, :-1], nodes[:-1, 1:], 2**0.5),
    ]
    weights = np.concatenate(
        [length * (costs.flat[a] + costs.flat[b]) for a, b, length in pairs], None
    )
    ends = tuple(np.concatenate([pair[side] for pair in pairs], None) for side in (0, 1))
    graph = sparse.csr_array((weights, ends), (costs.size,) * 2)
    _, successors = dijkstra(graph, False, nodes[goal], return_predecessors=True)
    path = [nodes[start]]
    while path[-1] != nodes[goal]:
        path.append(successors[path[-1]])
    return np.column_stack(np.unravel_index(path, costs.shape))
