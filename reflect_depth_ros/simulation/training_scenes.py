"""Cluttered training rooms, corridors and halls, with random camera clips in them."""

from dataclasses import replace
from typing import get_args

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from ..config.simulation import Feature, Furniture
from .interiors.catalog import sample_texture
from .interiors.rooms import make_room
from .scene import Label, Part, transform_parts
from .scene_arrays import pack_scene
from .trajectories import build_camera_pose

# Probability of each image width over height: 4:3, 3:2, 16:9, and two portrait formats.
_ASPECT_RATIOS = {4 / 3: 0.58, 3 / 2: 0.18, 16 / 9: 0.16, 3 / 4: 0.05, 9 / 16: 0.03}
_PHOTO_TEXTURE_PROBABILITY = 0.3  # of replacing a procedural texture with one from the catalogue


def build_training_scene(
    seed: int, furniture: Furniture, clip_count: int, source_count: int
) -> dict[str, np.ndarray]:
    """Return the arrays of `pack_scene`, and candidate clips that may lie inside furniture.

    `intrinsics` is (clips, 4): fx, fy, cx, cy as fractions of the image size. `T_world_cams` is
    (clips, 1 + `source_count`, 4, 4), with the reference view first.
    """
    rng = np.random.default_rng([seed, 1])
    is_robot_room = seed % 3 == 1
    features = [name for name in get_args(Feature) if rng.random() < 0.6] if is_robot_room else None
    floor_size_m = None
    if seed % 5 == 2:  # a corridor or a hall
        floor_size_m = rng.choice([2.5, 2.5, 2.8, 3.3, 8.0, 12.0]), rng.uniform(10, 26)
    is_glossy = rng.random() < 0.4 + 0.3 * is_robot_room
    is_crowded = floor_size_m is not None or rng.random() < 0.85 - 0.4 * is_robot_room
    room = make_room(seed, furniture, features, is_glossy, is_crowded, floor_size_m, cluttered=True)
    parts = list(room.scene.parts)
    for _ in range(rng.choice([0, 0, 0, 1, 2])):
        position_m = np.append(rng.uniform(0.5, room.size_m[:2] - 0.5), 0)
        parts += transform_parts(
            room.person.build_parts(rng.random()), position_m, rng.uniform(0, 6.3)
        )
    if furniture == "catalog":
        parts = _replace_textures(rng, parts)
    objects_m = [part.vertices_m[0] for part in parts if part.label > Label.WINDOW]
    targets_m = np.array([room.size_m / 2, *objects_m])
    robot_probability = 0.8 if is_robot_room else 0.2
    clips = [
        _sample_poses(rng, room.size_m, targets_m, rng.random() < robot_probability, source_count)
        for _ in range(clip_count)
    ]
    return pack_scene(room.scene, parts) | {
        "intrinsics": np.array([_sample_intrinsics(rng) for _ in clips], np.float32),
        "T_world_cams": np.array(clips, np.float32),
    }


def _replace_textures(rng: Generator, parts: list[Part]) -> list[Part]:
    """Swap some procedural textures for photographs from the furniture catalogue."""
    textures = {id(part.material.texture): part.material.texture for part in parts}
    for key, texture in textures.items():
        if texture is not None and rng.random() < _PHOTO_TEXTURE_PROBABILITY:
            textures[key] = sample_texture(rng)
    return [
        replace(part, material=replace(part.material, texture=textures[id(part.material.texture)]))
        for part in parts
    ]


def _sample_intrinsics(rng: Generator) -> list[float]:
    fov_deg = rng.uniform(50, 75) if rng.random() < 0.75 else rng.uniform(75, 120)
    aspect_ratio = rng.choice(list(_ASPECT_RATIOS), p=list(_ASPECT_RATIOS.values()))
    fx = 0.5 / np.tan(np.radians(fov_deg) / 2) / min(aspect_ratio, 1)  # over the longer side
    return [fx, fx * aspect_ratio, *rng.normal(0.5, 0.014, 2)]


def _sample_poses(
    rng: Generator, size_m: np.ndarray, targets_m: np.ndarray, on_robot: bool, source_count: int
) -> list[np.ndarray]:
    """Return a pose that faces an object, then earlier poses of a wheeled or hand-held camera."""
    height_m = rng.uniform(0.1, 1.1) if on_robot else rng.uniform(0.9, 1.8)
    position_m = np.append(rng.uniform(0.2, size_m[:2] - 0.2), height_m)
    dx, dy, dz = targets_m[rng.integers(len(targets_m))] - position_m
    yaw_rad = np.arctan2(dy, dx) + rng.normal(0, 0.3)
    path_m = np.exp(rng.uniform(np.log(0.15), np.log(1.2))) * rng.choice([1, 0.1], p=[0.96, 0.04])
    distances_m = path_m * rng.uniform(0.15, 1, source_count)
    if on_robot:
        down_rad, roll_rad = rng.normal(0.15, 0.17), rng.normal(0, 0.015)
        curvature_per_m = rng.normal(0, rng.choice([0.02, 0.3, 0.8]))
        poses = []
        for distance_m in (0, *distances_m):
            rotation_rad = np.clip(curvature_per_m * distance_m, -0.5, 0.5)
            chord_rad = yaw_rad - rotation_rad / 2
            chord_m = distance_m * np.array([np.cos(chord_rad), np.sin(chord_rad), 0])
            poses.append(
                build_camera_pose(position_m - chord_m, yaw_rad - rotation_rad, down_rad, roll_rad)
            )
        return poses
    down_rad = np.clip(np.arctan2(-dz, np.hypot(dx, dy)) + rng.normal(0.1, 0.15), -0.3, 1.1)
    poses = [
        build_camera_pose(
            position_m, yaw_rad, down_rad, rng.normal(0, rng.choice([0.02, 0.06, 0.2]))
        )
    ]
    direction = rng.normal(size=3) * (1, 0.4, 0.7)
    for distance_m in distances_m:
        offset = direction / np.linalg.norm(direction) + rng.normal(0, 0.35, 3)
        T_ref_source = np.eye(4)
        T_ref_source[:3, 3] = offset_m = 0.7 * distance_m * offset / np.linalg.norm(offset)
        vergence_rad = rng.uniform(0, 0.6) * np.array([offset_m[1], -offset_m[0], 0])
        rotation = Rotation.from_rotvec(vergence_rad + rng.normal(0, 0.07, 3))
        T_ref_source[:3, :3] = rotation.as_matrix()
        poses.append(poses[0] @ T_ref_source)
    return poses
