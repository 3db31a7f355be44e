"""Space carving removes objects that have left, and preserves those that remain."""

import numpy as np
import pytest

from reflect_depth_ros import TsdfMap

from helpers.analytic_scenes import (
    CAMERA,
    ROOM,
    Box,
    get_cells,
    integrate_scene,
    is_in_box,
    make_pose,
    render_scene,
)

PERSON = Box((1.5, -0.25, 0), (1.8, 0.25, 1.7))
AROUND_PERSON = (1.3, -0.5, 0.1), (2.0, 0.5, 2.0)
CAMERA_POSE = make_pose(z=0.9, down_deg=15)


def integrate_for_duration(
    tsdf, depth_m, start_s, duration_s, rate_hz, confidence=None, T=CAMERA_POSE
):
    confidence_image = (
        None if confidence is None else np.full(depth_m.shape, confidence, np.float32)
    )
    for frame in range(round(duration_s * rate_hz)):
        stamp_ns = round((start_s + frame / rate_hz) * 1e9)
        tsdf.integrate(depth_m, CAMERA, T, confidence=confidence_image, stamp_ns=stamp_ns)


def count_vertices_in(tsdf, low, high):
    return np.count_nonzero(is_in_box(tsdf.mesh().vertices_m, low, high))


@pytest.fixture
def map_with_person():
    tsdf = TsdfMap()
    integrate_for_duration(tsdf, render_scene([ROOM, PERSON], CAMERA_POSE)[0], 0, 3, 30)
    assert count_vertices_in(tsdf, *AROUND_PERSON) > 250
    return tsdf


@pytest.mark.parametrize(("rate_hz", "confidence"), [(30, None), (5, None), (10, 0.55), (5, 0.7)])
def test_departed_person_is_carved_within_two_seconds(map_with_person, rate_hz, confidence):
    integrate_for_duration(
        map_with_person, render_scene([ROOM], CAMERA_POSE)[0], 3, 2, rate_hz, confidence
    )
    assert count_vertices_in(map_with_person, *AROUND_PERSON) == 0
    assert not (get_cells(map_with_person.occupancy_grid(), (1.3, -0.5), (2.0, 0.5)) == 100).any()


def test_out_of_range_background_carves_and_deallocates_blocks(map_with_person):
    blocks, far_m = map_with_person.stats().blocks, np.full((120, 160), 9.0, np.float32)
    integrate_for_duration(map_with_person, far_m, 3, 2, 10)
    assert count_vertices_in(map_with_person, *AROUND_PERSON) == 0
    assert map_with_person.stats().blocks < 0.6 * blocks


@pytest.mark.parametrize("confidence", [0.1, 0.45])
def test_low_confidence_never_carves(map_with_person, confidence):
    before = count_vertices_in(map_with_person, *AROUND_PERSON)
    integrate_for_duration(
        map_with_person, render_scene([ROOM], CAMERA_POSE)[0], 3, 5, 30, confidence
    )
    assert count_vertices_in(map_with_person, *AROUND_PERSON) >= before


def test_low_confidence_never_makes_space_free():
    tsdf = TsdfMap()
    integrate_for_duration(tsdf, render_scene([ROOM], CAMERA_POSE)[0], 0, 2, 30, 0.45)
    assert len(tsdf.mesh().triangles) > 1000
    assert not tsdf.distance_field([1.5, 0, 0.9], 1).query([1.5, 0, 0.9]).observed


def test_a_few_wrong_frames_do_not_erase_a_surface(map_with_person):
    integrate_for_duration(map_with_person, render_scene([ROOM], CAMERA_POSE)[0], 3, 0.2, 30)
    assert count_vertices_in(map_with_person, *AROUND_PERSON) > 250


def test_person_entering_free_space_appears_immediately():
    tsdf = TsdfMap()
    integrate_for_duration(tsdf, render_scene([ROOM], CAMERA_POSE)[0], 0, 5, 30)
    integrate_for_duration(tsdf, render_scene([ROOM, PERSON], CAMERA_POSE)[0], 5, 0.3, 30)
    assert count_vertices_in(tsdf, *AROUND_PERSON) > 150


@pytest.mark.parametrize("corner_m", [(1.0, 0.0), (1.005, 0.005), (0.945, -0.01), (1.27, 0.03)])
def test_a_leg_thinner_than_a_voxel_survives_a_drive_around_it(corner_m):
    tsdf, (x, y) = TsdfMap(), corner_m
    leg = Box((x, y, 0), (x + 0.03, y + 0.03, 0.7))
    for frame, angle in enumerate(np.radians(np.arange(0, 400, 4))):
        T = make_pose(x - np.cos(angle), y - np.sin(angle), 0.35, np.degrees(angle) + 9, 5)
        integrate_scene(tsdf, [ROOM, leg], T, stamp_ns=frame * 10**8)
    vertices_m = tsdf.mesh().vertices_m
    near = vertices_m[is_in_box(vertices_m, (x - 0.3, y - 0.3, 0.1), (x + 0.3, y + 0.3, 0.6))]
    assert len(np.unique(np.rint(near[:, 2] / 0.04))) >= 11
    assert leg.compute_distance_m(near).max() < tsdf.config.truncation_m
    assert (
        get_cells(tsdf.occupancy_grid(), (x - 0.03, y - 0.03), (x + 0.06, y + 0.06)) == 100
    ).any()


@pytest.mark.parametrize("depth_factor", [1.3, 2.0])
def test_reflection_under_floor_is_removed_when_floor_is_observed(depth_factor):
    tsdf, T = TsdfMap(), make_pose(z=0.6, down_deg=25)
    depth_m = render_scene([ROOM], T)[0]
    glossy_m = depth_m.copy()
    glossy_m[55:95, 50:110] *= depth_factor
    under_floor = (-9, -9, -9), (9, 9, -0.1)
    integrate_for_duration(tsdf, glossy_m, 0, 3, 30, T=T)
    assert count_vertices_in(tsdf, *under_floor) > 200
    integrate_for_duration(tsdf, depth_m, 3, 2, 10, T=T)
    assert count_vertices_in(tsdf, *under_floor) == 0
    assert (get_cells(tsdf.occupancy_grid(), (0.8, -0.3), (2.6, 0.3)) == 0).mean() > 0.95


def test_stairwell_is_kept_when_occluded_by_floor():
    tsdf = TsdfMap()
    scene = [Box((-9, -9, -1), (1.0, 9, 0)), Box((1.0, -9, -1), (9, 9, -0.4))]
    counts = []
    for frame, x in enumerate([0.2] * 5 + np.linspace(0.2, -1.5, 30).tolist() + [-1.5] * 30):
        integrate_scene(tsdf, scene, make_pose(x, 0, 0.6, 0, 25), stamp_ns=frame * 10**8)
        if frame in (4, 64):
            counts.append(count_vertices_in(tsdf, (1.0, -0.5, -0.5), (2.5, 0.5, -0.3)))
    assert counts[1] >= counts[0] > 400
