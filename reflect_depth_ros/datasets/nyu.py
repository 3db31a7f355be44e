"""NYU Depth v2 with Guo and Hoiem's labels, in SSCNet's layout or in 3D-Sketch's prepared one."""

import math
import tokenize
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from ..errors import InputError
from ..geometry import Camera
from ..geometry.transforms import is_rigid
from ..geometry.voxel_grid import PAPER_GRID_SPEC, VoxelGrid
from ..image_io.files import decode_depth_png, decode_rgb
from ..semantic_classes import IGNORED
from ..storage.validation import check_file
from ..storage.zip_archive import read_npy_entry
from .label_downsampling import downsample_labels

Split = Literal["train", "test"]

CAMERA = Camera(640, 480, 518.8579, 518.8579, 320.0, 240.0)
SUBDIVISIONS = 4  # SSCNet's voxels along the side of one output voxel
_CLASS_COUNT = 12  # empty space and 11 object classes
# Indexed by SSCNet's label. `_CLASS_COUNT` marks an invalid label.
_CLASS_BY_LABEL = np.full(256, _CLASS_COUNT, np.uint8)
_CLASS_BY_LABEL[:19] = 0, 1, 2, 3, 4, 11, 5, 6, 7, 8, 8, 10, 10, 10, 11, 11, 9, 8, 11
_CLASS_BY_LABEL[19:37] = 11, 11, 11, 11, 11, 11, 11, 11, 10, 10, 11, 8, 10, 11, 9, 11, 11, 11
_CLASS_BY_LABEL[IGNORED] = IGNORED
_HEADER_FLOAT_COUNT = 19  # the grid's origin (3) and T_world_cam (16)
_MAX_BYTES = 2**26  # per file: over 8 bytes for each of SSCNet's 240x144x240 voxels
_PIXEL_COUNT = CAMERA.width * CAMERA.height
_ARCHIVE_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, tokenize.TokenError, EOFError, OSError, RuntimeError),
    *(KeyError, SyntaxError, TypeError, ValueError),
)


@dataclass(frozen=True)
class RawFrame:
    """A frame in SSCNet's layout. `labels` is (60, 36, 60)."""

    rgb: np.ndarray
    labels: np.ndarray
    grid: VoxelGrid
    T_world_cam: np.ndarray
    depth_m: np.ndarray
    clean_depth_m: np.ndarray | None  # NYUCAD's


@dataclass(frozen=True)
class PreparedFrame:
    """A frame in 3D-Sketch's layout. Every volume is (60, 36, 60)."""

    rgb: np.ndarray
    labels: np.ndarray
    weighted: np.ndarray  # bool: the voxels with a non-zero label weight
    mapping: np.ndarray  # each voxel's pixel index, or -1
    tsdf: np.ndarray
    clean_tsdf: np.ndarray | None


def find_frames(root: Path, split: Split) -> list[Path]:
    """Return one path per frame, for `read_frame`. `.bin` files in `root` are test frames."""
    root = root.expanduser()
    paths = sorted((root / "NYU" / split / "RGB").glob("NYU*_rgb.png"))
    paths = paths or sorted((root / f"NYU{split}").glob("NYU*.bin"))
    if not paths and split == "test":
        paths = sorted(root.glob("NYU*.bin"))
    if not paths:
        raise InputError(
            f"{root} has no {split} frames of NYU. Give the directory that contains "
            f"NYU{split}/*.bin (SSCNet's layout) or NYU/{split}/RGB (the prepared one)."
        )
    return paths


def read_frame(path: Path) -> RawFrame | PreparedFrame:
    """Read a frame from a path that `find_frames` returned."""
    try:
        return _read_raw_frame(path) if path.suffix == ".bin" else _read_prepared_frame(path)
    except FileNotFoundError as error:
        raise InputError(f"{path.name} needs {error.filename}. Complete the data set.") from error


def _read_raw_frame(path: Path) -> RawFrame:
    grid, T_world_cam, labels = read_labels(path)
    stem = path.stem.split("_")[0]
    image_path = next(path.parent.glob(f"{stem}_*rgb.*"), path.with_name(f"{stem}_rgb.png"))
    depth_path = path.with_suffix(".png")
    cad_directory = path.parent.parent / path.parent.name.replace("NYU", "NYUCAD")
    has_cad = cad_directory != path.parent and cad_directory.is_dir()
    clean_depth_m = _read_depth_m(cad_directory / depth_path.name) if has_cad else None
    return RawFrame(
        _read_rgb(image_path), labels, grid, T_world_cam, _read_depth_m(depth_path), clean_depth_m
    )


