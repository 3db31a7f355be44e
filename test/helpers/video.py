"""Video streams from x264 and x265, as the ROS messages of each transport."""

from fractions import Fraction
from functools import cache

import av
import cv2
import numpy as np

from reflect_depth_ros.messages.builder import BAG_BUILDER
from reflect_depth_ros.messages.types import COMPRESSED_VIDEO, FFMPEG_PACKET

GOP_SIZE = 10
ENCODERS = {"h264": "libx264", "hevc": "libx265"}


@cache
def generate_images(count=50, width=96, height=64):
    """Return the RGB images of a camera that pans over a smooth texture."""
    texture = np.random.default_rng(0).integers(30, 226, (8, 40, 3), np.uint8)
    texture = cv2.resize(texture, (width + 3 * count, height), interpolation=cv2.INTER_CUBIC)
    return [texture[:, 3 * index : 3 * index + width].copy() for index in range(count)]


def encode_video(images, codec, parameters="", pixel_format="yuv420p", **attributes):
    """Return (frame index, data) of each packet, in transmission order.

    `images` are RGB arrays or VideoFrames. `parameters` override x264's or x265's.
    """
    frames = [
        av.VideoFrame.from_ndarray(image, "rgb24") if isinstance(image, np.ndarray) else image
        for image in images
    ]
    context = av.CodecContext.create(ENCODERS[codec], "w")
    context.width, context.height = frames[0].width, frames[0].height
    context.pix_fmt, context.time_base, context.thread_count = pixel_format, Fraction(1, 30), 1
    for name, value in attributes.items():
        setattr(context, name, value)
    defaults = f"keyint={GOP_SIZE}:scenecut=0:bframes=0:qp=16:open-gop=0"
    if codec == "hevc":
        defaults += ":log-level=none:pools=none:frame-threads=1"
    context.options = {
        "preset": "fast",
        f"{ENCODERS[codec][3:]}-params": f"{defaults}:{parameters}".strip(":"),
    }
    packets = []
    for index, frame in enumerate(frames):
        frame.pts = index
        packets += context.encode(frame)
    return [(packet.pts, bytes(packet)) for packet in (*packets, *context.encode(None))]


def build_video_message(transport, header, data, format_, pts=0):
    """Return the message that the transport `isaac`, `ffmpeg` or `foxglove` publishes."""
    payload = np.frombuffer(data, np.uint8)
    if transport == "ffmpeg":
        return BAG_BUILDER.create_message(
            FFMPEG_PACKET, header=header, encoding=format_, pts=pts, data=payload
        )
    if transport == "foxglove":
        fields = {"timestamp": header.stamp, "frame_id": header.frame_id}
        return BAG_BUILDER.create_message(COMPRESSED_VIDEO, **fields, data=payload, format=format_)
    return BAG_BUILDER.build_compressed_image(header, data, format_)
