"""The `report.html` of one mapping run."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from ..faults import Fault
from ..geometry import DepthFrame, Frame, Mesh
from ..objects import ObjectInstance
from .colors import colorize_confidence, colorize_depth
from .html_page import save_page
from .scene import Grid, encode_grid, encode_mesh, encode_objects, encode_voxels
from .thumbnails import ThumbnailSampler, choose_depth_range_m, encode_image
from .timeline import Timeline
from .voxel_legend import LabelledVoxels

_SCRIPTS = ("scene.js", "timeline.js", "map_layers.js", "map_report.js")


class MapReport:
    """Collects the poses, faults, thumbnails and timings of a run."""

    def __init__(self, title: str) -> None:
        self._title = title
        self._timeline = Timeline()
        self._run_sampler = ThumbnailSampler(80)
        self._fault_sampler = ThumbnailSampler(20)  # of the first frame of each fault interval
        self._timings_ms: dict[str, array[float]] = defaultdict(lambda: array("f"))

    @property
    def frame_count(self) -> int:
        """The number of frames on the timeline."""
        return len(self._timeline.times_s)

    def add_frame(
        self,
        frame: DepthFrame,
        timings_ms: Mapping[str, float] | None = None,
        T_map_odom: np.ndarray | None = None,
    ) -> None:
        """Add one frame. Pass `T_map_odom` while localised, since the mesh is then in `map`."""
        index = self.frame_count
        interval = self._timeline.add_frame(
            frame.stamp_ns,
            frame.frame_id,
            frame.camera,
            frame.T_odom_cam,
            T_map_odom,
            frame.fault,
            frame.warning,
        )
        starts_interval = interval is not None and interval.first_frame == index
        (self._fault_sampler if starts_interval else self._run_sampler).add_frame(index, frame)
        self.add_timings(timings_ms or {})

    def add_finished_frame(self, frame: Frame, fault: Fault | None, warning: Fault | None) -> None:
        """Add the pose and the faults of a frame that was processed before the run resumed."""
        self._timeline.add_frame(
            frame.stamp_ns,
            frame.frame_id,
            frame.calibration.camera,
            frame.T_odom_cam,
            frame.T_map_odom,
            fault,
            warning,
        )

    def add_timings(self, timings_ms: Mapping[str, float]) -> None:
        """Add one duration for each stage in `timings_ms`."""
        for stage, elapsed_ms in timings_ms.items():
            self._timings_ms[stage].append(elapsed_ms)

    def summarize_timings(self) -> dict[str, dict[str, float]]:
        """Return each stage's duration statistics, and its fraction of the total time."""
        total_ms = sum(map(sum, self._timings_ms.values())) or 1.0
        return {
            stage: {
                "mean_ms": float(np.mean(times_ms)),
                "p50_ms": float(np.percentile(times_ms, 50)),
                "p99_ms": float(np.percentile(times_ms, 99)),
                "share": sum(times_ms) / total_ms,
            }
            for stage, times_ms in self._timings_ms.items()
        }

    def save_html(
        self,
        path: Path,
        mesh: Mesh | None = None,
        facts: Mapping[str, object] | None = None,
        notes: Sequence[str] = (),
        voxels: LabelledVoxels | None = None,
        grid: Grid | None = None,
        objects: Iterable[ObjectInstance] = (),
    ) -> None:
        """Write the report to `path`, with `facts` as a summary and `notes` as highlighted text."""
        timeline = self._timeline
        mesh = mesh if mesh is not None and len(mesh.triangles) else None
        voxels = voxels if voxels is not None and len(voxels.labels) else None
        points_m = mesh.vertices_m if mesh else timeline.positions_m
        origin_m = np.round(points_m[0].astype(np.float64)) if len(points_m) else np.zeros(3)
        thumbnails = self._run_sampler.thumbnails + self._fault_sampler.thumbnails
        max_depth_m = choose_depth_range_m(thumbnails)
        ramp = np.linspace(1e-3, 1, 256, dtype=np.float32)[None]
        save_page(
            path,
            "report.html",
            _SCRIPTS,
            title=self._title,
            facts={label: _format_value(value) for label, value in (facts or {}).items()},
            notes=notes,
            data={
                "origin": origin_m.tolist(),
                "mesh": mesh and encode_mesh(mesh, origin_m),
                "voxels": voxels and encode_voxels(voxels, origin_m),
                "grid": grid and encode_grid(grid, origin_m),
                "objects": encode_objects(objects, origin_m),
                "timeline": timeline.encode_frames(origin_m),
                "thumbnails": [thumbnail.encode_images(max_depth_m) for thumbnail in thumbnails],
            },
            max_depth_m=max_depth_m,
            depth_scale=encode_image(colorize_depth(ramp, 1)),
            confidence_scale=encode_image(colorize_confidence(ramp)),
            times_s=timeline.times_s,
            withheld=timeline.group_intervals(is_withheld=True),
            warnings=timeline.group_intervals(is_withheld=False),
            timings=self.summarize_timings(),
        )


def _format_value(value: object) -> object:
    return f"{value:.3g}" if isinstance(value, float) and abs(value) < 100 else value
