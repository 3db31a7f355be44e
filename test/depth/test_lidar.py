from dataclasses import replace

import numpy as np
import pytest

from reflect_depth_ros.depth.anchoring.floor_constraints import FloorPlane
from reflect_depth_ros.depth.lidar.fusion import LidarFusion
from reflect_depth_ros.faults import Fault, FaultCode
from reflect_depth_ros.geometry import DepthFrame, Scan
from reflect_depth_ros.geometry.transforms import transform_points
from reflect_depth_ros.labels.dataset.directory import SCAN_SUFFIX, Keyframe
from reflect_depth_ros.labels.dataset.scan_file import ScanRecord
from reflect_depth_ros.labels.multiview.keyframe_state import KeyframeState
from reflect_depth_ros.labels.multiview.lidar import apply_scans

from helpers.analytic_scenes import CAMERA, ROOM, Box, make_offset, make_pose, render_scene

PILLARS = [Box((1.6, 0.5, 0), (1.9, 0.9, 2)), Box((-1.2, -1.0, 0), (-0.8, -0.3, 2))]
USABLE = np.ones((CAMERA.height, CAMERA.width), bool)


def cast_scan(scene, T_odom_lidar):
    angles_rad = np.radians(np.arange(-180, 180, 0.5) + 0.1)
    directions = np.stack([np.cos(angles_rad), np.sin(angles_rad), 0 * angles_rad])
    rays = (T_odom_lidar[:3, :3] @ directions)[:, None]
    ranges_m = np.min([shape.intersect_rays(T_odom_lidar[:3, 3], rays)[0] for shape in scene], 0)
    points_m = transform_points(T_odom_lidar, (directions * ranges_m).T)
    return Scan(0, "laser", T_odom_lidar, points_m, np.arange(len(points_m)))


def apply_scan(fusion, depth_m, T_odom_cam, scan, fault=None, is_scale_missing=False):
    depth = DepthFrame(0, "cam", CAMERA, T_odom_cam, depth_m, 0 * depth_m + 0.5, fault=fault)
    floor = None if fault else FloorPlane.from_height(0)
    return fusion.apply_scan(depth, scan, T_odom_cam, floor, USABLE, is_scale_missing)


def compute_heights_m(depth_m, T_odom_cam):
    return transform_points(T_odom_cam, CAMERA.rays() * depth_m[..., None])[..., 2]


@pytest.mark.parametrize("roll_deg", [0, 90])
def test_each_surface_moves_to_its_returns_and_the_floor_stays(roll_deg):
    scene, T = [ROOM, *PILLARS], make_pose(0.2, 0.1, 0.6, 5, 10, roll_deg)
    true_m = render_scene(scene, T)[0]
    heights_m = compute_heights_m(true_m, T)
    is_pillar = true_m < render_scene([ROOM], T)[0]
    depth_m = true_m * np.where(heights_m > 0.01, np.where(is_pillar, 1.15, 0.88), 1).astype("f4")
    result = apply_scan(LidarFusion(), depth_m, T, cast_scan(scene, make_offset(0, 0, 0.25, 40)))
    errors = np.abs(result.depth_m / true_m - 1)
    for is_surface in (is_pillar, ~is_pillar):
        assert np.median(errors[is_surface & (heights_m > 0.2)]) < 0.02
    assert errors[heights_m < 0.01].max() < 1e-6
    assert np.median(result.confidence[heights_m > 0.2]) > 0.65


@pytest.mark.parametrize(
    "unseen",
    [
        Box((2.0, -0.5, 0), (2.02, 0.4, 2)),  # glass
        Box((1.2, -0.6, 0.45), (1.8, 0.3, 0.5)),  # a table top
        Box((2.5, -0.5, 0), (2.7, 0.3, 0.09)),  # below the lidar, near the wall
    ],
)
def test_obstacles_that_the_lidar_misses_are_kept(unseen):
    T = make_pose(0.2, 0.1, 0.6, 5, 10)
    true_m = render_scene([ROOM, unseen], T)[0]
    is_unseen = true_m < render_scene([ROOM], T)[0]
    depth_m = true_m * np.where(is_unseen, 1, 0.9).astype("f4")
    result = apply_scan(LidarFusion(), depth_m, T, cast_scan([ROOM], make_offset(0, 0, 0.25)))
    assert np.median(result.depth_m[is_unseen] / true_m[is_unseen]) < 1.06
    assert np.median(np.abs(result.depth_m / true_m - 1)[~is_unseen][:2000]) < 0.05


@pytest.mark.parametrize("is_scale_missing", [True, False])
def test_lidar_gives_a_missing_scale_but_overrules_no_other_fault(is_scale_missing):
    T, fault = make_pose(0.2, 0.1, 0.6, 5, 10), Fault(FaultCode.SCALE_AMBIGUOUS, "Withheld.")
    true_m, scan = render_scene([ROOM], T)[0], cast_scan([ROOM], make_offset(0, 0, 0.25))
    result = apply_scan(LidarFusion(), 0.7 * true_m, T, scan, fault, is_scale_missing)
    assert result.fault is (None if is_scale_missing else fault)
    np.testing.assert_allclose(result.depth_m, true_m * (1 if is_scale_missing else 0.7), rtol=0.02)


@pytest.mark.parametrize(
    ("T_error", "expected"),
    [
        (np.eye(4), None),
        (make_offset(yaw_deg=30), "a yaw of -30°"),
        (np.diag([1.0, -1, -1, 1]), "upside down"),
        (np.diag([1.4, 1.4, 1, 1]), "1.40 times"),
    ],
)
def test_wrong_mounting_or_scale_is_named_and_the_lidar_is_not_used(T_error, expected):
    scene, fusion = [ROOM, *PILLARS], LidarFusion()
    for yaw_deg in range(0, 300, 25):
        T, T_lidar = make_pose(0.2, 0.1, 0.3, yaw_deg, 10), make_offset(0.2, 0.1, 0.3, yaw_deg)
        scan, depth_m = cast_scan(scene, T_lidar), render_scene(scene, T)[0]
        T_wrong = T_lidar @ T_error @ np.linalg.inv(T_lidar)
        scan = replace(scan, points_odom_m=transform_points(T_wrong, scan.points_odom_m))
        result = apply_scan(fusion, depth_m, T, scan)
    assert (result.depth_m is depth_m) == bool(expected)
    if expected:
        assert fusion.check.fault.code == FaultCode.LIDAR_MISMATCH
        assert expected in fusion.check.fault
    else:
        assert fusion.check.fault is None


def test_stored_scan_corrects_a_keyframe_at_its_refined_pose(tmp_path):
    T, T_drift = make_pose(0.2, 0.1, 0.6, 5, 10), make_offset(0.3, -0.2, 0, 4)
    true_m, scan = render_scene([ROOM], T)[0], cast_scan([ROOM], make_offset(0, 0, 0.25))
    ScanRecord.from_scan(scan, T).write_json(tmp_path / f"7{SCAN_SUFFIX}")
    keyframes = [Keyframe(ns, "", "", CAMERA, T, 0.0, tmp_path / f"{ns}.jpg") for ns in (7, 8)]
    views = [
        KeyframeState(CAMERA, T_drift @ T, None, None, USABLE, None, None, 1.1 * true_m, true_m)
        for _ in keyframes
    ]
    apply_scans(views, keyframes)
    is_wall = compute_heights_m(true_m, T) > 0.3
    ratios = [np.median((view.depth_m / true_m)[is_wall]) for view in views]
    np.testing.assert_allclose(ratios, [1, 1.1], atol=0.01)
