"""Settings of the image, calibration and pose inputs."""

from typing import Literal

from pydantic import Field, field_validator, model_validator

from .base import Settings


class InputConfig(Settings):
    """Where images and poses come from."""

    odom_frame: str = Field(
        "odom",
        description="The continuous world frame that depth is fused in. Where TF has no `odom`, "
        "the default also finds `<robot>/odom`, `map` or `world` above the camera.",
    )
    map_frame: str = Field(
        "map",
        description="The frame that localisation corrects `odom` into. `<robot>/map` is found too.",
    )
    tf_topic: str = Field(
        "",
        description="The robot's TF topic, with its static transforms on `<tf_topic>_static`. "
        "Empty selects by the camera's namespace: `/robot1/tf` for `/robot1/camera/image_raw`.",
    )
    pose_topic: str = Field(
        "",
        description="An Odometry, PoseStamped or PoseWithCovarianceStamped topic to take poses "
        "from, in place of TF.",
    )
    pose_frame: str = Field(
        "",
        description="The frame whose pose that topic gives. Empty takes Odometry's child frame, "
        "else `base_link`, else the frame that the camera is fixed to.",
    )
    scan_topic: str = Field(
        "", description="A 2D lidar's LaserScan topic, which constrains depth and checks its scale."
    )
    dynamic_mask_topic: str = Field(
        "",
        description="Your detector's mask of people and moving objects, which are kept out of the "
        "map. Empty uses `dynamic_mask` in the camera's namespace, if it exists.",
    )
    camera_frame: str = Field(
        "", description="The camera's TF frame, where the images' `frame_id` is empty or wrong."
    )
    camera_axes: Literal["optical", "body"] = Field(
        "optical",
        description="Axes of the camera's frame: `optical` (z forward) or `body` (x forward).",
    )
    floor_frame: str = Field(
        "base_footprint",
        description="A TF frame on the floor under the robot, with or without the robot's prefix. "
        "Where it exists, the floor gives depth its metric scale even before the robot moves. "
        "Empty disables it.",
    )
    camera_height_m: float | None = Field(
        None,
        gt=0,
        description="The camera's fixed height above the floor, in place of `input.floor_frame`.",
    )
    camera_pitch_deg: float | None = Field(
        None,
        gt=-90,
        lt=90,
        description="Only for a robot with no poses: how far the camera looks down. With "
        "`input.camera_height_m` it gives depth and obstacles, and no map. Poses are then ignored.",
    )
    max_pose_gap_s: float = Field(
        0.5, gt=0, description="A moving pose is not interpolated between messages further apart."
    )
    clock_offset_s: float = Field(
        0.0,
        gt=-(2**31),
        lt=2**31,
        description="Added to an image's stamp to find its pose. Negative for a camera that stamps "
        "its images late.",
    )
    calibration: str = Field(
        "", description="A ROS calibration YAML file to use in place of CameraInfo."
    )
    lens: Literal["auto", "raw", "rectified"] = Field(
        "auto",
        description="Whether images still have their lens distortion. `auto` takes a topic with "
        "`rect` in its name as rectified.",
    )
    mask: str = Field(
        "",
        description="An image of the camera's view, black where the robot sees its own body "
        "and white elsewhere.",
    )

    @field_validator("odom_frame", "map_frame", "pose_frame", "camera_frame", "floor_frame")
    @classmethod
    def _strip_leading_slash(cls, frame: str) -> str:
        """`/odom` and `odom` are one frame, as in tf2."""
        return frame.lstrip("/")

    @model_validator(mode="after")
    def _require_height_with_pitch(self) -> "InputConfig":
        if not self.has_poses and (self.camera_height_m is None or self.pose_topic):
            raise ValueError(
                "input.camera_pitch_deg needs input.camera_height_m, and no input.pose_topic"
            )
        return self

    @property
    def has_poses(self) -> bool:
        """Whether the camera's motion is known. If not, only its height and pitch are."""
        return self.camera_pitch_deg is None

    def to_pose_stamp_ns(self, image_stamp_ns: int) -> int:
        """Return the stamp at which to look up an image's pose, by `clock_offset_s`."""
        return image_stamp_ns + round(self.clock_offset_s * 1e9)
