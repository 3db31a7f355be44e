"""One sweep of a 2D lidar."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Scan:
    """The valid returns of a 2D lidar, each transformed with the lidar's pose at its own time.

    A beam without a return is omitted: glass and black surfaces give none, so it proves nothing.
    """

    stamp_ns: int  # of the middle of the sweep
    frame_id: str
    T_odom_lidar: np.ndarray  # at `stamp_ns`
    points_odom_m: np.ndarray  # (N, 3) float64, in the order of the beams
    beam_indices: np.ndarray  # (N,) increasing; consecutive values are adjacent beams
