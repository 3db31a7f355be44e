"""Publishes the statuses of a node on /diagnostics."""

import time
from collections.abc import Callable, Iterable, Sequence

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rclpy.node import Node

from .process import DELIVERY_TIMEOUT
from .status_log import StatusLog
from .timers import create_steady_timer

DIAGNOSTICS_PERIOD_S = 0.5  # between reports


class DiagnosticsPublisher:
    """Periodically publishes the statuses that `sources` yield, and passes them to `StatusLog`."""

    def __init__(
        self, node: Node, sources: Sequence[Callable[[], Iterable[DiagnosticStatus]]]
    ) -> None:
        self._node, self._sources = node, sources
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._log = StatusLog(node.get_logger(), time.monotonic())
        create_steady_timer(node, DIAGNOSTICS_PERIOD_S, self._report_statuses)

    def flush(self) -> None:
        """Publish now, and wait for the subscribers' acknowledgements. Call this before exit."""
        self._publish_statuses(self._collect_statuses())
        self._publisher.wait_for_all_acked(DELIVERY_TIMEOUT)

    def _report_statuses(self) -> None:
        entries = self._collect_statuses()
        for entry in entries:
            self._log.add_status(entry, time.monotonic())
        self._publish_statuses(entries)

    def _collect_statuses(self) -> list[DiagnosticStatus]:
        return [entry for source in self._sources for entry in source()]

    def _publish_statuses(self, entries: list[DiagnosticStatus]) -> None:
        report = DiagnosticArray(status=entries)
        report.header.stamp = self._node.get_clock().now().to_msg()
        for entry in entries:
            entry.hardware_id = "reflect_depth"
            entry.name = f"{self._node.get_fully_qualified_name().lstrip('/')}: {entry.name}"
        self._publisher.publish(report)
