import array
import struct
import zlib
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from PIL import Image

from reflect_depth_ros import InputError
from reflect_depth_ros.image_io.bit_depth import BitDepthEstimator
from reflect_depth_ros.image_io.files import read_depth_png, read_mask, write_depth_png
from reflect_depth_ros.messages.image_decoding import (
    decode_color,
    decode_confidence,
    decode_depth,
    decode_too_close,
    describe_compression_loss,
)

ORANGE = (200, 120, 40)
ORANGE_YUV = (131, 81, 169)  # BT.601, limited range
BAYER = [f"bayer_{pattern}" for pattern in ("rggb", "bggr", "gbrg", "grbg")]


def build_image(pixels, encoding, padding=0, height=None):
    rows = pixels.reshape(len(pixels), -1).view(np.uint8)
    rows = np.pad(rows, ((0, 0), (0, padding)), constant_values=99)
    return SimpleNamespace(
        height=height or len(pixels),
        width=pixels.shape[1],
        encoding=encoding,
        is_bigendian=int(pixels.dtype.byteorder == ">"),
        step=rows.shape[1],
        data=array.array("B", rows.tobytes()),
    )


def build_compressed_image(pixels, format_, suffix=".png", prefix=b""):
    data = prefix + cv2.imencode(suffix, pixels)[1].tobytes()
    return SimpleNamespace(format=format_, data=array.array("B", data))


def generate_orange_pixels(encoding):
    """Return an orange 8x6 image, laid out from the definition of `encoding`."""
    (r, g, b), (y, u, v) = ORANGE, ORANGE_YUV
    value = {"r": r, "g": g, "b": b, "a": 255}
    name = encoding.rstrip("168")
    if name in BAYER:
        pixels = np.tile(np.reshape([value[c] for c in name[-4:]], (2, 2)), (3, 4))
    elif encoding in ("nv12", "nv21"):
        chroma = (u, v) if encoding == "nv12" else (v, u)
        pixels = np.vstack([np.full((6, 8), y), np.tile(chroma, (3, 4))])
    elif encoding in ("yuv422", "uyvy"):
        pixels = np.tile([[u, y], [v, y]], (6, 4, 1))
    elif encoding in ("yuv422_yuy2", "yuyv"):
        pixels = np.tile([[y, u], [y, v]], (6, 4, 1))
    else:
        pixels = np.tile([value[c] for c in name], (6, 8, 1))
    return (pixels * 257).astype(">u2") if encoding.endswith("16") else pixels.astype(np.uint8)


FULL_COLOR_ENCODINGS = [
    f"{name}{bits}" for name in ("rgb", "bgr", "rgba", "bgra", *BAYER) for bits in (8, 16)
]


@pytest.mark.parametrize("padding", [0, 5])
@pytest.mark.parametrize(
    "encoding", [*FULL_COLOR_ENCODINGS, "yuv422", "uyvy", "yuv422_yuy2", "yuyv", "nv12", "nv21"]
)
def test_every_encoding_decodes_to_same_color(encoding, padding):
    rgb = decode_color(build_image(generate_orange_pixels(encoding), encoding, padding, height=6))
    assert rgb.shape == (6, 8, 3) and rgb.dtype == np.uint8
    assert np.abs(rgb.astype(int) - ORANGE).max() <= (0 if encoding in FULL_COLOR_ENCODINGS else 2)


def test_nv12_step_may_include_chroma():
    image = build_image(generate_orange_pixels("nv12"), "nv12", height=6)
    expected = decode_color(image)
    image.step = 12
    np.testing.assert_array_equal(decode_color(image), expected)


CV_BRIDGE_SCRIPT = """
import json, sys, types, cv_bridge
bridge = cv_bridge.CvBridge()
images = [types.SimpleNamespace(**{**m, "data": bytes(m["data"])}) for m in json.load(sys.stdin)]
json.dump([bridge.imgmsg_to_cv2(image, "rgb8").tolist() for image in images], sys.stdout)
"""


def test_decoding_matches_cv_bridge(run_reference_script):
    rng = np.random.default_rng(0)
    channels = {"rgb8": 3, "bgr8": 3, "rgba8": 4, "bgra8": 4, "mono8": 1, "yuv422": 2, "bgr16": 3}
    channels |= {"mono16": 1} | {f"{name}8": 1 for name in BAYER}
    images = []
    for encoding, count in channels.items():
        dtype = np.uint16 if encoding.endswith("16") else np.uint8
        images.append(
            build_image(rng.integers(0, np.iinfo(dtype).max, (6, 8, count), dtype), encoding)
        )
    serialized_images = [vars(image) | {"data": image.data.tolist()} for image in images]
    for image, expected in zip(
        images,
        run_reference_script(
            "cv_bridge.boost.cv_bridge_boost", CV_BRIDGE_SCRIPT, serialized_images
        ),
        strict=True,
    ):
        np.testing.assert_allclose(decode_color(image), expected, atol=1, err_msg=image.encoding)


