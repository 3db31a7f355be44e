"""Settings for semantic scene completion."""

from pydantic import Field

from .base import Settings


class CompletionConfig(Settings):
    """Semantic scene completion."""

    enabled: bool = Field(
        True, description="Whether the launch file and `reflect-depth map` complete the scene."
    )
    model: str = Field(
        "rooms",
        description="`rooms`, or a bundle directory from `reflect-depth train completion`.",
    )
    segmenter: str = Field(
        "starter",
        description="The depth bundle that predicts the 2D classes for completion. With "
        "`starter`, the depth network's own class output is used if it has the same classes. "
        "Empty: completion uses geometry only.",
    )
    rate_hz: float | None = Field(
        None, gt=0, description="Maximum prediction rate. Unset: 3 in a node, else 1."
    )
    time_share: float = Field(
        0.06,
        gt=0,
        le=1,
        description="Maximum fraction of wall time, in a process that also runs depth or fusion.",
    )
    range_m: float = Field(
        10.0, gt=0, le=100, description="Radius of `semantic_voxels` around the camera."
    )
    memory_budget_bytes: int = Field(
        48 * 2**20,
        ge=2**23,
        description="Memory limit of the semantic layer. Least recently used tiles move to disk.",
    )
