"""Classification of horizontal planes, and detection of openings in the floor."""

import numpy as np
import pytest

from reflect_depth_ros import Camera
from reflect_depth_ros.labels.multiview.keyframe_state import KeyframeState
from reflect_depth_ros.labels.multiview.planes.constraints import PlaneConstraints
from reflect_depth_ros.labels.multiview.planes.floor_verification import find_measured_cells
from reflect_depth_ros.labels.multiview.planes.horizontal_planes import find_horizontal_planes
from reflect_depth_ros.labels.multiview.planes.plane import Plane
from reflect_depth_ros.labels.multiview.point_cloud import PointCloud
from reflect_depth_ros.simulation.trajectories import build_camera_pose

CAMERA = Camera.from_fov(320, 240, 70)


def create_textureless_view(camera_position_m, depth_m):
    gray = np.full((240, 320, 3), 128, np.uint8)
    T_odom_cam = build_camera_pose(camera_position_m, 0, 0.6, 0)
    return KeyframeState(
        CAMERA, T_odom_cam, gray, gray[..., 0], depth_m > 0, None, None, depth_m, depth_m
    )


@pytest.mark.parametrize(
    ("height_m", "travel_m", "is_floor"),
    [(0.7, (0, 1), False), (0.7, (2, 0), True), (1.5, (0, 1), True)],
    ids=["beside a table", "driving over it", "standing height"],
)
def test_lowest_plane_is_classified_as_floor_or_table(height_m, travel_m, is_floor):
    camera_positions_m = np.linspace((0, 0, height_m), (*travel_m, height_m), 6)
    views = [
        create_textureless_view(camera_position_m, np.full((240, 320), 2, np.float32))
        for camera_position_m in camera_positions_m
    ]
    points_m = np.random.default_rng(0).uniform((0.6, -1, 0), (2.5, 1, 0.002), (4000, 3))
    cloud = PointCloud(
        points_m,
        np.tile(camera_positions_m[0], (4000, 1)),
        np.full(4000, 0.01),
        np.ones(4000, bool),
    )
    floor, tables = find_horizontal_planes(views, cloud, np.full(6, np.nan))
    assert (floor is not None, len(tables)) == (is_floor, 1 - is_floor)
    plane = floor.plane if is_floor else tables[0]
    assert abs(plane.compute_camera_height_m(views[0]) - height_m) < 0.003
    assert plane.solid[plane.to_cells(np.array([[1.2, 0, 0], [-1, -2, 0]]))].tolist() == [
        True,
        False,
    ]


@pytest.mark.parametrize("is_reflection", [False, True])
def test_depth_under_the_floor_is_labelled_unless_it_is_a_reflection(is_reflection):
    camera_positions_m, rng = np.linspace((0, 0, 1.5), (0, 0.2, 1.5), 6), np.random.default_rng(0)
    floor_m = (
        1.5 / (CAMERA.rays() @ -build_camera_pose(camera_positions_m[0], 0, 0.6, 0)[2, :3])
    ).astype(np.float32)
    views = [
        create_textureless_view(camera_position_m, floor_m)
        for camera_position_m in camera_positions_m
    ]
    floor_points_m = rng.uniform((0.6, -1, 0), (1.8, 1, 0.002), (4000, 3))
    lower_points_m = rng.uniform((2.7, -0.7, -0.5), (4, 0.7, -0.5), (4000, 3))
    points_m = np.vstack(
        [floor_points_m, lower_points_m, *[lower_points_m * (1, 1, -1)] * is_reflection]
    )
    point_count = len(points_m)
    cloud = PointCloud(
        points_m,
        np.tile(camera_positions_m[0], (point_count, 1)),
        np.full(point_count, 0.01),
        np.arange(point_count) < 4000,
    )
    constraints = PlaneConstraints(find_horizontal_planes(views, cloud, np.zeros(6))[0])

    def compute_label_m(depth_m):
        """Return the label at the pixel that sees the centre of the opening, 2.5 m ahead."""
        depth_m, _ = constraints.snap_depth(views[0], depth_m)
        return (depth_m * ~constraints.find_unverified_floor(views[0], depth_m))[106, 160]

    lower_m = floor_m * 2 / 1.5
    if is_reflection:
        assert compute_label_m(lower_m) == pytest.approx(floor_m[106, 160], abs=0.01)
    else:
        assert compute_label_m(lower_m) == lower_m[106, 160]
        assert compute_label_m(floor_m) == 0


def test_outliers_do_not_extend_the_floor():
    rng = np.random.default_rng(0)
    floor_m = rng.uniform((0, 0, 0), (2, 2, 0), (5000, 3))
    outliers_m = rng.uniform((2, 0, 0), (3, 2, 0), (150, 3))
    plane = Plane(np.array([0.0, 0, 1]), floor_m)
    area = find_measured_cells(plane, np.vstack([floor_m, outliers_m]))
    assert area[plane.to_cells(floor_m / 2 + (0.5, 0.5, 0))].all()
    assert not area[plane.to_cells(outliers_m)].any()
    assert not find_measured_cells(plane, floor_m[:0]).any()
