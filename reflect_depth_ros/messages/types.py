"""The ROS 2 message types that recordings hold, and their serialisation without ROS."""

from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from ..errors import InputError

if TYPE_CHECKING:
    from rosbags.typesys.store import Typestore

IMAGE = "sensor_msgs/msg/Image"
COMPRESSED_IMAGE = "sensor_msgs/msg/CompressedImage"
FFMPEG_PACKET = "ffmpeg_image_transport_msgs/msg/FFMPEGPacket"
COMPRESSED_VIDEO = "foxglove_msgs/msg/CompressedVideo"
THEORA_PACKET = "theora_image_transport/msg/Packet"
CAMERA_INFO = "sensor_msgs/msg/CameraInfo"
TF = "tf2_msgs/msg/TFMessage"
ODOMETRY = "nav_msgs/msg/Odometry"
POSE_STAMPED = "geometry_msgs/msg/PoseStamped"
POSE_WITH_COVARIANCE = "geometry_msgs/msg/PoseWithCovarianceStamped"
LASER_SCAN = "sensor_msgs/msg/LaserScan"
TIME_REFERENCE = "sensor_msgs/msg/TimeReference"
VIDEO_TYPES = FFMPEG_PACKET, COMPRESSED_VIDEO

_VIDEO_FIELDS = {  # rosbags defines only the types of ROS's core packages
    FFMPEG_PACKET: (
        "std_msgs/Header header, int32 width, int32 height, string encoding, uint64 pts, "
        "uint8 flags, bool is_bigendian, uint8[] data"
    ),
    COMPRESSED_VIDEO: (
        "builtin_interfaces/Time timestamp, string frame_id, uint8[] data, string format"
    ),
}


class RawMessage(NamedTuple):
    """A serialised message, as a bag stores it."""

    topic: str
    msgtype: str
    log_ns: int  # when it was recorded, which is not its header's stamp
    data: bytes  # ROS 2 CDR, also for a ROS 1 bag

    @classmethod
    def from_message(cls, topic: str, log_ns: int, message: Any) -> "RawMessage":
        """Serialise a message whose type is in `load_typestore()`."""
        msgtype = message.__msgtype__
        return cls(topic, msgtype, log_ns, bytes(load_typestore().serialize_cdr(message, msgtype)))

    def deserialize_message(self) -> Any:
        """Return the message as a rosbags object. Raises `InputError` if `data` is damaged."""
        try:
            if self.msgtype == COMPRESSED_VIDEO:
                return _deserialize_leading_fields(self.data, self.msgtype)
            return load_typestore().deserialize_cdr(self.data, self.msgtype)
        except Exception as error:  # the generated deserialisers raise many exception types
            raise InputError(f"A message on {self.topic} is damaged: {error!r}") from error


@cache
def load_typestore() -> "Typestore":
    """Return rosbags' message definitions, on first use only: a live node never needs them.

    The types in use are the same in every ROS 2 distribution.
    """
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore

    typestore = get_typestore(Stores.ROS2_HUMBLE)
    for msgtype, fields in _VIDEO_FIELDS.items():
        typestore.register(get_types_from_msg(fields.replace(", ", "\n"), msgtype))
    return typestore


def _deserialize_leading_fields(data: bytes, msgtype: str) -> Any:
    """Deserialise a type to which some releases of its package append fields."""
    definition = load_typestore().get_msgdef(msgtype)
    deserialize = definition.deserialize_cdr_le if data[1] else definition.deserialize_cdr_be
    return deserialize(memoryview(data)[4:], 0, definition.cls, load_typestore())[0]


def is_static_tf(topic: str) -> bool:
    """Return whether `topic` is named like a static TF topic."""
    return topic.endswith("tf_static")
