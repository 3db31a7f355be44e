"""map_node as a process, fed by depth cameras over DDS."""

import signal
from dataclasses import replace

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticStatus as Status
from nav_msgs.msg import OccupancyGrid
from rcl_interfaces.srv import SetParameters
from rclpy.parameter import Parameter
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import LaserScan, PointCloud2
from tf2_msgs.msg import TFMessage

from reflect_depth_ros import FaultCode, TsdfMap
from reflect_depth_ros.config import NodeConfig
from reflect_depth_ros.evaluation import read_ply
from reflect_depth_ros.geometry.transforms import T_BODY_OPTICAL, make_transform, transform_points
from reflect_depth_ros.messages.headers import get_stamp_ns
from reflect_depth_ros.nodes.mesh_publisher import HISTORY_DEPTH, MeshPublisher
from reflect_depth_ros.nodes.runtime.stopwatch import Stopwatch
from reflect_depth_ros.nodes.testing import get_status_values

from helpers.map_process import (
    LATCHED,
    build_map_node_spec,
    get_grid_cell,
    stop_camera_and_drain,
    wait_for_diagnostic,
)
from helpers.robot import FRONT_WALL_X_M, REAR_WALL_X_M, Robot, read_cloud_points
from helpers.viewer import Viewer


def get_wall_x_m(viewer):
    corners_m = viewer.triangles_m.reshape(-1, 3)
    return corners_m[corners_m[:, 2] > 0.2, 0]


def has_wall(viewer, x_m):
    wall_coordinates_m = get_wall_x_m(viewer)
    return len(wall_coordinates_m) > 3000 and np.abs(wall_coordinates_m - x_m).max() < 0.02


def test_two_cameras_share_one_map_that_follows_localization(ros):
    robot = Robot(ros)
    front = robot.add_camera("front/", qos=qos_profile_sensor_data)
    rear = robot.add_camera("rear/", "rear_optical", faces_rear=True, encoding="32FC1")
    viewer, grids = Viewer(ros), ros.collect_messages(OccupancyGrid, "occupancy_grid", LATCHED)
    front_clouds, rear_clouds = (
        ros.collect_messages(PointCloud2, f"{name}/obstacles") for name in ("front", "rear")
    )
    ros.start_process(build_map_node_spec(node__cameras=["front"], node__depth_cameras=["rear"]))

    def has_both_walls(translation_m):
        x_m = get_wall_x_m(viewer) - translation_m
        near = [np.abs(x_m - wall_m) < 0.02 for wall_m in (FRONT_WALL_X_M, REAR_WALL_X_M)]
        return min(map(np.sum, near)) > 3000 and (near[0] | near[1]).all()

    def has_grid_on_both_sides(x_m, y_m):
        wall = [get_grid_cell(grids[-1], x_m + FRONT_WALL_X_M + dx, y_m) for dx in (-0.03, 0, 0.03)]
        return 100 in wall and all(
            get_grid_cell(grids[-1], x_m + dx, y_m) == 0 for dx in (-1.2, 1.8)
        )

    ros.wait_until(lambda: front_clouds and rear_clouds and grids)
    ros.wait_until(lambda: has_both_walls(0) and has_grid_on_both_sides(0, -0.2))
    assert viewer.frames == {"odom"} and grids[-1].header.frame_id == "odom"
    # These two cells are unobserved.
    assert get_grid_cell(grids[-1], 0.3, 1.5) == get_grid_cell(grids[-1], 2.6, -0.2) == -1

    for camera, clouds, wall_m in (
        (front, front_clouds, FRONT_WALL_X_M),
        (rear, rear_clouds, REAR_WALL_X_M),
    ):
        assert clouds[-1].header.frame_id == camera.frame
        points_m = transform_points(camera.T_odom_cam, read_cloud_points(clouds[-1]))
        on_floor, on_wall = np.abs(points_m[:, 2]) < 0.02, np.abs(points_m[:, 0] - wall_m) < 0.1
        assert on_floor.sum() > 50 and on_wall.sum() > 50 and (on_floor | on_wall).all()

    robot.T_map_odom = make_transform(np.eye(3), [10, 5, 0])
    ros.wait_until(lambda: viewer.frames == {"map"} and has_both_walls(10))
    ros.wait_until(lambda: grids[-1].header.frame_id == "map" and has_grid_on_both_sides(10, 4.8))

    rear.is_covered = True
    wait_for_diagnostic(ros, "/rear/obstacles", Status.ERROR)
    wait_for_diagnostic(ros, "/front/obstacles", Status.OK)


