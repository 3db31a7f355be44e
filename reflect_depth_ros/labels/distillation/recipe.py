"""The `paper` recipe, 3D Distillation (Shi et al. 2023).

One teacher's predictions are fused and projected back. The projection replaces a prediction
where the teachers disagree.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np

from ...config.training.distillation_recipe import PaperLabels
from ...errors import InputError
from ...geometry import DepthFrame
from ..dataset.directory import Keyframe
from ..recipe import Label, Window
from ..teacher import Teacher


def compute_uncertainty_m(depths_m: Sequence[np.ndarray]) -> np.ndarray:
    """Return the per-pixel standard deviation of the teachers' depths."""
    return np.std(depths_m, axis=0)


def compute_projections_m(
    predictions: Sequence[DepthFrame], uncertainties_m: Sequence[np.ndarray], config: PaperLabels
) -> Iterator[np.ndarray]:
    """Fuse `predictions` into a mesh, and yield its depth from each prediction's pose.

    Only frames `config.interval_s` apart are fused. `config.screening` excludes uncertain pixels.
    """
    from .tsdf_fusion import fuse_mesh, render_depth_images  # only this recipe needs Open3D

    selected_frames, next_stamp_ns = [], -math.inf
    for frame, uncertainty_m in zip(predictions, uncertainties_m, strict=True):
        if frame.stamp_ns >= next_stamp_ns:
            next_stamp_ns = frame.stamp_ns + round(config.interval_s * 1e9)
            is_kept = uncertainty_m <= config.threshold_m if config.screening else True
            selected_frames.append(replace(frame, depth_m=frame.depth_m * is_kept))
    return render_depth_images(
        fuse_mesh(selected_frames, config.voxel_size_m, config.truncation_m), predictions
    )


def distill_depth_m(
    prediction_m: np.ndarray,
    projection_m: np.ndarray,
    uncertainty_m: np.ndarray,
    threshold_m: float,
) -> np.ndarray:
    """Return the projection where the uncertainty exceeds `threshold_m`, else the prediction."""
    return np.where((uncertainty_m > threshold_m) & (projection_m > 0), projection_m, prediction_m)


@dataclass(frozen=True)
class DistillationRecipe:
    """The first teacher gives the depth, and all teachers together give the uncertainty."""

    teachers: tuple[Teacher, ...]
    config: PaperLabels
    margin = 60

    def made_by(self) -> dict[str, Any]:
        """Return JSON that identifies the models and settings that determine the labels."""
        if len({teacher.identity["digest"] for teacher in self.teachers}) < 2:
            raise InputError(
                "The recipe `paper` needs two or more different teachers. List the others in "
                "labels.ensemble; `reflect-depth train teachers` trains the paper's three."
            )
        for teacher in self.teachers:
            teacher.require_metric_depth("paper")
        first_identity, *other_identities = (teacher.identity for teacher in self.teachers)
        settings = self.config.model_dump()
        return {
            "recipe": "paper",
            "revision": 1,
            "teacher": first_identity,
            "ensemble": other_identities,
            **settings,
        }

    def label(self, window: Window) -> Iterator[Label]:
        """Yield the distilled depth of each keyframe in `window.own`."""
        predictions, uncertainties_m = [], []
        for index, keyframe in enumerate(window.keyframes):
            window.advance(index / len(window.keyframes))
            frame, uncertainty_m = self._predict_keyframe(keyframe)
            predictions.append(frame)
            uncertainties_m.append(uncertainty_m)
        threshold_m = self.config.threshold_m
        for index, projection_m in enumerate(
            compute_projections_m(predictions, uncertainties_m, self.config)
        ):
            if index in window.own:
                prediction_m, uncertainty_m = predictions[index].depth_m, uncertainties_m[index]
                yield Label(
                    window.keyframes[index],
                    distill_depth_m(prediction_m, projection_m, uncertainty_m, threshold_m),
                    prediction_m=prediction_m,
                    projection_m=projection_m,
                    uncertainty=uncertainty_m / (uncertainty_m + threshold_m),
                )

    def _predict_keyframe(self, keyframe: Keyframe) -> tuple[DepthFrame, np.ndarray]:
        rgb = keyframe.rgb()
        depths_m = [teacher.predict_depth(rgb, keyframe.camera).values for teacher in self.teachers]
        size = depths_m[0].shape[::-1]
        usable = cv2.resize(keyframe.read_usable_mask().view(np.uint8), size)
        camera = keyframe.camera.with_size(*size)
        frame = DepthFrame(keyframe.stamp_ns, "", camera, keyframe.T_odom_cam, depths_m[0] * usable)
        return frame, compute_uncertainty_m([cv2.resize(depth_m, size) for depth_m in depths_m])
