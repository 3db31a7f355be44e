"""Looks up a camera's pose at a stamp, from TF or from a pose topic."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from ..config import InputConfig
from ..errors import InputError
from ..faults import FaultCode
from ..geometry.trajectory import SECOND_NS, Pose, PoseLookupError, Trajectory
from ..geometry.transform_tree import TransformTree
from ..geometry.transforms import T_BODY_OPTICAL, as_optical, make_transform
from ..messages.headers import get_frame_id, get_stamp_ns
from .frame_names import add_namespace_prefix, find_body_frame, find_frame, find_world_frame
from .input_log import InputLog
from .stereo_frames import STEREO_SUFFIX, StereoOffset, is_first_camera_frame

# Static transforms reach a new subscriber only after discovery, which may be later than poses.
_STATIC_WAIT_NS = 2 * SECOND_NS
_MAX_BASELINE_M = 2.0  # wider than a vehicle's stereo rig: the unit is probably millimetres
_MAX_UPWARD_COSINE = 0.9  # an optical axis within 26° of straight up suggests a body frame
_MAX_CACHE_SIZE = 256  # resolved names; a faulty driver may send a new frame_id with each image


class PoseBuffer:
    """The recent poses of a robot. Messages may arrive in any order; invalid ones are logged."""

    def __init__(self, config: InputConfig, log: InputLog) -> None:
        self.tree = TransformTree(config.max_pose_gap_s)
        self.world_frame: str | None = None  # of `T_odom_cam`; None until it is resolved
        self.has_all_static = False  # True for a bag, whose static transforms are read first
        self._config, self._log = config, log
        self._topic_trajectory = Trajectory(config.pose_topic, config.max_pose_gap_s)
        self._odometry_child = ""
        self._camera_frames: set[str] = set()
        # Static links that TF lacks, as child: (parent, pose). A live node broadcasts them.
        self.derived_transforms: dict[str, tuple[str, Pose]] = {}
        self._map_frame: str | None = None
        self._cache: dict[tuple[Any, ...], Any] = {}
        self._cache_revision = -1

    @property
    def map_frame(self) -> str:
        """`input.map_frame`, with the robot's prefix if TF has it under that name."""
        return self._map_frame or self._config.map_frame

    @property
    def newest_ns(self) -> int | None:
        """The stamp of the newest pose that moves a camera in the world frame."""
        stamps_ns = self._topic_trajectory.stamps_ns[-1:]
        if self.world_frame and not self._config.pose_topic:
            for camera_frame in self._camera_frames:
                stamps_ns += self.tree.get_newest_stamps_ns(self.world_frame, camera_frame)
        return max(stamps_ns, default=None)

    def add_tf(self, message: Any, static: bool = False) -> None:
        """Add the transforms of a TFMessage, from `/tf_static` if `static`."""
        for link in message.transforms:
            parent, stamp_ns = get_frame_id(link), get_stamp_ns(link)
            try:
                pose = _to_pose(link.transform.translation, link.transform.rotation)
                child = link.child_frame_id.lstrip("/")
                if not static:
                    self.tree.add_transform(parent, child, stamp_ns, pose)
                elif self.tree.add_static_transform(parent, child, stamp_ns, pose):
                    self._report_static_change(parent, child)
            except InputError as error:
                self._log.record_notice(
                    "bad transform",
                    f"TF, {link.child_frame_id!r}: {error}",
                    FaultCode.INPUT_INVALID,
                )

    def add_pose(self, message: Any) -> None:
        """Add an Odometry, PoseStamped or PoseWithCovarianceStamped from `input.pose_topic`."""
        is_odometry = hasattr(message, "child_frame_id")
        pose = getattr(message.pose, "pose", message.pose)
        try:
            self._topic_trajectory.add_streamed_pose(
                get_stamp_ns(message), _to_pose(pose.position, pose.orientation)
            )
        except InputError as error:
            self._log.record_notice(
                "bad pose", f"{self._config.pose_topic}: {error}", FaultCode.INPUT_INVALID
            )
            return
        self._odometry_child = message.child_frame_id.lstrip("/") if is_odometry else ""
        self.world_frame = get_frame_id(message) or self._config.odom_frame

    def expect_restart(self, stamp_ns: int) -> None:
        """Invalidate the poses from before the images' clock went back to `stamp_ns`."""
        self.tree.expect_clock_reset(stamp_ns)
        self._topic_trajectory.expect_clock_reset(stamp_ns)

    def resolve_camera_frame(
        self, frame_id: str, topic: str, stereo_offset: StereoOffset | None = None
    ) -> str:
        """Return the TF frame at the optical centre of the images on `topic`."""
        frame = self._query_tree(add_namespace_prefix, frame_id, topic)
        if stereo_offset is None or self.tree.has_conflict(frame):
            return frame
        translation_m = stereo_offset.get_translation_m(self._config.camera_axes)
        if not self._query_tree(is_first_camera_frame, frame, translation_m):
            return frame
        if (baseline_m := math.hypot(*translation_m)) > _MAX_BASELINE_M:
            raise PoseLookupError(
                f"P in the calibration of {topic} gives a stereo baseline of {baseline_m:.1f} m. "
                "Set P[3] to -fx times the baseline in metres.",
                is_retryable=False,
            )
        child, pose = frame + STEREO_SUFFIX, Pose(translation_m, (0.0, 0.0, 0.0, 1.0))
        if self.derived_transforms.get(child) != (frame, pose):
            self.derived_transforms[child] = frame, pose
            self.tree.add_transform(frame, child, None, pose)
            self._log.record_notice(
                "stereo offset",
                f"According to P in its calibration, {topic} is {baseline_m:.3f} m from "
                f"{frame!r}, so its outputs are in the new frame {child!r}. If {frame!r} is this "
                "camera's own frame, set P's fourth column to zero.",
            )
        return child

    def lookup_T_odom_cam(self, camera_frame: str, stamp_ns: int) -> np.ndarray:
        """Return the optical frame's pose in the world, or raise `PoseLookupError`."""
        if self._config.camera_pitch_deg is not None:
            return _compute_T_floor_cam(self._config.camera_height_m, self._config.camera_pitch_deg)
        if self._config.pose_topic:
            T = self._lookup_topic_pose(camera_frame, stamp_ns)
        else:
            world_frame = (
                self.world_frame or self.find_world_frame(camera_frame) or self._config.odom_frame
            )
            T = self.tree.lookup_transform(world_frame, camera_frame, stamp_ns)
            self.world_frame = world_frame
        T = as_optical(T, self._config.camera_axes)
        if camera_frame not in self._camera_frames:
            self._camera_frames.add(camera_frame)
            if (
                T[2, 2] > _MAX_UPWARD_COSINE
                and self._config.camera_axes == "optical"
                and "optical" not in camera_frame
            ):
                self._log.record_notice(
                    "camera axes",
                    f"The camera's frame {camera_frame!r} has z up, so it looks at the ceiling. "
                    "If it is a body frame (x forward), set input.camera_axes to body.",
                )
        return T

    def lookup_T_odom_sensor(self, frame: str, camera_frame: str, stamp_ns: int) -> np.ndarray:
        """Return the pose of another `frame` on the robot, or raise `PoseLookupError`."""
        if not self.tree.are_connected(frame, camera_frame):
            raise PoseLookupError(
                f"TF has no path from {frame!r} to {camera_frame!r}. Publish its mounting.", True
            )
        T_cam_sensor = self.tree.lookup_transform(camera_frame, frame, stamp_ns)
        if self._config.camera_axes == "body":
            T_cam_sensor = T_BODY_OPTICAL.T @ T_cam_sensor
        return self.lookup_T_odom_cam(camera_frame, stamp_ns) @ T_cam_sensor

    def lookup_T_body_cam(self, camera_frame: str, stamp_ns: int) -> np.ndarray:
        """Return the pose of the optical frame in the highest frame that it is fixed to."""
        T = self.tree.lookup_transform(
            self.tree.find_rigid_root(camera_frame), camera_frame, stamp_ns
        )
        return as_optical(T, self._config.camera_axes)

    def lookup_T_map_odom(self, stamp_ns: int) -> np.ndarray | None:
        """Return the newest localisation correction, or None while the robot is not localised.

        Corrections are discrete steps, which AMCL and slam_toolbox stamp up to 1 s ahead.
        Interpolating at `stamp_ns` would apply each one late, through poses that were never
        estimated.
        """
        if self.world_frame is None:
            return None
        self._map_frame = self._map_frame or self.find_map_frame(self.world_frame)
        if self._map_frame is None:
            return None
        try:
            return self.tree.lookup_transform(
                self._map_frame, self.world_frame, stamp_ns, use_newest=True
            )
        except PoseLookupError:
            return None

    def lookup_floor_z_m(
        self, camera_frame: str, stamp_ns: int, T_odom_cam: np.ndarray
    ) -> float | None:
        """Return the height in `odom` of the floor under the robot, or None if it is unknown.

        It never raises `PoseLookupError`, so an image does not wait for it.
        """
        if self._config.camera_height_m:
            return float(T_odom_cam[2, 3]) - self._config.camera_height_m
        name = self._config.floor_frame
        floor_frame = name and self._query_tree(find_body_frame, name, camera_frame)
        if not floor_frame:
            return None
        if self._config.camera_axes == "body":
            T_odom_cam = T_odom_cam @ T_BODY_OPTICAL.T
        for newest in (False, True):
            with suppress(PoseLookupError):
                T_cam_floor = self.tree.lookup_transform(
                    camera_frame, floor_frame, stamp_ns, newest
                )
                return float((T_odom_cam @ T_cam_floor)[2, 3])
        return None

    def find_world_frame(self, camera_frame: str) -> str | None:
        """Return the world frame that TF links `camera_frame` to, if there is one yet."""
        names = self._config.odom_frame, self._config.map_frame
        return self._query_tree(find_world_frame, camera_frame, *names)

    def find_map_frame(self, world_frame: str) -> str | None:
        """Return the map frame that TF links `world_frame` to, if there is one yet."""
        name = self._config.map_frame
        return self._query_tree(find_frame, name, world_frame) if name else None

    def _query_tree(self, query: Callable[..., Any], *arguments: Any) -> Any:
        """Return `query(self.tree, *arguments)`, cached until the tree's links change."""
        if self._cache_revision != self.tree.revision or len(self._cache) > _MAX_CACHE_SIZE:
            self._cache, self._cache_revision = {}, self.tree.revision
        key = query, *arguments
        if key not in self._cache:
            self._cache[key] = query(self.tree, *arguments)
        return self._cache[key]

    def _report_static_change(self, parent: str, child: str) -> None:
        is_above_world = self.world_frame and child in self.tree.get_path_to_root(self.world_frame)
        if not is_above_world and any(
            child in self.tree.get_path_to_root(frame) for frame in self._camera_frames
        ):
            self._log.record_notice(
                "static transform",
                f"The static transform {parent} -> {child} changed, and applies from then on. If "
                "the earlier value was wrong, so is what was mapped with it.",
            )

    def _lookup_topic_pose(self, camera_frame: str, stamp_ns: int) -> np.ndarray:
        if not self._topic_trajectory.stamps_ns:
            raise PoseLookupError(
                f"No pose was received on {self._config.pose_topic}. Check input.pose_topic.", True
            )
        T_odom_body = self._topic_trajectory.interpolate_pose(stamp_ns)
        body = (
            self._config.pose_frame or self._odometry_child or self._infer_body_frame(camera_frame)
        )
        body_frame = self._query_tree(find_body_frame, body, camera_frame)
        if body_frame is None:
            raise PoseLookupError(
                f"{self._config.pose_topic} gives the pose of {body!r}, and TF has no path from "
                f"there to the camera's {camera_frame!r}. Publish that static transform or, if "
                f"the poses are the camera's own, set input.pose_frame to {camera_frame}.",
                is_retryable=True,
            )
        return T_odom_body @ self.tree.lookup_transform(body_frame, camera_frame, stamp_ns)

    def _infer_body_frame(self, camera_frame: str) -> str:
        """Return the frame whose pose a PoseStamped gives, which the message does not name."""
        body = self._query_tree(find_body_frame, "base_link", camera_frame)
        if body is None:
            stamps_ns = self._topic_trajectory.stamps_ns
            if not self.has_all_static and stamps_ns[-1] - stamps_ns[0] < _STATIC_WAIT_NS:
                raise PoseLookupError(
                    "Waiting for static transforms. Set input.pose_frame to skip the wait.", True
                )
            body = self.tree.find_rigid_root(camera_frame)
        self._log.record_notice(
            "pose frame",
            f"{self._config.pose_topic} is assumed to give the pose of {body!r}. If that is the "
            "wrong frame, set input.pose_frame.",
        )
        return body


def _compute_T_floor_cam(height_m: float | None, pitch_deg: float) -> np.ndarray:
    """Return the optical frame's pose in a level frame on the floor below it, with x forward."""
    cosine, sine = math.cos(math.radians(pitch_deg)), math.sin(math.radians(pitch_deg))
    rotation = np.array([[cosine, 0, sine], [0, 1, 0], [-sine, 0, cosine]])
    return make_transform(rotation, [0, 0, height_m or 0]) @ T_BODY_OPTICAL


def _to_pose(position: Any, rotation: Any) -> Pose:
    quaternion_xyzw = (rotation.x, rotation.y, rotation.z, rotation.w)
    return Pose.create_validated((position.x, position.y, position.z), quaternion_xyzw)
