"""Statistics of a camera's images and motion, for `reflect-depth doctor`."""

import math
from collections.abc import Iterable

import numpy as np

from ..geometry import Frame, Rectifier
from ..geometry.transforms import compute_rotation_angle_rad, invert_transform

_MOTION_INTERVAL_NS = 500_000_000  # long enough to average out pose noise
_MIN_SPEED_M_PER_S = 0.03  # a slower camera counts as stationary
_MIN_CURVE_RADIUS_M = 0.15  # a tighter curve counts as rotation in place, which gives no baseline
_MIN_VALID_FRACTION = 0.95  # of the rectified image: a smaller one is reported


class CameraStatistics:
    """Accumulates one camera's frame rate, motion and depth. `mask` is `input.mask`, if set."""

    def __init__(self, mask: np.ndarray | None) -> None:
        self._mask = mask
        self._frame_count, self._duration_s, self._moving_s = 0, 0.0, 0.0
        self._travel_m, self._rotation_rad, self._localized_count = 0.0, 0.0, 0
        self._median_depths_m: list[float] = []

    def add_frame(self, frame: Frame) -> None:
        """Add the camera's next frame."""
        if not self._frame_count:
            self._latest_frame = self._reference_frame = frame
        self._frame_count += 1
        self._duration_s += max(frame.stamp_ns - self._latest_frame.stamp_ns, 0) / 1e9
        self._latest_frame = frame
        self._localized_count += frame.T_map_odom is not None
        if frame.depth_m is not None and (sample_m := frame.depth_m[::8, ::8]).any():
            self._median_depths_m.append(float(np.median(sample_m[sample_m > 0])))
        elapsed_ns = frame.stamp_ns - self._reference_frame.stamp_ns
        if elapsed_ns >= _MOTION_INTERVAL_NS:
            T_reference_cam = invert_transform(self._reference_frame.T_odom_cam) @ frame.T_odom_cam
            translation_m = float(np.linalg.norm(T_reference_cam[:3, 3]))
            elapsed_s = elapsed_ns / 1e9
            self._travel_m += translation_m
            self._rotation_rad += (rotation_rad := compute_rotation_angle_rad(T_reference_cam))
            if translation_m > max(
                _MIN_SPEED_M_PER_S * elapsed_s, _MIN_CURVE_RADIUS_M * rotation_rad
            ):
                self._moving_s += elapsed_s
        if not 0 <= elapsed_ns < _MOTION_INTERVAL_NS:
            self._reference_frame = frame

    def format_summary(self) -> Iterable[str]:
        """Yield the statistics as lines of text. At least one frame must have been added."""
        calibration, duration_s = self._latest_frame.calibration, self._duration_s
        camera = calibration.camera
        rate = f" at {(self._frame_count - 1) / duration_s:.1f} Hz" if duration_s else ""
        yield f"{self._frame_count} posed frames over {duration_s:.1f} s{rate}"
        fov_deg = math.degrees(2 * math.atan(camera.width / 2 / camera.fx))
        rectification = (
            "needs no rectifying"
            if calibration.is_pinhole
            else f"rectified here ({calibration.model})"
        )
        yield f"{camera.width}x{camera.height}, {fov_deg:.0f}° wide, {rectification}"
        if (
            valid_fraction := Rectifier(calibration, 160, 120).valid_mask.mean()
        ) < _MIN_VALID_FRACTION:
            yield f"the lens fills {valid_fraction:.0%} of the rectified image"
        if self._mask is not None:
            yield f"the mask hides {1 - self._mask.mean():.0%} of the image"
        yield f"travels {self._travel_m:.2f} m and turns {math.degrees(self._rotation_rad):.0f}°"
        if (floor_z_m := self._latest_frame.floor_z_m) is not None:
            yield f"{self._latest_frame.T_odom_cam[2, 3] - floor_z_m:.2f} m above the floor"
        if self._latest_frame.depth_m is not None:
            median_text = (
                f"{np.median(self._median_depths_m):.2f} m" if self._median_depths_m else "unknown"
            )
            yield f"its median depth is {median_text}"
        elif self._moving_s < duration_s / 4 and floor_z_m is None:
            yield (
                f"travels for only {self._moving_s:.1f} s. Metric scale comes from translation, "
                "not from rotation, so the map will be incomplete. Record while driving, or give "
                "the floor height: base_footprint in TF, or input.camera_height_m."
            )
        if self._localized_count:
            yield f"localised in the map frame for {self._localized_count} frames"
