"""Size-limited reads of ZIP entries."""

import io
import zipfile

import numpy as np


def read_entry(archive: zipfile.ZipFile, name: str, max_bytes: int) -> bytes:
    """Return the entry `name`. Raises `ValueError` if it is larger than `max_bytes`."""
    entry = archive.getinfo(name)
    if entry.file_size > max_bytes or entry.compress_type > zipfile.ZIP_DEFLATED:
        raise ValueError(f"{name} is too large, or uses an unsupported compression")
    if entry.header_offset < 0:
        raise ValueError(f"{name} has a negative offset in the archive")
    with archive.open(entry) as file:
        return file.read(max_bytes + 1)  # the declared size may be wrong


def read_npy_entry(archive: zipfile.ZipFile, name: str, max_bytes: int) -> np.ndarray:
    """Return the array `name` of an `.npz` archive, whose entry has at most `max_bytes`.

    `np.load` allocates whatever shape the header declares. Here a wrong shape raises ValueError.
    """
    file = io.BytesIO(read_entry(archive, f"{name}.npy", max_bytes))
    np.lib.format.read_magic(file)
    shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(file)
    return np.frombuffer(file.read(), dtype).reshape(shape, order="F" if is_fortran else "C").copy()
