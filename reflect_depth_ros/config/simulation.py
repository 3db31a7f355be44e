"""Settings for a simulated recording: the scene, the trajectory and the sensor errors."""

from typing import Literal

from pydantic import Field

from .base import Settings

Feature = Literal["mirror", "glass_door", "stairs_up", "stairs_down", "ramp", "low_obstacles"]
Furniture = Literal["light", "catalog"]

TEST_SEEDS = range(20)  # frozen: a test fails if one of these rooms changes
FIRST_TRAINING_SEED = 1000  # the seeds in between are for tuning


class SimulationConfig(Settings):
    """The scene, the trajectory and the sensor errors of a simulated recording."""

    seed: int = Field(0, ge=0, description="Selects the room. 0 to 19 are the frozen test rooms.")
    furniture: Furniture = Field(
        "light", description="`light` needs no download; `catalog` adds Sweet Home 3D's models."
    )
    features: tuple[Feature, ...] | None = Field(
        None, description="Hazards to add to the room. Unset: selected by the seed."
    )
    glossy_floor: bool = Field(True, description="Make the floor reflective.")
    beds: int = Field(0, ge=0, le=4, description="Additional beds, if they fit.")
    person: bool = Field(False, description="A person walks round the room towards the camera.")
    path: Literal["wheeled", "handheld", "standing"] = Field(
        "wheeled", description="Type of camera motion."
    )
    camera_height_m: float = Field(0.3, ge=0.1, le=1.8, description="Height above the floor.")
    fov_deg: float = Field(75.0, ge=50, le=120, description="Horizontal field of view.")
    speed_m_s: float = Field(0.4, gt=0, le=3, description="Speed along the route.")
    duration_s: float = Field(20.0, gt=0, le=3600, description="Length of the recording.")
    rate_hz: float = Field(15.0, gt=0, le=120, description="Frame rate.")
    width: int = Field(640, ge=32, le=4096, description="Image width in pixels.")
    height: int = Field(480, ge=32, le=4096, description="Image height in pixels.")
    noise: float = Field(
        0.01, ge=0, le=0.2, description="Standard deviation of pixel noise; full scale is 1."
    )
    shutter_s: float = Field(0.01, ge=0, le=0.1, description="Exposure time, which blurs motion.")
    exposure_drift: float = Field(
        0.1, ge=0, le=1, description="Amplitude of the log exposure's oscillation."
    )
    odometry_error: float = Field(
        0.0, ge=0, le=0.2, description="Drift of the reported poses, as a fraction of the motion."
    )
    clock_offset_s: float = Field(
        0.0, ge=-1, le=1, description="Capture time of each image minus its stamp."
    )
