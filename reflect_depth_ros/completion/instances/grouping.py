"""Finds the object instances in a set of semantic voxels."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from ...objects import ObjectInstance, Objects
from ..semantic_voxels import Semantics
from .clustering import group_indices, label_components, split_footprint


@dataclass(frozen=True)
class _SizePrior:
    """The size limits of one instance of a class."""

    min_volume_m3: float  # of its voxels, each weighted by its confidence
    max_spread_m: float | None = None  # its horizontal standard deviation; a wider one is split


_STRUCTURE_CLASSES = ("ceiling", "floor", "wall")  # these have no instances
_DEFAULT_PRIOR = _SizePrior(0.005)
# Those of chairs and tables were tuned with benchmarks/accuracy/objects.py.
_PRIORS = {
    "chair": _SizePrior(0.007, max_spread_m=0.25),
    "table": _SizePrior(0.01),
    "sofa": _SizePrior(0.04),
    "bed": _SizePrior(0.08),
    "furniture": _SizePrior(0.02),
}
_MIN_VOXEL_WEIGHT = 1e-3  # keeps the weight of every cluster positive


def find_objects(voxels: Semantics) -> Objects:
    """Return the instances of every class except ceiling, floor and wall."""
    labels = [
        label
        for label, entry in enumerate(voxels.classes)
        if label and entry.name not in _STRUCTURE_CLASSES
    ]
    instances: list[ObjectInstance] = []
    for label in labels:
        for members, confidence in _iter_groups(voxels, label):
            instances.append(_create_instance(len(instances) + 1, voxels, members, confidence))
    return Objects(tuple(instances), tuple(voxels.classes[label].name for label in labels))


def _iter_groups(voxels: Semantics, label: int) -> Iterator[tuple[np.ndarray, float]]:
    """Yield the voxel indices and the confidence of each instance of the class `label`."""
    prior = _PRIORS.get(voxels.classes[label].name, _DEFAULT_PRIOR)
    min_weight = prior.min_volume_m3 / voxels.voxel_size_m**3
    if not len(indices := np.flatnonzero(voxels.labels == label)):
        return
    components = label_components(voxels.centers_m[indices], voxels.voxel_size_m)
    for component in group_indices(indices, components):
        groups = [component]
        if prior.max_spread_m and len(component) >= 2 * min_weight:
            weights = np.maximum(voxels.confidence[component], _MIN_VOXEL_WEIGHT)
            points_m = voxels.centers_m[component, :2]
            clusters = split_footprint(points_m, weights, prior.max_spread_m, min_weight)
            groups = group_indices(component, clusters)
        for members in groups:
            if (weight := float(voxels.confidence[members].sum())) >= min_weight:
                # Most false instances are small, so a small volume decreases the confidence.
                yield members, weight / len(members) * (1 - 0.5 ** (weight / min_weight))


def _create_instance(
    instance_id: int, voxels: Semantics, members: np.ndarray, confidence: float
) -> ObjectInstance:
    points_m, size_m = voxels.centers_m[members], voxels.voxel_size_m
    offsets_m = (points_m - points_m[0])[:, :2].astype(np.float32)
    center_m, (length_m, width_m), angle_deg = cv2.minAreaRect(offsets_m)
    if width_m > length_m:
        length_m, width_m, angle_deg = width_m, length_m, angle_deg + 90
    low_m, high_m = points_m[:, 2].min(), points_m[:, 2].max()
    box_m = [*(points_m[0, :2] + center_m), (low_m + high_m) / 2]
    box_m += [side_m + size_m for side_m in (length_m, width_m, high_m - low_m)]
    x_m, y_m, z_m, length_m, width_m, height_m = np.round(box_m, 3).tolist()
    semantic_class = voxels.classes[voxels.labels[members[0]]]
    return ObjectInstance(
        instance_id,
        semantic_class.name,
        round(confidence, 3),
        (x_m, y_m, z_m),
        (length_m, width_m, height_m),
        round(math.radians((angle_deg + 90) % 180 - 90), 3),
        round(float(voxels.observed[members].mean()), 3),
        semantic_class.color,
    )
