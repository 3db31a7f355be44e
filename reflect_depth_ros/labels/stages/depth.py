"""The depth stage, which runs a recipe and stores its labels."""

from bisect import bisect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np

from ...depth.dynamic.masks import add_margin
from ...geometry.transforms import invert_transform
from ...image_io.files import encode_depth_png, encode_jpeg, encode_png
from ...reports.label_report import render_preview
from ..dataset.directory import LabelDirectory, format_label_name
from ..dataset.reader import DEPTH_STAGE, DepthMetadata, KeyframeMetadata
from ..dataset.schema import SegmentRecord, to_pose_matrix, to_pose_rows
from ..multiview.reprojection import reproject_depth
from ..recipe import Label, Recipe, Window
from .keyframe_selection import MAX_PROPAGATION_NS
from .protocol import StageOutput

_PREVIEW_INTERVAL = 20  # keyframes
_MIN_DEPTH_M = 1e-3  # the unit of a depth PNG
_MAX_DEPTH_M = 65  # just under the 16-bit limit of a depth PNG


@dataclass(frozen=True)
class DepthStage:
    """Labels keyframes with `recipe`. `every_frame` also labels the frames between them."""

    recipe: Recipe
    every_frame: bool = True
    name = DEPTH_STAGE

    def made_by(self) -> dict[str, Any]:
        """Return JSON that identifies the models and settings that determine the labels."""
        return self.recipe.made_by() | {"every_frame": self.every_frame}

    def process_segment(
        self, directory: LabelDirectory, segment_id: str, advance: Callable[[float], None]
    ) -> StageOutput:
        """Return the segment's depth and weight images, previews and keyframe metadata."""
        keyframes = [
            keyframe
            for name in directory.list_nearby_segments(segment_id)
            for keyframe in directory.read_keyframes(name)
        ]
        own_indices = [
            index for index, keyframe in enumerate(keyframes) if keyframe.segment_id == segment_id
        ]
        start = max(own_indices[0] - self.recipe.margin, 0)
        end = own_indices[-1] + 1 + self.recipe.margin
        window = Window(
            keyframes[start:end],
            range(own_indices[0] - start, own_indices[-1] + 1 - start),
            advance,
        )
        usable = keyframes[own_indices[0]].read_usable_mask()
        labels = [_normalize_label(label, usable) for label in self.recipe.label(window)]
        labels = [label for label in labels if label.depth_m.any()]
        files = {}
        for label in labels:
            assert label.weight is not None
            files[f"depth/{label.keyframe.name}.png"] = encode_depth_png(label.depth_m)
            weight_levels = np.ceil(label.weight * 255).astype(np.uint8)
            files[f"weight/{label.keyframe.name}.png"] = encode_png(weight_levels)
        for label in labels[min(len(labels), _PREVIEW_INTERVAL) // 2 :: _PREVIEW_INTERVAL]:
            panels = label.prediction_m, label.projection_m, label.uncertainty, label.depth_m
            preview = render_preview(label.keyframe.rgb(), *panels)
            files[f"previews/{label.keyframe.name}.jpg"] = encode_jpeg(preview)
        if self.every_frame:
            files.update(_propagate_labels(labels, directory.read_segment(segment_id), usable))
        metadata = DepthMetadata(
            keyframes={label.keyframe.stamp_ns: _create_metadata(label) for label in labels}
        )
        return StageOutput(files, metadata.model_dump(mode="json"))


def _normalize_label(label: Label, usable: np.ndarray) -> Label:
    """Zero the invalid pixels, and fill in the default weight and pose."""
    if (dynamic_mask := label.keyframe.read_dynamic_mask()) is not None:
        usable = usable & ~add_margin(dynamic_mask)
    weight = np.ones_like(label.depth_m) if label.weight is None else label.weight
    is_valid = (
        _resize_mask(usable, label.depth_m)
        & (label.depth_m > _MIN_DEPTH_M)
        & (label.depth_m < _MAX_DEPTH_M)
    )
    is_valid &= weight > 0
    depth_m, weight = np.where(is_valid, label.depth_m, 0), np.where(is_valid, weight.clip(0, 1), 0)
    T_odom_cam = label.keyframe.T_odom_cam if label.T_odom_cam is None else label.T_odom_cam
    return replace(label, depth_m=depth_m, weight=weight, T_odom_cam=T_odom_cam)


def _create_metadata(label: Label) -> KeyframeMetadata:
    assert label.T_odom_cam is not None
    return KeyframeMetadata(
        T_odom_cam=to_pose_rows(label.T_odom_cam),
        floor_z_m=label.keyframe.floor_z_m if label.floor_z_m is None else label.floor_z_m,
        coverage=float(np.mean(label.depth_m > 0)),
    )


def _propagate_labels(
    labels: list[Label], segment: SegmentRecord, usable: np.ndarray
) -> Iterator[tuple[str, bytes]]:
    """Reproject the nearer keyframe's label into each frame, and fill holes from the other."""
    stamps_ns = [label.keyframe.stamp_ns for label in labels]
    for frame_record in segment.between:
        next_index = bisect(stamps_ns, frame_record.stamp_ns)
        offsets_ns = {
            index: abs(stamps_ns[index] - frame_record.stamp_ns)
            for index in range(max(next_index - 1, 0), min(next_index + 1, len(labels)))
        }
        depths_m = [
            reproject_depth(
                labels[index].depth_m,
                segment.camera,
                invert_transform(to_pose_matrix(frame_record.T_odom_cam))
                @ labels[index].keyframe.T_odom_cam,
            )
            for index in sorted(offsets_ns, key=offsets_ns.__getitem__)
            if offsets_ns[index] < MAX_PROPAGATION_NS
        ]
        if depths_m:
            depth_m = np.where(depths_m[0] > 0, depths_m[0], depths_m[-1])
            depth_m = depth_m * _resize_mask(usable, depth_m)
            yield f"depth/{format_label_name(segment, frame_record)}.png", encode_depth_png(depth_m)


def _resize_mask(usable: np.ndarray, image: np.ndarray) -> np.ndarray:
    return cv2.resize(usable.view(np.uint8), image.shape[::-1], interpolation=cv2.INTER_AREA) > 0
