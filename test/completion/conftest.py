import pytest


@pytest.fixture(scope="session")
def completion_bundle(tmp_path_factory):
    from helpers.completion_model import write_completion_bundle

    return write_completion_bundle(tmp_path_factory.mktemp("bundles") / "guesser")
