"""Room generation, rendering and simulated recordings."""

import hashlib
from pathlib import Path
from typing import get_args

import cv2
import numpy as np
import pytest

from reflect_depth_ros import Camera, InputError
from reflect_depth_ros.config.simulation import TEST_SEEDS, Feature
from reflect_depth_ros.geometry.transforms import transform_points
from reflect_depth_ros.recordings import open_recording
from reflect_depth_ros.simulation import Simulation, SimulationConfig
from reflect_depth_ros.simulation.interiors.rooms import make_room
from reflect_depth_ros.simulation.rendering.renderer import Renderer
from reflect_depth_ros.simulation.scene import Finish, Label, compute_bounds
from reflect_depth_ros.simulation.trajectories import build_camera_pose

CAMERA = Camera.from_fov(64, 48, 80)
needs_catalog = pytest.mark.skipif(
    not Path("/usr/share/sweethome3d/furniture").is_dir(),
    reason="needs Debian's sweethome3d-furniture",
)


def render_frames(**settings):
    config = SimulationConfig(width=96, height=72, **settings)
    return list(Simulation(config).render_frames())


@pytest.mark.parametrize(
    ("furniture", "seeds", "expected"),
    [
        ("light", TEST_SEEDS, "05817562ada41312"),
        pytest.param("catalog", TEST_SEEDS[:4], "0894ef08cf6039fa", marks=needs_catalog),
    ],
)
def test_evaluation_rooms_are_frozen(furniture, seeds, expected):
    digest = hashlib.sha256()
    for seed in seeds:
        scene = make_room(seed, furniture).scene
        for part in scene.parts:
            # The odd offset keeps round sizes away from an integer boundary.
            numbers = [*np.ravel(compute_bounds([part])), part.material.reflectance]
            numbers += [*part.material.tint, part.label, part.material.finish]
            digest.update(np.floor(np.multiply(numbers, 100) + 0.3137).astype("<i8").tobytes())
    assert digest.hexdigest()[:16] == expected


@pytest.mark.parametrize("seed", range(3))
def test_floor_pixels_have_zero_height_and_route_is_free(seed):
    room = make_room(seed, features=("low_obstacles",))
    renderer = Renderer(room.scene)
    T_world_cam = build_camera_pose(np.append(room.route_m[50], 1.1), 2.0, 0.6, 0.1)
    view = renderer.render_view(CAMERA, T_world_cam)
    points_m = transform_points(T_world_cam, CAMERA.rays() * view.depth_m[..., None])
    floor = view.labels == Label.FLOOR
    assert floor.mean() > 0.1
    assert np.abs(points_m[floor, 2]).max() < 1e-3
    assert (view.finishes[floor] == Finish.GLOSSY).all()
    for position_m in room.route_m[::10]:
        down = build_camera_pose(np.append(position_m, 1.8), 0, np.pi / 2, 0)
        np.testing.assert_allclose(
            renderer.render_depth(Camera.from_fov(3, 3, 10), down), 1.8, atol=1e-3
        )


def test_mirror_has_surface_depth_and_reflected_radiance():
    room = make_room(3, features=("mirror",))
    (mirror,) = (part for part in room.scene.parts if part.material.finish == Finish.MIRROR)
    low_m, high_m = compute_bounds([mirror])
    center_m, axis = (low_m + high_m) / 2, np.argmin(high_m - low_m)
    inward = np.eye(3)[axis] * np.sign(room.size_m[axis] / 2 - center_m[axis])
    T_world_cam = build_camera_pose(
        center_m + 0.3 * inward, np.arctan2(-inward[1], -inward[0]), 0, 0
    )
    view = Renderer(room.scene).render_view(CAMERA, T_world_cam)
    assert (view.finishes == Finish.MIRROR).all()
    np.testing.assert_allclose(view.depth_m, 0.285, atol=1e-3)
    assert view.radiance.std() > 0.2 * view.radiance.mean()


def test_stairwell_is_below_floor_and_not_labelled_floor():
    renderer = Renderer(make_room(0, features=("stairs_down",)).scene)
    above = build_camera_pose(np.array([0.4, 0.4, 0.5]), 0, np.pi / 2, 0)
    view = renderer.render_view(Camera.from_fov(8, 8, 5), above)
    assert view.depth_m.min() > 1.4
    assert Label.FLOOR not in view.labels


@pytest.mark.parametrize("feature", get_args(Feature))
def test_each_feature_adds_its_geometry(feature):
    def summarise_parts(features):
        parts = make_room(5, features=features).scene.parts
        return {(p.label, p.material.finish, round(compute_bounds([p])[1][2], 2)) for p in parts}

    expected = {
        "mirror": lambda label, finish, top_m: finish == Finish.MIRROR,
        "glass_door": lambda label, finish, top_m: finish == Finish.GLASS and top_m == 2.05,
        "stairs_up": lambda label, finish, top_m: top_m == 1.19,
        "stairs_down": lambda label, finish, top_m: top_m == -1.19,
        "ramp": lambda label, finish, top_m: label == Label.FLOOR and top_m > 0.2,
        "low_obstacles": lambda label, finish, top_m: label == Label.OBJECT and top_m == 0.05,
    }[feature]
    assert any(expected(*kind) for kind in summarise_parts([feature]) - summarise_parts([]))


def test_person_passes_stationary_camera():
    without_person, with_person = (
        render_frames(path="standing", person=person, duration_s=5, rate_hz=2)
        for person in (False, True)
    )
    occluded_fractions = [
        np.mean(b.view.depth_m < a.view.depth_m - 0.01)
        for a, b in zip(without_person, with_person, strict=True)
    ]
    assert max(occluded_fractions) > 0.03
    assert np.ptp(occluded_fractions) > 0.03


def test_odometry_has_configured_scale_error_and_constant_height():
    frames = render_frames(odometry_error=0.02, duration_s=10, rate_hz=2)
    true_m, reported_m = (
        np.array([getattr(frame, name)[:3, 3] for frame in frames])
        for name in ("T_world_cam", "T_odom_cam")
    )
    lengths_m = [
        np.linalg.norm(np.diff(path_m, axis=0), axis=1).sum() for path_m in (true_m, reported_m)
    ]
    assert abs(lengths_m[1] / lengths_m[0] - 1) == pytest.approx(0.02, abs=1e-6)
    np.testing.assert_allclose(reported_m[:, 2], 0.3, atol=1e-6)


def test_recording_is_readable_with_label_masks(sim_recording):
    frames = list(open_recording(sim_recording, depth_topics=["depth"]).frames())
    labels = cv2.imread(str(sorted((sim_recording / "labels").iterdir())[30]), 0)
    frame = frames[30]
    points_m = frame.calibration.camera.rays() * frame.depth_m[..., None]
    heights_m = transform_points(frame.T_odom_cam, points_m)[labels == Label.FLOOR, 2]
    assert len(frames) == 60
    assert np.median(np.abs(heights_m)) < 0.002


def test_missing_catalog_error_names_package(monkeypatch, tmp_path):
    monkeypatch.setenv("REFLECT_DEPTH_FURNITURE", str(tmp_path))
    with pytest.raises(InputError, match="sweethome3d-furniture"):
        make_room(0, "catalog")


def test_beds_argument_adds_beds():
    rooms = (make_room(300_004, beds=beds) for beds in (0, 2))
    assert [any(part.label == Label.BED for part in room.scene.parts) for room in rooms] == [
        False,
        True,
    ]
