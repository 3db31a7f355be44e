"""`reflect-depth map`: its bag of outputs, and resuming it."""

import csv
import json
import os
import shutil
import signal
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml
from mcap.reader import make_reader
from scipy.spatial import KDTree

from reflect_depth_ros import InputError, Pipeline, TsdfMap
from reflect_depth_ros.cli import main
from reflect_depth_ros.evaluation import read_ply
from reflect_depth_ros.geometry import DepthFrame
from reflect_depth_ros.geometry.transforms import transform_points
from reflect_depth_ros.image_io.files import read_depth_png
from reflect_depth_ros.messages.types import RawMessage
from reflect_depth_ros.objects import Objects
from reflect_depth_ros.offline import map_progress
from reflect_depth_ros.offline.frame_table import FrameTable
from reflect_depth_ros.recordings import open_recording

from helpers.box_room import CAMERA, render_drive
from helpers.quaternions import from_quaternion

LAYOUT = Path(__file__).parents[2] / "config" / "reflect_depth.rviz"


def read_bag(output_directory):
    """Return the messages and the channel of each topic, using the MCAP library's reader."""
    messages, channels = defaultdict(list), {}
    with (output_directory / "outputs.mcap").open("rb") as file:
        for schema, channel, message in make_reader(file).iter_messages(log_time_order=False):
            raw = RawMessage(channel.topic, schema.name, message.log_time, message.data)
            messages[channel.topic].append(raw)
            channels[channel.topic] = channel
    return messages, channels


def collect_displayed_corners(updates):
    """Return the triangle corners that a viewer displays after applying `updates`."""
    serialization = pytest.importorskip("rclpy.serialization")
    from visualization_msgs.msg import Marker, MarkerArray

    markers = {}
    for update in updates:
        for marker in serialization.deserialize_message(update.data, MarkerArray).markers:
            markers = {} if marker.action == Marker.DELETEALL else markers
            p, q = marker.pose.position, marker.pose.orientation
            markers[marker.id] = [(c.x, c.y, c.z) for c in marker.points], p, q
    return np.vstack(
        [
            transform_points(from_quaternion([p.x, p.y, p.z], [q.x, q.y, q.z, q.w]), np.array(c))
            for c, p, q in markers.values()
            if c
        ]
    )


def assert_bag_mesh_matches_ply(output_directory):
    mesh = read_ply(output_directory / "mesh.ply")
    corners_m = collect_displayed_corners(read_bag(output_directory)[0]["/mesh"])
    assert len(corners_m) == mesh.triangles.size > 3000
    assert KDTree(mesh.vertices_m).query(corners_m)[0].max() < 1e-3


def test_bag_contains_topics_of_rviz_layout(mapped_directory):
    messages, channels = read_bag(mapped_directory)
    displays = yaml.safe_load(LAYOUT.read_text())["Visualization Manager"]["Displays"]
    for display in (display for display in displays if "Topic" in display):
        topic = "/" + display["Topic"]["Value"]
        message_type = display["Class"].split("/")[1].replace("Map", "OccupancyGrid")
        assert messages[topic][-1].msgtype.endswith(f"/{message_type}"), topic
        if display["Topic"]["Durability Policy"] == "Transient Local":
            (offer,) = yaml.safe_load(channels[topic].metadata["offered_qos_profiles"])
            assert offer["durability"] == 1, topic
    assert_bag_mesh_matches_ply(mapped_directory)
    voxels = messages["/semantic_voxels"][-1].deserialize_message()
    assert voxels.width == len(read_ply(mapped_directory / "semantics.ply").vertices_m) > 100


def test_the_bag_is_a_recording_of_posed_depth(mapped_directory, short_recording):
    poses = {frame.stamp_ns: frame.T_odom_cam for frame in open_recording(short_recording).frames()}
    frames = list(
        open_recording(mapped_directory / "outputs.mcap", depth_topics=["/depth/image"]).frames()
    )
    assert len(frames) == 15 and frames[-1].depth_m.mean() > 1
    for frame in frames:
        np.testing.assert_allclose(frame.T_odom_cam, poses[frame.stamp_ns], atol=0.02)
        written_m = read_depth_png(mapped_directory / "depth" / f"{frame.stamp_ns}.png")
        np.testing.assert_allclose(frame.depth_m, written_m, atol=1e-3)


def read_frame_table(output_directory):
    with (output_directory / "frames.csv").open() as file:
        return list(csv.DictReader(file))


def test_depth_poses_and_intrinsics_reproject_onto_the_mesh(mapped_directory):
    rows = read_frame_table(mapped_directory)
    assert len(rows) == 30 and (rows[0]["usable"], rows[-1]["usable"]) == ("0", "1")
    depth_mm, confidence = (
        cv2.imread(str(mapped_directory / kind / rows[-1]["file"]), cv2.IMREAD_UNCHANGED)
        for kind in ("depth", "confidence")
    )
    fx, fy, cx, cy, *pose = (float(value) for value in list(rows[-1].values())[5:16])
    v, u = np.nonzero((confidence > 127) & (depth_mm < 4000))
    points_m = np.column_stack([(u - cx) / fx, (v - cy) / fy, u * 0 + 1]) * depth_mm[v, u, None]
    points_m = transform_points(from_quaternion(pose[:3], pose[3:]), points_m / 1000)
    distances_m = KDTree(read_ply(mapped_directory / "mesh.ply").vertices_m).query(points_m)[0]
    assert len(points_m) > 1000 and np.median(distances_m) < 0.05


