"""Selects the source of a bag's camera poses: TF, or a pose topic."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from ...config import InputConfig
from ...errors import InputError
from ...ingest.frame_names import get_prefix
from ...ingest.input_log import InputLog
from ...ingest.pose_buffer import PoseBuffer
from ...messages.headers import get_frame_id
from ...messages.types import ODOMETRY, POSE_STAMPED, POSE_WITH_COVARIANCE, TF, is_static_tf
from .topic_catalog import TopicCatalog

_POSE_TYPES = ODOMETRY, POSE_STAMPED, POSE_WITH_COVARIANCE
_COMMAND_TOPIC = re.compile("goal|initial_?pose")  # poses that a user sends to the robot
_NO_POSES = (
    "Poses: record /tf and /tf_static, or Odometry or PoseStamped. For depth and obstacles without "
    "a map, give --input.camera-height-m and --input.camera-pitch-deg."
)


class PoseDiscovery:
    """Completes an `InputConfig` with the pose source and the frames that the bag has."""

    def __init__(self, catalog: TopicCatalog, config: InputConfig) -> None:
        self._catalog, self._config = catalog, config
        self._transforms, self._missing_inputs = catalog.transforms, catalog.missing_inputs

    def find_pose_source(self, camera_topics: Sequence[str]) -> InputConfig:
        """Return the settings that give poses to the cameras of `camera_topics`.

        If there are none, the reason is appended to the catalog's `missing_inputs`.
        """
        catalog, config = self._catalog, self._config
        try:
            self._transforms.select_topics(camera_topics, config.tf_topic)
        except InputError as error:
            self._missing_inputs.append(str(error))
            return config
        if not config.has_poses:
            return config
        frame = ""
        if camera_topics:
            frame = config.camera_frame or get_frame_id(
                catalog.read_first_message(camera_topics[0])
            )
        if config.pose_topic:
            resolved = catalog.resolve_topics([config.pose_topic], *_POSE_TYPES)
            return self._use_pose_topic(resolved[0], frame) if resolved and frame else config
        pose_topics = [
            topic for topic in catalog.list_topics(*_POSE_TYPES) if not _COMMAND_TOPIC.search(topic)
        ]
        if frame:
            return self._select_pose_source(frame, camera_topics[0], pose_topics)
        # Without a camera frame to look up, only the absence of all poses can be detected.
        if not pose_topics and all(map(is_static_tf, catalog.list_topics(TF))):
            self._missing_inputs.append(_NO_POSES)
        return config

    def _select_pose_source(
        self, frame: str, camera_topic: str, pose_topics: list[str]
    ) -> InputConfig:
        """Prefer TF with a known world frame, then the only pose topic, then the root of TF."""
        config = self._config
        for poses in self._replay_tf():
            camera_frame = poses.resolve_camera_frame(frame, camera_topic)
            if world_frame := poses.find_world_frame(camera_frame):
                return self._use_world_frame(world_frame)
        root = poses.tree.get_path_to_root(camera_frame)[-1]
        is_root_on_robot = re.search("base|link", root) or root == poses.tree.find_rigid_root(
            camera_frame
        )
        own_topics = self._catalog.remove_other_robots_topics(pose_topics, camera_topic)
        # AMCL's PoseWithCovarianceStamped is sparse and jumps, so any other type is preferred.
        covariance_topics = self._catalog.list_topics(POSE_WITH_COVARIANCE)
        own_topics = [topic for topic in own_topics if topic not in covariance_topics] or own_topics
        tf_choices = self._transforms.describe_choices()
        if len(own_topics) == 1:
            return self._use_pose_topic(own_topics[0], frame)
        if pose_topics:
            choices = " or ".join(own_topics or pose_topics)
            problem = f"A choice of poses: --input.pose-topic {choices}."
        elif config.odom_frame == "odom" and not is_root_on_robot:
            return self._use_world_frame(root)
        elif not self._transforms.dynamic_topics:
            problem = f"TF in the namespace of {camera_topic}." if tf_choices else _NO_POSES
        else:
            problem = (
                f"Poses of {frame!r}: TF leads from it up to {root!r}, and never to "
                f"{config.odom_frame!r}. Record /tf and /tf_static, or Odometry or PoseStamped; "
                "or name the world frame with --input.odom-frame."
            )
        self._missing_inputs.append(f"{problem} {tf_choices}".strip())
        return config

    def _use_pose_topic(self, topic: str, camera_frame: str) -> InputConfig:
        root = next(self._replay_tf()).tree.get_path_to_root(camera_frame)[-1]
        is_mounted = root.rpartition("/")[2].startswith("base_") or root == self._config.pose_frame
        if not is_mounted and self._transforms.has_unselected_static_parent(root):
            self._missing_inputs.append(
                f"The mounting of {root!r}. {self._transforms.describe_choices()} If {topic} is "
                f"that frame's own pose, set --input.pose-frame {root}."
            )
        world_frame = (
            get_frame_id(self._catalog.read_first_message(topic)) or self._config.odom_frame
        )
        map_frame = self._find_map_frame(world_frame)
        return self._config.model_copy(update={"pose_topic": topic, "map_frame": map_frame})

    def _use_world_frame(self, frame: str) -> InputConfig:
        map_frame = self._find_map_frame(frame)
        return self._config.model_copy(update={"odom_frame": frame, "map_frame": map_frame})

    def _find_map_frame(self, world_frame: str) -> str:
        """TF is read only if `world_frame` has a prefix, since otherwise the map frame has none."""
        if get_prefix(world_frame):
            for poses in self._replay_tf():
                if map_frame := poses.find_map_frame(world_frame):
                    return map_frame
        return self._config.map_frame

    def _replay_tf(self) -> Iterator[PoseBuffer]:
        """Yield one buffer repeatedly: with the static transforms, then after each TF message."""
        poses = PoseBuffer(self._config, InputLog())
        for message in self._transforms.initial_static:
            poses.add_tf(message.deserialize_message(), static=True)
        yield poses
        for message in self._catalog.reader.iter_messages(self._transforms.dynamic_topics):
            with suppress(InputError):  # reported when the frames are read
                poses.add_tf(message.deserialize_message())
            yield poses
