"""The constraints that the planes of a window put on each view's depth."""

from dataclasses import dataclass, field

import cv2
import numpy as np

from ....depth.anchoring.gaussian_process import DepthResiduals
from ..keyframe_state import KeyframeState
from .floor_verification import VerifiedFloor
from .plane import Plane

_SNAP_TOLERANCE = 0.04  # fraction of a plane's depth within which depth is on the plane
_SAMPLE_TOLERANCE = 0.1  # fraction by which depth may be in front of a plane that is sampled there
_PLANE_RELATIVE_STD = 0.02  # of a sample's depth
_SAMPLES_PER_ROW = 16  # of the planes, across the image
_FLOOR_TOLERANCE_M = 0.1  # a surface within this height of the floor plane may be floor


@dataclass(frozen=True)
class PlaneConstraints:
    """The floor, and the table tops and mirrors, of one window."""

    floor: VerifiedFloor | None = None
    other_planes: list[Plane] = field(default_factory=list)

    def render_solid_depth_m(self, view: KeyframeState) -> np.ndarray:
        """Return the (H, W) depth of the nearest solid cell of any plane, or infinity."""
        nearest_m = np.full_like(view.depth_m, np.inf)
        for plane in self.other_planes + ([self.floor.plane] if self.floor else []):
            solid = plane.warp_to_image(plane.solid, view)
            if solid.any():
                np.minimum(nearest_m, plane.render_depth_m(view), out=nearest_m, where=solid)
        return nearest_m

    def compute_max_depth_m(self, view: KeyframeState) -> np.ndarray:
        """Return the (H, W) upper bound on depth: solid cells, and the floor without openings."""
        max_depth_m = self.render_solid_depth_m(view)
        if self.floor is not None:
            plane = self.floor.plane
            has_floor = ~plane.warp_to_image(self.floor.openings, view)
            np.minimum(max_depth_m, plane.render_depth_m(view), out=max_depth_m, where=has_floor)
        return max_depth_m

    def collect_residuals(self, view: KeyframeState) -> DepthResiduals:
        """Return the view's points, with reflections removed and samples of the planes added."""
        plane_m = self.render_solid_depth_m(view)
        points = view.points
        step = view.camera.width // _SAMPLES_PER_ROW
        columns, rows = points.pixels.astype(int).T
        depth_m = points.compute_points_m(view.prior)[:, 2]
        is_not_reflection = (
            depth_m < (1 + _SNAP_TOLERANCE) * self.compute_max_depth_m(view)[rows, columns]
        )
        is_sample = np.zeros(plane_m.shape, bool)
        is_sample[step // 2 :: step, step // 2 :: step] = True
        rows, columns = np.nonzero(is_sample & (view.depth_m > (1 - _SAMPLE_TOLERANCE) * plane_m))
        values = np.log(plane_m[rows, columns]) - view.prior.log_depth[rows, columns]
        variance = np.full(len(values), _PLANE_RELATIVE_STD**2)
        return points[is_not_reflection] + DepthResiduals(
            np.column_stack([columns, rows]), values, variance
        )

    def snap_depth(self, view: KeyframeState, depth_m: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Snap depth near or behind a solid plane onto it. Return the depth and that mask."""
        plane_m = self.render_solid_depth_m(view)
        on_plane = depth_m > (1 - _SNAP_TOLERANCE) * plane_m
        return np.where(on_plane, plane_m, depth_m), on_plane

    def find_unverified_floor(self, view: KeyframeState, depth_m: np.ndarray) -> np.ndarray:
        """Return the mask of pixels at floor height in unverified cells: possible stairwells."""
        if self.floor is None:
            return np.zeros(depth_m.shape, bool)
        plane = self.floor.plane
        camera_height_m = plane.compute_camera_height_m(view)
        height_m = camera_height_m * (1 - depth_m / plane.render_depth_m(view))
        is_drop = (height_m < -_FLOOR_TOLERANCE_M) & plane.warp_to_image(self.floor.openings, view)
        is_unverified_cell = (
            ~is_drop & ~plane.warp_to_image(plane.solid, view) & (camera_height_m > 0)
        )
        band_m = np.where(
            view.find_horizontal_pixels(),
            min(_FLOOR_TOLERANCE_M, camera_height_m / 4),
            _FLOOR_TOLERANCE_M / 2,
        )
        is_unverified = is_unverified_cell & (height_m < band_m)
        # Blurred depth rises gradually from a wide unverified area to the object behind it.
        wide_areas = cv2.erode(is_unverified.view(np.uint8), np.ones((5, 5), np.uint8))
        near_wide_area = cv2.dilate(wide_areas, np.ones((15, 15), np.uint8)).view(bool)
        return is_unverified | (
            is_unverified_cell
            & near_wide_area
            & (height_m < min(2 * _FLOOR_TOLERANCE_M, camera_height_m / 2))
        )
