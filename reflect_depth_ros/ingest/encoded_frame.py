"""The synchronised messages of one frame, before their pixels are decoded."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import InputError
from ..faults import FaultCode
from ..geometry import Calibration, Frame, Scan
from ..image_io.bit_depth import BitDepthEstimator
from ..messages.headers import get_frame_id
from ..messages.image_decoding import (
    decode_color,
    decode_confidence,
    decode_depth,
    decode_too_close,
    describe_compression_loss,
)
from ..messages.mask_decoding import decode_mask
from ..messages.zstd_transport import unpack_zstd_image
from .calibration import fit_calibration_to_image, has_same_aspect_ratio
from .input_log import InputLog


@dataclass(frozen=True)
class EncodedFrame:
    """The fields of a `Frame`, with images still as messages.

    It is cheap to create and to drop, and may be decoded on another thread.
    """

    stamp_ns: int
    frame_id: str
    clock_jump_count: int
    calibrations: tuple[Calibration, ...]  # newest first; several while the resolution changes
    T_odom_cam: np.ndarray
    T_map_odom: np.ndarray | None
    T_body_cam: np.ndarray
    floor_z_m: float | None
    color: Any  # this and the next two are image messages, or None
    depth: Any
    confidence: Any
    measured_ns: int | None
    log: InputLog
    bit_depth: BitDepthEstimator  # of the colour stream; only `decode_frame` uses it
    scan: Scan | None = None
    dynamic_mask: Any = None  # an image message

    def decode_frame(self) -> Frame:
        """Decode the images. Raises `InputError` if the primary image or confidence is invalid."""
        rgb = depth_m = confidence = None
        depth = unpack_zstd_image(self.depth)  # here, so that it is decompressed only once
        if depth is None:
            rgb = self._decode_color()
            calibration = self._select_calibration(rgb)
        else:
            depth_m = decode_depth(depth)
            calibration = self._select_calibration(depth_m)
            rgb = self._decode_registered_color(calibration)
            confidence = self._decode_confidence(depth_m)
        return Frame(
            self.stamp_ns,
            self.frame_id,
            calibration,
            self.T_odom_cam,
            rgb,
            depth_m,
            confidence,
            self.T_map_odom,
            self.floor_z_m,
            self.T_body_cam,
            self.measured_ns,
            too_close=None if depth is None else decode_too_close(depth),
            clock_jump_count=self.clock_jump_count,
            scan=self.scan,
            dynamic_mask=self._decode_dynamic_mask(),
        )

    def _decode_dynamic_mask(self) -> np.ndarray | None:
        if self.dynamic_mask is None:
            return None
        try:
            return decode_mask(unpack_zstd_image(self.dynamic_mask))
        except InputError as error:
            problem = f"The dynamic mask is ignored. {error}"
            self.log.record_notice("dynamic mask", problem, FaultCode.INPUT_INVALID)
            return None

    def _decode_color(self) -> np.ndarray:
        rgb = decode_color(self.color, self.bit_depth)
        if loss := describe_compression_loss(self.color, rgb):
            self.log.record_notice("compression", loss)
        return rgb

    def _select_calibration(self, image: np.ndarray) -> Calibration:
        for calibration in self.calibrations:
            if (calibration.raw.height, calibration.raw.width) == image.shape[:2]:
                return calibration
        return fit_calibration_to_image(self.calibrations[0], image, self.log)

    def _decode_registered_color(self, calibration: Calibration) -> np.ndarray | None:
        """Return the colour of a depth frame. Invalid colour is logged, and the depth is kept."""
        if self.color is None:
            return None
        try:
            frame_ids = get_frame_id(self.color), get_frame_id(self.depth)
            if frame_ids[0] != frame_ids[1]:
                raise InputError(
                    f"Its frame_id is {frame_ids[0]!r} and that of depth is {frame_ids[1]!r}. "
                    "Align them."
                )
            rgb = self._decode_color()
            if not has_same_aspect_ratio(calibration.raw, rgb):
                raise InputError("Its aspect ratio differs from that of depth. Align them.")
        except InputError as error:
            self.log.record_notice(
                "colour", f"The colour image is ignored. {error}", FaultCode.INPUT_INVALID
            )
            return None
        return rgb

    def _decode_confidence(self, depth_m: np.ndarray) -> np.ndarray | None:
        if self.confidence is None:
            return None
        confidence = decode_confidence(self.confidence)
        if confidence.shape != depth_m.shape:
            raise InputError(
                f"Confidence has shape {confidence.shape} and depth {depth_m.shape}. "
                "Publish both at the same size."
            )
        return confidence
