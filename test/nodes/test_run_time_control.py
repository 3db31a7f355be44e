"""Lifecycle, pause, live parameters, clearing and localisation-only mode, over DDS."""

import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus as Status
from geometry_msgs.msg import Point32, PolygonStamped
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState, GetState
from nav_msgs.msg import OccupancyGrid
from rcl_interfaces.srv import SetParameters
from rclpy.parameter import Parameter
from sensor_msgs.msg import PointCloud2

from reflect_depth_ros import FaultCode, TsdfMap
from reflect_depth_ros.geometry.transforms import make_transform
from reflect_depth_ros.nodes.testing import get_status_values

from helpers.analytic_scenes import scan_room
from helpers.map_process import LATCHED, build_map_node_spec, get_grid_cell, wait_for_diagnostic
from helpers.robot import Robot


def send_request(ros, service_type, name, **fields):
    return ros.call_service(f"map_node/{name}", service_type, service_type.Request(**fields))


def change_state(ros, transition_id):
    transition = Transition(id=transition_id)
    return send_request(ros, ChangeState, "change_state", transition=transition).success


def set_parameter(ros, name, value):
    parameters = [Parameter(name, value=value).to_parameter_msg()]
    return send_request(ros, SetParameters, "set_parameters", parameters=parameters).results[0]


def test_managed_node_localizes_in_a_saved_map_and_is_controlled_at_run_time(ros, tmp_path):
    saved_map = TsdfMap(floor_z_m=0.0)
    saved_map.localise(T_map_odom := make_transform(np.eye(3), [10, 0, 0]))
    scan_room(saved_map).save(tmp_path / "hall.tsdf")  # its wall is at x = 13, the robot's at 12.3
    robot = Robot(ros)
    robot.T_map_odom = T_map_odom
    robot.add_camera()
    clouds = ros.collect_messages(PointCloud2, "obstacles")
    monitor_clouds = ros.collect_messages(PointCloud2, "obstacles/monitor")
    grids = ros.collect_messages(OccupancyGrid, "occupancy_grid", LATCHED)
    polygon_publisher = ros.node.create_publisher(PolygonStamped, "map_node/clear_region", 1)
    ros.start_process(
        build_map_node_spec(
            node__autostart=False, node__localization_only=True, node__map_name="hall"
        )
    )

    def wait_until_stopped(code):
        wait_for_diagnostic(ros, "/obstacles", Status.ERROR, code)
        ros.wait_until(lambda: not ros.node.count_subscribers("depth/image"))

    def wait_until_running():
        wait_for_diagnostic(ros, "/obstacles", Status.OK)
        clouds.clear()
        ros.wait_until(lambda: len(clouds) > 2)

    def has_robot_wall():
        return 100 in [get_grid_cell(grids[-1], x_m, -0.2) for x_m in (12.28, 12.31, 12.34)]

    def publish_polygon(frame):
        polygon = PolygonStamped()
        polygon.header.frame_id = frame
        corners_m = (1.0, -1.0), (2.0, -1.0), (2.0, 1.0), (1.0, 1.0)
        polygon.polygon.points = [Point32(x=x_m, y=y_m) for x_m, y_m in corners_m]
        ros.wait_until(polygon_publisher.get_subscription_count)
        polygon_publisher.publish(polygon)

    assert not change_state(ros, Transition.TRANSITION_ACTIVATE)
    assert change_state(ros, Transition.TRANSITION_CONFIGURE)
    wait_until_stopped(FaultCode.NODE_INACTIVE)
    assert not (clouds or grids or monitor_clouds)
    assert not ros.call_service("map_node/clear_around_robot").success
    assert change_state(ros, Transition.TRANSITION_ACTIVATE)
    wait_until_running()
    ros.wait_until(lambda: grids and get_grid_cell(grids[-1], 12.6, -0.2) == 0)
    assert get_status_values(wait_for_diagnostic(ros, "map", Status.OK))["frames"] == "0"
    assert not has_robot_wall()

    publish_polygon("base_link")
    ros.wait_until(lambda: "must be map or odom" in ros.log_path.read_text())
    publish_polygon("odom")
    ros.wait_until(lambda: get_grid_cell(grids[-1], 11.5, 0.5) == -1)
    assert get_grid_cell(grids[-1], 12.6, -0.2) == 0
    assert set_parameter(ros, "node.clear_radius_m", 3).successful
    assert ros.call_service("map_node/clear_around_robot").success
    ros.wait_until(lambda: get_grid_cell(grids[-1], 12.6, -0.2) == -1)

    assert set_parameter(ros, "node.localization_only", False).successful
    ros.wait_until(has_robot_wall)

    assert ros.call_service("map_node/pause").success
    wait_until_stopped(FaultCode.PAUSED)
    ros.wait_until(lambda: monitor_clouds[-1].header.frame_id == "base_link")
    assert ros.call_service("map_node/resume").success
    wait_until_running()

    assert change_state(ros, Transition.TRANSITION_DEACTIVATE)
    wait_until_stopped(FaultCode.NODE_INACTIVE)
    assert change_state(ros, Transition.TRANSITION_CLEANUP)
    assert send_request(ros, GetState, "get_state").current_state.label == "unconfigured"
    assert ros.call_service("map_node/save_map").success
    assert TsdfMap.load(tmp_path / "hall.tsdf").stats().submaps > saved_map.stats().submaps
