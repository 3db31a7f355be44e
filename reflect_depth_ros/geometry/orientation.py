"""Compare an image's up direction with the z axis of `odom`."""

import numpy as np

from ..faults import Fault, FaultCode

# Cosine between world up and an image axis. Below it the camera looks almost straight up or down.
_MIN_AXIS_COSINE = 0.3
# How much nearer to world up another image axis must be before it replaces the current one.
_SWITCH_RATIO = 1.2
WORLD_AXIS_REMEDY = (
    "Publish poses in a frame whose z axis points up (REP 103): put a static transform above a "
    "north-east-down or optical world frame, and set input.odom_frame to the new parent."
)


def count_quarter_turns(T_odom_cam: np.ndarray, previous_turns: int = 0) -> int:
    """Return the `k` of `np.rot90` that makes the image upright according to `T_odom_cam`.

    `previous_turns` is kept near 45 degrees of roll, and while the optical axis is near vertical.
    """
    up_x, up_y = T_odom_cam[2, :2].tolist()
    cosines = [-up_y, up_x, up_y, -up_x]
    best_cosine = max(cosines)
    if best_cosine < max(_MIN_AXIS_COSINE, _SWITCH_RATIO * cosines[previous_turns]):
        return previous_turns
    return cosines.index(best_cosine)


def check_floor_below_camera(T_odom_cam: np.ndarray, floor_z_m: float | None) -> Fault | None:
    """Return WORLD_NOT_UPRIGHT if the given `floor_z_m` is above the camera in `odom`."""
    if floor_z_m is None or T_odom_cam[2, 3] >= floor_z_m:
        return None
    return Fault(
        FaultCode.WORLD_NOT_UPRIGHT,
        f"The camera is {floor_z_m - T_odom_cam[2, 3]:.2f} m below the given floor height "
        f"(z = {floor_z_m:.2f} m). Correct that height, unless the world's z axis points down. "
        f"{WORLD_AXIS_REMEDY}",
    )


def describe_camera_roll(T_odom_cam: np.ndarray) -> Fault | None:
    """Return WORLD_NOT_UPRIGHT as a hint if the pose has the camera sideways or upside down."""
    if not (quarter_turns := count_quarter_turns(T_odom_cam)):
        return None
    return Fault(
        FaultCode.WORLD_NOT_UPRIGHT,
        f"The poses put the camera {'upside down' if quarter_turns == 2 else 'on its side'}. That "
        "is supported if it is mounted so. If its images are upright, the world's z axis is not "
        f"up. {WORLD_AXIS_REMEDY}",
    )
