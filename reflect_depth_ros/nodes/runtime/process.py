"""Initialisation, signal handling and shutdown of a node's process."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import rclpy
from rclpy.duration import Duration
from rclpy.signals import SignalHandlerOptions

from ...errors import InputError

DELIVERY_TIMEOUT = Duration(seconds=5)  # for acknowledgement of the last messages at exit


def list_stop_signals() -> list[signal.Signals]:
    """Return the signals that trigger a clean shutdown. Under `nohup`, SIGHUP stays ignored."""
    is_hangup_ignored = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM, *([] if is_hangup_ignored else [signal.SIGHUP])]


@contextmanager
def open_ros_context(validate: Callable[[], None] = lambda: None) -> Iterator[threading.Event]:
    """Initialise ROS, and yield an event that the stop signals set. Shut ROS down after the body.

    `validate` runs before ROS parses the command line. An `InputError` or `OSError` exits the
    process with its message.
    """
    stop_event, stop_signals = threading.Event(), list_stop_signals()
    for signal_number in stop_signals:
        signal.signal(signal_number, lambda *_: stop_event.set())
    try:
        validate()
        _initialize_ros()
        yield stop_event
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")
    finally:
        # SIGINT arrives twice, from the terminal and from launch. Python resets handlers at exit.
        for signal_number in stop_signals:
            signal.signal(signal_number, signal.SIG_IGN)
        rclpy.try_shutdown()


def _initialize_ros() -> None:
    try:
        rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    except RuntimeError as error:  # the base of rclpy's argument errors
        raise InputError(
            f"ROS cannot start: {error}\nCheck the arguments after --ros-args. In a parameter "
            "file, indent with spaces, give every name a value, and use one type in each list."
        ) from error
