import cv2
import numpy as np
import pytest

from reflect_depth_ros.datasets import scannet
from reflect_depth_ros.image_io.files import write_depth_png

MATRICES = {
    "pose/0.txt": b"0 -1 0 2.5\n1 0 0 1.5\n0 0 1 1.2\n0 0 0 1\n",
    "intrinsic/intrinsic_color.txt": b"14.5 0 7.5 0\n0 14.5 5.5 0\n0 0 1 0\n0 0 0 1\n",
    "intrinsic/intrinsic_depth.txt": b"14.0 0 7.5 0\n0 14.0 5.5 0\n0 0 1 0\n0 0 0 1\n",
}


@pytest.mark.parametrize(
    ("read", "sample"),
    [
        (scannet.read_scene_list, b"# val\nscene0011_00\nscene0011_01\n"),
        (scannet.read_frame_list, b"# glossy\nscene0011_00 120\nscene0011_01/color/5.jpg\n"),
    ],
)
def test_mutated_list_is_read_or_rejected(fuzz, tmp_path, read, sample):
    def parse_input(data):
        (tmp_path / "list.txt").write_bytes(data)
        assert read(tmp_path / "list.txt")

    fuzz(parse_input, sample)


@pytest.mark.parametrize("name", MATRICES)
def test_mutated_matrix_is_read_or_rejected(fuzz, tmp_path, name):
    for directory in ("color", "depth", "pose", "intrinsic"):
        (tmp_path / directory).mkdir()
    cv2.imwrite(str(tmp_path / "color/0.jpg"), np.zeros((12, 16, 3), np.uint8))
    write_depth_png(tmp_path / "depth/0.png", np.ones((12, 16)))
    for file_name, sample in MATRICES.items():
        (tmp_path / file_name).write_bytes(sample)

    def parse_input(data):
        (tmp_path / name).write_bytes(data)
        for _, frame in scannet.read_scene(tmp_path, (16, 12), 1):
            assert np.isfinite(frame.T_odom_cam).all()
            assert set(np.unique(frame.depth_m)) <= {0, 1}

    fuzz(parse_input, MATRICES[name], rounds=100)


def test_oversized_list_is_rejected(catch_input_error, tmp_path):
    with (tmp_path / "list.txt").open("wb") as file:
        file.truncate(1 << 33)
    assert "bytes" in catch_input_error(scannet.read_scene_list, tmp_path / "list.txt")
