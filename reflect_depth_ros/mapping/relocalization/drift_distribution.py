"""Distribute a localiser's correction over the submaps along which the drift accumulated.

A localiser corrects only the current pose, and there is no pose graph. The correction is therefore
interpolated linearly in the distance travelled.
"""

from collections.abc import Sequence
from itertools import takewhile

import numpy as np
from scipy.spatial.transform import Rotation

from ...geometry.transforms import invert_transform, make_transform, transform_points
from ..submaps.collection import Submap, SubmapCollection, compute_displacement_m

_TYPICAL_DRIFT_FRACTION = 0.02  # of the travel; sets the shortest segment that is corrected
_MAX_DRIFT_FRACTION = 0.1  # of the travel; a larger correction is a relocalisation, and not drift
_MAX_TRACKING_STEP_M = 0.15  # a larger correction may be a loop closure, which moves earlier poses
_TRACKING_JITTER_M = 0.05  # of a localiser's pose, whatever the travel
_MAX_TRACKING_TILT_RAD = 0.002  # the floor's height assumes that `odom` and a submap share z
_MAX_TRACKING_RISE_M = 0.05  # the floor of a submap has one height


def is_tracking_correction(
    submaps: SubmapCollection, T_map_odom: np.ndarray, position_m: np.ndarray, travel_m: float
) -> bool:
    """Return whether `T_map_odom` only removes recent drift, so that earlier poses were correct.

    It must be a small planar step, and drift must explain all such steps in the active submap.
    """
    if (active := submaps.active) is None:
        return False
    T_start, T_submap_odom = (
        submaps.T_submap_odom_start,
        invert_transform(active.T_world_submap) @ T_map_odom,
    )
    max_total_m = _TRACKING_JITTER_M + _MAX_DRIFT_FRACTION * (travel_m - active.start_travel_m)
    rise_m = (T_submap_odom[2] - T_start[2]) @ np.append(position_m, 1)
    return bool(
        compute_displacement_m(submaps.T_world_odom, T_map_odom, position_m) <= _MAX_TRACKING_STEP_M
        and compute_displacement_m(T_start, T_submap_odom, position_m) <= max_total_m
        and np.hypot(*T_submap_odom[2, :2]) <= _MAX_TRACKING_TILT_RAD
        and abs(rise_m) <= _MAX_TRACKING_RISE_M
    )


def find_drift_start_m(
    run: Sequence[Submap], correction_m: float, travel_m: float, last_correction_travel_m: float
) -> float | None:
    """Return the travel at which a drift of `correction_m` began, or None if it is not drift.

    That is at the last correction, or earlier if typical drift needs more travel to reach
    `correction_m`, but not before the first submap of `run`.
    """
    if not run:
        return None
    typical_start_m = travel_m - correction_m / _TYPICAL_DRIFT_FRACTION
    start_m = max(run[0].start_travel_m, min(last_correction_travel_m, typical_start_m))
    return None if correction_m > _MAX_DRIFT_FRACTION * (travel_m - start_m) else start_m


def compute_drift_weights(run: Sequence[Submap], drift_start_m: float) -> list[float]:
    """Return the fraction of a correction that each submap of `run` gets, newest first.

    The newest gets 1. Submaps that began before `drift_start_m` are omitted.
    """
    newest_start_m = run[-1].start_travel_m
    if drift_start_m >= newest_start_m:
        return [1.0]
    drifted = takewhile(lambda submap: submap.start_travel_m > drift_start_m, reversed(run))
    length_m = newest_start_m - drift_start_m
    return [(submap.start_travel_m - drift_start_m) / length_m for submap in drifted]


def interpolate_correction(
    T_corrected_world: np.ndarray, pivot_m: np.ndarray, weight: float
) -> np.ndarray:
    """Scale a correction's rotation about `pivot_m`, and that point's translation, by `weight`."""
    if weight == 1:
        return T_corrected_world
    rotation_vector = Rotation.from_matrix(T_corrected_world[:3, :3]).as_rotvec()
    rotation = Rotation.from_rotvec(weight * rotation_vector)
    moved_pivot_m = pivot_m + weight * (transform_points(T_corrected_world, pivot_m) - pivot_m)
    return make_transform(rotation.as_matrix(), moved_pivot_m - rotation.apply(pivot_m))
