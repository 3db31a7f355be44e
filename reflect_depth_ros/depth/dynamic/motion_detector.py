"""Finds moving objects of any class: surfaces in space that was seen to be free."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from ...geometry import Camera, DepthFrame
from ...geometry.transforms import invert_transform, transform_points
from ...geometry.warping import reproject_pixels
from .masks import resize_mask, select_regions

# Returns which of (N, 3) points in `odom` are in the map's free space.
FreeSpaceQuery = Callable[[np.ndarray], np.ndarray]

_WIDTH_PX = 80  # of the compared images
_REFERENCE_PERIOD_S = 0.25
_REFERENCE_COUNT = 3  # the oldest is 0.5 to 0.75 s old: a walking person has moved by their width
_MAX_GAP_S = 1.0  # between frames; after a longer one, nothing is compared or tracked

# A surface is new if the earlier view saw past it by a margin, and in another colour.
_MIN_MARGIN_M = 0.2
_MEASURED_MARGIN_FRACTION = 0.08  # of depth
_PREDICTED_MARGIN_FRACTION = 0.3
_MIN_COLOR_CHANGE = 14  # of 255
_MIN_SEED_COUNT = 12  # pixels of a region: 0.25% of the image
_MAX_NEW_FRACTION = 0.6  # of the image; more is a pose error
_MAX_DEPTH_M = 5.0
_MAP_STRIDE = 2  # pixels between queries of the map
_TRACKING_TOLERANCE = 0.2  # fraction of depth
# An object that was only found in the map's free space may be furniture that was moved.
_UNSEEN_MOTION_SETTLE_S = 1.0
_KERNEL = np.ones((3, 3), np.uint8)


@dataclass(frozen=True)
class _View:
    stamp_ns: int
    T_odom_cam: np.ndarray
    depth_m: np.ndarray
    rgb: np.ndarray | None


class MotionDetector:
    """Detects moving objects in one camera's frames, and tracks them until they have settled.

    An object is dynamic until it has not moved for `settle_s`. Then it becomes part of the map.
    """

    def __init__(self, settle_s: float) -> None:
        self._settle_s = settle_s
        self._references: deque[_View] = deque(maxlen=_REFERENCE_COUNT)
        self._previous: _View | None = None
        # For each pixel of `_previous`: seconds until its object has settled. It is negative for a
        # settled object, which the map must not report again, and -inf for the background.
        self._remaining_s = np.empty((0, 0), np.float32)

    def detect_motion(
        self, depth: DepthFrame, is_measured: bool, find_free: FreeSpaceQuery
    ) -> np.ndarray | None:
        """Return the mask of moving objects in metric `depth`, or None if there are none."""
        height = max(round(_WIDTH_PX * depth.camera.height / depth.camera.width), 1)
        size = _WIDTH_PX, min(height, 2 * _WIDTH_PX)
        camera = depth.camera.with_size(*size)
        depth_m = cv2.resize(depth.depth_m, size, interpolation=cv2.INTER_NEAREST_EXACT)
        depth_m = np.nan_to_num(depth_m.astype(np.float32), posinf=0, neginf=0)
        view = _View(depth.stamp_ns, depth.T_odom_cam, depth_m, _downsample_color(depth.rgb, size))
        fraction = _MEASURED_MARGIN_FRACTION if is_measured else _PREDICTED_MARGIN_FRACTION
        margin_m = _MIN_MARGIN_M + fraction * depth_m
        is_in_range = (depth_m > 0) & (depth_m < _MAX_DEPTH_M)

        remaining_s = self._track_objects(camera, view)
        if self._references:
            is_new, is_seed = _compare_views(camera, self._references[0], view, margin_m)
            if is_measured:  # a sensor's depth needs no confirmation by colour
                is_seed = is_new
            remaining_s[_select_objects(is_new & is_in_range, is_seed)] = self._settle_s
        is_free = _find_in_free_space(camera, view, margin_m, find_free) & is_in_range
        is_untracked = _select_objects(is_free, is_free) & np.isinf(remaining_s)
        if is_untracked.any():  # such pixels join a tracked object that they touch
            is_attached = select_regions(is_free, remaining_s > _UNSEEN_MOTION_SETTLE_S)
            remaining_s[is_untracked] = min(_UNSEEN_MOTION_SETTLE_S, self._settle_s)
            remaining_s[is_untracked & is_attached] = remaining_s.max()

        self._previous, self._remaining_s = view, remaining_s
        references = self._references
        if not references or view.stamp_ns - references[-1].stamp_ns >= _REFERENCE_PERIOD_S * 1e9:
            references.append(view)
        is_dynamic = remaining_s > 0
        return resize_mask(is_dynamic, depth.depth_m.shape[::-1]) if is_dynamic.any() else None

    def _track_objects(self, camera: Camera, view: _View) -> np.ndarray:
        """Return `_remaining_s` for the pixels of `view` that show the same surface as before."""
        background = np.full(view.depth_m.shape, -np.inf, np.float32)
        previous = self._previous
        if previous is None or previous.depth_m.shape != background.shape:
            self._references.clear()
            return background
        if (elapsed_s := (view.stamp_ns - previous.stamp_ns) / 1e9) > _MAX_GAP_S:
            self._references.clear()
            return background
        if np.isinf(self._remaining_s).all():
            return background
        u, v, z = _reproject_view(camera, previous, view)
        is_same = np.abs(_sample_nearest(previous.depth_m, u, v) - z) < _TRACKING_TOLERANCE * z
        remaining_s = _sample_nearest(self._remaining_s, u, v) - np.float32(elapsed_s)
        return np.where(is_same & (view.depth_m > 0), remaining_s, background)


def _downsample_color(rgb: np.ndarray | None, size: tuple[int, int]) -> np.ndarray | None:
    if rgb is None:
        return None
    doubled = cv2.resize(rgb, (2 * size[0], 2 * size[1]))  # exact halving is the fastest filter
    return cv2.resize(doubled, size, interpolation=cv2.INTER_AREA)


def _reproject_view(camera: Camera, target: _View, view: _View) -> list[np.ndarray]:
    T_target_cam = invert_transform(target.T_odom_cam) @ view.T_odom_cam
    return reproject_pixels(camera, T_target_cam, view.depth_m)


def _sample_nearest(image: np.ndarray, u: np.ndarray, v: np.ndarray) -> np.ndarray:
    return cv2.remap(image, u, v, cv2.INTER_NEAREST)


def _compare_views(
    camera: Camera, reference: _View, view: _View, margin_m: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the pixels that `reference` saw past, and those of them whose colour differs too."""
    u, v, z = _reproject_view(camera, reference, view)
    # The nearest depth and the colour range of a neighbourhood tolerate errors of the poses.
    is_new = _sample_nearest(cv2.erode(reference.depth_m, _KERNEL), u, v) > z + margin_m
    if view.rgb is None or reference.rgb is None or not is_new.any():
        return is_new, is_new
    brighter = cv2.subtract(view.rgb, _sample_nearest(cv2.dilate(reference.rgb, _KERNEL), u, v))
    darker = cv2.subtract(_sample_nearest(cv2.erode(reference.rgb, _KERNEL), u, v), view.rgb)
    return is_new, is_new & (cv2.max(brighter, darker).max(axis=2) > _MIN_COLOR_CHANGE)


