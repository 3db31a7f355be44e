"""Refines the shape of anchored depth with a bundle's multi-view network."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from ..geometry import Camera, DepthFrame
from ..geometry.transforms import invert_transform, make_transform, transform_points
from ..inference.multiview_model import MultiViewModel
from .anchoring.floor_constraints import FloorPlane
from .pose_correction.clock_offset import MovingPose
from .prior import DEPTH_RANGE_M
from .stereo.keyframe_buffer import KeyframeBuffer, PosedTexture
from .stereo.matching import Matcher, extract_texture

_SELECTION_STRIDE_PX = 32  # of the points by which source views are selected
_MIN_MATCH_COUNT = 30  # with fewer inliers, a source view keeps its pose
_INLIER_THRESHOLDS_PX = (8.0, 3.0, 1.5)  # one Levenberg-Marquardt solve each
_SOLVER_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 3, 1e-6)
_MIN_CAMERA_HEIGHT_M = 0.05  # a lower camera sees the floor edge-on


@dataclass(frozen=True)
class _View(PosedTexture):
    image: np.ndarray  # as the network takes it


class MultiViewRefiner:
    """Keeps the keyframes of one camera. `usable` masks the pixels that may be matched."""

    def __init__(self, model: MultiViewModel, camera: Camera, usable: np.ndarray) -> None:
        self._model, self._size = model, model.manifest.input_size
        self._camera = camera.with_size(*self._size)
        mask = cv2.resize(usable.view(np.uint8), self._size, interpolation=cv2.INTER_NEAREST)
        self._usable = mask.view(bool)
        self.reset_keyframes()

    def reset_keyframes(self) -> None:
        """Discard all source views, as after a jump of the poses."""
        self._keyframes = KeyframeBuffer[_View](self._camera)

    def refine_depth(self, depth: DepthFrame, floor_plane: FloorPlane | None) -> DepthFrame:
        """Return `depth` with the network's shape, and with its own median scale and confidence.

        The scale stays that of anchoring, which is filtered over time and verified. A frame that
        has a fault, or that shares its view with no keyframe, only becomes a source view.
        """
        assert depth.rgb is not None
        rgb, T_odom_cam = cv2.resize(depth.rgb, self._size), depth.T_odom_cam
        texture = extract_texture(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY))
        view = _View(texture, MovingPose(T_odom_cam, np.zeros(6)), self._model.convert_image(rgb))
        prior_m = cv2.resize(depth.depth_m, self._size).clip(*DEPTH_RANGE_M)
        sources = [] if depth.fault else self._select_sources(T_odom_cam, prior_m)
        self._keyframes.add_keyframe(view)
        if not sources:
            return depth
        matcher = Matcher(self._camera, texture, self._usable)
        poses = np.array([self._align_view(matcher, each, T_odom_cam, prior_m) for each in sources])
        images = [each.image for each in (view, *sources)]
        floor = _transform_floor(floor_plane, T_odom_cam)
        refined_m, _ = self._model.predict_depth(
            images, np.log(prior_m), self._camera, poses, floor
        )
        if not np.isfinite(refined_m).all():
            return depth
        refined_m = refined_m.clip(*DEPTH_RANGE_M)
        refined_m /= np.median((refined_m / prior_m)[self._usable])
        resized_m = cv2.resize(refined_m, depth.depth_m.shape[::-1])
        return replace(depth, depth_m=resized_m * (depth.depth_m > 0))

    def _select_sources(self, T_odom_cam: np.ndarray, prior_m: np.ndarray) -> list[_View]:
        sparse = np.s_[_SELECTION_STRIDE_PX // 2 :: _SELECTION_STRIDE_PX]
        points_m = self._camera.rays()[sparse, sparse] * prior_m[sparse, sparse, None]
        count = self._model.manifest.source_count
        return self._keyframes.select_keyframes(T_odom_cam, points_m.reshape(-1, 3), count)

    def _align_view(
        self, matcher: Matcher, source: _View, T_odom_cam: np.ndarray, prior_m: np.ndarray
    ) -> np.ndarray:
        """Return the `T_source_ref` at which `source` best fits the anchored depth (PnP).

        The cost volume tolerates about a pixel of pose error, which real odometry exceeds.
        """
        T_source_ref = invert_transform(source.pose.T_odom_cam) @ T_odom_cam
        if len(matcher.pixels) < _MIN_MATCH_COUNT:
            return T_source_ref
        matches = matcher.find_matches(source.texture, T_source_ref, prior_m)
        is_matched = matches.whitening.any(axis=(1, 2))
        indices = matcher.rows[is_matched], matcher.columns[is_matched]
        points_m = self._camera.rays()[indices] * prior_m[indices][:, None].astype(float)
        pixels = matches.pixels[is_matched].astype(float)
        for threshold_px in _INLIER_THRESHOLDS_PX:
            projected = self._camera.project_points(transform_points(T_source_ref, points_m))
            is_inlier = np.linalg.norm(projected - pixels, axis=1) < threshold_px
            if np.count_nonzero(is_inlier) < _MIN_MATCH_COUNT:
                break
            initial = cv2.Rodrigues(T_source_ref[:3, :3])[0], T_source_ref[:3, 3:].copy()
            rotation, translation_m = cv2.solvePnPRefineLM(
                points_m[is_inlier],
                pixels[is_inlier],
                self._camera.K,
                np.zeros(4),
                *initial,
                _SOLVER_CRITERIA,
            )
            T_source_ref = make_transform(cv2.Rodrigues(rotation)[0], translation_m.ravel())
        return T_source_ref


def _transform_floor(plane: FloorPlane | None, T_odom_cam: np.ndarray) -> np.ndarray | None:
    """Return the vector n with n . p = 1 for the floor's points p in the camera's frame."""
    if plane is None:
        return None
    height_m = plane.normal_odom @ (T_odom_cam[:3, 3] - plane.point_odom_m)
    if height_m < _MIN_CAMERA_HEIGHT_M:
        return None
    return -(plane.normal_odom @ T_odom_cam[:3, :3]) / height_m
