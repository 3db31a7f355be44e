from dataclasses import replace

import numpy as np
import pytest

from reflect_depth_ros import InputError
from reflect_depth_ros.config import InputConfig
from reflect_depth_ros.faults import FaultCode
from reflect_depth_ros.geometry import Calibration
from reflect_depth_ros.geometry.transforms import T_BODY_OPTICAL, invert_transform, make_transform
from reflect_depth_ros.ingest.calibration_file import write_calibration
from reflect_depth_ros.ingest.frame_synchronizer import QUEUE_LENGTH, FrameSynchronizer
from reflect_depth_ros.messages.builder import BAG_BUILDER

from helpers import drive
from helpers.drive import MS, START_NS, T_BASE_CAM, assert_frames_match_drive, compute_T_odom_base


def create_synchronizer(depth=False, poses_ms=range(0, 1001, 20), **settings):
    synchronizer = FrameSynchronizer(InputConfig(**settings))
    camera = synchronizer.add_camera("/camera/image_raw", depth)
    camera.add_info(drive.build_camera_info())
    synchronizer.poses.add_tf(drive.build_mounting_tf(), static=True)
    for ms in poses_ms:
        synchronizer.poses.add_tf(drive.build_tf(ms))
    return synchronizer, camera


def decode_ready_frames(synchronizer, **options):
    return [
        encoded_frame.decode_frame() for encoded_frame in synchronizer.take_ready_frames(**options)
    ]


def test_image_waits_for_next_pose():
    synchronizer, camera = create_synchronizer(poses_ms=[0])
    camera.add_image(drive.build_image(5))
    assert synchronizer.take_ready_frames() == []
    synchronizer.poses.add_tf(drive.build_tf(50))
    assert_frames_match_drive(decode_ready_frames(synchronizer), [5])
    assert camera.drop_reason is None and synchronizer.log.lines() == []


def test_queue_is_bounded_and_fault_names_both_stamps_when_clocks_differ():
    synchronizer, camera = create_synchronizer()
    for ms in range(100_000, 100_100):
        camera.add_image(drive.build_image(ms))
        assert synchronizer.take_ready_frames() == []
    assert synchronizer.log.dropped["no pose"].count == 100 - QUEUE_LENGTH
    assert camera.drop_reason.code == FaultCode.TRANSFORM_MISSING
    assert "1700000100.1" in camera.drop_reason and "to 1700000001.123" in camera.drop_reason
    assert (
        synchronizer.take_ready_frames(wait_s=0) == []
        and synchronizer.log.dropped["no pose"].count == 100
    )


@pytest.mark.parametrize(
    ("image", "code", "expected_text"),
    [
        (
            replace(drive.build_image(5), header=BAG_BUILDER.build_header(0, "cam")),
            FaultCode.INPUT_INVALID,
            "stamp",
        ),
        (drive.build_image(5, frame=""), FaultCode.INPUT_INVALID, "frame_id"),
        (drive.build_image(5, frame="lost"), FaultCode.TRANSFORM_MISSING, "base_link, cam, odom"),
    ],
)
def test_invalid_image_is_reported_and_next_image_is_used(image, code, expected_text):
    synchronizer, camera = create_synchronizer()
    camera.add_image(image)
    assert synchronizer.take_ready_frames(wait_s=0) == []
    assert camera.drop_reason.code == code and expected_text in camera.drop_reason
    assert [fault.code for fault in synchronizer.log.lines()] == [code]
    camera.add_image(drive.build_image(105))
    assert_frames_match_drive(decode_ready_frames(synchronizer), [105])


def test_nan_transform_is_ignored():
    synchronizer, camera = create_synchronizer(poses_ms=[0])
    invalid_tf = drive.build_tf(10)
    invalid_tf.transforms[0].transform.translation.x = float("nan")
    synchronizer.poses.add_tf(invalid_tf)
    synchronizer.poses.add_tf(drive.build_tf(20))
    camera.add_image(drive.build_image(5))
    assert_frames_match_drive(decode_ready_frames(synchronizer), [5])
    (fault,) = synchronizer.log.lines()
    assert fault.code == FaultCode.INPUT_INVALID and "base_link" in fault