def read_labels(path: Path) -> tuple[VoxelGrid, np.ndarray, np.ndarray]:
    """Return the grid, `T_world_cam` and the voxel classes of one of SSCNet's `.bin` files.

    The file holds run-length encoded labels at `SUBDIVISIONS` times the grid's resolution.
    """
    data = check_file(path, _MAX_BYTES).read_bytes()
    if len(data) <= 4 * _HEADER_FLOAT_COUNT or (len(data) - 4 * _HEADER_FLOAT_COUNT) % 8:
        raise _create_damage_error(path, "it is truncated")
    header = np.frombuffer(data, "<f4", _HEADER_FLOAT_COUNT)
    if not (np.abs(header) < 1e4).all():
        raise _create_damage_error(path, "its origin or pose is out of range")
    origin_m, T_world_cam = header[:3].astype(float), header[3:].astype(float).reshape(4, 4)
    if not is_rigid(T_world_cam):
        raise _create_damage_error(path, "its pose is not rigid")
    labels, run_lengths = (
        np.frombuffer(data, "<u4", offset=4 * _HEADER_FLOAT_COUNT).reshape(-1, 2).T
    )
    grid = VoxelGrid(PAPER_GRID_SPEC, origin_m)
    shape = grid.refine_voxels(SUBDIVISIONS).spec.shape
    if run_lengths.sum(dtype=np.uint64) != math.prod(shape):
        raise _create_damage_error(path, f"its runs do not fill {shape} voxels")
    if labels.max() > IGNORED or (_CLASS_BY_LABEL[labels] == _CLASS_COUNT).any():
        raise _create_damage_error(path, "it has labels other than 0 to 36 and 255")
    fine_labels = np.repeat(_CLASS_BY_LABEL[labels], run_lengths).reshape(shape)
    return grid, T_world_cam, downsample_labels(fine_labels, SUBDIVISIONS, _CLASS_COUNT)


def _read_prepared_frame(image_path: Path) -> PreparedFrame:
    nyu_directory, name = image_path.parents[2], f"{image_path.stem[3:].split('_')[0]}.npz"
    cad_directory = nyu_directory.with_name("NYUCAD")
    labels = _read_volume(nyu_directory / "Label" / name)
    if not np.isin(labels, [*range(_CLASS_COUNT), IGNORED]).all():
        raise _create_damage_error(
            nyu_directory / "Label" / name, "it has labels other than 0 to 11 and 255"
        )
    mapping = _read_volume(nyu_directory / "Mapping" / name)
    if mapping.min() < 0 or mapping.max() > _PIXEL_COUNT:
        raise _create_damage_error(
            nyu_directory / "Mapping" / name, f"it has pixels outside 0 to {_PIXEL_COUNT}"
        )
    return PreparedFrame(
        _read_rgb(image_path),
        labels.astype(np.uint8),
        _read_volume(nyu_directory / "TSDF" / name, "arr_1") != 0,
        np.where(mapping < _PIXEL_COUNT, mapping.astype(np.int32), -1),
        _read_tsdf(nyu_directory / "TSDF" / name),
        _read_tsdf(cad_directory / "TSDF" / name) if cad_directory.is_dir() else None,
    )


def _read_tsdf(path: Path) -> np.ndarray:
    tsdf = _read_volume(path)
    if np.abs(tsdf).max() > 1.001:
        raise _create_damage_error(path, "its TSDF has values outside -1 to 1")
    return tsdf.astype(np.float32).clip(-1, 1)


def _read_volume(path: Path, name: str = "arr_0") -> np.ndarray:
    with check_file(path, _MAX_BYTES).open("rb") as file:
        try:
            volume = read_npy_entry(zipfile.ZipFile(file), name, _MAX_BYTES)
        except _ARCHIVE_ERRORS as error:
            raise _create_damage_error(path, str(error)) from error
    if volume.size != PAPER_GRID_SPEC.size or volume.dtype.kind not in "biuf":
        raise _create_damage_error(path, f"{name} is not {PAPER_GRID_SPEC.size} numbers")
    if not np.isfinite(volume).all():
        raise _create_damage_error(path, f"{name} is not finite")
    return volume.reshape(PAPER_GRID_SPEC.shape)


def _read_rgb(path: Path) -> np.ndarray:
    return _check_resolution(path, decode_rgb(check_file(path, _MAX_BYTES).read_bytes(), path))


def _read_depth_m(path: Path) -> np.ndarray:
    raw_depth = _check_resolution(
        path, decode_depth_png(check_file(path, _MAX_BYTES).read_bytes(), path)
    )
    depth_mm = (raw_depth >> 3) | (raw_depth << 13)  # SSCNet stores it rotated by 3 bits
    return depth_mm / np.float32(1000)


def _check_resolution(path: Path, image: np.ndarray) -> np.ndarray:
    if image.shape[:2] != (CAMERA.height, CAMERA.width):
        raise _create_damage_error(path, f"it is not {CAMERA.width}x{CAMERA.height}")
    return image


def _create_damage_error(path: Path, problem: str) -> InputError:
    return InputError(f"{path} is damaged, or not NYU's: {problem}. Restore it from the data set.")
