import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
import zstandard
from mcap.writer import CompressionType
from mcap.writer import Writer as McapWriter
from rosbags import rosbag1
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from reflect_depth_ros import InputError
from reflect_depth_ros.config import InputConfig
from reflect_depth_ros.faults import FaultCode
from reflect_depth_ros.geometry.transforms import make_transform
from reflect_depth_ros.image_io.files import encode_jpeg
from reflect_depth_ros.messages.builder import BAG_BUILDER
from reflect_depth_ros.messages.types import (
    POSE_WITH_COVARIANCE,
    TF,
    TIME_REFERENCE,
    load_typestore,
)
from reflect_depth_ros.recordings import open_recording

from helpers import drive
from helpers.drive import (
    IMAGE_TIMES_MS,
    MS,
    assert_frames_match_drive,
    merge_streams,
    serialize_message,
)

STORAGES = ["sqlite3", "mcap"]


def find_data_file(directory):
    return next(path for path in directory.iterdir() if path.suffix != ".yaml")


def write_mcap(path, messages, **options):
    with path.open("wb") as file:
        writer, channels = McapWriter(file, **options), {}
        writer.start()
        for topic, msgtype, log_ns, data in messages:
            if topic not in channels:
                schema = writer.register_schema(msgtype, "ros2msg", b"")
                channels[topic] = writer.register_channel(topic, "cdr", schema)
            writer.add_message(channels[topic], log_ns, data, log_ns)
        writer.finish()


@pytest.mark.parametrize("storage", STORAGES)
def test_bag_opens_by_directory_metadata_or_file(create_bag, storage):
    directory = create_bag(drive.build_drive_messages(), storage=storage)
    directory = directory.rename(directory.with_name("odd name #1?"))
    for path in (directory, directory / "metadata.yaml", find_data_file(directory)):
        assert_frames_match_drive(open_recording(path).frames())


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("zstd", [None, "file", "message"])
def test_split_and_compressed_bag_is_read_without_metadata(create_bag, tmp_path, storage, zstd):
    messages, directory = drive.build_drive_messages(), tmp_path / "run"
    directory.mkdir()
    if zstd == "message":
        messages = [message._replace(data=zstandard.compress(message.data)) for message in messages]
    for number in range(11):  # more than ten, as _10 sorts before _2
        file = find_data_file(
            create_bag(messages[7 * number :][:7], storage=storage, name=f"run_{number}")
        )
        if zstd == "file":
            (directory / f"{file.name}.zstd").write_bytes(zstandard.compress(file.read_bytes()))
        else:
            shutil.move(file, directory)
    original_files = sorted(directory.iterdir())
    assert_frames_match_drive(open_recording(directory).frames())
    # A later file alone still has the static transforms of the first.
    assert_frames_match_drive(open_recording(next(directory.glob("run_4.*"))).frames(), [405])
    assert sorted(directory.iterdir()) == original_files


@pytest.mark.parametrize("compression", list(CompressionType))
@pytest.mark.parametrize("tail", [b"", bytes(4096)], ids=["cut", "zeros"])
def test_truncated_mcap_yields_complete_frames(tmp_path, compression, tail):
    path, messages = tmp_path / "cut.mcap", drive.build_drive_messages()
    write_mcap(path, messages, compression=compression, chunk_size=8000)
    data = path.read_bytes()
    truncated_size = data.index(
        drive.generate_pixels(805).tobytes()[100:120]
    )  # random pixels do not compress
    path.write_bytes(data[:truncated_size] + tail)
    recording = open_recording(path)
    frames = list(recording.frames())
    # A truncated compressed block is lost entirely.
    assert len(frames) == 8 if compression == CompressionType.NONE else 5 <= len(frames) <= 8
    assert_frames_match_drive(frames, IMAGE_TIMES_MS[: len(frames)])
    assert recording.log.lines()[-1].code == FaultCode.INPUT_INVALID


