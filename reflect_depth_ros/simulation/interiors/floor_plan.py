"""Tracks the occupied space of a room while it is furnished."""

import numpy as np
from numpy.random import Generator

from ..scene import Part, compute_bounds, transform_parts

ROUTE_CLEARANCE_M = 0.33  # minimum horizontal distance from the route to anything under 2 m high


class FloorPlan:
    """The parts of a room from the origin to `size_m`. Pieces avoid each other and the route."""

    def __init__(self, rng: Generator, size_m: np.ndarray, route_m: np.ndarray) -> None:
        self.size_m, self.parts = size_m, list[Part]()
        self.pieces: list[list[Part]] = []  # the parts of each successful `try_add_parts`
        self._rng, self._route_m = rng, route_m
        self._reserved_m = np.empty((0, 2, 3))

    def reserve_box(self, low_m: np.ndarray, high_m: np.ndarray, overlap_m: float = 0.01) -> bool:
        """Reserve an axis-aligned box. Return False if it is outside the room or is not free."""
        if (low_m[:2] < -0.01).any() or (high_m > self.size_m + 0.01).any():
            return False
        intersections_m = np.minimum(high_m, self._reserved_m[:, 1]) - np.maximum(
            low_m, self._reserved_m[:, 0]
        )
        route_offsets_m = np.clip(self._route_m, low_m[:2], high_m[:2]) - self._route_m
        blocks_route = low_m[2] < 2 and (np.hypot(*route_offsets_m.T) < ROUTE_CLEARANCE_M).any()
        if blocks_route or (intersections_m > (overlap_m, overlap_m, 0)).all(axis=1).any():
            return False
        self._reserved_m = np.concatenate([self._reserved_m, [[low_m, high_m]]])
        return True

    def try_add_parts(self, parts: list[Part], overlap_m: float = 0.003) -> bool:
        """Add `parts` if their bounding box is free, and return whether it was."""
        is_free = self.reserve_box(*compute_bounds(parts), overlap_m)
        if is_free:
            self.parts += parts
            self.pieces.append(parts)
        return is_free

    def compute_wall_pose(self, side: int, along_m: float, offset_m: float, z_m: float) -> tuple:
        """Return the position and the yaw of a piece with its back to wall `side`, 0 to 3."""
        width_m, length_m = self.size_m[:2]
        x, y = [
            (along_m, length_m - offset_m),
            (offset_m, along_m),
            (width_m - along_m, offset_m),
            (width_m - offset_m, length_m - along_m),
        ][side]
        return np.array([x, y, z_m]), side * np.pi / 2

    def place_against_wall(self, piece: list[Part], z_m: float = 0.0) -> list[Part]:
        """Add `piece` at a random free position on a wall. Return its parts, or [] on failure."""
        offset_m = compute_bounds(piece)[1][1] + 0.002
        for side in self._rng.integers(4, size=8).tolist():
            along_m = self._rng.uniform(0, self.size_m[side % 2])
            if self.try_add_parts(
                parts := transform_parts(
                    piece, *self.compute_wall_pose(side, along_m, offset_m, z_m)
                )
            ):
                return parts
        return []

    def place_on_floor(self, piece: list[Part]) -> list[Part]:
        """Add `piece` at a random free floor position. Return its parts, or [] on failure."""
        for _ in range(8):
            position_m = self._rng.uniform(0, self.size_m) * (1, 1, 0)
            yaw_rad = (
                self._rng.integers(4) * np.pi / 2 + self._rng.choice([0, 0.5]) * self._rng.normal()
            )
            if self.try_add_parts(parts := transform_parts(piece, position_m, yaw_rad)):
                return parts
        return []
