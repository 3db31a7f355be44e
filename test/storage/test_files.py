from pathlib import Path

import pytest

from reflect_depth_ros import InputError
from reflect_depth_ros.storage.atomic import require_empty_directory, write_atomically
from reflect_depth_ros.storage.validation import check_version


def test_failed_write_keeps_old_file_and_leaves_no_temporary_file(tmp_path):
    path = tmp_path / "map.tsdf"
    path.write_text("old")
    with pytest.raises(OSError, match="disk full"), write_atomically(path) as temporary_path:
        temporary_path.write_text("half")
        raise OSError("disk full")
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_directory_appears_only_when_complete(tmp_path):
    with write_atomically(output_directory := tmp_path / "a" / "bundle") as temporary_path:
        temporary_path.mkdir()
        (temporary_path / "file").write_text("new")
        assert not output_directory.exists()
    assert (output_directory / "file").read_text() == "new"
    with pytest.raises(InputError, match="already exists"):
        require_empty_directory(output_directory)


@pytest.mark.parametrize(
    ("version", "remedy"), [(3, "Upgrade"), ("1", "Restore"), (True, "Restore")]
)
def test_unreadable_version_error_states_remedy(tmp_path, version, remedy):
    with pytest.raises(InputError, match=remedy):
        check_version(tmp_path, version, newest_version=2)


@pytest.mark.parametrize("name", [".", "../link", "../volume"])
def test_an_empty_directory_is_filled_and_keeps_its_inode(tmp_path, monkeypatch, name):
    (volume := tmp_path / "volume").mkdir()
    (volume / "lost+found").mkdir()
    (tmp_path / "link").symlink_to(volume)
    monkeypatch.chdir(volume)
    inode = volume.stat().st_ino
    require_empty_directory(Path(name))
    with write_atomically(Path(name)) as temporary_path:
        temporary_path.mkdir()
        (temporary_path / "file").write_text("new")
    assert volume.stat().st_ino == inode
    assert sorted(path.name for path in volume.iterdir()) == ["file", "lost+found"]


def test_a_directory_that_another_writer_filled_is_not_overwritten(tmp_path):
    with (
        pytest.raises(InputError, match="already exists"),
        write_atomically(tmp_path) as temporary_path,
    ):
        temporary_path.mkdir()
        (temporary_path / "file").write_text("second")
        (tmp_path / "file").write_text("first")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["first"]


def test_an_unwritable_output_directory_is_refused_at_the_start(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="not writable"):
        require_empty_directory(tmp_path / "file" / "out")
