"""Converts 16-bit images to 8 bits, when the sensor may fill only 10, 12 or 14 of them."""

import cv2
import numpy as np

_SENSOR_BITS = 10, 12, 14, 16
_MAX_CLIPPED_RATIO = 0.001  # of the samples: hot pixels do not raise the bit depth
_SAMPLE_STRIDE_PX = 3  # odd, so that every colour of a Bayer pattern is sampled


class BitDepthEstimator:
    """Infers the bit depth of one camera, which ROS encodings do not state.

    The estimate never decreases: a dark scene must stay dark, and brightness must not flicker.
    """

    def __init__(self) -> None:
        self.bit_count = _SENSOR_BITS[0]

    def convert_to_uint8(self, pixels: np.ndarray) -> np.ndarray:
        """Update the estimate with the uint16 `pixels`, and return them scaled to uint8."""
        samples = pixels[::_SAMPLE_STRIDE_PX, ::_SAMPLE_STRIDE_PX]
        for bit_count in _SENSOR_BITS[_SENSOR_BITS.index(self.bit_count) :]:
            self.bit_count = bit_count
            if bit_count == 16 or np.mean(samples >= 2**bit_count) <= _MAX_CLIPPED_RATIO:
                break
        return cv2.convertScaleAbs(pixels, alpha=255 / (2**self.bit_count - 1))
