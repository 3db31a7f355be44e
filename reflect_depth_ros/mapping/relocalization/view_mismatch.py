"""Compare a depth frame with a ray cast of submaps, to test whether they show one location."""

import cv2
import numpy as np

from ...config import MapConfig
from ...geometry import Camera
from ..queries.raycast import raycast_submaps
from ..submaps.collection import Submap
from ..voxels.page_store import PageStore

_SIZE_PX = 40, 30  # of the images that are compared; small, to keep the ray cast cheap
_DEPTH_TOLERANCE_FRACTION = 0.15  # of the rendered depth; allows for the error of predicted depth
_MIN_COMPARED_FRACTION = 0.1  # of the image; fewer comparable pixels give no result
_MAX_NORMAL_Z = 0.7  # excludes surfaces within 45 degrees of horizontal: floors look alike


def compute_view_mismatch(
    store: PageStore,
    config: MapConfig,
    submaps: list[Submap],
    depth_m: np.ndarray,
    camera: Camera,
    T_world_cam: np.ndarray,
) -> float | None:
    """Return the fraction of the rendered surface of `submaps` that disagrees with `depth_m`.

    Return None if too few pixels can be compared.
    """
    small_camera = camera.with_size(*_SIZE_PX)
    rendered = raycast_submaps(
        store, submaps, small_camera, T_world_cam, config.voxel_size_m, config.max_depth_m
    )
    measured_m = cv2.resize(depth_m, _SIZE_PX, interpolation=cv2.INTER_NEAREST)
    is_upright = np.abs(rendered.normals[..., 2]) < _MAX_NORMAL_Z
    is_compared = (measured_m > 0) & (rendered.depth_m > 0) & is_upright
    if is_compared.mean() < _MIN_COMPARED_FRACTION:
        return None
    residual_m = np.abs(measured_m - rendered.depth_m)
    return float(np.mean((residual_m > _DEPTH_TOLERANCE_FRACTION * rendered.depth_m)[is_compared]))
