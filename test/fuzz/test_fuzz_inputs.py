"""Corrupted images, lists, YAML files, bags, maps and manifests are read or raise InputError."""

import io
import struct
import zipfile
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from reflect_depth_ros import Camera, Config, TsdfMap
from reflect_depth_ros.config.parameter_file import format_parameter_file, read_parameter_file
from reflect_depth_ros.geometry import Rectifier
from reflect_depth_ros.image_io.files import read_mask
from reflect_depth_ros.inference.manifest import CompletionManifest, Manifest
from reflect_depth_ros.ingest.calibration_file import read_calibration, write_calibration
from reflect_depth_ros.messages.builder import BAG_BUILDER
from reflect_depth_ros.messages.image_decoding import decode_color, decode_depth
from reflect_depth_ros.messages.types import IMAGE, RawMessage
from reflect_depth_ros.recordings import TumWriter, open_recording
from reflect_depth_ros.recordings.bag.writer import write_bag
from reflect_depth_ros.recordings.tum.index_files import format_pose, read_pose_list

TEST_DIRECTORY = Path(__file__).parents[1]
CAMERA = Camera.from_fov(16, 12, 70)
RGB = np.random.default_rng(0).integers(0, 256, (12, 16, 3), np.uint8)
DEPTH_MM = RGB[..., 0].astype(np.uint16) * 20


@pytest.fixture
def save_input(tmp_path):
    def save_bytes(data, name="input"):
        (tmp_path / name).write_bytes(data)
        return tmp_path / name

    return save_bytes


@pytest.fixture
def directory(tmp_path):
    with TumWriter(tmp_path / "recording", CAMERA, floor_z_m=-1.0) as writer:
        for step in range(1, 4):
            writer.add_frame(step * 10**8, np.eye(4), RGB)
    return tmp_path / "recording"


def encode_image(pixels, suffix):
    return cv2.imencode(suffix, pixels)[1].tobytes()


def assert_is_color(rgb):
    assert rgb.dtype == np.uint8 and rgb.ndim == 3 and rgb.shape[2] == 3


def assert_is_depth(depth_m):
    assert depth_m.dtype == np.float32 and depth_m.ndim == 2
    assert np.isfinite(depth_m).all() and depth_m.min() >= 0


@pytest.mark.parametrize(
    ("decode", "check", "images"),
    [
        (decode_color, assert_is_color, {"rgb8": RGB, "yuyv": RGB[..., :2], "nv12": RGB[..., 0]}),
        (decode_color, assert_is_color, {"bayer_rggb16": DEPTH_MM}),
        (decode_depth, assert_is_depth, {"16UC1": DEPTH_MM, "32FC1": RGB[..., 0].astype("f4")}),
    ],
)
def test_mutated_raw_image_is_read_or_rejected(fuzz, decode, check, images):
    messages = [
        BAG_BUILDER.build_image(BAG_BUILDER.build_header(1, "c"), images[name], name)
        for name in images
    ]
    for message in messages:
        message.height = 8 if message.encoding == "nv12" else message.height
    samples = [RawMessage.from_message("", 0, message).data for message in messages]
    fuzz(
        lambda data: check(decode(RawMessage("", IMAGE, 0, data).deserialize_message())),
        *samples,
        rounds=600,
    )


@pytest.mark.parametrize(
    ("format_", "sample"),
    [
        ("jpeg", encode_image(RGB, ".jpg")),
        ("bayer_rggb8; png compressed bayer", encode_image(RGB[..., 0], ".png")),
        (
            "32FC1; compressedDepth",
            struct.pack("<iff", 0, 1e4, -1e3) + encode_image(DEPTH_MM, ".png"),
        ),
    ],
    ids=["jpeg", "bayer", "depth"],
)
def test_mutated_compressed_image_is_read_or_rejected(fuzz, format_, sample):
    def parse_input(data):
        message = SimpleNamespace(format=format_, data=data)
        if "Depth" in format_:
            assert_is_depth(decode_depth(message))
        else:
            assert_is_color(decode_color(message))

    fuzz(parse_input, sample, rounds=400)


def test_mutated_mask_is_read_or_rejected(fuzz, save_input):
    fuzz(
        lambda data: read_mask(save_input(data)),
        encode_image(RGB, ".png"),
        encode_image(RGB, ".bmp"),
    )


