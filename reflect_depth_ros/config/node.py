"""Parameters of the live nodes."""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from .base import Settings

Namespace = Annotated[str, Field(pattern=r"^(/?[A-Za-z_]\w*(/[A-Za-z_]\w*)*)?$")]


class NodeConfig(Settings):
    """Parameters that only the live nodes use."""

    cameras: tuple[Namespace, ...] = Field(
        ("",),
        min_length=1,
        description="A namespace for each camera's topics: `front` reads `front/image` and "
        "writes `front/depth/image` and `front/obstacles`.",
    )
    depth_cameras: tuple[Namespace, ...] = Field(
        (),
        description="Namespaces of further cameras that measure their own depth: `rear` reads "
        "`rear/depth/image` and writes `rear/obstacles`.",
    )
    autostart: bool = Field(
        True,
        description="Configure and activate the nodes once they are ready. `false` leaves the "
        "transitions to a lifecycle manager.",
    )
    localization_only: bool = Field(
        False,
        description="Publish obstacles and the map, but never add to the map. Set at start-up, it "
        "loads `<node.map_name>.tsdf`.",
    )
    reliability: Literal["auto", "best_effort"] = Field(
        "auto", description="How images are subscribed to. `auto` matches their publisher."
    )
    pose_wait_s: float = Field(
        0.2, ge=0, le=5, description="Timeout for an image's pose to arrive."
    )
    stale_s: float = Field(
        0.5,
        gt=0,
        description="Depth older than this gives no `obstacles`, and a camera with no newer frame "
        "is reported as an error. The default equals the timeouts in `config/nav2.yaml`.",
    )
    mesh_period_s: float = Field(
        0.5, ge=0.05, le=1e6, description="Time between updates of the mesh."
    )
    mesh_mbit_s: float = Field(
        7.0, ge=0.1, description="Bandwidth of `mesh`. Changes that exceed it are queued."
    )
    grid_period_s: float = Field(
        1.0,
        ge=0.05,
        le=1e6,
        description="Time between updates of `occupancy_grid` and `distance_slice`.",
    )
    slice_size_m: float = Field(
        10.0, gt=0, le=100, description="Side of the square of `distance_slice` around the camera."
    )
    clear_radius_m: float = Field(
        2.0, ge=0.01, le=1000, description="Radius that the service `clear_around_robot` clears."
    )
    base_frame: str = Field(
        "base_link",
        pattern=r"^[^/\s]\S*$",
        description="The robot's TF frame, for the fault marker on `obstacles/monitor`.",
    )
    output_dir: str = Field(
        "~/.ros/reflect_depth",
        description="The only directory that the services and autosave read and write.",
    )
    map_name: str = Field(
        "map",
        pattern=r"^\w[\w.-]{0,99}$",
        description="Name of the services' files, without directory or suffix.",
    )
    autosave_s: float | None = Field(
        None,
        ge=0,
        le=86400,
        description="Save the map this often and at exit, and load it at the start. 0 is off. "
        "Unset, each run's map is saved every minute and at exit, and none is loaded.",
    )
    restore_autosave: bool | None = Field(
        None,
        description="`true` loads the newest autosave at the start, and `false` loads none. "
        "Unset, `node.autosave_s` decides.",
    )

    @model_validator(mode="after")
    def _check_distinct_namespaces(self) -> "NodeConfig":
        names = self.cameras + self.depth_cameras
        if len(set(names)) < len(names):
            raise ValueError(
                f"each camera needs a distinct namespace, but the namespaces are {names}"
            )
        return self
