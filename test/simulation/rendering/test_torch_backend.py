"""The ray tracer's torch back end, and the cluttered training rooms."""

import numpy as np
import pytest
import torch

from reflect_depth_ros import Camera
from reflect_depth_ros.simulation.interiors.clutter import ClutterBuilder
from reflect_depth_ros.simulation.interiors.floor_plan import FloorPlan
from reflect_depth_ros.simulation.interiors.furniture import FurnitureFactory
from reflect_depth_ros.simulation.interiors.materials import MaterialSampler
from reflect_depth_ros.simulation.interiors.rooms import make_room
from reflect_depth_ros.simulation.rendering.ray_tracer import RayTracer
from reflect_depth_ros.simulation.rendering.renderer import Renderer, _compute_camera_rays
from reflect_depth_ros.simulation.rendering.torch_backend import TorchBackend
from reflect_depth_ros.simulation.scene import Label
from reflect_depth_ros.simulation.scene_arrays import pack_scene
from reflect_depth_ros.simulation.trajectories import build_camera_pose


def test_torch_batch_matches_embree_views():
    room, camera = make_room(21, cluttered=True), Camera.from_fov(64, 48, 80)
    poses = [build_camera_pose(np.append(room.route_m[i], 1.2), i / 30, 0.3, 0.1) for i in (0, 100)]
    arrays = pack_scene(room.scene, room.scene.parts)
    tensors = {name: torch.from_numpy(values) for name, values in arrays.items()}
    rays, cosines = zip(*(_compute_camera_rays(camera, T) for T in poses), strict=True)
    rays = torch.from_numpy(np.reshape(rays, (2, 48, 64, 2, 3)))
    images = RayTracer(tensors, TorchBackend(tensors)).trace_images(rays, camera.fx)
    renderer = Renderer(room.scene)
    for index, T_world_cam in enumerate(poses):
        radiance, distances_m, labels, _ = (image[index].numpy() for image in images)
        expected = renderer.render_view(camera, T_world_cam)
        assert np.mean(np.abs(distances_m * cosines[index] - expected.depth_m) < 1e-3) > 0.995
        assert np.mean(labels == expected.labels) > 0.995
        assert np.abs(radiance - expected.radiance).mean() < 0.05 * expected.radiance.mean()


@pytest.mark.parametrize("seed", range(1000, 1004))
def test_clutter_adds_objects_with_finite_geometry(seed):
    rng = np.random.default_rng(seed)
    plan, materials = (
        FloorPlan(rng, np.array([7.0, 8, 2.6]), np.empty((0, 2))),
        MaterialSampler(rng),
    )
    ClutterBuilder(rng, plan, materials, FurnitureFactory(rng, materials)).add_objects()
    assert plan.parts and {part.label for part in plan.parts} == {Label.OBJECT}
    for part in plan.parts:
        assert np.isfinite(part.vertices_m).all() and np.isfinite(part.normals).all()
        assert part.triangles.max() < len(part.vertices_m) == len(part.normals) == len(part.uvs)
