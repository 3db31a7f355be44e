"""The policy for timestamps that decrease, as they do when a bag loops or a clock is set back.

1. `is_clock_jump` distinguishes a jump from a late message, for images and poses alike.
2. The frame synchroniser numbers the resulting timelines in `Frame.clock_jump_count`.
3. `Pipeline` discards every camera's history when that count changes. A caller that builds its
   own frames may leave it at 0: a camera whose `stamp_ns` decreases then loses its own history.
4. Files that are named by `stamp_ns` go into one subdirectory per timeline.
"""

from collections.abc import Hashable

CLOCK_JUMP_NS = 1_000_000_000  # a message that is older by at most this much is only late


def is_clock_jump(previous_ns: int, stamp_ns: int) -> bool:
    """Return whether `stamp_ns` is too far before `previous_ns` to belong to a late message."""
    return stamp_ns < previous_ns - CLOCK_JUMP_NS


def format_timeline_directory(clock_jump_count: int) -> str:
    """Return the name of a timeline's subdirectory. The first timeline has none: ""."""
    return f"after_clock_jump_{clock_jump_count}" if clock_jump_count else ""


class ClockJumpCounter:
    """Counts the clock jumps in the frames of cameras that share a clock.

    Only frames that are delivered count. An image with a wrong stamp in the future never gets a
    pose, so the return from that stamp does not start a timeline.
    """

    def __init__(self) -> None:
        self._jump_count = 0
        self._latest_stamps_ns: dict[Hashable, int] = {}

    def count_jumps(self, camera: Hashable, stamp_ns: int) -> int:
        """Record a frame of `camera`, and return its `clock_jump_count`."""
        if stamp_ns <= self._latest_stamps_ns.get(camera, -1):
            self.start_timeline()
        self._latest_stamps_ns[camera] = stamp_ns
        return self._jump_count

    def start_timeline(self) -> None:
        """Count one jump for all cameras, whose next stamps may then have any value."""
        self._jump_count += 1
        self._latest_stamps_ns.clear()
