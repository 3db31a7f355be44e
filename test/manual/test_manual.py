"""Checks the manual's commands and links. test_manual_runs.py runs the examples."""

import re
from importlib import import_module

import pytest

from reflect_depth_ros.cli import parse_command

from helpers.manual import PAGES, ROOT, get_cli_arguments, iterate_commands

PLANS = {"reflect_depth": "pipeline", "label": "label", "record": "record"}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def check_launch_command(launch_file, *arguments):
    assert (ROOT / "launch" / launch_file).exists()
    plan = import_module(f"reflect_depth_ros.nodes.launch_plans.{PLANS[launch_file.split('.')[0]]}")
    assert {word.partition(":=")[0] for word in arguments} <= plan.ARGUMENTS.keys()


@each_page
def test_commands_exist_and_accept_their_arguments(page, tmp_path):
    (tmp_path / "empty.yaml").write_text("/**:\n  ros__parameters:\n    use_sim_time: false\n")
    for command in iterate_commands(page):
        if (cli_arguments := get_cli_arguments(command)) and "--help" not in cli_arguments:
            if "--params-file" in cli_arguments:
                cli_arguments[cli_arguments.index("--params-file") + 1] = str(
                    tmp_path / "empty.yaml"
                )
            parse_command(cli_arguments[0], cli_arguments[1:])  # exits on a wrong flag
        elif command[:3] == ["ros2", "launch", "reflect_depth_ros"]:
            check_launch_command(*command[3:])
        elif command[:3] == ["ros2", "run", "reflect_depth_ros"]:
            assert f'"{command[3]} = ' in (ROOT / "setup.py").read_text()
        elif command[0] == "make":
            assert f"\n{command[1]}:" in (ROOT / "Makefile").read_text()
        for word in command:
            if re.match(r"(benchmarks|config|docker|requirements|scripts|test)/[\w./-]+$", word):
                assert (ROOT / word).exists(), word


@each_page
def test_link_targets_exist(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
            assert anchor in slugs, f"{file}#{anchor}"
