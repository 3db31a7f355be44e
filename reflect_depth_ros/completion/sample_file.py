"""A training sample for completion, and its file. docs/completion.md has the format."""

import io
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import Field

from ..config.base import Settings
from ..errors import InputError
from ..geometry.voxel_grid import GridSpec, VoxelGrid
from ..mapping import CellState
from ..semantic_classes import IGNORED, MAX_CLASSES, SemanticClass
from ..storage.atomic import write_file
from ..storage.validation import check_file, check_version
from ..storage.zip_archive import read_npy_entry

VERSION = 1
TSDF_SCALE = 127  # the int8 value of a TSDF of 1
VOTE_SCALE = 255  # the uint8 value of a vote of 1
_MAX_BYTES = 2**25  # limit for the file and for each array in it, to bound memory
_VOLUME_DTYPES = {"tsdf": np.int8, "cells": np.uint8, "clean_tsdf": np.int8, "labels": np.uint8}
_ARRAY_DTYPES = _VOLUME_DTYPES | {"voxels": np.int32, "votes": np.uint8}


class _Header(Settings):
    grid: GridSpec
    origin_m: tuple[float, float, float]
    classes: tuple[SemanticClass, ...] = Field(min_length=2, max_length=MAX_CLASSES)
    source: str


@dataclass(frozen=True)
class Sample:
    """The network's input for one camera pose, with its labels. Volumes are (X, Z, Y)."""

    grid: VoxelGrid
    classes: tuple[SemanticClass, ...]  # of `labels`
    tsdf: np.ndarray  # times TSDF_SCALE
    voxels: np.ndarray  # (N,) flat indices of the voxels that have votes
    votes: np.ndarray  # (N, K), times VOTE_SCALE
    cells: np.ndarray  # of `CellState`
    clean_tsdf: np.ndarray  # the teacher's input, times TSDF_SCALE
    labels: np.ndarray  # class indices, or IGNORED
    source: str  # the provenance of `labels`

    @classmethod
    def from_float_arrays(
        cls,
        grid: VoxelGrid,
        classes: tuple[SemanticClass, ...],
        inputs: np.ndarray,
        cells: np.ndarray,
        clean_tsdf: np.ndarray,
        labels: np.ndarray,
        source: str,
    ) -> "Sample":
        """Create a sample by quantising the floating-point `inputs` and `clean_tsdf`."""
        votes = inputs[1:].reshape(len(inputs) - 1, -1)
        voxels = np.flatnonzero(votes.max(axis=0) > 0)
        arrays = {
            "tsdf": np.rint(inputs[0] * TSDF_SCALE),
            "voxels": voxels,
            "votes": np.rint(votes[:, voxels].T * VOTE_SCALE),
            "cells": cells,
            "clean_tsdf": np.rint(clean_tsdf * TSDF_SCALE),
            "labels": labels,
        }
        arrays = {
            name: values.astype(_ARRAY_DTYPES[name], order="C") for name, values in arrays.items()
        }
        return cls(grid, classes, **arrays, source=source)

    @property
    def inputs(self) -> np.ndarray:
        """The (1 + K, X, Z, Y) float32 network input."""
        inputs = np.zeros((1 + self.votes.shape[1], self.tsdf.size), np.float32)
        inputs[0], inputs[1:, self.voxels] = (
            self.tsdf.ravel() / TSDF_SCALE,
            self.votes.T / VOTE_SCALE,
        )
        return inputs.reshape(-1, *self.tsdf.shape)

    def to_bytes(self) -> bytes:
        """Return the content of the `.npz` file."""
        header = _Header(
            grid=self.grid.spec,
            origin_m=self.grid.origin_m.tolist(),
            classes=self.classes,
            source=self.source,
        )
        arrays = {name: getattr(self, name) for name in _ARRAY_DTYPES}
        file = io.BytesIO()
        np.savez_compressed(file, version=VERSION, header=header.model_dump_json(), **arrays)
        return file.getvalue()

    def write_file(self, path: Path) -> None:
        """Write the sample to `path` atomically."""
        write_file(path, self.to_bytes())

    @classmethod
    def read_file(cls, path: Path) -> "Sample":
        """Read and validate the sample at `path`. Raise `InputError` if it is invalid."""
        with check_file(path, _MAX_BYTES).open("rb") as file:
            try:
                return cls._read_archive(path, zipfile.ZipFile(file))
            except InputError:
                raise
            except Exception as error:  # ZIP, zlib and NumPy raise many exception types
                raise InputError(
                    f"{path} is damaged, or not a completion sample: {error}. Generate it again."
                ) from error

    @classmethod
    def _read_archive(cls, path: Path, archive: zipfile.ZipFile) -> "Sample":
        check_version(path, read_npy_entry(archive, "version", _MAX_BYTES).item(), VERSION)
        header = _Header.model_validate_json(read_npy_entry(archive, "header", _MAX_BYTES).item())
        arrays = {name: read_npy_entry(archive, name, _MAX_BYTES) for name in _ARRAY_DTYPES}
        voxels, votes, labels = arrays["voxels"], arrays["votes"], arrays["labels"]
        is_valid = (
            all(arrays[name].dtype == dtype for name, dtype in _ARRAY_DTYPES.items())
            and all(arrays[name].shape == header.grid.shape for name in _VOLUME_DTYPES)
            and votes.ndim == 2
            and votes.shape[1] <= MAX_CLASSES
            and voxels.shape == votes.shape[:1]
            and ((voxels >= 0) & (voxels < header.grid.size)).all()
            and arrays["cells"].max() <= max(CellState)
            and ((labels < len(header.classes)) | (labels == IGNORED)).all()
        )
        if not is_valid:
            raise ValueError("its arrays do not match the grid and the classes in its header")
        grid = VoxelGrid(header.grid, np.array(header.origin_m))
        return cls(grid, header.classes, **arrays, source=header.source)


def find_samples(directory: Path) -> list[Path]:
    """Return the sorted `.npz` files in all `completion` directories at or below `directory`."""
    paths = directory.resolve().rglob("[!.]*.npz")
    return sorted(path for path in paths if path.parent.name == "completion")
