"""A one-second drive as ROS messages, with its true poses. `ms` is the time since `START_NS`."""

import numpy as np
from scipy.spatial.transform import Rotation

from reflect_depth_ros.geometry import Calibration, Camera
from reflect_depth_ros.geometry.trajectory import Pose
from reflect_depth_ros.geometry.transforms import T_BODY_OPTICAL, make_transform
from reflect_depth_ros.messages.builder import BAG_BUILDER
from reflect_depth_ros.messages.types import ODOMETRY, POSE_STAMPED, RawMessage, load_typestore

MS = 1_000_000
START_NS = 1_700_000_000_123_456_789
CAMERA = Camera(32, 24, 30.0, 31.0, 15.0, 12.0)
T_BASE_CAM = make_transform(np.eye(3), [0.2, 0.05, 0.3]) @ T_BODY_OPTICAL
IMAGE_TIMES_MS = range(5, 1000, 100)  # between the poses, which are published every 20 ms


def create_message(msgtype, *fields, **named_fields):
    return load_typestore().types[msgtype](*fields, **named_fields)


def compute_T_odom_base(ms):
    """Return the true pose. Interpolation is exact, since both velocities are constant."""
    rotation = Rotation.from_rotvec([0, 0, 0.3 + 0.5 * ms / 1000]).as_matrix()
    return make_transform(rotation, [1 + 0.4 * ms / 1000, 2 - 0.1 * ms / 1000, 0])


def build_header(ms, frame="cam"):
    return BAG_BUILDER.build_header(START_NS + ms * MS, frame)


as_pose = Pose.from_matrix


def build_tf(ms, parent="odom", child="base_link", T=None):
    return BAG_BUILDER.build_tf_message(
        build_header(ms, parent), child, as_pose(compute_T_odom_base(ms) if T is None else T)
    )


def build_mounting_tf(child="cam"):
    return build_tf(0, "base_link", child, T_BASE_CAM)


def build_pose_stamped(ms, frame="odom"):
    translation_m, quaternion = as_pose(compute_T_odom_base(ms))
    point = create_message("geometry_msgs/msg/Point", *translation_m)
    pose = create_message(
        "geometry_msgs/msg/Pose", point, create_message("geometry_msgs/msg/Quaternion", *quaternion)
    )
    return create_message(POSE_STAMPED, build_header(ms, frame), pose)


def build_odometry(ms):
    zero_vector = create_message("geometry_msgs/msg/Vector3", 0.0, 0.0, 0.0)
    twist = create_message("geometry_msgs/msg/Twist", zero_vector, zero_vector)
    return create_message(
        ODOMETRY,
        build_header(ms, "odom"),
        "base_link",
        create_message(
            "geometry_msgs/msg/PoseWithCovariance", build_pose_stamped(ms).pose, np.zeros(36)
        ),
        create_message("geometry_msgs/msg/TwistWithCovariance", twist, np.zeros(36)),
    )


def generate_pixels(ms):
    return np.random.default_rng(abs(ms)).integers(0, 256, (24, 32, 3), np.uint8)


def build_image(ms, frame="cam"):
    return BAG_BUILDER.build_image(build_header(ms, frame), generate_pixels(ms), "rgb8")


def build_float_image(ms, value, frame="cam"):
    return BAG_BUILDER.build_image(
        build_header(ms, frame), np.full((24, 32), value, np.float32), "32FC1"
    )


def build_camera_info(ms=0, frame="cam", calibration=None):
    return BAG_BUILDER.build_camera_info(
        build_header(ms, frame), calibration or Calibration.from_pinhole(CAMERA)
    )


def serialize_message(topic, ms, message):
    return RawMessage.from_message(topic, START_NS + ms * MS, message)


def build_camera_messages(namespace="/camera", frame="cam"):
    return [
        serialize_message("/tf_static", 0, build_mounting_tf(frame)),
        *(
            serialize_message(f"{namespace}/camera_info", ms, build_camera_info(ms, frame))
            for ms in IMAGE_TIMES_MS
        ),
        *(
            serialize_message(f"{namespace}/image_raw", ms, build_image(ms, frame))
            for ms in IMAGE_TIMES_MS
        ),
    ]


def build_pose_messages(topic="/tf", build=build_tf):
    return [serialize_message(topic, ms, build(ms)) for ms in range(0, 1001, 20)]


def merge_streams(*streams):
    return sorted(
        (message for stream in streams for message in stream), key=lambda message: message.log_ns
    )


def build_drive_messages():
    return merge_streams(build_camera_messages(), build_pose_messages())


def assert_frames_match_drive(frames, times_ms=IMAGE_TIMES_MS):
    """Assert that `frames` are the drive's at `times_ms`: stamps, poses, pixels and camera."""
    frames = list(frames)
    assert [frame.stamp_ns for frame in frames] == [START_NS + ms * MS for ms in times_ms]
    for frame, ms in zip(frames, times_ms, strict=True):
        np.testing.assert_allclose(
            frame.T_odom_cam, compute_T_odom_base(ms) @ T_BASE_CAM, atol=1e-9
        )
        np.testing.assert_array_equal(frame.rgb, generate_pixels(ms))
        assert frame.calibration.camera == CAMERA
