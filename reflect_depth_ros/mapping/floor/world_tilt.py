"""Detect poses whose world z axis does not point up, from the directions of surface normals."""

from collections import deque

import cv2
import numpy as np

from ...faults import Fault, FaultCode
from ...geometry.orientation import WORLD_AXIS_REMEDY
from ..integration.depth_tiles import TiledDepth

WORLD_NOT_UPRIGHT = Fault(
    FaultCode.WORLD_NOT_UPRIGHT,
    "No cell is free, because the surfaces that face up in the image do not face up in the poses' "
    "world, whose z axis may not be up. If the camera is mounted sideways or upside down, give the "
    f"floor's height (map.floor_z_m). Otherwise: {WORLD_AXIS_REMEDY}",
)

_HISTORY_LENGTH = 30  # frames that are averaged, at about one a second
_UPRIGHT_COSINE = 0.25  # between image up and world up; above it the world's axis is accepted
_WORLD_UP_COSINE = 0.9  # of a surface normal that faces up in the world: within 26 degrees
_IMAGE_UP_COSINE = 0.7  # of one that faces up in the image, which allows 45 degrees of pitch
_MIN_IMAGE_UP_FRACTION = 0.05  # of the image; a smaller area is not evidence
_SIDEWAYS_RATIO = 4.0  # a wall beside a sideways camera covers less than this times the floor
_INVERTED_RATIO = 0.3  # depth cannot tell floor from ceiling, so the floor must clearly dominate


class WorldTiltDetector:
    """A rolled camera still observes surfaces that face world up. A tilted world has none."""

    def __init__(self) -> None:
        self.is_tilted = False
        self._up_fractions: deque[tuple[float, float]] = deque(maxlen=_HISTORY_LENGTH)

    def add_frame(self, frame: TiledDepth, T_odom_cam: np.ndarray, is_valid: np.ndarray) -> None:
        """Update `is_tilted`. `is_valid` marks the tiles of `frame` whose depth is in range."""
        image_up = -T_odom_cam[:3, 1]
        image_fraction, world_fraction = 0.0, float(np.mean(frame.is_level & is_valid))
        if image_up[2] < _UPRIGHT_COSINE and min(is_valid.shape) > 1:
            normals = np.cross(*np.gradient(np.moveaxis(frame.tiles[1:4], 0, 2), axis=(0, 1)))
            lengths = np.linalg.norm(normals, axis=2)
            has_normal = cv2.erode(is_valid.view(np.uint8), np.ones((3, 3), np.uint8)) > 0
            world_fraction = np.mean(has_normal & (normals[..., 2] > _WORLD_UP_COSINE * lengths))
            image_fraction = np.mean(has_normal & (normals @ image_up > _IMAGE_UP_COSINE * lengths))
        self._up_fractions.append((image_fraction, world_fraction))
        image_fraction, world_fraction = np.mean(self._up_fractions, axis=0).tolist()
        ratio = _INVERTED_RATIO if image_up[2] < -_UPRIGHT_COSINE else _SIDEWAYS_RATIO
        self.is_tilted = image_fraction > max(_MIN_IMAGE_UP_FRACTION, ratio * world_fraction)
