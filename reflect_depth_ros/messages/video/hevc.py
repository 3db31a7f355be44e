"""Reads the keyframes and the display order of an H.265 stream (ITU-T H.265, 7.3).

FFmpeg itself rejects a frame whose reference is missing.
"""

from .bitstream import START_CODE, BitReader, PacketInfo, split_nal_units, subtract_counters

_PROFILE_BIT_COUNT, _LEVEL_BIT_COUNT = 88, 8


class HevcParser:
    """Classifies H.265 packets, and tracks their picture order count."""

    def __init__(self) -> None:
        self._order_bit_count = 0  # 0 before the first SPS
        self._color_plane_bit_count = self._output_flag_bit_count = self._extra_bit_count = 0
        self._order_count = 0

    def parse_packet(self, data: bytes) -> PacketInfo:
        """Return the properties of the stream's next packet. Raises `EOFError` if it is damaged."""
        info = PacketInfo()
        for unit in split_nal_units(data):
            unit_type = unit[0] >> 1
            if 32 <= unit_type <= 34:  # VPS, SPS, PPS
                info.parameter_sets += START_CODE + unit
            if unit_type == 33:
                self._parse_sps(BitReader(unit[2:]))
            elif unit_type == 34:
                self._parse_pps(BitReader(unit[2:]))
            elif unit_type < 32 and not info.has_picture:
                info.has_picture, info.is_idr = True, unit_type in (19, 20)
                info.is_entry_point = 16 <= unit_type <= 21  # BLA, IDR, CRA
                self._parse_slice_header(BitReader(unit[2:32]), info)
        return info

    def _parse_sps(self, reader: BitReader) -> None:
        sublayer_count = reader.read_bits(8) >> 1 & 7  # sps_max_sub_layers_minus1
        reader.read_bits(_PROFILE_BIT_COUNT + _LEVEL_BIT_COUNT)
        sublayer_flags = [reader.read_bits(2) for _ in range(8 if sublayer_count else 0)]
        for flags in sublayer_flags[:sublayer_count]:
            reader.read_bits(_PROFILE_BIT_COUNT * (flags >> 1) + _LEVEL_BIT_COUNT * (flags & 1))
        reader.read_golomb()  # sps_seq_parameter_set_id
        is_444 = reader.read_golomb() == 3
        self._color_plane_bit_count = 2 * reader.read_bits(is_444)
        reader.skip_golombs(2)  # the picture's size
        reader.skip_golombs(4 * reader.read_bits(1))  # the conformance window
        reader.skip_golombs(2)  # the bit depths
        self._order_bit_count = reader.read_golomb() + 4

    def _parse_pps(self, reader: BitReader) -> None:
        reader.skip_golombs(2)  # the IDs of the PPS and its SPS
        reader.read_bits(1)  # dependent_slice_segments_enabled_flag
        self._output_flag_bit_count = reader.read_bits(1)
        self._extra_bit_count = reader.read_bits(3)

    def _parse_slice_header(self, reader: BitReader, info: PacketInfo) -> None:
        info.follows_gap = not reader.read_bits(1)  # first_slice_segment_in_pic_flag
        if info.is_idr or info.follows_gap or not self._order_bit_count:
            self._order_count = 0
            return
        reader.read_bits(info.is_entry_point)  # no_output_of_prior_pics_flag
        reader.read_golomb()  # slice_pic_parameter_set_id
        reader.read_bits(self._extra_bit_count)
        reader.read_golomb()  # slice_type
        reader.read_bits(self._output_flag_bit_count + self._color_plane_bit_count)
        order_count = reader.read_bits(self._order_bit_count)
        info.display_step = subtract_counters(order_count, self._order_count, self._order_bit_count)
        self._order_count = order_count
