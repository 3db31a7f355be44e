"""Measure the effect of completion on the depth rate, and the rate of completion_node alone.

    python benchmarks/completion.py RECORDING [--saturated | --alone] [--pairs N]

By default the launch file's nodes run over DDS, without and with completion, with depth and both
semantic clouds subscribed. `--saturated` is the worst case: the nodes get one core and run the
FP32 network on every frame, so that all time for completion reduces the depth rate. `--alone`
runs completion_node on one core, on the recording's own depth.
"""

import argparse
import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
from sensor_msgs.msg import Image, PointCloud2

from reflect_depth_ros.nodes.launch_plans.pipeline import plan_processes
from reflect_depth_ros.nodes.launch_plans.process_spec import ProcessSpec
from reflect_depth_ros.nodes.player import Player, iterate_in_real_time
from reflect_depth_ros.nodes.testing import Harness, isolate_ros_environment
from reflect_depth_ros.recordings import open_recording

ROOT = Path(__file__).resolve().parents[1]
WARM_UP_S = 2.0  # until depth is anchored, a frame costs less
SATURATING_PARAMETERS = {"depth.network_hz": 1000.0, "inference.precision": "fp32"}
TOPICS = {
    "depth/image": Image,
    "semantic_voxels": PointCloud2,
    "semantic_voxels/preview": PointCloud2,
}


def measure_nodes(
    title: str, nodes: ProcessSpec, messages: list, topic: str, use_one_core: bool
) -> float:
    """Play `messages`, print each topic's rate and bandwidth, and return the depth rate."""
    cores, arrivals = sorted(os.sched_getaffinity(0)), {name: [] for name in TOPICS}
    with tempfile.TemporaryDirectory() as temporary, Harness(Path(temporary) / "log") as ros:
        for name, records in arrivals.items():

            def record_arrival(data: bytes, records: list = records) -> None:
                records.append((time.monotonic(), len(data)))

            ros.node.create_subscription(TOPICS[name], name, record_arrival, 5, raw=True)
        player = Player(ros.node)
        for message in messages:
            player.advertise_topic(message.topic, message.msgtype)
        os.sched_setaffinity(0, cores[:1] if use_one_core else cores)
        process = psutil.Process(ros.start_process(nodes).pid)
        os.sched_setaffinity(0, cores[-1:] if use_one_core else cores)
        ros.wait_until(lambda: player.has_subscribers([topic]), timeout_s=3600)
        ros.spin_for_duration(0.5)
        started_s, cpu_s = time.monotonic(), sum(process.cpu_times()[:2])
        for message in iterate_in_real_time(messages, ros.spin_for_duration):
            player.publish_message(message)
        played_s, cpu_s = time.monotonic() - started_s, sum(process.cpu_times()[:2]) - cpu_s
        print(f"{title}: {cpu_s / played_s:.2f} cores, {process.memory_info().rss / 1e6:.0f} MB")
    os.sched_setaffinity(0, cores)
    rates_hz = {}
    for name, records in arrivals.items():
        times_s, sizes = np.reshape([c for c in records if c[0] > started_s + WARM_UP_S], (-1, 2)).T
        if len(times_s) > 1:
            rates_hz[name] = (len(times_s) - 1) / np.ptp(times_s)
            mbit_s = rates_hz[name] * sizes.mean() * 8e-6
            print(f"  {name:24} {rates_hz[name]:5.2f} a second, {mbit_s:.1f} Mbit/s")
    return rates_hz.get("depth/image", 0.0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", type=Path)
    parser.add_argument("--saturated", action="store_true")
    parser.add_argument("--alone", action="store_true")
    parser.add_argument("--pairs", type=int, default=1, help="pairs of runs to average")
    arguments = parser.parse_args()
    isolate_ros_environment(ROOT)
    launch, depth_topics = {"bag": str(arguments.recording), "use_sim_time": "false"}, []
    if arguments.alone:
        launch["depth"], depth_topics = "depth", ["depth"]
    recording = open_recording(arguments.recording, depth_topics=depth_topics)
    messages, nodes = list(recording.iter_messages()), plan_processes(launch, ROOT)[0]
    if arguments.alone:
        alone = replace(nodes, executable="completion_node")
        measure_nodes(
            "completion_node", alone, messages, recording.topics["depth"], use_one_core=True
        )
        return
    rates_hz = []
    for title, enabled in (
        ("Without completion", False),
        ("With completion", True),
    ) * arguments.pairs:
        overrides = {"completion.enabled": enabled}
        overrides |= SATURATING_PARAMETERS if arguments.saturated else {}
        configured_nodes = replace(nodes, parameters=nodes.parameters | overrides)
        topic = recording.topics["image"]
        rates_hz.append(
            measure_nodes(title, configured_nodes, messages, topic, arguments.saturated)
        )
    print(f"The depth rate changes by {sum(rates_hz[1::2]) / sum(rates_hz[::2]) - 1:+.1%}")


if __name__ == "__main__":
    main()
