"""Small images of a run's frames, in bounded memory."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from ..geometry import DepthFrame
from .colors import colorize_confidence, colorize_depth
from .html_page import to_jpeg_data_url

THUMBNAIL_SIDE_PX = 320  # the longer side


@dataclass(frozen=True)
class Thumbnail:
    """The images of one frame. Depth is coloured last, since all frames share its colour map."""

    frame_index: int
    image_url: str | None
    confidence_url: str | None
    depth_m: np.ndarray  # float16

    def encode_images(self, max_depth_m: float) -> dict[str, Any]:
        """Return the JSON value that `templates/scripts/timeline.js` reads."""
        return {
            "frameIndex": self.frame_index,
            "image": self.image_url,
            "depth": encode_image(colorize_depth(self.depth_m.astype(np.float32), max_depth_m)),
            "confidence": self.confidence_url,
        }


class ThumbnailSampler:
    """Keeps up to `max_count` evenly spaced thumbnails of a stream of unknown length."""

    def __init__(self, max_count: int) -> None:
        self.thumbnails: list[Thumbnail] = []
        self._max_count, self._stride, self._input_count = max_count, 1, 0

    def add_frame(self, frame_index: int, frame: DepthFrame) -> None:
        """Offer the next frame. Only a selected frame is resized and encoded."""
        if self._input_count % self._stride == 0:
            self.thumbnails.append(_create_thumbnail(frame_index, frame))
            if len(self.thumbnails) > self._max_count:
                self.thumbnails, self._stride = self.thumbnails[::2], 2 * self._stride
        self._input_count += 1


def choose_depth_range_m(thumbnails: list[Thumbnail]) -> float:
    """Return one maximum depth for the colour map of all `thumbnails`, rounded up to 0.5 m."""
    samples_m = (thumbnail.depth_m[::4, ::4].astype(np.float32) for thumbnail in thumbnails)
    far_m = [np.percentile(depth_m[depth_m > 0], 95) for depth_m in samples_m if depth_m.any()]
    return float(np.ceil(2 * np.percentile(far_m or [5], 80)) / 2)


def encode_image(rgb: np.ndarray) -> str:
    """Return (H, W, 3) `rgb` as a JPEG `data:` URL."""
    _, jpeg = cv2.imencode(".jpg", rgb[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 80])
    return to_jpeg_data_url(jpeg.tobytes())


def _create_thumbnail(frame_index: int, frame: DepthFrame) -> Thumbnail:
    scale = min(THUMBNAIL_SIDE_PX / max(frame.depth_m.shape), 1)
    size = [max(round(side * scale), 1) for side in frame.depth_m.shape[::-1]]
    depth_m = cv2.resize(frame.depth_m, size, interpolation=cv2.INTER_NEAREST)
    depth_m = np.nan_to_num(depth_m, posinf=0).clip(0, np.finfo(np.float16).max)
    image_url = confidence_url = None
    if frame.rgb is not None:
        image_url = encode_image(cv2.resize(frame.rgb, size, interpolation=cv2.INTER_AREA))
    if frame.confidence is not None:
        confidence = cv2.resize(frame.confidence, size, interpolation=cv2.INTER_AREA)
        confidence_url = encode_image(colorize_confidence(confidence) * (depth_m > 0)[..., None])
    return Thumbnail(frame_index, image_url, confidence_url, depth_m.astype(np.float16))
