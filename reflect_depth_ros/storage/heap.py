"""Returns freed heap memory to the operating system."""

import ctypes


def release_free_memory() -> None:
    """Call glibc's `malloc_trim`. Do nothing with a C library that lacks it.

    glibc otherwise keeps freed buffers for the life of the process: about 100 MB after a model is
    built or a map is saved.
    """
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)
