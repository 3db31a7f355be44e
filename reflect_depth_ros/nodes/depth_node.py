"""`depth_node`: publishes metric depth from images and poses."""

import time
from collections.abc import Iterator
from functools import partial

from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.node import Node
from sensor_msgs.msg import CameraInfo, Image, PointCloud2, TimeReference

from ..faults import Fault, FaultCode
from ..geometry import DepthFrame
from ..outputs.topics import build_class_image, create_depth_factories
from .runtime.camera_input import CameraInput
from .runtime.message_builder import LIVE
from .runtime.pipeline_host import PipelineHost
from .runtime.status import build_status

PREVIEW_PERIOD_S = 0.5  # limits the bandwidth of `depth/preview`


class DepthNode:
    """Publishes the estimated depth of each camera in `node.cameras`."""

    NAME = "depth_node"
    PARAMETERS = ("model", "input", "inference", "depth", "node")

    def __init__(self, node: Node, host: PipelineHost) -> None:
        self._host = host
        self._outputs: dict[CameraInput, DepthOutputs] = {}
        for namespace in host.config.node.cameras:
            camera = host.add_camera(node, namespace, measures_depth=False)
            self._outputs[camera] = DepthOutputs(node, host, camera.get_topic_name("depth"))
        host.depth_callbacks.append(self._publish_depth)

    def iterate_statuses(self) -> Iterator[DiagnosticStatus]:
        """Yield the status of each camera, and `network` once the model is loaded."""
        for camera in self._outputs:
            yield self._host.build_camera_status(camera.image.topic, camera, "Depth is in metres")
        if self._host.ready.is_set() and self._host.pipeline.model:
            backend = self._host.pipeline.model.backend
            error = Fault(FaultCode.BACKEND_FALLBACK, backend.error) if backend.error else None
            yield build_status("network", backend.reason, {"backend": backend.name}, error=error)

    def _publish_depth(self, camera: CameraInput, depth: DepthFrame) -> None:
        if camera in self._outputs:
            with self._host.stopwatch.time_stage("depth_messages"):
                self._outputs[camera].publish_depth(depth, camera.origin_ns)


class DepthOutputs:
    """The depth topics of one camera."""

    def __init__(self, node: Node, host: PipelineHost, prefix: str) -> None:
        self._host = host
        message_types = {
            "camera_info": CameraInfo,
            "confidence": Image,
            "classes": Image,
            "color": Image,
            "dynamic_mask": Image,
            "image": Image,
            "guess": Image,
            "origin": TimeReference,
            "points": PointCloud2,
            "preview": Image,
        }
        self._publishers = {
            name: node.create_publisher(message_type, f"{prefix}/{name}", 5)
            for name, message_type in message_types.items()
        }
        self._last_preview_s = -PREVIEW_PERIOD_S

    def publish_depth(self, depth: DepthFrame, origin_ns: int) -> None:
        """Build and publish the message of each topic that has a subscriber."""
        factories = create_depth_factories(LIVE, depth, self._host.config.input.camera_axes)
        factories = {"origin": partial(self._build_origin_message, depth, origin_ns), **factories}
        if depth.classes is not None:
            factories["classes"] = partial(build_class_image, LIVE, depth)
        if time.monotonic() - self._last_preview_s >= PREVIEW_PERIOD_S:
            self._last_preview_s = time.monotonic()
        else:
            del factories["preview"]
        for name, build_message in factories.items():
            if self._publishers[name].get_subscription_count():
                self._publishers[name].publish(build_message())

    def _build_origin_message(self, depth: DepthFrame, origin_ns: int) -> TimeReference:
        header = LIVE.build_header(depth.stamp_ns, depth.frame_id)
        return TimeReference(header=header, time_ref=LIVE.build_stamp(origin_ns))
