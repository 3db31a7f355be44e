"""Runs the launch file's processes without `ros2 launch`, for the demo, tests and benchmarks."""

import atexit
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import rclpy
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import QoSProfile
from std_srvs.srv import Trigger

from .launch_plans.process_spec import DDS_VARIABLES, ProcessSpec, get_dds_environment

_VIEWER_PROGRAM = """
import rclpy
from sensor_msgs.msg import Image
from visualization_msgs.msg import MarkerArray
from reflect_depth_ros.nodes.runtime.process import open_ros_context

with open_ros_context() as stop:
    node = rclpy.create_node("viewer")
    for kind, topic in (Image, "depth/image"), (Image, "depth/preview"), (MarkerArray, "mesh"):
        node.create_subscription(kind, topic, len, 20, raw=True)
    while not stop.is_set():
        rclpy.spin_once(node, timeout_sec=0.1)
"""


def isolate_ros_environment(share_directory: Path) -> None:
    """Restrict this process and its children to loopback and to a random ROS domain.

    ROS logs go to a temporary directory. Call this before anything uses ROS.
    """
    os.environ["ROS_LOG_DIR"] = log_directory = tempfile.mkdtemp(prefix="reflect_depth_log_")
    atexit.register(shutil.rmtree, log_directory, ignore_errors=True)
    discovery_variables = ("ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER", "CYCLONEDDS_URI")
    for name in (*discovery_variables, *DDS_VARIABLES):
        os.environ.pop(name, None)
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    if os.environ.get("ROS_DISTRO") == "humble":
        os.environ["ROS_LOCALHOST_ONLY"] = "1"
    os.environ["ROS_DOMAIN_ID"] = str(random.SystemRandom().randint(60, 101))
    os.environ.update(get_dds_environment(share_directory, os.environ))


class Harness:
    """A context manager with a ROS node. It starts processes, and stops them on exit."""

    def __init__(self, log_path: Path) -> None:
        self.log_path = log_path
        self.processes: list[subprocess.Popen] = []
        self.diagnostics: dict[str, DiagnosticStatus] = {}  # the newest status, by name
        self._has_pipeline_error = False

    def __enter__(self) -> "Harness":
        self.log_path.touch()
        self._context = rclpy.Context()
        rclpy.init(args=[], context=self._context)
        self.node = rclpy.create_node("harness", context=self._context)
        self._executor = SingleThreadedExecutor(context=self._context)
        self._executor.add_node(self.node)
        self.node.create_subscription(DiagnosticArray, "/diagnostics", self._on_diagnostics, 10)
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.processes:
            self.stop_process(process)
        self._executor.shutdown()
        self.node.destroy_node()
        self._context.try_shutdown()

    def start_process(self, process: ProcessSpec) -> subprocess.Popen:
        """Start `process`. Unless it sets `node.output_dir`, maps are written beside the log."""
        if isinstance(process, ProcessSpec):
            parameters = {"node.output_dir": str(self.log_path.parent), **process.parameters}
            process = replace(process, parameters=parameters)
        with self.log_path.open("a") as log:
            child = subprocess.Popen(process.build_command(), stdout=log, stderr=log)
        self.processes.append(child)
        return child

    def stop_process(self, process: subprocess.Popen) -> int:
        """Send SIGINT, then SIGKILL after a timeout. Return the exit code."""
        process.send_signal(signal.SIGCONT)
        process.send_signal(signal.SIGINT)
        try:
            return process.wait(30)
        except subprocess.TimeoutExpired:
            process.kill()
            return process.wait()

    def start_suspended_viewer(
        self, is_served: Callable[[], Any] = lambda: True
    ) -> subprocess.Popen:
        """Start a subscriber of the mesh and the images, and suspend it once `is_served()`."""
        viewer = subprocess.Popen([sys.executable, "-c", _VIEWER_PROGRAM])
        self.processes.append(viewer)
        get_subscribers = self.node.get_subscriptions_info_by_topic
        self.wait_until(
            lambda: any(info.node_name == "viewer" for info in get_subscribers("/mesh"))
        )
        self.wait_until(is_served)
        self.spin_for_duration(1.5)  # until the other publishers have discovered it too
        viewer.send_signal(signal.SIGSTOP)
        return viewer

    def collect_messages(
        self, message_type: type, topic: str, qos: QoSProfile | int = 50, raw: bool = False
    ) -> list[Any]:
        """Return a list to which the messages of `topic` are appended while the node spins."""
        messages: list[Any] = []
        self.node.create_subscription(message_type, topic, messages.append, qos, raw=raw)
        return messages

    def wait_until(self, condition: Callable[[], Any], timeout_s: float = 60.0) -> Any:
        """Spin until `condition()` is true, and return its value.

        Raise `RuntimeError` if a process fails, and `TimeoutError` after `timeout_s`.
        """
        deadline_s = time.monotonic() + timeout_s
        while not (value := condition()):
            if self._has_pipeline_error or any(process.poll() for process in self.processes):
                raise RuntimeError(f"A process failed:\n{self.log_path.read_text()}")
            if time.monotonic() > deadline_s:
                raise TimeoutError(f"Timed out after {timeout_s} s:\n{self.log_path.read_text()}")
            self._executor.spin_once(timeout_sec=0.05)
        return value

    def spin_for_duration(self, duration_s: float) -> None:
        """Process callbacks for `duration_s`."""
        end_s = time.monotonic() + duration_s
        while (remaining_s := end_s - time.monotonic()) > 0:
            self._executor.spin_once(timeout_sec=remaining_s)

    def call_service(self, service: str, service_type: Any = Trigger, request: Any = None) -> Any:
        """Call `service`, by default with an empty request, and return its response."""
        client: Any = self.node.create_client(service_type, service)
        self.wait_until(client.service_is_ready)
        future = client.call_async(request or service_type.Request())
        self.wait_until(future.done)
        self.node.destroy_client(client)
        return future.result()

    def _on_diagnostics(self, report: DiagnosticArray) -> None:
        self.diagnostics.update({entry.name: entry for entry in report.status})
        self._has_pipeline_error |= any(
            entry.level == entry.ERROR for entry in _select_pipeline_statuses([report])
        )


def get_status_values(entry: DiagnosticStatus) -> dict[str, str]:
    """Return the key-value pairs of `entry` as a dictionary."""
    return {pair.key: pair.value for pair in entry.values}


def extract_pipeline_timings(reports: list[DiagnosticArray]) -> list[dict[str, float]]:
    """Return the counters and stage timings of each `pipeline` status that covers a frame."""
    entries = _select_pipeline_statuses(reports)
    summaries = (
        {key: float(value) for key, value in get_status_values(entry).items()} for entry in entries
    )
    return [summary for summary in summaries if summary["frames"]]


def _select_pipeline_statuses(reports: list[DiagnosticArray]) -> list[DiagnosticStatus]:
    return [
        entry for report in reports for entry in report.status if entry.name.endswith(": pipeline")
    ]
