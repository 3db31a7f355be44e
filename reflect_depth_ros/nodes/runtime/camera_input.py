"""The input topics of one camera, and its current fault."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from posixpath import join
from typing import Any

from rclpy.node import Node
from sensor_msgs.msg import CameraInfo, CompressedImage, Image, TimeReference

from ...config import Config
from ...faults import Fault, FaultCode
from ...ingest.frame_synchronizer import FrameSynchronizer
from .adaptive_subscription import AdaptiveSubscription, import_video_types
from .status import replace_fault_message
from .throughput import FrameCounts, Throughput
from .video_input import VideoInput

DeliverMessage = Callable[[Callable[[Any], None], Any], None]
_IMAGE_TYPES = (Image, CompressedImage, *import_video_types())
_COLOR_TRANSPORTS = "compressed", "zstd", "ffmpeg", "foxglove"
_DEPTH_TRANSPORTS = "compressedDepth", "zstd"


class CameraInput:
    """The subscriptions and frame counters of one camera.

    The executor thread passes messages to `stream`. The worker thread records each frame's result.
    """

    def __init__(
        self,
        node: Node,
        namespace: str,
        measures_depth: bool,
        config: Config,
        synchronizer: FrameSynchronizer,
        deliver_message: DeliverMessage,
    ) -> None:
        self.node, self.namespace = node, namespace
        self.dispatched_count = 0  # frames posted to the worker, which keeps only the newest
        self.processed_count = 0
        self.origin_ns = 0  # the stamp of the last depth that a map should fuse
        self.warning: Fault | None = None  # of the last frame
        self._config = config
        self._last_result: tuple[float, Fault | None] = (-float("inf"), None)
        prefix = self.get_topic_name("depth/") if measures_depth else self.get_topic_name("")
        self.stream = synchronizer.add_camera(
            node.resolve_topic_name(f"{prefix}image"), is_depth=measures_depth
        )

        def subscribe_to_images(
            name: str, on_message: Callable[[Any], None], transports: Sequence[str] = ()
        ) -> AdaptiveSubscription:
            best_effort = config.node.reliability == "best_effort"
            return AdaptiveSubscription(
                node,
                prefix + name,
                _IMAGE_TYPES,
                on_message,
                best_effort=best_effort,
                transports=transports,
            )

        add_image = partial(deliver_message, self.stream.add_image)
        if measures_depth:
            add_color = partial(deliver_message, self.stream.add_color)
            color_topic = node.resolve_topic_name(f"{prefix}color")
            self.video = VideoInput(node, color_topic, add_color, synchronizer.log.record_notice)
            self.image = subscribe_to_images("image", add_image, _DEPTH_TRANSPORTS)
        else:
            self.video = VideoInput(node, self.stream.topic, add_image, self.stream.drop_image)
            self.image = subscribe_to_images("image", self.video.add_message, _COLOR_TRANSPORTS)
        add_info = partial(deliver_message, self.stream.add_info)
        self._info = AdaptiveSubscription(node, f"{prefix}camera_info", [CameraInfo], add_info)
        self.throughput = Throughput(self.image.topic, time.monotonic())
        self._companions = {}
        if measures_depth:
            add_origin = partial(deliver_message, self.stream.add_origin)
            add_confidence = partial(deliver_message, self.stream.add_confidence)
            self._companions = {
                "color": subscribe_to_images("color", self.video.add_message, _COLOR_TRANSPORTS),
                "confidence": subscribe_to_images("confidence", add_confidence),
                "origin": AdaptiveSubscription(
                    node, f"{prefix}origin", [TimeReference], add_origin
                ),
            }
        self._companions["dynamic_mask"] = AdaptiveSubscription(
            node,
            config.input.dynamic_mask_topic or f"{prefix}dynamic_mask",
            (Image, CompressedImage),
            partial(deliver_message, self.stream.add_dynamic_mask),
        )

    @property
    def is_silent(self) -> bool:
        """Whether no image has arrived within `node.stale_s`."""
        silent_s = time.monotonic() - self.image.last_received_s
        return silent_s > self._config.node.stale_s or not self.image.received_count

    @property
    def has_usable_depth(self) -> bool:
        """Whether the last frame had no fault, and was processed within `node.stale_s`."""
        processed_s, fault = self._last_result
        return fault is None and time.monotonic() - processed_s < self._config.node.stale_s

    def get_topic_name(self, name: str) -> str:
        """Return `name` prefixed with the camera's namespace."""
        return join(self.namespace, name)

    def match_publishers(self) -> None:
        """Update the subscriptions, and tell `stream` which optional topics have a publisher."""
        for subscription in (self.image, self._info, *self._companions.values()):
            subscription.match_publishers()
        self.stream.expected_streams = {
            name for name, subscription in self._companions.items() if subscription.has_publisher
        }

    def suspend(self) -> None:
        """Unsubscribe until the next `match_publishers`, so that no image is transferred."""
        for subscription in (self.image, self._info, *self._companions.values()):
            subscription.suspend()

    def record_result(self, fault: Fault | None, warning: Fault | None = None) -> None:
        """Count a processed frame, and store its `fault` and `warning` for diagnostics."""
        self.processed_count, self.warning = self.processed_count + 1, warning
        self._last_result = time.monotonic(), fault

    def sample_throughput(self) -> None:
        """Add the current frame counts to `throughput`."""
        # CameraInfo is small enough to arrive where best-effort images are lost.
        sent_count = self._info.received_count if self.image.is_best_effort else 0
        counts = FrameCounts(
            sent_count, self.image.received_count, self.dispatched_count, self.processed_count
        )
        self.throughput.add_sample(time.monotonic(), counts)

    def find_fault(self, motion_subscription: AdaptiveSubscription) -> Fault | None:
        """Return the reason why the camera has no usable depth now, or None if it has."""
        now_s, stale_s = time.monotonic(), self._config.node.stale_s
        processed_s, fault = self._last_result
        if now_s - processed_s < stale_s:
            return fault
        if self.is_silent:
            return self.image.build_silence_fault()
        if not self._info.received_count and not self._config.input.calibration:
            return self._info.build_silence_fault()
        if self._config.input.has_poses and not motion_subscription.received_count:
            fault = motion_subscription.build_silence_fault()
            return replace_fault_message(fault, f"{fault} {self.stream.drop_reason or ''}".strip())
        return self.stream.drop_reason or Fault(
            FaultCode.OVERLOADED,
            f"No frame was processed in the last {stale_s} s. Reduce the CPU load, or increase "
            "node.stale_s.",
        )
