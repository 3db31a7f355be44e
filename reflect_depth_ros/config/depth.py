"""Parameters of monocular depth estimation."""

from pydantic import Field

from .base import Settings


class DepthConfig(Settings):
    """How predicted depth is anchored to metres."""

    width_px: int = Field(320, ge=160, le=640, description="Width of the depth image.")
    network_hz: float = Field(
        10.0,
        gt=0,
        description="Rate of the depth network. It also runs after each sudden change in the "
        "image. Other frames get the latest depth, propagated with the pose.",
    )
    triangulation_hz: float = Field(5.0, gt=0, description="Maximum rate of triangulation.")
    use_floor: bool = Field(
        True, description="Constrain depth to the floor, if its height is known."
    )
    estimate_clock_offset: bool = Field(
        True, description="Estimate and correct a constant offset between image and pose stamps."
    )
    detect_people: bool = Field(
        True, description="Keep people out of the map, if the model has a `person` output."
    )
