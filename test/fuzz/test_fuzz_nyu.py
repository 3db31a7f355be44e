import io
import zipfile

import cv2
import numpy as np
import pytest

from reflect_depth_ros.datasets.nyu import read_frame, read_labels

VOXEL_COUNT = 60 * 36 * 60


def test_mutated_sscnet_labels_are_read_or_rejected(fuzz, catch_input_error, tmp_path):
    def parse_input(data):
        (path := tmp_path / "NYU0001_0000.bin").write_bytes(data)
        grid, T_world_cam, labels = read_labels(path)
        assert np.isfinite(grid.origin_m).all() and np.isfinite(T_world_cam).all()
        assert labels.shape == (60, 36, 60) and np.isin(labels, [*range(12), 255]).all()

    header = np.array([1, 2, -0.05, *np.eye(4).ravel()], "<f4").tobytes()
    runs = np.array([[36, 40], [255, 60], [0, 64 * VOXEL_COUNT - 100]] + [[2, 0]] * 2, "<u4")
    fuzz(parse_input, header + runs.tobytes(), rounds=50)
    runs[3:, 1] = 2**31  # their uint32 sum overflows to 0
    assert "do not fill" in catch_input_error(parse_input, header + runs.tobytes())


def encode_npy(values):
    np.save(file := io.BytesIO(), values)
    return file.getvalue()


def encode_npz(member):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("arr_0.npy", member)
    return file.getvalue()


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
def test_mutated_prepared_volume_is_read_or_rejected(fuzz, catch_input_error, tmp_path):
    for directory in ("test/RGB", "Label", "TSDF", "Mapping"):
        (tmp_path / directory).mkdir(parents=True)
    image, zeros = tmp_path / "test/RGB/NYU0001_rgb.png", np.zeros(VOXEL_COUNT, np.uint8)
    cv2.imwrite(str(image), np.zeros((480, 640, 3), np.uint8))
    for directory in ("TSDF", "Mapping"):
        np.savez(tmp_path / directory / "0001.npz", zeros, zeros)

    def parse_input(data):
        (tmp_path / "Label/0001.npz").write_bytes(data)
        labels = read_frame(image).labels
        assert labels.shape == (60, 36, 60) and np.isin(labels, [*range(12), 255]).all()

    fuzz(parse_input, encode_npz(encode_npy(zeros)), rounds=100)
    fuzz(lambda member: parse_input(encode_npz(member)), encode_npy(zeros), rounds=100)
    oversized_member = encode_npy(zeros).replace(b"(129600,), }     ", b"(99999999999,), }")
    assert "99999999999" in catch_input_error(parse_input, encode_npz(oversized_member))
    assert "OBJECT array" in catch_input_error(
        parse_input, encode_npz(encode_npy(np.full(VOXEL_COUNT, None)))
    )
    for member in (encode_npy(zeros[1:]), encode_npy(zeros.astype("S1"))):
        assert "is not 129600 numbers" in catch_input_error(parse_input, encode_npz(member))
