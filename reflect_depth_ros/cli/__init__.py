"""The `reflect-depth` command.

Each verb is a module that defines either a settings class `Command` with a `run_command` method, or
`COMMANDS`, a dict of such classes. Only the requested verb is imported, so that `--help` is fast.
"""

import argparse
import io
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from .. import __version__
from ..errors import InputError, describe_missing_package

VERBS = {
    "map": "depth, a mesh and a report from a recording",
    "export-map": "convert a saved map to a mesh, a point cloud, a Nav2 map or a floor plan",
    "doctor": "check this machine, and the contents of a recording",
    "convert": "convert a TUM directory to a bag",
    "simulate": "render a recording with ground truth",
    "learn": "label recordings, then train, export and judge a depth model",
    "label": "create training labels from recordings",
    "train": "train a model",
    "export": "convert a checkpoint or a hub model to a bundle",
    "eval": "score depth, a mesh, a grid or completion against ground truth",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv`, and return the exit status."""
    parser = argparse.ArgumentParser(
        prog="reflect-depth",
        description="Metric depth and a mesh from one camera and a pose source.",
        epilog="`reflect-depth VERB --help` lists a verb's options.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    verbs = parser.add_subparsers(dest="verb", metavar="VERB", required=True)
    for verb, summary in VERBS.items():
        verbs.add_parser(verb, help=summary, add_help=False)
    options, arguments = parser.parse_known_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # a path need not be valid UTF-8
    # Handle SIGTERM from a service manager like Ctrl-C, which saves and cleans up.
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        from ..console import enable_console_logging

        enable_console_logging()
        parse_command(options.verb, arguments).run_command()
    except (InputError, OSError) as error:
        from ..storage.atomic import DISK_FULL_ERRNOS

        is_disk_full = getattr(error, "errno", None) in DISK_FULL_ERRNOS
        remedy = ". Nothing saved is lost. Free disk space, and run it again." * is_disk_full
        print(f"reflect-depth {options.verb}: {error}{remedy}", file=sys.stderr)
        return 1
    except ModuleNotFoundError as error:
        print(f"reflect-depth {options.verb}: {describe_missing_package(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(f"reflect-depth {options.verb}: stopped. Run it again to finish.", file=sys.stderr)
        return 130
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    return 0


def parse_command(verb: str, arguments: list[str]) -> Any:
    """Return the command object of `verb`. Exits with status 2 for invalid `arguments`."""
    import tyro

    from .flag_errors import report_invalid_flags
    from .params_file import read_command_defaults

    module, prog = import_module(f".{verb.replace('-', '_')}", __name__), f"reflect-depth {verb}"
    with report_invalid_flags(prog, arguments):
        if hasattr(module, "COMMANDS"):
            return tyro.extras.subcommand_cli_from_dict(module.COMMANDS, prog=prog, args=arguments)
        default = read_command_defaults(module.Command, arguments)
        return tyro.cli(module.Command, prog=prog, args=arguments, default=default)
