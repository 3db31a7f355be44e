import pytest

from reflect_depth_ros import InputError
from reflect_depth_ros.storage.output_directory import (
    acquire_output_directory,
    require_same_settings,
)

STATE_FILE = "state.json"


def test_state_file_is_created_once(tmp_path):
    for initial_state in "first", "second":
        with acquire_output_directory(tmp_path / "new", STATE_FILE, initial_state):
            assert (tmp_path / "new" / STATE_FILE).read_text() == "first"


def test_unrelated_directory_is_rejected_and_unchanged(tmp_path):
    (tmp_path / "notes.txt").touch()
    with (
        pytest.raises(InputError, match="already exists"),
        acquire_output_directory(tmp_path, STATE_FILE, ""),
    ):
        pass
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_temporary_files_are_removed_only_by_lock_holder(tmp_path):
    temporary_path = tmp_path / ".partial-0123abcd-mesh.ply"
    with acquire_output_directory(tmp_path, STATE_FILE, ""):
        temporary_path.touch()
        with (
            pytest.raises(InputError, match="Another run"),
            acquire_output_directory(tmp_path, STATE_FILE, ""),
        ):
            pass
        assert temporary_path.exists()
    with acquire_output_directory(tmp_path, STATE_FILE, ""):
        assert not temporary_path.exists()


def test_only_common_settings_are_compared(tmp_path):
    stored = {"seed": 0, "steps": 20, "removed": 1}
    require_same_settings(tmp_path, stored, {"seed": 0, "steps": 20, "added": 1})
    with pytest.raises(InputError, match=r"other steps \(stored 20, requested 21\)\. "):
        require_same_settings(tmp_path, stored, {"seed": 0, "steps": 21})
