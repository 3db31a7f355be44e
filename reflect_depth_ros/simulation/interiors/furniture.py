"""Procedural furniture, made of boxes and surfaces of revolution.

A piece stands on z = 0 and faces -y. All lengths are in metres.
"""

from itertools import product

import numpy as np
from numpy.random import Generator

from ..scene import Label, Material, Part, transform_parts
from .materials import CHROME, MaterialSampler
from .shapes import (
    make_box,
    make_cylinder,
    make_spindle,
    make_standing_box,
    make_surface_of_revolution,
)


class FurnitureFactory:
    """Generates pieces of furniture with random sizes and materials."""

    def __init__(self, rng: Generator, materials: MaterialSampler) -> None:
        self._rng, self._materials = rng, materials

    def make_piece(self, kind: str) -> list[Part]:
        """Return a new piece from the method `make_<kind>`."""
        return getattr(self, f"make_{kind}")()

    def _make_legs(
        self, width_m: float, depth_m: float, height_m: float, thickness_m: float, label: Label
    ) -> list[Part]:
        material = self._materials.sample_legs()
        corners = product(
            (thickness_m - width_m, width_m - thickness_m),
            (thickness_m - depth_m, depth_m - thickness_m),
        )
        size_m = (thickness_m, thickness_m, height_m)
        return [make_standing_box(size_m, (x / 2, y / 2, 0), material, label) for x, y in corners]

    def make_table(self) -> list[Part]:
        """Return a round pedestal table, or a rectangular one on four legs."""
        width_m, depth_m, top_m, leg_m = self._rng.uniform(
            (0.7, 0.55, 0.02, 0.03), (2, 1, 0.07, 0.09)
        )
        height_m, top = self._rng.choice([0.42, 0.72, 0.74, 0.77]), self._materials.sample_hard()
        if self._rng.random() < 0.2:
            discs = [
                (depth_m * 0.6, height_m - top_m, height_m),
                (0.04, 0, height_m - top_m),
                (0.25, 0, 0.03),
            ]
            return [make_cylinder(r, low, high, top, Label.TABLE) for r, low, high in discs]
        board = make_standing_box(
            (width_m, depth_m, top_m), (0, 0, height_m - top_m), top, Label.TABLE
        )
        return [
            board,
            *self._make_legs(width_m - 0.06, depth_m - 0.06, height_m - top_m, leg_m, Label.TABLE),
        ]

    def make_chair(self) -> list[Part]:
        """Return a chair with a slatted back."""
        width_m, height_m, leg_m = self._rng.uniform((0.4, 0.78, 0.02), (0.52, 1.05, 0.05))
        frame, slat_count = self._materials.sample_hard(), self._rng.integers(1, 5)
        seat = self._materials.sample_soft() if self._rng.random() < 0.5 else frame
        back_y, step_m = (width_m - leg_m) / 2, (height_m - 0.55) / slat_count
        boxes: list[tuple] = [
            ((leg_m, leg_m, height_m - 0.47), (x, back_y, 0.47)) for x in (-back_y, back_y)
        ]
        boxes += [
            ((width_m, 0.025, step_m * 0.7), (0.0, back_y, height_m - (slat + 0.7) * step_m))
            for slat in range(slat_count)
        ]
        return [
            make_standing_box((width_m, width_m, 0.05), (0, 0, 0.42), seat, Label.CHAIR),
            *self._make_legs(width_m, width_m, 0.42, leg_m, Label.CHAIR),
            *(make_standing_box(size, base, frame, Label.CHAIR) for size, base in boxes),
        ]

    def make_sofa(self) -> list[Part]:
        """Return a sofa with a back and two arms."""
        width_m, material = self._rng.uniform(0.9, 2.2), self._materials.sample_soft()
        boxes: list[tuple] = [
            ((width_m, 0.8, 0.38), (0, 0, 0.05)),
            ((width_m, 0.22, 0.45), (0, 0.3, 0.4)),
        ]
        boxes += [((0.18, 0.82, 0.6), (x, 0, 0.04)) for x in (-width_m / 2, width_m / 2)]
        return [make_standing_box(size, base, material, Label.SOFA) for size, base in boxes]

    def make_bed(self) -> list[Part]:
        """Return a bed with a headboard, a mattress and a pillow."""
        width_m, frame = self._rng.uniform(0.9, 1.7), self._materials.sample_hard()
        return [
            make_standing_box((width_m, 2, 0.25), (0, 0, 0.05), frame, Label.BED),
            make_standing_box((width_m, 0.06, 0.95), (0, 1, 0), frame, Label.BED),
            make_standing_box(
                (width_m - 0.04, 1.94, 0.22), (0, 0, 0.3), self._materials.sample_soft(), Label.BED
            ),
            make_standing_box(
                (width_m * 0.7, 0.4, 0.1), (0, 0.7, 0.52), self._materials.sample_soft(), Label.BED
            ),
        ]

    def _make_cupboard(
        self, door_count: int, depth_m: float, low_m: float, high_m: float
    ) -> list[Part]:
        door_m, front, label = (
            self._rng.uniform(0.35, 0.6),
            self._materials.sample_hard(),
            Label.FURNITURE,
        )
        width_m, row_count = door_count * door_m, self._rng.choice([1, 1, 2, 4])
        row_m = (high_m - low_m) / row_count
        parts = [make_standing_box((width_m, depth_m, high_m - low_m), (0, 0, low_m), front, label)]
        for door, row in product(range(door_count), range(row_count)):
            x, z = (door + 0.5) * door_m - width_m / 2, low_m + row * row_m
            size_m = (door_m - 0.012, 0.04, row_m - 0.012)
            parts.append(make_standing_box(size_m, (x, -depth_m / 2, z), front, label))
            handle_m = (x, -depth_m / 2 - 0.035, z + row_m * 0.8)
            parts.append(make_standing_box((0.14, 0.02, 0.015), handle_m, CHROME, label))
        return parts

    def make_cabinet(self) -> list[Part]:
        """Return a low cupboard with a worktop and a plinth."""
        depth_m, height_m = self._rng.uniform((0.4, 0.6), (0.62, 1.1))
        parts = self._make_cupboard(int(self._rng.integers(1, 7)), depth_m, 0.1, height_m - 0.04)
        width_m, label = np.ptp(parts[0].vertices_m[:, 0]), Label.FURNITURE
        top = make_standing_box(
            (width_m, depth_m + 0.08, 0.04),
            (0, -0.04, height_m - 0.04),
            self._materials.sample_hard(),
            label,
        )
        plinth = make_standing_box(
            (width_m, depth_m - 0.08, 0.1), (0, 0.04, 0), self._materials.sample_paint(), label
        )
        return [*parts, top, plinth]

    def make_wall_cabinet(self) -> list[Part]:
        """Return shelves or a cupboard to hang on a wall."""
        if self._rng.random() < 0.4:
            return self._make_shelves(int(self._rng.integers(1, 3)))
        return self._make_cupboard(
            int(self._rng.integers(1, 5)), 0.33, 0, self._rng.uniform(0.4, 0.8)
        )

    def make_wardrobe(self) -> list[Part]:
        """Return tall shelves or a tall cupboard."""
        if self._rng.random() < 0.6:
            return self._make_shelves(int(self._rng.integers(3, 7)))
        return self._make_cupboard(
            int(self._rng.integers(1, 4)), 0.55, 0, self._rng.uniform(1.6, 2.2)
        )

    def _make_shelves(self, row_count: int) -> list[Part]:
        width_m, frame, label = (
            self._rng.uniform(0.6, 1.6),
            self._materials.sample_hard(),
            Label.FURNITURE,
        )
        boxes = [
            ((0.025, 0.32, row_count * 0.35), (x, 0, 0.0)) for x in (-width_m / 2, width_m / 2)
        ]
        boxes += [((width_m, 0.32, 0.025), (0.0, 0, row * 0.35)) for row in range(row_count + 1)]
        parts = [make_standing_box(size, base, frame, label) for size, base in boxes]
        for row in range(row_count):
            x = -width_m / 2 + 0.02
            while x < width_m / 2 - 0.14:
                thickness_m, depth_m, height_m = self._rng.uniform(
                    (0.02, 0.05, 0.15), (0.12, 0.14, 0.3)
                )
                material = (self._materials.sample_printed, self._materials.sample_paint)[
                    self._rng.integers(2)
                ]()
                z = row * 0.35 + 0.025
                parts.append(
                    make_box(
                        (x, -depth_m, z),
                        (x + thickness_m, 0.1, z + height_m),
                        material,
                        Label.OBJECT,
                    )
                )
                x += thickness_m + self._rng.choice([0, 0, 0, 0.2])
        return parts

    def make_tv(self) -> list[Part]:
        """Return a screen on a stand."""
        width_m = self._rng.uniform(0.35, 0.9)
        case = Material(tint=np.full(3, self._rng.choice([0.08, 0.15, 0.75])))
        boxes = [((width_m, 0.04, width_m * 0.62), (0, 0, 0.1)), ((0.06, 0.03, 0.2), (0, 0.03, 0))]
        boxes += [((0.22, 0.18, 0.015), (0, 0, 0))]
        face_m = (width_m - 0.04, 0.01, width_m * 0.62 - 0.04)
        face = make_standing_box(
            face_m, (0, -0.018, 0.12), self._materials.sample_screen(), Label.TV
        )
        return [face, *(make_standing_box(size, base, case, Label.TV) for size, base in boxes)]

    def _make_generic_object(self, size_m: float) -> list[Part]:
        material = (self._materials.sample_printed, self._materials.sample_paint)[
            self._rng.integers(2)
        ]()
        if self._rng.random() < 0.55:
            sides_m = self._rng.uniform((0.4, 0.15, 0.2), 1) * size_m
            return [make_standing_box(sides_m, (0, 0, 0), material, Label.OBJECT)]
        radii_m = np.convolve(self._rng.uniform(0.08, 0.4, 6), [0.5, 0.5], "valid") * size_m
        heights_m = np.array([0, 0.25, 0.5, 0.75, 1, 0.9]) * size_m * self._rng.uniform(0.4, 1)
        return [make_surface_of_revolution([*radii_m, 0], heights_m, material, Label.OBJECT)]

    def make_trinket(self) -> list[Part]:
        """Return a small object for a table top."""
        if self._rng.random() < 0.35:
            size_m = (0.21, 0.3, self._rng.choice([0.001, 0.004, 0.03]) * self._rng.uniform(1, 2))
            return [
                make_standing_box(size_m, (0, 0, 0), self._materials.sample_printed(), Label.OBJECT)
            ]
        return self._make_generic_object(self._rng.uniform(0.12, 0.4))

    def make_floor_object(self) -> list[Part]:
        """Return a box or a vase to stand on the floor."""
        return self._make_generic_object(self._rng.uniform(0.3, 0.9))

    def make_wall_object(self) -> list[Part]:
        """Return a poster, with or without a frame."""
        width_m, height_m = self._rng.uniform(0.6, 1.4, 2) * self._rng.choice([0.25, 0.3, 0.5, 0.8])
        rim_m = self._rng.choice([0.0, 0.03])
        face = self._materials.add_gloss(self._materials.sample_printed(), 0.3)
        parts = [
            make_standing_box((width_m, rim_m + 0.006, height_m), (0, 0, rim_m), face, Label.OBJECT)
        ]
        frame_m = (width_m + 2 * rim_m, rim_m, height_m + 2 * rim_m)
        frame = make_standing_box(frame_m, (0, 0, 0), self._materials.sample_hard(), Label.OBJECT)
        return [*parts, frame] if rim_m else parts

    def make_door(self) -> list[Part]:
        """Return a closed door with its frame and handle."""
        frame = make_standing_box(
            (1, 0.04, 2.1), (0, 0, 0), self._materials.sample_hard(), Label.WALL
        )
        leaf = make_standing_box(
            (0.84, 0.06, 2.01), (0, 0, 0.01), self._materials.sample_hard(), Label.WALL
        )
        handle = make_standing_box((0.13, 0.03, 0.025), (0.3, -0.07, 1.02), CHROME, Label.WALL)
        return [frame, leaf, handle]

    def make_lamp(self) -> list[Part]:
        """Return a round or rectangular ceiling lamp."""
        glow = Material(emission=self._rng.uniform(2, 8))
        if self._rng.random() < 0.5:
            return [make_cylinder(self._rng.uniform(0.08, 0.25), 0, 0.06, glow, Label.OBJECT)]
        return [make_standing_box((1.2, 0.25, 0.05), (0, 0, 0), glow, Label.OBJECT)]


class Person:
    """An articulated figure, 1.75 m tall, that walks along +y."""

    def __init__(self, materials: MaterialSampler) -> None:
        shirt, trousers, label = materials.sample_soft(), materials.sample_soft(), Label.OBJECT
        skin = Material(tint=(0.7, 0.52, 0.42))
        self._body = [
            make_spindle(0.19, 0.78, 1.53, shirt, label),
            make_spindle(0.1, 1.5, 1.75, skin, label),
        ]
        self._leg = [make_spindle(0.085, -0.92, 0.05, trousers, label)]
        self._arm = [make_spindle(0.05, -0.65, 0.03, shirt, label)]

    def build_parts(self, walked_m: float) -> list[Part]:
        """Return the figure at the origin, with its limbs posed for the distance `walked_m`."""
        swing_rad = 0.35 * np.sin(walked_m * 2 * np.pi / 1.4)
        parts = list(self._body)
        for side in (-1, 1):
            parts += transform_parts(self._leg, (side * 0.09, 0, 0.92), tilt_rad=side * swing_rad)
            parts += transform_parts(self._arm, (side * 0.22, 0, 1.42), tilt_rad=-side * swing_rad)
        return parts
