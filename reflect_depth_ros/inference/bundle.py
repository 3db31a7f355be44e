"""A model bundle: a directory with `model.onnx` and `manifest.json`."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from ..errors import InputError
from ..storage import cache
from ..storage.validation import resolve_child_path
from .manifest import BaseManifest, CompletionManifest, Manifest, MultiViewManifest

if TYPE_CHECKING:
    import onnx

GRAPH_FILE = "model.onnx"
MANIFEST_FILE = "manifest.json"
MULTIVIEW_DIRECTORY = "multiview"
MAX_GRAPH_BYTES = 2**31 - 1  # protobuf's limit

M = TypeVar("M", Manifest, CompletionManifest, MultiViewManifest)


@dataclass(frozen=True)
class Bundle(Generic[M]):
    """A network's manifest and the path of its ONNX graph."""

    manifest: M
    graph_path: Path
    multiview: Bundle[MultiViewManifest] | None = None  # refines a depth bundle's output

    @classmethod
    def open_directory(
        cls, directory: Path, manifest_type: type[BaseManifest] = Manifest
    ) -> Bundle:
        """Read the bundle in `directory` as `manifest_type`, or raise `InputError`.

        The graph is validated later, by `read_graph`.
        """
        for name in (MANIFEST_FILE, GRAPH_FILE):
            if not resolve_child_path(directory, name).is_file():
                raise InputError(
                    f"{directory} is not a model bundle: it has no {name}. Use `starter` for "
                    "depth, `rooms` for completion, or a directory written by `reflect-depth "
                    "train` or by `reflect-depth export`, which also converts hub models."
                )
        if (directory / GRAPH_FILE).stat().st_size > MAX_GRAPH_BYTES:
            raise InputError(f"{directory / GRAPH_FILE} is over 2 GiB. Use a smaller model.")
        manifest: Any = manifest_type.read_file(directory / MANIFEST_FILE)
        multiview = None
        if manifest_type is Manifest and (directory / MULTIVIEW_DIRECTORY).exists():
            multiview = Bundle.open_directory(
                resolve_child_path(directory, MULTIVIEW_DIRECTORY), MultiViewManifest
            )
        return cls(manifest, directory / GRAPH_FILE, multiview)

    @classmethod
    def write_directory(cls, directory: Path, manifest: M, graph: bytes) -> Bundle[M]:
        """Write a bundle to the new `directory`. For an atomic write, use `storage.atomic`."""
        directory.mkdir(parents=True)
        (directory / GRAPH_FILE).write_bytes(graph)
        (directory / MANIFEST_FILE).write_text(manifest.model_dump_json(indent=2) + "\n", "utf-8")
        return cls(manifest, directory / GRAPH_FILE)

    def copy_to(self, directory: Path) -> None:
        """Copy this bundle, with its multi-view bundle, to the new `directory`."""
        self.write_directory(directory, self.manifest, self.graph_path.read_bytes())
        if self.multiview is not None:
            self.multiview.copy_to(directory / MULTIVIEW_DIRECTORY)

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of the graph file."""
        return cache.compute_file_digest(self.graph_path)

    def read_graph(self) -> onnx.ModelProto:
        """Return the graph, after checking that it is self-contained and matches the manifest."""
        from .onnx_graph import read_validated_graph  # a cached start never imports onnx

        return read_validated_graph(self.graph_path, self.manifest)
