"""`doctor` reports faults by code, and exits with 1 if they make a recording unusable."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from reflect_depth_ros import InputError, pipeline
from reflect_depth_ros.cli import main
from reflect_depth_ros.faults import FaultCode
from reflect_depth_ros.recordings.tum.writer import TumWriter

from helpers.box_room import CAMERA, assign_stamps, render_drive

DEPTH_FLAGS = "--depth-topic", "depth"


@pytest.fixture
def run_doctor(tmp_path, capsys):
    """Return a function that writes frames and returns `doctor`'s exit status and output."""

    def write_and_check_frames(frames, *flags, floor_z_m=None):
        with TumWriter(tmp_path / "drive", CAMERA, floor_z_m=floor_z_m) as writer:
            for frame in assign_stamps(frames):
                writer.add_frame(frame.stamp_ns, frame.T_odom_cam, frame.rgb, frame.depth_m)
        exit_status = main(["doctor", str(tmp_path / "drive"), *flags])
        return exit_status, "".join(capsys.readouterr())

    return write_and_check_frames


@pytest.fixture
def offline(monkeypatch):
    def fail_download(*_):
        raise InputError("The model could not be downloaded.")

    monkeypatch.setattr(pipeline, "load_model", fail_download)


def render_black_frames():
    return [replace(frame, rgb=np.zeros_like(frame.rgb)) for frame in render_drive(8)]


def test_black_frames_are_unusable(run_doctor):
    exit_status, output = run_doctor(render_black_frames())
    assert exit_status == 1 and "[image_dark] in 8 of 8 frames" in output


def test_a_depth_camera_is_usable_in_the_dark(run_doctor):
    exit_status, output = run_doctor(render_black_frames(), *DEPTH_FLAGS)
    assert exit_status == 0 and "[image_dark]" in output


def test_a_briefly_frozen_depth_stream_is_unusable(run_doctor):
    frames = render_drive(20)
    frames[5:10] = [replace(frame, depth_m=frames[4].depth_m) for frame in frames[5:10]]
    exit_status, output = run_doctor(frames, *DEPTH_FLAGS)
    assert exit_status == 1 and "[depth_frozen] in 3 of 20 frames" in output


def test_a_scale_conflict_names_its_sources_and_ratio(run_doctor):
    frames = [replace(frame, depth_m=frame.depth_m * 2) for frame in render_drive(4)]
    exit_status, output = run_doctor(frames, *DEPTH_FLAGS, floor_z_m=0.0)
    assert exit_status == 1
    assert re.search(r"\[scale_conflict\].*depth sensor and the floor height.* 2 times", output)


def test_a_floor_above_the_camera_is_unusable(run_doctor):
    exit_status, output = run_doctor(render_drive(4), *DEPTH_FLAGS, floor_z_m=1.0)
    assert exit_status == 1 and "[world_not_upright]" in output


def test_unchecked_scale_is_reported_without_model(run_doctor, offline):
    exit_status, output = run_doctor(render_drive(8))
    assert exit_status == 0 and "Not checked:\n  The scale of monocular depth" in output


@pytest.mark.parametrize(("gain", "code"), [(0, FaultCode.IMAGE_DARK), (1, FaultCode.IMAGE_FROZEN)])
def test_without_the_model_it_still_checks_the_images(run_doctor, offline, gain, code):
    frames = render_drive(8)
    exit_status, output = run_doctor([replace(f, rgb=frames[0].rgb * gain) for f in frames])
    assert exit_status == 1 and f"[{code}]" in output


def test_troubleshooting_has_a_cause_and_a_remedy_for_every_code():
    text = (Path(__file__).parents[2] / "docs" / "troubleshooting.md").read_text()
    section = text.split("\n## Fault codes\n")[1].split("\n## ")[0]
    documented = re.findall(r"^\| `(\w+)` \| \S[^|]* \| \S[^|]* \|$", section, re.MULTILINE)
    assert sorted(documented) == sorted(code.value for code in FaultCode)
