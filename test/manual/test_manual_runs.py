"""Runs the commands and Python blocks of each page in order, on a short simulated recording.

`EXPECTED_SKIPS` lists every example that does not run. The list is checked in each test run; the
examples themselves run only under `make test-manual`.
"""

import fnmatch
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from reflect_depth_ros.cli import main, parse_command

from helpers.manual import PAGES, get_cli_arguments, iterate_commands

BAGS = "drive", "my_bag", "my_recording", "monday", "tuesday", "bag_1", "bag_2", "bags/first"
TUM_DIRECTORY = "my_folder"
SHIPPED_MODELS = "starter", "rooms"
LONG_COMMANDS = "eval distillation", "eval cleaners", "train starter", "train accurate"
MODEL_SETTINGS = "model", "source", "ensemble", "segmenter", "class_map"
SHORT_RUN_FLAGS = {  # by the start of the command
    "simulate": "--duration-s 2 --width 160 --height 120",
    "train": "--steps 2 --batch-size 2",
    "learn": "--steps 2 --batch-size 2",
    "train teachers": "--width 128 --height 96",
}
EXPECTED_SKIPS = {  # by page, in the order of the page
    "cleaners.md": [
        "train completion: needs labels",  # completion.md runs the same command
        "eval completion: needs other_labels, my_rooms",
        "eval cleaners: runs for hours",
        "eval cleaners: runs for hours",
        "eval completion: needs DIR",
    ],
    "completion.md": ["label bags/first: needs ./my_segformer, classes.yaml"],
    "distillation.md": ["eval distillation: runs for hours"] * 3,
    "evaluation.md": ["eval mesh: needs simulated/mesh.ply, simulated"],
    "fleet.md": ["label monday: needs a Dask cluster"],
    "models.md": [
        "export depth-anything/Depth-Anything-V2-Small-hf: needs "
        "depth-anything/Depth-Anything-V2-Small-hf",
        "export ./my_metric_model: needs ./my_metric_model",
        "export run/starter.safetensors: needs run/starter.safetensors",
        "map my_bag: needs dav2",
    ],
    "nodes.md": ["Python: a fragment of a launch file"],
    "training.md": [
        "train depth: needs torchrun",
        "train starter: runs for hours",
        "train starter: runs for hours",
        "train accurate: runs for hours",
        "export run/accurate.safetensors: needs run/accurate.safetensors",
    ],
}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def converted_bag(short_recording, tmp_path_factory):
    path = tmp_path_factory.mktemp("manual") / "bag"
    assert main(["convert", str(short_recording), "--out", str(path), "--depth"]) == 0
    return path


def iterate_inputs(settings):
    """Yield each file, directory and model that the parsed `settings` of a command read."""
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from iterate_inputs(value)
            continue
        for item in value if isinstance(value, tuple) else [value]:
            if name != "out" and (isinstance(item, Path) or (name in MODEL_SETTINGS and item)):
                yield str(item)


def find_skip_reason(program, arguments, output_paths):
    """Return why a command cannot run after the commands that wrote `output_paths`, or None."""
    if program != "reflect-depth":
        return f"needs {program}"
    if " ".join(arguments).startswith(LONG_COMMANDS):
        return "runs for hours"
    if "--scheduler" in arguments:
        return "needs a Dask cluster"
    available_paths = *BAGS, TUM_DIRECTORY, *SHIPPED_MODELS, *output_paths
    missing_inputs = [
        name
        for name in iterate_inputs(parse_command(arguments[0], arguments[1:]).model_dump())
        if not any(map(Path(name).is_relative_to, available_paths))
    ]
    return f"needs {', '.join(missing_inputs)}" if missing_inputs else None


def get_output_paths(arguments):
    return [arguments[arguments.index("--out") + 1]] if "--out" in arguments else []


def select_examples(page):
    """Return the runnable commands, the runnable Python blocks, and a description of each skip."""
    runnable_commands, programs, skips, output_paths = [], [], [], []
    for command in iterate_commands(page):
        if (words := get_cli_arguments(command)) is None:
            continue
        arguments = [name for word in words for name in fnmatch.filter(BAGS, word) or [word]]
        if reason := find_skip_reason(command[0], arguments, output_paths):
            skips.append(f"{' '.join(arguments[:2])}: {reason}")
        else:
            runnable_commands.append(arguments)
            output_paths += get_output_paths(arguments)
    for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        if code.startswith("IncludeLaunchDescription"):
            skips.append("Python: a fragment of a launch file")
        else:
            programs.append(code)
    return runnable_commands, programs, skips


def test_only_the_listed_examples_are_skipped():
    skips = {page.name: select_examples(page)[2] for page in PAGES}
    assert {name: reasons for name, reasons in skips.items() if reasons} == EXPECTED_SKIPS


@pytest.mark.skipif(not os.getenv("TEST_MANUAL"), reason="run `make test-manual`")
@each_page
def test_examples_run(page, converted_bag, short_recording, tmp_path, monkeypatch):
    runnable_commands, programs, _ = select_examples(page)
    if not (runnable_commands or programs):
        assert page.name not in ("README.md", "commands.md", "training.md")
        pytest.skip("has no runnable example")
    monkeypatch.chdir(tmp_path)
    shutil.copytree(short_recording, TUM_DIRECTORY)
    for name in BAGS:
        shutil.copytree(converted_bag, name, copy_function=os.link)
    for arguments in runnable_commands:
        for path in get_output_paths(arguments):  # two examples may write the same output
            shutil.rmtree(path, ignore_errors=True)
        for prefix, flags in SHORT_RUN_FLAGS.items():
            arguments += flags.split() if " ".join(arguments).startswith(prefix) else []
        assert main(arguments) == 0, arguments
    for code in programs:
        subprocess.run([sys.executable, "-c", code], check=True)
