"""TF as fleets publish it: namespaced topics, prefixed frames and static links that change."""

from dataclasses import replace

import numpy as np
import pytest

from reflect_depth_ros import InputError
from reflect_depth_ros.config import InputConfig
from reflect_depth_ros.faults import FaultCode
from reflect_depth_ros.geometry.transforms import make_transform
from reflect_depth_ros.ingest.frame_synchronizer import FrameSynchronizer
from reflect_depth_ros.messages.builder import BAG_BUILDER
from reflect_depth_ros.recordings import open_recording

from helpers import drive
from helpers.drive import (
    IMAGE_TIMES_MS,
    MS,
    START_NS,
    T_BASE_CAM,
    assert_frames_match_drive,
    compute_T_odom_base,
    serialize_message,
)

POSE_TIMES_MS = range(0, 1001, 20)


def make_translation(x_m=0.0, y_m=0.0, z_m=0.0):
    return make_transform(np.eye(3), [x_m, y_m, z_m])


def make_camera(namespace, frame="cam"):
    return drive.build_camera_messages(f"{namespace}/camera", frame)[1:]


def make_robot(namespace="", prefix="", offset_m=0.0):
    """Return a robot's TF. `offset_m` displaces its odometry, camera mount, floor and map."""
    T_offset, base = make_translation(offset_m, 0, offset_m), f"{prefix}base_link"
    static = [
        drive.build_tf(0, base, f"{prefix}cam", T_offset @ T_BASE_CAM),
        drive.build_tf(0, base, f"{prefix}base_footprint", T_offset @ make_translation(z_m=-0.1)),
    ]
    poses = [
        serialize_message(
            f"{namespace}/tf",
            ms,
            drive.build_tf(ms, f"{prefix}odom", base, T_offset @ compute_T_odom_base(ms)),
        )
        for ms in POSE_TIMES_MS
    ]
    return [*(serialize_message(f"{namespace}/tf_static", 0, link) for link in static), *poses]


def make_localization(topic, parent, child, x_m):
    return [serialize_message(topic, 0, drive.build_tf(0, parent, child, make_translation(x_m)))]


def make_odometry(topic, offset_m=0.0):
    messages = [drive.build_odometry(ms) for ms in POSE_TIMES_MS]
    for message in messages:
        message.pose.pose.position.x += offset_m
    return [
        serialize_message(topic, ms, message)
        for ms, message in zip(POSE_TIMES_MS, messages, strict=True)
    ]


def read_live(messages, **settings):
    """Deliver messages in order, as a node does. Return the frames and the synchroniser."""
    synchronizer, frames = FrameSynchronizer(InputConfig(**settings)), []
    image_topic = next(message.topic for message in messages if message.topic.endswith("image_raw"))
    camera = synchronizer.add_camera(image_topic)
    for message in drive.merge_streams(messages):
        if message.topic == image_topic:
            camera.add_image(message.deserialize_message())
        elif message.topic.endswith("camera_info"):
            camera.add_info(message.deserialize_message())
        else:
            synchronizer.poses.add_tf(
                message.deserialize_message(), static=message.topic.endswith("static")
            )
        frames += [
            encoded_frame.decode_frame() for encoded_frame in synchronizer.take_ready_frames()
        ]
    synchronizer.take_ready_frames(wait_s=0)
    return frames, synchronizer


@pytest.mark.parametrize(
    ("namespace", "other_namespace"),
    [("/robot2", "/robot1"), ("/robot1", "/robot10"), ("/a/b", "/a"), ("/a", ""), ("", "/a")],
)
def test_cameras_namespace_selects_tf(create_bag, namespace, other_namespace):
    other_messages = make_robot(other_namespace, offset_m=2.0)
    other_messages += make_localization(f"{other_namespace}/tf", "map", "odom", 5.0)
    recording = open_recording(
        create_bag(other_messages, make_robot(namespace), make_camera(namespace))
    )
    frames = list(recording.frames())
    assert_frames_match_drive(frames)
    assert all(
        frame.T_map_odom is None and frame.floor_z_m == pytest.approx(-0.1) for frame in frames
    )
    tf_topics = {message.topic for message in recording.iter_messages() if "/tf" in message.topic}
    assert tf_topics == {f"{namespace}/tf", f"{namespace}/tf_static"}


def test_global_tf_without_conflicts_is_merged(create_bag):
    robot = [message for message in make_robot("/robot1") if message.topic.endswith("/tf")]
    global_tf = [
        serialize_message("/tf_static", 0, drive.build_mounting_tf()),
        *make_localization("/tf", "map", "odom", 5.0),
    ]
    frames = list(open_recording(create_bag(robot, global_tf, make_camera("/robot1"))).frames())
    assert_frames_match_drive(frames)
    assert frames[-1].T_map_odom[0, 3] == 5.0