@pytest.mark.parametrize(
    ("format_", "stored_encoding", "suffix"),
    [
        ("jpeg", "bgr8", ".jpg"),
        ("rgb8; jpeg compressed bgr8", "bgr8", ".jpg"),
        ("rgb8; png compressed rgb8", "rgb8", ".png"),
        ("bgra8; png compressed bgra8", "bgra8", ".png"),
        ("bayer_grbg8; png compressed ", "bayer_grbg8", ".png"),
        ("bayer_grbg8; png compressed bayer_grbg8", "bayer_grbg8", ".png"),
        ("bayer_grbg8; jpeg compressed bgr8", "bgr8", ".jpg"),
        ("ffmpeg mjpeg", "bgr8", ".jpg"),
    ],
)
def test_compressed_color_is_decoded(format_, stored_encoding, suffix):
    rgb = decode_color(
        build_compressed_image(generate_orange_pixels(stored_encoding), format_, suffix)
    )
    assert rgb.shape == (6, 8, 3) and np.abs(rgb.astype(int) - ORANGE).max() <= 2


def test_grayscale_jpeg_of_bayer_image_is_not_demosaiced():
    gray = np.random.default_rng(0).integers(0, 256, (16, 16), np.uint8)
    image = build_compressed_image(gray, "bayer_rggb8; jpeg compressed mono8", ".jpg")
    expected = cv2.imdecode(np.frombuffer(image.data, np.uint8), cv2.IMREAD_COLOR)
    np.testing.assert_array_equal(decode_color(image), expected)
    assert describe_compression_loss(image, expected) is not None


@pytest.mark.parametrize(("peak", "is_reported"), [(16, True), (200, False)])
def test_dark_jpeg_of_12_bit_image_is_reported(peak, is_reported):
    image = build_compressed_image(
        np.full((8, 8), peak, np.uint8), "mono16; jpeg compressed mono8", ".jpg"
    )
    assert (describe_compression_loss(image, decode_color(image)) is not None) == is_reported


@pytest.mark.parametrize("bit_count", [10, 12, 14, 16])
@pytest.mark.parametrize("layout", ["mono", "bgr", "bayer_rggb"])
def test_any_bit_depth_decodes_like_8_bits(layout, bit_count):
    shape = (120, 120, 3) if layout == "bgr" else (120, 120)
    pixels = np.random.default_rng(bit_count).integers(0, 256, shape, np.uint8)
    pixels[0, 0] = 255
    pixels_16_bit = np.rint(pixels * ((2**bit_count - 1) / 255)).astype(np.uint16)
    pixels_16_bit[0, 0] = 65535  # a hot pixel
    expected = decode_color(build_image(pixels, f"{layout}8"))
    for image in (
        build_image(pixels_16_bit, f"{layout}16"),
        build_compressed_image(pixels_16_bit, f"{layout}16; png compressed "),
    ):
        np.testing.assert_array_equal(decode_color(image), expected)


def test_dark_frame_does_not_lower_bit_depth():
    bit_depth = BitDepthEstimator()
    images = [
        build_image(np.full((6, 8), value, np.uint16), "mono16") for value in (4095, 160, 4095)
    ]
    assert [decode_color(image, bit_depth)[0, 0, 0] for image in images] == [255, 10, 255]


@pytest.mark.parametrize(
    ("format_", "data", "codec"),
    [("av1", b"\x12\0", "av1"), ("h266", b"\0\0\0\1", "h266")],
)
def test_unsupported_codec_is_named(format_, data, codec):
    for decode in (decode_color, decode_depth):
        with pytest.raises(InputError, match=f"encoded as {codec}.*republish"):
            decode(SimpleNamespace(format=format_, data=array.array("B", data)))


def test_only_negative_infinity_is_too_close():
    depth_m = np.array([[np.nan, np.inf, -np.inf], [-1, 0, 2]], np.float32)
    assert np.argwhere(decode_too_close(build_image(depth_m, "32FC1"))).tolist() == [[0, 2]]
    assert decode_too_close(build_image(np.abs(depth_m), "32FC1")) is None


