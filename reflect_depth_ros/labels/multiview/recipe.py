"""The default recipe, `ours`: the teacher's depth, corrected by multi-view geometry."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from threading import Lock
from typing import Any, Literal

import cv2
import numpy as np
import warp as wp
from threadpoolctl import threadpool_limits

from ...compute.device import start_warp
from ...compute.kernel_launcher import THREAD_COUNT
from ...depth.dynamic.masks import add_margin, merge_masks, segment_people
from ...depth.prior import DepthPrior, convert_relative_depth
from ...depth.stereo.matching import extract_texture
from ...geometry import Calibration, Rectifier
from ..dataset.directory import Keyframe
from ..recipe import Label, Window
from ..teacher import Teacher
from . import depth_fusion, plane_sweep, reprojection
from .keyframe_state import KeyframeState, ParallelMap
from .lidar import apply_scans
from .planes.constraints import PlaneConstraints
from .planes.horizontal_planes import find_horizontal_planes
from .planes.mirror_detection import find_mirrors
from .point_cloud import PointCloud
from .sparse_depth import ROUNDS, fit_depth, fit_gain_and_shift, triangulate_views

RecipeStep = Literal["adjustment", "sweep", "planes", "tables", "mirrors", "fusion", "screening"]

REVISION = 6  # increase it when the labels change
_WIDTH_RANGE_PX = (160, 320)  # of the working resolution
_MAX_RELATIVE_STD = 0.16  # a pixel with a larger expected error gets no label
_FULL_WEIGHT_RELATIVE_STD = 0.05  # above this, the weight falls in inverse proportion
_MAX_PLANE_RELATIVE_STD = 0.05  # the expected error of a pixel on a plane is limited to this
_MIN_VALID_FRACTION = 0.05  # of the pixels; a keyframe with fewer gets no label


class _SerialBlas:
    """Limits BLAS to one thread, because its summation order depends on the thread count.

    The limit is process-wide, so concurrent work units share it by reference counting.
    """

    def __init__(self) -> None:
        self._lock, self._user_count, self._limit = Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            self._user_count += 1
            self._limit.enter_context(threadpool_limits(1, "blas"))

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._user_count -= 1
            if not self._user_count:
                self._limit.close()


_serial_blas = _SerialBlas()


@dataclass(frozen=True)
class MultiViewRecipe:
    """Triangulation, bundle adjustment, plane detection, plane sweep and fusion, in that order."""

    teacher: Teacher
    without: tuple[RecipeStep, ...] = ()  # steps to disable, for ablations
    margin = 20

    def made_by(self) -> dict[str, Any]:
        """Return JSON that identifies the models and settings that determine the labels."""
        identity = {"recipe": "ours", "revision": REVISION, "teacher": self.teacher.identity}
        return identity | {"without": list(self.without)}

    def label(self, window: Window) -> Iterator[Label]:
        """Return the labels of `window.own`, omitting keyframes with too few reliable pixels."""
        _load_kernels()
        thread_count = self.teacher.inference.threads or THREAD_COUNT
        with ThreadPoolExecutor(thread_count) as pool, _serial_blas:
            progress_fractions = iter(np.linspace(0, 1, 2 * len(ROUNDS) + 5))

            def map_in_parallel(function: Any, items: Any) -> list[Any]:
                window.advance(next(progress_fractions, 1.0))
                return list(pool.map(function, items))

            views = map_in_parallel(self._create_state, window.keyframes)
            constraints = self._estimate_depth(views, window.keyframes, map_in_parallel)
            apply_scans(views, window.keyframes)
            labels = map_in_parallel(
                lambda i: self._create_label(views, i, window.keyframes[i], constraints), window.own
            )
        return filter(None, labels)

    def _create_state(self, keyframe: Keyframe) -> KeyframeState:
        rgb, full_camera = keyframe.rgb(), keyframe.camera
        width = int(np.clip(full_camera.width, *_WIDTH_RANGE_PX))
        height = int(np.clip(round(width * full_camera.height / full_camera.width), 32, 2 * width))
        resizer = Rectifier(Calibration.from_pinhole(full_camera), width, height)
        prediction = self.teacher.predict_depth(rgb, full_camera)
        depth_m = prediction.values
        if not self.teacher.is_metric:
            depth_m = convert_relative_depth(prediction, np.empty((0, 2)), np.empty(0))
        people = segment_people(prediction, (full_camera.width, full_camera.height))
        dynamic_mask = merge_masks(people, keyframe.read_dynamic_mask())
        affinity = {
            name: values for name, values in prediction.extras.items() if name == "affinity"
        }
        prediction, rgb = replace(prediction, extras=affinity), resizer.color(rgb)
        prior = DepthPrior.from_depth(resizer.camera, depth_m, affinity.get("affinity"))
        usable = resizer.rectify_nearest(keyframe.read_usable_mask()) & (prediction.fault is None)
        if dynamic_mask is not None:
            usable = usable & ~add_margin(resizer.rectify_nearest(dynamic_mask))
        initial_depth_m = np.exp(prior.log_depth)
        return KeyframeState(
            resizer.camera,
            keyframe.T_odom_cam,
            rgb,
            extract_texture(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)),
            usable,
            prediction,
            prior,
            initial_depth_m,
            np.zeros_like(initial_depth_m),
        )

    def _estimate_depth(
        self, views: list[KeyframeState], keyframes: list[Keyframe], map_in_parallel: ParallelMap
    ) -> PlaneConstraints:
        """Refine the pose and depth of each view in place, and return the detected planes."""
        constraints = PlaneConstraints()
        T_recorded = np.array([keyframe.T_odom_cam for keyframe in keyframes])
        floor_z_m = np.array([keyframe.floor_z_m for keyframe in keyframes], float)
        for matching_round in ROUNDS:
            triangulate_views(
                views, T_recorded, matching_round, map_in_parallel, "adjustment" not in self.without
            )
            map_in_parallel(partial(self._fit_view, constraints=constraints), views)
            constraints = self._find_planes(views, floor_z_m, matching_round is ROUNDS[-1])
        map_in_parallel(partial(self._fit_view, constraints=constraints), views)
        if "sweep" not in self.without:
            swept_depths_m = map_in_parallel(
                lambda i: plane_sweep.sweep_depth(
                    views, i, constraints.compute_max_depth_m(views[i])
                ),
                range(len(views)),
            )
            for view, depth_m in zip(views, swept_depths_m, strict=True):
                view.depth_m = depth_m
        return constraints

    def _fit_view(self, view: KeyframeState, constraints: PlaneConstraints) -> None:
        if not self.teacher.is_metric:
            fit_gain_and_shift(view)
        fit_depth(view, constraints.collect_residuals(view), constraints.compute_max_depth_m(view))

    def _find_planes(
        self, views: list[KeyframeState], floor_z_m: np.ndarray, is_last_round: bool
    ) -> PlaneConstraints:
        cloud, floor, other_planes = PointCloud.from_views(views), None, []
        if "planes" not in self.without:
            floor, tables = find_horizontal_planes(views, cloud, floor_z_m)
            other_planes += [] if "tables" in self.without else tables
        if is_last_round and floor and "mirrors" not in self.without:
            other_planes += find_mirrors(views, cloud, floor.plane)
        return PlaneConstraints(floor, other_planes)

    def _create_label(
        self,
        views: list[KeyframeState],
        index: int,
        keyframe: Keyframe,
        constraints: PlaneConstraints,
    ) -> Label | None:
        view = views[index]
        fused = depth_fusion.fuse_depth(
            views, index, () if "fusion" in self.without else depth_fusion.NEIGHBOR_STEPS
        )
        depth_m, on_plane = constraints.snap_depth(view, fused.depth_m)
        relative_std = np.where(
            on_plane, np.minimum(fused.relative_std, _MAX_PLANE_RELATIVE_STD), fused.relative_std
        )
        is_valid = (relative_std < _MAX_RELATIVE_STD) & ~constraints.find_unverified_floor(
            view, depth_m
        )
        if "screening" in self.without:
            is_valid[:] = True
        elif is_valid.mean() < _MIN_VALID_FRACTION:
            return None
        floor_z_m = None
        if constraints.floor is not None and keyframe.floor_z_m is None:
            floor_z_m = float(
                view.T_odom_cam[2, 3]
            ) - constraints.floor.plane.compute_camera_height_m(view)
        return Label(
            keyframe,
            depth_m * (is_valid & view.usable),
            np.minimum(_FULL_WEIGHT_RELATIVE_STD / relative_std, 1),
            view.T_odom_cam,
            floor_z_m,
            prediction_m=np.exp(view.prior.log_depth),
            projection_m=fused.depth_m,
            uncertainty=relative_std / _MAX_RELATIVE_STD,
        )


def _load_kernels() -> None:
    """Load the Warp modules before several threads try to load them concurrently."""
    start_warp()
    for module in (reprojection, plane_sweep):
        wp.load_module(module, "cpu")
