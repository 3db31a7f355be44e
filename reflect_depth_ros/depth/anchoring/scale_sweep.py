"""Photometric likelihood of every scale of a depth map, independent of the current estimate."""

from dataclasses import dataclass

import cv2
import numpy as np

from ...geometry import Camera
from ...geometry.warping import sample_bilinear
from ..stereo.matching import find_cell_maxima, normalize_rows
from .gaussian_process import DepthResiduals

_WIDTH_PX = 160  # at this width, 0.3 degrees of pose error is under one pixel
_CELL_PX = 8  # one patch per cell distributes the patches over the image
_MIN_SQUARED_GRADIENT = 4.0  # (grey levels per pixel)^2: above sensor noise
_NOISE_LEVEL = 1.5  # grey levels: patches of lower contrast do not correlate
_PATCH_OFFSETS_PX = np.stack(np.meshgrid(*[np.arange(-3, 4, 2.0)] * 2), axis=2).reshape(-1, 2)
LOG_STEP = 0.045  # about 1.5 px along the epipolar line at the widest useful parallax
LOG_SCALES = np.arange(-56, 41) * LOG_STEP  # 0.08 to 6 times the network's depth
_SHARPNESS = 10.0  # log likelihood per unit of correlation
_CHANCE_CORRELATION = 0.6  # a best match below this is no evidence
_OUTLIER_FRACTION = 0.3  # of patches that are occluded, specular or moving
_SHAPE_STD = 0.09  # of log depth at one patch, after the scale is removed
_PEAK_RADIUS = 0.2  # in log depth: optical flow converges from within this distance
_MIN_PEAK_MASS = 0.5  # a unique match is more probable than all other depths together
_MATCH_STD = 0.08  # of a unique match's log depth: the poses are not refined


def downsample_image(gray: np.ndarray) -> np.ndarray:
    """Return the low-pass filtered image that `sweep_depth` compares."""
    size = _WIDTH_PX, round(_WIDTH_PX * gray.shape[0] / gray.shape[1])
    resized = normalize_rows(cv2.resize(gray, size, interpolation=cv2.INTER_AREA))
    return cv2.GaussianBlur(resized, (5, 5), 0.8)


@dataclass(frozen=True)
class DepthSweep:
    """For N patches, the likelihood of each multiple `LOG_SCALES` of the network's depth."""

    pixels: np.ndarray  # (N, 2) in the depth image
    log_likelihood: np.ndarray  # (S, N) relative to a patch that matches equally at all depths
    matches: DepthResiduals  # of the patches that match at one depth only

    def score_scales(self, log_offsets: np.ndarray) -> np.ndarray:
        """Return the (S,) log likelihood of a depth map, multiplied by each of `LOG_SCALES`.

        `log_offsets` (N,) is that map's log ratio to the network's depth at `pixels`.
        """
        rows = np.arange(len(LOG_SCALES))[:, None] + np.rint(log_offsets / LOG_STEP).astype(int)
        rows = rows.clip(0, len(LOG_SCALES) - 1)
        return np.take_along_axis(self.log_likelihood, rows, axis=0).sum(axis=1)


