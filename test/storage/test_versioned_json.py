import re
import zipfile

import pytest
from pydantic import BaseModel

from reflect_depth_ros import InputError
from reflect_depth_ros.storage.versioned_json import JsonFormat

FORMAT = JsonFormat(2, max_bytes=200_000, remedy="Write it again.", version_key="version")
INVALID_DOCUMENTS = {
    "empty": (b"", r"invalid JSON.*Write it again"),
    "not UTF-8": (b'{"\xff": 1}', r"invalid JSON.*Write it again"),
    "too deep": (b"[" * 10**5, r"invalid JSON.*Write it again"),
    "list": (b"[1]", r"not a JSON object.*Write it again"),
    "no version": (b'{"counts": []}', "no valid format version"),
    "newer version": (b'{"version": 3, "counts": "another type"}', "Upgrade"),
    "invalid field": (b'{"version": 2, "counts": [1, "x"]}', r"counts\.1: .*Write it again"),
}


class Document(BaseModel):
    counts: list[int]


def read_from_file(path, content):
    path.write_bytes(content)
    return FORMAT.read_model(path, Document)


def read_from_archive(path, content):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("entry.json", content)
    with zipfile.ZipFile(path) as archive:
        return FORMAT.read_archive_model(path, archive, "entry.json", Document)


@pytest.mark.parametrize("read", [read_from_file, read_from_archive])
@pytest.mark.parametrize("version", [1, 2])
def test_current_and_older_versions_are_read(tmp_path, read, version):
    assert read(tmp_path / "input", b'{"version": %d, "counts": [4]}' % version).counts == [4]


@pytest.mark.parametrize("read", [read_from_file, read_from_archive])
@pytest.mark.parametrize("case", INVALID_DOCUMENTS)
def test_error_names_path_and_cause(tmp_path, read, case):
    content, cause = INVALID_DOCUMENTS[case]
    with pytest.raises(InputError, match=f"{re.escape(str(tmp_path / 'input'))} .*{cause}"):
        read(tmp_path / "input", content)


def test_oversized_file_is_rejected(tmp_path):
    with pytest.raises(InputError, match="200,000"):
        read_from_file(tmp_path / "input", b'{"version": 1, "counts": []}' + b" " * 200_000)


def test_number_of_reported_errors_is_limited(tmp_path):
    with pytest.raises(InputError) as raised:
        FORMAT.validate_fields(tmp_path, {"counts": ["x"] * 1000}, Document)
    assert str(raised.value).count("counts.") == 5
