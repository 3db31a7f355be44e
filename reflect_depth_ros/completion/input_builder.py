"""Builds the network's input from the map around the camera and from accumulated class votes."""

from dataclasses import dataclass, replace

import numpy as np
import warp as wp

from ..compute.kernel_launcher import KernelLauncher
from ..compute.warp_types import Bytes3, Bytes4, Floats4
from ..config import CompletionConfig
from ..geometry import DepthFrame
from ..geometry.voxel_grid import ROBOT_GRID_SPEC, GridSpec, VoxelGrid
from ..mapping import TsdfMap
from ..semantic_classes import NYU
from .encoding import TRUNCATION_M, compute_frame_votes, compute_map_tsdf
from .semantic_layer import SemanticLayer, SubmapFloor

wp.set_module_options({"enable_backward": False})

_FLOOR_TOLERANCE_M = 0.03  # a larger height change would move the floor out of the lowest voxels
_VOTE_WINDOW = 10  # in votes; older ones decay exponentially, so that a class can change


@dataclass(frozen=True)
class Observation:
    """The network's input for one camera pose, and its position in the layer."""

    grid: VoxelGrid  # in `odom`, while no localiser has rotated that in the submap
    cells: np.ndarray  # (X, Z, Y) of `CellState`
    inputs: np.ndarray  # (1 + K, X, Z, Y): the TSDF, then the votes for each 2D class
    submap_floor: SubmapFloor
    submap_grid: VoxelGrid  # `grid` in the frame of `submap_floor.submap`
    T_submap_odom: np.ndarray