def test_each_fault_is_reported_and_stops_obstacles_until_it_clears(ros):
    clouds = ros.collect_messages(PointCloud2, "obstacles")
    monitor_clouds = ros.collect_messages(PointCloud2, "obstacles/monitor")
    process = ros.start_process(build_map_node_spec())

    def wait_for_monitor_frame(frame):
        monitor_clouds.clear()
        ros.wait_until(
            lambda: [cloud.header.frame_id for cloud in monitor_clouds[-3:]] == [frame] * 3
        )

    def wait_for_fault(code):
        entry = wait_for_diagnostic(ros, "/obstacles", Status.ERROR, code)
        ros.wait_until(lambda: f"[{code}]" in ros.log_path.read_text())
        wait_for_monitor_frame("base_link")  # the fault marker
        return get_status_values(entry).get("source")

    def wait_for_recovery():
        clouds.clear()
        ros.wait_until(lambda: len(clouds) > 2)
        wait_for_diagnostic(ros, "/obstacles", Status.OK)
        wait_for_monitor_frame("front_optical")

    assert wait_for_fault(FaultCode.TOPIC_SILENT) == "/depth/image"
    robot = Robot(ros)
    camera = robot.add_camera(is_mounted=False)
    wait_for_fault(FaultCode.TRANSFORM_MISSING)
    assert not clouds
    robot.publish_mounting(camera)
    wait_for_recovery()
    for component, name, faulty_value, code in [
        (camera, "encoding", "64FC4", FaultCode.INPUT_INVALID),
        (camera, "is_covered", True, FaultCode.DEPTH_INVALID),
        (camera, "is_enabled", False, FaultCode.TOPIC_SILENT),
        (robot, "has_odometry", False, FaultCode.TRANSFORM_MISSING),
        (camera, "delay_ns", 1_500_000_000, FaultCode.DEPTH_STALE),
    ]:
        original_value = getattr(component, name)
        setattr(component, name, faulty_value)
        camera.stamps_ns.clear()
        wait_for_fault(code)
        ros.wait_until(lambda: len(camera.stamps_ns) > 30 or not camera.is_enabled)
        # Buffered poses may cover two images, and undelivered poses briefly hide a delay.
        # runtime/test_pipeline_host.py tests the stale-frame gate exactly, without DDS.
        leaked_stamps_ns = set(camera.stamps_ns) & set(map(get_stamp_ns, clouds))
        assert len(leaked_stamps_ns) <= {"has_odometry": 2, "delay_ns": 12}.get(name, 0)
        setattr(component, name, original_value)
        wait_for_recovery()

    robot.clock_offset_ns = -60_000_000_000  # a bag that loops
    ros.wait_until(
        lambda: (
            "clock jump"
            in get_status_values(wait_for_diagnostic(ros, "input", Status.WARN))["source"]
        )
    )
    wait_for_recovery()
    process.terminate()
    assert process.wait(30) == 0


