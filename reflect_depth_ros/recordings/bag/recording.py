"""Reads a bag as frames, through the same `FrameSynchronizer` as live topics."""

import heapq
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import astuple
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...config import InputConfig
from ...errors import InputError
from ...faults import FaultCode
from ...geometry import Frame
from ...geometry.trajectory import SECOND_NS
from ...ingest.encoded_frame import EncodedFrame
from ...ingest.frame_synchronizer import FrameSynchronizer
from ...ingest.input_log import InputLog
from ...ingest.video_stream import DropImage, VideoStream
from ...messages.builder import BAG_BUILDER
from ...messages.headers import get_frame_id, get_stamp_ns
from ...messages.types import LASER_SCAN, VIDEO_TYPES, RawMessage
from ...messages.video.packet import to_video_packet
from ..recording import Recording
from .camera_discovery import CameraDiscovery
from .pose_discovery import PoseDiscovery
from .reader import BagReader
from .topic_catalog import TopicCatalog

_MAX_POSE_DELAY_NS = 5 * SECOND_NS  # how long after its image a pose may have been recorded
_Handlers = dict[str, list[Callable[[Any], None]]]


class BagRecording(Recording):
    """A rosbag2 or ROS 1 bag. Topics that are not given are discovered."""

    def __init__(
        self,
        path: Path,
        config: InputConfig,
        image_topics: Sequence[str],
        depth_topics: Sequence[str],
        info_topics: Sequence[str],
    ) -> None:
        self.path, self.log = path, InputLog()
        self._reader = reader = BagReader(path)
        catalog = TopicCatalog(reader)
        self._cameras = CameraDiscovery(catalog, config).find_cameras(
            image_topics, depth_topics, info_topics
        )
        camera_topics = [camera.image for camera in self._cameras]
        self.config = PoseDiscovery(catalog, config).find_pose_source(camera_topics)
        self._scan_topics = catalog.resolve_topics(
            [config.scan_topic] if config.scan_topic else [], LASER_SCAN
        )
        self.contents = [
            f"{name} ({msgtype}): {count} messages"
            for name, (msgtype, count) in sorted(reader.topics.items())
        ]
        if catalog.missing_inputs:
            content_lines = [*(self.contents or ["no topics"]), *catalog.notices]
            raise InputError(
                "\n  ".join([f"{path} cannot be used. It contains:", *content_lines])
                + "\n  ".join(["\nIt needs:", *catalog.missing_inputs])
            )
        self._notices = catalog.notices
        self._is_depth, self._tf_topics = bool(depth_topics), catalog.transforms.dynamic_topics
        self._transforms = catalog.transforms
        self._pose_topics = [*self._tf_topics, *filter(None, [self.config.pose_topic])]
        self.world_frame = self.config.odom_frame
        if self.config.pose_topic:
            self.world_frame = (
                get_frame_id(catalog.read_first_message(self.config.pose_topic)) or self.world_frame
            )
        self.camera_count = len(self._cameras)
        self.image_count = sum(
            reader.topics[camera.image].message_count for camera in self._cameras
        )
        roles = "depth" if depth_topics else "image", "calibration", "image", "confidence", "origin"
        topics_by_role = zip((*roles, "dynamic_mask"), *map(astuple, self._cameras), strict=True)
        self.topics = {
            role: " ".join(filter(None, names)) for role, *names in topics_by_role if any(names)
        }
        self.topics["poses"] = self.config.pose_topic or " ".join(self._tf_topics) or "/tf_static"
        if self._scan_topics:
            self.topics["scan"] = self._scan_topics[0]
        if not config.has_poses:
            del self.topics["poses"]
        self.sources = self.topics | (
            {"calibration": config.calibration} if config.calibration else {}
        )

    def iter_messages(self) -> Iterator[RawMessage]:
        """Yield the initial static transforms, then the camera and pose messages.

        Video of any type becomes CompressedImage, which needs no further message package.
        """
        topics = [topic for camera in self._cameras for topic in astuple(camera) if topic]
        topics += self._scan_topics
        static_messages = self._transforms.initial_static
        for message in self._read_with_static_changes([*topics, *self._pose_topics]):
            yield from (
                static_message._replace(log_ns=message.log_ns) for static_message in static_messages
            )
            static_messages = []
            if message.msgtype in VIDEO_TYPES:
                yield from _convert_to_compressed_image(message)
            else:
                yield message

    def find_first_T_map_odom(self) -> np.ndarray | None:
        """Return the `T_map_odom` of the first frame that has one, without decoding images."""
        corrections = (frame.T_map_odom for frame in self._iter_encoded_frames())
        return next((T_map_odom for T_map_odom in corrections if T_map_odom is not None), None)

    def _read_with_static_changes(self, topics: Collection[str]) -> Iterator[RawMessage]:
        streams = self._transforms.static_changes, self._reader.iter_messages(topics)
        return heapq.merge(*streams, key=lambda message: message.log_ns)

    def _iter_frames(self) -> Iterator[Frame]:
        for encoded_frame in self._iter_encoded_frames():
            try:
                yield encoded_frame.decode_frame()
            except InputError as error:
                self.log.record_drop("unreadable", error)

    def _iter_encoded_frames(self) -> Iterator[EncodedFrame]:
        """Read images and poses as two streams, the poses only as far as an image needs them.

        They are thus paired however they were interleaved, and no frame gets a later localisation.
        """
        synchronizer, handlers, videos = self._create_synchronizer()
        pose_messages = self._reader.iter_messages(self._pose_topics)
        next_pose = next(pose_messages, None)

        def advance_poses(log_ns: float) -> Iterator[EncodedFrame]:
            nonlocal next_pose
            yield from synchronizer.take_ready_frames()
            while (
                next_pose
                and next_pose.log_ns <= log_ns
                and any(camera.needs_pose for camera in synchronizer.cameras)
            ):
                self._dispatch_message(next_pose, handlers)
                next_pose = next(pose_messages, None)
                yield from synchronizer.take_ready_frames()

        camera_topics = {topic for camera in self._cameras for topic in astuple(camera) if topic}
        for message in self._read_with_static_changes([*camera_topics, *self._scan_topics]):
            self._dispatch_message(message, handlers)
            yield from advance_poses(message.log_ns + _MAX_POSE_DELAY_NS)
        for video in videos:
            video.flush_images()
        for camera in synchronizer.cameras:
            camera.expected_streams -= {"color", "origin", "dynamic_mask"}  # the bag has no more
        yield from advance_poses(float("inf"))
        yield from synchronizer.take_ready_frames(wait_s=0)

    def _create_synchronizer(self) -> tuple[FrameSynchronizer, _Handlers, list["_VideoHandler"]]:
        synchronizer = FrameSynchronizer(self.config)
        self.log = synchronizer.log
        for notice in self._notices:
            self.log.record_notice(notice, notice, notice.code)
        for message in self._transforms.initial_static:
            synchronizer.poses.add_tf(message.deserialize_message(), static=True)
        synchronizer.poses.has_all_static = True
        handlers: _Handlers = {topic: [synchronizer.poses.add_tf] for topic in self._tf_topics}
        for message in self._transforms.static_changes:
            handlers[message.topic] = [partial(synchronizer.poses.add_tf, static=True)]
        if self.config.pose_topic:
            handlers[self.config.pose_topic] = [synchronizer.poses.add_pose]
        handlers |= {topic: [synchronizer.scans.add_scan] for topic in self._scan_topics}
        videos = []
        for topics in self._cameras:
            camera = synchronizer.add_camera(topics.image, self._is_depth)
            if self._is_depth:
                video = _VideoHandler(topics.color or "", camera.add_color, self.log.record_notice)
                add_image, add_color = camera.add_image, video.add_message
            else:
                video = _VideoHandler(topics.image, camera.add_image, camera.drop_image)
                add_image, add_color = video.add_message, camera.add_color
            videos.append(video)
            auxiliary_handlers = {
                "color": add_color,
                "confidence": camera.add_confidence,
                "origin": camera.add_origin,
                "dynamic_mask": camera.add_dynamic_mask,
            }
            camera.expected_streams = {name for name in auxiliary_handlers if getattr(topics, name)}
            camera_handlers = (add_image, camera.add_info, *auxiliary_handlers.values())
            for topic, handler in zip(astuple(topics), camera_handlers, strict=True):
                if topic:
                    handlers.setdefault(topic, []).append(handler)
            if topics.info:  # CameraInfo may have been recorded only once, after some images
                self._dispatch_message(next(self._reader.iter_messages([topics.info])), handlers)
        return synchronizer, handlers, videos

    def _dispatch_message(self, message: RawMessage, handlers: _Handlers) -> None:
        try:
            deserialized = message.deserialize_message()
        except InputError as error:
            self.log.record_notice("damaged message", error, FaultCode.INPUT_INVALID)
            return
        for handler in handlers[message.topic]:
            handler(deserialized)


class _VideoHandler:
    """Passes the images of a colour topic to `add_image`, video or not."""

    def __init__(self, topic: str, add_image: Callable[[Any], None], drop_image: DropImage) -> None:
        self._stream, self._add_image = VideoStream(topic, drop_image), add_image

    def add_message(self, message: Any) -> None:
        for image in self._stream.decode_message(message):
            self._add_image(image)

    def flush_images(self) -> None:
        for image in self._stream.flush_images():
            self._add_image(image)


def _convert_to_compressed_image(message: RawMessage) -> Iterator[RawMessage]:
    """Yield the video `message` as a CompressedImage, unless it is damaged."""
    with suppress(InputError):
        if packet := to_video_packet(message.deserialize_message()):
            header = BAG_BUILDER.build_header(get_stamp_ns(packet), get_frame_id(packet))
            image = BAG_BUILDER.build_compressed_image(header, packet.data, packet.format)
            yield RawMessage.from_message(message.topic, message.log_ns, image)
