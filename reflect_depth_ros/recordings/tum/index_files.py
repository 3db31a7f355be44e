"""The text lists of the TUM RGB-D layout: a stamp in seconds, then a file name or a pose."""

import re
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

import numpy as np

from ...errors import InputError
from ...geometry.trajectory import SECOND_NS, Pose, Trajectory
from ...geometry.transforms import to_quaternion
from ...storage.validation import check_file

_POSE_COLUMNS = ["tx", "ty", "tz", "qx", "qy", "qz", "qw"]
POSE_HEADING = f"# timestamp {' '.join(_POSE_COLUMNS)}"
MAX_LIST_BYTES = 2**27  # about a million pose lines
_MAX_LINE_LENGTH = 8192  # characters: twice the longest path on Linux
_SEPARATOR = re.compile(r"[\s,;]+")
_SUFFIX = r"\.(?i:png|jpe?g|bmp|p[pg]m|tiff?|webp|gif)"
# A data row, even with an invalid stamp: it starts with a number, has two decimals or an image.
_DATA_ROW = re.compile(rf'^[\s"+.-]*\d|\d\.\d.*\d\.\d|\w{_SUFFIX}[\s",;]*$')
_EXTRA_COLUMN = re.compile(rf'{_SUFFIX}"?[\s,;]+[^\s,;"]')
_COMMENT = re.compile(r"#(?!(VALUE|REF|NUM|DIV/0|NULL)!|N/A|NAME\?)")  # not a spreadsheet's error


def format_stamp(stamp_ns: int) -> str:
    """Return `stamp_ns` in seconds, with nine decimals."""
    return f"{stamp_ns // SECOND_NS}.{stamp_ns % SECOND_NS:09d}"


def format_pose(stamp_ns: int, T: np.ndarray) -> str:
    """Return the line of a pose list for the 4x4 transform `T`, as in `POSE_HEADING`."""
    numbers = np.concatenate(to_quaternion(T)).tolist()
    return " ".join([format_stamp(stamp_ns), *map(str, numbers)])


def read_file_list(path: Path) -> dict[int, Path]:
    """Return the files of `rgb.txt` or `depth.txt` by `stamp_ns`, in order of time."""
    files: dict[int, Path] = {}
    for line_number, stamp_ns, name in _iter_rows(path):
        if _EXTRA_COLUMN.search(name):
            raise InputError(
                f"{path}, line {line_number}: there is a column after the file name. Write "
                "`timestamp filename`, with colour and depth in separate lists."
            )
        file = path.parent / name.strip(",;\"' \t").replace("\\", "/")
        if not name or files.setdefault(stamp_ns, file) != file:
            raise InputError(
                f"{path}, line {line_number}: each stamp needs one file name after it."
            )
    return dict(sorted(files.items()))


def read_pose_list(path: Path, max_gap_s: float) -> Trajectory:
    """Read `groundtruth.txt`, skipping non-finite poses, which mark lost tracking."""
    rows = []
    for line_number, stamp_ns, remainder in _iter_rows(path):
        cells = _split_cells(remainder.partition("#")[0])
        try:
            if len(cells) != len(_POSE_COLUMNS):
                raise ValueError(f"Found {len(cells) + 1} columns.")
            values = [float(cell) for cell in cells]
            if abs(sum(values)) < float("inf"):
                rows.append((stamp_ns, Pose.create_validated(values[:3], values[3:])))
        except ValueError as error:
            raise InputError(
                f"{path}, line {line_number}: {error} Write `timestamp {' '.join(_POSE_COLUMNS)}`, "
                "with decimal points."
            ) from error
    if not rows:
        raise InputError(f"{path} contains no pose. Write `timestamp {' '.join(_POSE_COLUMNS)}`.")
    trajectory = Trajectory(path.name, max_gap_s)
    for stamp_ns, pose in sorted(rows, key=lambda row: row[0]):
        trajectory.insert_pose(stamp_ns, pose)
    return trajectory


def _split_cells(text: str) -> list[str]:
    return [cell for cell in _SEPARATOR.split(text.replace('"', "")) if cell]


def _iter_rows(path: Path) -> Iterator[tuple[int, int, str]]:
    """Yield the line number, `stamp_ns` and remaining text of each data row."""
    is_in_heading = True
    for line_number, line in _iter_lines(path):
        first_cell, *remainder = _SEPARATOR.split(line.strip().lstrip('"'), maxsplit=1)
        is_comment = _COMMENT.match(first_cell)
        if is_in_heading and (is_comment or not _DATA_ROW.search(line)):
            _check_heading(path, line_number, line)
        elif _split_cells(line) and not is_comment:
            is_in_heading = False
            yield (
                line_number,
                _parse_stamp_ns(path, line_number, first_cell.rstrip('"')),
                "".join(remainder),
            )


def _iter_lines(path: Path) -> Iterator[tuple[int, str]]:
    with check_file(path, MAX_LIST_BYTES).open(encoding="utf-8-sig") as file:
        try:
            for line_number, line in enumerate(
                iter(lambda: file.readline(_MAX_LINE_LENGTH), ""), 1
            ):
                if len(line) == _MAX_LINE_LENGTH or "\0" in line:
                    raise InputError(
                        f"{path}, line {line_number} is not a line of text. Save it as UTF-8."
                    )
                yield line_number, line
        except UnicodeDecodeError as error:
            raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def _check_heading(path: Path, line_number: int, line: str) -> None:
    """Reject a heading with reordered columns, which would parse as valid but wrong poses."""
    column_names = [
        cell for cell in _split_cells(line.lower().lstrip("#")) if cell in _POSE_COLUMNS
    ]
    if column_names != [column for column in _POSE_COLUMNS if column in column_names]:
        raise InputError(
            f"{path}, line {line_number}: the columns are {' '.join(column_names)}. "
            f"Put them in the order `timestamp {' '.join(_POSE_COLUMNS)}`."
        )


def _parse_stamp_ns(path: Path, line_number: int, text: str) -> int:
    try:
        seconds = Decimal(text)  # a float would lose the nanoseconds of a Unix time
        if 0 <= seconds < 2**31:
            return round(seconds * SECOND_NS)
    except ArithmeticError:
        pass
    raise InputError(
        f"{path}, line {line_number}: {text[:40]!r} is not a time in seconds. "
        "Start each line with a timestamp, or with # for a comment."
    )