def test_pose_topic_and_body_axes_give_correct_obstacles(ros):
    robot = Robot(ros)
    robot.has_odometry = False  # in TF
    robot.publish_mounting(
        robot.add_camera(frame="camera_link", is_mounted=False), T_BODY_OPTICAL.T
    )
    clouds = ros.collect_messages(PointCloud2, "obstacles")
    scans = ros.collect_messages(LaserScan, "obstacles/scan")
    slices = ros.collect_messages(PointCloud2, "distance_slice")
    static_messages = ros.collect_messages(TFMessage, "/tf_static", LATCHED)
    ros.start_process(build_map_node_spec(input__camera_axes="body", input__pose_topic="odom"))
    points_m = read_cloud_points(ros.wait_until(lambda: clouds)[-1])
    assert points_m[:, 0].max() == pytest.approx(FRONT_WALL_X_M - 0.3, abs=0.03)
    assert points_m[:, 2].min() == pytest.approx(-0.5, abs=0.03)

    ros.wait_until(lambda: slices and slices[-1].width > 1000)  # the floor is confirmed
    scans.clear()
    scan = ros.wait_until(lambda: scans)[-1]
    forward_index = round(-scan.angle_min / scan.angle_increment)
    assert scan.ranges[forward_index] == pytest.approx(FRONT_WALL_X_M - 0.3, abs=0.03)
    (link,) = ros.wait_until(
        lambda: [
            link
            for message in static_messages
            for link in message.transforms
            if link.child_frame_id == scan.header.frame_id
        ]
    )
    assert link.header.frame_id == "camera_link"
    assert abs(link.transform.rotation.w) == pytest.approx(1)

    x_m, y_m, _, distance_m, _ = np.frombuffer(slices[-1].data, "<f4").reshape(-1, 5).T
    in_lane = (np.abs(y_m + 0.2) < 0.1) & (x_m < FRONT_WALL_X_M)
    np.testing.assert_allclose(distance_m[in_lane], FRONT_WALL_X_M - x_m[in_lane], atol=0.06)


def test_services_save_load_and_reset_without_overwriting_other_maps(ros, tmp_path):
    output_directory = tmp_path / "maps"
    output_directory.mkdir()
    (output_directory / "map.tsdf").write_bytes(b"yesterday's")
    camera, viewer = Robot(ros).add_camera(), Viewer(ros)
    grids = ros.collect_messages(OccupancyGrid, "occupancy_grid", LATCHED)
    ros.start_process(build_map_node_spec(node__output_dir=str(output_directory)))
    ros.wait_until(lambda: has_wall(viewer, FRONT_WALL_X_M) and grids)
    stop_camera_and_drain(ros, camera)

    response = ros.call_service("map_node/load_map")
    assert not response.success and "map.tsdf" in response.message
    assert all(
        ros.call_service(f"map_node/{name}").success
        for name in ("save_map", "save_map", "save_mesh")
    )
    (output_directory / "map.yaml").write_text("image: ./map.pgm  # from SLAM\n")
    (output_directory / "map.pgm").write_bytes(b"earlier")
    assert ros.call_service("map_node/save_nav2_map").success
    assert (output_directory / "map.pgm").read_bytes().count(254) > 100  # free cells
    (yaml_backup_path,) = output_directory.glob("map-*.yaml")
    assert yaml_backup_path.read_text() == f'image: "{yaml_backup_path.stem}.pgm"  # from SLAM\n'
    assert yaml_backup_path.with_suffix(".pgm").read_bytes() == b"earlier"
    (backup_path,) = output_directory.glob("map-*.tsdf")
    assert backup_path.read_bytes() == b"yesterday's"
    triangle_count = len(read_ply(output_directory / "map.ply").triangles)
    ros.wait_until(lambda: viewer.triangle_count == triangle_count > 1000)

    assert ros.call_service("map_node/reset").success
    ros.wait_until(lambda: not viewer.markers and set(grids[-1].data) == {-1})
    assert ros.call_service("map_node/load_map").success
    ros.wait_until(lambda: viewer.triangle_count == triangle_count)

    client = ros.node.create_client(SetParameters, "map_node/set_parameters")
    ros.wait_until(client.service_is_ready)
    for name, is_valid in (("hall", True), ("../outside", False)):
        change = Parameter("node.map_name", value=name).to_parameter_msg()
        future = client.call_async(SetParameters.Request(parameters=[change]))
        ros.wait_until(future.done)
        assert ros.call_service("map_node/save_map").success
        is_saved = (output_directory / f"{name}.tsdf").exists()
        assert future.result().results[0].successful == is_valid == is_saved


