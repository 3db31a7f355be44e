"""Input that exceeds a limit or declares a false size is rejected before it uses resources."""

import json
import os
import struct
import zipfile
import zlib
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import zstandard

from reflect_depth_ros import Camera, TsdfMap
from reflect_depth_ros.config.flat import from_flat
from reflect_depth_ros.config.parameter_file import read_parameter_file
from reflect_depth_ros.image_io.files import read_depth_png, read_mask
from reflect_depth_ros.inference.manifest import Manifest
from reflect_depth_ros.ingest.calibration_file import read_calibration, write_calibration
from reflect_depth_ros.messages.image_decoding import decode_color
from reflect_depth_ros.recordings import open_recording
from reflect_depth_ros.recordings.tum.index_files import read_file_list
from reflect_depth_ros.storage.atomic import remove_temporary_files_for
from reflect_depth_ros.storage.validation import resolve_child_path
from reflect_depth_ros.storage.yaml_file import MAX_YAML_BYTES

READERS = [
    read_calibration,
    read_parameter_file,
    read_file_list,
    read_mask,
    read_depth_png,
    Manifest.read_file,
]
MAP_MANIFEST = {
    "version": 1,
    "voxel_size_m": 0.04,
    "truncation_voxels": 4,
    "max_depth_m": 5,
    "min_weight": 1,
}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "input"


@pytest.mark.parametrize("read", [*READERS, TsdfMap.load, open_recording])
def test_oversized_file_is_rejected(catch_input_error, file, read):
    file.touch()
    os.truncate(file, 10**10)
    assert str(file) in catch_input_error(read, file)


@pytest.mark.parametrize("read", [*READERS[:-1], TsdfMap.load])
def test_infinite_file_is_rejected(catch_input_error, file, read):
    file.symlink_to("/dev/zero")
    assert str(file) in catch_input_error(read, file)


@pytest.mark.parametrize("read", READERS[:2])
def test_yaml_aliases_and_deep_nesting_are_rejected(catch_input_error, file, read):
    lines = [f"k{i + 1}: &a{i + 1} {{x: *a{i}, y: *a{i}}}" for i in range(60)]
    file.write_text("\n".join(["k0: &a0 1", *lines]))
    assert "alias" in catch_input_error(read, file)
    file.write_text("[" * MAX_YAML_BYTES)
    assert "nesting over 20" in catch_input_error(read, file)


@pytest.mark.parametrize("side", [8193, 60_000, 2**31 - 1])
def test_oversized_image_header_is_rejected(catch_input_error, side):
    png = bytearray(cv2.imencode(".png", np.zeros((4, 4), np.uint8))[1])
    png[16:24] = struct.pack(">II", side, side)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    raw = {"encoding": "rgb8", "width": side, "height": side, "step": 3 * side, "is_bigendian": 0}
    for message in (SimpleNamespace(format="png", data=png), SimpleNamespace(data=b"", **raw)):
        assert "8192 pixels" in catch_input_error(decode_color, message)


@pytest.mark.parametrize(
    ("manifest", "expected_error"),
    [
        (lambda: b" " * 2**25, "too large"),
        (
            lambda: json.dumps(MAP_MANIFEST | {"submaps": [{}] * 4_000_000}).encode(),
            "at most 32768",
        ),
        (
            lambda: json.dumps(MAP_MANIFEST | {"submaps": [], "voxel_size_m": 1e-9}).encode(),
            "voxel_size_m",
        ),
    ],
)
def test_map_decompression_bomb_is_rejected(catch_input_error, file, manifest, expected_error):
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("map.json", manifest())
    assert expected_error in catch_input_error(TsdfMap.load, file)


def test_zstd_file_without_bag_magic_is_not_decompressed(catch_input_error, file):
    file.write_bytes(zstandard.compress(bytes(2**24)) * 10_000)
    assert "not an MCAP" in catch_input_error(open_recording, file)


def test_oversized_mcap_chunk_is_not_allocated(catch_input_error, file):
    file.write_bytes(b"\x89MCAP0\r\n" + struct.pack("<BQ", 6, 2**40) + bytes(100))
    assert "It needs" in catch_input_error(open_recording, file)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("map.voxel_size_m", 0.001),
        ("map.max_depth_m", 52),
        ("map.memory_budget_bytes", 2**32),
        ("depth.width_px", 5000),
    ],
)
def test_out_of_range_setting_is_rejected(catch_input_error, name, value):
    assert name.split(".")[1] in catch_input_error(from_flat, {name: value})


def test_focal_length_in_millimetres_is_rejected(catch_input_error, file):
    write_calibration(file, Camera(640, 480, 3.6, 3.6, 320, 240))
    assert "in pixels" in catch_input_error(read_calibration, file)


def test_path_outside_directory_is_rejected(catch_input_error, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path.parent)
    assert resolve_child_path(tmp_path, "a/../b") == tmp_path / "a/../b"
    for name in ("../x", "/etc/hostname", "link/x", "a\0"):
        assert "is outside" in catch_input_error(resolve_child_path, tmp_path, name)


def test_only_partial_files_of_given_path_are_removed(tmp_path):
    names = [".partial-0123abcd-m[1].tsdf", ".partial-0123abcd-m1.tsdf", "m[1].tsdf"]
    for name in names:
        (tmp_path / name).touch()
    remove_temporary_files_for(tmp_path / "m[1].tsdf")
    assert sorted(path.name for path in tmp_path.iterdir()) == names[1:]
