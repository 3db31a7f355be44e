"""A recording's frames as ground truth: rectified sensor depth, the floor and the world pose."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from ..console import track_progress
from ..depth.anchoring.floor_constraints import FloorPlane, FloorPlaneTracker
from ..geometry import DepthFrame, Frame, Rectifier
from ..geometry.transforms import invert_transform
from ..recordings import Recording

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ReferenceView:
    """One recorded frame. Without sensor depth, `depth.depth_m` is empty."""

    frame: Frame
    depth: DepthFrame
    T_world_odom: np.ndarray
    floor: FloorPlane | None  # None if its height is unknown, or between two slopes

    @property
    def T_world_cam(self) -> np.ndarray:
        """The camera's pose in the world."""
        return self.T_world_odom @ self.frame.T_odom_cam

    @property
    def position_m(self) -> np.ndarray:
        """The world position of the robot's body, or of the camera if there is no body frame."""
        T_body_cam = np.eye(4) if self.frame.T_body_cam is None else self.frame.T_body_cam
        return (self.T_world_cam @ invert_transform(T_body_cam))[:3, 3]

    def compute_heights_m(self) -> np.ndarray | None:
        """Return the height of each depth pixel above the floor, or None if that is unknown."""
        if self.floor is None:
            return None
        T_odom_cam, up = self.frame.T_odom_cam, self.floor.normal_odom
        camera_height_m = float(up @ (T_odom_cam[:3, 3] - self.floor.point_odom_m))
        rises_per_m = self.depth.camera.rays() @ (up @ T_odom_cam[:3, :3]).astype(np.float32)
        return camera_height_m + rises_per_m * self.depth.depth_m


def iterate_reference_views(
    recording: Recording, title: str, use_map_frame: bool = False, floor_z_m: float | None = None
) -> Iterator[ReferenceView]:
    """Yield each frame of `recording`. `floor_z_m`, in `odom`, applies where it gives no floor.

    With `use_map_frame`, the world is that of the outputs of `reflect-depth map`. This can take an
    additional pass through a bag. Otherwise it is `odom`.
    """
    get_rectifier, floor_planes = cache(Rectifier), FloorPlaneTracker()
    T_map_odom = recording.find_first_T_map_odom() if use_map_frame else None
    for frame in track_progress(recording.frames(), title, recording.image_count):
        camera, depth_m = frame.calibration.camera, np.empty((0, 0), np.float32)
        if frame.depth_m is not None:
            rectifier = get_rectifier(frame.calibration, *frame.depth_m.shape[::-1])
            camera, depth_m = rectifier.camera, rectifier.rectify_nearest(frame.depth_m)
        if use_map_frame and frame.T_map_odom is not None:
            T_map_odom = frame.T_map_odom
        if frame.floor_z_m is None:
            frame = replace(frame, floor_z_m=floor_z_m)
        yield ReferenceView(
            frame,
            DepthFrame(frame.stamp_ns, frame.frame_id, camera, frame.T_odom_cam, depth_m),
            np.eye(4) if T_map_odom is None else T_map_odom,
            floor_planes.find_plane(frame),
        )
    for line in recording.log.lines():
        log.warning("%s", line)
