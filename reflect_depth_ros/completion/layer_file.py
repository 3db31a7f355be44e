"""Stores the semantic layer as entries of the map file. docs/completion.md has the format."""

import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from ..config import CompletionConfig
from ..config.base import Settings
from ..geometry.voxel_grid import GridSpec
from ..inference import CompletionManifest
from ..mapping import TsdfMap
from ..mapping.map_file import LAYER_PREFIX, open_archive
from ..mapping.submaps.collection import SubmapCollection
from ..semantic_classes import MAX_CLASSES, ClassName, assign_colors
from ..storage.versioned_json import JsonFormat
from ..storage.zip_archive import read_entry
from .semantic_layer import SemanticLayer, SubmapFloor
from .semantic_voxels import Semantics, read_semantics

VERSION = 1
_INDEX_ENTRY = "semantics.json"
_TILE_ENTRY = "semantics/{}"
_INDEX_FORMAT = JsonFormat(
    VERSION, max_bytes=2**23, remedy="Restore it from a copy.", version_key="version"
)

_TileCoordinate = Annotated[int, Field(gt=-(2**31), lt=2**31)]
_TileEntry = tuple[int, Annotated[float, Field(gt=-1e9, lt=1e9)], _TileCoordinate, _TileCoordinate]
SavedTiles = list[tuple[_TileEntry, int]]  # each with its ID in the `TileStore`


class _Index(Settings):
    """The content of `semantics.json`."""

    version: int = VERSION
    voxel_size_m: float
    height: int
    input_classes: tuple[str, ...] = Field(max_length=MAX_CLASSES)
    classes: tuple[ClassName, ...] = Field(min_length=1, max_length=MAX_CLASSES)
    tiles: list[_TileEntry]  # submap ID, floor height in metres, tile x, tile y

    @classmethod
    def from_manifest(cls, manifest: CompletionManifest, tiles: list[_TileEntry]) -> "_Index":
        return cls(
            voxel_size_m=manifest.grid.voxel_size_m,
            height=manifest.grid.shape[1],
            input_classes=manifest.input_classes,
            classes=tuple(entry.name for entry in manifest.classes),
            tiles=tiles,
        )


def iter_entries(layer: SemanticLayer, manifest: CompletionManifest) -> Iterator[tuple[str, bytes]]:
    """Yield the (name, content) entries of `layer`, which must not change until the last."""
    tiles = list(layer.iter_tiles())
    tile_entries = [
        (tile.submap_floor.submap.id, tile.submap_floor.floor_z_m, *tile.coordinates)
        for tile in tiles
    ]
    yield _INDEX_ENTRY, _Index.from_manifest(manifest, tile_entries).model_dump_json().encode()
    for tile_index, tile in enumerate(tiles):
        yield _TILE_ENTRY.format(tile_index), layer.store.read_tile(tile.tile_id).tobytes()


def has_layer(path: Path) -> bool:
    """Return whether the map file `path` contains a semantic layer."""
    with open_archive(path) as archive:
        return LAYER_PREFIX + _INDEX_ENTRY in archive.namelist()


def read_tiles(path: Path, layer: SemanticLayer, manifest: CompletionManifest) -> SavedTiles | None:
    """Read the tiles of the map file `path` into the store of the empty `layer`.

    Return None if the file's classes or voxel grid differ from those of `manifest`.
    """
    with open_archive(path) as archive:
        index = _INDEX_FORMAT.read_archive_model(path, archive, LAYER_PREFIX + _INDEX_ENTRY, _Index)
        if index != _Index.from_manifest(manifest, index.tiles):
            return None
        return _read_indexed_tiles(archive, index, layer)


def load_semantics(path: Path, tsdf: TsdfMap) -> Semantics | None:
    """Return the voxels of the map file `path`, or None if it has no layer. It needs no model.

    `tsdf` is the map that was loaded from the same file.
    """
    if not has_layer(path):
        return None
    with open_archive(path) as archive:
        index = _INDEX_FORMAT.read_archive_model(path, archive, LAYER_PREFIX + _INDEX_ENTRY, _Index)
        layer = SemanticLayer(
            GridSpec((1, index.height, 1), index.voxel_size_m),
            len(index.input_classes),
            len(index.classes),
            CompletionConfig().memory_budget_bytes,
        )
        attach_tiles(layer, _read_indexed_tiles(archive, index, layer), tsdf.submaps)
    placed_ids = {submap.id for submap in tsdf.submaps.list_placed()}
    tiles = (tile for tile in layer.iter_tiles() if tile.submap_floor.submap.id in placed_ids)
    return read_semantics(layer, tiles, tsdf, assign_colors(index.classes))


def attach_tiles(layer: SemanticLayer, tiles: SavedTiles, submaps: SubmapCollection) -> None:
    """Attach `tiles` to `submaps`. Discard those whose submap was dropped during the save."""
    for (submap_id, floor_z_m, x, y), tile_id in tiles:
        if submap_id in submaps.by_id:
            layer.add_tile(SubmapFloor(submaps.by_id[submap_id], floor_z_m), (x, y), tile_id)
        else:
            layer.store.remove_tile(tile_id)


def _read_indexed_tiles(
    archive: zipfile.ZipFile, index: _Index, layer: SemanticLayer
) -> SavedTiles:
    if len(set(index.tiles)) < len(index.tiles):
        raise ValueError("the index lists a semantic tile twice")
    return [
        (entry, layer.store.add_tile(_read_tile(archive, tile_index, layer)))
        for tile_index, entry in enumerate(index.tiles)
    ]


def _read_tile(archive: zipfile.ZipFile, tile_index: int, layer: SemanticLayer) -> np.ndarray:
    data = read_entry(
        archive, LAYER_PREFIX + _TILE_ENTRY.format(tile_index), layer.store.tile_bytes
    )
    content = np.frombuffer(data, np.uint8).reshape(layer.store.shape).copy()
    if content[..., -1].max() >= layer.output_class_count:
        raise ValueError(f"semantic tile {tile_index} has a label out of range")
    return content
