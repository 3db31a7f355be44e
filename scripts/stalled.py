"""Runs a command and suspends its processes at random, to simulate an overloaded machine.

A test that fails under this script waits for a fixed time where it should wait for an event.
"""

import random
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

STALL_RANGE_S = 0.2, 2.5  # duration of a suspension
INTERVAL_RANGE_S = 0.5, 4.0  # time between suspensions


def has_pending_sigstop(process: psutil.Process) -> bool:
    """Return whether a test sent SIGSTOP to `process` while it was suspended."""
    pending_mask = (
        Path(f"/proc/{process.pid}/status").read_text().partition("ShdPnd:")[2].split()[0]
    )
    return bool(int(pending_mask, 16) >> (signal.SIGSTOP - 1) & 1)


def main() -> None:
    """Run the command in `sys.argv`, and exit with its exit code."""
    command = psutil.Popen(sys.argv[1:])
    while True:
        with suppress(psutil.TimeoutExpired):
            sys.exit(command.wait(random.uniform(*INTERVAL_RANGE_S)))
        with suppress(psutil.NoSuchProcess, FileNotFoundError):
            process = random.choice([command, *command.children(recursive=True)])
            if process.status() != psutil.STATUS_STOPPED:
                process.suspend()
                try:
                    time.sleep(random.uniform(*STALL_RANGE_S))
                finally:
                    if not has_pending_sigstop(process):
                        process.resume()


if __name__ == "__main__":
    main()
