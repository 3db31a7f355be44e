"""Standard metrics for depth, meshes, occupancy grids and semantic scene completion."""

from ..geometry.mesh import read_ply
from .depth import DepthScorer, compute_depth_metrics
from .mesh import compute_mesh_metrics
from .navigation import NavigationScorer

__all__ = [
    "DepthScorer",
    "NavigationScorer",
    "compute_depth_metrics",
    "compute_mesh_metrics",
    "read_ply",
]