def test_mcap_without_chunks_is_read(tmp_path):
    write_mcap(tmp_path / "fast.mcap", drive.build_drive_messages(), use_chunking=False)
    assert_frames_match_drive(open_recording(tmp_path / "fast.mcap").frames())


def test_truncated_sqlite_file_yields_complete_frames(create_bag):
    file = find_data_file(create_bag(drive.build_drive_messages()))
    data = file.read_bytes()
    file.write_bytes(data[: data.index(drive.generate_pixels(805).tobytes()[:20])])
    recording = open_recording(file)
    frames = list(recording.frames())
    assert len(frames) >= 6 and recording.log.lines()[-1].code == FaultCode.INPUT_INVALID
    assert_frames_match_drive(frames, IMAGE_TIMES_MS[: len(frames)])


def test_write_ahead_log_of_killed_recorder_is_read(create_bag, tmp_path):
    file = find_data_file(create_bag(drive.build_drive_messages()))
    with closing(sqlite3.connect(file, isolation_level=None)) as database:
        rows = database.execute("SELECT * FROM messages").fetchall()
        database.execute("DELETE FROM messages")
        database.execute("PRAGMA journal_mode = WAL")
        database.executemany("INSERT INTO messages VALUES (?, ?, ?, ?)", rows)
        shutil.copytree(file.parent, tmp_path / "killed")
    assert_frames_match_drive(open_recording(tmp_path / "killed").frames())


def test_ros1_bag_is_read_unless_truncated(tmp_path):
    types = get_typestore(Stores.ROS1_NOETIC)
    types.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", TF))
    slash_prefixed_poses = drive.build_pose_messages(
        build=lambda ms: drive.build_tf(ms, "/odom", "/base_link")
    )
    with rosbag1.Writer(tmp_path / "old.bag") as writer:
        connections = {}
        for topic, msgtype, log_ns, data in merge_streams(
            drive.build_camera_messages(), slash_prefixed_poses
        ):
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, msgtype, typestore=types)
            writer.write(connections[topic], log_ns, load_typestore().cdr_to_ros1(data, msgtype))
    assert_frames_match_drive(open_recording(tmp_path / "old.bag").frames())
    (tmp_path / "old.bag").write_bytes((tmp_path / "old.bag").read_bytes()[:20_000])
    with pytest.raises(InputError, match="rosbag reindex"):
        open_recording(tmp_path / "old.bag")


@pytest.mark.parametrize("storage", STORAGES)
def test_corrupted_bag_is_read_or_rejected(create_bag, storage):
    file, rng, rejected_count = (
        find_data_file(create_bag(drive.build_drive_messages(), storage=storage)),
        np.random.default_rng(0),
        0,
    )
    original_data = np.frombuffer(file.read_bytes(), np.uint8)
    for _ in range(150):
        data = original_data.copy()
        data[rng.integers(len(data), size=20)] = rng.integers(256, size=20)
        file.write_bytes(data[: rng.integers(2 * len(data))].tobytes())
        try:
            assert 0 < len(list(open_recording(file).frames())) <= 10
        except InputError:
            rejected_count += 1
    assert 0 < rejected_count < 150


@pytest.mark.parametrize("delay_ms", [-60_000, 3000, None])
def test_images_and_poses_pair_by_stamp_regardless_of_log_time(tmp_path, delay_ms):
    poses = [
        m._replace(log_ns=m.log_ns + (delay_ms or 0) * MS) for m in drive.build_pose_messages()
    ]
    messages = drive.build_camera_messages() + poses
    if delay_ms is None:
        messages = [message._replace(log_ns=0) for message in messages]
    write_mcap(tmp_path / "a.mcap", messages)
    assert_frames_match_drive(open_recording(tmp_path / "a.mcap").frames())


