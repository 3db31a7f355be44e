"""Sparse matching of the current image against an earlier one."""

from dataclasses import dataclass

import cv2
import numpy as np

from ...geometry import Camera
from ...geometry.warping import is_in_image, reproject_pixels, sample_bilinear

_CELL_PX = 8  # one point per cell: up to 1,200 at 320x240
_WINDOW_PX = 9  # over which the structure tensor is averaged
_MIN_SQUARED_GRADIENT = 15.0  # (grey levels per pixel)², after `extract_texture`
_MIN_CORRELATION = 0.6  # zero-mean normalised cross-correlation of an accepted match
_MIN_MATCH_STD_PX = 0.25  # of a perfect match
_BORDER_PX = 3  # a match nearer to the border has an incomplete patch
_FLOW_PATCH_STRIDE_PX = 4  # of the optical flow, at its half resolution
_NOISE_LEVEL = 6.0  # grey levels: lower contrast is not amplified
_TEXTURE_STD = 45  # grey levels: 2.8 standard deviations fit into uint8
_ROW_SMOOTHING_PX = 2.0  # keeps horizontal edges; flicker bands are 15 or more rows apart
_DARK_LEVEL = 4.0  # grey levels: limits the gain of black rows
_PATCH_OFFSETS_PX = np.stack(np.meshgrid(*[np.arange(-3, 4, 1.5)] * 2), axis=2).reshape(-1, 2)


def extract_texture(gray: np.ndarray) -> np.ndarray:
    """Return a uint8 high-pass image with local contrast normalisation, centred on 128.

    This removes exposure changes and blurred reflections.
    """
    image = gray.astype(np.float32)
    detail = image - cv2.blur(image, (13, 13))
    contrast = cv2.sqrt(cv2.blur(detail * detail, (15, 15)) + _NOISE_LEVEL**2)
    return cv2.addWeighted(detail / contrast, _TEXTURE_STD, detail, 0, 128, dtype=cv2.CV_8U)


def normalize_rows(image: np.ndarray) -> np.ndarray:
    """Equalise the gain of all rows, since mains flicker causes bands with a rolling shutter."""
    row_means = cv2.reduce(image, 1, cv2.REDUCE_AVG, dtype=cv2.CV_32F) + _DARK_LEVEL
    row_means = cv2.GaussianBlur(row_means, (1, 0), 0, sigmaY=_ROW_SMOOTHING_PX)
    return image * (row_means.mean() / row_means)


def find_cell_maxima(
    response: np.ndarray, cell_px: int, threshold: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the row and column of each cell's maximum of `response`, if it exceeds `threshold`."""
    row_count, column_count = response.shape[0] // cell_px, response.shape[1] // cell_px
    cells = response[: row_count * cell_px, : column_count * cell_px]
    cells = cells.reshape(row_count, cell_px, column_count, cell_px).swapaxes(1, 2)
    maximum_indices = cells.reshape(row_count, column_count, -1).argmax(axis=2)
    row_offsets, column_offsets = np.divmod(maximum_indices, cell_px)
    rows = np.arange(row_count)[:, None] * cell_px + row_offsets
    columns = np.arange(column_count) * cell_px + column_offsets
    is_strong = response[rows, columns] > threshold
    return rows[is_strong], columns[is_strong]


@dataclass(frozen=True)
class Matches:
    """The positions of N points in another view, and their uncertainty."""

    pixels: np.ndarray  # (N, 2)
    whitening: np.ndarray  # (N, 2, 2) converts a pixel error to standard deviations; 0 if unmatched


class Matcher:
    """Selects the usable pixel with the largest gradient in each cell, and matches these points.

    Images come from `extract_texture`. The optical flow is that of Kroeger et al., "Fast Optical
    Flow using Dense Inverse Search" (2016).
    """

    def __init__(self, camera: Camera, image: np.ndarray, usable: np.ndarray) -> None:
        self._camera, self._image, self._usable = camera, image, usable
        gx, gy = (cv2.Sobel(image, cv2.CV_32F, *order, scale=1 / 8) for order in ((1, 0), (0, 1)))
        products = [gx * gx, gx * gy, gy * gy]
        response = cv2.blur(products[0] + products[2], (3, 3)) * usable
        self.rows, self.columns = find_cell_maxima(response, _CELL_PX, _MIN_SQUARED_GRADIENT)
        self.pixels = np.column_stack([self.columns, self.rows])
        # Eigendecomposition of the structure tensor: a match is precise only across an edge.
        xx, xy, yy = (cv2.blur(p, (_WINDOW_PX,) * 2)[self.rows, self.columns] for p in products)
        angle_rad = np.arctan2(2 * xy, xx - yy) / 2
        mean, radius = (xx + yy) / 2, np.hypot((xx - yy) / 2, xy)
        cos, sin = np.cos(angle_rad), np.sin(angle_rad)
        self._eigenvectors = np.column_stack([cos, sin, -sin, cos]).reshape(-1, 2, 2)
        self._eigenvalues = np.column_stack([mean + radius, mean - radius]).clip(1e-3)
        self._patches = _sample_patches(image, self.pixels)
        self._flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
        self._flow.setFinestScale(1)
        self._flow.setPatchStride(_FLOW_PATCH_STRIDE_PX)

    def find_matches(
        self, other_image: np.ndarray, T_other_cam: np.ndarray, initial_depth_m: np.ndarray
    ) -> Matches:
        """Return the positions of `pixels` in `other_image`.

        That image is first warped with the (H, W) `initial_depth_m`. This removes the change of
        perspective, so the optical flow has to find only a small displacement.
        """
        u, v, _ = reproject_pixels(self._camera, T_other_cam, initial_depth_m)
        warped = cv2.remap(other_image, u, v, cv2.INTER_LINEAR, borderValue=(128,))
        flow = self._flow.calc(self._image, warped, None)  # type: ignore[call-overload]
        warped_px = self.pixels + flow[self.rows, self.columns]
        patches, other_patches = self._patches, _sample_patches(warped, warped_px)
        energy = np.einsum("ij,ij->i", patches, patches)
        other_energy = np.einsum("ij,ij->i", other_patches, other_patches)
        cross_energy = np.einsum("ij,ij->i", patches, other_patches)
        correlation = cross_energy / np.sqrt(energy * other_energy + 1e-3)
        pixels = np.column_stack([sample_bilinear(u, warped_px), sample_bilinear(v, warped_px)])
        valid = (correlation > _MIN_CORRELATION) & is_in_image(self._camera, pixels, _BORDER_PX)
        valid &= is_in_image(self._camera, warped_px)
        valid[valid] = self._usable[pixels[valid, 1].astype(int), pixels[valid, 0].astype(int)]
        # The uncorrelated part of a patch's variance counts as noise.
        noise_variance = energy / len(_PATCH_OFFSETS_PX) * (1.02 - correlation) / 5
        std_px = np.sqrt(noise_variance[:, None] / self._eigenvalues + _MIN_MATCH_STD_PX**2)
        return Matches(pixels, self._eigenvectors * (valid[:, None] / std_px)[..., None])


def _sample_patches(image: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Return the (N, P) zero-mean patches around (N, 2) `pixels`."""
    values = sample_bilinear(image, pixels[:, None] + _PATCH_OFFSETS_PX).astype(np.float32)
    return values - values.mean(axis=1, keepdims=True)