def test_one_old_stamp_is_dropped_and_two_start_a_timeline():
    synchronizer, camera = create_synchronizer(poses_ms=range(0, 11_000, 100))
    stamps_and_counts = []
    for ms in (10_000, 100, 10_100, 10_050, 10_200, 200, 300, 400):
        if ms == 300:
            for pose_ms in range(0, 500, 100):
                synchronizer.poses.add_tf(drive.build_tf(pose_ms))
        camera.add_image(drive.build_image(ms))
        stamps_and_counts += [
            ((frame.stamp_ns - START_NS) // MS, frame.clock_jump_count)
            for frame in synchronizer.take_ready_frames()
        ]
    assert stamps_and_counts == [(10_000, 0), (10_100, 0), (10_200, 0), (300, 1), (400, 1)]
    codes = [fault.code for fault in synchronizer.log.lines()]
    assert codes == [FaultCode.FRAMES_DROPPED, FaultCode.INPUT_ASSUMED]


def test_images_wait_for_new_poses_after_clock_jump():
    synchronizer, camera = create_synchronizer(poses_ms=range(0, 3001, 20))
    for ms in (2905, 5, 105):
        camera.add_image(drive.build_image(ms))
    synchronizer.poses.add_tf(drive.build_tf(3020))  # a delayed pose of the old timeline
    assert synchronizer.take_ready_frames() == []
    for ms in (100, 120):
        synchronizer.poses.add_tf(drive.build_tf(ms, T=np.eye(4)))
    (frame,) = decode_ready_frames(synchronizer)
    np.testing.assert_allclose(frame.T_odom_cam, T_BASE_CAM, atol=1e-9)


def test_image_stamped_in_future_does_not_start_a_timeline():
    synchronizer, camera = create_synchronizer()
    frames = []
    for ms in (5, 60_000, 105, 205, 305):
        camera.add_image(drive.build_image(ms))
        frames += decode_ready_frames(synchronizer)
    assert_frames_match_drive(frames, [5, 205, 305])
    assert {frame.clock_jump_count for frame in frames} == {0}


def test_start_timeline_increments_clock_jump_count():
    synchronizer, camera = create_synchronizer()
    synchronizer.start_timeline(START_NS + 1000 * MS)
    camera.add_image(drive.build_image(5))
    assert [frame.clock_jump_count for frame in decode_ready_frames(synchronizer)] == [1]


def test_clock_offset_changes_pose_but_not_stamp():
    synchronizer, camera = create_synchronizer(clock_offset_s=-37.0)
    camera.add_image(drive.build_image(37_005))
    (frame,) = decode_ready_frames(synchronizer)
    assert frame.stamp_ns == drive.START_NS + 37_005 * drive.MS
    np.testing.assert_allclose(
        frame.T_odom_cam, drive.compute_T_odom_base(5) @ drive.T_BASE_CAM, atol=1e-9
    )
    np.testing.assert_allclose(frame.T_body_cam, drive.T_BASE_CAM, atol=1e-9)


@pytest.mark.parametrize("build", [drive.build_odometry, drive.build_pose_stamped])
def test_pose_topic_overrides_tf(build):
    synchronizer, camera = create_synchronizer(poses_ms=[], pose_topic="/pose")
    for ms in (0, 20):
        synchronizer.poses.add_tf(drive.build_tf(ms, T=np.eye(4)))
        synchronizer.poses.add_pose(build(ms))
    camera.add_image(drive.build_image(5))
    assert_frames_match_drive(decode_ready_frames(synchronizer), [5])
    assert synchronizer.poses.newest_ns == START_NS + 20 * MS


def test_pose_stamped_waits_for_static_transforms():
    synchronizer = FrameSynchronizer(InputConfig(pose_topic="/pose"))
    camera = synchronizer.add_camera("/image")
    camera.add_info(drive.build_camera_info())
    camera.add_image(drive.build_image(5))
    for ms in range(0, 2000, 100):
        synchronizer.poses.add_pose(drive.build_pose_stamped(ms, "world"))
        assert synchronizer.take_ready_frames() == []
    synchronizer.poses.add_pose(drive.build_pose_stamped(2000, "world"))
    np.testing.assert_allclose(
        synchronizer.take_ready_frames()[0].T_odom_cam, compute_T_odom_base(5), atol=1e-9
    )
    assert synchronizer.poses.world_frame == "world" and "'cam'" in synchronizer.log.lines()[0]


@pytest.mark.parametrize("world_frame", ["robot1/odom", "map", "world"])
def test_common_world_frames_are_detected(world_frame):
    synchronizer, camera = create_synchronizer(poses_ms=[])
    for ms in (0, 20):
        synchronizer.poses.add_tf(drive.build_tf(ms, world_frame))
    camera.add_image(drive.build_image(5))
    assert_frames_match_drive(decode_ready_frames(synchronizer), [5])
    assert synchronizer.poses.world_frame == world_frame


@pytest.mark.parametrize("axes", ["optical", "body"])
def test_body_frame_is_reported_unless_camera_axes_is_body(axes):
    synchronizer, camera = create_synchronizer(camera_axes=axes)
    synchronizer.poses.add_tf(
        drive.build_tf(0, "base_link", "cam", T_BASE_CAM @ invert_transform(T_BODY_OPTICAL)), True
    )
    camera.add_image(drive.build_image(5))
    frames = decode_ready_frames(synchronizer)
    expected_codes = [FaultCode.INPUT_ASSUMED] if axes == "optical" else []
    assert [fault.code for fault in synchronizer.log.lines()] == expected_codes
    if axes == "body":
        assert_frames_match_drive(frames, [5])


def test_calibration_file_overrides_all_zero_camera_info(tmp_path):
    write_calibration(tmp_path / "c.yaml", drive.CAMERA)
    for calibration, times_ms in (("", []), (str(tmp_path / "c.yaml"), [5])):
        synchronizer, camera = create_synchronizer(calibration=calibration)
        camera.add_info(replace(drive.build_camera_info(), k=np.zeros(9), p=np.zeros(12)))
        camera.add_image(drive.build_image(5))
        assert_frames_match_drive(decode_ready_frames(synchronizer, wait_s=0), times_ms)
        assert calibration or camera.drop_reason.code == FaultCode.CALIBRATION_ERROR


def test_calibration_of_other_size_is_scaled_or_rejected():
    for size, ms in (((64, 48), 5), ((64, 36), 105)):
        synchronizer = FrameSynchronizer(InputConfig(odom_frame="cam"))
        camera = synchronizer.add_camera("/image")
        camera.add_info(
            drive.build_camera_info(
                calibration=Calibration.from_pinhole(drive.CAMERA.with_size(*size))
            )
        )
        camera.add_image(drive.build_image(ms))
        if size == (64, 48):
            assert decode_ready_frames(synchronizer)[0].calibration.camera == drive.CAMERA
            assert "32x24, but its calibration is for 64x48" in synchronizer.log.lines()[-1]
        else:
            with pytest.raises(InputError, match="32x24, but its calibration is for 64x36"):
                decode_ready_frames(synchronizer)


def test_image_keeps_its_calibration_during_resolution_change():
    synchronizer, camera = create_synchronizer()
    camera.add_image(drive.build_image(5))
    camera.add_info(
        drive.build_camera_info(
            calibration=Calibration.from_pinhole(drive.CAMERA.with_size(64, 36))
        )
    )
    assert_frames_match_drive(decode_ready_frames(synchronizer), [5])


def test_depth_waits_for_its_color_and_confidence():
    synchronizer, camera = create_synchronizer(depth=True)
    camera.expected_streams = {"color", "confidence"}
    camera.add_color(drive.build_image(88))
    camera.add_image(drive.build_float_image(105, 2.0))
    camera.add_confidence(drive.build_float_image(105, 0.5))
    assert synchronizer.take_ready_frames() == []
    camera.add_color(drive.build_image(104))
    (frame,) = decode_ready_frames(synchronizer)
    assert (frame.depth_m == 2).all() and (frame.confidence == 0.5).all()
    np.testing.assert_array_equal(frame.rgb, drive.generate_pixels(104))


def test_depth_requires_confidence_but_not_color():
    synchronizer, camera = create_synchronizer(depth=True)
    camera.expected_streams = {"color", "confidence"}
    for ms in (5, 105, 205):
        camera.add_image(drive.build_float_image(ms, 2.0))
    for ms in (105, 205):
        camera.add_confidence(drive.build_float_image(ms, 0.5))
    camera.add_color(drive.build_image(105, frame="unaligned"))
    frames = decode_ready_frames(synchronizer, wait_s=0)
    assert [(f.stamp_ns - START_NS, f.rgb) for f in frames] == [(105 * MS, None), (205 * MS, None)]
    assert synchronizer.log.dropped["no confidence"].count == 1
    codes = [fault.code for fault in synchronizer.log.lines()]
    assert codes == [FaultCode.FRAMES_DROPPED, FaultCode.INPUT_INVALID]
    assert "'unaligned'" in synchronizer.log.notices["colour"].message


def test_too_close_pixels_reach_the_frame():
    synchronizer, camera = create_synchronizer(depth=True)
    depth_m = np.full((24, 32), 2.0, np.float32)
    depth_m[3, 4], depth_m[5, 6] = -np.inf, np.inf
    camera.add_image(BAG_BUILDER.build_image(drive.build_header(5), depth_m))
    (frame,) = decode_ready_frames(synchronizer)
    assert np.argwhere(frame.too_close).tolist() == [[3, 4]]
    assert np.argwhere(frame.depth_m == 0).tolist() == [[3, 4], [5, 6]]


def test_cameras_share_poses_and_do_not_block_each_other():
    synchronizer, front = create_synchronizer()
    back, uncalibrated = synchronizer.add_camera("/back"), synchronizer.add_camera("/side")
    synchronizer.poses.add_tf(drive.build_mounting_tf("back"), static=True)
    back.add_info(drive.build_camera_info(frame="back"))
    uncalibrated.add_image(drive.build_image(1))
    front.add_image(drive.build_image(105))
    back.add_image(drive.build_image(5, "back"))
    frames = decode_ready_frames(synchronizer)
    assert [frame.frame_id for frame in frames] == ["back", "cam"]
    assert_frames_match_drive(frames, [5, 105])
    assert synchronizer.take_ready_frames(wait_s=0) == []
    assert uncalibrated.drop_reason.code == FaultCode.TOPIC_SILENT


@pytest.mark.parametrize(
    ("settings", "floor_z_m"),
    [
        ({}, -0.1),
        ({"camera_axes": "body"}, -0.1),
        ({"floor_frame": ""}, None),
        ({"camera_height_m": 0.5}, -0.2),
    ],
)
def test_floor_height_is_from_base_footprint_or_camera_height(settings, floor_z_m):
    synchronizer, camera = create_synchronizer(**settings)
    T_base_footprint = make_transform(np.eye(3), [0, 0, -0.1])
    synchronizer.poses.add_tf(
        drive.build_tf(0, "base_link", "base_footprint", T_base_footprint)
    )  # with an old stamp
    camera.add_image(drive.build_image(5))
    assert decode_ready_frames(synchronizer)[0].floor_z_m == pytest.approx(floor_z_m)
