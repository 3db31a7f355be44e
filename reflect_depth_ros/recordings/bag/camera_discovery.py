"""Selects each camera's image, CameraInfo and auxiliary topics in a bag."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from posixpath import commonpath

from ...config import InputConfig
from ...faults import Fault, FaultCode
from ...ingest.calibration import is_rectified
from ...ingest.tf_topics import get_namespace, is_in_namespace, remove_transport_suffix
from ...messages.headers import get_frame_id
from ...messages.image_decoding import get_encoding, has_depth_encoding, is_grayscale
from ...messages.types import (
    CAMERA_INFO,
    COMPRESSED_IMAGE,
    IMAGE,
    THEORA_PACKET,
    TIME_REFERENCE,
    VIDEO_TYPES,
)
from ...messages.video.packet import (
    VideoPacket,
    describe_unsupported_codec,
    find_unsupported_codec,
)
from .topic_catalog import TopicCatalog

_IMAGE_TYPES = IMAGE, COMPRESSED_IMAGE, *VIDEO_TYPES


@dataclass(frozen=True)
class CameraTopics:
    """The topics of one camera. Only a depth camera has `color`, `confidence` and `origin`."""

    image: str  # the primary stream, which gives one frame per message: colour or depth
    info: str | None
    color: str | None = None
    confidence: str | None = None
    origin: str | None = None
    dynamic_mask: str | None = None


class CameraDiscovery:
    """Classifies a bag's image topics by their first message, and groups them into cameras."""

    def __init__(self, catalog: TopicCatalog, config: InputConfig) -> None:
        self._catalog, self._config = catalog, config
        self._missing_inputs = catalog.missing_inputs
        images = {
            topic: catalog.read_first_message(topic)
            for topic in catalog.list_topics(*_IMAGE_TYPES)
            if topic.lstrip("/") != config.dynamic_mask_topic.lstrip("/")
            and not topic.endswith("/dynamic_mask")
        }
        codecs = {topic: find_unsupported_codec(image) for topic, image in images.items()}
        codecs |= dict.fromkeys(catalog.list_topics(THEORA_PACKET), "Theora video")
        self._codec_errors = {
            topic: describe_unsupported_codec(topic, codec)
            for topic, codec in codecs.items()
            if codec
        }
        # The first message of each topic that can be decoded.
        self._first_images = {topic: image for topic, image in images.items() if not codecs[topic]}

    def find_cameras(
        self, image_topics: Sequence[str], depth_topics: Sequence[str], info_topics: Sequence[str]
    ) -> list[CameraTopics]:
        """Return the requested cameras, or the bag's only camera if no topic is requested.

        What is absent or ambiguous is appended to the catalog's `missing_inputs`.
        """
        catalog = self._catalog
        requested_names = {topic.lstrip("/") for topic in (*image_topics, *depth_topics)}
        if unsupported := [t for t in self._codec_errors if t.lstrip("/") in requested_names]:
            self._report_unsupported_topics(unsupported)
            return []
        if list(depth_topics) == ["depth"] and not {"depth", "/depth"} & self._first_images.keys():
            depth_topics = self._list_depth_topics()
            if len(depth_topics) != 1:
                self._missing_inputs.append(
                    f"A choice of depth: --depth-topic {' or '.join(depth_topics)}."
                    if depth_topics
                    else "Depth: a 16UC1 or 32FC1 image topic."
                )
                return []
        if requested_names:
            primary_topics = catalog.resolve_topics(depth_topics or image_topics, *_IMAGE_TYPES)
        else:
            primary_topics = self._find_single_camera()
        info_topics = catalog.resolve_topics(info_topics, CAMERA_INFO)
        color_topics = catalog.resolve_topics(image_topics, *_IMAGE_TYPES) if depth_topics else []
        for flag, topics in (("--camera-info-topic", info_topics), ("--image-topic", color_topics)):
            if topics and len(topics) != len(primary_topics):
                self._missing_inputs.append(
                    f"One {flag} for each of the {len(primary_topics)} cameras."
                )
                return []
        cameras = []
        for index, topic in enumerate(primary_topics):
            info = info_topics[index] if info_topics else self._find_info_topic(topic)
            if info is None and not self._config.calibration:
                self._missing_inputs.append(
                    f"A CameraInfo for {topic}. Name its topic with --camera-info-topic, or give "
                    "a calibration file with --input.calibration."
                )
            mask = self._find_sibling_topic(topic, "dynamic_mask", *_IMAGE_TYPES)
            if name := self._config.dynamic_mask_topic:
                mask = next(iter(catalog.resolve_topics([name], *_IMAGE_TYPES)), None)
            color = confidence = origin = None
            if depth_topics:
                color = color_topics[index] if color_topics else self._find_color_topic(topic)
                confidence = self._find_sibling_topic(topic, "confidence", *_IMAGE_TYPES)
                origin = self._find_sibling_topic(topic, "origin", TIME_REFERENCE)
            cameras.append(CameraTopics(topic, info, color, confidence, origin, mask))
        return cameras

    def _find_single_camera(self) -> list[str]:
        """Return the best colour topic if the bag has exactly one camera, else no topic."""
        color_topics = self._rank_color_topics()
        calibrated_topics = [
            topic
            for topic in color_topics
            if self._find_sibling_topic(topic, "camera_info", CAMERA_INFO)
        ]
        # One camera's raw, rectified, mono and compressed topics share a namespace.
        best_topics = {
            _get_camera_namespace(topic): topic
            for topic in reversed(calibrated_topics or color_topics)
        }
        # A camera that was recorded only as video is usually an operator's view.
        still_namespaces = best_topics.keys() & {
            _get_camera_namespace(topic) for topic in color_topics if not self._is_video(topic)
        }
        if len(still_namespaces) == 1:
            for video_namespace in sorted(best_topics.keys() - still_namespaces):
                topic = best_topics.pop(video_namespace)
                notice = f"{topic} is not used. Select that camera with --image-topic."
                self._catalog.notices.append(Fault(FaultCode.INPUT_ASSUMED, notice))
        if len(best_topics) == 1:
            namespace = get_namespace(f"{next(iter(best_topics))}/image")
            for topic, error in self._codec_errors.items():
                if not is_in_namespace(topic, namespace):  # another camera's
                    self._catalog.notices.append(Fault(FaultCode.INPUT_INVALID, error))
            return list(best_topics.values())
        if best_topics:
            choices = " or ".join(sorted(color_topics))
            self._missing_inputs.append(f"A choice of camera: --image-topic {choices}.")
        elif self._codec_errors:
            self._report_unsupported_topics(self._codec_errors)
        elif choices := " or ".join(self._list_depth_topics()):
            self._missing_inputs.append(f"A camera image. To map depth: --depth-topic {choices}.")
        else:
            self._missing_inputs.append(
                "A camera: record its Image or CompressedImage, and its CameraInfo."
            )
        return []

    def _report_unsupported_topics(self, topics: Iterable[str]) -> None:
        self._missing_inputs.extend(
            f"A decodable image. {self._codec_errors[topic]}" for topic in topics
        )

    def _rank_color_topics(self) -> list[str]:
        """Sort by preference: colour before mono, the higher rate, uncompressed, not video."""
        topics = self._catalog.reader.topics
        max_count = max((topics[topic].message_count for topic in self._first_images), default=1)

        def compute_sort_key(topic: str) -> tuple[bool, float, bool, bool]:
            msgtype, count = topics[topic]
            is_mono = is_grayscale(self._first_images[topic])
            return is_mono, -round(count / max_count, 1), msgtype != IMAGE, self._is_video(topic)

        color_topics = (topic for topic in self._first_images if not self._has_depth_format(topic))
        return sorted(color_topics, key=compute_sort_key)

    def _is_video(self, topic: str) -> bool:
        return isinstance(self._first_images[topic], VideoPacket)

    def _list_depth_topics(self) -> list[str]:
        return [
            topic
            for topic in self._first_images
            if self._has_depth_format(topic) and "confidence" not in topic
        ]

    def _has_depth_format(self, topic: str) -> bool:
        image = self._first_images[topic]
        return has_depth_encoding(image) or (get_encoding(image) == "mono16" and "depth" in topic)

    def _find_color_topic(self, depth_topic: str) -> str | None:
        """Return the colour topic in the frame of `depth_topic` whose name is most similar."""
        frame, lens = get_frame_id(self._first_images[depth_topic]), self._config.lens
        color_topics = self._rank_color_topics()
        aligned_topics = [
            topic
            for topic in self._catalog.remove_other_robots_topics(color_topics, depth_topic)
            if get_frame_id(self._first_images[topic]) == frame
        ]
        if color_topics and not aligned_topics:
            notice = (
                f"No colour topic is in the frame of {depth_topic}, so it is mapped without "
                "colour. Record depth that is aligned to the colour image."
            )
            self._catalog.notices.append(Fault(FaultCode.INPUT_ASSUMED, notice))
        return min(
            aligned_topics,
            key=lambda topic: (
                _get_camera_namespace(topic) != _get_camera_namespace(depth_topic),
                -len(commonpath([f"/{topic.lstrip('/')}", f"/{depth_topic.lstrip('/')}"])),
                is_rectified(topic, lens) != is_rectified(depth_topic, lens),
            ),
            default=None,
        )

    def _find_info_topic(self, image_topic: str) -> str | None:
        """Return the sibling `camera_info`, else the most similar name in the image's frame."""
        if sibling_topic := self._find_sibling_topic(image_topic, "camera_info", CAMERA_INFO):
            return sibling_topic
        catalog, frame = self._catalog, get_frame_id(self._first_images[image_topic])
        info_topics = catalog.remove_other_robots_topics(
            catalog.list_topics(CAMERA_INFO), image_topic
        )
        return max(
            (t for t in info_topics if get_frame_id(catalog.read_first_message(t)) in (frame, "")),
            key=lambda topic: len({*topic.split("/")} & {*image_topic.split("/")}),
            default=None,
        )

    def _find_sibling_topic(self, image_topic: str, name: str, *msgtypes: str) -> str | None:
        topic = f"{_get_camera_namespace(image_topic)}/{name}"
        return topic if topic in self._catalog.list_topics(*msgtypes) else None


def _get_camera_namespace(image_topic: str) -> str:
    """Return `/camera` for both `/camera/image` and `/camera/image/compressed`."""
    return remove_transport_suffix(image_topic).rpartition("/")[0]
