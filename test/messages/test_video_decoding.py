"""`VideoDecoder` on streams from x264 and x265. An intact stream's decoding is the reference."""

from functools import cache

import av
import numpy as np
import pytest

from reflect_depth_ros.messages.builder import BAG_BUILDER
from reflect_depth_ros.messages.headers import get_stamp_ns
from reflect_depth_ros.messages.image_decoding import decode_color
from reflect_depth_ros.messages.video.bitstream import START_CODE
from reflect_depth_ros.messages.video.decoder import VideoDecoder
from reflect_depth_ros.messages.video.packet import VideoPacket

from helpers.video import ENCODERS, GOP_SIZE, encode_video, generate_images

PERIOD_NS = 33_333_333
FRAME_COUNT = len(generate_images())
STREAMS = [
    ("h264", ""),
    ("h264", "ref=1:cabac=0:slices=3"),
    ("h264", "keyint=40"),  # frame_num wraps round
    ("h264", "bframes=3:b-adapt=0"),
    ("h264", "bframes=2:b-adapt=0:open-gop=1"),
    ("h264", "intra-refresh=1:ref=1"),
    ("hevc", ""),
    ("hevc", "ref=1"),
    ("hevc", "bframes=3:b-adapt=0"),
    ("hevc", "bframes=2:b-adapt=0:open-gop=1"),
]


@cache
def encode_stream_once(codec, parameters):
    return encode_video(generate_images(), codec, parameters)


def encode_stream(codec, parameters=""):
    return encode_stream_once(codec, parameters)


def decode_stream(packets, format_, get_slot=lambda index: index, has_pts=False):
    """Return the images by frame index, and the count of skipped packets."""
    skips, images, indices = [], [], {}
    decoder = VideoDecoder(lambda: skips.append(1))
    for index, data in packets:
        stamp_ns = round((100 + get_slot(index)) * PERIOD_NS)
        indices[stamp_ns] = index
        header = BAG_BUILDER.build_header(stamp_ns, "cam")
        images += decoder.decode_packet(VideoPacket(header, format_, data, index * has_pts))
    images += decoder.flush_images()
    return {indices[get_stamp_ns(image)]: decode_color(image) for image in images}, len(skips)


@cache
def decode_intact_stream(codec, parameters=""):
    return decode_stream(encode_stream(codec, parameters), codec)[0]


def list_corrupt_frames(images, codec, parameters=""):
    expected = decode_intact_stream(codec, parameters)
    return [index for index, image in images.items() if not np.array_equal(image, expected[index])]


@pytest.mark.parametrize(("codec", "parameters"), STREAMS)
def test_intact_stream_gives_every_image_at_its_own_stamp(codec, parameters):
    images = decode_intact_stream(codec, parameters)
    assert list(images) == list(range(FRAME_COUNT))
    errors = np.abs(np.int16(list(images.values())) - generate_images())
    assert errors.mean(axis=(1, 2, 3)).max() < 8  # a neighbouring frame differs by over 20


@pytest.mark.parametrize("codec", ENCODERS)
@pytest.mark.parametrize(
    ("lost", "undecodable"),
    [
        (range(3), range(10)),  # the stream starts between keyframes
        ([14], range(14, 20)),
        ([19], [19]),
        ([20], range(20, 30)),
        (range(24, 34), range(24, 40)),  # the frame counter continues without a gap
        ([45], range(45, 50)),
    ],
)
def test_loss_costs_only_the_frames_that_depend_on_it(codec, lost, undecodable):
    packets = [packet for packet in encode_stream(codec) if packet[0] not in lost]
    images, skipped_count = decode_stream(packets, codec)
    assert list(images) == [index for index in range(FRAME_COUNT) if index not in undecodable]
    assert skipped_count == len(undecodable) - len(lost)
    assert not list_corrupt_frames(images, codec)


@pytest.mark.parametrize(("codec", "parameters"), STREAMS)
def test_random_losses_give_no_corrupt_frame(codec, parameters, trial_count=8):
    random, image_count = np.random.default_rng(0), 0
    for _ in range(trial_count):
        packets = list(encode_stream(codec, parameters))
        start, length = random.integers(1, 30), random.integers(1, 18)
        del packets[start : start + length]
        del packets[: random.integers(0, 2) * random.integers(0, 12)]
        jitter = random.uniform(-0.2, 0.2, FRAME_COUNT)
        slots = np.arange(FRAME_COUNT) + jitter
        images, skipped_count = decode_stream(packets, codec, slots.__getitem__)
        assert not list_corrupt_frames(images, codec, parameters), (start, length, len(packets))
        assert len(images) + skipped_count == len(packets) and list(images) == sorted(images)
        image_count += len(images)
    assert image_count >= 10 * trial_count


