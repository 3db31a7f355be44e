"""Lens distortion models, and rectification combined with resizing in a single remap."""

import math
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from ..errors import InputError
from .camera import Camera

# The numbers of distortion coefficients that OpenCV accepts for each ROS distortion model.
_COEFFICIENT_COUNTS = {
    "plumb_bob": (4, 5, 8, 12, 14),
    "rational_polynomial": (4, 5, 8, 12, 14),
    "equidistant": (4,),
}
_MAX_INTRINSICS_DIFFERENCE = 0.003  # fraction of the image size; tolerates rounding
_MIN_HEIGHT_PX = 32  # keeps the output of a very wide image usable
_MAX_REMAP_STEP_PX = 1.5  # input pixels per output pixel; beyond this a bilinear remap aliases


@dataclass(frozen=True)
class Calibration:
    """The mapping from a camera's raw images to a pinhole camera with the same axes.

    The rectification matrix R of `CameraInfo` is deliberately not applied. It rotates one camera of
    a stereo pair towards the other, and thus away from the frame whose pose TF gives.
    """

    raw: Camera  # intrinsics of the raw image (K in `CameraInfo`)
    camera: Camera  # intrinsics of the rectified image (P in `CameraInfo`), at the same size
    model: str = "plumb_bob"
    distortion: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if self.model not in _COEFFICIENT_COUNTS:
            raise InputError(
                f"The distortion model {self.model!r} is not supported. Calibrate with one of "
                f"{', '.join(_COEFFICIENT_COUNTS)}, or use the rectified image topic."
            )
        counts = _COEFFICIENT_COUNTS[self.model]
        if len(self.distortion) not in (0, *counts) or not all(map(math.isfinite, self.distortion)):
            raise InputError(
                f"A {self.model} lens needs {' or '.join(map(str, counts))} finite coefficients, "
                f"not {list(self.distortion)}. Calibrate the camera again."
            )

    @classmethod
    def from_pinhole(cls, camera: Camera) -> "Calibration":
        """Create the calibration of a camera without distortion."""
        return cls(camera, camera)

    @property
    def is_pinhole(self) -> bool:
        """Whether the raw images are already rectified."""
        # The equidistant model distorts even when all its coefficients are zero.
        return self.raw == self.camera and self.model != "equidistant" and not any(self.distortion)

    def has_same_view(self, other: "Calibration") -> bool:
        """Return whether the calibrations are equal, except for resolution and rounding."""
        difference = max(
            self.raw.compute_intrinsics_difference(other.raw),
            self.camera.compute_intrinsics_difference(other.camera),
        )
        has_same_lens = self.model == other.model and self.distortion == other.distortion
        return has_same_lens and difference < _MAX_INTRINSICS_DIFFERENCE

    def with_size(self, width: int, height: int) -> "Calibration":
        """Return a calibration with the same field of view at another resolution."""
        raw, camera = self.raw.with_size(width, height), self.camera.with_size(width, height)
        return Calibration(raw, camera, self.model, self.distortion)


class Rectifier:
    """Converts raw images to images of the pinhole model `camera`.

    Input images may have any resolution, but must cover the calibrated field of view.
    """

    def __init__(self, calibration: Calibration, width: int, height: int) -> None:
        self.calibration = calibration
        self.camera = calibration.camera.with_size(width, height)
        self._size = (width, height)
        self._remap_tables: dict[tuple[int, ...], tuple[np.ndarray, np.ndarray]] = {}

    @classmethod
    def from_width(cls, calibration: Calibration, width: int) -> "Rectifier":
        """Create a rectifier with output width `width` that preserves the aspect ratio.

        The height is clamped, so that an extreme aspect ratio does not increase the cost.
        """
        height = round(width * calibration.camera.height / calibration.camera.width)
        return cls(calibration, width, min(max(height, _MIN_HEIGHT_PX), 2 * width))

    def color(self, rgb: np.ndarray) -> np.ndarray:
        """Rectify and resize a colour or grey image, with anti-aliasing."""
        if self.calibration.is_pinhole:
            # Exact halving is several times faster than an area filter of any other ratio.
            while rgb.shape[1] >= 2 * self._size[0] and rgb.shape[0] >= 2 * self._size[1]:
                rgb = _halve_image(rgb)
            is_downscaling = rgb.shape[1] >= self._size[0]
            interpolation = cv2.INTER_AREA if is_downscaling else cv2.INTER_LINEAR
            return cv2.resize(rgb, self._size, interpolation=interpolation)
        raw = self.calibration.raw
        while rgb.shape[1] / raw.width * raw.fx > _MAX_REMAP_STEP_PX * self.camera.fx:
            rgb = _halve_image(rgb)
        table = self._get_remap_table(rgb.shape)
        return cv2.remap(rgb, *table, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

    def rectify_nearest(self, image: np.ndarray) -> np.ndarray:
        """Rectify a depth image or a mask by nearest-neighbour sampling, which blends no values.

        Pixels outside `valid_mask` are 0.
        """
        if image.dtype == bool:
            return self.rectify_nearest(image.view(np.uint8)).view(bool)
        if self.calibration.is_pinhole and image.shape[1::-1] == self._size:
            return image
        result = cv2.remap(image, *self._get_remap_table(image.shape), cv2.INTER_NEAREST)
        result[~self.valid_mask] = 0
        return result

    @cached_property
    def valid_mask(self) -> np.ndarray:
        """(H, W) bool: the output pixels that have a source pixel in the raw image."""
        if self.calibration.is_pinhole:
            return np.ones(self._size[::-1], bool)
        raw = self.calibration.raw
        u, v = self._get_remap_table((raw.height, raw.width))
        is_inside = (u >= -0.5) & (u < raw.width - 0.5) & (v >= -0.5) & (v < raw.height - 0.5)
        # Outside the calibrated field of view, the distortion polynomial is not monotonic and
        # repeats the image. There the Jacobian determinant of the remap is not positive.
        (du_dy, du_dx), (dv_dy, dv_dx) = np.gradient(u), np.gradient(v)
        is_folded = du_dx * dv_dy - du_dy * dv_dx <= 0
        radius = np.linalg.norm(self.camera.rays()[..., :2], axis=-1)
        return is_inside & (radius < radius[is_folded].min(initial=np.inf))

    def _get_remap_table(self, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """Return the source column and row of each output pixel, for an input of `shape`."""
        if shape[:2] not in self._remap_tables:
            calibration = self.calibration
            build_maps = (
                cv2.fisheye if calibration.model == "equidistant" else cv2
            ).initUndistortRectifyMap
            K = calibration.raw.with_size(shape[1], shape[0]).K
            D = np.array(calibration.distortion or (0.0,) * 4)
            maps = build_maps(K, D, np.eye(3), self.camera.K, self._size, cv2.CV_32FC1)
            self._remap_tables[shape[:2]] = maps
        return self._remap_tables[shape[:2]]


def _halve_image(image: np.ndarray) -> np.ndarray:
    size = (image.shape[1] // 2, image.shape[0] // 2)
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def compute_usable_mask(rectifier: Rectifier, mask: np.ndarray | None) -> np.ndarray:
    """Return the valid output pixels that the raw-image `mask` of the robot's body also allows."""
    return (
        rectifier.valid_mask
        if mask is None
        else rectifier.valid_mask & rectifier.rectify_nearest(mask)
    )
