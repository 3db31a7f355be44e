"""Builds a room's shell: floor, ceiling, walls, windows, a doorway, stairs and ramps."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from ..scene import Label, Material, Part, transform_parts
from .floor_plan import FloorPlan
from .materials import GLASS, MIRROR, MaterialSampler
from .shapes import make_box, make_standing_box
from .textures import generate_plaster, generate_stone, generate_tiles

_WALL_THICKNESS_M = 0.12
# The dimensions of a flight of stairs.
_STEP_RISE_M = 0.17
_STEP_RUN_M = 0.27
_STEP_COUNT = 7
_FLIGHT_WIDTH_M = 0.8


def build_shell(
    rng: Generator,
    plan: FloorPlan,
    materials: MaterialSampler,
    floor: Material,
    features: Collection[str],
) -> None:
    """Add the shell, and the structural hazards among `features`, to `plan`."""
    width_m, length_m, height_m = plan.size_m
    low_m, high_m = np.full(2, -_WALL_THICKNESS_M), plan.size_m[:2] + _WALL_THICKNESS_M
    hole_m = _add_stairwell(plan, materials) if "stairs_down" in features else None
    for low, high in _subtract_rectangle(low_m, high_m, hole_m):
        plan.parts.append(make_box((*low, -0.1), (*high, 0), floor, Label.FLOOR))
    ceiling = Material(tint=np.full(3, rng.uniform(0.75, 0.95)))
    plan.parts.append(
        make_box((*low_m, height_m), (*high_m, height_m + 0.1), ceiling, Label.CEILING)
    )
    flight_m = (width_m - _STEP_COUNT * _STEP_RUN_M - 0.01, length_m - _FLIGHT_WIDTH_M - 0.01, 0)
    if "stairs_up" in features:
        plan.try_add_parts(transform_parts(_make_stairs(materials.sample_hard(), 0), flight_m))
    if "ramp" in features:
        slope = [
            make_box(
                (0, 0, -0.25),
                (_FLIGHT_WIDTH_M - 0.05, 1.5, 0),
                materials.sample_hard(),
                Label.FLOOR,
            )
        ]
        plan.try_add_parts(
            transform_parts(slope, (width_m - _FLIGHT_WIDTH_M, 0.02, 0), tilt_rad=0.14)
        )
    paint, trim, door_side = materials.sample_wall(), materials.sample_paint(), rng.integers(4)
    for side in range(4):
        wall_material = paint if rng.random() < 0.75 else materials.sample_wall()
        wall = _WallBuilder(rng, plan, materials, side, wall_material, trim)
        if side == door_side:
            wall.add_doorway(floor, glazed="glass_door" in features)
        elif rng.random() < 0.4:
            wall.add_window()
        wall.finish_wall()
    for _ in range(rng.integers(0, 4)):
        size_m = (*rng.uniform((0.12, 0.15), (1.0, 0.9)), height_m)
        plan.place_against_wall([make_standing_box(size_m, (0, 0, 0), paint, Label.WALL)])
    if "mirror" in features:
        mirror_width_m, mirror_height_m = rng.uniform((0.6, 1.1), (1.5, 1.9))
        glass = make_standing_box(
            (mirror_width_m, 0.03, mirror_height_m), (0, 0, 0.04), MIRROR, Label.OBJECT
        )
        frame = make_standing_box(
            (mirror_width_m + 0.08, 0.024, mirror_height_m + 0.08), (0, 0, 0), trim, Label.OBJECT
        )
        plan.place_against_wall([glass, frame], rng.uniform(0.1, 0.4))


def _subtract_rectangle(low: np.ndarray, high: np.ndarray, hole: np.ndarray | None) -> list[tuple]:
    """Return (low, high) rectangles that cover the rectangle `low`, `high` except for `hole`."""
    if hole is None:
        return [(low, high)]
    (x0, y0), (x1, y1) = hole
    sides: list[tuple] = [(low, (x0, high[1])), ((x1, low[1]), high)]
    sides += [((x0, low[1]), (x1, y0)), ((x0, y1), (x1, high[1]))]
    return [(a, b) for a, b in sides if min(np.subtract(b, a)) > 1e-6]


def _make_stairs(material: Material, base_m: float) -> list[Part]:
    return [
        make_box(
            (step * _STEP_RUN_M, 0, base_m),
            ((step + 1) * _STEP_RUN_M, _FLIGHT_WIDTH_M, base_m + (step + 1) * _STEP_RISE_M),
            material,
            Label.FURNITURE,
        )
        for step in range(_STEP_COUNT)
    ]


def _add_stairwell(plan: FloorPlan, materials: MaterialSampler) -> np.ndarray:
    """Add stairs down, with no railing, at the room's origin. Return the floor opening."""
    far_m, bottom_m = (
        np.array([_STEP_COUNT * _STEP_RUN_M, _FLIGHT_WIDTH_M]),
        -(_STEP_COUNT + 1) * _STEP_RISE_M,
    )
    hole_m, lining = np.array([(0, 0), far_m]), materials.sample_wall()
    plan.reserve_box(np.array([0, 0, bottom_m]), np.array([*far_m, 1.0]))
    plan.parts += _make_stairs(materials.sample_hard(), bottom_m)
    for low, high in _subtract_rectangle(
        hole_m[0] - _WALL_THICKNESS_M, far_m + _WALL_THICKNESS_M, hole_m
    ):
        plan.parts.append(make_box((*low, bottom_m), (*high, -0.1), lining, Label.WALL))
    return hole_m


