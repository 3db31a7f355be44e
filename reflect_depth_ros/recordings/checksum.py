"""A running checksum of frames, to detect input that changed between two runs."""

import json
import zlib
from dataclasses import astuple

import numpy as np

from ..geometry import Frame

_ROW_STRIDE = 8  # one row of each JPEG block, at an eighth of the cost of the whole image


def compute_frame_checksum(frame: Frame, previous_checksum: int = 0) -> int:
    """Return the CRC-32 of `frame`, continued from that of the frames before it."""
    header = json.dumps([frame.stamp_ns, frame.frame_id, astuple(frame.calibration)], default=float)
    images = frame.rgb, frame.depth_m, frame.confidence
    # Rounded, so that another CPU's last bits of an interpolated pose make no difference.
    poses = frame.T_odom_cam, frame.T_map_odom, frame.floor_z_m
    arrays = [
        *(image[::_ROW_STRIDE] for image in images if image is not None),
        *(np.round(pose, 6) + 0.0 for pose in poses if pose is not None),
    ]
    checksum = zlib.crc32(header.encode(), previous_checksum)
    for array in arrays:
        checksum = zlib.crc32(array.tobytes(), checksum)
    return checksum