def test_frame_does_not_use_later_localization(create_bag):
    corrections = [
        serialize_message(
            "/tf",
            ms,
            drive.build_tf(ms + 1000, "map", "odom", make_transform(np.eye(3), [ms, 0, 0])),
        )
        for ms in (250, 650)
    ]
    frames = open_recording(create_bag(drive.build_drive_messages(), corrections)).frames()
    translations_m = [
        None if frame.T_map_odom is None else frame.T_map_odom[0, 3] for frame in frames
    ]
    assert translations_m == [None] * 3 + [250] * 4 + [650] * 3


@pytest.mark.parametrize(
    "build",
    [drive.build_odometry, drive.build_pose_stamped, lambda ms: drive.build_tf(ms, "vicon")],
)
def test_single_pose_source_is_selected(create_bag, build):
    goal = [serialize_message("/goal_pose", 0, drive.build_pose_stamped(0))]
    directory = create_bag(
        drive.build_camera_messages(), drive.build_pose_messages("/source", build), goal
    )
    assert_frames_match_drive(open_recording(directory).frames())


def test_several_pose_topics_are_listed(create_bag):
    poses = [
        drive.build_pose_messages(topic, drive.build_odometry) for topic in ("/wheels", "/ekf")
    ]
    directory = create_bag(drive.build_camera_messages(), *poses)
    with pytest.raises(InputError, match="pose-topic /ekf or /wheels"):
        open_recording(directory)
    assert_frames_match_drive(open_recording(directory, InputConfig(pose_topic="ekf")).frames())


def test_several_cameras_are_listed_and_can_be_used_together(create_bag):
    directory = create_bag(
        drive.build_drive_messages(), drive.build_camera_messages("/back", "back")
    )
    topics = ["/back/image_raw", "/camera/image_raw"]
    with pytest.raises(InputError, match=f"--image-topic {' or '.join(topics)}"):
        open_recording(directory)
    with pytest.raises(InputError, match=r"messages on /front.*/back/image_raw"):
        open_recording(directory, image_topics=["/front"])
    frames = list(open_recording(directory, image_topics=topics).frames())
    for frame_id in ("cam", "back"):
        assert_frames_match_drive(frame for frame in frames if frame.frame_id == frame_id)


def test_sensor_depth_is_read_on_request_with_aligned_color(create_bag):
    depth = [
        serialize_message("/aligned/image_raw", ms, drive.build_float_image(ms, 2.5))
        for ms in IMAGE_TIMES_MS[::3]
    ]
    preview = [
        serialize_message("/camera/image_small", 5, drive.build_image(5)),
        serialize_message("/debug", 5, drive.build_image(5)),
    ]
    directory = create_bag(drive.build_drive_messages(), depth, preview)
    assert all(frame.depth_m is None for frame in open_recording(directory).frames())
    assert_frames_match_drive(open_recording(directory).frames())
    frames = list(open_recording(directory, depth_topics=["depth"]).frames())
    assert_frames_match_drive(frames, IMAGE_TIMES_MS[::3])
    assert all((frame.depth_m == 2.5).all() for frame in frames)


def test_depth_origin_topic_sets_measured_ns(create_bag):
    times_ms, messages = IMAGE_TIMES_MS[:4], []
    depths = [drive.build_float_image(ms, 2.5) for ms in times_ms]
    for ms, depth, source in zip(times_ms, depths, depths[:1] * 3 + depths[3:], strict=True):
        origin = BAG_BUILDER.create_message(
            TIME_REFERENCE, header=depth.header, time_ref=source.header.stamp, source=""
        )
        messages += [
            serialize_message("/depth/image", ms, depth),
            serialize_message("/depth/origin", ms + 1, origin),
        ]
    frames = list(
        open_recording(
            create_bag(drive.build_drive_messages(), messages), depth_topics=["depth"]
        ).frames()
    )
    assert [frame.measured_ns for frame in frames] == [frames[i].stamp_ns for i in (0, 0, 0, 3)]


