"""Subsampled depth images, and their reprojection into each other."""

from dataclasses import dataclass

import cv2
import numpy as np

from ..geometry import Camera
from ..geometry.warping import is_in_image, sample_bilinear

_WIDTH_PX = 64  # resolves furniture, and keeps a search over 50 motions near a millisecond
_SOURCE_STRIDE = 2  # every second row and column is reprojected
_ALIGNMENT_ERROR_PX = (
    0.5  # intensity differences that so small a displacement explains do not count
)


@dataclass(frozen=True)
class Thumbnail:
    """A depth image about 64 pixels wide, in the sensor's own units."""

    camera: Camera
    depth: np.ndarray  # (H, W) float32, NaN where unknown
    intensity: np.ndarray | None  # (H, W) float32 grey levels with zero mean

    @classmethod
    def from_depth(
        cls, camera: Camera, depth_m: np.ndarray, rgb: np.ndarray | None = None
    ) -> "Thumbnail":
        """Subsample `depth_m` without blending. `rgb` shows the same view at any resolution."""
        stride = max(1, camera.width // _WIDTH_PX)
        offset = min(stride // 2, camera.height - 1)
        depth = depth_m[offset::stride, offset::stride]
        size = depth.shape[1], depth.shape[0]
        focal_px = camera.fx / stride, camera.fy / stride
        center_px = (camera.cx - offset) / stride, (camera.cy - offset) / stride
        intensity = None
        if rgb is not None and min(size) > 1:
            gray = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
            intensity = cv2.resize(gray, size, interpolation=cv2.INTER_AREA).astype(np.float32)
            intensity -= intensity.mean()  # cancels most of an exposure change
        depth = np.where(depth > 0, depth, np.nan).astype(np.float32)
        return cls(Camera(*size, *focal_px, *center_px), depth, intensity)

    def get_points(self) -> np.ndarray:
        """Return (H, W, 3) points in the optical frame, NaN where depth is unknown."""
        return self.camera.rays() * self.depth[..., None]

    def reproject_points(
        self, target: "Thumbnail", R_target_self: np.ndarray, translations: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return (K, N) relative depth residuals and intensity residuals for (K, 3) translations.

        A residual is NaN where the point leaves `target` or lands on unknown depth. Intensity
        residuals are None unless both thumbnails have colour.
        """
        selected = np.zeros(self.depth.shape, bool)
        selected[::_SOURCE_STRIDE, ::_SOURCE_STRIDE] = True
        selected &= self.depth > 0
        if not selected.any():
            return np.empty((len(translations), 0), np.float32), None
        rotated = self.get_points()[selected] @ R_target_self.T.astype(np.float32)
        points = rotated + translations[:, None].astype(np.float32)
        is_visible = points[..., 2] > 0
        points[~is_visible] = 0, 0, 1
        pixels = target.camera.project_points(points)
        is_visible &= is_in_image(target.camera, pixels)
        pixels[~is_visible] = 0
        # Inverse depth is linear across a plane, so bilinear sampling is exact there.
        depth_residuals = points[..., 2] * sample_bilinear(1 / target.depth, pixels) - 1
        depth_residuals[~is_visible] = np.nan
        if self.intensity is None or target.intensity is None:
            return depth_residuals, None
        differences = np.abs(sample_bilinear(target.intensity, pixels) - self.intensity[selected])
        slopes = np.hypot(*np.gradient(self.intensity))[selected]
        intensity_residuals = np.maximum(differences - _ALIGNMENT_ERROR_PX * slopes, 0)
        return depth_residuals, np.where(np.isnan(depth_residuals), np.nan, intensity_residuals)
