"""Exports a saved map to one file, in the format that the file's suffix names."""

import math
import os
from pathlib import Path
from typing import Any

from ..completion import find_objects
from ..completion.layer_file import load_semantics
from ..config.parameter_file import read_parameter_file
from ..errors import InputError
from ..geometry import Mesh
from ..mapping import TsdfMap
from ..objects import Objects
from .nav2_map import get_image_path, require_grid, save_nav2_map

_SURFACE_SUFFIXES = (".ply", ".obj", ".glb", ".stl", ".pcd")
_NAV2_SUFFIXES = (".yaml", ".yml")
_SUFFIXES = (*_SURFACE_SUFFIXES, *_NAV2_SUFFIXES, ".png", ".json")
# The `map.*` settings that the grid depends on, and that a map file does not store.
_GRID_SETTINGS = {"obstacle_min_height_m", "obstacle_max_height_m"}
_OMITTED_FROM_PLAN = ("object", "tv")  # their labels would hide the furniture under them


def export_map(
    map_path: str | Path,
    output_path: str | Path,
    *,
    max_triangles: int | None = None,
    min_fragment_area_m2: float = 0.0,
    overwrite: bool = False,
    **settings: Any,
) -> str:
    """Write `output_path` from `map_path`, and return a description of its content.

    `map_path` is a `.tsdf` file, or the output directory of `reflect-depth map`. `settings` are
    fields of `MapConfig`. They override those of the file, and the directory's `settings.yaml`.
    """
    map_path, output_path = Path(map_path).expanduser(), Path(output_path).expanduser()
    suffix = _check_output_path(output_path, overwrite)
    if (max_triangles is not None and max_triangles < 1) or not (
        0 <= min_fragment_area_m2 < math.inf
    ):
        raise InputError(
            f"max_triangles={max_triangles} must be positive, and "
            f"min_fragment_area_m2={min_fragment_area_m2} finite and not negative."
        )
    if (max_triangles or min_fragment_area_m2) and suffix not in _SURFACE_SUFFIXES:
        raise InputError(
            f"max_triangles and min_fragment_area_m2 apply only to {', '.join(_SURFACE_SUFFIXES)}. "
            f"Omit them for {suffix}."
        )
    if map_path.is_dir():
        map_path /= "map.tsdf"
    if map_path.name == "map.tsdf" and (path := map_path.with_name("settings.yaml")).is_file():
        settings = read_parameter_file(path).map.model_dump(include=_GRID_SETTINGS) | settings
    tsdf = TsdfMap.load(map_path, **settings)
    if not tsdf.submaps.list_placed():  # an autosave of a robot that was never localised
        tsdf.continue_run()
    if suffix in _SURFACE_SUFFIXES:
        return _export_surface(tsdf.mesh(), output_path, max_triangles, min_fragment_area_m2)
    if suffix == ".json":
        description = _export_objects(_load_objects(map_path, tsdf), output_path)
    else:
        grid = require_grid(tsdf.occupancy_grid(whole_map=True))
        if suffix == ".png":
            from .floor_plan import save_floor_plan

            objects = _load_objects(map_path, tsdf) or ()
            shown = [entry for entry in objects if entry.class_name not in _OMITTED_FROM_PLAN]
            save_floor_plan(grid, shown, output_path)
        else:
            save_nav2_map(grid, output_path)
        height_m, width_m = (side * grid.resolution_m for side in grid.cells.shape)
        free_area_m2 = (grid.cells == 0).sum() * grid.resolution_m**2
        description = f"{width_m:.1f} x {height_m:.1f} m, with {free_area_m2:.1f} m2 of free floor"
    if unplaced_count := tsdf.stats().unplaced_submaps:
        description += f". Omitted: {unplaced_count} submaps whose pose in the map is unknown"
    return description


def _check_output_path(path: Path, overwrite: bool) -> str:
    """Return the lower-case suffix of `path`, if it names a format and may be written."""
    if (suffix := path.suffix.lower()) not in _SUFFIXES:
        hint = " A .yaml file is written with its .pgm image." * (suffix == ".pgm")
        raise InputError(f"{path} must end in one of {', '.join(_SUFFIXES)}.{hint}")
    for written_path in [path] + [get_image_path(path)] * (suffix in _NAV2_SUFFIXES):
        if written_path.is_dir():
            raise InputError(f"{written_path} is a directory. Choose another name.")
        if os.path.lexists(written_path) and not overwrite:
            raise InputError(
                f"{written_path} already exists. Choose another name, or overwrite it."
            )
    return suffix


def _export_surface(mesh: Mesh, path: Path, max_triangles: int | None, min_area_m2: float) -> str:
    if not len(mesh.triangles):
        raise InputError("The map has no surface. The report or the diagnostics give the cause.")
    if min_area_m2 or max_triangles:
        from .mesh_cleanup import remove_fragments, simplify_mesh

        mesh = remove_fragments(mesh, min_area_m2) if min_area_m2 else mesh
        if not len(mesh.triangles):
            raise InputError(f"min_fragment_area_m2={min_area_m2:g} leaves nothing. Decrease it.")
        mesh = simplify_mesh(mesh, max_triangles) if max_triangles else mesh
    if path.suffix.lower() == ".pcd":
        from .point_cloud import save_point_cloud

        save_point_cloud(mesh, path)
        return f"{len(mesh.vertices_m):,} points"
    mesh.save(path)
    return f"{len(mesh.triangles):,} triangles"


def _load_objects(map_path: Path, tsdf: TsdfMap) -> Objects | None:
    voxels = load_semantics(map_path, tsdf)
    return None if voxels is None else find_objects(voxels)


def _export_objects(objects: Objects | None, path: Path) -> str:
    if objects is None:
        raise InputError("The map has no semantic voxels. Map again with completion.enabled.")
    objects.save(path)
    counts = (f"{name} {count}" for name, count in objects.count_by_class().items() if count)
    return f"{len(objects)} objects" + f" ({', '.join(counts)})" * bool(objects)