def test_exported_objects_equal_those_of_the_run(mapped_directory, tmp_path):
    assert main(["export-map", str(mapped_directory), "--out", str(tmp_path / "a.json")]) == 0
    objects = Objects.load(mapped_directory / "objects.json")
    assert objects and Objects.load(tmp_path / "a.json") == objects
    deletion, *markers = read_bag(mapped_directory)[0]["/objects"][-1].deserialize_message().markers
    assert deletion.action == 3 and len({(m.ns, m.id) for m in markers}) == 2 * len(objects)
    for instance, box, label in zip(objects, markers[::2], markers[1::2], strict=True):
        assert (box.pose.position.x, box.scale.x) == (instance.center_m[0], instance.size_m[0])
        assert 2 * np.arcsin(box.pose.orientation.z) == pytest.approx(instance.yaw_rad)
        assert label.text.startswith(instance.class_name)


def test_an_interrupted_run_resumes_to_the_same_map(
    mapped_directory, short_recording, tmp_path, monkeypatch, capsys
):
    command = ["map", str(short_recording), "--out", str(tmp_path), "--bag"]
    process = Pipeline.process
    calls = []

    def process_and_interrupt(pipeline, frame):
        calls.append(frame)
        if len(calls) == 18:
            os.kill(os.getpid(), signal.SIGINT)
        return process(pipeline, frame)

    monkeypatch.setattr(Pipeline, "process", process_and_interrupt)
    assert main(command) == 130
    assert main([*command, "--map.voxel-size-m", "0.1"]) == 1
    assert "other map.voxel_size_m (stored 0.04, requested 0.1)" in capsys.readouterr().err
    assert main(command) == 0
    assert "Resumed after frame 18" in capsys.readouterr().out

    resumed, uninterrupted = (
        json.loads((output_directory / "summary.json").read_text())
        for output_directory in (tmp_path, mapped_directory)
    )
    for key in ("complete", "frames", "frames_fused", "unusable_stamps_ns", "world_frame"):
        assert resumed[key] == uninterrupted[key], key
    for key in ("triangles", "voxels_observed"):
        assert resumed[key] == pytest.approx(uninterrupted[key], rel=0.03), key
    for file in (mapped_directory / "depth").iterdir():
        assert (tmp_path / "depth" / file.name).read_bytes() == file.read_bytes()
    assert {path.name for path in tmp_path.iterdir()} == {
        path.name for path in mapped_directory.iterdir()
    }
    for row, expected in zip(*map(read_frame_table, (tmp_path, mapped_directory)), strict=True):
        assert row["file"] == expected["file"]
        assert float(row["tx"]) == pytest.approx(float(expected["tx"]), abs=1e-3)
    assert len(read_bag(tmp_path)[0]["/tf"]) == 30
    assert_bag_mesh_matches_ply(tmp_path)
    assert main(command) == 1 and "already exists" in capsys.readouterr().err


@pytest.mark.parametrize("verb", [["convert"], ["map", "--depth-topic", "depth", "--bag"]])
def test_full_disk_gives_one_line_error_and_no_partial_bag(verb, short_recording, tmp_path):
    command = [
        sys.executable,
        "-m",
        "reflect_depth_ros.cli",
        *verb,
        short_recording,
        "--out",
        tmp_path / "out",
    ]
    result = subprocess.run(
        ["prlimit", "--fsize=1000000", *command], capture_output=True, text=True
    )
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert result.stderr.splitlines()[-1].startswith(f"reflect-depth {verb[0]}: [Errno")
    assert [*tmp_path.rglob("*.mcap"), *tmp_path.rglob("*.db3")] == []


def test_version_1_progress_is_read_and_directory_is_locked(tmp_path):
    shutil.copy(
        Path(__file__).with_name("unfinished_v1.json"), tmp_path / map_progress.PROGRESS_FILE
    )
    (tmp_path / ".partial-0123abcd-outputs").mkdir()  # left by a killed run
    with map_progress.acquire_map_directory(
        tmp_path, {"--bag": True, "a later setting": 1}
    ) as progress:
        assert (progress.frames, progress.usable_frame_count, progress.faults["Too dark."]) == (
            9,
            7,
            2,
        )
        assert {path.name for path in tmp_path.iterdir()} == {map_progress.PROGRESS_FILE, ".lock"}
        with (
            pytest.raises(InputError, match="Another run"),
            map_progress.acquire_map_directory(tmp_path, {}),
        ):
            pass


@pytest.mark.parametrize("text", ["", "[1]", '{"format_version": 1}', '{"format_version": 2}'])
def test_damaged_progress_file_is_rejected(tmp_path, text):
    (tmp_path / map_progress.PROGRESS_FILE).write_text(text)
    with (
        pytest.raises(InputError, match=map_progress.PROGRESS_FILE),
        map_progress.acquire_map_directory(tmp_path, {}),
    ):
        pass


def test_frame_poses_follow_a_later_localisation(tmp_path):
    tsdf, T_map_odom = TsdfMap(), from_quaternion([3, -2, 0], [0, 0, 0.6, 0.8])
    table, frames = FrameTable(tsdf), render_drive(3)
    for index, frame in enumerate(frames):
        if index:  # the first frame precedes every submap
            tsdf.integrate(frame.depth_m, CAMERA, frame.T_odom_cam)
        table.add_frame(
            DepthFrame(index, "camera", CAMERA, frame.T_odom_cam, frame.depth_m), Path()
        )
    tsdf.localise(T_map_odom)
    table.save_rows(tmp_path)
    for row, frame in zip(read_frame_table(tmp_path), frames, strict=True):
        pose = [float(value) for value in list(row.values())[9:16]]
        expected = T_map_odom @ frame.T_odom_cam
        np.testing.assert_allclose(from_quaternion(pose[:3], pose[3:]), expected, atol=1e-6)
