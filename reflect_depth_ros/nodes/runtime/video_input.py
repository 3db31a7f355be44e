"""Decodes a live video topic on a thread of its own.

The pipeline takes only the newest frame, but a video decoder needs every packet. On the executor
thread, decoding would delay poses and the other cameras.
"""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from rclpy.node import Node

from ...faults import FaultCode
from ...ingest.video_stream import DropImage, VideoStream
from ...messages.video.packet import to_video_packet

_MAX_QUEUE_LENGTH = 32  # packets: about 1 s at 30 Hz


class VideoInput:
    """Passes the images of a topic to `on_image`, on the executor thread, video or not."""

    def __init__(
        self, node: Node, topic: str, on_image: Callable[[Any], None], drop_image: DropImage
    ) -> None:
        self._topic, self._on_image, self._drop_image = topic, on_image, drop_image
        self._stream = VideoStream(topic, drop_image)
        self._pool = ThreadPoolExecutor(1, "video")  # its thread starts with the first packet
        self._results: deque[Future[list[Any]]] = deque()
        self._guard_condition = node.create_guard_condition(self._deliver_images)

    def add_message(self, message: Any) -> None:
        """Queue a video packet for decoding, or deliver any other message at once."""
        if to_video_packet(message) is None:
            self._on_image(message)
        elif len(self._results) >= _MAX_QUEUE_LENGTH:  # the decoder detects the gap
            problem = (
                f"The video on {self._topic} arrives faster than it can be decoded. Reduce the CPU "
                "load, or the camera's rate or resolution."
            )
            self._drop_image("slow decoder", problem, FaultCode.OVERLOADED)
        else:
            self._results.append(self._pool.submit(self._stream.decode_message, message))
            self._results[-1].add_done_callback(lambda _: self._guard_condition.trigger())

    def close(self) -> None:
        """Stop the thread. Call this before the node is destroyed."""
        self._pool.shutdown(cancel_futures=True)

    def _deliver_images(self) -> None:
        while self._results and self._results[0].done():
            for image in self._results.popleft().result():
                self._on_image(image)
