"""`reflect-depth eval navigation`."""

from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import Field
from tyro.conf import Positional

from ...errors import InputError
from .sensor_depth import SensorDepthOptions, print_scores

if TYPE_CHECKING:
    from ...mapping import OccupancyGrid
    from ...recordings import Recording


class EvalNavigationCommand(SensorDepthOptions):
    """Score a map's occupancy grid against sensor depth or a 2D lidar, and the driven path."""

    map: Positional[Path] = Field(description="An output directory of `map`, or a .tsdf file.")
    recording: Positional[Path] = Field(description="The recording that the map was made from.")
    scan_topic: str = Field("", description="Score against this 2D lidar instead of sensor depth.")
    image_topic: str = Field("", description="With --scan-topic: the camera, if there are several.")
    range_m: float = Field(3.0, gt=0, le=20, description="Farther measurements are not scored.")
    tolerance_m: float = Field(0.1, ge=0, le=1, description="The accepted error of position.")
    robot_radius_m: float = Field(0.15, ge=0, le=2, description="For `path_blocked_strict`.")

    def run_command(self) -> None:
        """Print the scores as JSON."""
        from ...evaluation.navigation import FLOOR, OBSTACLES, NavigationScorer
        from ...evaluation.navigation_truth import NavigationTruth
        from ...evaluation.reference_views import iterate_reference_views

        recording, grid = self._open_recording(), self._load_grid()
        T_map_odom = recording.find_first_T_map_odom()
        floor_z_m = float(grid.origin_m[2] - (0 if T_map_odom is None else T_map_odom[2, 3]))
        truth = NavigationTruth(self.range_m)
        for view in iterate_reference_views(recording, "Scoring", True, floor_z_m):
            truth.add_reference_view(view)
        truth_m = truth.list_positions_m()
        if not any(len(truth_m.get(kind, ())) for kind in (FLOOR, OBSTACLES)):
            raise InputError(
                f"{self.scan_topic or self.depth_topic} in {self.recording} shows neither floor "
                f"nor obstacles within --range-m ({self.range_m:g}). Increase it, or check the "
                "sensor's pose in TF."
            )
        scorer = NavigationScorer(self.tolerance_m, self.robot_radius_m)
        scorer.add_grid(grid, truth_m)
        print_scores(scorer.compute_scores())

    def _open_recording(self) -> "Recording":
        from ...recordings import open_recording

        if not (scan_topic := self.scan_topic or self.input.scan_topic):
            return self.open_depth_recording(self.recording)
        config = self.input.model_copy(update={"scan_topic": scan_topic})
        image_topics = [self.image_topic] if self.image_topic else []
        return open_recording(self.recording, config, image_topics=image_topics)

    def _load_grid(self) -> "OccupancyGrid":
        from ...mapping import TsdfMap
        from ...offline.map_outputs import MAP_FILE

        path = self.map.expanduser()
        path = path / MAP_FILE if path.is_dir() else path
        if (grid := TsdfMap.load(path).occupancy_grid(whole_map=True)) is None:
            raise InputError(
                f"{path} has no occupancy grid, because its floor is unknown. Map the recording "
                "again with --input.camera-height-m or --map.floor-z-m."
            )
        return grid