def test_mesh_is_resent_to_late_and_suspended_subscribers_without_blocking(ros):
    robot = Robot(ros)
    camera, early_viewer = robot.add_camera(), Viewer(ros)
    clouds = ros.collect_messages(PointCloud2, "obstacles")
    ros.start_process(build_map_node_spec())
    ros.wait_until(lambda: has_wall(early_viewer, FRONT_WALL_X_M))
    stop_camera_and_drain(ros, camera)

    def is_mesh_idle():
        update_count = len(early_viewer.updates)
        ros.spin_for_duration(0.5)
        return len(early_viewer.updates) == update_count

    ros.wait_until(is_mesh_idle)  # nothing changes, so nothing is sent between resends
    late_viewer = Viewer(ros)
    ros.wait_until(
        lambda: late_viewer.triangle_count == early_viewer.triangle_count and is_mesh_idle()
    )

    update_count, clear_count = len(early_viewer.updates), early_viewer.clear_count
    suspended_viewer = ros.start_suspended_viewer(
        is_served=lambda: len(early_viewer.updates) > update_count
    )
    camera.is_enabled, robot.has_changing_localization, update_count = (
        True,
        True,
        len(early_viewer.updates),
    )
    clouds.clear()
    ros.wait_until(
        lambda: len(early_viewer.updates) > update_count + HISTORY_DEPTH + 5 and len(clouds) > 30
    )

    robot.has_changing_localization = False
    # It has lost more updates than the DDS history holds, so the whole mesh is resent.
    suspended_viewer.send_signal(signal.SIGCONT)
    ros.wait_until(lambda: early_viewer.clear_count > clear_count)


def test_reconnected_subscriber_receives_delete_all(ros, monkeypatch):
    mesh, tsdf = MeshPublisher(ros.node, NodeConfig(), Stopwatch()), TsdfMap()
    viewer, _recorder = Viewer(ros), Viewer(ros)
    ros.wait_until(lambda: ros.node.count_subscribers("mesh") == 2)
    ros.wait_until(lambda: mesh.publish_update(tsdf, "odom") or viewer.clear_count)
    all_subscribers = ros.node.get_subscriptions_info_by_topic("/mesh")
    for subscribers in (all_subscribers, all_subscribers[:1], all_subscribers):
        monkeypatch.setattr(ros.node, "get_subscriptions_info_by_topic", lambda _, r=subscribers: r)
        mesh.publish_update(tsdf, "odom")
    ros.wait_until(lambda: viewer.clear_count == 2)


def test_namespaced_node_autosaves_on_sighup(ros, tmp_path):
    Robot(ros, "/robot1/tf").add_camera("/robot1/")
    viewer = Viewer(ros, "/robot1/mesh")
    process = ros.start_process(replace(build_map_node_spec(), namespace="robot1"))
    ros.wait_until(lambda: has_wall(viewer, FRONT_WALL_X_M))
    process.send_signal(signal.SIGHUP)
    assert process.wait(60) == 0
    assert TsdfMap.load(tmp_path / "autosave" / "robot1.map_node-0001.tsdf").stats().blocks > 50


@pytest.mark.parametrize(
    ("parameters", "expected_text"),
    [
        ({"map__voxel_size": 0.02}, "Did you mean map.voxel_size_m?"),
        ({"input__calibration": "absent.yaml"}, "absent.yaml"),
    ],
)
def test_invalid_parameter_exits_with_its_message(ros, parameters, expected_text):
    assert ros.start_process(build_map_node_spec(**parameters)).wait(60) == 1
    assert expected_text in ros.log_path.read_text()
