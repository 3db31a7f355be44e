import io
import os
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from reflect_depth_ros import Camera
from reflect_depth_ros.cli import main
from reflect_depth_ros.recordings import TumWriter, open_recording

ROOT = Path(__file__).parents[2]


@pytest.fixture
def recording(tmp_path):
    rgb = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)
    with TumWriter(tmp_path / "recording", Camera.from_fov(64, 48, 60)) as writer:
        for index in range(1, 3):
            writer.add_frame(
                index * 10**8, np.eye(4), rgb, np.full((48, 64), 2 + index / 100, "f4")
            )
    return str(tmp_path / "recording")


def test_the_version_is_that_of_the_package_metadata(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    version = ElementTree.parse(ROOT / "package.xml").findtext("version")
    assert capsys.readouterr().out == f"reflect-depth {version}\n"
    assert f'version="{version}"' in (ROOT / "setup.py").read_text()


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ("map a --map.voxel-size-m -1", "--map.voxel-size-m cannot be -1.0: it should be greater"),
        ("map a --map.max-depth-m=nan", "--map.max-depth-m cannot be nan"),
        (
            "map a --completion.memory-budget-bytes 99999999 --map.memory-budget-bytes 1",
            "--map.memory-budget-bytes cannot be 1",
        ),
        ("simulate --width 0", "--width cannot be 0"),
        ("train depth a --steps -3", "--steps cannot be -3"),
        ("map a --no-such-flag", "--no-such-flag"),
    ],
)
def test_an_invalid_flag_is_named(arguments, expected_text, capsys):
    with pytest.raises(SystemExit, match="2"):
        main([*arguments.split(), "--out", "unused"])
    message = capsys.readouterr().err
    assert expected_text in message and "pydantic" not in message


@pytest.mark.parametrize(
    "arguments",
    ["map --depth-topic depth --completion.no-enabled --bag", "convert", "convert --storage mcap"],
)
def test_the_output_path_need_not_be_utf8(recording, tmp_path, monkeypatch, arguments):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "utf-8"))
    output_directory = tmp_path / os.fsdecode(b"K\xfcche")
    assert main([*arguments.split(), recording, "--out", str(output_directory)]) == 0
    if arguments.startswith("convert"):
        assert len(list(open_recording(output_directory).frames())) == 2


def test_the_output_directory_can_be_the_working_directory(recording, tmp_path, monkeypatch):
    (tmp_path / "bag").mkdir()
    monkeypatch.chdir(tmp_path / "bag")
    assert main(["convert", recording, "--out", "."]) == 0
    assert len(list(open_recording(".").frames())) == 2