def test_every_depth_encoding_decodes_to_same_metres():
    expected_m = np.array([[0, 0, 0, 0], [0.5, 1.25, 2, 7.5]], np.float32)
    raw_depth_m = expected_m.copy()
    raw_depth_m[0] = np.nan, np.inf, -np.inf, -1
    raw_depth_mm = (expected_m * 1000).astype(np.uint16)
    raw_depth_mm[0, 0] = 65535
    a, b = 100 * 101, 1 - 100 * 101 / 10  # compressed_depth_image_transport's defaults
    inverse = np.where(expected_m > 0, a / np.maximum(expected_m, 0.1) + b, 0).astype(np.uint16)
    for image in (
        build_image(raw_depth_m, "32FC1", padding=3),
        build_image(raw_depth_m.astype(">f4"), "32FC1"),
        build_image(raw_depth_mm, "16UC1", padding=1),
        build_compressed_image(raw_depth_mm, "16UC1; png compressed "),
        build_compressed_image(raw_depth_mm, "16UC1; compressedDepth png", prefix=bytes(12)),
        build_compressed_image(
            inverse, "32FC1; compressedDepth", prefix=struct.pack("<iff", 0, a, b)
        ),
    ):
        depth_m = decode_depth(image)
        assert depth_m.dtype == np.float32
        np.testing.assert_allclose(depth_m, expected_m, rtol=1e-3)


def test_confidence_is_clipped_and_nan_becomes_zero():
    image = build_image(np.array([[np.nan, -1], [0.5, 7]], np.float32), "32FC1")
    assert decode_confidence(image).tolist() == [[0, 0], [0.5, 1]]


@pytest.mark.parametrize(
    ("change", "expected_error"),
    [
        ({"encoding": "h264"}, "'h264' is not supported"),
        ({"encoding": "16UC1"}, "is depth"),
        ({"data": bytes(143)}, "143 bytes"),
        ({"step": 23}, "step of 23"),
        ({"width": 100_000}, "100000x6"),
    ],
)
def test_invalid_image_is_rejected_with_cause(change, expected_error):
    with pytest.raises(InputError, match=expected_error):
        decode_color(
            SimpleNamespace(**vars(build_image(generate_orange_pixels("rgb8"), "rgb8")) | change)
        )


def test_oversized_png_header_is_rejected():
    image = build_compressed_image(generate_orange_pixels("bgr8"), "png")
    png = bytearray(image.data)
    png[16:24] = struct.pack(">II", 9000, 9000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    with pytest.raises(InputError, match="9000x9000"):
        decode_color(SimpleNamespace(format="png", data=png))


def test_corrupted_payload_is_decoded_or_rejected():
    rng, rejected_count = np.random.default_rng(1), 0
    for _ in range(600):
        encoding = str(rng.choice(["rgb8", "bayer_rggb16", "nv12", "yuyv"]))
        image = build_image(generate_orange_pixels(encoding), encoding, height=6)
        setattr(image, str(rng.choice(["width", "height", "step"])), int(rng.integers(0, 30)))
        compressed_image = build_compressed_image(
            generate_orange_pixels("bgr8"), "x", str(rng.choice([".png", ".jpg"]))
        )
        compressed_image.data[rng.integers(len(compressed_image.data))] = rng.integers(256)
        compressed_image.data = compressed_image.data[
            : rng.integers(2 * len(compressed_image.data))
        ]
        for corrupted_image in (image, compressed_image):
            try:
                assert decode_color(corrupted_image).shape[2] == 3
            except InputError:
                rejected_count += 1
    assert 200 < rejected_count < 1200


def test_depth_png_stores_millimetres_and_out_of_range_as_unknown(tmp_path):
    write_depth_png(tmp_path / "d.png", np.array([[1.2344, 65.5, 70], [np.nan, -1, np.inf]]))
    np.testing.assert_allclose(read_depth_png(tmp_path / "d.png"), [[1.234, 65.5, 0], [0, 0, 0]])


@pytest.mark.parametrize("form", ["L", "1", "RGB", "P", "zero_one", "transparent", "16_bit"])
def test_mask_is_read_from_every_png_mode(tmp_path, form):
    usable = np.ones((6, 8), bool)
    usable[4:, 2:6] = False
    gray = usable.astype(np.uint8) * 255
    arrays = {
        "zero_one": usable.astype(np.uint8),
        "transparent": np.dstack([np.full_like(gray, 255)] * 3 + [gray]),
        "16_bit": gray.astype(np.uint16) * 257,
    }
    mask_image = (
        Image.fromarray(arrays[form]) if form in arrays else Image.fromarray(gray).convert(form)
    )
    mask_image.save(tmp_path / "mask.png")
    np.testing.assert_array_equal(read_mask(tmp_path / "mask.png"), usable)


def test_mask_of_every_pixel_is_rejected(tmp_path):
    Image.new("L", (8, 6)).save(tmp_path / "mask.png")
    with pytest.raises(InputError, match="every pixel"):
        read_mask(tmp_path / "mask.png")
