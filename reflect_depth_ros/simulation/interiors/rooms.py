"""Generates a furnished room with lights from a seed."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import get_args

import numpy as np
from numpy.random import Generator

from ...config.simulation import Feature, Furniture
from ..scene import Label, Light, Part, Scene, compute_bounds, transform_parts
from .building import build_shell
from .catalog import CatalogFurnitureFactory
from .clutter import ClutterBuilder
from .floor_plan import FloorPlan
from .furniture import FurnitureFactory, Person
from .materials import MaterialSampler
from .shapes import make_standing_box

_ROUTE_INSET_M = 1.25  # distance from the walls to the route; it leaves space for furniture


@dataclass(frozen=True, eq=False)
class Room:
    """A scene with its size, the camera's route and a person."""

    scene: Scene
    size_m: np.ndarray  # the floor is z = 0 from (0, 0) to (size_m[0], size_m[1])
    route_m: np.ndarray  # (N, 2) closed, obstacle-free loop; empty in a crowded room
    person: Person
    pieces: list[list[Part]]  # the parts of each piece of furniture and each object


def make_room(
    seed: int,
    furniture: Furniture = "light",
    features: Collection[Feature] | None = None,
    glossy_floor: bool = True,
    crowded: bool = False,
    floor_m: tuple[float, float] | None = None,
    beds: int = 0,
    cluttered: bool = False,
) -> Room:
    """Return the room that `seed` and the other arguments define.

    `features` are the hazards, drawn at random if None. `crowded` keeps no route free, as in most
    real homes, so the room is not for recordings. `floor_m` overrides the floor's width and length.
    `beds` adds up to that many beds, and `cluttered` adds the objects of `ClutterBuilder`.
    """
    rng = np.random.default_rng(seed)
    size_m = rng.uniform((2.8, 2.8, 2.4), (6.5, 7.5, 3.2))
    size_m[:2] = floor_m or size_m[:2] + (0 if crowded else 1.6)
    random_features = [feature for feature in get_args(Feature) if rng.random() < 0.22]
    route_m = np.empty((0, 2)) if crowded else _build_route(size_m)
    materials, plan = MaterialSampler(rng), FloorPlan(rng, size_m, route_m)
    factory = (CatalogFurnitureFactory if furniture == "catalog" else FurnitureFactory)(
        rng, materials
    )
    features = random_features if features is None else features
    floor = materials.add_gloss(materials.sample_floor(), float(glossy_floor))
    build_shell(rng, plan, materials, floor, features)
    if "low_obstacles" in features:
        for height_m in (0.05, 0.05, 0.11, 0.15):
            size = (*rng.uniform(0.15, 0.4, 2), height_m)
            plan.place_on_floor(
                [make_standing_box(size, (0, 0, 0), materials.sample_paint(), Label.OBJECT)]
            )
    for _ in range(beds):  # placed first, with retries, because a bed rarely fits later
        any(plan.place_on_floor(factory.make_piece("bed")) for _ in range(25))
    clutter = ClutterBuilder(rng, plan, materials, factory)
    if cluttered:
        clutter.add_structure()
    _furnish_room(rng, plan, factory)
    if cluttered:
        clutter.add_objects()
    if not glossy_floor and not crowded and rng.random() < 0.3 and "stairs_down" not in features:
        rug_m = (*(size_m[:2] * rng.uniform(0.2, 0.5, 2)), 0.008)
        plan.parts.append(
            make_standing_box(rug_m, size_m * (0.5, 0.5, 0), materials.sample_soft(), Label.FLOOR)
        )
    lights = _add_lights(rng, plan, factory)
    ambient = rng.uniform(0.15, 0.7) * rng.uniform(0.88, 1, 3)
    return Room(Scene(plan.parts, lights, ambient), size_m, route_m, Person(materials), plan.pieces)


def _build_route(size_m: np.ndarray) -> np.ndarray:
    """Return a rounded rectangle. Its straight segments are the worst case for triangulation."""
    half_m = size_m[:2] / 2 - _ROUTE_INSET_M
    radius_m, corners = 0.9, []
    for corner, signs in enumerate([(1, 1), (-1, 1), (-1, -1), (1, -1)]):
        angle = (corner + np.linspace(0, 1, 40)) * np.pi / 2
        center_m = size_m[:2] / 2 + (half_m - radius_m) * signs
        corners.append(center_m + radius_m * np.column_stack([np.cos(angle), np.sin(angle)]))
    loop_m = np.concatenate([*corners, corners[0][:1]])
    arc_lengths_m = np.concatenate([[0], np.cumsum(np.hypot(*np.diff(loop_m, axis=0).T))])
    sample_lengths_m = np.linspace(0, arc_lengths_m[-1], 400, endpoint=False)
    return np.column_stack([np.interp(sample_lengths_m, arc_lengths_m, axis) for axis in loop_m.T])


