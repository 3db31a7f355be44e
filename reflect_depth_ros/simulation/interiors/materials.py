"""Samples a room's materials from a small palette, so that its furniture matches."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from ..scene import Finish, Material
from . import textures as tx

GLASS = Material(tint=(0.1, 0.12, 0.12), finish=Finish.GLASS, reflectance=0.07)
MIRROR = Material(tint=(0.05, 0.05, 0.05), finish=Finish.MIRROR, reflectance=0.9)
CHROME = Material(tint=(0.5, 0.5, 0.5), finish=Finish.GLOSSY, reflectance=0.5, roughness=0.3)

TextureGenerator = Callable[[Generator], np.ndarray]


class MaterialSampler:
    """Draws random materials. Every call advances `rng`, so the order of calls defines a room."""

    def __init__(self, rng: Generator) -> None:
        self._rng = rng
        self._hard = [
            self.sample_tiled(
                [tx.generate_wood, tx.generate_wood, tx.generate_plaster, tx.generate_stone]
            )
            for _ in range(5)
        ]
        self._soft = [
            self.sample_tiled([tx.generate_fabric, tx.generate_fabric, tx.generate_pattern])
            for _ in range(4)
        ]
        self._prints = [
            generate(rng) for generate in [tx.generate_poster] * 8 + [tx.generate_page] * 3
        ]

    def sample_tiled(
        self, choices: list[TextureGenerator], tile_m: tuple[float, float] = (0.4, 1.3)
    ) -> Material:
        """Return a repeating texture from one of `choices`, with a period in the range `tile_m`."""
        texture = choices[self._rng.integers(len(choices))](self._rng)
        if self._rng.random() < 0.5:
            texture = np.ascontiguousarray(texture.swapaxes(0, 1))
        return Material(texture=texture, tile_m=self._rng.uniform(*tile_m))

    def add_gloss(self, material: Material, probability: float = 1.0) -> Material:
        """Return `material` with a random glossy finish, with `probability`; else unchanged."""
        reflectance, roughness = self._rng.uniform(0.04, 0.2), self._rng.random()
        if self._rng.random() >= probability:
            return material
        return replace(material, finish=Finish.GLOSSY, reflectance=reflectance, roughness=roughness)

    def sample_floor(self) -> Material:
        """Return a floor covering."""
        choices = [
            tx.generate_planks,
            tx.generate_planks,
            tx.generate_tiles,
            tx.generate_tiles,
            tx.generate_fabric,
            tx.generate_fabric,
            tx.generate_stone,
        ]
        return self.sample_tiled([*choices, tx.generate_plaster], (0.9, 2.4))

    def sample_wall(self) -> Material:
        """Return a wall covering, or white paint."""
        material = self.sample_tiled(
            [tx.generate_plaster] * 7
            + [tx.generate_tiles, tx.generate_pattern, tx.generate_planks],
            (0.8, 2.2),
        )
        white = Material(tint=self._rng.uniform(0.75, 0.92) * self._rng.uniform(0.93, 1, 3))
        return white if self._rng.random() < 0.3 else material

    def sample_paint(self) -> Material:
        """Return a plain colour, which may be glossy."""
        return self.add_gloss(Material(tint=tx.sample_color(self._rng)), 0.25)

    def sample_hard(self) -> Material:
        """Return paint, wood, plaster or stone, for furniture."""
        if self._rng.random() < 0.35:
            return self.sample_paint()
        return self.add_gloss(self._hard[self._rng.integers(len(self._hard))], 0.4)

    def sample_soft(self) -> Material:
        """Return a fabric, for upholstery and clothes."""
        return self._soft[self._rng.integers(len(self._soft))]

    def sample_legs(self) -> Material:
        """Return chrome or a hard material, for furniture legs."""
        return CHROME if self._rng.random() < 0.25 else self.sample_hard()

    def sample_printed(self) -> Material:
        """Return a poster or a page, mapped once over each face."""
        return Material(texture=self._prints[self._rng.integers(len(self._prints))])

    def sample_screen(self) -> Material:
        """Return a reflective screen that is on or off."""
        is_on = self._rng.random() < 0.5
        face = (
            replace(self.sample_printed(), emission=0.8)
            if is_on
            else Material(tint=(0.06, 0.06, 0.07))
        )
        return replace(face, finish=Finish.SCREEN, reflectance=0.06, roughness=self._rng.random())
