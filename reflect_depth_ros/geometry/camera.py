"""The ideal pinhole camera model, which all stages after rectification use."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ..errors import InputError


@dataclass(frozen=True)
class Camera:
    """Pinhole intrinsics in pixels.

    Pixel centres have integer coordinates. The axes are x right, y down and z forward.
    """

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float

    def __post_init__(self) -> None:
        positive_values = (self.width, self.height, self.fx, self.fy)
        if (
            not all(map(math.isfinite, (*positive_values, self.cx, self.cy)))
            or min(positive_values) <= 0
        ):
            raise InputError(
                f"{self} needs positive width, height, fx and fy, and finite cx and cy. "
                "Calibrate the camera."
            )

    @classmethod
    def from_fov(cls, width: int, height: int, horizontal_fov_deg: float) -> "Camera":
        """Create a camera with square pixels and the principal point at the image centre."""
        focal_px = width / 2 / math.tan(math.radians(horizontal_fov_deg) / 2)
        return cls(width, height, focal_px, focal_px, (width - 1) / 2, (height - 1) / 2)

    @property
    def K(self) -> np.ndarray:
        """The (3, 3) intrinsic matrix."""
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]], np.float64)

    def with_size(self, width: int, height: int) -> "Camera":
        """Return a camera with the same field of view at another resolution."""
        scale_x, scale_y = width / self.width, height / self.height
        cx, cy = (self.cx + 0.5) * scale_x - 0.5, (self.cy + 0.5) * scale_y - 0.5
        return Camera(width, height, self.fx * scale_x, self.fy * scale_y, cx, cy)

    def compute_intrinsics_difference(self, other: "Camera") -> float:
        """Return the largest difference of fx, fy, cx and cy, as a fraction of the image size.

        The two cameras may have different resolutions.
        """
        return float(np.abs(self.with_size(1, 1).K - other.with_size(1, 1).K).max())

    def rays(self) -> np.ndarray:
        """Return read-only (H, W, 3) ray directions with z = 1. A point is ray times depth."""
        return _compute_rays(self)

    def project_points(self, points_cam_m: np.ndarray) -> np.ndarray:
        """Project (..., 3) points in front of the camera to (..., 2) pixel coordinates."""
        normalized_points = points_cam_m[..., :2] / points_cam_m[..., 2:]
        return normalized_points * (self.fx, self.fy) + (self.cx, self.cy)


@lru_cache(maxsize=16)
def _compute_rays(camera: Camera) -> np.ndarray:
    rays = np.ones((camera.height, camera.width, 3), np.float32)
    rays[..., 0] = (np.arange(camera.width) - camera.cx) / camera.fx
    rays[..., 1] = ((np.arange(camera.height) - camera.cy) / camera.fy)[:, None]
    rays.flags.writeable = False
    return rays


def validate_image(
    name: str, image: np.ndarray, camera: Camera, dtype: type, *channels: int
) -> np.ndarray:
    """Return `image` as a contiguous array of `dtype`.

    Raise `InputError`, naming the argument `name`, if its shape is not (camera.height,
    camera.width, *channels) or its type is unsuitable.
    """
    image, shape = np.asarray(image), (camera.height, camera.width, *channels)
    if image.shape != shape:
        raise InputError(
            f"{name} has shape {image.shape}, but its camera requires {shape}. Resize the image, "
            "or pass `camera.with_size(width, height)`."
        )
    if dtype is np.uint8 and image.dtype != dtype:
        raise InputError(f"{name} has dtype {image.dtype}. Pass RGB as uint8.")
    if dtype is np.float32 and image.dtype.kind != "f":
        raise InputError(
            f"{name} has dtype {image.dtype}. Pass floats: depth in metres (millimetres / 1000), "
            "confidence from 0 to 1."
        )
    return np.ascontiguousarray(image, dtype)
