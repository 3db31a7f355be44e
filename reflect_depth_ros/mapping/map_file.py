"""Read and write `.tsdf` files: a ZIP of a manifest and page records. See docs/formats.md."""

import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from ..compute.executor import MapExecutor, iterate_on_executor
from ..config import MapConfig
from ..errors import InputError
from ..geometry.transforms import is_rigid
from ..storage.atomic import write_atomically
from ..storage.spill_database import SpillDatabase
from ..storage.versioned_json import JsonFormat
from ..storage.zip_archive import read_entry
from .ground.tiles import TILE_RECORD_BYTES, GroundTiles, decode_tile, encode_tile
from .mapper import Mapper
from .submaps.collection import MAP_FRAME, Submap, SubmapCollection
from .voxels.layout import (
    BLOCK_BYTES,
    MAX_PAGE_COORDINATE,
    SUBMAP_SHIFT,
    decode_page_keys,
    encode_page_keys,
)
from .voxels.page_codec import MAX_RECORD_BYTES, decode_page
from .voxels.page_store import BATCH_PAGES, PageStore

VERSION = 1
LAYER_PREFIX = "layers/"
_GROUND_PREFIX = LAYER_PREFIX + "ground/"
_MANIFEST_NAME = "map.json"
_MAX_SUBMAP_COUNT = 2**15  # as many as fit within the manifest's size limit
_SUBMAP_ID_BITS = 20  # so that a page key fits in an int64
_MANIFEST_FORMAT = JsonFormat(
    VERSION,
    max_bytes=2**24,  # a submap needs under 512 bytes
    remedy="Restore it from a copy.",
    version_key="version",
)
_Metres = Annotated[float, Field(gt=-1e9, lt=1e9)]


