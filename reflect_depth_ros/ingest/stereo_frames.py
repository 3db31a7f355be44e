"""Locates the second camera of a stereo pair, from the fourth column of CameraInfo's P.

By sensor_msgs/CameraInfo, both cameras name the first one's frame, and Tx gives the baseline.
Many drivers publish Tx and yet name the second camera's own frame, where it must not be applied.
"""

import re
from typing import NamedTuple

import numpy as np

from ..geometry.transform_tree import TransformTree
from ..geometry.transforms import as_optical

STEREO_SUFFIX = "_stereo"  # appended to the first camera's frame, to name the second's
_BASELINE_TOLERANCE = 0.15  # of the baseline: a URDF's nominal value against the calibrated one
_MIN_AXIS_COSINE = 0.99  # 8 degrees: more than rectification rotates either camera
_CAMERA_NAME = re.compile(r"(left|infra1|cam0)|right|infra2|cam1")  # group 1: the first camera


class StereoOffset(NamedTuple):
    """The position of a camera's optical centre in the first camera's optical frame."""

    x_m: float
    y_m: float

    def get_translation_m(self, camera_axes: str) -> tuple[float, ...]:
        """Return the offset along the axes that `input.camera_axes` gives the camera's frame."""
        T_frame_optical = as_optical(np.eye(4), camera_axes)
        return tuple((T_frame_optical[:3, :2] @ (self.x_m, self.y_m)).tolist())


def is_first_camera_frame(
    tree: TransformTree, frame: str, translation_m: tuple[float, ...]
) -> bool:
    """Return whether `frame` is the first camera's, with the second at `translation_m` in it.

    A parallel frame one baseline away is the other camera. Without one, the name decides.
    """
    mount, sides = tree.find_rigid_root(frame), set()
    tolerance_m = _BASELINE_TOLERANCE * np.linalg.norm(translation_m)
    for other_frame in tree.parents:
        if (
            other_frame == frame + STEREO_SUFFIX
            or tree.find_rigid_root(other_frame) != mount
            or tree.has_conflict(other_frame)
        ):
            continue
        T_frame_other = tree.lookup_transform(frame, other_frame, 0)
        if T_frame_other.diagonal().min() > _MIN_AXIS_COSINE:
            for side in (1, -1):
                if (
                    np.linalg.norm(T_frame_other[:3, 3] - np.multiply(side, translation_m))
                    < tolerance_m
                ):
                    sides.add(side)
    if len(sides) == 1:
        return sides == {1}
    names = _CAMERA_NAME.findall(frame.lower())
    return not names or bool(names[-1])