@pytest.mark.parametrize("namespace", ["", "/robot3"])
def test_camera_outside_every_tf_namespace_needs_tf_topic(create_bag, namespace):
    path = create_bag(
        make_robot("/robot1", offset_m=2.0), make_robot("/robot2"), make_camera(namespace)
    )
    with pytest.raises(InputError, match=r"--input\.tf-topic /robot1/tf or /robot2/tf"):
        open_recording(path)
    with pytest.raises(InputError, match=r"/robot9/tf.*/robot1/tf or /robot2/tf"):
        open_recording(path, InputConfig(tf_topic="/robot9/tf"))
    assert_frames_match_drive(open_recording(path, InputConfig(tf_topic="robot2/tf")).frames())


def test_conflicting_topics_of_equal_rank_need_tf_topic(create_bag):
    other_messages = [
        message._replace(topic="/tf_a")
        for message in make_robot(offset_m=2.0)
        if message.topic == "/tf"
    ]
    path = create_bag(
        other_messages, drive.build_pose_messages("/tf_b"), drive.build_camera_messages()
    )
    with pytest.raises(InputError, match=r"--input\.tf-topic /tf_a or /tf_b"):
        open_recording(path)
    assert_frames_match_drive(open_recording(path, InputConfig(tf_topic="/tf_b")).frames())


def test_tf_topic_overrides_tf_and_keeps_the_static_transforms(create_bag):
    other_messages = [message for message in make_robot(offset_m=2.0) if message.topic == "/tf"]
    path = create_bag(
        other_messages, drive.build_pose_messages("/mocap/tf"), drive.build_camera_messages()
    )
    assert_frames_match_drive(open_recording(path, InputConfig(tf_topic="/mocap/tf")).frames())


def test_cameras_of_two_robots_with_equal_frames_are_rejected(create_bag):
    path = create_bag(
        *(build(name) for name in ("/a", "/b") for build in (make_robot, make_camera))
    )
    with pytest.raises(InputError, match="/a/camera/image_raw and /b/camera/image_raw"):
        open_recording(path, image_topics=["/a/camera/image_raw", "/b/camera/image_raw"])


def test_another_robots_odometry_is_never_selected(create_bag):
    streams = drive.build_camera_messages("/robot2/camera"), make_odometry("/robot1/odom", 2.0)
    with pytest.raises(InputError, match=r"--input\.pose-topic /robot1/odom"):
        open_recording(create_bag(*streams))
    path = create_bag(*streams, make_odometry("/robot2/odom"), name="both")
    assert_frames_match_drive(open_recording(path).frames())


def test_pose_topic_does_not_ignore_a_mounting_in_another_namespace(create_bag):
    mount = [serialize_message("/robot1/tf_static", 0, drive.build_mounting_tf())]
    path = create_bag(
        mount, make_camera(""), drive.build_pose_messages("/pose", drive.build_pose_stamped)
    )
    with pytest.raises(InputError, match=r"--input\.tf-topic /robot1/tf"):
        open_recording(path)
    assert_frames_match_drive(open_recording(path, InputConfig(tf_topic="/robot1/tf")).frames())


def test_depth_takes_color_from_its_own_robot(create_bag):
    other_color = [
        serialize_message(
            "/a/camera/image_raw", 5, replace(drive.build_image(6), header=drive.build_header(5))
        )
    ]
    own_color = [serialize_message("/b/camera/image_raw", 5, drive.build_image(5))]
    depth = [
        serialize_message("/b/aligned/image", 5, drive.build_float_image(5, 2.0)),
        serialize_message("/b/info", 5, drive.build_camera_info(5)),
    ]
    path = create_bag(make_robot(), other_color, own_color, depth)
    assert_frames_match_drive(open_recording(path, depth_topics=["depth"]).frames(), [5])


@pytest.mark.parametrize("prefix", ["robot2/", "/robot2/", "site/robot2/", "robot2_"])
@pytest.mark.parametrize("has_own_map", [False, True])
def test_prefixed_frames_resolve_beside_other_robots(create_bag, prefix, has_own_map):
    own_map = f"{prefix}map" if has_own_map else "map"
    messages = make_robot(prefix=prefix) + make_camera("", f"{prefix}cam")
    messages += make_localization("/tf", own_map, f"{prefix}odom", 5.0)
    for other_prefix in ("", "robot1/"):
        other_messages = make_localization("/tf", "map", f"{other_prefix}odom", 9.0)
        messages = other_messages + make_robot(prefix=other_prefix, offset_m=2.0) + messages
    recording = open_recording(create_bag(messages))
    live_frames, synchronizer = read_live(messages)
    for frames in (list(recording.frames()), live_frames):
        assert_frames_match_drive(frames)
        assert (frames[-1].floor_z_m, frames[-1].T_map_odom[0, 3]) == pytest.approx((-0.1, 5.0))
    assert recording.world_frame == synchronizer.poses.world_frame == f"{prefix}odom".lstrip("/")
    assert recording.config.map_frame == synchronizer.poses.map_frame == own_map.lstrip("/")


def test_another_robots_footprint_is_not_the_floor():
    robot = make_robot(prefix="robot2/")
    del robot[1]  # its base_footprint
    links = [
        message
        for odom in ("odom", "robot2/odom")
        for message in make_localization("/tf", "map", odom, 0)
    ]
    frames, _ = read_live(robot + make_robot(offset_m=2.0) + links + make_camera("", "robot2/cam"))
    assert_frames_match_drive(frames)
    assert {frame.floor_z_m for frame in frames} == {None}


