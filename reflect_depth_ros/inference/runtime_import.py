"""Imports ONNX Runtime without letting it abort the process.

Before 1.27 it indexes a vector of the online cores by Linux CPU number, and fails a C++ assertion
at import on Arm boards whose power mode turns cores off. JetPack 6's Python has no later build.
"""

import subprocess
import sys
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from ..errors import InputError

CPU_DIRECTORY = Path("/sys/devices/system/cpu")


@cache
def import_onnxruntime() -> Any:
    """Return the module. With cores offline, a child process tries the import first."""
    present, online = (_read_cpu_list(name) for name in ("present", "online"))
    if present != online:
        child = subprocess.run([sys.executable, "-c", "import onnxruntime"], capture_output=True)
        if child.returncode < 0:
            raise InputError(
                f"ONNX Runtime crashes at import: only CPUs {online} of {present} are online. "
                "Select a power mode with all cores (`sudo nvpmodel -m 0` on most Jetsons), or "
                "install onnxruntime 1.27 or later, which needs Python 3.11."
            )
    return import_module("onnxruntime")


def _read_cpu_list(name: str) -> str | None:
    path = CPU_DIRECTORY / name
    return path.read_text().strip() if path.exists() else None  # some containers have no sysfs
