"""Renders training images of a room from random viewpoints, with random cameras."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import get_args

import cv2
import numpy as np
from numpy.random import Generator

from ..config.simulation import Feature, Furniture
from ..geometry import Camera
from .interiors.rooms import Room, make_room
from .rendering.camera_model import compute_exposure_gain, convert_to_rgb8
from .rendering.renderer import Renderer
from .scene import Label, transform_parts
from .trajectories import build_camera_pose

SUPERSAMPLING = 1.5  # images are rendered this much larger and then downsampled, against aliasing


@dataclass(frozen=True)
class Still:
    """One training image with its ground truth."""

    rgb: np.ndarray
    depth_m: np.ndarray
    labels: np.ndarray
    camera: Camera


def render_stills(
    seed: int, furniture: Furniture, size: tuple[int, int], count: int
) -> Iterator[Still]:
    """Yield `count` images of `size` (width, height) from the room that `seed` generates."""
    rng = np.random.default_rng([seed, 1])
    # Every fourth room imitates a robot's view: a low camera, hazards and a person.
    is_robot_room = seed % 4 == 1
    features = (
        [hazard for hazard in get_args(Feature) if rng.random() < 0.7] if is_robot_room else None
    )
    glossy_floor, is_crowded = rng.random() < 0.5 + 0.3 * is_robot_room, rng.random() < 0.7
    floor_size_m = None
    if seed % 12 == 2:  # a corridor or a hall
        floor_size_m, is_crowded = (rng.choice([2.5, 2.8, 8.0, 12.0]), rng.uniform(10, 26)), True
    room = make_room(
        seed, furniture, features, glossy_floor, is_crowded and not is_robot_room, floor_size_m
    )
    renderer = Renderer(room.scene, room.person.build_parts(0) if is_robot_room else None)
    objects = [part for part in room.scene.parts if part.label > Label.WINDOW]
    targets_m = np.array([room.size_m / 2, *(part.vertices_m.mean(axis=0) for part in objects)])
    if is_robot_room:
        targets_m = targets_m[targets_m[:, 2] < 0.12] if targets_m[:, 2].min() < 0.12 else targets_m
    for _ in range(count):
        if is_robot_room:
            standing_m = np.append(rng.uniform(0.5, room.size_m[:2] - 0.5), 0)
            renderer.set_moving_parts(
                transform_parts(
                    room.person.build_parts(rng.random()), standing_m, rng.uniform(0, 6.3)
                )
            )
        robot_probability = 0.85 if is_robot_room else 0.3
        camera, T_world_cam = sample_viewpoint(rng, room, renderer, targets_m, robot_probability)
        render_camera = camera.with_size(*(round(side * SUPERSAMPLING) for side in size))
        view = renderer.render_view(render_camera, T_world_cam)
        depth_m = np.where(view.labels == Label.EMPTY, 0, view.depth_m)
        yield Still(
            simulate_camera(rng, view.radiance, render_camera, size),
            cv2.resize(depth_m, size, interpolation=cv2.INTER_NEAREST_EXACT),
            cv2.resize(view.labels, size, interpolation=cv2.INTER_NEAREST_EXACT),
            camera.with_size(*size),
        )


def sample_viewpoint(
    rng: Generator, room: Room, renderer: Renderer, targets_m: np.ndarray, robot_probability: float
) -> tuple[Camera, np.ndarray]:
    """Return a random camera and pose. Poses too near a surface are resampled, up to 40 times."""
    fov_deg = rng.uniform(50, 75) if rng.random() < 0.7 else rng.uniform(75, 120)
    camera = Camera.from_fov(640, int(rng.choice([480, 480, 480, 426, 360])), fov_deg)
    offset_x_px, offset_y_px = rng.normal(0, 8, 2)
    camera = replace(camera, cx=camera.cx + offset_x_px, cy=camera.cy + offset_y_px)
    on_robot = rng.random() < robot_probability
    for _ in range(40):
        height_m = rng.uniform(0.1, 0.9) if on_robot else rng.uniform(0.9, 1.8)
        position_m = np.append(rng.uniform(0.2, room.size_m[:2] - 0.2), height_m)
        dx, dy, dz = targets_m[rng.integers(len(targets_m))] - position_m
        down_rad = np.clip(np.arctan2(-dz, np.hypot(dx, dy)) + rng.normal(0.08, 0.13), -0.25, 1.0)
        roll_rad = rng.normal(0, rng.choice([0.02, 0.06, 0.2]))
        if on_robot:
            down_rad, roll_rad = rng.normal(0.08, 0.13), rng.normal(0, 0.015)
        T_world_cam = build_camera_pose(
            position_m, np.arctan2(dy, dx) + rng.normal(0, 0.3), down_rad, roll_rad
        )
        depth_m = renderer.render_depth(camera.with_size(12, 9), T_world_cam).clip(0.01, 20)
        if np.median(depth_m) > 0.9 and np.quantile(depth_m, 0.2) > min(0.55, 2 * height_m):
            break
    return camera, T_world_cam


def simulate_camera(
    rng: Generator, radiance: np.ndarray, camera: Camera, size: tuple[int, int]
) -> np.ndarray:
    """Apply random exposure, white balance, vignetting, blur, noise and JPEG compression."""
    gains = compute_exposure_gain(radiance) * np.exp(rng.normal(0, 0.4) + rng.normal(0, 0.08, 3))
    vignette = np.square(camera.rays()).sum(axis=2, keepdims=True) ** -rng.uniform(0, 1.2)
    blur_px = rng.normal(0, rng.choice([0.1, 0.1, 1.5, 4]), 2)
    lit = radiance.clip(min=0) * gains.astype(np.float32) * vignette
    exposed = lit ** float(rng.uniform(0.85, 1.4))
    rgb = convert_to_rgb8(
        rng, exposed * 1.15, blur_px, rng.uniform(0.3, 0.8), rng.uniform(0, 0.025)
    )
    rgb = cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)
    if rng.random() < 0.06:
        rgb = cv2.cvtColor(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    _, jpeg = cv2.imencode(".jpg", rgb, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(75, 100))])
    return np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR))