def test_unaligned_color_is_ignored_with_notice(create_bag):
    depth = [
        serialize_message("/ir/depth", 5, drive.build_float_image(5, 2.5, "ir")),
        serialize_message("/tf_static", 0, drive.build_mounting_tf("ir")),
    ]
    directory = create_bag(
        drive.build_drive_messages(),
        depth,
        [serialize_message("/ir/camera_info", 5, drive.build_camera_info(5, "ir"))],
    )
    recording = open_recording(directory, depth_topics=["depth"])
    assert [frame.rgb for frame in recording.frames()] == [None]
    assert [fault.code for fault in recording.log.lines()] == [FaultCode.INPUT_ASSUMED]


def make_compressed(topic, format_, data):
    images = [
        BAG_BUILDER.build_compressed_image(drive.build_header(ms), data, format_)
        for ms in IMAGE_TIMES_MS
    ]
    return [
        serialize_message(topic, ms, image)
        for ms, image in zip(IMAGE_TIMES_MS, images, strict=True)
    ]


def test_decodable_topic_is_preferred_and_video_codec_is_named(create_bag):
    other_messages = [
        message for message in drive.build_drive_messages() if message.topic != "/camera/image_raw"
    ]
    video = make_compressed("/camera/av1", "av1", b"\x12\0")
    jpeg = make_compressed(
        "/camera/image/compressed", "jpeg", encode_jpeg(drive.generate_pixels(0))
    )
    path = create_bag(other_messages, video, jpeg[::2])
    recording = open_recording(path)
    assert len(list(recording.frames())) == 5 and recording.log.lines() == []
    for bag_path, topics in (
        (path, ["camera/av1"]),
        (create_bag(other_messages, video, name="video"), []),
    ):
        with pytest.raises(InputError, match="/camera/av1 is encoded as av1"):
            open_recording(bag_path, image_topics=topics)


def test_video_message_type_is_named(tmp_path):
    packet = drive.build_drive_messages()[0]._replace(
        topic="/camera/theora", msgtype="theora_image_transport/msg/Packet"
    )
    write_mcap(tmp_path / "a.mcap", [packet, *drive.build_pose_messages()])
    with pytest.raises(InputError, match="/camera/theora is encoded as Theora video"):
        open_recording(tmp_path / "a.mcap")


def test_color_topic_is_preferred_to_grayscale_bayer_topic(create_bag):
    other_messages = [
        message for message in drive.build_drive_messages() if message.topic != "/camera/image_raw"
    ]
    data = encode_jpeg(drive.generate_pixels(0))
    gray = make_compressed("/camera/a/compressed", "bayer_rggb8; jpeg compressed mono8", data)
    color = make_compressed("/camera/b/compressed", "bgr8; jpeg compressed bgr8", data)
    path = create_bag(other_messages, gray, color)
    assert open_recording(path).topics["image"] == "/camera/b/compressed"
    recording = open_recording(path, image_topics=["/camera/a/compressed"])
    next(recording.frames())
    assert [fault.code for fault in recording.log.lines()] == [FaultCode.INPUT_ASSUMED]


def test_bit_depth_persists_between_frames(create_bag):
    other_messages = [
        message for message in drive.build_drive_messages() if message.topic != "/camera/image_raw"
    ]
    images = [
        serialize_message(
            "/camera/image",
            ms,
            BAG_BUILDER.build_image(drive.build_header(ms), np.full((24, 32), value), "mono16"),
        )
        for ms, value in ((5, np.uint16(4095)), (105, np.uint16(160)))
    ]
    assert [
        frame.rgb.max() for frame in open_recording(create_bag(other_messages, images)).frames()
    ] == [
        255,
        10,
    ]


def test_missing_static_transform_is_named(create_bag):
    directory = create_bag(
        [message for message in drive.build_drive_messages() if message.topic != "/tf_static"]
    )
    with pytest.raises(InputError, match="from it up to 'cam', and never to 'odom'"):
        open_recording(directory)


