"""`reflect-depth eval mesh`."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import Field
from tyro.conf import Positional

from ...errors import InputError
from .sensor_depth import SensorDepthOptions, print_scores

if TYPE_CHECKING:
    from ... import geometry
    from ...geometry import DepthFrame


class EvalMeshCommand(SensorDepthOptions):
    """Score a mesh against a ground-truth mesh, or against a recording's fused sensor depth."""

    mesh: Positional[Path] = Field(description="A PLY file, or an output directory of `map`.")
    truth: Path | None = Field(None, description="The ground truth: a PLY mesh or point cloud.")
    recording: Path | None = Field(
        None, description="Scores only what its depth observed. Without --truth, that is fused."
    )
    threshold_m: float = Field(0.05, gt=0, le=1, description="The largest correct distance.")
    max_depth_m: float = Field(5.0, gt=0, le=20, description="Farther sensor depth is ignored.")

    def run_command(self) -> None:
        """Print the scores as JSON."""
        from ...evaluation import compute_mesh_metrics, read_ply

        if self.truth is None and self.recording is None:
            raise InputError("There is no ground truth. Give --truth, --recording or both.")
        path = self.mesh.expanduser()
        mesh = read_ply(path / "mesh.ply" if path.is_dir() else path)
        truth = read_ply(self.truth.expanduser()) if self.truth else self._fuse_sensor_depth()
        print_scores(
            compute_mesh_metrics(
                mesh, truth, self._iterate_views("Finding observed surfaces"), self.threshold_m
            )
        )

    def _iterate_views(self, title: str) -> Iterator["DepthFrame"]:
        from ...evaluation.reference_views import iterate_reference_views

        if self.recording is None:
            return
        recording = self.open_depth_recording(self.recording)
        for view in iterate_reference_views(recording, title, use_map_frame=True):
            depth_m = view.depth.depth_m * (view.depth.depth_m <= self.max_depth_m)
            yield replace(view.depth, depth_m=depth_m, T_odom_cam=view.T_world_cam)

    def _fuse_sensor_depth(self) -> "geometry.Mesh":
        from ...mapping import TsdfMap

        tsdf = TsdfMap(voxel_size_m=0.02, truncation_voxels=4, max_depth_m=self.max_depth_m)
        for view in self._iterate_views("Fusing sensor depth"):
            tsdf.integrate(view.depth_m, view.camera, view.T_odom_cam)
        return tsdf.mesh()
