"""Faults counted by code, since messages of one code differ in the values that they name."""

from pydantic import BaseModel, NonNegativeInt

from ..faults import Fault, FaultCode


class FaultCounts(BaseModel):
    """For each code, the number of frames and the latest message."""

    counts: dict[FaultCode, NonNegativeInt] = {}
    messages: dict[FaultCode, str] = {}

    def add_fault(self, fault: Fault) -> None:
        """Count one frame with `fault`, and store its message."""
        self.counts[fault.code] = self.counts.get(fault.code, 0) + 1
        self.messages[fault.code] = str(fault)

    def get_latest_fault(self, code: FaultCode | None) -> Fault | None:
        """Return the latest fault with `code`, or None if `code` is None."""
        return None if code is None else Fault(code, self.messages.get(code, code.value))

    def get_most_common(self) -> list[tuple[Fault, int]]:
        """Return each code's latest fault and its count, in descending order of count."""
        counts = sorted(self.counts.items(), key=lambda item: -item[1])
        return [(Fault(code, self.messages.get(code, code.value)), count) for code, count in counts]
