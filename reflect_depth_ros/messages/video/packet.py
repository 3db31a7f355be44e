"""One representation of the three message types that carry H.264 and H.265."""

import re
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

_CODEC_PATTERNS = {"h264": re.compile(r"[hx]\.?264|avc"), "hevc": re.compile(r"[hx]\.?265|hevc")}
_START_CODES = b"\0\0\1", b"\0\0\0\1"  # of an Annex B stream
_IMAGE_SIGNATURES = b"\xff\xd8\xff", b"\x89PNG"  # JPEG and PNG, regardless of `format`
_OTHER_CODEC = re.compile(r"[hx]\.?266|av1|avif|vp[89]|mpeg|theora|zlib")


@dataclass(frozen=True)
class VideoPacket:
    """The encoded data of one video frame. It has the fields of a CompressedImage."""

    header: Any
    format: str  # FFMPEGPacket's is `codec;pixel format;ROS encoding given to the encoder;original`
    data: Any  # a buffer
    pts: int = 0  # FFMPEGPacket's presentation time, usually a frame counter; 0 where absent


def to_video_packet(message: Any) -> VideoPacket | None:
    """Convert an FFMPEGPacket, a CompressedVideo or a CompressedImage of H.264 or H.265.

    Return None for any other message.
    """
    if isinstance(message, VideoPacket):
        return message
    if hasattr(message, "pts"):
        return VideoPacket(message.header, message.encoding, message.data, message.pts)
    if not hasattr(message, "format"):
        return None
    if hasattr(message, "timestamp"):
        header = SimpleNamespace(stamp=message.timestamp, frame_id=message.frame_id)
        return VideoPacket(header, message.format, message.data)
    signature = bytes(message.data[:4])
    if signature.startswith(_IMAGE_SIGNATURES) or re.search("zstd|Depth", message.format):
        return None
    if find_codec(message.format) or (
        signature.startswith(_START_CODES) and not find_unsupported_codec(message)
    ):
        return VideoPacket(message.header, message.format, message.data)
    return None


def find_codec(format_: str) -> str | None:
    """Return `h264` or `hevc` if `format_` names that codec or one of its encoders."""
    format_ = format_.lower()
    return next((name for name, regex in _CODEC_PATTERNS.items() if regex.search(format_)), None)


def find_unsupported_codec(message: Any) -> str | None:
    """Return the codec of a CompressedImage or `VideoPacket` that cannot be decoded."""
    if not hasattr(message, "format") or find_codec(message.format):
        return None
    if bytes(message.data[:4]).startswith(_IMAGE_SIGNATURES):
        return None
    return match[0] if (match := _OTHER_CODEC.search(message.format.lower())) else None


def describe_unsupported_codec(source: str, codec: str) -> str:
    """Return the error message, with its remedy, for the topic or image `source`."""
    return (
        f"{source} is encoded as {codec}, which is not supported. Use the camera's raw, JPEG, PNG, "
        "H.264 or H.265 topic, or decode it first with `image_transport republish`."
    )
