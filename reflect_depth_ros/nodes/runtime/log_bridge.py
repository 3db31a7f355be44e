"""Forwards the `logging` records of this package to a ROS logger."""

import logging

from rclpy.node import Node


def install_log_bridge(node: Node) -> None:
    """Send the package's records of level INFO and above to the logger of `node`."""
    logger = logging.getLogger("reflect_depth_ros")
    logger.setLevel(logging.INFO)
    logger.addHandler(_RosLogHandler(node))


class _RosLogHandler(logging.Handler):
    def __init__(self, node: Node) -> None:
        super().__init__()
        self._logger = node.get_logger()

    def emit(self, record: logging.LogRecord) -> None:
        """Log `record`. rclpy allows only one severity for each line of source code."""
        if record.levelno >= logging.ERROR:
            self._logger.error(self.format(record))
        elif record.levelno >= logging.WARNING:
            self._logger.warning(self.format(record))
        else:
            self._logger.info(self.format(record))