class _SavedSubmap(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    id: int = Field(gt=0, lt=2**_SUBMAP_ID_BITS)
    frame: int = Field(ge=0, lt=2**31)
    T_frame_submap: list[list[float]]
    center_m: tuple[_Metres, _Metres, _Metres]
    radius_m: float = Field(ge=0)
    floor_z_m: _Metres | None
    floor_confirmed: bool = True  # so that a file without this field keeps its free cells
    pages: int = Field(ge=0)
    needs_projection: bool = True  # a file without this field has no ground layer


class MapManifest(BaseModel):
    """The contents of `map.json`. `left_at_m` is `Relocalizer.resume_position_m`."""

    version: int
    voxel_size_m: float
    truncation_voxels: float
    max_depth_m: float
    min_weight: float
    obstacle_min_height_m: float | None = None  # the band of the ground layer
    obstacle_max_height_m: float | None = None
    submaps: list[_SavedSubmap] = Field(max_length=_MAX_SUBMAP_COUNT)
    left_at_m: tuple[_Metres, _Metres, _Metres] | None = None

    def get_settings(self) -> dict[str, float]:
        """Return the `MapConfig` fields that the map was built with."""
        return self.model_dump(exclude={"version", "submaps", "left_at_m"}, exclude_none=True)


class MapContents(NamedTuple):
    """A validated file, ready to replace the contents of a live map."""

    submaps: tuple[Submap, ...]
    spill: SpillDatabase  # their pages, in a new temporary file
    block_counts: dict[int, int]  # by page key
    resume_position_m: np.ndarray | None
    ground_tiles: GroundTiles | None = None


def save_map(
    path: Path,
    config: MapConfig,
    store: PageStore,
    mapper: Mapper,
    layers: Iterable[tuple[str, bytes]],
    executor: MapExecutor,
    defines_map: bool,
) -> None:
    """Write the map to `path` atomically. Each read of the live map runs on `executor`."""
    submaps: dict[int, Submap] = {}
    page_counts: Counter[int] = Counter()
    with (
        write_atomically(path) as temporary_path,
        zipfile.ZipFile(temporary_path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        batches = _iterate_record_batches(store, mapper.submaps, submaps)
        for batch in iterate_on_executor(batches, executor):
            for key, record in batch:
                archive.writestr(_format_page_key(key), record)
                page_counts[key >> SUBMAP_SHIFT] += 1
        saved = list(submaps.values())
        for batch in iterate_on_executor(
            _iterate_tile_batches(mapper.ground.tiles, saved), executor
        ):
            for key, record in batch:
                archive.writestr(_GROUND_PREFIX + _format_page_key(key), record)
        manifest = executor(
            partial(_build_manifest, config, mapper, saved, page_counts, defines_map)
        )
        archive.writestr(_MANIFEST_NAME, manifest.model_dump_json())
        for name, content in layers:
            archive.writestr(LAYER_PREFIX + name, content)


def _iterate_record_batches(
    store: PageStore, submaps: SubmapCollection, visited: dict[int, Submap]
) -> Iterator[list[tuple[int, bytes]]]:
    """Yield batches of (page key, record), and add each submap to `visited`.

    Fusion may continue between batches. A submap loses only voxels that a newer one has observed,
    so saving the oldest first omits no surface.
    """
    while unvisited := [submap for submap in submaps.by_id.values() if submap.id not in visited]:
        for submap in unvisited:
            visited[submap.id] = submap
            keys = sorted(store.submap_keys.get(submap.id, ()))
            for start in range(0, len(keys), BATCH_PAGES):
                batch = keys[start : start + BATCH_PAGES]
                yield [(key, store.serialize_page(key)) for key in batch if key in store]


def _iterate_tile_batches(
    tiles: GroundTiles, submaps: list[Submap]
) -> Iterator[list[tuple[int, bytes]]]:
    keys = sorted(key for submap in submaps for key in tiles.submap_keys.get(submap.id, ()))
    for start in range(0, len(keys), BATCH_PAGES):
        batch = filter(tiles.__contains__, keys[start : start + BATCH_PAGES])
        yield [(key, encode_tile(tiles.read_tile(key))) for key in batch]


def _build_manifest(
    config: MapConfig,
    mapper: Mapper,
    submaps: list[Submap],
    page_counts: Counter[int],
    defines_map: bool,
) -> MapManifest:
    if len(submaps) > _MAX_SUBMAP_COUNT:
        raise InputError(
            f"The map has {len(submaps)} submaps, but a file holds at most {_MAX_SUBMAP_COUNT}. "
            f"Save its mesh instead, and increase map.submap_length_m ({config.submap_length_m:g})."
        )
    frames = {submap.frame for submap in submaps}
    map_frame = max(frames) if defines_map and frames and MAP_FRAME not in frames else MAP_FRAME
    resume_position_m = mapper.relocalizer.resume_position_m if submaps else None
    return MapManifest(
        version=VERSION,
        voxel_size_m=config.voxel_size_m,
        truncation_voxels=config.truncation_voxels,
        max_depth_m=config.max_depth_m,
        min_weight=config.min_weight,
        obstacle_min_height_m=config.obstacle_min_height_m,
        obstacle_max_height_m=config.obstacle_max_height_m,
        submaps=[
            _SavedSubmap(
                id=submap.id,
                frame=MAP_FRAME if submap.frame == map_frame else submap.frame,
                T_frame_submap=submap.T_world_submap.tolist(),
                center_m=submap.center_m.tolist(),
                radius_m=submap.radius_m,
                floor_z_m=submap.floor_z_m,
                floor_confirmed=submap.floor_confirmed,
                pages=page_counts[submap.id],
                needs_projection=submap.needs_projection,
            )
            for submap in submaps
        ],
        left_at_m=None if resume_position_m is None else resume_position_m.tolist(),
    )


def read_manifest(path: Path) -> MapManifest:
    """Return the validated manifest of the map file at `path`."""
    with open_archive(path) as archive:
        return _MANIFEST_FORMAT.read_archive_model(path, archive, _MANIFEST_NAME, MapManifest)


def load_map(path: Path, config: MapConfig, max_pages: int) -> MapContents:
    """Read and validate the file at `path`. No live map is accessed, so any thread may call it."""
    with open_archive(path) as archive:
        manifest = _MANIFEST_FORMAT.read_archive_model(path, archive, _MANIFEST_NAME, MapManifest)
        for name in ("voxel_size_m", "truncation_voxels"):
            if getattr(manifest, name) != getattr(config, name):
                raise InputError(
                    f"{path} was saved with {name}={getattr(manifest, name)}, but this map has "
                    f"{getattr(config, name)}. Set map.{name} to the file's value."
                )
        expected_counts = Counter({saved.id: saved.pages for saved in manifest.submaps})
        if expected_counts.total() > max_pages:
            raise InputError(
                f"{path} lists {expected_counts.total()} pages, but this map can index only "
                f"{max_pages}. Increase map.memory_budget_bytes ({config.memory_budget_bytes})."
            )
        names_by_key = {
            _parse_page_key(name): name
            for name in archive.namelist()
            if name != _MANIFEST_NAME and not name.startswith(LAYER_PREFIX)
        }
        page_counts = Counter(key >> SUBMAP_SHIFT for key in names_by_key)
        if page_counts != expected_counts or len(expected_counts) != len(manifest.submaps):
            raise ValueError("its pages differ from those that its manifest lists")
        submaps = tuple(map(_create_submap, sorted(manifest.submaps, key=lambda saved: saved.id)))
        spill, block_counts = SpillDatabase(), {}
        for key, name in names_by_key.items():
            record = read_entry(archive, name, MAX_RECORD_BYTES)
            decode_page(record)  # only to validate it
            spill.write_record(key, record)
            block_counts[key] = len(record) // BLOCK_BYTES
        resume_position_m = None if manifest.left_at_m is None else np.array(manifest.left_at_m)
        if (manifest.obstacle_min_height_m, manifest.obstacle_max_height_m) != config.height_band_m:
            for submap in submaps:
                submap.needs_projection = True
            return MapContents(submaps, spill, block_counts, resume_position_m)
        return MapContents(
            submaps, spill, block_counts, resume_position_m, _read_ground_tiles(archive)
        )


def _read_ground_tiles(archive: zipfile.ZipFile) -> GroundTiles:
    tiles = GroundTiles()
    for name in archive.namelist():
        if name.startswith(_GROUND_PREFIX):
            tile = decode_tile(read_entry(archive, name, TILE_RECORD_BYTES))
            tiles.write_tile(_parse_page_key(name.removeprefix(_GROUND_PREFIX)), tile)
            tiles.evict_tiles()
    return tiles


def _format_page_key(key: int) -> str:
    return "/".join(map(str, [key >> SUBMAP_SHIFT, *decode_page_keys(key).tolist()]))


def _parse_page_key(name: str) -> int:
    submap_id, *page = map(int, name.split("/"))
    if (
        len(page) != 3
        or max(map(abs, page)) >= MAX_PAGE_COORDINATE - 1
        or submap_id >> _SUBMAP_ID_BITS
    ):
        raise ValueError(f"page {name} is out of range")
    return int(encode_page_keys(submap_id, np.array(page)))


def _create_submap(saved: _SavedSubmap) -> Submap:
    if not is_rigid(pose := np.array(saved.T_frame_submap)):
        raise ValueError(f"the pose of submap {saved.id} is not rigid")
    center_m = np.array(saved.center_m)
    submap = Submap(saved.id, saved.frame, pose, center_m, saved.floor_z_m, saved.radius_m)
    submap.floor_confirmed = saved.floor_confirmed and saved.floor_z_m is not None
    submap.needs_projection = saved.needs_projection
    return submap


@contextmanager
def open_archive(path: Path) -> Iterator[zipfile.ZipFile]:
    """Open a map file. A parse error within the `with` block is raised as `InputError`."""
    if not path.is_file():
        raise InputError(f"There is no saved map at {path}. Give the path of a .tsdf file.")
    # Opened outside the `try` block, so that a permission error remains an OSError.
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                yield archive
        except InputError:
            raise
        except (
            zipfile.BadZipFile,
            zlib.error,
            EOFError,
            KeyError,
            RuntimeError,
            ValueError,
        ) as error:
            raise InputError(
                f"{path} is damaged, or not a saved map: {error}. Restore it from a copy."
            ) from error
