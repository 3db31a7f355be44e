"""`reflect-depth train`: its subcommands."""

from .completion import TrainCompletionCommand
from .depth import TrainAccurateCommand, TrainDepthCommand, TrainStarterCommand
from .teachers import TrainTeachersCommand

COMMANDS = {
    "depth": TrainDepthCommand,
    "completion": TrainCompletionCommand,
    "teachers": TrainTeachersCommand,
    "starter": TrainStarterCommand,
    "accurate": TrainAccurateCommand,
}
