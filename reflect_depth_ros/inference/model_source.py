"""Resolves a model source: a shipped model's name, a bundle directory, or a model to convert.

A `str` that equals a shipped name selects the shipped model. A `Path`, or a string such as
`./starter`, always means a directory.
"""

from contextlib import suppress
from pathlib import Path

from ..errors import InputError
from .bundle import MANIFEST_FILE, Bundle
from .manifest import CompletionManifest
from .shipped_bundles import (
    SHIPPED_COMPLETION_MODEL,
    SHIPPED_MODELS,
    open_shipped_bundle,
    open_shipped_completion_bundle,
)


def is_bundle(source: str | Path) -> bool:
    """Return whether `source` is a shipped name or a directory with a bundle manifest.

    Any other source is a checkpoint file or a `transformers` model, by hub name or directory.
    """
    is_shipped = source in (*SHIPPED_MODELS, SHIPPED_COMPLETION_MODEL)
    return is_shipped or (Path(source).expanduser() / MANIFEST_FILE).exists()


def open_bundle(source: str | Path) -> Bundle:
    """Open the depth bundle `source`: a name in `SHIPPED_MODELS`, or a directory."""
    if source in SHIPPED_MODELS:
        return open_shipped_bundle(str(source))
    return Bundle.open_directory(Path(source).expanduser())


def open_completion_bundle(source: str | Path) -> Bundle[CompletionManifest]:
    """Open the completion bundle `source`: `SHIPPED_COMPLETION_MODEL`, or a directory."""
    if source == SHIPPED_COMPLETION_MODEL:
        return open_shipped_completion_bundle()
    return Bundle.open_directory(Path(source).expanduser(), CompletionManifest)


def open_any_bundle(source: str | Path) -> Bundle:
    """Open `source` as a depth or a completion bundle. If neither fits, raise depth's error."""
    if source == SHIPPED_COMPLETION_MODEL:
        return open_shipped_completion_bundle()
    try:
        return open_bundle(source)
    except InputError:
        with suppress(InputError):
            return open_completion_bundle(source)
        raise
