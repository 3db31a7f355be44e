"""Reads the keyframes, gaps and display order of an H.264 stream (ITU-T H.264, 7.3).

FFmpeg replaces a missing reference frame by an earlier one and reports nothing, so gaps are
detected here, from `frame_num`, which counts reference frames.
"""

from typing import NamedTuple

from .bitstream import (
    START_CODE,
    BitReader,
    PacketInfo,
    split_nal_units,
    subtract_counters,
    unescape_header,
)

_HIGH_PROFILES = {44, 83, 86, 100, 110, 118, 122, 128, 134, 135, 138, 139, 244}
_RECOVERY_POINT_SEI = 6


class _SequenceParameters(NamedTuple):
    color_plane_bit_count: int
    frame_num_bit_count: int
    order_bit_count: int  # 0 if slices do not state their picture order count
    max_reference_count: int
    has_fields: bool


class H264Parser:
    """Classifies H.264 packets, and tracks their frame counters."""

    def __init__(self) -> None:
        self._sps: _SequenceParameters | None = None
        self._reference_frame_num = self._order_count = 0

    def parse_packet(self, data: bytes) -> PacketInfo:
        """Return the properties of the stream's next packet. Raises `EOFError` if it is damaged."""
        info = PacketInfo()
        for unit in split_nal_units(data):
            unit_type = unit[0] & 0x1F
            if unit_type in (7, 8):  # SPS, PPS
                info.parameter_sets += START_CODE + unit
            if unit_type == 7:
                self._sps = _parse_sps(BitReader(unit[1:]))
            elif unit_type == 6:
                info.is_entry_point |= _has_recovery_point(unescape_header(unit[1:]))
            elif unit_type in (1, 5) and not info.has_picture:
                info.has_picture, info.is_idr = True, unit_type == 5
                info.is_entry_point |= info.is_idr
                if self._sps:
                    self._parse_slice_header(unit, self._sps, info)
        return info

    def _parse_slice_header(self, unit: bytes, sps: _SequenceParameters, info: PacketInfo) -> None:
        reader = BitReader(unit[1:32])
        _first_macroblock, slice_type, _pps_id = (reader.read_golomb() for _ in range(3))
        # With several references, frames after an I frame may still refer to those before it.
        info.is_entry_point |= slice_type % 5 == 2 and sps.max_reference_count <= 1
        reader.read_bits(sps.color_plane_bit_count)
        frame_num = reader.read_bits(sps.frame_num_bit_count)
        step = subtract_counters(frame_num, self._reference_frame_num, sps.frame_num_bit_count)
        is_reference = bool(unit[0] & 0x60)
        self._reference_frame_num = frame_num if is_reference else frame_num - 1
        if sps.order_bit_count:
            reader.read_bits(reader.read_bits(sps.has_fields))  # field_pic_flag, bottom_field_flag
            reader.skip_golombs(info.is_idr)  # idr_pic_id
            order_count = reader.read_bits(sps.order_bit_count)
            field_count = subtract_counters(order_count, self._order_count, sps.order_bit_count)
            info.display_step, self._order_count = (field_count + 1) // 2, order_count
        has_wrapped = abs(info.display_step) > 1 << sps.frame_num_bit_count
        is_consecutive = step == 1 or (step == 0 and sps.has_fields)
        info.follows_gap = not info.is_idr and (has_wrapped or not is_consecutive)


def _parse_sps(reader: BitReader) -> _SequenceParameters:
    profile = reader.read_bits(24) >> 16
    reader.read_golomb()  # seq_parameter_set_id
    color_plane_bit_count = order_bit_count = 0
    if profile in _HIGH_PROFILES:
        is_444 = reader.read_golomb() == 3
        color_plane_bit_count = 2 * reader.read_bits(is_444)
        reader.skip_golombs(2)  # the bit depths
        if reader.read_bits(2) & 1:  # seq_scaling_matrix_present_flag
            for index in range(12 if is_444 else 8):
                if reader.read_bits(1):
                    _skip_scaling_list(reader, 16 if index < 6 else 64)
    frame_num_bit_count = reader.read_golomb() + 4
    order_count_type = reader.read_golomb()
    if order_count_type == 0:
        order_bit_count = reader.read_golomb() + 4
    elif order_count_type == 1:
        reader.read_bits(1)  # delta_pic_order_always_zero_flag
        reader.skip_golombs(2)
        reader.skip_golombs(reader.read_golomb())  # offset_for_ref_frame
    max_reference_count = reader.read_golomb()
    reader.read_bits(1)  # gaps_in_frame_num_value_allowed_flag
    reader.skip_golombs(2)  # the picture's size
    has_fields = not reader.read_bits(1)
    return _SequenceParameters(
        color_plane_bit_count, frame_num_bit_count, order_bit_count, max_reference_count, has_fields
    )


def _skip_scaling_list(reader: BitReader, length: int) -> None:
    scale = 8
    for _ in range(length):
        code = reader.read_golomb()
        scale = (scale + ((code + 1) // 2 if code % 2 else -code // 2)) % 256
        if scale == 0:  # the rest of the list repeats the previous value
            return


def _has_recovery_point(payload: bytes) -> bool:
    """Return whether one of the messages in the `payload` of an SEI unit is a recovery point."""
    index = 0
    # A type or size of 255 continues in the next byte. Such long messages end the search.
    while index + 1 < len(payload) and 255 not in payload[index : index + 2]:
        if payload[index] == _RECOVERY_POINT_SEI:
            return True
        index += 2 + payload[index + 1]
    return False
