"""Ground truth for navigation, from a depth sensor or a 2D lidar and from the driven path."""

from collections import Counter, defaultdict

import numpy as np

from ..geometry import Camera
from ..geometry.transforms import invert_transform, transform_points
from ..geometry.warping import is_in_image
from .depth import MIN_OBSTACLE_HEIGHT_M
from .navigation import DROP_OFFS, FLOOR, OBSTACLES, PATH
from .reference_views import ReferenceView

RANGE_M = 3.0
MAX_OBSTACLE_HEIGHT_M = 1.5
_CELL_M = 0.04
_FLOOR_HEIGHT_M = 0.05  # points between this and `MIN_OBSTACLE_HEIGHT_M` are not scored
_MIN_VIEW_COUNT = 2  # a cell with fewer views of a hazard may be sensor noise
_MIN_HAZARD_RATIO = 0.5  # of a cell's views of a hazard to those of floor; less is a moving object
_SAMPLED_WIDTH_PX = 320  # at 3 m, neighbouring samples are then about 1 cm apart
_PATH_STEP_M = 0.02  # so that a stationary robot counts as one pose
_MIN_VIEW_DEPTH_M = 0.05


class NavigationTruth:
    """Counts, for each cell of the world's plane, the views that show floor or a hazard in it."""

    def __init__(self, range_m: float = RANGE_M) -> None:
        self._range_m = range_m
        self._view_counts: defaultdict[str, Counter[complex]] = defaultdict(Counter)
        self._path_m: list[np.ndarray] = []
        self._scan_stamp_ns: int | None = None

    def add_reference_view(self, view: ReferenceView) -> None:
        """Add a recorded frame: its position, and its sensor depth or else its scan."""
        self.add_position(view.position_m)
        if view.floor is None:
            return
        camera, scan = view.depth.camera, view.frame.scan
        if view.frame.depth_m is not None and (heights_m := view.compute_heights_m()) is not None:
            self.add_depth(view.depth.depth_m, heights_m, camera, view.T_world_cam)
        elif scan is not None and scan.stamp_ns != self._scan_stamp_ns:
            self._scan_stamp_ns = scan.stamp_ns
            origin_m, hits_m, floor_m = (
                transform_points(view.T_world_odom, points_m)
                for points_m in (
                    scan.T_odom_lidar[:3, 3],
                    scan.points_odom_m,
                    view.floor.point_odom_m,
                )
            )
            self.add_scan(origin_m, hits_m, camera, view.T_world_cam, floor_m[2])

    def add_position(self, position_m: np.ndarray) -> None:
        """Append the robot's position in the world to the driven path."""
        if not self._path_m or np.linalg.norm(position_m[:2] - self._path_m[-1]) >= _PATH_STEP_M:
            self._path_m.append(position_m[:2])

    def add_depth(
        self, depth_m: np.ndarray, heights_m: np.ndarray, camera: Camera, T_world_cam: np.ndarray
    ) -> None:
        """Add a depth image whose pixels are `heights_m` above the floor."""
        stride = np.s_[:: max(1, camera.width // _SAMPLED_WIDTH_PX)]
        depth_m, heights_m = depth_m[stride, stride], heights_m[stride, stride]
        points_m = camera.rays()[stride, stride] * depth_m[..., None]
        is_near = (depth_m > 0) & (np.linalg.norm(points_m, axis=2) < self._range_m)
        points_m, heights_m = transform_points(T_world_cam, points_m[is_near]), heights_m[is_near]
        is_in_band = (heights_m > MIN_OBSTACLE_HEIGHT_M) & (heights_m < MAX_OBSTACLE_HEIGHT_M)
        self.add_view(FLOOR, points_m[np.abs(heights_m) < _FLOOR_HEIGHT_M])
        self.add_view(OBSTACLES, points_m[is_in_band])
        self.add_view(DROP_OFFS, points_m[heights_m < -MIN_OBSTACLE_HEIGHT_M])

    def add_scan(
        self,
        origin_m: np.ndarray,
        hits_m: np.ndarray,
        camera: Camera,
        T_world_cam: np.ndarray,
        floor_z_m: float,
    ) -> None:
        """Add a lidar's beams from `origin_m` to (N, 3) `hits_m`, where the camera views them.

        The floor under a beam counts as free, although a low obstacle may stand there.
        """
        beams_m = hits_m - origin_m
        lengths_m = np.linalg.norm(beams_m, axis=1)
        steps_m = np.arange(0, self._range_m, _CELL_M)[:, None]
        crossed_m = origin_m + beams_m * (steps_m / np.maximum(lengths_m, _CELL_M))[..., None]
        crossed_m = crossed_m[steps_m < lengths_m - _CELL_M]
        crossed_m[:, 2] = floor_z_m
        for kind, points_m in (FLOOR, crossed_m), (OBSTACLES, hits_m):
            points_cam_m = transform_points(invert_transform(T_world_cam), points_m)
            is_near = points_cam_m[:, 2] > _MIN_VIEW_DEPTH_M
            is_near &= np.linalg.norm(points_cam_m, axis=1) < self._range_m
            is_visible = is_in_image(camera, camera.project_points(points_cam_m[is_near]))
            self.add_view(kind, points_m[is_near][is_visible])

    def add_view(self, kind: str, points_m: np.ndarray) -> None:
        """Count one view of `kind` in each cell that contains one of the (N, 3) `points_m`."""
        if len(points_m):
            cells = np.floor(points_m[:, :2] / _CELL_M).astype(np.int64)
            low = cells.min(axis=0)
            is_hit = np.zeros(cells.max(axis=0) - low + 1, bool)
            is_hit[tuple((cells - low).T)] = True
            self._view_counts[kind].update(((np.argwhere(is_hit) + low) @ (1, 1j)).tolist())

    def list_positions_m(self) -> dict[str, np.ndarray]:
        """Return the (N, 2) cell centres of each kind, without ambiguous ones, and the path."""
        floor_counts = self._view_counts[FLOOR]
        hazard_counts = {kind: c for kind, c in self._view_counts.items() if kind != FLOOR}
        cells = {
            kind: [
                cell
                for cell, count in counts.items()
                if count >= max(_MIN_VIEW_COUNT, _MIN_HAZARD_RATIO * floor_counts[cell])
            ]
            for kind, counts in hazard_counts.items()
        }
        cells[FLOOR] = [
            cell
            for cell, count in floor_counts.items()
            if count >= _MIN_VIEW_COUNT and not any(cell in c for c in hazard_counts.values())
        ]
        centers_m = {
            kind: (np.array(indices, complex).view(float).reshape(-1, 2) + 0.5) * _CELL_M
            for kind, indices in cells.items()
        }
        return centers_m | {PATH: np.reshape(self._path_m, (-1, 2))}
