"""Counts of dropped images and of notices about the input, by kind."""

from dataclasses import dataclass, field

from ..faults import Fault, FaultCode


@dataclass
class FaultCounter:
    """The number of occurrences of one kind of fault, and the latest message."""

    count: int
    message: Fault


@dataclass
class InputLog:
    """The faults of an input, by kind. The set of kinds is fixed, so its size is bounded."""

    dropped: dict[str, FaultCounter] = field(default_factory=dict)  # images that gave no frame
    notices: dict[str, FaultCounter] = field(default_factory=dict)  # assumptions and minor faults

    def record_drop(
        self, kind: str, message: object, code: FaultCode = FaultCode.INPUT_INVALID
    ) -> None:
        """Count an image that gave no frame."""
        _increment_counter(self.dropped, kind, Fault(code, str(message)))

    def record_notice(
        self, kind: str, message: object, code: FaultCode = FaultCode.INPUT_ASSUMED
    ) -> None:
        """Count an assumption, or a fault that did not drop an image."""
        _increment_counter(self.notices, kind, Fault(code, str(message)))

    def lines(self) -> list[Fault]:
        """Return the latest message of each kind: dropped images with their count, then notices."""
        # Copied, because the thread that decodes frames may add a kind meanwhile.
        dropped, notices = self.dropped.copy(), self.notices.copy()
        drop_lines = [
            Fault(counter.message.code, f"Skipped {counter.count} ({kind}): {counter.message}")
            for kind, counter in dropped.items()
        ]
        return drop_lines + [counter.message for counter in notices.values()]


def _increment_counter(counters: dict[str, FaultCounter], kind: str, fault: Fault) -> None:
    counters[kind] = FaultCounter(counters[kind].count + 1 if kind in counters else 1, fault)
