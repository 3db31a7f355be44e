"""Decodes one topic's H.264 or H.265 packets with PyAV, and never returns a corrupt frame."""

from collections.abc import Callable
from functools import partial
from typing import Any

import av
import numpy as np

from ...image_io.files import MAX_SIDE_PX
from ..headers import get_stamp_ns
from ..lazy_image import LazyImage
from .bitstream import PacketInfo, detect_codec
from .gap_detector import GapDetector
from .h264 import H264Parser
from .hevc import HevcParser
from .packet import VideoPacket, find_codec

# With `explode`, H.264 could not resume at an open GOP. Its damaged frames are flagged instead.
_ERROR_DETECTION = {"h264": "0", "hevc": "crccheck+explode"}
_MAX_PENDING_COUNT = 32  # packets: twice the largest reordering delay of either codec
_FIRST_PACKET_COUNT = 5  # held at the start, to measure the frame period
_MAX_PARAMETER_SET_BYTES = 2**16
_YUV_420_FORMATS = "yuv420p", "yuvj420p"


class VideoDecoder:
    """Turns packets in transmission order into images in display order.

    At the start, and after a lost or damaged packet, it skips packets up to the next keyframe.
    `on_skip` is called once for each packet whose picture gives no image.
    """

    def __init__(self, on_skip: Callable[[], None]) -> None:
        self._on_skip = on_skip
        self._context: Any = None
        self._parser: H264Parser | HevcParser = H264Parser()
        self._first_packets: list[VideoPacket] = []
        self._gap_detector: GapDetector | None = None
        self._has_pts = self._is_synchronized = False
        self._parameter_sets = b""  # from packets that the decoder has not received
        self._pending: dict[int, VideoPacket] = {}  # by index: in the decoder, without an image yet
        self._packet_count = 0
        self._previous: tuple[int, bytes] | None = None

    def decode_packet(self, packet: VideoPacket) -> list[LazyImage]:
        """Return the images that `packet` completes. Their conversion to RGB is deferred."""
        if self._gap_detector:
            return self._decode_checked_packet(packet, self._gap_detector)
        self._first_packets.append(packet)
        is_period_known = len(self._first_packets) == _FIRST_PACKET_COUNT
        return self._decode_first_packets() if is_period_known else []

    def flush_images(self) -> list[LazyImage]:
        """Return the images that are still held at the end of the stream."""
        return self._decode_first_packets() + self._reset_decoder()

    def _decode_first_packets(self) -> list[LazyImage]:
        packets, self._first_packets = self._first_packets, []
        if not packets:
            return []
        self._has_pts = len({packet.pts for packet in packets}) > 1  # some drivers leave it 0
        detector = self._gap_detector = GapDetector(map(self._get_time, packets))
        return [
            image for packet in packets for image in self._decode_checked_packet(packet, detector)
        ]

    def _decode_checked_packet(self, packet: VideoPacket, detector: GapDetector) -> list[LazyImage]:
        data, stamp_ns = bytes(packet.data), get_stamp_ns(packet)
        if (stamp_ns, data) == self._previous:
            return []
        self._previous = stamp_ns, data
        images = self._select_codec(packet.format, data)
        try:
            info = self._parser.parse_packet(data)
        except EOFError:
            info = PacketInfo(has_picture=True, follows_gap=True)
        if info.has_picture:
            has_hidden_gap = detector.add_packet(self._get_time(packet), info)
            if info.follows_gap or has_hidden_gap:
                images += self._reset_decoder()
            self._is_synchronized |= info.is_entry_point and self._context is not None
        if info.has_picture and self._is_synchronized:
            return images + self._send_packet(packet, data)
        if info.has_picture or not info.parameter_sets:
            self._on_skip()
        self._parameter_sets += info.parameter_sets
        self._parameter_sets = self._parameter_sets[-_MAX_PARAMETER_SET_BYTES:]
        return images

    def _reset_decoder(self) -> list[LazyImage]:
        """Return the images that are held for reordering, and wait for a keyframe from now on."""
        if not self._is_synchronized:
            return []
        images, _ = self._receive_images(None)
        self._context.flush_buffers()  # keeps the parameter sets
        self._is_synchronized = False
        self._discard_pending(0)
        return images

    def _get_time(self, packet: VideoPacket) -> int:
        """Prefer `pts`, which does not advance while a camera skips frames before its encoder."""
        return packet.pts if self._has_pts else get_stamp_ns(packet)

    def _select_codec(self, format_: str, data: bytes) -> list[LazyImage]:
        """Create the decoder when the codec is first known or changes. Return the held images.

        The bitstream takes precedence, because Foxglove's transport calls every codec `h264`.
        """
        current_codec = self._context and self._context.name
        codec = detect_codec(data) or current_codec or find_codec(format_)
        if codec is None or codec == current_codec:
            return []
        images = self._reset_decoder()
        self._context = av.CodecContext.create(codec, "r")
        self._context.options = {
            "err_detect": _ERROR_DETECTION[codec],
            "max_pixels": str(MAX_SIDE_PX**2),
        }
        self._context.thread_count = 1  # frame threads would delay images, and errors too
        self._parser = H264Parser() if codec == "h264" else HevcParser()
        self._parameter_sets = b""
        return images

    def _send_packet(self, packet: VideoPacket, data: bytes) -> list[LazyImage]:
        av_packet = av.Packet(self._parameter_sets + data)
        self._parameter_sets = b""
        av_packet.pts = self._packet_count = self._packet_count + 1
        self._pending[self._packet_count] = packet
        images, is_intact = self._receive_images(av_packet)
        if not is_intact:
            del self._pending[self._packet_count]
            self._on_skip()
            images += self._reset_decoder()
        self._discard_pending(_MAX_PENDING_COUNT)
        return images

    def _receive_images(self, av_packet: av.Packet | None) -> tuple[list[LazyImage], bool]:
        """Return the decoder's output for `av_packet`, and whether it had no error."""
        try:
            frames = self._context.decode(av_packet)
        except av.FFmpegError:
            return [], False
        if any(frame.is_corrupt for frame in frames):
            return [], False
        packets = ((frame, self._pending.pop(frame.pts, None)) for frame in frames)
        return [_create_image(frame, packet) for frame, packet in packets if packet], True

    def _discard_pending(self, max_count: int) -> None:
        while len(self._pending) > max_count:
            del self._pending[next(iter(self._pending))]
            self._on_skip()


def _create_image(frame: av.VideoFrame, packet: VideoPacket) -> LazyImage:
    create_image = partial(LazyImage, packet.header, frame.height, frame.width)
    _codec, _pixel_format, encoding, *_ = *packet.format.split(";"), "", ""
    # ffmpeg_image_transport stores a single-channel image unscaled in the luma plane.
    if frame.format.name in _YUV_420_FORMATS and encoding.startswith(("bayer_", "mono8")):
        luma = frame.planes[0]
        return create_image(encoding, luma.line_size, lambda: memoryview(luma))
    return create_image(
        "rgb8", 3 * frame.width, lambda: np.ascontiguousarray(frame.to_ndarray(format="rgb24"))
    )
