"""The nodes of everything.py. Run in the directory that has `small` and `large`."""

import time
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import psutil
from everything import BENCHMARK_DIRECTORY, SIZES, print_row, print_table_header, read_peak_mb
from sensor_msgs.msg import Image, PointCloud2

from reflect_depth_ros.messages.builder import BAG_BUILDER
from reflect_depth_ros.messages.headers import get_stamp_ns
from reflect_depth_ros.messages.image_decoding import decode_color, decode_depth
from reflect_depth_ros.messages.types import CAMERA_INFO, IMAGE, RawMessage
from reflect_depth_ros.nodes.launch_plans import label as label_plan
from reflect_depth_ros.nodes.launch_plans.pipeline import plan_processes
from reflect_depth_ros.nodes.launch_plans.process_spec import ProcessSpec
from reflect_depth_ros.nodes.player import Player, iterate_in_real_time
from reflect_depth_ros.nodes.testing import Harness, isolate_ros_environment
from reflect_depth_ros.recordings import TumRecording, open_recording

MEASUREMENT_S = 2.5
NODES = {  # executable: whether it reads depth, and the output that is timed
    "pipeline_host": (False, Image, "depth/image"),
    "depth_node": (False, Image, "depth/image"),
    "map_node": (True, PointCloud2, "obstacles"),
    "completion_node": (True, PointCloud2, "semantic_voxels"),
}


def resize_message(message: RawMessage, room: TumRecording, size: tuple[int, int]) -> RawMessage:
    if message.msgtype not in (IMAGE, CAMERA_INFO):
        return message
    payload = message.deserialize_message()
    if message.msgtype == CAMERA_INFO:
        payload = BAG_BUILDER.build_camera_info(payload.header, room.calibration.with_size(*size))
    else:
        pixels = decode_color(payload) if payload.encoding == "rgb8" else decode_depth(payload)
        payload = BAG_BUILDER.build_image(
            payload.header, cv2.resize(pixels, size, interpolation=cv2.INTER_NEAREST)
        )
    return RawMessage.from_message(message.topic, message.log_ns, payload)


def measure_node(
    executable: str, room: TumRecording, messages: list[RawMessage], size: tuple[int, int]
) -> None:
    """Print one table row. The camera is already running when the node starts, as on a robot."""
    reads_depth, output_type, output = NODES[executable]
    image, depth = "/camera/image_raw", "/camera/depth/image_raw"
    (nodes,) = plan_processes(
        {"image": image, "depth": depth * reads_depth}, BENCHMARK_DIRECTORY.parent
    )
    sent_s, received_s = {}, {}

    def record_arrival(message: Image | PointCloud2) -> None:
        if decode_depth(message).any() if output_type is Image else message.width:
            received_s.setdefault(get_stamp_ns(message), time.monotonic())

    with Harness(Path("nodes.log")) as ros:
        player = Player(ros.node)
        ros.node.create_subscription(output_type, output, record_arrival, 5)
        started_s = time.monotonic()
        process = psutil.Process(ros.start_process(replace(nodes, executable=executable)).pid)
        for message in iterate_in_real_time(messages, ros.spin_for_duration):
            if reads_depth or "depth" not in message.topic:
                player.publish_message(resize_message(message, room, size))
                sent_s[message.log_ns] = time.monotonic()
            if not received_s:
                cpu_s = sum(process.cpu_times()[:2])
            elif time.monotonic() > min(received_s.values()) + MEASUREMENT_S:
                break
        if not received_s:
            raise SystemExit(f"{executable} published no {output}:\n{ros.log_path.read_text()}")
        first_s, cpu_s = min(received_s.values()), sum(process.cpu_times()[:2]) - cpu_s
        measured_s, memory_mb = time.monotonic() - first_s, read_peak_mb(process.pid)
    latency_ms = np.median([1e3 * (received_s[ns] - sent_s[ns]) for ns in received_s])
    print_row(
        f"`{executable}`: `{output}`",
        "×".join(map(str, size)),
        f"{first_s - started_s:.1f}",
        f"{(len(received_s) - 1) / measured_s:.1f}",
        round(latency_ms),
        f"{cpu_s / measured_s:.2f}",
        round(memory_mb),
    )


def measure_label_node(node: ProcessSpec) -> tuple[float, float, float]:
    """Return the seconds until its first diagnostics and until it exits, and its peak MB."""
    with Harness(Path("nodes.log")) as ros:
        started_s, process, peaks_mb = time.monotonic(), ros.start_process(node), []
        ros.wait_until(lambda: ros.diagnostics or process.poll() == 0)
        first_s = time.monotonic() - started_s
        ros.wait_until(
            lambda: peaks_mb.append(read_peak_mb(process.pid)) or process.poll() == 0, 3600
        )
    return first_s, time.monotonic() - started_s, max(peaks_mb)


def main() -> None:
    isolate_ros_environment(BENCHMARK_DIRECTORY.parent)
    room = open_recording("large/room", depth_topics=["depth"])
    messages = list(room.iter_messages())
    caption = "Nodes, fed at 15 Hz over DDS. `pipeline_host` is what the launch file starts."
    headings = "Image", "Start to first output, s", "Outputs a second", "Median latency, ms"
    print_table_header(caption, "Node and output", *headings, "Cores", "MB")
    for executable in NODES:
        for factor in SIZES.values():
            measure_node(
                executable, room, messages, (round(320 * factor**0.5), round(240 * factor**0.5))
            )

    print_table_header(
        "`label_node`, with the recipe `self`.", "Video", "Start-up, s", "Whole run, s", "MB"
    )
    for size in SIZES:
        (node,) = label_plan.plan_processes(
            {"bag": f"{size}/room", "out": f"{size}/node"}, BENCHMARK_DIRECTORY.parent
        )
        first_s, total_s, memory_mb = measure_label_node(
            replace(node, parameters={"labels.recipe": "self"})
        )
        print_row(size, f"{first_s:.1f}", f"{total_s:.1f}", round(memory_mb))


if __name__ == "__main__":
    main()
