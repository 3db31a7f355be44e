"""label.launch.py's node over DDS, and record.launch.py's command."""

import re
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import Image

from reflect_depth_ros import FaultCode, InputError
from reflect_depth_ros.labels import LabelSet
from reflect_depth_ros.messages.image_decoding import decode_color
from reflect_depth_ros.nodes.launch_plans import label, record
from reflect_depth_ros.nodes.testing import get_status_values

from helpers.robot import Robot

STATUS_NAME = "robot/label_node: labels"
# Runs the node's executable, and pauses it after a segment until a file exists. The short job
# could otherwise end before DDS has discovered the subscriber.
PAUSING_WRAPPER = """
import os, runpy, sys, time
from reflect_depth_ros.nodes.label_node import LabelNode

resume_path, sys.argv, on_progress = sys.argv[1], sys.argv[2:], LabelNode._on_progress

def report_and_pause(node, progress):
    on_progress(node, progress)
    while progress.preview_path and not os.path.exists(resume_path):
        time.sleep(0.02)

LabelNode._on_progress = report_and_pause
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def test_label_node_stops_resumes_and_reports_progress(
    ros, share_directory, sim_recording, tmp_path
):
    (tmp_path / "empty").mkdir()
    resume_path = tmp_path / "resume"
    arguments = {
        "bag": f"{sim_recording},{tmp_path / 'empty'}",
        "out": str(tmp_path / "labels"),
        "namespace": "robot",
        "rviz": "true",
    }
    node, rviz = label.plan_processes(arguments, share_directory)
    parameters = {"recipe": "self", "stretch_keyframes": 8, "completion": False}
    node = replace(node, parameters={f"labels.{name}": value for name, value in parameters.items()})
    pausing_node = SimpleNamespace(
        build_command=lambda: [
            sys.executable,
            "-c",
            PAUSING_WRAPPER,
            str(resume_path),
            *node.build_command(),
        ]
    )
    layout = yaml.safe_load(Path(rviz.arguments[1]).read_text())
    (display,) = layout["Visualization Manager"]["Displays"]
    durability = display["Topic"]["Durability Policy"].upper().replace(" ", "_")
    qos = QoSProfile(depth=1, durability=DurabilityPolicy[durability])
    previews = ros.collect_messages(Image, f"{rviz.namespace}/{display['Topic']['Value']}", qos)

    def start_until_paused(percentage):
        """Start the node, and wait for its status after the segment at which it pauses."""
        process = ros.start_process(pausing_node)
        ros.wait_until(lambda: has_status_prefix(f"Stage depth: {percentage}"))
        percentages = {"keyframes": "100%", "depth": percentage}
        assert get_status_values(ros.diagnostics[STATUS_NAME]) == {
            "recording": "room",
            **percentages,
        }
        return process

    def has_status_prefix(prefix):
        return STATUS_NAME in ros.diagnostics and ros.diagnostics[STATUS_NAME].message.startswith(
            prefix
        )

    first = start_until_paused("25%")
    ros.wait_until(lambda: previews)
    assert ros.stop_process(first) == 0 and "Stopped." in ros.log_path.read_text()
    ros.wait_until(
        lambda: get_status_values(ros.diagnostics[STATUS_NAME]).get("code") == FaultCode.INTERRUPTED
    )
    assert not (tmp_path / "labels" / "report.html").exists()

    second = start_until_paused("50%")
    resume_path.touch()
    ros.wait_until(lambda: second.poll() == 0 and has_status_prefix("Done"))
    (track,) = LabelSet(tmp_path / "labels").tracks
    final_status = ros.diagnostics[STATUS_NAME]
    assert (
        final_status.level == DiagnosticStatus.WARN
        and "not a recording" in get_status_values(final_status)["empty"]
    )
    assert get_status_values(final_status)["code"] == FaultCode.INPUT_INVALID
    assert int(get_status_values(final_status)["room"]) == len(track.keyframes) > 16
    assert track.made_by["recipe"] == "self"
    preview = decode_color(previews[-1])
    assert preview.shape[1] > 5 * preview.shape[0] and preview.std() > 20


def test_label_launch_requires_bag_argument(share_directory):
    with pytest.raises(InputError, match="Give bag:="):
        label.plan_processes({}, share_directory)


AVAILABLE_TOPICS = """/tf /tf_static /r1/tf /r1/tf_static /r2/tf /r2/tf_static /scan
/r1/odom /r1/odometry/filtered /r1/depth/image
/r1/camera/image_raw /r1/camera/image_raw/compressed /r1/camera/camera_info
/r2/r1/camera/image_raw /rgbd/image /rgbd/camera_info"""


@pytest.mark.parametrize(
    ("arguments", "topics"),
    [
        ({"namespace": "r1"}, "/r1/camera/image_raw"),
        (
            {"image": "/r1/camera/image_raw/compressed", "pose_topic": "/r1/odom"},
            "/r1/camera/image_raw/compressed /r1/odom",
        ),
        (
            {"namespace": "/r1", "depth": "/rgbd/image"},
            "/r1/camera/image_raw /rgbd/image /rgbd/camera_info",
        ),
        ({"namespace": "r1", "tf": "/r2/tf"}, "/r1/camera/image_raw /r2/tf /r2/tf_static"),
    ],
)
def test_only_required_topics_are_recorded(share_directory, arguments, topics):
    command, _ = record.plan_processes(arguments, share_directory)
    pattern = command[command.index("--regex") + 1]
    recorded_topics = {topic for topic in AVAILABLE_TOPICS.split() if re.search(pattern, topic)}
    tf_topics = {"/tf", "/tf_static", "/r1/tf", "/r1/tf_static"}
    assert recorded_topics == {*tf_topics, "/r1/camera/camera_info", *topics.split()}


def test_monitor_reports_each_missing_topic_until_it_arrives(ros, share_directory):
    _, command = record.plan_processes({"image": "/r1/depth/image"}, share_directory)
    monitor = ros.start_process(SimpleNamespace(build_command=lambda: command))

    def get_codes():
        return {
            name.split()[-1]: get_status_values(entry).get("code")
            for name, entry in ros.diagnostics.items()
        }

    silent_codes = dict.fromkeys(("image", "camera_info", "tf"), FaultCode.TOPIC_SILENT)
    ros.wait_until(lambda: get_codes() == silent_codes)
    ros.wait_until(lambda: re.search(r"ERROR.*/r1/depth/image", ros.log_path.read_text()))
    robot = Robot(ros, "/r1/tf")
    ros.wait_until(lambda: get_codes() == silent_codes | {"tf": None})
    camera = robot.add_camera("/r1/")
    ros.wait_until(lambda: get_codes() == dict.fromkeys(silent_codes))
    ros.wait_until(lambda: ros.node.count_subscribers("/r1/depth/image") == 0)
    robot.remove_camera(camera)
    ros.wait_until(lambda: get_codes() == silent_codes | {"tf": None})
    assert ros.stop_process(monitor) == 0


def test_record_launch_rejects_existing_output_directory(share_directory, tmp_path):
    with pytest.raises(InputError, match="already exists"):
        record.plan_processes({"out": str(tmp_path)}, share_directory)
