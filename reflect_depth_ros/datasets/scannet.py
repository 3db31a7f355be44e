"""ScanNet (Dai et al. 2017) as its SensReader exports it, and lists of its scenes and frames."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..geometry import Calibration, Camera, DepthFrame, Rectifier
from ..geometry.trajectory import SECOND_NS
from ..geometry.transforms import is_rigid
from ..image_io.files import read_depth_png, read_rgb
from ..storage.validation import check_file

RATE_HZ = 30  # the export has no timestamps, so they are derived from frame numbers
_MAX_LIST_BYTES = 4 << 20  # about 200,000 entries
_MAX_MATRIX_BYTES = 4096  # 16 numbers as text
_SCENE_PATTERN = r"(scene[0-9]{4}_[0-9]{2})"
_FRAME_PATTERN = _SCENE_PATTERN + r'["\s,;/\\]+(?:color[/\\])?([0-9]{1,9})(?:\.jpg)?'
_EXPORT_REMEDY = (
    "Export the scene with ScanNet's SensReader, with --export_color_images --export_depth_images "
    "--export_poses --export_intrinsics."
)


def read_scene_list(path: Path) -> list[str]:
    """Return the scene names in a split file, such as scannetv2_val.txt."""
    return list(
        dict.fromkeys(match[1] for match in _read_entries(path, _SCENE_PATTERN, "scene0011_00"))
    )


def read_frame_list(path: Path) -> set[tuple[str, int]]:
    """Return the (scene, frame number) pairs in a list, such as ScanNet-Reflection's."""
    return {
        (match[1], int(match[2]))
        for match in _read_entries(path, _FRAME_PATTERN, "scene0011_00 120")
    }


def find_scene(name: str, roots: Collection[Path]) -> Path:
    """Return the directory of the scene `name` in the first of `roots` that has it."""
    for root in roots:
        if (root / name / "color").is_dir():
            return root / name
    raise InputError(
        f"There is no {name}/color in {' or '.join(map(str, roots))}. {_EXPORT_REMEDY}"
    )


def read_scene(
    scene: Path, size: tuple[int, int], step: int, extra_numbers: Collection[int] = ()
) -> Iterator[tuple[int, DepthFrame]]:
    """Yield the number and the frame of every `step`th image, and of `extra_numbers`.

    Depth is registered to the colour camera, and both are resized to `size` (width, height). Frames
    in which ScanNet lost its tracking are skipped.
    """
    exported_numbers = {
        int(path.stem) for path in (scene / "color").glob("*.jpg") if path.stem.isdecimal()
    }
    for number in sorted(
        {number for number in exported_numbers if number % step == 0} | set(extra_numbers)
    ):
        try:
            if (T_world_cam := _read_pose(scene / f"pose/{number}.txt")) is None:
                continue
            rgb = read_rgb(scene / f"color/{number}.jpg")
            depth_m = read_depth_png(scene / f"depth/{number}.png")
            color_camera = _read_camera(scene / "intrinsic/intrinsic_color.txt", rgb)
            depth_camera = _read_camera(scene / "intrinsic/intrinsic_depth.txt", depth_m)
        except FileNotFoundError as error:
            raise InputError(f"{error.filename} is missing. {_EXPORT_REMEDY}") from error
        rgb = Rectifier(Calibration.from_pinhole(color_camera), *size).color(rgb)
        depth_m = Rectifier(Calibration(depth_camera, color_camera), *size).rectify_nearest(depth_m)
        stamp_ns, camera = SECOND_NS + number * SECOND_NS // RATE_HZ, color_camera.with_size(*size)
        yield number, DepthFrame(stamp_ns, "camera", camera, T_world_cam, depth_m, rgb=rgb)


def _read_entries(path: Path, pattern: str, example: str) -> list[re.Match[str]]:
    text = check_file(path, _MAX_LIST_BYTES).read_text("utf-8-sig", "replace")
    entries, remedy = [], f"Write one entry a line, such as `{example}`, as UTF-8."
    for number, line in enumerate(text.splitlines(), 1):
        if entry := line.partition("#")[0].strip().strip(' \t",;'):
            if not (match := re.fullmatch(pattern, entry)):
                raise InputError(f"{path}, line {number}: cannot read {entry[:40]!r}. {remedy}")
            entries.append(match)
    if not entries:
        raise InputError(f"{path} has no entries. {remedy}")
    return entries


def _read_matrix(path: Path) -> np.ndarray:
    tokens = check_file(path, _MAX_MATRIX_BYTES).read_text("utf-8-sig", "replace").split()
    try:
        return np.array([float(token) for token in tokens]).reshape(4, 4)
    except ValueError as error:
        raise InputError(f"{path} is not a 4x4 matrix ({error}). {_EXPORT_REMEDY}") from error


def _read_pose(path: Path) -> np.ndarray | None:
    if not np.isfinite(T := _read_matrix(path)).all():
        return None
    if not is_rigid(T := np.vstack([T[:3], (0, 0, 0, 1)])):
        raise InputError(f"{path} is not a rigid transform. {_EXPORT_REMEDY}")
    return T


def _read_camera(path: Path, image: np.ndarray) -> Camera:
    (height, width), K = image.shape[:2], _read_matrix(path)
    fx, fy, cx, cy = K[[0, 1, 0, 1], [0, 1, 2, 2]].tolist()
    is_centered = abs(cx / width - 0.5) < 0.1 and abs(cy / height - 0.5) < 0.1
    if not (is_centered and all(0.1 < focal_px / width < 10 for focal_px in (fx, fy))):
        raise InputError(
            f"{path} (fx {fx:g}, fy {fy:g}, cx {cx:g}, cy {cy:g}) is not in the pixels of a "
            f"{width}x{height} image. Export the images at their full size."
        )
    return Camera(width, height, fx, fy, cx, cy)
