"""A sparse TSDF in rigid submaps, with its mesh, ray cast, occupancy grid and distances."""

from ..geometry.mesh import Mesh
from .meshing.mesh_updates import MeshChanges, MeshChunk
from .planar.distance_slice import DistanceSlice, compute_distance_slice
from .planar.obstacle_scan import ObstacleScan, ObstacleScanner
from .queries.cell_states import CellState
from .queries.distance_field import DistanceField, Distances
from .queries.grid_extent import GridPadder
from .queries.obstacles import Obstacles
from .queries.occupancy_grid import OccupancyGrid
from .queries.raycast import RaycastResult
from .tsdf_map import MapStats, TsdfMap

__all__ = [
    "CellState",
    "DistanceField",
    "DistanceSlice",
    "Distances",
    "GridPadder",
    "MapStats",
    "Mesh",
    "MeshChanges",
    "MeshChunk",
    "ObstacleScan",
    "ObstacleScanner",
    "Obstacles",
    "OccupancyGrid",
    "RaycastResult",
    "TsdfMap",
    "compute_distance_slice",
]
