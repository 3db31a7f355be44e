"""Renders training images of people in rooms, with their masks."""

from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import cv2
import numpy as np
from numpy.random import Generator

from .interiors.catalog import load_people
from .interiors.furniture import Person
from .interiors.materials import MaterialSampler
from .interiors.rooms import make_room
from .rendering.renderer import Renderer
from .scene import Label, Material, Part, compute_bounds, transform_parts
from .stills import SUPERSAMPLING, sample_viewpoint, simulate_camera

_PERSON_LABEL = cast(Label, len(Label))  # NYU has no such class
_MAX_PERSON_COUNT = 7  # in a room
_PROCEDURAL_PROBABILITY = 0.25  # of the articulated figure, in place of a catalogue model
_RECOLOR_PROBABILITY = 0.5  # of each part of a catalogue model
_ROBOT_PROBABILITY = 0.65  # of a low camera, which sees mostly legs


def render_people(
    seed: int, size: tuple[int, int], count: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield `count` RGB images of `size`, each with the fraction of each pixel that is a person."""
    rng, figures = np.random.default_rng([seed, 3]), load_people()
    room = make_room(
        seed,
        "catalog",
        glossy_floor=rng.random() < 0.6,
        crowded=rng.random() < 0.5,
        cluttered=rng.random() < 0.6,
    )
    # The room's own figures are labelled as objects. Its parts share the catalogue's arrays.
    figure_ids = {id(part.triangles) for figure in figures for part in figure}
    parts = [part for part in room.scene.parts if id(part.triangles) not in figure_ids]
    objects_m = [part.vertices_m.mean(axis=0) for part in parts if part.label > Label.WINDOW]
    people_m = []
    for _ in range(rng.integers(2, _MAX_PERSON_COUNT + 1)):
        position_m = np.append(rng.uniform(0.4, room.size_m[:2] - 0.4), 0)
        figure = transform_parts(_sample_figure(rng, figures), position_m, rng.uniform(0, 6.3))
        parts += [replace(part, label=_PERSON_LABEL) for part in figure]
        people_m.append(np.mean(compute_bounds(figure), axis=0))
    renderer = Renderer(replace(room.scene, parts=parts))
    for index in range(count):
        targets_m = np.array(people_m if index % 2 or not objects_m else objects_m)
        camera, T_world_cam = sample_viewpoint(rng, room, renderer, targets_m, _ROBOT_PROBABILITY)
        camera = camera.with_size(*(round(side * SUPERSAMPLING) for side in size))
        view = renderer.render_view(camera, T_world_cam)
        is_person = (view.labels == _PERSON_LABEL).astype(np.float32)
        coverage = cv2.resize(is_person, size, interpolation=cv2.INTER_AREA)
        yield simulate_camera(rng, view.radiance, camera, size), coverage


def _sample_figure(rng: Generator, figures: list[list[Part]]) -> list[Part]:
    if rng.random() < _PROCEDURAL_PROBABILITY:
        return Person(MaterialSampler(rng)).build_parts(rng.uniform(0, 1.4))
    scale = rng.uniform(0.85, 1.05) * np.array([*[rng.uniform(0.95, 1.3)] * 2, 1])
    parts = []
    for part in figures[rng.integers(len(figures))]:
        material = part.material
        if rng.random() < _RECOLOR_PROBABILITY:
            tint = rng.uniform(0.1, 1) * rng.uniform(0.5, 1, 3)
            material = Material(tint, material.texture if rng.random() < 0.7 else None)
        parts.append(replace(part, vertices_m=part.vertices_m * scale, material=material))
    return parts