def _find_in_free_space(
    camera: Camera, view: _View, margin_m: np.ndarray, find_free: FreeSpaceQuery
) -> np.ndarray:
    """Return the pixels whose point is free in the map, as is that `margin_m` behind it."""
    sparse = np.s_[::_MAP_STRIDE, ::_MAP_STRIDE]
    rays, depth_m = camera.rays()[sparse], view.depth_m[sparse]
    is_free = (depth_m > 0) & (depth_m < _MAX_DEPTH_M)
    for distance_m in (depth_m, depth_m + margin_m[sparse], depth_m + margin_m[sparse] / 2):
        if np.count_nonzero(is_free) * _MAP_STRIDE**2 < _MIN_SEED_COUNT:
            return np.zeros(view.depth_m.shape, bool)
        points_m = rays[is_free] * distance_m[is_free, None]
        is_free[is_free.copy()] = find_free(transform_points(view.T_odom_cam, points_m))
    return resize_mask(is_free, (camera.width, camera.height))


def _select_objects(candidates: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """Return the regions of `candidates` that have enough `seeds`, not counting thin lines."""
    if not _MIN_SEED_COUNT <= np.count_nonzero(candidates) <= _MAX_NEW_FRACTION * candidates.size:
        return np.zeros_like(candidates)
    opened = cv2.morphologyEx((seeds & candidates).view(np.uint8), cv2.MORPH_OPEN, _KERNEL)
    return select_regions(candidates, opened.view(bool), _MIN_SEED_COUNT)
