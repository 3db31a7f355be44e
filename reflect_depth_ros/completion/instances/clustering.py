"""Splits the voxels of one class into instances."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

_NEIGHBOR_DISTANCE_VOXELS = 1.5  # voxels that share a face or an edge are connected
_LLOYD_ITERATION_COUNT = 5  # after each round of splits
_SPLIT_FRACTION = (
    8  # one round splits up to 1 in this many clusters, so rounds grow logarithmically
)
_MAX_ROUND_COUNT = 100


def label_components(points_m: np.ndarray, voxel_size_m: float) -> np.ndarray:
    """Return the index of each point's connected component."""
    tree = KDTree(points_m, balanced_tree=False, compact_nodes=False)
    pairs = tree.query_pairs(_NEIGHBOR_DISTANCE_VOXELS * voxel_size_m, output_type="ndarray")
    graph = coo_array((np.ones(len(pairs), bool), pairs.T), (len(points_m),) * 2)
    return connected_components(graph, directed=False)[1]


def split_footprint(
    points_m: np.ndarray, weights: np.ndarray, max_spread_m: float, min_weight: float
) -> np.ndarray:
    """Return a cluster index for each of the (N, 2) `points_m`, by weighted k-means.

    The widest clusters are bisected until each has a standard deviation under `max_spread_m` along
    its principal axis, or too little weight for two clusters of `min_weight`.
    """
    points_m = points_m - points_m[0]
    clusters = np.zeros(len(points_m), np.intp)
    for _ in range(_MAX_ROUND_COUNT):
        centers_m = _average_clusters(points_m, weights, clusters)
        offsets_m = points_m - centers_m[clusters]
        products_m2 = (offsets_m[:, :, None] * offsets_m[:, None]).reshape(-1, 4)
        covariances_m2 = _average_clusters(products_m2, weights, clusters).reshape(-1, 2, 2)
        variances_m2, axes = np.linalg.eigh(covariances_m2)
        variances_m2 = variances_m2[:, 1] * (np.bincount(clusters, weights) >= 2 * min_weight)
        widest = np.argsort(-variances_m2)[: 1 + len(centers_m) // _SPLIT_FRACTION]
        if not len(widest := widest[variances_m2[widest] > max_spread_m**2]):
            break
        steps_m = axes[widest, :, 1] * np.sqrt(variances_m2[widest, None])
        centers_m = np.vstack([centers_m, centers_m[widest] + steps_m])
        centers_m[widest] -= steps_m
        for _ in range(_LLOYD_ITERATION_COUNT):
            clusters = np.unique(KDTree(centers_m).query(points_m)[1], return_inverse=True)[1]
            centers_m = _average_clusters(points_m, weights, clusters)
    return clusters


def group_indices(indices: np.ndarray, groups: np.ndarray) -> list[np.ndarray]:
    """Return the `indices` of each value in `groups`, which numbers them from 0."""
    return np.split(indices[np.argsort(groups, kind="stable")], np.bincount(groups).cumsum())[:-1]


def _average_clusters(values: np.ndarray, weights: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    sums = np.column_stack([np.bincount(clusters, weights * column) for column in values.T])
    return sums / np.bincount(clusters, weights)[:, None]
