"""The `map.*` parameters."""

from typing import Literal

from pydantic import Field, model_validator

from .base import Settings

MAX_RANGE_VOXELS = 1280  # of fusion and ray casts; bounds the number of pages in one view


class MapConfig(Settings):
    """The TSDF map."""

    voxel_size_m: float = Field(0.04, ge=0.002, le=1, description="Edge length of one voxel.")
    truncation_voxels: float = Field(
        4,
        ge=2,
        le=32,
        description="Truncation distance: half the thickness of the band around a surface.",
    )
    max_depth_m: float = Field(
        5.0,
        gt=0.1,
        description="Pixels with a larger depth clear space but add no surface. At most "
        f"{MAX_RANGE_VOXELS} voxels.",
    )
    min_confidence: float = Field(
        0.25, ge=0, le=1, description="Pixels of lower confidence are ignored."
    )
    carve_confidence: float = Field(
        0.5, ge=0, le=1, description="Pixels of lower confidence never clear space."
    )
    min_weight: float = Field(
        0.4,
        ge=0.01,
        le=6,  # free floor needs 2.5 times as much, and weights saturate at 16
        description="Weight at which a voxel counts as observed, in fully confident views.",
    )
    memory_budget_bytes: int = Field(
        256 * 2**20,
        ge=2**20,
        le=2 * 2**30,
        description="Above this, the least recently used pages of the map move to disk.",
    )
    submap_length_m: float = Field(
        5.0, gt=0, description="Travel after which a localised robot starts a new submap."
    )
    settle_s: float = Field(
        15.0,
        ge=0,
        description="An object that was seen moving enters the map after it has been still for "
        "this long. 0 disables the detection of motion.",
    )
    max_speed_m_s: float = Field(
        5.0, gt=0, description="A faster change of pose counts as an odometry reset."
    )
    floor_z_m: float | None = Field(
        None, description="Height of the floor in `odom`. If unset, it is estimated from depth."
    )
    obstacle_min_height_m: float = Field(
        0.08, gt=0, description="Surfaces less far above or below the floor are not obstacles."
    )
    obstacle_max_height_m: float = Field(
        1.5, gt=0, le=20, description="Surfaces further above the floor are not obstacles."
    )
    max_slope_deg: float = Field(
        8.0, ge=0, le=25, description="Ramps up to this slope are free. Steps never are."
    )
    robot_radius_m: float = Field(
        0.1,
        ge=0,
        le=2,
        description="Cells this near to the driven path are free. At most the radius of the "
        "largest circle around the body frame that the robot covers. 0 disables it.",
    )
    grid_size_m: float = Field(
        100.0, gt=0, description="The occupancy grid covers at most this square around the robot."
    )
    device: Literal["auto", "cpu", "cuda"] = Field(
        "auto", description="Device that stores the voxels. `auto` selects CUDA if available."
    )

    @property
    def truncation_m(self) -> float:
        """The truncation distance in metres."""
        return self.voxel_size_m * self.truncation_voxels

    @property
    def height_band_m(self) -> tuple[float, float]:
        """The heights above the ground between which a surface is an obstacle."""
        return self.obstacle_min_height_m, self.obstacle_max_height_m

    @model_validator(mode="after")
    def _check_consistency(self) -> "MapConfig":
        if self.max_depth_m > MAX_RANGE_VOXELS * self.voxel_size_m:
            raise ValueError(
                f"max_depth_m={self.max_depth_m:g} exceeds {MAX_RANGE_VOXELS} voxels. Decrease it "
                f"to {MAX_RANGE_VOXELS * self.voxel_size_m:g}, or increase voxel_size_m."
            )
        if self.obstacle_max_height_m <= self.obstacle_min_height_m:
            raise ValueError(
                f"obstacle_max_height_m={self.obstacle_max_height_m:g} must be above "
                f"obstacle_min_height_m={self.obstacle_min_height_m:g}."
            )
        return self
