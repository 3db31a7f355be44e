"""Errors that the commands and nodes report without a traceback."""

import sys


class InputError(ValueError):
    """Invalid input from the user. The message states the cause and the remedy."""


def describe_missing_package(error: ImportError) -> str:
    """Return an error message that names the running Python interpreter.

    The usual cause is that `ros2 run` starts a different interpreter than the one in which the
    package is installed.
    """
    return (
        f"{error} (in {sys.executable}). Install the requirements for that Python, or activate "
        "the environment that has them and build again with `python -m colcon build`."
    )


def get_first_line(error: Exception) -> str:
    """Return the first line of `str(error)`."""
    return str(error).strip().partition("\n")[0]
