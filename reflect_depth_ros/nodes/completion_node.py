"""`completion_node`: publishes semantic voxels, including occluded ones, from depth and poses."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.node import Node
from rclpy.publisher import Publisher
from sensor_msgs.msg import Image, PointCloud2
from visualization_msgs.msg import MarkerArray

from ..completion import Completer
from ..faults import Fault, FaultCode
from ..outputs.voxels import (
    LEGEND_TOPIC,
    OBJECTS_TOPIC,
    PREVIEW_TOPIC,
    VOXELS_TOPIC,
    create_voxel_factories,
)
from .control.region_clearing import RegionClearing
from .map_io.services import MapServices
from .runtime.message_builder import LIVE
from .runtime.pipeline_host import PipelineHost
from .runtime.status import STARTING_FAULT, build_status

_POLL_PERIOD_S = 0.2  # between checks for a finished prediction or a new subscriber
_PREVIEW_BYTES_PER_S = 1e6 / 8  # so that the RViz layout fits a slow wireless link


@dataclass
class _Output:
    publisher: Publisher
    subscriber_count: int = 0
    published_state: object = None  # identifies the content of the last message
    next_publish_s: float = 0.0  # the earliest time that the bandwidth limit allows


class CompletionNode:
    """Publishes the semantic layer. All access to the layer runs on the host's worker thread."""

    NAME = "completion_node"
    PARAMETERS = ("input", "inference", "map", "completion", "node")

    def __init__(self, node: Node, host: PipelineHost) -> None:
        self._node, self._host, config = node, host, host.config.node
        host.completion_node = node
        self._is_standalone = not host.cameras
        if self._is_standalone:  # it then builds its own map
            for namespace in config.depth_cameras + config.cameras:
                host.add_camera(node, namespace, measures_depth=True)
            self._services = MapServices(node, host, on_replaced=self._publish_voxels)
            RegionClearing(node, host, self._services)
        message_types = {
            VOXELS_TOPIC: PointCloud2,
            PREVIEW_TOPIC: PointCloud2,
            LEGEND_TOPIC: Image,
            OBJECTS_TOPIC: MarkerArray,
        }
        self._outputs = {
            name: _Output(node.create_publisher(message_type, name, 1))
            for name, message_type in message_types.items()
        }
        self._status_values: dict[str, object] = {}
        host.schedule_periodic_job(node, _POLL_PERIOD_S, self._publish_voxels)

    def iterate_statuses(self) -> Iterator[DiagnosticStatus]:
        """Yield the status `completion`, and in a standalone process those of cameras and map."""
        host = self._host
        if self._is_standalone:
            for camera in host.cameras:
                yield host.build_camera_status(camera.image.topic, camera, "Depth is usable")
            yield from self._services.iterate_statuses()
        if not host.ready.is_set():
            yield build_status("completion", "", warning=STARTING_FAULT)
            return
        completer = self._completer
        backend, warning = completer.model.backend, host.run_state.find_fault(self._node)
        if host.config.node.localization_only and not warning:
            yield build_status("completion", "Off, because node.localization_only is set")
            return
        warning = warning or completer.fault or completer.warning
        error = Fault(FaultCode.BACKEND_FALLBACK, backend.error) if backend.error else None
        values = {"backend": backend.name, **self._status_values}
        yield build_status("completion", "Completing", values, error=error, warning=warning)

    @property
    def _completer(self) -> Completer:
        assert self._host.pipeline.completer is not None
        return self._host.pipeline.completer

    def _publish_voxels(self) -> None:
        host, completer, now_s = self._host, self._completer, time.monotonic()
        if not host.run_state.is_active(self._node):
            return
        completer.collect_prediction(wait=False)
        self._status_values = {
            "predictions": completer.prediction_count,
            "memory_bytes": completer.memory_bytes,
        }
        layer_state = (
            completer.prediction_count,
            host.map.generation,
            host.map.cleared_region_count,
            host.map.submaps.world_frame,
        )
        due_outputs: dict[str, _Output] = {}
        for name, output in self._outputs.items():
            subscriber_count = output.publisher.get_subscription_count()
            if subscriber_count > output.subscriber_count:
                output.published_state = None
            output.subscriber_count = subscriber_count
            current_state = host.map_frame if name == LEGEND_TOPIC else layer_state
            if (
                subscriber_count
                and output.published_state != current_state
                and now_s >= output.next_publish_s
            ):
                output.published_state, due_outputs[name] = current_state, output
        if not due_outputs:
            return
        with completer.rate_limiter.measure_work(), host.stopwatch.time_stage("voxel_messages"):
            voxels = completer.get_semantics(host.config.completion.range_m)
            factories = create_voxel_factories(
                LIVE, LIVE.build_header(completer.stamp_ns, host.map_frame), voxels
            )
            for name, output in due_outputs.items():
                output.publisher.publish(message := factories[name]())
                if name == PREVIEW_TOPIC:
                    output.next_publish_s = now_s + len(message.data) / _PREVIEW_BYTES_PER_S
