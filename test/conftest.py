"""Fixtures that several test directories share."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from reflect_depth_ros.cli import main
from reflect_depth_ros.recordings.bag.writer import write_bag

from helpers.drive import merge_streams


@pytest.fixture(scope="session")
def recordings():
    """The directory of the real recordings, whose licences exclude them from the repository."""
    directory = Path(__file__).resolve().parents[2] / "shared" / "recordings"
    if not directory.is_dir():
        pytest.skip("needs the real recordings, which are not distributed with the repository")
    return directory


@pytest.fixture(scope="session")
def sim_recording(tmp_path_factory):
    """Six seconds of hand-held motion through a simulated room with a glossy floor."""
    from reflect_depth_ros.simulation import SimulationConfig, simulate_recording

    output_directory = tmp_path_factory.mktemp("simulated") / "room"
    config = SimulationConfig(
        seed=1,
        path="handheld",
        camera_height_m=1.3,
        duration_s=6,
        rate_hz=10,
        width=320,
        height=240,
    )
    simulate_recording(config, output_directory)
    return output_directory


@pytest.fixture
def create_bag(tmp_path):
    """A function that merges message streams into a bag, and returns its path."""

    def write_streams(*streams, storage="sqlite3", name="bag"):
        write_bag(merge_streams(*streams), tmp_path / name, storage)
        return tmp_path / name

    return write_streams


@pytest.fixture
def run_reference_script():
    """A function that runs a script under a Python that has `module`, with JSON in and out."""

    def run_script(module, script, input_data):
        system_environment = {
            name: value for name, value in os.environ.items() if name != "LD_LIBRARY_PATH"
        }
        for python, environment in (
            (sys.executable, None),
            ("/usr/bin/python3", system_environment),
        ):
            probe = [python, "-c", f"import {module}"]
            if subprocess.run(probe, env=environment, capture_output=True).returncode == 0:
                output = subprocess.check_output(
                    [python, "-c", script], input=json.dumps(input_data), env=environment, text=True
                )
                return json.loads(output)
        pytest.skip(f"needs {module} as the reference")

    return run_script


@pytest.fixture(scope="session")
def loopback_only():
    """Skip the test unless loopback is the only active network interface."""
    if any(link.isup for name, link in psutil.net_if_stats().items() if name != "lo"):
        pytest.skip("needs a network namespace: run it under scripts/isolated.sh")


@pytest.fixture(scope="session")
def short_recording(sim_recording, tmp_path_factory):
    """The first three seconds of `sim_recording`."""
    directory = shutil.copytree(sim_recording, tmp_path_factory.mktemp("short") / "drive")
    for name in ("rgb.txt", "depth.txt"):
        lines = [line for line in (directory / name).read_text().splitlines() if line[0] != "#"]
        (directory / name).write_text("\n".join(lines[:30]) + "\n")
    return directory


@pytest.fixture(scope="session")
def mapped_directory(short_recording, tmp_path_factory):
    """The output of `reflect-depth map --bag` on `short_recording`."""
    output_directory = tmp_path_factory.mktemp("mapped")
    assert main(["map", str(short_recording), "--out", str(output_directory), "--bag"]) == 0
    return output_directory


@pytest.fixture(scope="session")
def label_command(short_recording):
    """The arguments that label `short_recording`, without `--out`."""
    return ["label", str(short_recording), "--labels.stretch-keyframes", "8"]


@pytest.fixture(scope="session")
def labelled_directory(label_command, tmp_path_factory):
    """The label set that `label_command` writes."""
    output_directory = tmp_path_factory.mktemp("one_machine") / "labels"
    assert main([*label_command, "--out", str(output_directory)]) == 0
    return output_directory
