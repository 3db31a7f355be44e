import pytest

from helpers.fake_tensorrt import FakeGpu
from helpers.tiny_models import write_bundle


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("REFLECT_DEPTH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def bundle(tmp_path, cache):
    return write_bundle(tmp_path / "tiny")


@pytest.fixture
def gpu(monkeypatch, cache):
    return FakeGpu(monkeypatch)
