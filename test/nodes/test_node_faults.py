"""Fault injection for `map_node`: SIGKILL, a full disk and a camera restart."""

import resource
import subprocess
import sys

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticStatus as Status
from nav_msgs.msg import OccupancyGrid
from sensor_msgs.msg import PointCloud2, TimeReference

from reflect_depth_ros import FaultCode, TsdfMap
from reflect_depth_ros.nodes.runtime.message_builder import LIVE
from reflect_depth_ros.nodes.testing import get_status_values

from helpers.map_process import LATCHED, build_map_node_spec, get_grid_cell, wait_for_diagnostic
from helpers.robot import CAMERA, FRONT_WALL_X_M, Robot, read_cloud_points


def get_fused_count(ros):
    return int(
        get_status_values(ros.wait_until(lambda: ros.diagnostics.get("map_node: map")))["frames"]
    )


def test_autosave_survives_full_disk_and_sigkill(ros, tmp_path):
    robot, output_directory = Robot(ros), tmp_path / "maps"
    front, rear = robot.add_camera(), robot.add_camera("rear/", "rear_optical", faces_rear=True)
    node = build_map_node_spec(
        node__output_dir=str(output_directory), node__autosave_s=0.1, node__depth_cameras=["rear"]
    )
    process, path = ros.start_process(node), output_directory / "map_node.autosave.tsdf"
    clouds = ros.collect_messages(PointCloud2, "obstacles")
    ros.wait_until(lambda: path.exists() and TsdfMap.load(path).stats().blocks > 100)
    grids = ros.collect_messages(OccupancyGrid, "occupancy_grid", LATCHED)
    ros.wait_until(lambda: grids and get_grid_cell(grids[-1], -1.2, -0.2) == 0)

    original_limits = resource.prlimit(
        process.pid, resource.RLIMIT_FSIZE, (3000, resource.RLIM_INFINITY)
    )
    wait_for_diagnostic(ros, "autosave", Status.ERROR, FaultCode.AUTOSAVE_FAILED)
    clouds.clear()
    assert not ros.call_service("map_node/save_mesh").success and ros.wait_until(lambda: clouds)
    assert TsdfMap.load(path).stats().blocks > 100 and not (output_directory / "map.ply").exists()
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, original_limits)
    wait_for_diagnostic(ros, "autosave", Status.OK)

    rear.is_enabled = False  # from now on, only the saved map contains the rear wall
    while not list(output_directory.glob(".partial-*")):
        ros.spin_for_duration(0.002)
    process.kill()
    ros.processes.remove(process)
    process.wait()
    process = ros.start_process(node)
    ros.wait_until(lambda: "autosave: Loaded" in ros.log_path.read_text())
    # A new subscription, which has no message from the killed process.
    grids = ros.collect_messages(OccupancyGrid, "occupancy_grid", LATCHED)
    ros.wait_until(lambda: grids and get_grid_cell(grids[-1], -1.2, -0.2) == 0)
    assert grids[-1].header.frame_id == "odom"

    front.is_enabled = False
    assert ros.call_service("map_node/reset").success and ros.stop_process(process) == 0
    # No temporary file remains, and the map from before the reset has a backup.
    (backup_path,) = set(output_directory.iterdir()) - {path}
    assert TsdfMap.load(backup_path).stats().blocks > 100


def test_camera_restarts_at_new_resolution_and_propagated_depth_is_not_fused(ros, tmp_path):
    (tmp_path / "map_node.autosave.tsdf").write_text("damaged")
    robot = Robot(ros)
    camera, clouds = robot.add_camera(), ros.collect_messages(PointCloud2, "obstacles")
    process = ros.start_process(
        build_map_node_spec(node__output_dir=str(tmp_path), node__autosave_s=600)
    )
    wait_for_diagnostic(ros, "autosave", Status.WARN, FaultCode.RESTORE_FAILED)
    ros.wait_until(lambda: clouds)
    robot.remove_camera(camera)
    wait_for_diagnostic(ros, "/obstacles", Status.ERROR, FaultCode.TOPIC_SILENT)

    assert ros.call_service("map_node/reset").success
    origin_publisher, origin_ns = ros.node.create_publisher(TimeReference, "depth/origin", 5), 1
    ros.wait_until(lambda: origin_publisher.get_subscription_count() and not get_fused_count(ros))
    camera = robot.add_camera(camera=CAMERA.with_size(96, 72))
    camera.on_publish = lambda header: origin_publisher.publish(
        TimeReference(header=header, time_ref=LIVE.build_stamp(origin_ns))
    )
    for origin_ns in (1, 2):  # each is fused once
        clouds.clear()
        ros.wait_until(lambda count=origin_ns: len(clouds) > 15 and get_fused_count(ros) >= count)
    # A frame whose origin DDS drops counts as new. runtime/test_pipeline_host.py is exact.
    assert get_fused_count(ros) < 8
    assert np.max(read_cloud_points(clouds[-1])[:, 2]) == pytest.approx(
        FRONT_WALL_X_M - 0.3, abs=0.01
    )

    assert ros.stop_process(process) == 0  # saves at exit, long before the period ends
    assert TsdfMap.load(tmp_path / "map_node.autosave.tsdf").stats().blocks > 50
    assert [file.read_text() for file in tmp_path.glob("map_node.autosave-*")] == ["damaged"]


def test_missing_package_error_names_the_interpreter():
    code = "import sys; sys.modules['cv2'] = None; import reflect_depth_ros.nodes.main"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert sys.executable in result.stderr and "Traceback" not in result.stderr
