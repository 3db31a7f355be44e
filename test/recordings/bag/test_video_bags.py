"""Bags whose camera is H.264 or H.265, in each transport's message type."""

import numpy as np
import pytest
from rosbags import rosbag1
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from reflect_depth_ros.faults import FaultCode
from reflect_depth_ros.messages.types import (
    COMPRESSED_IMAGE,
    FFMPEG_PACKET,
    TF,
    VIDEO_TYPES,
    load_typestore,
)
from reflect_depth_ros.recordings import open_recording

from helpers import drive
from helpers.drive import IMAGE_TIMES_MS, MS, START_NS, serialize_message
from helpers.video import build_video_message, encode_video

TOPICS = {
    "isaac": "/camera/image_compressed",
    "ffmpeg": "/camera/image_raw/ffmpeg",
    "foxglove": "/camera/image_raw/foxglove",
}
IMAGES = [np.full((24, 32, 3), (20 * index + 30, 90, 160), np.uint8) for index in range(10)]


def build_video_messages(transport, codec="h264", topic=None, frame="cam"):
    """Return the packets of `IMAGES`, with B frames and two keyframes."""
    packets = encode_video(IMAGES, codec, "keyint=5:bframes=2:b-adapt=0")
    return [
        serialize_message(
            topic or TOPICS[transport],
            log_ms + 200,
            build_video_message(
                transport, drive.build_header(IMAGE_TIMES_MS[index], frame), data, codec, index
            ),
        )
        for log_ms, (index, data) in zip(IMAGE_TIMES_MS, packets, strict=True)
    ]


def build_other_messages():
    return [m for m in drive.build_drive_messages() if m.topic != "/camera/image_raw"]


def assert_frames_match(recording, indices=range(10)):
    frames = list(recording.frames())
    assert [f.stamp_ns for f in frames] == [START_NS + IMAGE_TIMES_MS[i] * MS for i in indices]
    for frame, index in zip(frames, indices, strict=True):
        T_odom_cam = drive.compute_T_odom_base(IMAGE_TIMES_MS[index]) @ drive.T_BASE_CAM
        np.testing.assert_allclose(frame.T_odom_cam, T_odom_cam, atol=1e-9)
        assert np.abs(np.int16(frame.rgb) - IMAGES[index]).max() <= 6


@pytest.mark.parametrize("codec", ["h264", "hevc"])
@pytest.mark.parametrize("transport", TOPICS)
def test_video_gives_every_frame_and_is_played_as_compressed_image(create_bag, transport, codec):
    path = create_bag(
        build_other_messages(), build_video_messages(transport, codec), storage="mcap"
    )
    recording = open_recording(path)
    assert recording.topics["image"] == TOPICS[transport]
    assert_frames_match(recording)
    assert recording.log.lines() == []
    played = list(recording.iter_messages())
    assert {m.msgtype for m in played if m.topic == TOPICS[transport]} == {COMPRESSED_IMAGE}
    assert_frames_match(open_recording(create_bag(played, name="played")))


def test_bag_that_starts_between_keyframes_reports_the_skipped_frames(create_bag):
    recording = open_recording(
        create_bag(build_other_messages(), build_video_messages("isaac")[2:])
    )
    assert_frames_match(recording, range(5, 10))
    (line,) = recording.log.lines()
    assert line.startswith("Skipped 3 (no keyframe)") and line.code == FaultCode.FRAMES_DROPPED


def test_foxglove_message_may_have_further_fields(create_bag):
    messages = [m._replace(data=m.data + bytes(24)) for m in build_video_messages("foxglove")]
    assert_frames_match(open_recording(create_bag(build_other_messages(), messages)))


def test_video_is_the_color_of_a_depth_camera(create_bag):
    depth = [
        serialize_message("/camera/depth", ms, drive.build_float_image(ms, 2.0))
        for ms in IMAGE_TIMES_MS
    ]
    path = create_bag(build_other_messages(), build_video_messages("foxglove"), depth)
    assert_frames_match(open_recording(path, depth_topics=["depth"]))


def test_still_images_are_preferred_unless_their_rate_is_lower(create_bag):
    stills = [m for m in drive.build_drive_messages() if m.topic == "/camera/image_raw"]
    video = build_video_messages("ffmpeg")
    rear_video = build_video_messages("isaac", topic="/rear/h264", frame="rear")
    rear_info = serialize_message("/rear/camera_info", 0, drive.build_camera_info(0, "rear"))
    path = create_bag(build_other_messages(), stills, video, rear_video, [rear_info])
    recording = open_recording(path)
    drive.assert_frames_match_drive(recording.frames())
    assert [line[:22] for line in recording.log.lines()] == ["/rear/h264 is not used"]
    path = create_bag(build_other_messages(), stills[::5], video, name="preview")
    assert open_recording(path).topics["image"] == TOPICS["ffmpeg"]


@pytest.mark.parametrize("transport", ["ffmpeg", "foxglove"])
def test_ros1_video_is_read(tmp_path, transport):
    types = get_typestore(Stores.ROS1_NOETIC)
    definitions = (
        "Header header\nuint8[] data\nint32 img_width\nint32 img_height\nstring encoding",
        "time timestamp\nstring frame_id\nuint8[] data\nstring format",
        "geometry_msgs/TransformStamped[] transforms",
    )
    for msgtype, definition in zip((*VIDEO_TYPES, TF), definitions, strict=True):
        types.register(get_types_from_msg(definition, msgtype))
    with rosbag1.Writer(tmp_path / "old.bag") as writer:
        connections = {}
        for message in drive.merge_streams(build_other_messages(), build_video_messages(transport)):
            topic, msgtype, log_ns, data = message
            if msgtype == FFMPEG_PACKET:
                packet = message.deserialize_message()
                header = types.types["std_msgs/msg/Header"](0, packet.header.stamp, "cam")
                old_packet = types.types[msgtype](header, packet.data, 32, 24, "libx264")
                data = types.serialize_ros1(old_packet, msgtype)
            else:
                data = load_typestore().cdr_to_ros1(data, msgtype)
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, msgtype, typestore=types)
            writer.write(connections[topic], log_ns, data)
    assert_frames_match(open_recording(tmp_path / "old.bag"))
