"""What the H.264 and H.265 parsers share: Annex B framing, bit reading, and their result."""

from dataclasses import dataclass

START_CODE = b"\0\0\1"
_MAX_HEADER_BYTES = 1024  # covers an SPS with scaling lists


@dataclass
class PacketInfo:
    """What a packet means for the state of a decoder."""

    parameter_sets: bytes = b""  # with their start codes
    has_picture: bool = False
    is_idr: bool = False  # the frame counters restart
    is_entry_point: bool = False  # decoding can start here
    follows_gap: bool = False  # a reference frame before this packet is missing
    display_step: int = 1  # frames from the previous packet's picture to this one, in display order


class BitReader:
    """Reads the start of a NAL unit's payload. Raises `EOFError` at its end."""

    def __init__(self, payload: bytes) -> None:
        payload = unescape_header(payload)
        self._bits, self._remaining_count = int.from_bytes(payload, "big"), 8 * len(payload)

    def read_bits(self, count: int) -> int:
        """Read an unsigned integer of `count` bits."""
        if count > self._remaining_count:
            raise EOFError("A NAL unit ends within its header.")
        self._remaining_count -= count
        value, self._bits = divmod(self._bits, 1 << self._remaining_count)
        return value

    def read_golomb(self) -> int:
        """Read an unsigned exponential-Golomb code."""
        zero_count = self._remaining_count - self._bits.bit_length()
        return self.read_bits(2 * zero_count + 1) - 1

    def skip_golombs(self, count: int) -> None:
        """Skip `count` exponential-Golomb codes, signed or not."""
        for _ in range(count):
            self.read_golomb()


def split_nal_units(data: bytes) -> list[bytes]:
    """Return the NAL units of `data`, without their start codes."""
    return [unit for unit in data.split(START_CODE)[1:] if unit]


def unescape_header(payload: bytes) -> bytes:
    """Return the start of `payload` without its emulation prevention bytes."""
    return payload[:_MAX_HEADER_BYTES].replace(b"\0\0\3", b"\0\0")


def subtract_counters(later: int, earlier: int, bit_count: int) -> int:
    """Return the signed difference of two counters that wrap round at `bit_count` bits."""
    half_period = 1 << bit_count - 1
    return (later - earlier + half_period) % (2 * half_period) - half_period


def detect_codec(data: bytes) -> str | None:
    """Return `h264` or `hevc` if `data` has a sequence parameter set of that codec."""
    for unit in split_nal_units(data):
        if unit[:2] == b"\x42\x01":
            return "hevc"
        if unit[0] & 0x9F == 7:
            return "h264"
    return None
