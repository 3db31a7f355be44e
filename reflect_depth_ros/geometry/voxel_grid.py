"""The voxel grid of scene completion, with the layout of SSCNet (Song et al. 2017)."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ..errors import InputError

BELOW_FLOOR_M = 0.05  # the grid starts this far below the floor, so its first layer contains it
MAX_SIDE_VOXELS = 256  # bounds the memory that a grid in a file can request
ARRAY_AXES = [0, 2, 1]  # array axes are world x, z (up), y; this permutation is its own inverse


@dataclass(frozen=True)
class GridSpec:
    """The size and resolution of a grid, and its distance from the camera."""

    shape: tuple[int, int, int] = (60, 36, 60)
    voxel_size_m: float = 0.08
    ahead_m: float = 2.0  # from the camera to the grid's centre, along the optical axis

    def __post_init__(self) -> None:
        is_shape_valid = min(self.shape) >= 1 and max(self.shape) <= MAX_SIDE_VOXELS
        if not (is_shape_valid and 0.01 <= self.voxel_size_m <= 1 and 0 <= self.ahead_m <= 100):
            raise InputError(
                f"{self} needs 1 to {MAX_SIDE_VOXELS} voxels per axis, voxel_size_m from 0.01 to "
                "1, and ahead_m from 0 to 100."
            )

    @property
    def size(self) -> int:
        """The number of voxels."""
        return math.prod(self.shape)

    def coarsen_voxels(self) -> "GridSpec":
        """Return the specification of the same volume with twice the voxel size."""
        x, z, y = self.shape
        return replace(self, shape=(x // 2, z // 2, y // 2), voxel_size_m=2 * self.voxel_size_m)


ROBOT_GRID_SPEC = GridSpec()
PAPER_GRID_SPEC = GridSpec(
    ahead_m=3.4
    # This grid starts 1 m from the camera, which is too far for a robot.
)


@dataclass(frozen=True)
class VoxelGrid:
    """A grid at a position in the world. It is aligned with the world axes, not the camera."""

    spec: GridSpec
    origin_m: np.ndarray  # world x, y and z of the minimum corner

    @classmethod
    def from_camera_pose(
        cls, spec: GridSpec, T_world_cam: np.ndarray, floor_z_m: float
    ) -> "VoxelGrid":
        """Place a grid on the floor in front of a camera.

        The origin is snapped to the voxel size in x and y, so all grids of one `spec` are aligned.
        """
        center_m = T_world_cam[:2, 3] + spec.ahead_m * T_world_cam[:2, 2]
        first_column = np.rint(center_m / spec.voxel_size_m - np.array(spec.shape[::2]) / 2)
        return cls(spec, np.append(first_column * spec.voxel_size_m, floor_z_m - BELOW_FLOOR_M))

    def refine_voxels(self, factor: int) -> "VoxelGrid":
        """Return a grid of the same volume whose voxels are `factor` times smaller."""
        x, z, y = (side * factor for side in self.spec.shape)
        spec = replace(self.spec, shape=(x, z, y), voxel_size_m=self.spec.voxel_size_m / factor)
        return VoxelGrid(spec, self.origin_m)

    def compute_centers_m(self) -> np.ndarray:
        """Return the (X, Z, Y, 3) world coordinates of the voxel centres."""
        centers_m = np.empty((*self.spec.shape, 3))
        for axis, indices in zip(ARRAY_AXES, np.indices(self.spec.shape, sparse=True), strict=True):
            centers_m[..., axis] = self.origin_m[axis] + (indices + 0.5) * self.spec.voxel_size_m
        return centers_m

    def find_voxel_indices(self, points_m: np.ndarray) -> np.ndarray:
        """Return the flat C-order voxel index of each of the (..., 3) points, or -1 if outside."""
        x, y, z = np.moveaxis(np.floor((points_m - self.origin_m) / self.spec.voxel_size_m), -1, 0)
        nx, nz, ny = self.spec.shape
        is_inside = (x >= 0) & (x < nx) & (y >= 0) & (y < ny) & (z >= 0) & (z < nz)
        return np.where(is_inside, (x * nz + z) * ny + y, -1).astype(np.intp)