@pytest.mark.parametrize("codec", ENCODERS)
def test_lost_frame_that_is_no_reference_costs_only_itself(codec):
    parameters = "bframes=3:b-adapt=0"
    packets = [packet for packet in encode_stream(codec, parameters) if packet[0] != 11]
    images, skipped_count = decode_stream(packets, codec)
    assert (len(images), skipped_count) == (FRAME_COUNT - 1, 0)
    assert not list_corrupt_frames(images, codec, parameters)


@pytest.mark.parametrize("codec", ENCODERS)
@pytest.mark.parametrize(("pause", "has_pts"), [(3, False), (100, True)])
def test_pause_before_the_encoder_costs_no_frame(codec, pause, has_pts):
    images, _ = decode_stream(
        encode_stream(codec), codec, lambda index: index + pause * (index > 22), has_pts
    )
    assert len(images) == FRAME_COUNT


@pytest.mark.parametrize(
    ("codec", "kept_fraction"), [("h264", 0), ("h264", 0.1), ("h264", 0.6), ("hevc", 0.07)]
)
def test_truncated_packet_gives_no_corrupt_frame(codec, kept_fraction):
    packets = list(encode_stream(codec))
    packets[13] = 13, packets[13][1][: int(kept_fraction * len(packets[13][1]))]
    images, _ = decode_stream(packets, codec)
    assert list(images) == [*range(13), *range(20, FRAME_COUNT)]


@pytest.mark.parametrize("codec", ENCODERS)
def test_parameter_sets_may_come_once_in_their_own_packet(codec):
    def is_parameter_set(unit):
        return unit[0] & 31 in (7, 8) if codec == "h264" else 32 <= unit[0] >> 1 <= 34

    def select_units(data, are_parameter_sets):
        units = data.split(START_CODE)[1:]
        return b"".join(START_CODE + u for u in units if is_parameter_set(u) == are_parameter_sets)

    stream = encode_stream(codec)
    packets = [(0, select_units(stream[0][1], True))]
    packets += [(index, select_units(data, False)) for index, data in stream if index != 15]
    images, _ = decode_stream(packets, codec)
    assert list(images) == [*range(15), *range(20, FRAME_COUNT)]


def test_codec_and_size_may_change_whatever_the_format_says():
    small = encode_video([image[:32, :48].copy() for image in generate_images()[:3]], "h264")
    packets = [*encode_stream("hevc")[:GOP_SIZE], *((GOP_SIZE + i, data) for i, data in small)]
    images, _ = decode_stream([packets[0], *packets], "h264")  # with a duplicate
    assert [image.shape[0] for image in images.values()] == [64] * GOP_SIZE + [32] * 3


@pytest.mark.parametrize(("pixel_format", "color_range"), [("yuv420p", 1), ("yuv444p", 2)])
def test_declared_color_matrix_and_range_are_applied(pixel_format, color_range):
    rgb = np.full((32, 32, 3), (200, 40, 90), np.uint8)
    frame = av.VideoFrame.from_ndarray(rgb, "rgb24").reformat(
        format=pixel_format, dst_colorspace="ITU709", dst_color_range=color_range
    )
    packets = encode_video([frame], "h264", "", pixel_format, colorspace=1, color_range=color_range)
    assert np.abs(np.int16(decode_stream(packets, "h264")[0][0]) - rgb).max() <= 3


def test_bayer_mosaic_in_the_luma_plane_is_demosaiced():
    planes = np.zeros((48, 40), np.uint8)
    planes[:32] = np.tile([[250, 120], [120, 5]], (16, 20))
    packets = encode_video([av.VideoFrame.from_ndarray(planes, "yuv420p")], "h264", "qp=0")
    images, _ = decode_stream(packets, "h264;yuv420p;bayer_rggb8;bayer_rggb8")
    assert images[0].shape == (32, 40, 3) and (images[0] == (250, 120, 5)).all()
