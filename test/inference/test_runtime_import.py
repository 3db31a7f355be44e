import pytest

from reflect_depth_ros import InputError
from reflect_depth_ros.inference import load_model, runtime_import


@pytest.fixture
def offline_cores(tmp_path, monkeypatch):
    (tmp_path / "present").write_text("0-11\n")
    (tmp_path / "online").write_text("0-7\n")
    monkeypatch.setattr(runtime_import, "CPU_DIRECTORY", tmp_path)
    runtime_import.import_onnxruntime.cache_clear()


def test_runtime_that_aborts_with_offline_cores_raises_input_error(
    offline_cores, bundle, tmp_path, monkeypatch
):
    (tmp_path / "onnxruntime.py").write_text("import os; os.kill(os.getpid(), 9)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(InputError, match=r"CPUs 0-7 of 0-11 .*nvpmodel"):
        load_model(bundle)


def test_runtime_that_tolerates_offline_cores_is_used(offline_cores, bundle):
    assert load_model(bundle).backend.name.startswith("cpu")
