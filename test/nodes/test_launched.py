"""The launch file's processes play a bag of colour images and poses, over DDS."""

import re
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import yaml
from diagnostic_msgs.msg import DiagnosticStatus
from nav_msgs.msg import OccupancyGrid
from sensor_msgs.msg import CameraInfo, Image, PointCloud2

from reflect_depth_ros import FaultCode
from reflect_depth_ros.evaluation import DepthScorer, compute_mesh_metrics, read_ply
from reflect_depth_ros.geometry import DepthFrame
from reflect_depth_ros.messages.headers import get_stamp_ns
from reflect_depth_ros.messages.image_decoding import decode_color, decode_confidence, decode_depth
from reflect_depth_ros.nodes.launch_plans.pipeline import plan_processes
from reflect_depth_ros.nodes.testing import Harness, get_status_values
from reflect_depth_ros.recordings import open_recording
from reflect_depth_ros.recordings.bag.writer import write_bag
from reflect_depth_ros.semantic_classes import NYU_NAMES

from helpers.robot import read_cloud_points
from helpers.viewer import Viewer

TOPICS = {
    "depth/image": Image,
    "depth/camera_info": CameraInfo,
    "depth/confidence": Image,
    "depth/color": Image,
    "depth/points": PointCloud2,
    "depth/preview": Image,
    "depth/guess": Image,
    "depth/classes": Image,
    "obstacles": PointCloud2,
    "occupancy_grid": OccupancyGrid,
}


@pytest.fixture(scope="module")
def true_frames(sim_recording):
    frames = open_recording(sim_recording, depth_topics=["depth"]).frames()
    return {frame.stamp_ns: frame for frame in frames}


