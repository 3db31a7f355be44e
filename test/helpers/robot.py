"""A simulated stationary robot between two walls, which publishes depth images and poses."""

import time

import numpy as np
from geometry_msgs.msg import TransformStamped
from nav_msgs.msg import Odometry
from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import CameraInfo, Image
from tf2_msgs.msg import TFMessage

from reflect_depth_ros.geometry import Calibration, Camera
from reflect_depth_ros.geometry.transforms import T_BODY_OPTICAL, make_transform, to_quaternion
from reflect_depth_ros.nodes.runtime.message_builder import LIVE, to_typed_array

CAMERA = Camera.from_fov(160, 120, 70)
T_ODOM_BASE = make_transform(np.eye(3), [0.3, -0.2, 0])
FRONT_WALL_X_M, REAR_WALL_X_M = 2.31, -1.53  # in odom, whose floor is at z = 0


def build_transform(stamp_ns, parent, child, T):
    """Return the 4x4 matrix `T` as a TransformStamped."""
    link = TransformStamped(header=LIVE.build_header(stamp_ns, parent), child_frame_id=child)
    p, q = link.transform.translation, link.transform.rotation
    (p.x, p.y, p.z), (q.x, q.y, q.z, q.w) = (part.tolist() for part in to_quaternion(T))
    return link


def read_cloud_points(cloud):
    """Return the (N, 3) coordinates of a PointCloud2."""
    return np.frombuffer(cloud.data, "<f4").reshape(-1, cloud.point_step // 4)[:, :3]


class DepthCamera:
    """Publishes the exact depth of the floor and one wall. Tests set its attributes."""

    def __init__(
        self, node, prefix, frame, faces_rear=False, encoding="16UC1", qos=5, camera=CAMERA
    ):
        self.frame, self.encoding, self._camera = frame, encoding, camera
        self.on_publish = lambda header: None
        self.stamps_ns = []  # of the published images
        self.is_enabled, self.is_covered, self.delay_ns = True, False, 0
        rotation = np.diag([-1.0, -1, 1]) if faces_rear else np.eye(3)
        self.T_base_cam = make_transform(rotation, [0, 0, 0.5]) @ T_BODY_OPTICAL
        self.T_odom_cam = T_ODOM_BASE @ self.T_base_cam
        rays, (x_m, _, z_m) = camera.rays() @ self.T_odom_cam[:3, :3].T, self.T_odom_cam[:3, 3]
        wall_m = ((REAR_WALL_X_M if faces_rear else FRONT_WALL_X_M) - x_m) / rays[..., 0]
        self.depth_m = np.minimum(wall_m, z_m / np.maximum(-rays[..., 2], 1e-9))
        self._image = node.create_publisher(Image, f"{prefix}depth/image", qos)
        self._info = node.create_publisher(CameraInfo, f"{prefix}depth/camera_info", qos)

    def publish_frame(self, stamp_ns):
        header = LIVE.build_header(stamp_ns - self.delay_ns, self.frame)
        image = LIVE.build_image(header, self.depth_m * (not self.is_covered))
        if self.encoding == "16UC1":
            millimetres = np.round(self.depth_m * 1000 * (not self.is_covered)).astype("<u2")
            image.data, image.step = to_typed_array(millimetres), 2 * self._camera.width
        image.encoding = self.encoding
        self.on_publish(header)
        self.stamps_ns.append(stamp_ns - self.delay_ns)
        self._info.publish(LIVE.build_camera_info(header, Calibration.from_pinhole(self._camera)))
        self._image.publish(image)


class Robot:
    """Publishes at 15 Hz while the harness spins. Tests inject faults through its attributes."""

    def __init__(self, ros, tf_topic="/tf"):
        self.cameras, self.T_map_odom, self.has_odometry, self.clock_offset_ns = [], None, True, 0
        self.has_changing_localization = False  # if true, map -> odom and the mesh keep changing
        self._node = ros.node
        self._tf = ros.node.create_publisher(TFMessage, tf_topic, 100)
        self._odometry = ros.node.create_publisher(Odometry, "odom", 10)
        latched_qos = QoSProfile(depth=10, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self._tf_static = ros.node.create_publisher(TFMessage, f"{tf_topic}_static", latched_qos)
        ros.node.create_timer(1 / 15, self._publish_messages)

    def add_camera(self, prefix="", frame="front_optical", is_mounted=True, **options):
        self.cameras.append(DepthCamera(self._node, prefix, frame, **options))
        if is_mounted:
            self.publish_mounting(self.cameras[-1])
        return self.cameras[-1]

    def remove_camera(self, camera):
        self.cameras.remove(camera)
        for publisher in (camera._image, camera._info):
            self._node.destroy_publisher(publisher)

    def publish_mounting(self, camera, T_cam_frame=np.eye(4)):  # noqa: B008
        link = build_transform(0, "base_link", camera.frame, camera.T_base_cam @ T_cam_frame)
        self._tf_static.publish(TFMessage(transforms=[link]))

    def _publish_messages(self):
        now_ns = time.time_ns() + self.clock_offset_ns
        for camera in self.cameras:
            if camera.is_enabled:
                # The image precedes its pose, and its stamp lies between two poses.
                camera.publish_frame(now_ns - 10_000_000)
        odometry = Odometry(header=LIVE.build_header(now_ns, "odom"), child_frame_id="base_link")
        odometry.pose.pose.position.x, odometry.pose.pose.position.y = T_ODOM_BASE[:2, 3].tolist()
        self._odometry.publish(odometry)
        if self.has_changing_localization:
            self.T_map_odom = make_transform(np.eye(3), [0.1 * (now_ns // 10**8 % 5), 0, 0])
        links = [build_transform(now_ns, "odom", "base_link", T_ODOM_BASE)] * self.has_odometry
        if self.T_map_odom is not None:  # stamped in the future, as by AMCL
            links.append(build_transform(now_ns + 1_500_000_000, "map", "odom", self.T_map_odom))
        if links:
            self._tf.publish(TFMessage(transforms=links))
