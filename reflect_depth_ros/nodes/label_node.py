"""Runs `reflect-depth label` as a node that publishes its progress and preview images."""

import argparse
import signal
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.utilities import remove_ros_args
from sensor_msgs.msg import Image

from ..config import Config
from ..errors import InputError
from ..faults import Fault, FaultCode
from ..image_io.files import read_rgb
from ..labels import LabelProgress, RecordingOptions, create_default_stages, label
from ..labels.dask_executor import connect_cluster
from .runtime.diagnostics import DIAGNOSTICS_PERIOD_S, DiagnosticsPublisher
from .runtime.log_bridge import install_log_bridge
from .runtime.message_builder import LIVE
from .runtime.parameters import (
    create_node,
    declare_config_parameters,
    read_config,
    validate_parameter_files,
)
from .runtime.process import DELIVERY_TIMEOUT, list_stop_signals, open_ros_context
from .runtime.status import build_status
from .runtime.timers import create_steady_timer

_MAX_QUEUED_PREVIEWS = 8  # all previews of a segment arrive together, at its end
_STOPPED_FAULT = Fault(FaultCode.INTERRUPTED, "Stopped. Restart the node to resume labelling.")


class LabelNode:
    """Labels on the main thread, while the executor thread publishes diagnostics and previews."""

    NAME = "label_node"
    PARAMETERS = ("model", "input", "inference", "depth", "map", "labels")

    def __init__(self, node: Node) -> None:
        self._node = node
        self._build_status = partial(build_status, "labels", "Starting", {})
        self._percentages: dict[str, str] = {}  # of all stages so far, for late subscribers
        self._previews: deque[Path] = deque(maxlen=_MAX_QUEUED_PREVIEWS)
        latched_qos = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self._publisher = node.create_publisher(Image, "labels/preview", latched_qos)
        self._diagnostics = DiagnosticsPublisher(node, [lambda: [self._build_status()]])
        create_steady_timer(node, DIAGNOSTICS_PERIOD_S, self._publish_next_preview)

    def run_labelling(self, config: Config, arguments: argparse.Namespace) -> None:
        """Label `arguments.recordings`, and store the result or the error as the node's status."""
        try:
            stages = create_default_stages(
                config.model, config.inference, config.labels, config.depth, config.map
            )
            recording_options = RecordingOptions(
                input=config.input,
                image_topics=arguments.image,
                info_topics=arguments.camera_info,
                max_speed_m_s=config.map.max_speed_m_s,
            )
            with connect_cluster(arguments.scheduler) as executor:
                result = label(
                    arguments.recordings,
                    arguments.out,
                    stages,
                    config.labels,
                    recording_options,
                    executor,
                    self._on_progress,
                )
        except KeyboardInterrupt:
            self._build_status = partial(self._build_status, warning=_STOPPED_FAULT)
            raise
        except (InputError, OSError) as error:
            code = (
                FaultCode.INPUT_INVALID
                if isinstance(error, InputError)
                else FaultCode.PIPELINE_ERROR
            )
            self._build_status = partial(build_status, "labels", "", error=Fault(code, str(error)))
            raise
        else:
            keyframe_count = sum(result.labelled_counts.values())
            message = f"Done: {keyframe_count} keyframes. Open {result.report_path}."
            values = {**result.labelled_counts, **result.unusable_reasons}
            warning = Fault(FaultCode.INPUT_INVALID, message) if result.unusable_reasons else None
            self._build_status = partial(build_status, "labels", message, values, warning=warning)
            self._node.get_logger().info(message)

    def close(self) -> None:
        """Publish the last preview and the final status. Call this after the executor stops."""
        if self._previews:
            self._publish_preview(self._previews[-1])
        self._diagnostics.flush()
        self._publisher.wait_for_all_acked(DELIVERY_TIMEOUT)

    def _on_progress(self, progress: LabelProgress) -> None:
        self._percentages[progress.stage] = percentage = (
            f"{progress.completed_count / progress.total_count:.0%}"
        )
        values: dict[str, object] = {"recording": progress.recording, **self._percentages}
        self._build_status = partial(
            build_status, "labels", f"Stage {progress.stage}: {percentage}", values
        )
        if progress.preview_path:
            self._previews.append(progress.preview_path)

    def _publish_next_preview(self) -> None:
        if self._previews:
            self._publish_preview(self._previews.popleft())

    def _publish_preview(self, path: Path) -> None:
        header = LIVE.build_header(self._node.get_clock().now().nanoseconds, "")
        self._publisher.publish(LIVE.build_image(header, read_rgb(path)))


def main() -> None:
    """Run `label_node` until labelling ends or a stop signal arrives."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", nargs="+", type=Path)
    parser.add_argument("--out", required=True, type=Path)
    parser.add_argument("--scheduler", default="", metavar="ADDRESS")
    for name in ("image", "camera_info"):
        parser.add_argument(f"--{name}", action="append", default=[], metavar="TOPIC")
    with open_ros_context(validate_parameter_files) as stop_event:
        arguments = parser.parse_args(remove_ros_args()[1:])
        node: Node = create_node(LabelNode.NAME)
        config = read_config([node])
        declare_config_parameters(node, config, LabelNode.PARAMETERS)
        install_log_bridge(node)
        with closing(LabelNode(node)) as labeller, _spin_in_background(node, stop_event):
            if not stop_event.is_set():
                labeller.run_labelling(config, arguments)


@contextmanager
def _spin_in_background(node: Node, stop_event: threading.Event) -> Iterator[None]:
    """Spin `node` on another thread. The first stop signal interrupts the body."""

    def on_stop_signal(*_: object) -> None:
        if not stop_event.is_set():
            stop_event.set()
            raise KeyboardInterrupt

    def spin_until_stopped() -> None:
        while not stop_event.is_set():
            executor.spin_once(timeout_sec=DIAGNOSTICS_PERIOD_S)

    executor, thread = SingleThreadedExecutor(), threading.Thread(target=spin_until_stopped)
    executor.add_node(node)
    thread.start()
    try:
        for signal_number in list_stop_signals():
            signal.signal(signal_number, on_stop_signal)
        yield
    except KeyboardInterrupt:
        node.get_logger().info(str(_STOPPED_FAULT))
    finally:
        stop_event.set()
        thread.join()
