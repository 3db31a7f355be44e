"""Pairing of colour and depth timestamps."""

from bisect import bisect_left

PAIRING_TOLERANCE_NS = 20_000_000  # colour and depth: over half of a 30 Hz frame period


def find_paired_stamp(stamps_ns: list[int], stamp_ns: int) -> int | None:
    """Return the nearest of the sorted `stamps_ns`, if it is within `PAIRING_TOLERANCE_NS`."""
    index = bisect_left(stamps_ns, stamp_ns)
    neighbors_ns = stamps_ns[max(index - 1, 0) : index + 1]
    candidates_ns = [ns for ns in neighbors_ns if abs(ns - stamp_ns) <= PAIRING_TOLERANCE_NS]
    return min(candidates_ns, key=lambda ns: abs(ns - stamp_ns), default=None)
