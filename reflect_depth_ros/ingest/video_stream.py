"""Replaces the video packets of one topic by their images, for live topics and bags."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ..faults import Fault, FaultCode
from ..messages.video.packet import (
    describe_unsupported_codec,
    find_unsupported_codec,
    to_video_packet,
)

if TYPE_CHECKING:
    from ..messages.video.decoder import VideoDecoder

DropImage = Callable[[str, object, FaultCode], None]  # kind, message, code


class VideoStream:
    """Decodes the messages of an image topic, if they are video. It needs every one, in order.

    `drop_image` is called for each packet that gives no image.
    """

    def __init__(self, topic: str, drop_image: DropImage) -> None:
        self._topic, self._drop_image = topic, drop_image
        self._has_packets = False

    def decode_message(self, message: Any) -> list[Any]:
        """Return the images that a video packet completes. Any other message is its own image."""
        packet = to_video_packet(message)
        if packet is None:
            return [message]
        if codec := find_unsupported_codec(packet):
            problem = describe_unsupported_codec(self._topic, codec)
            self._drop_image("unreadable", problem, FaultCode.INPUT_INVALID)
            return []
        self._has_packets = True
        return self._decoder.decode_packet(packet)

    def flush_images(self) -> list[Any]:
        """Return the images that are still held for reordering when the stream ends."""
        return self._decoder.flush_images() if self._has_packets else []

    @cached_property
    def _decoder(self) -> "VideoDecoder":
        from ..messages.video.decoder import VideoDecoder  # loads FFmpeg's libraries

        fault = Fault(
            FaultCode.FRAMES_DROPPED,
            f"The video on {self._topic} starts between keyframes, or has lost or damaged packets. "
            "It resumes at the next keyframe. Publish it reliably, with a short keyframe interval "
            "and with parameter sets in each keyframe.",
        )
        return VideoDecoder(lambda: self._drop_image("no keyframe", fault, fault.code))