def sweep_depth(
    camera: Camera,
    image: np.ndarray,
    usable: np.ndarray,
    log_depth: np.ndarray,
    views: list[tuple[np.ndarray, np.ndarray]],
    max_patch_count: int,
) -> DepthSweep:
    """Correlate patches of `image` along their epipolar lines in (image, `T_other_cam`) `views`.

    This is a sparse plane sweep (Collins, "A Space-Sweep Approach to True Multi-Image Matching",
    1996) with zero-mean normalised cross-correlation. Images come from `downsample_image`. The
    network's `log_depth` gives each patch its slant.
    """
    size = image.shape[1], image.shape[0]
    sweep_camera = camera.with_size(*size)
    gx, gy = (cv2.Sobel(image, cv2.CV_32F, *order, scale=1 / 8) for order in ((1, 0), (0, 1)))
    mask = cv2.resize(usable.view(np.uint8), size, interpolation=cv2.INTER_NEAREST)
    mask = cv2.erode(mask, np.ones((7, 7), np.uint8), borderValue=(0,))
    rows, columns = find_cell_maxima((gx * gx + gy * gy) * mask, _CELL_PX, _MIN_SQUARED_GRADIENT)
    indices = np.linspace(0, len(rows) - 1, min(len(rows), max_patch_count)).astype(int)
    centers_px = np.column_stack([columns, rows])[indices]
    pixels = (centers_px + 0.5) * (camera.width / size[0], camera.height / size[1]) - 0.5
    likelihood: np.ndarray = np.ones((len(LOG_SCALES), len(centers_px)), np.float32)
    if not len(centers_px) or not views:
        return DepthSweep(pixels, np.log(likelihood), DepthResiduals.create_empty())
    patch_px = _PATCH_OFFSETS_PX[:, None] + centers_px  # (P, N, 2)
    reference = sample_bilinear(image, patch_px)
    reference -= reference.mean(axis=0)
    noise_energy = len(patch_px) * _NOISE_LEVEL**2
    reference /= np.sqrt(np.square(reference).sum(axis=0) + noise_energy)
    depth_m = np.exp(sample_bilinear(cv2.blur(cv2.resize(log_depth, size), (5, 5)), patch_px))
    points_m = sample_bilinear(sweep_camera.rays(), patch_px) * depth_m[..., None]
    inverse_scales = np.exp(-LOG_SCALES).astype(np.float32)[:, None]
    for other_image, T_other_cam in views:
        M = (sweep_camera.K @ T_other_cam[:3]).astype(np.float32)
        u, v, z = ((points_m @ m[:3])[:, None] + m[3] * inverse_scales for m in M)  # (P, S, N)
        np.maximum(z, 1e-3, out=z)
        u /= z
        v /= z
        map_shape = (-1, len(centers_px))
        values = cv2.remap(
            other_image,
            u.reshape(map_shape),
            v.reshape(map_shape),
            cv2.INTER_LINEAR,
            borderValue=(np.nan,),
        ).reshape(u.shape)
        values -= values.mean(axis=0)
        energy = np.einsum("psn,psn->sn", values, values) + noise_energy
        correlation = np.einsum("psn,pn->sn", values, reference) / np.sqrt(energy)
        visible = np.isfinite(correlation)
        exponent = np.where(visible, _SHARPNESS * (correlation - _CHANCE_CORRELATION), -20)
        weight = cv2.exp(exponent)
        mean_weight = weight.sum(axis=0) / np.maximum(visible.sum(axis=0), 1)
        ratio = (weight + 1) / (mean_weight + 1)
        likelihood *= np.where(visible, _OUTLIER_FRACTION + (1 - _OUTLIER_FRACTION) * ratio, 1)
    likelihood /= likelihood.mean(axis=0)
    matches = _find_unique_matches(pixels, likelihood / len(LOG_SCALES))
    likelihood = cv2.GaussianBlur(
        likelihood, (1, 0), 0, sigmaY=_SHAPE_STD / LOG_STEP, borderType=cv2.BORDER_REPLICATE
    )
    return DepthSweep(
        pixels, np.log(_OUTLIER_FRACTION + (1 - _OUTLIER_FRACTION) * likelihood), matches
    )


def _find_unique_matches(pixels: np.ndarray, probability: np.ndarray) -> DepthResiduals:
    """Return the patches whose (S, N) `probability` is concentrated around its maximum."""
    offsets = LOG_SCALES[:, None] - LOG_SCALES[probability.argmax(axis=0)]
    peak = probability * (np.abs(offsets) < _PEAK_RADIUS)
    mass = peak.sum(axis=0)
    values = LOG_SCALES @ peak / mass
    return DepthResiduals(pixels, values, _MATCH_STD**2 / mass**2)[mass > _MIN_PEAK_MASS]
