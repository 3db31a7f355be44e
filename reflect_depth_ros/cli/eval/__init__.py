"""`reflect-depth eval`: its subcommands."""

from .completion import EvalCompletionCommand
from .depth import EvalDepthCommand
from .mesh import EvalMeshCommand
from .navigation import EvalNavigationCommand
from .studies import EvalCleanersCommand, EvalDistillationCommand

COMMANDS = {
    "depth": EvalDepthCommand,
    "mesh": EvalMeshCommand,
    "navigation": EvalNavigationCommand,
    "distillation": EvalDistillationCommand,
    "completion": EvalCompletionCommand,
    "cleaners": EvalCleanersCommand,
}