class _WallBuilder:
    """Builds one wall. Its x is along the wall, with the room at y < 0 and the outside at y > 0."""

    def __init__(
        self,
        rng: Generator,
        plan: FloorPlan,
        materials: MaterialSampler,
        side: int,
        cover: Material,
        trim: Material,
    ) -> None:
        self._rng, self._plan, self._materials = rng, plan, materials
        self._cover, self._trim = cover, trim
        self._span_m, self._height_m = plan.size_m[side % 2], plan.size_m[2]
        self._pose = plan.compute_wall_pose(side, 0, 0, 0)
        self._opening_m: np.ndarray | None = None
        self._parts: list[Part] = []

    def _add_slab(self, xz_m: tuple, y_m: tuple, material: Material, label: Label) -> None:
        (x0, z0), (x1, z1) = xz_m
        self._parts.append(make_box((x0, y_m[0], z0), (x1, y_m[1], z1), material, label))

    def _add_opening(
        self, width_m: float, z_m: tuple, clear_m: float, label: Label
    ) -> np.ndarray | None:
        """Reserve and frame an opening at a free position. Return its (x, z) corners, or None."""
        for x in self._rng.uniform(0.1, self._span_m - width_m - 0.1, 20):
            room_side = make_box((x, -clear_m, z_m[0]), (x + width_m, 0, z_m[1]), GLASS, label)
            corners_m = transform_parts([room_side], *self._pose)[0].vertices_m
            if self._plan.reserve_box(corners_m.min(axis=0), corners_m.max(axis=0)):
                self._opening_m = opening_m = np.array([(x, z_m[0]), (x + width_m, z_m[1])])
                inner_m = opening_m + np.array([[0.002], [-0.002]])  # avoids coplanar faces
                for edge in _subtract_rectangle(opening_m[0] - 0.05, opening_m[1] + 0.05, inner_m):
                    self._add_slab(edge, (-0.02, _WALL_THICKNESS_M + 0.02), self._trim, label)
                return opening_m
        return None

    def add_window(self) -> None:
        """Add a window with mullions, optional blinds and a backdrop, if there is space."""
        width_m, sill_m = self._rng.uniform((0.8, 0.4), (2.2, 1.2))
        opening_m = self._add_opening(width_m, (sill_m, 2.15), 0.05, Label.WINDOW)
        if opening_m is None:
            return
        self._add_slab(tuple(opening_m), (0.07, 0.075), GLASS, Label.WINDOW)
        for x in np.linspace(opening_m[0], opening_m[1], int(self._rng.integers(2, 6)))[1:-1, 0]:
            self._add_slab(
                ((x - 0.02, sill_m), (x + 0.02, 2.15)), (0.04, 0.09), self._trim, Label.WINDOW
            )
        if self._rng.random() < 0.35:
            for z in np.arange(2.1, self._rng.uniform(sill_m, 1.7), -0.06):
                slat_m = ((opening_m[0, 0], z), (opening_m[1, 0], z + 0.045))
                self._add_slab(slat_m, (0.01, 0.02), self._trim, Label.WINDOW)
        outside = self._materials.sample_tiled(
            [generate_stone, generate_tiles, generate_plaster], (3, 8)
        )
        view = replace(outside, emission=np.exp(self._rng.uniform(-1, 3)))
        self._add_slab(((-8, -6), (self._span_m + 8, 9)), (5, 5.1), view, Label.EMPTY)

    def add_doorway(self, floor: Material, glazed: bool) -> None:
        """Add a doorway and the hall behind it, if there is space."""
        opening_m = self._add_opening(self._rng.uniform(0.8, 1.6), (-0.06, 2.05), 0.5, Label.WALL)
        if opening_m is None:
            return
        if glazed:
            self._add_slab(tuple(opening_m), (0.05, 0.06), GLASS, Label.WINDOW)
        far_m, height_m, hall = (
            self._rng.uniform(1.3, 4.5),
            self._height_m,
            self._materials.sample_wall(),
        )
        x0, x1 = opening_m[:, 0] + self._rng.uniform(0.1, 1.5, 2) * (-1, 1)
        inside = (_WALL_THICKNESS_M, far_m)
        self._add_slab(((x0, -0.1), (x1, 0)), inside, floor, Label.FLOOR)
        self._add_slab(((x0, height_m), (x1, height_m + 0.1)), inside, hall, Label.CEILING)
        self._add_slab(
            ((x0, 0), (x1, height_m)), (far_m, far_m + _WALL_THICKNESS_M), hall, Label.WALL
        )
        for x in (x0 - _WALL_THICKNESS_M, x1):
            self._add_slab(((x, 0), (x + _WALL_THICKNESS_M, height_m)), inside, hall, Label.WALL)

    def finish_wall(self) -> None:
        """Add the wall and its skirting around the opening, and put all parts into the plan."""
        low_m, high_m = (
            np.array([-_WALL_THICKNESS_M, -0.06]),
            np.array([self._span_m, self._height_m]),
        )
        for start, end in _subtract_rectangle(low_m, high_m, self._opening_m):
            self._add_slab((start, end), (0, _WALL_THICKNESS_M), self._cover, Label.WALL)
            if start[1] < 0:
                self._add_slab((start, (end[0], 0.09)), (-0.012, 0), self._trim, Label.WALL)
        self._plan.parts += transform_parts(self._parts, *self._pose)
