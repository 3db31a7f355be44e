"""Adds office furniture, clutter, thin objects and frameless glass to a room.

Only training rooms use it, because the test rooms are frozen.
"""

from dataclasses import replace

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from ..scene import Label, Material, Part, compute_bounds, transform_parts
from .floor_plan import FloorPlan
from .furniture import FurnitureFactory
from .materials import GLASS, MaterialSampler
from .shapes import make_box, make_cylinder, make_standing_box, make_surface_of_revolution

_MAX_AREA_M2 = 60.0  # object counts are proportional to the floor area, up to this
_SUPPORT_HEIGHT_M = (0.3, 1.3)  # height range of the furniture tops that objects are placed on


class ClutterBuilder:
    """Adds to `plan`: `add_structure` before the room is furnished, and `add_objects` after."""

    def __init__(
        self,
        rng: Generator,
        plan: FloorPlan,
        materials: MaterialSampler,
        factory: FurnitureFactory,
    ) -> None:
        self._rng, self._plan, self._materials, self._factory = rng, plan, materials, factory
        self._area_m2 = min(plan.size_m[0] * plan.size_m[1], _MAX_AREA_M2)

    def add_structure(self) -> None:
        """Add doors to a corridor, and at random workstations, partitions and ceiling beams."""
        rng, plan = self._rng, self._plan
        if plan.size_m[1] > 3 * plan.size_m[0]:  # a corridor
            for _ in range(rng.integers(2, 10)):
                plan.place_against_wall(self._factory.make_piece("door"))
        if rng.random() < 0.35:
            for _ in range(rng.poisson(self._area_m2 / 6)):
                rng.choice([plan.place_on_floor, plan.place_against_wall])(self._make_workstation())
        if rng.random() < 0.35:
            for _ in range(rng.poisson(0.5 + self._area_m2 / 25)):
                plan.place_on_floor(self._make_partition())
        if rng.random() < 0.4:
            self._add_ceiling_beams()

    def add_objects(self) -> None:
        """Add objects on furniture and on the floor, stands, cables and hanging cloth."""
        rng, plan = self._rng, self._plan
        density = rng.uniform(0.2, 1.6)
        tops_m = [
            bounds
            for bounds in (
                compute_bounds([p]) for p in plan.parts if Label.BED <= p.label < Label.OBJECT
            )
            if _SUPPORT_HEIGHT_M[0] < bounds[1][2] < _SUPPORT_HEIGHT_M[1]
            and min((bounds[1] - bounds[0])[:2]) > 0.35
        ]
        for low_m, high_m in (tops_m[i] for i in rng.permutation(len(tops_m))[:14]):
            for _ in range(rng.poisson(2.5 * density * np.prod((high_m - low_m)[:2]))):
                x, y, _z = low_m + (high_m - low_m) * rng.uniform(0.15, 0.85, 3)
                piece = self._make_object(rng.uniform(0.1, 0.45))
                plan.parts += transform_parts(piece, (x, y, high_m[2]), rng.uniform(0, 6.3))
        for _ in range(rng.poisson(density * self._area_m2 / 5)):
            piece = self._make_object(np.exp(rng.uniform(np.log(0.1), np.log(1.1))))
            rng.choice([plan.place_on_floor, plan.place_against_wall])(piece)
        for _ in range(rng.poisson(density * self._area_m2 / 25)):
            plan.place_on_floor(self._make_stand())
        for _ in range(rng.poisson(density * self._area_m2 / 15)):
            position_m = rng.uniform(0.2, plan.size_m - 0.2) * (1, 1, 0)
            plan.parts += transform_parts(self._make_cable(), position_m)
        for _ in range(rng.poisson(density * 1.5)):
            plan.place_against_wall(self._make_cloth(), rng.uniform(0.1, 0.9))

    def _make_object(self, size_m: float) -> list[Part]:
        kind = self._rng.random()
        if kind < 0.3:
            return self._make_blob(size_m)
        if kind < 0.42:
            return self._make_plant(1.4 * size_m)
        if kind < 0.6:
            return self._make_stack(size_m)
        name = self._rng.choice(["trinket", "trinket", "floor_object"])
        tilt_rad = self._rng.choice([0, 0, 0, self._rng.uniform(0, 1.6)])
        parts = transform_parts(self._factory.make_piece(str(name)), (0, 0, 0), 0, tilt_rad)
        low_m, high_m = compute_bounds(parts)
        base_m = np.append((low_m + high_m)[:2] / 2, low_m[2])
        scale = size_m / max(high_m - low_m)
        return [replace(part, vertices_m=(part.vertices_m - base_m) * scale) for part in parts]

    def _make_workstation(self) -> list[Part]:
        rng, factory = self._rng, self._factory
        parts = desk = factory.make_piece("table")
        low_m, high_m = compute_bounds(desk)
        for x in rng.uniform(0.6 * low_m[0], 0.6 * high_m[0], rng.integers(1, 3)):
            position_m = (x, 0.4 * high_m[1], high_m[2])
            parts = parts + transform_parts(
                factory.make_piece("tv"), position_m, rng.normal(0, 0.3)
            )
        chair_m = (rng.normal(0, 0.2), low_m[1] - rng.uniform(0, 0.4), 0)
        parts = parts + transform_parts(
            factory.make_piece("chair"), chair_m, np.pi + rng.normal(0, 0.6)
        )
        if rng.random() < 0.4:
            size_m = (high_m[0] - low_m[0], 0.04, rng.uniform(1.1, 1.7))
            cover = self._materials.sample_soft()
            parts.append(
                make_standing_box(size_m, (0, high_m[1] + 0.03, 0), cover, Label.FURNITURE)
            )
        return parts

    def _make_partition(self) -> list[Part]:
        """Return a pillar, a free-standing wall or a frameless pane."""
        rng, height_m = self._rng, self._plan.size_m[2]
        wall = self._materials.sample_wall()
        size_m, material, label = [
            ((*rng.uniform(0.25, 0.6, 2), height_m), wall, Label.WALL),
            ((rng.uniform(0.8, 2.5), 0.12, rng.choice([1.1, height_m])), wall, Label.WALL),
            ((rng.uniform(0.8, 2.0), 0.008, rng.choice([1.1, height_m])), GLASS, Label.WINDOW),
        ][rng.choice(3, p=[0.4, 0.45, 0.15])]
        return [make_standing_box(size_m, (0, 0, 0), material, label)]

    def _add_ceiling_beams(self) -> None:
        (width_m, length_m, height_m), material = self._plan.size_m, self._materials.sample_paint()
        breadth_m, drop_m, spacing_m = self._rng.uniform((0.02, 0.01, 0.6), (0.3, 0.3, 3))
        for y in np.arange(self._rng.uniform(0, spacing_m), length_m, spacing_m):
            low_m, high_m = (0, y, height_m - drop_m), (width_m, y + breadth_m, height_m)
            self._plan.parts.append(make_box(low_m, high_m, material, Label.CEILING))

    def _make_blob(self, size_m: float) -> list[Part]:
        """Return a deformed sphere: a bag, a cushion or a heap of cloth."""
        rng, angle = self._rng, np.linspace(0, np.pi, 12)
        material = (
            self._materials.sample_soft()
            if rng.random() < 0.7
            else self._materials.sample_printed()
        )
        part = make_surface_of_revolution(
            np.sin(angle) / 2, (1 - np.cos(angle)) / 2, material, Label.OBJECT
        )
        waves = np.sin(part.vertices_m @ rng.normal(0, 5, (3, 6)) + rng.uniform(0, 6.3, 6))
        vertices_m = part.vertices_m + waves @ rng.normal(0, 0.035, (6, 3))
        return [_replace_vertices(part, vertices_m * size_m * rng.uniform(0.35, 1, 3))]

    def _make_cloth(self) -> list[Part]:
        """Return a folded sheet: a curtain or a hanging coat."""
        width_m, height_m, fold_count = self._rng.uniform((0.3, 0.6, 2), (1.4, 1.5, 7))
        x = np.linspace(-0.5, 0.5, 40)
        y = self._rng.uniform(0.02, 0.07) * np.sin(6.3 * fold_count * x + np.sin(9 * x))
        vertices_m = np.vstack([np.c_[x * width_m, y, np.full(40, z)] for z in (0, height_m)])
        triangles = (np.arange(39)[:, None] + [0, 1, 41, 0, 41, 40]).reshape(-1, 3)
        uvs, cover = vertices_m[:, ::2], self._materials.sample_soft()
        part = Part(vertices_m, vertices_m, uvs, triangles, cover, Label.OBJECT)
        return [_replace_vertices(part, vertices_m)]

    def _make_plant(self, size_m: float) -> list[Part]:
        rng, leaf_count = self._rng, self._rng.integers(15, 120)
        centers = rng.normal(0, 0.13, (leaf_count, 1, 3)) + np.array([0, 0, 0.6])
        vertices_m = (centers + rng.normal(0, 0.055, (leaf_count, 3, 3))).reshape(-1, 3) * size_m
        green = Material(tint=rng.uniform((0.1, 0.3, 0.1), (0.4, 0.6, 0.3)))
        triangles = np.arange(len(vertices_m)).reshape(-1, 3)
        leaves = Part(vertices_m, vertices_m, vertices_m[:, :2], triangles, green, Label.OBJECT)
        pot = make_cylinder(
            0.13 * size_m, 0, 0.35 * size_m, self._materials.sample_paint(), Label.OBJECT
        )
        return [_replace_vertices(leaves, vertices_m), pot]

    def _make_stack(self, size_m: float) -> list[Part]:
        """Return a stack of boxes: cartons, books or papers."""
        rng, parts, top_m = self._rng, list[Part](), 0.0
        for _ in range(rng.integers(1, 5)):
            sides_m = size_m * rng.uniform((0.5, 0.4, 0.03), (1, 0.8, 0.45))
            cover = (
                self._materials.sample_printed()
                if rng.random() < 0.5
                else self._materials.sample_hard()
            )
            carton = make_standing_box(sides_m, (0, 0, top_m), cover, Label.OBJECT)
            parts += transform_parts([carton], (0, 0, 0), rng.normal(0, 0.3))
            top_m += sides_m[2]
        return parts

    def _make_stand(self) -> list[Part]:
        """Return an object on thin legs: a tripod, a floor lamp or a stool."""
        rng, material = self._rng, self._materials.sample_legs()
        radius_m, hub_m, base_radius_m = rng.uniform((0.006, 0.1, 0.15), (0.02, 1.0, 0.4))
        top_m = hub_m + rng.uniform(0.05, 0.9)
        angles = np.linspace(0, 2 * np.pi, rng.integers(3, 6), endpoint=False)
        ends_m = [
            *(base_radius_m * np.c_[np.cos(angles), np.sin(angles), 0 * angles]),
            (0, 0, top_m),
        ]
        hub = np.array([0, 0, hub_m])
        parts = [_make_rod(hub, np.asarray(end_m), radius_m, material) for end_m in ends_m]
        return parts + transform_parts(self._factory.make_piece("trinket"), (0, 0, top_m))

    def _make_cable(self) -> list[Part]:
        """Return a cable on the floor. One end may rise to the height of a desk."""
        rng, radius_m = self._rng, self._rng.uniform(0.003, 0.012)
        headings = rng.uniform(0, 6.3) + np.cumsum(rng.normal(0, 0.5, 10))
        points_m = np.cumsum(0.15 * np.c_[np.cos(headings), np.sin(headings), 0 * headings], 0)
        points_m[:, 2] = radius_m + rng.choice([0, 0.7]) * np.linspace(0, 1, 10) ** 6
        material = Material(tint=np.full(3, rng.choice([0.08, 0.15, 0.85])))
        return [_make_rod(points_m[i], points_m[i + 1], radius_m, material) for i in range(9)]


def _make_rod(start_m: np.ndarray, end_m: np.ndarray, radius_m: float, material: Material) -> Part:
    part = make_surface_of_revolution(
        [radius_m] * 2, [0, np.linalg.norm(end_m - start_m)], material, Label.OBJECT
    )
    R = Rotation.align_vectors([end_m - start_m], [[0, 0, 1]])[0].as_matrix()
    return replace(part, vertices_m=part.vertices_m @ R.T + start_m, normals=part.normals @ R.T)


def _replace_vertices(part: Part, vertices_m: np.ndarray) -> Part:
    """Return `part` with these vertices, and area-weighted normals for them."""
    edges_m = np.diff(vertices_m[part.triangles], axis=1)
    normals = np.zeros_like(vertices_m)
    np.add.at(normals, part.triangles, np.cross(edges_m[:, 0], edges_m[:, 1])[:, None])
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-12
    return replace(part, vertices_m=vertices_m, normals=normals)
