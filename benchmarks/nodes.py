"""Measure the frame rate, latency and memory of the launch file's nodes over DDS.

    python benchmarks/nodes.py [RECORDING] [--params-file FILE] [--frozen-viewer]

RViz's and Nav2's topics are subscribed. With no recording it renders one at 640x480 and 30 Hz.
The camera and the subscribers are this process, and share the cores with the nodes.
"""

import argparse
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import psutil
from diagnostic_msgs.msg import DiagnosticArray
from nav_msgs.msg import OccupancyGrid
from sensor_msgs.msg import Image, PointCloud2
from visualization_msgs.msg import MarkerArray

from reflect_depth_ros.messages.headers import get_stamp_ns
from reflect_depth_ros.nodes.launch_plans.pipeline import plan_processes
from reflect_depth_ros.nodes.player import Player, iterate_in_real_time
from reflect_depth_ros.nodes.testing import (
    Harness,
    extract_pipeline_timings,
    isolate_ros_environment,
)
from reflect_depth_ros.recordings import open_recording
from reflect_depth_ros.simulation import SimulationConfig, simulate_recording

ROOT = Path(__file__).resolve().parents[1]


def record_arrivals(ros: Harness, message_type: type, topic: str) -> dict[int, float]:
    """Subscribe to `topic`, and return a dict that receives the arrival time of each stamp."""
    received_s = {}
    ros.node.create_subscription(
        message_type,
        topic,
        lambda message: received_s.update({get_stamp_ns(message): time.monotonic()}),
        5,
    )
    return received_s


def read_cpu_times_s(process: psutil.Process) -> np.ndarray:
    """Return the CPU time of the whole process and of its main thread."""
    main = next(thread for thread in process.threads() if thread.id == process.pid)
    return np.array([sum(process.cpu_times()[:2]), main.user_time + main.system_time])


def measure_nodes(path: Path, params_file: str, frozen_viewer: bool, log_path: Path) -> None:
    recording = open_recording(path)
    topic = recording.topics["image"]
    sent_s = {}
    with Harness(log_path) as ros:
        depth_s = record_arrivals(ros, Image, "depth/image")
        obstacles_s = record_arrivals(ros, PointCloud2, "obstacles")
        ros.collect_messages(PointCloud2, "obstacles/confident", raw=True)
        ros.collect_messages(OccupancyGrid, "occupancy_grid", raw=True)
        sizes = []
        for message_type, name in (MarkerArray, "mesh"), (Image, "depth/preview"):
            ros.node.create_subscription(
                message_type, name, lambda data: sizes.append(len(data)), 20, raw=True
            )
        reports = ros.collect_messages(DiagnosticArray, "/diagnostics")
        # Read ahead, since a camera does not spend the robot's CPU on decoding files.
        messages, player = list(recording.iter_messages()), Player(ros.node)
        stamps_ns = {
            m.log_ns: get_stamp_ns(m.deserialize_message()) for m in messages if m.topic == topic
        }
        for message in messages:
            player.advertise_topic(message.topic, message.msgtype)
        launch = plan_processes(
            {"bag": str(path), "use_sim_time": "false", "params_file": params_file}, ROOT
        )
        started_s = time.monotonic()
        nodes = psutil.Process(ros.start_process(launch[0]).pid)
        ros.wait_until(lambda: player.has_subscribers([topic]), timeout_s=3600)
        start_up_s = time.monotonic() - started_s
        ros.spin_for_duration(0.5)
        if frozen_viewer:
            ros.start_suspended_viewer()

        cpu_s, peak_bytes = read_cpu_times_s(nodes), 0
        for message in iterate_in_real_time(messages, ros.spin_for_duration):
            if message.topic == topic:
                sent_s[stamps_ns[message.log_ns]] = time.monotonic()
                peak_bytes = max(peak_bytes, nodes.memory_info().rss)
            player.publish_message(message)
        cpu_s = read_cpu_times_s(nodes) - cpu_s
        viewer_bytes = sum(sizes)
        ros.spin_for_duration(0.6)

    played_s = max(sent_s.values()) - min(sent_s.values())
    first_ns = min(obstacles_s)  # only frames from here on are mapped, and only they count
    usable_s = {stamp_ns: at_s for stamp_ns, at_s in depth_s.items() if stamp_ns >= first_ns}
    mapping_s = max(sent_s.values()) - sent_s[first_ns]
    image = next(m.deserialize_message() for m in messages if m.topic == topic)
    size = f"{image.width}x{image.height}" if hasattr(image, "width") else image.format
    print(
        f"{path.name}: {size} at {(len(sent_s) - 1) / played_s:.1f} Hz, {psutil.cpu_count()} cores"
    )
    print(f"  start-up            {start_up_s:.1f} s")
    print(f"  first metric depth  after {played_s - mapping_s:.1f} s of video")
    for name, arrivals_s in (("depth", usable_s), ("obstacles", obstacles_s)):
        ms = np.percentile(
            [1e3 * (arrivals_s[ns] - sent_s[ns]) for ns in arrivals_s], [50, 95, 99, 100]
        )
        rate = f"{(len(arrivals_s) - 1) / mapping_s:.1f} a second"
        print(f"  {name:19} {rate}; latency p50/p95/p99/max {'/'.join(f'{x:.0f}' for x in ms)} ms")
    print(
        f"  nodes' process      {peak_bytes / 1e6:.0f} MB at most, {cpu_s[0] / played_s:.2f} cores"
    )
    print(f"  its executor        {1e3 * cpu_s[1] / len(sent_s):.1f} ms of CPU an image")
    print(f"  RViz's topics       {viewer_bytes * 8e-6 / played_s:.1f} Mbit/s")
    timings = extract_pipeline_timings(reports)
    for name, key, span_s in (("network", "inferred", played_s), ("fusion", "fused", mapping_s)):
        print(f"  {name:19} {sum(interval[key] for interval in timings) / span_s:.1f} a second")
    print_stages(timings)


def print_stages(timings: list[dict[str, float]]) -> None:
    total_ms, frames = Counter(), sum(interval["frames"] for interval in timings)
    for interval in timings:
        total_ms.update(
            {k[:-3]: ms * interval["frames"] for k, ms in interval.items() if k.endswith("_ms")}
        )
    print("  stages")
    for stage, ms in total_ms.most_common():
        print(f"    {stage:17} {ms / frames:5.2f} ms a frame {ms / total_ms.total():4.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", nargs="?", type=Path)
    parser.add_argument("--params-file", default="")
    parser.add_argument(
        "--frozen-viewer", action="store_true", help="add a viewer that never reads"
    )
    arguments = parser.parse_args()
    path = arguments.recording
    isolate_ros_environment(ROOT)
    with tempfile.TemporaryDirectory() as temporary:
        if path is None:
            path = Path(temporary) / "simulated"
            simulate_recording(SimulationConfig(seed=2, duration_s=10, rate_hz=30), path)
        measure_nodes(
            path, arguments.params_file, arguments.frozen_viewer, Path(temporary) / "nodes.log"
        )


if __name__ == "__main__":
    main()