def test_looped_bag_yields_both_timelines(create_bag):
    poses = [serialize_message("/tf", ms, drive.build_tf(ms)) for ms in range(0, 3001, 20)]
    first_lap = [
        *drive.build_camera_messages(),
        *poses,
        serialize_message("/camera/image_raw", 2905, drive.build_image(2905)),
    ]
    second_lap = [message._replace(log_ns=message.log_ns + 3100 * MS) for message in first_lap]
    frames = list(open_recording(create_bag(first_lap, second_lap)).frames())
    assert [frame.clock_jump_count for frame in frames] == [0] * 11 + [1] * 10
    assert_frames_match_drive(frames, [*IMAGE_TIMES_MS, 2905, *IMAGE_TIMES_MS[1:], 2905])


def test_messages_start_with_static_transforms_and_round_trip(create_bag):
    messages = list(open_recording(create_bag(drive.build_drive_messages())).iter_messages())
    assert messages[0].topic == "/tf_static"
    copy = create_bag(messages, name="copy")
    assert_frames_match_drive(open_recording(copy).frames())
    assert "durability: 1" in (copy / "metadata.yaml").read_text()  # transient local
    with pytest.raises(InputError, match="already exists"):
        create_bag(messages, name="copy")
    with pytest.raises(InputError, match="Remove #"):
        create_bag(messages, name="take #2")


@pytest.mark.parametrize(
    ("name", "expected_contents", "expected_missing"),
    [
        ("aruco_images.bag", r"image/compressed \S+: 1 ", "Poses"),
        ("empty", r"/rosout \S+: 0 ", "A camera.*Poses"),
        ("example-lz4.bag", r"/tf \S+: 2688 ", "A camera"),
        ("nav2_turtlebot.mcap", r"/odom \S+: 2639 ", "A camera"),
        ("no_metadata", r"/chatter \S+: 3177 ", "A camera.*Poses"),
        ("service_events", r"_service_event \S+: 4 ", "A camera.*Poses"),
        ("split_mcap", r"AAA \S+: 804 ", "A camera.*Poses"),
        ("tiny_images", r"/image \S+: 3 ", "CameraInfo.*Poses"),
    ],
)
def test_unusable_third_party_bag_lists_contents_and_missing_inputs(
    recordings, name, expected_contents, expected_missing
):
    with pytest.raises(
        InputError, match=f"(?s)It contains:.*{expected_contents}.*It needs:.*{expected_missing}"
    ):
        open_recording(recordings / "bags" / name)


def test_real_ros1_camera_is_read_with_odom_frame(recordings):
    path = recordings / "bags" / "aruco_images.bag"
    (frame,) = open_recording(path, InputConfig(odom_frame="raspicam")).frames()
    assert frame.rgb.shape == (frame.calibration.raw.height, frame.calibration.raw.width, 3)
    assert frame.rgb.std() > 20 and not frame.calibration.is_pinhole


def test_directory_of_unrelated_bags_is_rejected(recordings):
    with pytest.raises(InputError, match=r"several bags: aruco_images.bag, example"):
        open_recording(recordings / "bags")


def test_pose_with_covariance_is_used_unless_there_is_odometry(create_bag):
    def build_pose(ms):
        odometry = drive.build_odometry(ms)
        return drive.create_message(POSE_WITH_COVARIANCE, odometry.header, odometry.pose)

    poses = drive.build_pose_messages("/amcl_pose", build_pose)
    streams = drive.build_camera_messages(), poses, [poses[0]._replace(topic="/initialpose")]
    assert_frames_match_drive(open_recording(create_bag(*streams)).frames())
    path = create_bag(*streams, drive.build_pose_messages("/odom", drive.build_odometry), name="b")
    assert open_recording(path).topics["poses"] == "/odom"
    assert_frames_match_drive(open_recording(path, InputConfig(pose_topic="amcl_pose")).frames())
