"""The state of each keyframe while the multi-view recipe runs."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np

from ...depth.anchoring.gaussian_process import DepthResiduals
from ...depth.prior import DepthPrior
from ...geometry import Camera
from ...geometry.transforms import invert_transform, transform_points
from ...inference import Prediction

_MIN_HORIZONTAL_COSINE = 0.8  # between a surface's normal and the z axis: 37°
# Like `map`, but it returns a list and may use several threads.
ParallelMap = Callable[[Callable[[Any], Any], Iterable[Any]], list[Any]]


@dataclass(eq=False)
class KeyframeState:
    """A keyframe at the working resolution, with its current pose and depth estimate."""

    camera: Camera
    T_odom_cam: np.ndarray
    rgb: np.ndarray
    texture: np.ndarray  # see `matching.texture`
    usable: np.ndarray  # (H, W) bool
    prediction: Prediction
    prior: DepthPrior
    depth_m: np.ndarray  # (H, W) the current estimate, positive everywhere
    weight: np.ndarray  # (H, W) the inverse of its variance, in 1/m²
    # The triangulated points, as residuals of `prior`.
    points: DepthResiduals = field(default_factory=DepthResiduals.create_empty)

    def compute_transform_from(self, other: "KeyframeState") -> np.ndarray:
        """Return the transform from the camera frame of `other` to this one."""
        return invert_transform(self.T_odom_cam) @ other.T_odom_cam

    def compute_points_odom_m(self) -> np.ndarray:
        """Return the (N, 3) triangulated points in `odom`."""
        return transform_points(self.T_odom_cam, self.points.compute_points_m(self.prior))

    def find_horizontal_pixels(self) -> np.ndarray:
        """Return the (H, W) mask of the pixels whose surface normal points up."""
        # A plane is linear in inverse depth, and the coefficients are its normal.
        camera, rays = self.camera, self.camera.rays()
        inverse_depth = cv2.blur(1 / self.depth_m, (7, 7))
        x = cv2.Sobel(inverse_depth, -1, 1, 0, scale=camera.fx / 8)
        y = cv2.Sobel(inverse_depth, -1, 0, 1, scale=camera.fy / 8)
        z = inverse_depth - x * rays[..., 0] - y * rays[..., 1]
        a, b, c = self.T_odom_cam[2, :3].tolist()
        return a * x + b * y + c * z < -_MIN_HORIZONTAL_COSINE * np.sqrt(x * x + y * y + z * z)


def compute_edge_strength(rgb: np.ndarray) -> np.ndarray:
    """Return the morphological gradient of `rgb`, as an (H, W) uint8 image."""
    gradient = cv2.morphologyEx(rgb, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    return cv2.cvtColor(gradient, cv2.COLOR_RGB2GRAY)


def select_neighbors(views: list[KeyframeState], index: int, steps: Iterable[int]) -> list[int]:
    """Return the indices of the views `steps` keyframes before and after `index`.

    One that is outside the window is replaced by a more distant view on the other side.
    """
    indices: list[int] = []
    for step in steps:
        for sign in (-1, 1):
            for candidate in (index + sign * step, index - sign * (step + (step + 1) // 2)):
                if 0 <= candidate < len(views) and candidate not in indices:
                    indices.append(candidate)
                    break
    return indices