def _furnish_room(rng: Generator, plan: FloorPlan, factory: FurnitureFactory) -> None:
    area_m2 = min(plan.size_m[0] * plan.size_m[1], 75)  # limits the furniture in a hall

    def sample_count(per_10_m2: float) -> range:
        return range(rng.poisson(per_10_m2 * area_m2 / 10))

    for _ in sample_count(0.3):
        plan.place_against_wall(factory.make_piece("door"))
    for _ in sample_count(0.7):
        if table := plan.place_on_floor(factory.make_piece("table")):
            _place_chairs(rng, plan, factory.make_piece("chair"), table)
            _place_small_objects(rng, plan, factory, table)
    kinds = ["cabinet", "table", "wardrobe", "sofa", "bed", "chair"]
    probabilities = rng.dirichlet([3, 1.5, 2, 1, 0.6, 1])
    for _ in sample_count(4):
        kind = kinds[rng.choice(len(kinds), p=probabilities)]
        piece = plan.place_against_wall(factory.make_piece(kind))
        if piece and kind in ("cabinet", "table"):
            _place_small_objects(rng, plan, factory, piece)
        if piece and kind == "table":
            _place_chairs(rng, plan, factory.make_piece("chair"), piece)
    for kind, per_10_m2 in (("sofa", 0.15), ("cabinet", 0.1), ("chair", 0.4), ("floor_object", 1)):
        for _ in sample_count(per_10_m2):
            plan.place_on_floor(factory.make_piece(kind))
    for _ in sample_count(1):
        plan.place_against_wall(factory.make_piece("wall_cabinet"), rng.uniform(1.3, 1.6))
    for _ in sample_count(rng.uniform(1, 8)):
        plan.place_against_wall(factory.make_piece("wall_object"), rng.uniform(0.5, 1.7))


def _place_chairs(rng: Generator, plan: FloorPlan, chair: list[Part], table: list[Part]) -> None:
    low_m, high_m = compute_bounds(table)
    for side in rng.integers(4, size=7):
        outward = np.array([-np.sin(side * np.pi / 2), np.cos(side * np.pi / 2), 0])
        offset = np.where(np.abs(outward) > 0.5, outward, rng.uniform(-0.7, 0.7, 3))
        edge_m = (low_m + high_m + offset * (high_m - low_m)) / 2
        position_m = edge_m + outward * rng.uniform(0.12, 0.45)
        yaw_rad = side * np.pi / 2 + rng.normal(0, 0.25)
        plan.try_add_parts(transform_parts(chair, position_m * (1, 1, 0), yaw_rad), overlap_m=0.17)


def _place_small_objects(
    rng: Generator, plan: FloorPlan, factory: FurnitureFactory, support: list[Part]
) -> None:
    low_m, high_m = compute_bounds(support)
    if high_m[2] > 1.3:
        return
    for _ in range(rng.poisson(np.prod((high_m - low_m)[:2]) * rng.uniform(1, 14))):
        x, y = (low_m + (high_m - low_m) * rng.uniform(0.15, 0.85, 3))[:2]
        piece = factory.make_piece("tv" if rng.random() < 0.1 else "trinket")
        to_center_m = plan.size_m[:2] / 2 - (x, y)
        yaw_rad = np.arctan2(to_center_m[0], -to_center_m[1]) + rng.normal(0, 0.6)
        plan.try_add_parts(
            transform_parts(piece, (x, y, high_m[2] + 1e-4), yaw_rad), overlap_m=0.08
        )


def _add_lights(rng: Generator, plan: FloorPlan, factory: FurnitureFactory) -> list[Light]:
    lights: list[Light] = []
    for _ in range(rng.integers(2, 5)):
        x, y = plan.size_m[:2] * rng.uniform(0.12, 0.88, 2)
        on_ceiling = not lights or rng.random() < 0.7
        if on_ceiling:
            plan.parts += transform_parts(factory.make_piece("lamp"), (x, y, plan.size_m[2] - 0.06))
        z_m = plan.size_m[2] - 0.45 if on_ceiling else rng.uniform(1.2, 1.9)
        power = rng.uniform(0.6, 3) * np.exp(rng.normal(0.05, 0.12) * np.array([1, 0, -1.5]))
        lights.append(Light(np.array([x, y, z_m]), power, rng.uniform(0.05, 0.35)))
    return lights