class InputBuilder:
    """Owns the semantic layer of the map `tsdf`. A map reset or restore gives an empty layer."""

    def __init__(
        self,
        tsdf: TsdfMap,
        spec: GridSpec = ROBOT_GRID_SPEC,
        input_class_count: int = len(NYU),
        output_class_count: int = 0,
        budget_bytes: int = CompletionConfig().memory_budget_bytes,
    ) -> None:
        """`output_class_count` is the number of scores for each voxel; 0 stores only votes."""
        self._map, self._spec, self._sizes = (
            tsdf,
            spec,
            (input_class_count, output_class_count, budget_bytes),
        )
        self._gather_votes = KernelLauncher(_gather_votes)
        self.install_layer(self.create_layer())

    @property
    def layer(self) -> SemanticLayer:
        """The layer of the current map."""
        if self._generation != self._map.generation:
            self.install_layer(self.create_layer())
        return self._layer

    @property
    def submap_floor(self) -> SubmapFloor | None:
        """The submap and floor height of the latest grid, or None if the map was replaced."""
        return self._submap_floor if self._generation == self._map.generation else None

    def create_layer(self) -> SemanticLayer:
        """Return an empty layer, without installing it."""
        return SemanticLayer(self._spec, *self._sizes)

    def install_layer(self, layer: SemanticLayer) -> None:
        """Use `layer` from now on. Its tiles must refer to the map's current submaps."""
        self._layer, self._generation = layer, self._map.generation
        self._submap_floor: SubmapFloor | None = None

    def add_votes(self, depth: DepthFrame) -> None:
        """Add the 2D classes of a fused frame, if it has any, to the layer's running mean."""
        if depth.classes is None or depth.fault or not depth.fresh:
            return
        if (placement := self._place_grid(depth.T_odom_cam, follow_floor=False)) is None:
            return
        submap_floor, grid = placement
        T_submap_cam = self._map.submaps.T_submap_odom @ depth.T_odom_cam
        voxels, scores, weights = compute_frame_votes(grid, replace(depth, T_odom_cam=T_submap_cam))
        x, z, y = np.unravel_index(voxels, grid.spec.shape)
        column_mask = np.zeros(grid.spec.shape[::2], bool)
        column_mask[x, y] = True
        for view, (xs, _, ys) in self._layer.iter_tile_views(submap_floor, grid, column_mask):
            in_tile = np.flatnonzero(
                (x >= xs.start) & (x < xs.stop) & (y >= ys.start) & (y < ys.stop)
            )
            index = x[in_tile] - xs.start, z[in_tile], y[in_tile] - ys.start, slice(scores.shape[1])
            votes = view[index].astype(np.float32)
            # Votes are sum(w p) / (1 + sum(w)), so 1 minus their total is 1 / (1 + sum(w)).
            update_rate = weights[in_tile] * np.maximum(
                1 - votes.sum(axis=1) / 255, 1 / _VOTE_WINDOW
            )
            view[index] = (
                votes
                + (255 * scores[in_tile] - votes) * (update_rate / (1 + update_rate))[:, None]
                + 0.5
            )

    def build_observation(self, T_odom_cam: np.ndarray) -> Observation | None:
        """Return the input for the grid in front of a camera, or None if the floor is unknown."""
        if (placement := self._place_grid(T_odom_cam, follow_floor=True)) is None:
            return None
        (submap_floor, grid), spec = placement, self._spec
        centers_m = grid.compute_centers_m().reshape(-1, 3)
        cells = self._map.measure_cells(
            submap_floor.submap.id, centers_m, spec.voxel_size_m
        ).reshape(spec.shape)
        inputs = np.zeros((1 + self._layer.input_class_count, *spec.shape), np.float32)
        inputs[0] = compute_map_tsdf(cells, spec.voxel_size_m)
        # Votes over 1.5 voxels into free space belong to a removed object, and are cleared.
        is_free = (inputs[0] > min(1.5 * spec.voxel_size_m / TRUNCATION_M, 0.99)).view(np.uint8)
        for view, (xs, zs, ys) in self._layer.iter_tile_views(submap_floor, grid):
            outputs = [view, inputs[1:, xs, zs, ys]]
            self._gather_votes(len(view), [is_free[xs, zs, ys]], outputs, grain_size=len(view))
        submaps = self._map.submaps
        odom_grid = replace(grid, origin_m=grid.origin_m + submaps.origin_m)
        return Observation(odom_grid, cells, inputs, submap_floor, grid, submaps.T_submap_odom)

    def _place_grid(
        self, T_odom_cam: np.ndarray, follow_floor: bool
    ) -> tuple[SubmapFloor, VoxelGrid] | None:
        """Return the current `SubmapFloor` and the camera's grid in it, and adopt nearby tiles."""
        layer, submaps, floor_z_m = self.layer, self._map.submaps, self._map.floor_z_m
        if floor_z_m is None or submaps.active is None:
            return None
        current, estimated = (
            self._submap_floor,
            SubmapFloor(submaps.active, submaps.to_submap_height(floor_z_m, T_odom_cam[:3, 3])),
        )
        # Voting tolerates a larger change: a new `SubmapFloor` discards the pending prediction.
        tolerance_m = _FLOOR_TOLERANCE_M if follow_floor else 4 * _FLOOR_TOLERANCE_M
        if (
            current is None
            or current.submap is not estimated.submap
            or abs(current.floor_z_m - estimated.floor_z_m) > tolerance_m
        ):
            current = self._submap_floor = estimated
        T_submap_cam = submaps.T_submap_odom @ T_odom_cam
        grid = VoxelGrid.from_camera_pose(self._spec, T_submap_cam, current.floor_z_m)
        layer.adopt_tiles(submaps, current, grid)
        return current, grid


@wp.kernel
def _gather_votes(first: int, is_free: Bytes3, voxels: Bytes4, votes: Floats4) -> None:
    """Copy the votes of one x slice of a tile to `votes`, and clear those where `is_free`."""
    x = first + wp.tid()
    for z in range(is_free.shape[1]):
        for y in range(is_free.shape[2]):
            for c in range(votes.shape[0]):
                if voxels[x, z, y, c] != 0:
                    if is_free[x, z, y] != 0:
                        voxels[x, z, y, c] = wp.uint8(0)
                    else:
                        votes[c, x, z, y] = float(voxels[x, z, y, c]) / 255.0
