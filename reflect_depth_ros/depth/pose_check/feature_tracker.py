"""Corner tracking that does not use the poses, so that the tracks can verify the poses.

A track segment is one set of corners, from their detection until the next detection.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from ...geometry import Camera
from ...geometry.warping import is_in_image, sample_bilinear
from ..stereo.matching import find_cell_maxima, normalize_rows

WIDTH_PX = 160  # of the tracked image; all pixel values of the pose check refer to this width

_CELL_PX = 16  # one corner per cell, so that one textured object cannot have all the corners
_MIN_TRACK_COUNT = 12  # the best third is then at least four corners
_MIN_CORNER_RESPONSE = 5e-5  # `cv2.cornerMinEigenVal`: above the response to sensor noise
_MAX_ROUND_TRIP_ERROR_PX = 0.7  # of tracking a corner forwards and then backwards
_UNKNOWN_DEPTH_BOUNDS_M = (0.15, 100.0)  # of a corner without a depth estimate
# Bounds of true depth over estimated depth. The lower one is small because a network predicts the
# depths of a room for a close-up scene.
_DEPTH_BOUND_FACTORS = (0.1, 3.0)
_MIN_END_DEPTH_M = 0.05  # a corner that is still tracked is at least this far ahead of the camera


@dataclass(frozen=True)
class FeatureTracks:
    """The positions of N corners in the first and in the latest image of a track segment."""

    camera: Camera
    start_ns: int
    end_ns: int
    start_px: np.ndarray  # (N, 2)
    end_px: np.ndarray  # (N, 2)
    depth_bounds_m: np.ndarray  # (2, N) minimum and maximum depth in the first image

    @property
    def flow_px(self) -> float:
        """The median displacement of the corners."""
        return float(np.median(np.linalg.norm(self.end_px - self.start_px, axis=1)))

    @property
    def initial_depth_m(self) -> np.ndarray:
        """The (N,) depth estimate of each corner in the first image."""
        return self.depth_bounds_m[1] / _DEPTH_BOUND_FACTORS[1]

    def compute_errors_px(self, T_end_starts: np.ndarray, focal_scales: np.ndarray) -> np.ndarray:
        """Return the (H,) reprojection error of (H, 4, 4) motions with (H,) focal length factors.

        A corner's error is its distance to the part of its epipolar line that `depth_bounds_m`
        allows. The result is the 1/3 quantile, since other corners may be on people or reflections.
        """
        camera, T = self.camera, T_end_starts.astype(np.float32)
        center_px = np.array([[camera.cx], [camera.cy]], np.float32)
        focal_px = (focal_scales[:, None, None] * [[camera.fx], [camera.fy]]).astype(np.float32)
        rays = T[:, :3, :2] @ ((self.start_px.T - center_px) / focal_px) + T[:, :3, 2:3]
        min_depth_m = (_MIN_END_DEPTH_M - T[:, 2:3, 3:]) / np.maximum(rays[:, 2:], 1e-3)
        points_m = rays * np.maximum(self.depth_bounds_m[:, None, None], min_depth_m) + T[:, :3, 3:]
        near_px, far_px = focal_px * points_m[:, :, :2] / np.maximum(points_m[:, :, 2:], 1e-3)
        line_px, offset_px = near_px - far_px, self.end_px.T - center_px - far_px
        fraction = (line_px * offset_px).sum(axis=1) / (np.square(line_px).sum(axis=1) + 1e-6)
        squared_errors = np.square(offset_px - fraction.clip(0, 1)[:, None] * line_px).sum(axis=1)
        return np.sqrt(np.sort(squared_errors)[:, len(self.end_px) // 3])


class FeatureTracker:
    """A KLT tracker with a forward-backward check.

    Corners are those of Shi and Tomasi, "Good Features to Track" (1994). The optical flow is
    OpenCV's pyramidal Lucas-Kanade.
    """

    def __init__(self, camera: Camera, usable: np.ndarray) -> None:
        self._size = WIDTH_PX, round(WIDTH_PX * camera.height / camera.width)
        self._camera = camera.with_size(*self._size)
        self._usable = self._resize_nearest(usable.view(np.uint8))
        self._image: np.ndarray = np.empty(0, np.uint8)
        self._tracks: FeatureTracks | None = None

    def track_features(self, stamp_ns: int, gray: np.ndarray) -> FeatureTracks | None:
        """Track the current segment's corners into `gray`. Return None if too few remain."""
        previous_image, tracks = self._image, self._tracks
        resized = cv2.resize(gray, self._size, interpolation=cv2.INTER_AREA)
        self._image = image = cv2.convertScaleAbs(normalize_rows(resized))
        self._tracks = None
        if tracks is not None:
            forward_px = _compute_flow(previous_image, image, tracks.end_px)
            backward_px = _compute_flow(image, previous_image, forward_px)
            valid = np.linalg.norm(backward_px - tracks.end_px, axis=1) < _MAX_ROUND_TRIP_ERROR_PX
            valid &= is_in_image(self._camera, forward_px)
            if np.count_nonzero(valid) >= _MIN_TRACK_COUNT:
                corners = tracks.start_px[valid], forward_px[valid], tracks.depth_bounds_m[:, valid]
                self._tracks = FeatureTracks(self._camera, tracks.start_ns, stamp_ns, *corners)
        return self._tracks

    def start_segment(self, stamp_ns: int, depth_m: np.ndarray | None) -> None:
        """Detect new corners in the latest image. `depth_m` is its depth, 0 where unknown."""
        corners_px, self._tracks = self._detect_corners(), None
        if len(corners_px) < _MIN_TRACK_COUNT:
            return
        corner_depths_m = np.zeros(len(corners_px))
        if depth_m is not None:
            corner_depths_m = sample_bilinear(self._resize_nearest(depth_m), corners_px)
        bounds_m = np.where(
            corner_depths_m > 0,
            corner_depths_m * np.c_[list(_DEPTH_BOUND_FACTORS)],
            np.c_[list(_UNKNOWN_DEPTH_BOUNDS_M)],
        )
        self._tracks = FeatureTracks(
            self._camera, stamp_ns, stamp_ns, corners_px, corners_px, bounds_m.astype(np.float32)
        )

    def _detect_corners(self) -> np.ndarray:
        response = cv2.cornerMinEigenVal(self._image, 5) * self._usable
        rows, columns = find_cell_maxima(response, _CELL_PX, _MIN_CORNER_RESPONSE)
        return np.column_stack([columns, rows]).astype(np.float32)

    def _resize_nearest(self, image: np.ndarray) -> np.ndarray:
        return cv2.resize(image, self._size, interpolation=cv2.INTER_NEAREST)


def _compute_flow(source: np.ndarray, target: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Return the (N, 2) positions in `target` of `pixels` in `source`."""
    target_px, _, _ = cv2.calcOpticalFlowPyrLK(
        source, target, pixels, pixels.copy(), winSize=(11, 11), maxLevel=3, criteria=(3, 10, 0.05)
    )
    return target_px
