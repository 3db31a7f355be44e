"""Fault codes for programs, each paired with a message for the user."""

from enum import Enum, auto
from typing import Any


class FaultCode(str, Enum):
    """Stable identifiers, as written to `/diagnostics` and `summary.json`: the lower-case name."""

    @staticmethod
    def _generate_next_value_(name: str, *_: Any) -> str:  # `enum.StrEnum` needs Python 3.11
        return name.lower()

    def __str__(self) -> str:
        return str(self.value)

    # Input topics and recordings
    TOPIC_SILENT = auto()
    TRANSFORM_MISSING = auto()
    INPUT_INVALID = auto()
    INPUT_ASSUMED = auto()
    FRAMES_DROPPED = auto()
    CLOCK_PAUSED = auto()
    # Image content
    IMAGE_DARK = auto()
    IMAGE_BLANK = auto()
    IMAGE_FROZEN = auto()
    # Depth
    DEPTH_INVALID = auto()
    DEPTH_ZERO_CONFIDENCE = auto()
    DEPTH_FROZEN = auto()
    DEPTH_STALE = auto()
    SCALE_UNOBSERVED = auto()
    SCALE_AMBIGUOUS = auto()
    SCALE_CONFLICT = auto()
    # Poses and calibration
    POSE_MISMATCH = auto()
    POSE_UNCERTAIN = auto()
    CALIBRATION_ERROR = auto()
    LIDAR_MISMATCH = auto()
    # Networks
    NETWORK_OUTPUT_INVALID = auto()
    BACKEND_FALLBACK = auto()
    MODEL_CAMERA_MISMATCH = auto()
    MODEL_MOUNTING_MISMATCH = auto()
    # Map and completion
    MAP_NO_SURFACE = auto()
    MAP_SCENE_CHANGED = auto()
    FLOOR_UNCONFIRMED = auto()
    WORLD_NOT_UPRIGHT = auto()
    COMPLETION_NO_DEPTH = auto()
    COMPLETION_NO_CLASSES = auto()
    # Process
    STARTING = auto()
    NODE_INACTIVE = auto()
    PAUSED = auto()
    INTERRUPTED = auto()
    OVERLOADED = auto()
    AUTOSAVE_FAILED = auto()
    RESTORE_FAILED = auto()
    PIPELINE_ERROR = auto()


class Fault(str):
    """A message that names the cause and the remedy. Branch on `code`, never on the text."""

    code: FaultCode

    def __new__(cls, code: FaultCode, message: str) -> "Fault":
        fault = super().__new__(cls, message)
        fault.code = code
        return fault

    def __getnewargs__(self) -> tuple[FaultCode, str]:  # type: ignore[override]
        return self.code, str(self)

    def __repr__(self) -> str:
        return f"Fault({self.code}, {str(self)!r})"


def get_fault_code(fault: Fault | None) -> FaultCode | None:
    """Return the code of an optional fault."""
    return None if fault is None else fault.code
