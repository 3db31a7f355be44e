"""Builds standard ROS messages from arrays, for bags and for live topics."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..geometry import Calibration
from ..geometry.trajectory import SECOND_NS, Pose
from .types import CAMERA_INFO, COMPRESSED_IMAGE, IMAGE, TF, RawMessage, load_typestore

_FIELD_TYPES = ("|i1", "|u1", "<i2", "<u2", "<i4", "<u4", "<f4", "<f8")  # PointField's 1 to 8


@dataclass(frozen=True)
class MessageBuilder:
    """Builds messages of the classes that `create_message(msgtype, **fields)` instantiates.

    Those are rclpy's for live topics, and rosbags' in `BAG_BUILDER`.
    """

    create_message: Callable[..., Any]
    serialize_message: Callable[[Any], bytes]

    def build_stamp(self, stamp_ns: int) -> Any:
        """Return a builtin_interfaces/Time."""
        sec, nanosec = divmod(int(stamp_ns), SECOND_NS)
        return self.create_message("builtin_interfaces/msg/Time", sec=sec, nanosec=nanosec)

    def build_header(self, stamp_ns: int, frame_id: str) -> Any:
        """Return a std_msgs/Header."""
        return self.create_message(
            "std_msgs/msg/Header", stamp=self.build_stamp(stamp_ns), frame_id=frame_id
        )

    def build_image(self, header: Any, pixels: np.ndarray, encoding: str = "") -> Any:
        """Return an Image. Without `encoding`, (H, W, 3) becomes rgb8 and (H, W) 32FC1."""
        if not encoding:
            encoding, dtype = ("rgb8", "u1") if pixels.ndim == 3 else ("32FC1", "<f4")
            pixels = pixels.astype(dtype, copy=False)
        return self.create_message(
            IMAGE,
            header=header,
            height=pixels.shape[0],
            width=pixels.shape[1],
            encoding=encoding,
            step=pixels[0].nbytes,
            data=np.ascontiguousarray(pixels).reshape(-1).view(np.uint8),
        )

    def build_compressed_image(self, header: Any, data: bytes, format_: str) -> Any:
        """Return a CompressedImage of the already encoded `data`."""
        payload = np.frombuffer(data, np.uint8)
        return self.create_message(COMPRESSED_IMAGE, header=header, format=format_, data=payload)

    def build_camera_info(self, header: Any, calibration: Calibration) -> Any:
        """Return the CameraInfo of `calibration`, with R as the identity."""
        zeros = (0.0,) * (4 if calibration.model == "equidistant" else 5)
        return self.create_message(
            CAMERA_INFO,
            header=header,
            height=int(calibration.raw.height),
            width=int(calibration.raw.width),
            distortion_model=calibration.model,
            d=np.array(calibration.distortion or zeros, np.float64),
            k=calibration.raw.K.ravel(),
            r=np.eye(3).ravel(),
            p=(calibration.camera.K @ np.eye(3, 4)).ravel(),
        )

    def build_point_cloud(
        self,
        header: Any,
        points_m: np.ndarray,
        rgb: np.ndarray | None = None,
        **extra_fields: np.ndarray,
    ) -> Any:
        """Return an organised PointCloud2 of (H, W, 3) `points_m`, NaN where unknown.

        `rgb` is packed into one float32 field, as in PCL. Each of `extra_fields` is an (H, W) array
        that keeps its dtype.
        """
        names = ["x", "y", "z"] + ["rgb"] * (rgb is not None)
        types = dict.fromkeys(names, "<f4") | {
            name: extra_fields[name].dtype.str for name in extra_fields
        }
        layout = np.dtype(list(types.items()), align=True)
        height, width = points_m.shape[:2]
        points = np.zeros((height, width), layout)
        data = points.view(np.uint8).reshape(height, width, layout.itemsize)
        axes = dict(zip("xyz", np.moveaxis(points_m, -1, 0), strict=True))
        for name, values in (axes | extra_fields).items():
            points[name] = values
        if rgb is not None:
            data[..., 12:15] = rgb[..., ::-1]
        fields = [
            self.create_message(
                "sensor_msgs/msg/PointField",
                name=name,
                offset=offset,
                datatype=1 + _FIELD_TYPES.index(dtype.str),
                count=1,
            )
            for name, (dtype, offset, *_) in (layout.fields or {}).items()
        ]
        return self.create_message(
            "sensor_msgs/msg/PointCloud2",
            header=header,
            height=height,
            width=width,
            fields=fields,
            point_step=layout.itemsize,
            row_step=layout.itemsize * width,
            data=data.ravel(),
            is_dense=not np.isnan(points_m[..., 2]).any(),
        )

    def build_pose(self, pose: Pose) -> Any:
        """Return a geometry_msgs/Pose."""
        position = self.build_geometry("Point", pose.translation_m)
        orientation = self.build_geometry("Quaternion", pose.quaternion_xyzw)
        return self.create_message(
            "geometry_msgs/msg/Pose", position=position, orientation=orientation
        )

    def build_tf_message(self, header: Any, child_frame: str, pose: Pose) -> Any:
        """Return a TFMessage with one transform: `child_frame` in `header.frame_id`."""
        transform = self.create_message(
            "geometry_msgs/msg/Transform",
            translation=self.build_geometry("Vector3", pose.translation_m),
            rotation=self.build_geometry("Quaternion", pose.quaternion_xyzw),
        )
        link = self.create_message(
            "geometry_msgs/msg/TransformStamped",
            header=header,
            child_frame_id=child_frame,
            transform=transform,
        )
        return self.create_message(TF, transforms=[link])

    def build_geometry(self, name: str, values: tuple[float, ...]) -> Any:
        """Return the geometry_msgs type `name`: Point, Vector3 or Quaternion."""
        fields = dict(zip("xyzw", map(float, values), strict=False))
        return self.create_message(f"geometry_msgs/msg/{name}", **fields)


def _create_bag_message(msgtype: str, **fields: Any) -> Any:
    """Create a rosbags message. Its classes have no defaults, so omitted fields become zero."""
    for name, (kind, detail) in load_typestore().fielddefs[msgtype][1]:
        if name not in fields:
            fields[name] = _create_default_value(kind.name, detail)
    return load_typestore().types[msgtype](**fields)


def _create_default_value(kind: str, detail: Any) -> Any:
    if kind == "NAME":
        return _create_bag_message(detail)
    if kind == "BASE":
        return "" if detail[0] == "string" else 0
    (item_kind, item), _ = detail  # a sequence
    return np.zeros(0, item[0]) if item_kind.name == "BASE" else []


BAG_BUILDER = MessageBuilder(
    _create_bag_message, lambda message: RawMessage.from_message("", 0, message).data
)
