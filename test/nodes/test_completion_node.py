"""completion_node as a process, with the shipped model, fed by a depth camera over DDS."""

import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus as Status
from sensor_msgs.msg import Image, PointCloud2, PointField
from visualization_msgs.msg import MarkerArray

from reflect_depth_ros import FaultCode
from reflect_depth_ros.nodes.launch_plans.process_spec import ProcessSpec
from reflect_depth_ros.semantic_classes import NYU, NYU_NAMES

from helpers.map_process import stop_camera_and_drain, wait_for_diagnostic
from helpers.robot import CAMERA, FRONT_WALL_X_M, Robot

CRATE_M = np.array([[1.3, -0.5, 0.0], [1.7, 0.1, 0.6]])  # its top is above the camera
FLOOR, WALL = NYU_NAMES.index("floor"), NYU_NAMES.index("wall")


def render_crate_depth(camera):
    """Return the depth of `camera` with the crate's front face added."""
    rays, camera_position_m = CAMERA.rays() @ camera.T_odom_cam[:3, :3].T, camera.T_odom_cam[:3, 3]
    front_m = (CRATE_M[0, 0] - camera_position_m[0]) / rays[..., 0]
    points_m = (camera_position_m + rays * front_m[..., None])[..., 1:]
    is_hit = ((points_m > CRATE_M[0, 1:]) & (points_m < CRATE_M[1, 1:])).all(axis=-1)
    return np.where(is_hit, front_m, camera.depth_m)


def read_cloud_rows(cloud):
    dtypes = {PointField.FLOAT32: "<f4", PointField.UINT8: "u1"}
    layout = {field.name: (dtypes[field.datatype], field.offset) for field in cloud.fields}
    formats, offsets = zip(*layout.values(), strict=True)
    dtype = {"names": list(layout), "formats": formats, "offsets": offsets}
    return np.frombuffer(cloud.data, np.dtype(dtype | {"itemsize": cloud.point_step}))


def select_rows_in_box(cloud, low_m, high_m):
    rows = read_cloud_rows(cloud)
    points_m = np.column_stack([rows[axis] for axis in "xyz"])
    return rows[((points_m > low_m) & (points_m < high_m)).all(axis=1)]


def test_floor_and_wall_behind_crate_are_completed(ros, tmp_path):
    camera = Robot(ros).add_camera()
    unoccluded_m, occluded_m = camera.depth_m, render_crate_depth(camera)
    camera.depth_m = np.full_like(unoccluded_m, 0.7)  # a door, and no floor
    clouds = ros.collect_messages(PointCloud2, "semantic_voxels")
    object_markers = ros.collect_messages(MarkerArray, "objects")
    legends = ros.collect_messages(Image, "semantic_voxels/legend")
    ros.start_process(ProcessSpec("completion_node", parameters={"node.output_dir": str(tmp_path)}))

    def stop_camera():
        stop_camera_and_drain(ros, camera, "/depth/image", "completion_node")

    def select_occluded_floor():
        return select_rows_in_box(clouds[-1], (1.85, -0.44, -0.1), (2.2, 0.04, 0.05))

    wait_for_diagnostic(
        ros, "completion", Status.WARN, FaultCode.FLOOR_UNCONFIRMED, "completion_node"
    )
    ros.wait_until(lambda: clouds and legends and object_markers)
    assert not any(cloud.width for cloud in clouds)

    stop_camera()
    assert ros.call_service("completion_node/reset").success
    camera.depth_m, camera.is_enabled = occluded_m, True
    wait_for_diagnostic(ros, "completion", Status.OK, node="completion_node")
    ros.wait_until(lambda: len(select_occluded_floor()) >= 20)
    cloud, floor = clouds[-1], select_occluded_floor()
    assert cloud.header.frame_id == "odom"
    assert (floor["label"] == FLOOR).all() and not floor["observed"].any()
    assert floor["confidence"].min() > 0.5
    assert floor["rgb"][:1].copy().view(np.uint8)[2::-1].tolist() == list(NYU[FLOOR].color)
    wall = select_rows_in_box(
        cloud, (FRONT_WALL_X_M - 0.08, -0.44, 0.1), (FRONT_WALL_X_M + 0.08, 0.04, 0.6)
    )
    assert len(wall) >= 30 and np.mean(wall["label"] == WALL) > 0.7 and not wall["observed"].any()
    assert select_rows_in_box(cloud, (1.22, -0.4, 0.1), (1.38, 0, 0.5))["observed"].sum() >= 20
    assert not len(
        select_rows_in_box(cloud, (0.8, -0.4, 0.3), (1.2, 0, 0.7))
    )  # observed free space

    # With the crate gone, the floor is measured. Loading restores the earlier state.
    assert ros.call_service("completion_node/save_map").success
    camera.depth_m = unoccluded_m
    ros.wait_until(lambda: select_occluded_floor()["observed"].sum() >= 20)
    ros.wait_until(lambda: not len(select_rows_in_box(clouds[-1], (1.2, -0.4, 0.2), (1.8, 0, 0.6))))
    stop_camera()
    assert ros.call_service("completion_node/load_map").success
    ros.wait_until(
        lambda: len(select_occluded_floor()) >= 20 and not select_occluded_floor()["observed"].any()
    )
    assert ros.call_service("completion_node/reset").success
    ros.wait_until(lambda: clouds[-1].width == 0)
