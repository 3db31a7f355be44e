"""The output directory of a training run. When the run ends, it is also the model's bundle."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from ..errors import InputError
from ..inference.bundle import GRAPH_FILE, MANIFEST_FILE
from ..storage.cache import compute_file_digest, compute_json_digest
from ..storage.output_directory import acquire_output_directory, require_same_settings
from ..storage.versioned_json import JsonFormat
from .devices import get_process_state

FORMAT_VERSION = 1
RUN_FILE = "run.json"
_INPUT_KEY = "input data"
_RUN_FORMAT = JsonFormat(
    FORMAT_VERSION, max_bytes=1 << 20, remedy="Choose another output directory, or remove this one."
)


@contextmanager
def acquire_run_directory(
    output_directory: Path, settings: Mapping[str, object], input_digest: str | None = None
) -> Iterator[None]:
    """Lock `output_directory` for a run, and record `settings` and `input_digest` in run.json.

    Raises `InputError` unless the directory is empty or holds a run with the same values.
    """
    try:
        str(output_directory.resolve()).encode()
    except UnicodeEncodeError:
        raise InputError(
            f"The path {output_directory.resolve()} is not valid UTF-8, which TensorBoard "
            "requires. Choose another output directory."
        ) from None
    settings = {**settings, _INPUT_KEY: input_digest} if input_digest else settings
    with ExitStack() as stack:
        if get_process_state().is_main_process:
            requested = json.loads(json.dumps(settings, default=str))
            if (output_directory / RUN_FILE).exists():
                _require_same_run(output_directory, requested)
            run_text = json.dumps({"format_version": FORMAT_VERSION, **requested}, indent=2)
            stack.enter_context(acquire_output_directory(output_directory, RUN_FILE, run_text))
        get_process_state().wait_for_everyone()
        yield


def compute_files_digest(paths: Iterable[Path]) -> str:
    """Return a digest of the files' contents in order, independent of their names and times."""
    return compute_json_digest([compute_file_digest(path) for path in paths])


def _require_same_run(output_directory: Path, requested: dict[str, object]) -> None:
    # A missing setting counts as None, except the input digest: the first release stored none.
    defaults = dict.fromkeys(requested.keys() - {_INPUT_KEY})
    stored = _RUN_FORMAT.read_fields(output_directory / RUN_FILE)
    require_same_settings(output_directory, defaults | stored, requested)


def install_bundle(output_directory: Path, export: Callable[[Path], object]) -> None:
    """Call `export` on a temporary directory, and move its bundle into `output_directory`.

    The manifest is moved last, so it marks a complete bundle. Does nothing if one exists.
    """
    if not (output_directory / MANIFEST_FILE).exists():
        with TemporaryDirectory(
            dir=output_directory, prefix=".partial-", suffix="-bundle"
        ) as temporary:
            export(bundle := Path(temporary) / "bundle")
            for name in (GRAPH_FILE, MANIFEST_FILE):
                (bundle / name).replace(output_directory / name)
