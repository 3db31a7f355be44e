"""The `zstd` transport, and RVL in `compressedDepth`."""

import gzip
import struct
from contextlib import suppress
from itertools import groupby

import numpy as np
import pytest
import zstandard

from reflect_depth_ros import InputError
from reflect_depth_ros.messages.builder import BAG_BUILDER
from reflect_depth_ros.messages.image_decoding import (
    decode_color,
    decode_depth,
    decode_too_close,
    has_depth_encoding,
)

HEADER = BAG_BUILDER.build_header(1, "cam")
# The output of compressed_depth_image_transport's encoder for `UPSTREAM_DEPTH_MM`.
UPSTREAM_RVL = bytes.fromhex("69f38a238bea4c112acbf92de93bffff000032ee")
UPSTREAM_DEPTH_MM = [[0, 0, 1000, 1003], [998, 0, 40000, 1], [65534, 2500, 0, 0]]


def build_zstd_message(pixels, encoding, compress=gzip.compress, height=None):
    rows = np.pad(pixels.reshape(len(pixels), -1).view(np.uint8), ((0, 0), (0, 4)))
    fields = height or len(pixels), pixels.shape[1], pixels.dtype.byteorder == ">", rows.shape[1]
    data = struct.pack("<IIBII", *fields, len(encoding)) + encoding.encode()
    return BAG_BUILDER.build_compressed_image(HEADER, data + compress(rows.tobytes()), "zstd")


def encode_rvl(units):
    integers, previous = [0] * bool(units.flat[0]), 0
    for is_nonzero, group in groupby(units.ravel().tolist(), bool):
        run = list(group)
        integers.append(len(run))
        for value in run * is_nonzero:
            integers.append(
                2 * (value - previous) if value >= previous else 2 * (previous - value) - 1
            )
            previous = value
    integers += [0] * (not units.flat[-1])
    digits = ""
    for integer in integers:
        *lower, highest = f"{integer:o}"[::-1]
        digits += "".join(f"{8 + int(digit):x}" for digit in lower) + highest
    return (
        np.frombuffer(bytes.fromhex(digits + "0" * (-len(digits) % 8)), ">u4")
        .astype("<u4")
        .tobytes()
    )


def build_rvl_message(stream, shape, encoding="16UC1", quantization=(0, 0)):
    data = struct.pack("<iffII", 0, *quantization, *shape[::-1]) + stream
    return BAG_BUILDER.build_compressed_image(HEADER, data, f"{encoding}; compressedDepth rvl")


@pytest.mark.parametrize("compress", [gzip.compress, zstandard.compress])
def test_zstd_color_and_depth_are_exact(compress):
    bgr = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
    color = build_zstd_message(bgr, "bgr8", compress)
    np.testing.assert_array_equal(decode_color(color), bgr[..., ::-1])
    depth = build_zstd_message(np.array([[1.5, -np.inf], [0, 2]], ">f4"), "32FC1", compress)
    assert has_depth_encoding(depth) and not has_depth_encoding(color)
    assert decode_depth(depth).tolist() == [[1.5, 0], [0, 2]]
    assert decode_too_close(depth).tolist() == [[False, True], [False, False]]
    nv12 = build_zstd_message(np.full((9, 8), 128, np.uint8), "nv12", compress, height=6)
    assert decode_color(nv12).shape == (6, 8, 3)


def test_zstd_payload_is_not_decompressed_beyond_its_image():
    pixels = np.zeros((6, 8), np.uint8)
    message = build_zstd_message(pixels, "mono8", lambda _: gzip.compress(bytes(10**6)))
    with pytest.raises(InputError, match="damaged"):
        decode_color(message)


def test_rvl_of_the_upstream_encoder_is_exact():
    assert encode_rvl(np.array(UPSTREAM_DEPTH_MM)) == UPSTREAM_RVL
    depth_m = decode_depth(build_rvl_message(UPSTREAM_RVL, (3, 4)))
    assert np.rint(depth_m * 1000).tolist() == UPSTREAM_DEPTH_MM


@pytest.mark.parametrize("zero_fraction", [0, 0.05, 0.5, 1])
def test_random_rvl_images_are_exact(zero_fraction):
    random = np.random.default_rng(0)
    units = random.integers(1, 65535, (23, 31)) * (random.random((23, 31)) >= zero_fraction)
    depth_m = decode_depth(build_rvl_message(encode_rvl(units), units.shape))
    np.testing.assert_array_equal(np.rint(depth_m * 1000), units)


def test_rvl_of_inverse_depth_is_dequantized():
    expected_m, a, b = np.array([[0.5, 1.25], [2, 7.5]]), 10100, -1009
    stream = encode_rvl(np.rint(a / expected_m + b).astype(int))
    depth_m = decode_depth(build_rvl_message(stream, (2, 2), "32FC1", (a, b)))
    np.testing.assert_allclose(depth_m, expected_m, rtol=1e-3)


@pytest.mark.parametrize("transport", ["rvl", "zstd"])
def test_truncated_message_is_rejected_and_damaged_one_raises_nothing_else(transport):
    random = np.random.default_rng(0)
    units = random.integers(0, 3, (6, 8), np.uint16) * np.uint16(900)
    message = build_zstd_message(units, "16UC1")
    if transport == "rvl":
        message = build_rvl_message(encode_rvl(units), units.shape)
    original = message.data
    for length in range(len(original)):
        message.data = original[:length]
        with pytest.raises(InputError):
            decode_depth(message)
        message.data = original.copy()
        message.data[length] = random.integers(256)
        with suppress(InputError):
            decode_depth(message)
