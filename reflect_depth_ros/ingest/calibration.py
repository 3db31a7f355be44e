"""Builds and validates a `Calibration` from the fields of CameraInfo."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..errors import InputError
from ..geometry import Calibration, Camera
from ..image_io.files import check_image_size
from .input_log import InputLog
from .stereo_frames import StereoOffset

_MIN_FOCAL_RATIO = 0.05  # of the image's side: a field of view of 168°
_MAX_FOCAL_RATIO = 100.0  # of the image's side: a field of view of about 0.5°
_MAX_PRINCIPAL_POINT_RATIO = 2.0  # of the image's side: far outside the image
_ASPECT_RATIO_TOLERANCE = 0.01  # relative: resizing rounds each side to whole pixels
_MIN_BASELINE_M = 0.001  # a smaller offset in P is rounding, or metres in place of pixel metres
_MODEL_ALIASES = {"fisheye": "equidistant", "radtan": "plumb_bob"}


def is_rectified(topic: str, lens: str) -> bool:
    """Return whether the images on `topic` are rectified, given `input.lens`.

    CameraInfo is the same for raw and rectified images, so `auto` decides by the topic's name.
    """
    has_rectified_name = (
        re.search(r"(^|[/_])(rect|rectified|undistorted)($|[/_])", topic) is not None
    )
    return lens == "rectified" or (lens == "auto" and has_rectified_name)


def from_camera_info(info: Any, rectified: bool = False) -> Calibration:
    """Return the calibration of the published images, after `info`'s ROI and binning."""
    full_calibration = build_calibration(
        info.width, info.height, info.k, info.p, info.distortion_model, info.d, rectified
    )
    roi = info.roi
    width, height = roi.width or info.width, roi.height or info.height
    bin_x, bin_y = max(info.binning_x, 1), max(info.binning_y, 1)

    def apply_roi_and_binning(camera: Camera) -> Camera:
        cx, cy = camera.cx - roi.x_offset, camera.cy - roi.y_offset
        cropped_camera = Camera(
            width - width % bin_x, height - height % bin_y, camera.fx, camera.fy, cx, cy
        )
        if bin_x == bin_y == 1:
            return cropped_camera
        return cropped_camera.with_size(width // bin_x, height // bin_y)

    return replace(
        full_calibration,
        raw=apply_roi_and_binning(full_calibration.raw),
        camera=apply_roi_and_binning(full_calibration.camera),
    )


def get_stereo_offset(P: Sequence[float]) -> StereoOffset | None:
    """Return the offset that the projection matrix `P` gives the second camera of a pair."""
    if not (P[0] and P[5] and (P[3] or P[7])):
        return None
    offset = StereoOffset(-float(P[3]) / float(P[0]), -float(P[7]) / float(P[5]))
    return offset if math.hypot(*offset) > _MIN_BASELINE_M else None


def normalize_model_name(model: object) -> str:
    """Return the ROS name of a distortion model, such as `equidistant` for `fisheye`."""
    name = str(model).strip().lower()
    return _MODEL_ALIASES.get(name, name)


def fit_calibration_to_image(
    calibration: Calibration, image: np.ndarray, log: InputLog
) -> Calibration:
    """Return `calibration` scaled to the size of `image`.

    Raises `InputError` if the aspect ratios differ: the image is then cropped, and its principal
    point is unknown.
    """
    raw, (height, width) = calibration.raw, image.shape[:2]
    if (width, height) == (raw.width, raw.height):
        return calibration
    size_mismatch = (
        f"The image is {width}x{height}, but its calibration is for {raw.width}x{raw.height}."
    )
    if not has_same_aspect_ratio(raw, image):
        raise InputError(
            f"{size_mismatch} Calibrate at the resolution in use, "
            "or set CameraInfo's binning and ROI."
        )
    log.record_notice(
        "image size", f"{size_mismatch} The calibration was scaled, which is wrong for a crop."
    )
    return calibration.with_size(width, height)


def has_same_aspect_ratio(camera: Camera, image: np.ndarray) -> bool:
    """Return whether `image` has the aspect ratio of `camera`, apart from rounding."""
    ratio = image.shape[1] * camera.height / (image.shape[0] * camera.width)
    return abs(ratio - 1) < _ASPECT_RATIO_TOLERANCE


def build_calibration(
    width: int,
    height: int,
    K: Sequence[float],
    P: Sequence[float],
    model: str,
    D: Sequence[float],
    rectified: bool,
) -> Calibration:
    """Validate CameraInfo's row-major `K` and `P` and its coefficients `D`, and combine them.

    With `rectified`, the images are already in the geometry of `P`, and `D` is ignored.
    """
    K, P, D = ([float(value) for value in values] for values in (K, P, D))
    if (len(K), len(P)) != (9, 12):
        raise InputError(f"K needs 9 numbers and P 12, not {len(K)} and {len(P)}. Calibrate again.")
    if K[6] or K[7] or P[8] or P[9]:
        raise InputError(
            f"The last rows of K and P start with {K[6:8]} and {P[8:10]}, and must start with "
            "zeros. If a matrix is transposed, write it row by row: fx, 0, cx, 0, fy, cy, 0, 0, 1."
        )
    if not (K[0] or (rectified and P[0])):
        raise InputError(
            "The focal length is zero, so the camera is not calibrated. Calibrate it, and give "
            "the file to its driver or to input.calibration."
        )
    check_image_size(width, height, "The calibrated image")
    intrinsics = (P[0], P[5], P[2], P[6]) if P[0] else (K[0], K[4], K[2], K[5])
    camera = _check_intrinsics(Camera(width, height, *intrinsics))
    if rectified:
        return Calibration.from_pinhole(camera)
    model = normalize_model_name(model) or "plumb_bob"
    if model == "equidistant" and not any(D[4:]):
        D = D[:4]  # some drivers pad to five
    raw = _check_intrinsics(Camera(width, height, K[0], K[4], K[2], K[5]))
    return Calibration(raw, camera, model, tuple(D) if any(D) else ())


def _check_intrinsics(camera: Camera) -> Camera:
    """Return `camera`, or raise `InputError` if its intrinsics cannot be in pixels."""
    normalized = camera.with_size(1, 1)
    if (
        not (
            _MIN_FOCAL_RATIO
            < min(normalized.fx, normalized.fy)
            <= max(normalized.fx, normalized.fy)
            < _MAX_FOCAL_RATIO
        )
        or max(abs(normalized.cx), abs(normalized.cy)) > _MAX_PRINCIPAL_POINT_RATIO
    ):
        raise InputError(
            f"The intrinsics fx={camera.fx:g}, fy={camera.fy:g}, cx={camera.cx:g}, "
            f"cy={camera.cy:g} are implausible for a {camera.width}x{camera.height} image. "
            "Give them in pixels, not in millimetres or as fractions of the image size."
        )
    return camera
