"""Environment variables that third-party libraries read once, at import.

`ros2 launch` imports this module into the system's Python, so it uses the standard library only.
"""

import os
from collections.abc import MutableMapping
from pathlib import Path

CACHE_VARIABLE = "REFLECT_DEPTH_CACHE"
_TELEMETRY_VARIABLES = ("ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY")
_HUB_TIMEOUT_VARIABLES = ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT")
# Hub mirrors recommend 1.5e9 s, but the hub's HTTP client overflows epoll above 2**31 ms.
_MAX_HUB_TIMEOUT_S = 2_000_000


def configure_libraries(environment: MutableMapping[str, str]) -> None:
    """Disable telemetry and busy waiting, limit timeouts, and avoid a read-only home."""
    for name in _TELEMETRY_VARIABLES:
        environment[name] = environment.get(name) or "1"
    # Spinning OpenMP threads take the cores from those that they wait for, on a busy machine.
    environment.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    for name in _HUB_TIMEOUT_VARIABLES:
        if environment.get(name, "").isdecimal():
            environment[name] = str(min(int(environment[name]), _MAX_HUB_TIMEOUT_S))
    if cache_directory := environment.get(CACHE_VARIABLE):
        _override_unwritable_directories(environment, Path(cache_directory).expanduser())


def is_writable(directory: Path) -> bool:
    """Return whether files can be created in `directory`, which need not exist yet."""
    existing = next(filter(os.path.exists, (directory, *directory.absolute().parents)))
    return existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)


def _override_unwritable_directories(
    environment: MutableMapping[str, str], cache_directory: Path
) -> None:
    home = Path(environment.get("HOME") or os.path.expanduser("~"))  # noqa: PTH111 - never raises
    user_cache = Path(environment.get("XDG_CACHE_HOME") or home / ".cache")
    if not is_writable(user_cache / "warp"):
        environment.setdefault("WARP_CACHE_PATH", str(cache_directory / "warp"))
    if not is_writable(home / ".ros"):
        environment.setdefault("ROS_HOME", str(cache_directory / "ros"))
    # An existing hub cache is kept, because its models also load from a read-only file system.
    if not (is_writable(hub_home := user_cache / "huggingface") or os.access(hub_home, os.R_OK)):
        environment.setdefault("HF_HOME", str(cache_directory / "huggingface"))
