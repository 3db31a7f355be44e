import shutil
from pathlib import Path

import pytest

from reflect_depth_ros.labels import LabelSet

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "labels/data/labels_v1"


def read_all_keyframes(directory):
    for track in LabelSet(directory).tracks:
        for keyframe in track.keyframes:
            assert keyframe.T_refined_cam.shape == (4, 4)
            assert keyframe.rgb().shape[:2] == (keyframe.camera.height, keyframe.camera.width)
            assert keyframe.depth_m().shape == keyframe.weight().shape


@pytest.mark.parametrize("pattern", ["labels.json", "recording.json", "stretch.json", "0*.json"])
def test_mutated_record_is_read_or_rejected(fuzz, tmp_path, pattern):
    directory = shutil.copytree(FIXTURE_DIRECTORY, tmp_path / "labels")
    (file,) = directory.rglob(pattern)

    def parse_input(data):
        file.write_bytes(data)
        read_all_keyframes(directory)

    fuzz(parse_input, file.read_bytes(), rounds=80)


@pytest.mark.parametrize("name", ["drive", "drive/depth", "drive/made", "drive/keyframes"])
def test_symlink_outside_label_set_is_rejected(catch_input_error, tmp_path, name):
    directory = shutil.copytree(FIXTURE_DIRECTORY, tmp_path / "labels")
    (directory / name).rename(tmp_path / "outside")
    (directory / name).symlink_to(tmp_path / "outside")
    assert "is outside" in catch_input_error(read_all_keyframes, directory)
