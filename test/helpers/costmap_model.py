"""A model of how Nav2's `VoxelLayer` updates, configured by config/nav2.yaml.

Each update filters every source's points by height, clears voxels along the rays of the clearing
sources, and then marks the points of the marking sources. A column with a mark is lethal.
"""

from pathlib import Path

import numpy as np
import yaml

NAV2_PARAMETERS = yaml.safe_load((Path(__file__).parents[2] / "config" / "nav2.yaml").read_text())
RESOLUTION_M = 0.05  # of Nav2's stock costmaps
_HALF_SIZE_M = 12.0


class VoxelLayerModel:
    def __init__(self, costmap_name):
        self._layer = NAV2_PARAMETERS[costmap_name][costmap_name]["ros__parameters"]["camera_layer"]
        self._origin_m = np.array([-_HALF_SIZE_M, -_HALF_SIZE_M, self._layer["origin_z"]])
        self._voxel_m = np.array([RESOLUTION_M, RESOLUTION_M, self._layer["z_resolution"]])
        cell_count = round(2 * _HALF_SIZE_M / RESOLUTION_M)
        self._marked = np.zeros((cell_count, cell_count, self._layer["z_voxels"]), bool)

    def clear_marks(self):
        """Clear all marks, as Nav2's clear-costmap recovery does."""
        self._marked[:] = False

    def apply_clouds(self, clouds_by_topic, sensor_m):
        """Apply one (N, 3) cloud per topic. Points and `sensor_m` are in the costmap's frame."""
        sources = [self._layer[name] for name in self._layer["observation_sources"].split()]
        for role, apply_points in ("clearing", self._clear_rays), ("marking", self._mark_points):
            for source in (source for source in sources if source[role]):
                points_m = _filter_heights(clouds_by_topic[source["topic"]], source)
                apply_points(points_m, sensor_m, source)

    def get_lethal_cells_m(self):
        """Return the (N, 2) centres of the lethal cells."""
        is_lethal = self._marked.sum(axis=2) > self._layer["mark_threshold"]
        return (np.argwhere(is_lethal) + 0.5) * RESOLUTION_M + self._origin_m[:2]

    def _mark_points(self, points_m, sensor_m, source):
        points_m = _filter_heights(points_m, self._layer)
        in_range = np.linalg.norm(points_m - sensor_m, axis=1) < source["obstacle_max_range"]
        voxels = ((points_m[in_range] - self._origin_m) / self._voxel_m).astype(int)
        self._marked[tuple(voxels.T)] = True

    def _clear_rays(self, points_m, sensor_m, source):
        # A ray stops two cells short of its point, and at the grid's bottom or top.
        rays_m = points_m - sensor_m
        rays_m *= np.clip(1 - 2 * RESOLUTION_M / np.linalg.norm(rays_m, axis=1), 0, 1)[:, None]
        start, rays = (sensor_m - self._origin_m) / self._voxel_m, rays_m / self._voxel_m
        clipped_z = np.clip(start[2] + rays[:, 2], 1e-4, self._marked.shape[2] - 1e-4) - start[2]
        rays *= np.divide(clipped_z, rays[:, 2], out=np.ones(len(rays)), where=rays[:, 2] != 0)[
            :, None
        ]
        # Bresenham's line between voxel indices, cut at a range that is counted in voxels.
        steps = (start + rays).astype(int) - start.astype(int)
        major_counts = np.abs(steps).max(axis=1)
        max_length = np.ceil(source["raytrace_max_range"] / RESOLUTION_M)
        fractions = np.minimum(1, max_length / np.maximum(np.linalg.norm(rays, axis=1), 1e-9))
        lines = np.unique(np.column_stack([steps, (fractions * major_counts).astype(int)]), axis=0)
        steps, last_indices = lines[:, :3], lines[:, 3:]
        major_counts = np.maximum(np.abs(steps).max(axis=1), 1)[:, None, None]
        indices = np.minimum(np.arange(int(max_length) + 1), last_indices)[..., None]
        offsets = (np.abs(steps)[:, None] * indices + major_counts // 2) // major_counts
        voxels = start.astype(int) + np.sign(steps)[:, None] * offsets
        self._marked[tuple(voxels.reshape(-1, 3).T)] = False


def _filter_heights(points_m, limits):
    low_m, high_m = limits["min_obstacle_height"], limits["max_obstacle_height"]
    return points_m[(points_m[:, 2] >= low_m) & (points_m[:, 2] <= high_m)]
