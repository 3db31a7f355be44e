"""The input and output frames of the depth stage."""

from dataclasses import dataclass

import numpy as np

from ..faults import Fault
from .camera import Camera
from .lens import Calibration
from .scan import Scan


@dataclass(frozen=True)
class Frame:
    """One unrectified image, with the camera pose at its timestamp."""

    stamp_ns: int
    frame_id: str  # the optical frame; it also identifies the camera
    calibration: Calibration
    T_odom_cam: np.ndarray
    rgb: np.ndarray | None = None  # (H, W, 3) uint8
    depth_m: np.ndarray | None = None  # (H, W) float32 from a depth source, 0 where unknown
    confidence: np.ndarray | None = None  # (H, W) float32 in [0, 1], of `depth_m`
    T_map_odom: np.ndarray | None = None  # None while the robot is not localised
    floor_z_m: float | None = None  # height in `odom` of the floor under the robot, if known
    # Camera extrinsics, if the pose source tracks the robot's body.
    T_body_cam: np.ndarray | None = None
    # Stamp of the image from which a network predicted `depth_m`, if any.
    measured_ns: int | None = None
    too_close: np.ndarray | None = None  # (H, W) bool: nearer than the sensor's range (REP 117)
    clock_jump_count: int = 0  # frames with different counts are on different timelines
    scan: Scan | None = None  # the 2D lidar's sweep that is nearest in time, if any
    # bool, at any resolution: people and moving objects in the image, according to a detector.
    dynamic_mask: np.ndarray | None = None


@dataclass(frozen=True)
class DepthFrame:
    """Rectified metric depth, with confidence and colour registered to it."""

    stamp_ns: int
    frame_id: str
    camera: Camera
    T_odom_cam: np.ndarray
    depth_m: np.ndarray  # (H, W) float32 along the optical axis, 0 where unknown
    confidence: np.ndarray | None = None  # (H, W) float32 in [0, 1]; None means 1 everywhere
    rgb: np.ndarray | None = None  # (H, W, 3) uint8
    fault: Fault | None = None  # why maps and planners must not use this depth, and the remedy
    # False if the depth must not be fused: it was propagated from an earlier frame, or the pose is
    # unreliable.
    fresh: bool = True
    classes: np.ndarray | None = None  # (K, h, w) class logits over the same field of view
    guess_m: np.ndarray | None = None  # the network's depth, while its metric scale is unverified
    warning: Fault | None = None  # a problem to correct, although the depth is usable
    too_close: np.ndarray | None = None  # (H, W) bool: nearer than the sensor's range (REP 117)
    dynamic_mask: np.ndarray | None = None  # (H, W) bool: people and moving objects; not fused
