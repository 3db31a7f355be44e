"""Initialise Warp and select its device."""

import os
import sys
import tempfile
from functools import cache
from pathlib import Path

import warp as wp

from ..errors import InputError
from ..storage.cache import require_writable_cache

wp.config.log_level = wp.LOG_WARNING

# Each CUDA launch allocates copies of its arguments. At Warp's default threshold of 0, the memory
# pool returns them to the driver at every synchronisation. This value holds the copies of several
# 1920x1080 frames.
_MEMORY_POOL_THRESHOLD_BYTES = 256 * 2**20


@cache
def start_warp() -> None:
    """Initialise Warp once. Suppress its native warning about a missing CUDA driver."""
    stderr_descriptor = os.dup(2)
    with tempfile.TemporaryFile("w+", errors="replace") as captured_stderr:
        os.dup2(captured_stderr.fileno(), 2)
        try:
            wp.init()
        except OSError:
            if wp.config.kernel_cache_dir:
                require_writable_cache(Path(wp.config.kernel_cache_dir))
            raise
        finally:
            os.dup2(stderr_descriptor, 2)
            os.close(stderr_descriptor)
            captured_stderr.seek(0)
            sys.stderr.writelines(
                line for line in captured_stderr if "load the NVIDIA CUDA driver" not in line
            )


def choose_device(name: str) -> str:
    """Return "cpu" or "cuda" for `name`, which may also be "auto".

    Raise `InputError` if `name` is "cuda" and there is no CUDA device.
    """
    start_warp()
    if name != "cpu" and wp.is_cuda_available():
        _raise_memory_pool_threshold()
        return "cuda"
    if name == "cuda":
        raise InputError(
            "The device is set to cuda, but Warp finds no CUDA device. Install the NVIDIA "
            "driver, or set the device to cpu."
        )
    return "cpu"


def _raise_memory_pool_threshold() -> None:
    if wp.is_mempool_enabled("cuda"):
        current_bytes = wp.get_mempool_release_threshold("cuda")
        wp.set_mempool_release_threshold("cuda", max(current_bytes, _MEMORY_POOL_THRESHOLD_BYTES))