@pytest.fixture(scope="module")
def launch_result(sim_recording, share_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("launched")
    write_bag(open_recording(sim_recording).iter_messages(), directory / "bag", "mcap")
    arguments = {
        "bag": str(directory / "bag"),
        "namespace": "robot",
        "params_file": str(share_directory / "config" / "robot.yaml"),
    }
    nodes, player = plan_processes(arguments, share_directory)
    overrides = {
        "node.output_dir": str(directory),
        "node.mesh_mbit_s": 100,
        "node.mesh_period_s": 2,
    }
    with Harness(directory / "nodes.log") as ros:
        messages_by_topic = {
            topic: ros.collect_messages(message_type, f"robot/{topic}")
            for topic, message_type in TOPICS.items()
        }
        viewer = Viewer(ros, "robot/mesh")
        host = ros.start_process(replace(nodes, parameters=nodes.parameters | overrides))
        ros.wait_until(lambda: f"[{FaultCode.CLOCK_PAUSED}]" in ros.log_path.read_text())
        # This status shows that the node is ready and has discovered the harness.
        ros.wait_until(lambda: "robot/depth_node: network" in ros.diagnostics)
        player_process = ros.start_process(player)
        ros.wait_until(lambda: player_process.poll() == 0)
        obstacles_status = "robot/map_node: /robot/obstacles"
        ros.wait_until(
            lambda: (
                get_status_values(ros.diagnostics[obstacles_status]).get("code")
                == FaultCode.CLOCK_PAUSED
            )
        )
        assert ros.call_service("robot/map_node/save_mesh").success
        saved_mesh = read_ply(directory / "map.ply")
        ros.wait_until(lambda: viewer.triangle_count == len(saved_mesh.triangles))
        publishers = {
            topic: info
            for topic, _ in ros.node.get_topic_names_and_types()
            for info in ros.node.get_publishers_info_by_topic(topic)
        }
        libraries = Path(f"/proc/{host.pid}/maps").read_text()
        exit_code = ros.stop_process(host)
    return SimpleNamespace(
        by_stamp={
            topic: {get_stamp_ns(m): m for m in messages}
            for topic, messages in messages_by_topic.items()
        },
        viewer=viewer,
        saved_mesh=saved_mesh,
        publishers=publishers,
        libraries=libraries,
        exit_code=exit_code,
        diagnostics=ros.diagnostics,
        log=ros.log_path.read_text(),
    )


def compute_abs_rel(images, true_frames):
    scorer = DepthScorer()
    for stamp_ns, image in images.items():
        scorer.add_frame(stamp_ns, decode_depth(image), true_frames[stamp_ns].depth_m)
    return scorer.compute_scores()["abs_rel"]


def score_mesh(mesh, sim_recording, true_frames):
    views = [
        DepthFrame(f.stamp_ns, f.frame_id, f.calibration.camera, f.T_odom_cam, f.depth_m)
        for f in list(true_frames.values())[::5]
    ]
    return compute_mesh_metrics(mesh, read_ply(sim_recording / "mesh.ply"), views)


def test_depth_is_in_metres(launch_result, true_frames):
    assert len(launch_result.by_stamp["depth/image"]) > 10
    assert compute_abs_rel(launch_result.by_stamp["depth/image"], true_frames) < 0.15


def test_outputs_keep_image_stamp_and_frame(launch_result, true_frames):
    for topic, messages in launch_result.by_stamp.items():
        frame = "odom" if topic == "occupancy_grid" else "camera_optical_frame"
        assert messages and messages.keys() <= true_frames.keys(), topic
        assert {message.header.frame_id for message in messages.values()} == {frame}, topic


def test_class_image_labels_the_true_floor(launch_result, true_frames):
    stamp_ns, image = max(launch_result.by_stamp["depth/classes"].items())
    labels = np.frombuffer(image.data, np.uint8).reshape(image.height, image.width)
    frame = true_frames[stamp_ns]
    rises = frame.calibration.camera.rays() @ frame.T_odom_cam[2, :3]
    heights_m = cv2.resize(frame.T_odom_cam[2, 3] + rises * frame.depth_m, labels.shape[::-1])
    is_floor = labels == NYU_NAMES.index("floor")
    assert image.encoding == "mono8" and is_floor[heights_m < 0.02].mean() > 0.7
    assert is_floor[heights_m > 0.3].mean() < 0.1


def test_color_confidence_points_and_intrinsics_match_depth(launch_result, true_frames):
    topics = [launch_result.by_stamp[topic] for topic in list(TOPICS)[:5]]
    stamp_ns = max(set.intersection(*map(set, topics)))
    image, info, confidence, color, cloud = (messages[stamp_ns] for messages in topics)
    camera = true_frames[stamp_ns].calibration.camera.with_size(image.width, image.height)
    np.testing.assert_allclose(np.reshape(info.k, (3, 3)), camera.K, atol=1e-6)
    assert (info.width, info.height, image.encoding) == (image.width, image.height, "32FC1")

    depth_m = np.frombuffer(image.data, "<f4").reshape(image.height, image.width)
    expected_m = (camera.rays() * depth_m[..., None]).reshape(-1, 3)
    np.testing.assert_allclose(read_cloud_points(cloud), expected_m, atol=1e-4)
    rgb = cv2.resize(true_frames[stamp_ns].rgb, depth_m.shape[::-1], interpolation=cv2.INTER_AREA)
    assert np.abs(decode_color(color).astype(int) - rgb).mean() < 3
    assert decode_confidence(confidence).shape == depth_m.shape
    assert 0 < decode_confidence(confidence).std() < 0.5


def test_unanchored_frames_have_empty_depth_and_no_clouds(launch_result):
    """A busy subscriber loses different frames on each topic, so some clouds may be missing.

    offline/test_obstacle_gate.py checks the exact set of frames, without DDS.
    """
    messages_by_topic, unanchored_ns = (
        launch_result.by_stamp,
        launch_result.by_stamp["depth/guess"].keys(),
    )
    assert min(unanchored_ns) < min(messages_by_topic["depth/points"])
    for topic, decode in ("depth/image", decode_depth), ("depth/confidence", decode_confidence):
        empty_ns = {
            ns for ns, message in messages_by_topic[topic].items() if not decode(message).any()
        }
        anchored_ns = messages_by_topic[topic].keys() - empty_ns
        assert not anchored_ns & unanchored_ns
        for name in ("depth/points", "obstacles"):
            assert not messages_by_topic[name].keys() & (empty_ns | unanchored_ns)
            assert len(messages_by_topic[name].keys() & anchored_ns) > len(anchored_ns) / 2


def test_published_mesh_matches_saved_mesh_and_ground_truth(
    launch_result, sim_recording, true_frames
):
    assert launch_result.viewer.frames == {"odom"}
    corners_m, saved_m = (
        launch_result.viewer.triangles_m,
        launch_result.saved_mesh.vertices_m[launch_result.saved_mesh.triangles],
    )
    assert corners_m.shape == saved_m.shape
    np.testing.assert_allclose(corners_m.mean(axis=(0, 1)), saved_m.mean(axis=(0, 1)), atol=1e-3)
    assert score_mesh(launch_result.saved_mesh, sim_recording, true_frames)["accuracy_m"] < 0.15


def test_process_loads_no_training_library_and_exits_cleanly(launch_result):
    assert "onnxruntime" in launch_result.libraries
    assert (
        "libtorch" not in launch_result.libraries
        and "open3d" not in launch_result.libraries.lower()
    )
    assert launch_result.exit_code == 0 and "Traceback" not in launch_result.log
    assert "[ERROR]" not in launch_result.log.partition("Waiting for the nodes")[0]
    assert not re.search(rf"ERROR.*\[{FaultCode.SCALE_UNOBSERVED}\]", launch_result.log)
    assert re.search(rf"INFO.*\[{FaultCode.CLOCK_PAUSED}\]", launch_result.log)
    network = launch_result.diagnostics["robot/depth_node: network"]
    assert (
        network.level == DiagnosticStatus.OK
        and get_status_values(network)["backend"] in launch_result.log
    )


def test_rviz_and_nav2_configs_match_published_topics(launch_result, share_directory):
    layout = yaml.safe_load((share_directory / "config" / "reflect_depth.rviz").read_text())
    manager = layout["Visualization Manager"]
    assert {manager["Global Options"]["Fixed Frame"]} == launch_result.viewer.frames
    for display in (display for display in manager["Displays"] if "Topic" in display):
        publisher = launch_result.publishers["/robot/" + display["Topic"]["Value"]]
        message_type = display["Class"].split("/")[1].replace("Map", "OccupancyGrid")
        assert publisher.topic_type.endswith(f"/{message_type}")
        for policy in ("Reliability", "Durability"):
            expected = display["Topic"][f"{policy} Policy"].upper().replace(" ", "_")
            assert getattr(publisher.qos_profile, policy.lower()).name == expected

    nav2 = yaml.safe_load((share_directory / "config" / "nav2.yaml").read_text())
    monitored_topic = nav2["collision_monitor"]["ros__parameters"]["camera"]["topic"]
    assert launch_result.publishers["/robot" + monitored_topic].topic_type.endswith("PointCloud2")
    for name in ("local_costmap", "global_costmap"):
        layer = nav2[name][name]["ros__parameters"]["camera_layer"]
        for source in map(layer.get, layer["observation_sources"].split()):
            assert launch_result.publishers["/robot" + source["topic"]].topic_type.endswith(
                source["data_type"]
            )
            assert source["expected_update_rate"] > 0 and source["max_obstacle_height"] > 1
            assert source["clearing"] == source["topic"].endswith("/confident")


def test_nodes_run_in_separate_processes_on_compressed_images(
    ros, share_directory, sim_recording, true_frames, tmp_path
):
    write_bag(open_recording(sim_recording).iter_messages(compressed=True), tmp_path / "bag")
    _, player = plan_processes({"bag": str(tmp_path / "bag")}, share_directory)
    # These subscribe to camera/image_raw, and must fall back to its compressed topic.
    (nodes,) = plan_processes({}, share_directory)
    images = ros.collect_messages(Image, "depth/image")
    ros.start_process(replace(nodes, executable="depth_node"))
    ros.start_process(
        replace(nodes, executable="map_node", parameters={"node.output_dir": str(tmp_path)})
    )
    ros.wait_until(lambda: ros.node.count_subscribers("depth/image") == 2)
    ros.wait_until(lambda: "depth_node: network" in ros.diagnostics)
    player_process = ros.start_process(player)
    ros.wait_until(lambda: player_process.poll() == 0)

    assert compute_abs_rel({get_stamp_ns(image): image for image in images}, true_frames) < 0.15
    assert ros.call_service("map_node/save_mesh").success
    assert (
        score_mesh(read_ply(tmp_path / "map.ply"), sim_recording, true_frames)["accuracy_m"] < 0.15
    )
    assert all(
        f"Reading /depth/{name}" in ros.log_path.read_text() for name in ("color", "confidence")
    )
