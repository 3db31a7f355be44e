"""The lidar and the detector's mask, over DDS."""

import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus as Status
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import Image, LaserScan

from reflect_depth_ros.messages.headers import get_stamp_ns
from reflect_depth_ros.nodes.runtime.message_builder import LIVE

from helpers.map_process import build_map_node_spec
from helpers.robot import Robot
from helpers.viewer import Viewer


def test_masked_half_is_not_meshed_and_an_unmounted_lidar_is_reported(ros):
    camera, viewer = Robot(ros).add_camera(), Viewer(ros)
    masks = ros.node.create_publisher(Image, "people", 5)
    scans = ros.node.create_publisher(LaserScan, "scan", qos_profile_sensor_data)
    left_half = np.repeat(np.uint8([[1, 0]]), 8, axis=1).repeat(12, axis=0)

    def publish_mask_and_scan(header):
        masks.publish(LIVE.build_image(header, left_half, "mono8"))
        scan_header = LIVE.build_header(get_stamp_ns(LaserScan(header=header)), "laser")
        scans.publish(
            LaserScan(header=scan_header, angle_increment=0.1, range_max=9.0, ranges=[2.0] * 9)
        )

    def has_lidar_fault():
        status = ros.diagnostics.get("map_node: input")
        return status and status.level == Status.WARN and "'laser'" in status.message

    camera.on_publish, camera.is_enabled = publish_mask_and_scan, False
    ros.start_process(
        build_map_node_spec(input__scan_topic="scan", input__dynamic_mask_topic="people")
    )
    ros.wait_until(lambda: masks.get_subscription_count() and scans.get_subscription_count())
    ros.spin_for_duration(0.5)
    camera.is_enabled = True
    ros.wait_until(has_lidar_fault)
    ros.wait_until(lambda: len(viewer.triangles_m) > 500)
    assert viewer.triangles_m[..., 1].max() < camera.T_odom_cam[1, 3] + 0.05
