"""`reflect-depth map` resumes only on the input that it started on, and counts faults by code."""

import json
import os
import shutil
import signal
from dataclasses import replace

import cv2
import numpy as np
import pytest

from reflect_depth_ros import Camera, Fault, FaultCode, Pipeline
from reflect_depth_ros.cli import main
from reflect_depth_ros.geometry.transforms import make_transform
from reflect_depth_ros.offline import map_progress
from reflect_depth_ros.recordings import TumWriter

FRAME_COUNT, INTERRUPTED_STAMP_NS = 6, 3 * 10**8


def write_recording(path, offset_m=0.0, depth_m=2.0, fov_deg=60, seed=0):
    shutil.rmtree(path, ignore_errors=True)
    rng = np.random.default_rng(seed)
    with TumWriter(path, Camera.from_fov(64, 48, fov_deg)) as writer:
        for index in range(1, FRAME_COUNT + 1):
            T_odom_cam = make_transform(np.eye(3), (offset_m + index / 100, 0, 0))
            rgb = rng.integers(0, 256, (48, 64, 3), np.uint8)
            writer.add_frame(
                index * 10**8, T_odom_cam, rgb, np.full((48, 64), depth_m + index / 500)
            )


@pytest.fixture
def command(tmp_path, monkeypatch):
    """The arguments of a run that was interrupted after three frames, each with a fault."""
    process = Pipeline.process

    def process_with_fault(pipeline, frame):
        if frame.stamp_ns == INTERRUPTED_STAMP_NS and not (tmp_path / "out/map.tsdf").exists():
            os.kill(os.getpid(), signal.SIGINT)
        step = process(pipeline, frame)
        fault = Fault(FaultCode.SCALE_CONFLICT, f"The ratio is {frame.stamp_ns / 1e9}.")
        return replace(step, depth=replace(step.depth, fault=fault))

    monkeypatch.setattr(Pipeline, "process", process_with_fault)
    monkeypatch.chdir(tmp_path)
    write_recording(tmp_path / "recording")
    cv2.imwrite("mask.png", np.full((48, 64), 255, np.uint8))
    flags = "--out out --depth-topic depth --completion.no-enabled --input.mask mask.png"
    arguments = ["map", "recording", *flags.split()]
    assert main(arguments) == 130
    return arguments


def test_changed_input_is_refused_until_it_is_restored(command, tmp_path, capsys):
    saved_map = (tmp_path / "out/map.tsdf").read_bytes()
    for change in {"offset_m": 3}, {"depth_m": 2.5}, {"fov_deg": 70}, {"seed": 1}:
        write_recording(tmp_path / "recording", **change)
        assert main(command) == 1 and "changed after the first 3" in capsys.readouterr().err
    assert (tmp_path / "out/map.tsdf").read_bytes() == saved_map
    write_recording(tmp_path / "recording")
    assert main(command) == 0


def test_a_changed_mask_is_refused(command, capsys):
    cv2.imwrite("mask.png", np.tri(48, 64, dtype=np.uint8) * 255)
    assert main(command) == 1 and "mask checksum" in capsys.readouterr().err


def test_faults_are_counted_by_code_across_a_resume(command, tmp_path):
    assert main(command) == 0
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    expected = {"code": "scale_conflict", "frames": FRAME_COUNT, "message": "The ratio is 0.6."}
    assert summary["faults"] == [expected] and summary["format_version"] == 1
    notes = dict(zip(summary["note_codes"], summary["notes"], strict=True))
    assert notes["scale_conflict"] == "6 frames not fused: The ratio is 0.6."
    page = (tmp_path / "out/report.html").read_text()
    assert page.count("scale_conflict") == 1 and "frames not fused" not in page
    assert "withheld for 6 of 6 frames" in page and "0.0–0.5 s" in page


def test_a_run_stored_without_codes_or_checksums_resumes(command, tmp_path):
    path = tmp_path / "out" / map_progress.PROGRESS_FILE
    stored = json.loads(path.read_text())
    for key in "fault_counts", "warning_counts", "fault_codes", "warning_codes", "input_checksum":
        del stored[key]
    stored["job"] = {name: value for name, value in stored["job"].items() if "checksum" not in name}
    stored["job"]["node.stale_s"] = 123.0
    path.write_text(json.dumps(stored | {"faults": {"Too dark.": 3}, "warning": "Old warning."}))
    assert main(command) == 0
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert summary["frames"] == FRAME_COUNT
    assert {"3 frames not fused: Too dark.", "Old warning."} <= set(summary["notes"])