def test_mutated_pose_list_is_read_or_rejected(fuzz, save_input):
    def parse_input(data):
        poses = read_pose_list(save_input(data), 0.5)
        for stamp_ns in poses.stamps_ns:
            T = poses.interpolate_pose(stamp_ns)
            assert np.isfinite(T).all() and np.linalg.det(T) == pytest.approx(1)

    rows = "\n".join(format_pose(step * 10**8, np.eye(4)) for step in range(1, 5))
    fuzz(parse_input, rows.encode(), f"timestamp,tx\n{rows}".replace(" ", ",").encode(), rounds=600)


@pytest.mark.parametrize("name", ["rgb.txt", "floor.yaml"])
def test_mutated_tum_file_is_read_or_rejected(fuzz, directory, name):
    def parse_input(data):
        (directory / name).write_bytes(data)
        for frame in open_recording(directory).frames():
            assert np.isfinite(frame.floor_z_m)

    fuzz(parse_input, (directory / name).read_bytes(), rounds=80)


def test_mutated_calibration_is_read_or_rejected(fuzz, save_input):
    def parse_input(data):
        rectifier = Rectifier.from_width(read_calibration(save_input(data)), 32)
        assert_is_color(rectifier.color(RGB))
        assert np.isfinite(rectifier.camera.rays()).all()

    write_calibration(path := save_input(b""), CAMERA)
    fuzz(parse_input, path.read_bytes(), path.read_bytes().replace(b"[0.0, 0.0,", b"[0.1, 0.0,"))


def test_mutated_parameter_file_is_read_or_rejected(fuzz, save_input):
    all_parameters = format_parameter_file(Config()).encode()
    nested_parameters = (
        b"/**:\n  ros__parameters:\n    map: {voxel_size_m: 0.1}\n    node:\n      cameras: [a]"
    )
    fuzz(
        lambda data: read_parameter_file(save_input(data)),
        all_parameters,
        nested_parameters,
        nested_parameters,
        nested_parameters,
    )


@pytest.mark.parametrize("storage", ["mcap", "sqlite3"])
def test_mutated_bag_is_read_or_rejected(fuzz, directory, save_input, tmp_path, storage):
    def parse_input(data):
        for frame in open_recording(save_input(data)).frames():
            assert_is_color(frame.rgb)
            assert np.isfinite(frame.T_odom_cam).all()

    write_bag(open_recording(directory).iter_messages(), tmp_path / "bag", storage)
    (file,) = (path for path in (tmp_path / "bag").iterdir() if path.suffix != ".yaml")
    original_data = file.read_bytes()
    fuzz(parse_input, original_data, *[original_data[:-20]] * (storage == "mcap"), rounds=80)


@pytest.mark.parametrize("part", ["archive", "map.json", "page"])
def test_mutated_map_is_read_or_rejected(fuzz, save_input, part):
    """Kernels check no bounds, so a map that loads is also used. Entries get valid checksums."""
    tsdf = TsdfMap.load(TEST_DIRECTORY / "mapping" / "version_1.tsdf", memory_budget_bytes=2**24)
    tsdf.save(path := save_input(b""))
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    name = min(entries) if part == "page" else part

    def parse_input(data):
        if name in entries:
            with zipfile.ZipFile(archive_bytes := io.BytesIO(), "w") as archive:
                for entry, content in (entries | {name: data}).items():
                    archive.writestr(entry, content)
            data = archive_bytes.getvalue()
        tsdf.restore(save_input(data))
        tsdf.localise(np.eye(4))
        tsdf.integrate(np.ones((12, 16)), CAMERA, np.eye(4), floor_z_m=0.0)
        assert np.isfinite(tsdf.mesh().vertices_m).all()
        assert_is_depth(tsdf.raycast(CAMERA, np.eye(4)).depth_m)
        tsdf.occupancy_grid()

    fuzz(parse_input, entries.get(name) or path.read_bytes(), rounds=80)


def test_mutated_manifest_is_read_or_rejected(fuzz, save_input):
    def parse_input(data):
        manifest = Manifest.read_file(save_input(data))
        assert 0 < manifest.compute_depth_scale(CAMERA) < np.inf
        assert np.isfinite(manifest.normalise_image(RGB)).all()
        manifest.is_trained_on(CAMERA)

    fuzz(
        parse_input,
        (TEST_DIRECTORY / "inference" / "bundle_v1" / "manifest.json").read_bytes(),
        rounds=400,
    )
    completion = CompletionManifest(name="rooms", licence="CC0").model_dump_json().encode()
    fuzz(lambda data: CompletionManifest.read_file(save_input(data)), completion)
