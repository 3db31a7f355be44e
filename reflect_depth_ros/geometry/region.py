"""A region of the world: a polygon seen from above, at every height."""

from dataclasses import dataclass

import numpy as np

from ..errors import InputError
from .trajectory import MAX_POSITION_M
from .transforms import transform_points

MAX_VERTEX_COUNT = 256  # the cost of a test is proportional to it
_CIRCLE_VERTEX_COUNT = 32  # the polygon is then within 0.5% of the radius


@dataclass(frozen=True)
class Region:
    """A vertical prism over the polygon `vertices_m`, (N, 2), which need not be convex."""

    vertices_m: np.ndarray

    @classmethod
    def from_polygon(cls, vertices_m: object) -> "Region":
        """Return the region of (N, 2) or (N, 3) vertices. Raise `InputError` if it is invalid."""
        try:
            array_m = np.array(vertices_m, np.float64)
        except (TypeError, ValueError):
            array_m = np.empty(0)
        if array_m.shape[1:] not in ((2,), (3,)) or not 3 <= len(array_m) <= MAX_VERTEX_COUNT:
            raise InputError(
                f"A region needs 3 to {MAX_VERTEX_COUNT} vertices of (x, y), but their array has "
                f"the shape {array_m.shape}."
            )
        if not (np.abs(array_m) < MAX_POSITION_M).all():
            raise InputError("A region's coordinates must be finite, and under 10⁹ m.")
        if np.linalg.matrix_rank(array_m[:, :2] - array_m[0, :2]) < 2:
            raise InputError("A region's vertices are collinear, so it has no area.")
        return cls(array_m[:, :2])

    @classmethod
    def from_circle(cls, center_m: np.ndarray, radius_m: float) -> "Region":
        """Return the region within `radius_m` of the (x, y) of `center_m`."""
        angles = np.linspace(0, 2 * np.pi, _CIRCLE_VERTEX_COUNT, endpoint=False)
        offsets_m = radius_m * np.column_stack([np.cos(angles), np.sin(angles)])
        return cls.from_polygon(center_m[:2] + offsets_m)

    def apply_transform(self, T_target_source: np.ndarray) -> "Region":
        """Return this region in another frame whose z is also up."""
        points_m = np.pad(self.vertices_m, ((0, 0), (0, 1)))
        return Region(transform_points(T_target_source, points_m)[:, :2])

    def is_near(self, points_m: np.ndarray, margin_m: float) -> np.ndarray:
        """Return whether (..., 3) points are within `margin_m` of the polygon's bounding box."""
        low_m, high_m = self.vertices_m.min(axis=0), self.vertices_m.max(axis=0)
        xy_m = points_m[..., :2]
        return ((xy_m >= low_m - margin_m) & (xy_m <= high_m + margin_m)).all(axis=-1)

    def contains_points(self, points_m: np.ndarray) -> np.ndarray:
        """Return whether (..., 3) points are inside, by the even-odd rule."""
        x_m, y_m = np.ascontiguousarray(points_m[..., 0]), np.ascontiguousarray(points_m[..., 1])
        is_inside = np.zeros(x_m.shape, bool)
        edges_m = np.hstack([self.vertices_m, np.roll(self.vertices_m, 1, axis=0)])
        for x0, y0, x1, y1 in edges_m[edges_m[:, 1] != edges_m[:, 3]].tolist():
            if (is_crossed := (y0 > y_m) != (y1 > y_m)).any():
                is_inside ^= is_crossed & (x_m < x0 + (y_m - y0) * ((x1 - x0) / (y1 - y0)))
        return is_inside
