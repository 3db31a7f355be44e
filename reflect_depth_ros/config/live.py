"""The settings that can change while a pipeline runs, because they size no buffer."""

from collections.abc import Mapping
from typing import Any

from ..errors import InputError
from . import Config
from .flat import flatten_config, from_flat

LIVE_SETTINGS = (
    "input.camera_height_m",
    "input.clock_offset_s",
    "depth.network_hz",
    "depth.triangulation_hz",
    "depth.use_floor",
    "map.max_depth_m",
    "map.min_confidence",
    "map.carve_confidence",
    "map.submap_length_m",
    "map.obstacle_min_height_m",
    "map.obstacle_max_height_m",
    "map.max_slope_deg",
    "map.robot_radius_m",
    "map.grid_size_m",
    "completion.rate_hz",
    "completion.time_share",
    "completion.range_m",
    "node.localization_only",
    "node.pose_wait_s",
    "node.stale_s",
    "node.mesh_period_s",
    "node.mesh_mbit_s",
    "node.grid_period_s",
    "node.slice_size_m",
    "node.clear_radius_m",
    "node.base_frame",
    "node.map_name",
)


def get_live_values(config: Config) -> dict[str, Any]:
    """Return the value of each of `LIVE_SETTINGS`, by dotted name."""
    values = flatten_config(config)
    return {name: values[name] for name in LIVE_SETTINGS}


def update_config(config: Config, changes: Mapping[str, Any]) -> None:
    """Apply `changes` to `config` in place, so that every object that holds a group sees them.

    `config` must be the caller's own deep copy, since configs share their default groups. Raise
    `InputError`, and change nothing, if a value is invalid or a setting is not live.
    """
    updated = from_flat(flatten_config(config) | dict(changes))
    if fixed_names := sorted(changes.keys() - set(LIVE_SETTINGS)):
        raise InputError(f"{', '.join(fixed_names)} cannot change at run time. Set it at start-up.")
    for name in changes:
        group, leaf = name.split(".")
        vars(getattr(config, group))[leaf] = getattr(getattr(updated, group), leaf)
