import cv2
import numpy as np
import pytest

from reflect_depth_ros.datasets.nyu import CAMERA
from reflect_depth_ros.geometry.transforms import T_BODY_OPTICAL, make_transform
from reflect_depth_ros.training.completion.samples import cache


@pytest.fixture
def temporary_sample_cache(tmp_path, monkeypatch):
    """Redirect the sample cache to `tmp_path`. The depth model still uses the user's cache."""
    get_default_directory = cache.get_samples_directory
    for module in ("simulated", "nyu"):
        monkeypatch.setattr(
            f"reflect_depth_ros.training.completion.samples.{module}.get_samples_directory",
            lambda *arguments: tmp_path / "samples" / get_default_directory(*arguments).name,
        )


@pytest.fixture
def raw_nyu(tmp_path):
    """SSCNet's layout. A camera at z = 1.2 m faces a wall at x = 3.01 m, which hides a chair."""
    labels = np.zeros((240, 144, 240), np.uint32)
    labels[100:102], labels[120:128, :8, 116:124], labels[200:] = 3, 6, 255
    starts = np.flatnonzero(np.diff(labels.ravel(), prepend=1))
    runs = np.column_stack([labels.ravel()[starts], np.diff(starts, append=labels.size)])
    T_world_cam = make_transform(np.eye(3), (0, 0, 1.2)) @ T_BODY_OPTICAL
    header = np.array([1.0, -2.4, -0.05, *T_world_cam.ravel()], "<f4")
    for directory, depth_mm in (("NYUtrain", 3010), ("NYUCADtrain", 9000)):
        (tmp_path / directory).mkdir()
        stored = np.full((CAMERA.height, CAMERA.width), depth_mm, np.uint16)
        stored = (stored << 3) | (stored >> 13)
        cv2.imwrite(str(tmp_path / directory / "NYU0007_0000.png"), stored)
    path = tmp_path / "NYUtrain" / "NYU0007_0000.bin"
    path.write_bytes(header.tobytes() + runs.astype("<u4").tobytes())
    cv2.imwrite(str(path.with_name("NYU0007_rgb.png")), _make_image())
    return tmp_path


@pytest.fixture
def prepared_nyu(tmp_path):
    """3D-Sketch's layout: a wall at x index 25, whose voxel (25, 10, 30) is pixel (200, 100)."""
    labels, tsdf = np.zeros((60, 36, 60), np.int64), np.ones((60, 36, 60), np.float32)
    labels[25], labels[50:], tsdf[25], tsdf[26:] = 3, 255, 0, -1
    weight, mapping = (tsdf <= 0).astype(np.float32), np.full(labels.shape, 307200)
    weight[40:] = 0
    mapping[25, 10, 30], mapping[25, 20, 10] = 640 * 100 + 200, 640 * 300 + 400
    files = {"NYU/Label": [labels], "NYU/TSDF": [tsdf, weight], "NYU/Mapping": [mapping]}
    for directory, arrays in (files | {"NYUCAD/TSDF": [tsdf / 2]}).items():
        (tmp_path / directory).mkdir(parents=True)
        np.savez_compressed(tmp_path / directory / "0007.npz", *(a.ravel() for a in arrays))
    (images := tmp_path / "NYU/train/RGB").mkdir(parents=True)
    cv2.imwrite(str(images / "NYU0007_rgb.png"), _make_image())
    return tmp_path


def _make_image():
    """Return a blue image with a red disc at pixel (200, 100)."""
    bgr = np.full((CAMERA.height, CAMERA.width, 3), (200, 0, 0), np.uint8)
    return cv2.circle(bgr, (200, 100), 6, (0, 0, 255), cv2.FILLED)
