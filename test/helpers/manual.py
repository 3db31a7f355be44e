"""The manual's pages, and the shell commands in them."""

import re
import shlex
from itertools import groupby
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def iterate_commands(page):
    """Yield each shell command of `page` as a list of words, without its redirection."""
    for block in re.findall(r"```(?:ba)?sh\n(.*?)```", page.read_text(), re.DOTALL):
        for line in block.replace("\\\n", " ").splitlines():
            words = shlex.split(re.sub(r" > \S+", "", line), comments=True)
            for is_operator, command in groupby(words, lambda word: word in ("&&", "&", "|")):
                if not is_operator:
                    yield list(command)


def get_cli_arguments(command):
    """Return the arguments of a `reflect-depth` command, or None for another command."""
    for name in ("reflect-depth", "reflect_depth_ros.cli"):
        if name in command:
            return command[command.index(name) + 1 :]
    return None
