"""The camera's imaging model: automatic exposure, blur, gamma and noise."""

import cv2
import numpy as np
from numpy.random import Generator

from ...config.simulation import SimulationConfig
from ...geometry import Camera
from .renderer import RenderedView

_MID_GRAY = 0.24  # the mean linear intensity that automatic exposure aims for
_EXPOSURE_TIME_CONSTANT_S = 0.7  # of the automatic exposure's low-pass filter
_FOCUS_PX = 0.7  # standard deviation of a video's defocus


class ImageSensor:
    """Converts the successive views of a video to images, with automatic exposure."""

    def __init__(self, rng: Generator, camera: Camera, config: SimulationConfig) -> None:
        self._rng, self._camera, self._config = rng, camera, config
        self._gain = 0.0

    def capture_image(
        self, view: RenderedView, T_start_end: np.ndarray, time_s: float
    ) -> np.ndarray:
        """Return 8-bit RGB. The camera moves by `T_start_end` during the exposure."""
        config = self._config
        rate = min(1, 1 / (config.rate_hz * _EXPOSURE_TIME_CONSTANT_S)) if self._gain else 1
        self._gain += rate * (compute_exposure_gain(view.radiance) - self._gain)
        exposed = view.radiance * float(self._gain * np.exp(config.exposure_drift * np.sin(time_s)))
        blur_px = compute_motion_blur(self._camera, T_start_end, max(1.0, view.depth_m.mean()))
        return convert_to_rgb8(self._rng, exposed, blur_px, _FOCUS_PX, config.noise)


def compute_exposure_gain(radiance: np.ndarray) -> float:
    """Return the steady-state gain of automatic exposure for the linear image `radiance`."""
    return _MID_GRAY / float(np.sqrt(radiance[::4, ::4].clip(0, 2)).mean() ** 2 + 1e-4)


def compute_motion_blur(camera: Camera, T_start_end: np.ndarray, depth_m: float) -> np.ndarray:
    """Return the (x, y) motion in pixels of the image centre at `depth_m` during the exposure."""
    center_m = T_start_end[:3, 2] * depth_m + T_start_end[:3, 3]
    return camera.project_points(center_m) - (camera.cx, camera.cy)


def convert_to_rgb8(
    rng: Generator, exposed: np.ndarray, blur_px: np.ndarray, focus_px: float, noise: float
) -> np.ndarray:
    """Convert the linear image `exposed` to 8-bit RGB.

    It applies motion blur along `blur_px`, Gaussian blur of standard deviation `focus_px`, a gamma
    of 2, and Gaussian noise of standard deviation `noise`.
    """
    radius_px = int(np.abs(blur_px).max() / 2 + 3 * focus_px + 1)
    kernel = np.zeros((2 * radius_px + 1,) * 2, np.float32)
    streak_px = np.rint(radius_px + np.linspace(-0.5, 0.5, 32)[:, None] * blur_px).astype(int)
    np.add.at(kernel, (streak_px[:, 1], streak_px[:, 0]), 1)
    point_spread = cv2.GaussianBlur(kernel, (0, 0), focus_px)
    blurred = cv2.filter2D(np.minimum(exposed, 3), -1, point_spread / point_spread.sum())
    image = np.sqrt(np.maximum(blurred, 0)) + noise * rng.standard_normal(blurred.shape, np.float32)
    return (np.clip(image, 0, 1) * 255 + 0.5).astype(np.uint8)