def test_unprefixed_frame_id_takes_the_prefix_of_its_namespace(create_bag):
    messages = make_robot(prefix="robot1/", offset_m=2.0) + make_robot(prefix="robot2/")
    messages += make_camera("/robot2")
    for frames in (list(open_recording(create_bag(messages)).frames()), read_live(messages)[0]):
        assert_frames_match_drive(frames)
        assert frames[0].frame_id == "robot2/cam"


def test_frame_settings_may_have_leading_slashes():
    settings = {"odom_frame": "/odom", "camera_frame": "/cam", "floor_frame": "/base_footprint"}
    frames, _ = read_live(make_robot() + make_camera("", "wrong"), **settings)
    assert_frames_match_drive(frames)
    assert frames[0].floor_z_m == pytest.approx(-0.1)


@pytest.mark.parametrize("other_times_ms", [POSE_TIMES_MS, range(-395, 1000, 130)])
def test_two_robots_with_equal_frames_on_one_topic_give_no_pose(other_times_ms):
    T_offset = make_translation(2.0)
    other_messages = [
        serialize_message("/tf", ms, drive.build_tf(ms, T=T_offset @ compute_T_odom_base(ms)))
        for ms in other_times_ms
    ]
    own_messages = [
        serialize_message("/tf", ms, drive.build_tf(ms))
        for ms in range(other_times_ms[0] // 20 * 20, 1001, 20)
    ]
    frames, synchronizer = read_live(other_messages + own_messages + drive.build_camera_messages())
    assert frames == []
    assert [fault.code for fault in synchronizer.log.lines()] == [FaultCode.TRANSFORM_MISSING]


def test_single_outlier_is_not_a_second_publisher():
    outlier = serialize_message("/tf", 450, drive.build_tf(450, T=make_translation(9.0)))
    assert_frames_match_drive(read_live([*make_robot(), outlier, *make_camera("")])[0])


def test_camera_frame_with_a_parent_on_each_robot_gives_no_pose(create_bag):
    mounts = [
        serialize_message(
            "/tf_static", ms, drive.build_tf(0, f"{prefix}base_link", "cam", T_BASE_CAM)
        )
        for ms, prefix in ((0, "robot1/"), (500, "robot2/"))
    ]
    robots = make_robot(prefix="robot1/", offset_m=2.0) + make_robot(prefix="robot2/")
    recording = open_recording(create_bag(robots, mounts, make_camera("/robot2")))
    with pytest.raises(InputError, match="'robot1/base_link' and 'robot2/base_link'"):
        next(recording.frames())


@pytest.mark.parametrize("seed", range(4))
def test_each_image_uses_the_static_transform_of_its_time(create_bag, seed):
    rng = np.random.default_rng(seed)
    change_times_ms = sorted(
        (rng.choice(9, 3, replace=False) * 100 + rng.integers(20, 80, 3)).tolist()
    )
    mounts = [T_BASE_CAM, *(make_translation(*rng.normal(size=3)) @ T_BASE_CAM for _ in range(3))]
    messages = make_robot() + make_camera("")
    for ms, T_base_cam in zip(change_times_ms, mounts[1:], strict=True):
        message = drive.build_tf(ms, "base_link", "cam", T_base_cam)
        if seed % 2:  # static transforms are often unstamped
            message.transforms[0].header = BAG_BUILDER.build_header(0, "base_link")
        messages.append(serialize_message("/tf_static", ms + 16, message))
    applied_ms = np.add(change_times_ms, 16)
    recording = open_recording(create_bag(messages))
    replayed = open_recording(create_bag(recording.iter_messages(), name="replayed"))
    for frames in (recording.frames(), replayed.frames(), read_live(messages)[0]):
        for frame, ms in zip(frames, IMAGE_TIMES_MS, strict=True):
            expected = mounts[np.searchsorted(applied_ms, ms)]
            np.testing.assert_allclose(frame.T_body_cam, expected, atol=1e-9)
            np.testing.assert_allclose(
                frame.T_odom_cam, compute_T_odom_base(ms) @ expected, atol=1e-9
            )
    assert [fault.code for fault in recording.log.lines()] == [FaultCode.INPUT_ASSUMED]


def test_delayed_image_keeps_the_static_transform_of_its_stamp(create_bag):
    delayed = [message._replace(log_ns=message.log_ns + 2000 * MS) for message in make_camera("")]
    change = serialize_message(
        "/tf_static", 950, drive.build_tf(950, "base_link", "cam", np.eye(4))
    )
    messages = [*make_robot(), change, *delayed]
    assert_frames_match_drive(open_recording(create_bag(messages)).frames())
    assert_frames_match_drive(read_live(messages)[0])


def test_static_transform_recorded_late_applies_from_the_start(create_bag):
    late = [
        message._replace(log_ns=START_NS + 60_000 * MS)
        if message.topic == "/tf_static"
        else message
        for message in make_robot()
    ]
    assert_frames_match_drive(open_recording(create_bag(late, make_camera(""))).frames())
