"""The second camera of a stereo pair, whose baseline is in the fourth column of P."""

import numpy as np
import pytest
import yaml

from reflect_depth_ros.config import InputConfig
from reflect_depth_ros.geometry.transforms import T_BODY_OPTICAL, make_transform
from reflect_depth_ros.ingest.calibration_file import write_calibration
from reflect_depth_ros.ingest.frame_synchronizer import FrameSynchronizer

from helpers import drive
from helpers.drive import CAMERA, T_BASE_CAM, compute_T_odom_base

BASELINE_M = 0.12
T_FIRST_SECOND = make_transform(np.eye(3), [BASELINE_M, 0, 0])
T_BASE_SECOND = T_BASE_CAM @ T_FIRST_SECOND


def queue_stereo_image(mounts, image_frame, info_frame=None, offset_m=(BASELINE_M, 0), **settings):
    synchronizer = FrameSynchronizer(InputConfig(**settings))
    camera, info = (
        synchronizer.add_camera("/image_rect"),
        drive.build_camera_info(frame=info_frame or image_frame),
    )
    if "calibration" not in settings:
        info.p[[3, 7]] = -CAMERA.fx * offset_m[0], -CAMERA.fy * offset_m[1]
    camera.add_info(info)
    camera.add_image(drive.build_image(5, image_frame))
    for ms in (0, 20):
        synchronizer.poses.add_tf(drive.build_tf(ms))
    assert (
        synchronizer.take_ready_frames() == []
    )  # live, static transforms may arrive after the first image
    for frame, T_base_frame in mounts.items():
        synchronizer.poses.add_tf(drive.build_tf(0, "base_link", frame, T_base_frame), static=True)
    return synchronizer


def assert_pose(synchronizer, T_base_cam):
    (frame,) = synchronizer.take_ready_frames()
    np.testing.assert_allclose(frame.T_body_cam, T_base_cam, atol=1e-9)
    np.testing.assert_allclose(frame.T_odom_cam, compute_T_odom_base(5) @ T_base_cam, atol=1e-9)
    return frame


@pytest.mark.parametrize(
    ("mounts", "image_frame", "info_frame", "expected_frame"),
    [
        ({"cam": T_BASE_CAM}, "cam", None, "cam_stereo"),
        ({"right_rig_left": T_BASE_CAM}, "right_rig_left", None, "right_rig_left_stereo"),
        ({"a": T_BASE_CAM, "b": T_BASE_SECOND}, "a", None, "a_stereo"),
        ({"a": T_BASE_CAM, "b": T_BASE_SECOND}, "b", None, "b"),
        ({"b": T_BASE_SECOND}, "b", "a", "b"),
        ({"zed_right_optical": T_BASE_SECOND}, "zed_right_optical", None, "zed_right_optical"),
    ],
)
def test_baseline_is_applied_exactly_once(mounts, image_frame, info_frame, expected_frame):
    frame = assert_pose(queue_stereo_image(mounts, image_frame, info_frame), T_BASE_SECOND)
    assert frame.frame_id == expected_frame


def test_vertical_baseline_is_applied_in_body_frame():
    mounts = {"cam": T_BASE_CAM @ T_BODY_OPTICAL.T}
    synchronizer = queue_stereo_image(mounts, "cam", offset_m=(0, 0.1), camera_axes="body")
    assert_pose(synchronizer, T_BASE_CAM @ make_transform(np.eye(3), [0, 0.1, 0]))
    parent, pose = synchronizer.poses.derived_transforms["cam_stereo"]
    assert parent == "cam" and pose.translation_m == pytest.approx((0, 0, -0.1))


def test_baseline_is_read_from_calibration_file(tmp_path):
    write_calibration(path := tmp_path / "right.yaml", CAMERA)
    fields = yaml.safe_load(path.read_text())
    fields["projection_matrix"]["data"][3] = -CAMERA.fx * BASELINE_M
    path.write_text(yaml.safe_dump(fields))
    assert_pose(
        queue_stereo_image({"cam": T_BASE_CAM}, "cam", calibration=str(path)), T_BASE_SECOND
    )


def test_baseline_in_millimetres_is_rejected():
    synchronizer = FrameSynchronizer(InputConfig(odom_frame="cam"))
    camera, info = synchronizer.add_camera("/image"), drive.build_camera_info()
    info.p[3] = -CAMERA.fx * 120
    camera.add_info(info)
    camera.add_image(drive.build_image(5))
    assert synchronizer.take_ready_frames() == [] and "120.0 m" in camera.drop_reason
