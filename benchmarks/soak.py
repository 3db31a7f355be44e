"""Run the launch file's nodes on a looping bag, overloaded and with injected faults.

    python benchmarks/soak.py [RECORDING] [--minutes 30] [--params-file FILE]

The playback speed rises until the nodes receive at least twice the images that they process.
Every second lap has a fault. At the end the nodes are killed, and must restore their map.
It exits with 1 on a crash, a lap that does not recover, or growing memory or latency. With no
recording it renders one. The camera and the subscribers are this process, and share the cores.
"""

import argparse
import resource
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from itertools import cycle
from pathlib import Path

import numpy as np
import psutil
from nav_msgs.msg import OccupancyGrid
from sensor_msgs.msg import Image, PointCloud2
from std_srvs.srv import Trigger
from visualization_msgs.msg import MarkerArray

from reflect_depth_ros.geometry.trajectory import Pose
from reflect_depth_ros.geometry.transforms import invert_transform
from reflect_depth_ros.messages.builder import BAG_BUILDER
from reflect_depth_ros.messages.image_decoding import decode_color
from reflect_depth_ros.messages.types import TF, RawMessage
from reflect_depth_ros.nodes.launch_plans.pipeline import plan_processes
from reflect_depth_ros.nodes.player import Player, iterate_in_real_time
from reflect_depth_ros.nodes.testing import Harness, get_status_values, isolate_ros_environment
from reflect_depth_ros.recordings import open_recording
from reflect_depth_ros.simulation import SimulationConfig, simulate_recording

ROOT = Path(__file__).resolve().parents[1]
SPEEDS = 1, 1.25, 1.5, 2, 2.5, 3, 4, 6, 8, 12, 16
MIN_OVERLOAD = 2  # images sent for each one processed
MAX_GROWTH = {"memory": 1.1, "latency": 1.25}  # from the second fifth of the run to the last
MessageFilter = Callable[[RawMessage], RawMessage | None]


@dataclass(frozen=True)
class LapResult:
    """The measurements of one playback of the recording."""

    sent_count: int
    latencies_ms: list[float]  # of each depth image
    obstacle_message_count: int
    duration_s: float
    memory_mb: float
    map_values: dict[str, str]

    @property
    def overload(self) -> float:
        return self.sent_count / max(len(self.latencies_ms), 1)


def get_stamp_bytes(data: bytes) -> bytes:
    """Return the stamp of a serialised message that starts with a header."""
    return bytes(data[4:12])


class SoakTest:
    """Plays a recording to the nodes in laps, and injects faults."""

    def __init__(self, ros: Harness, path: Path, output_directory: Path, params_file: str) -> None:
        recording = open_recording(path)
        self.ros, self.topic, self.speed = ros, recording.topics["image"], 1.0
        self.messages, self.player = list(recording.iter_messages()), Player(ros.node)
        self.counts: Counter[str] = Counter()
        self._sent_s: dict[bytes, float] = {}
        self._latencies_ms: list[float] = []
        ros.node.create_subscription(Image, "depth/image", self._record_latency, 5, raw=True)
        clouds = "obstacles", "obstacles/confident", "semantic_voxels"
        subscriptions = [
            (MarkerArray, "mesh"),
            (OccupancyGrid, "occupancy_grid"),
            (Image, "depth/preview"),
        ]
        for message_type, name in [*subscriptions, *((PointCloud2, name) for name in clouds)]:
            ros.node.create_subscription(
                message_type, name, self._create_counter(name), 20, raw=True
            )
        self._services = [
            ros.node.create_client(Trigger, f"map_node/{name}")
            for name in ("save_mesh", "save_map", "load_map")
        ]
        for message in self.messages:
            self.player.advertise_topic(message.topic, message.msgtype)
        nodes = plan_processes(
            {"bag": str(path), "use_sim_time": "false", "params_file": params_file}, ROOT
        )[0]
        # Stamps advance faster than real time here, which multiplies every frame's age.
        overrides = {
            "node.output_dir": str(output_directory),
            "node.autosave_s": 5.0,
            "node.stale_s": 1.0,
        }
        self._launch = replace(nodes, parameters=nodes.parameters | overrides)
        self.start_nodes()
        self._viewer = ros.start_suspended_viewer()

    def start_nodes(self) -> None:
        self.nodes = self.ros.start_process(self._launch)
        self.ros.wait_until(lambda: self.player.has_subscribers([self.topic]), timeout_s=3600)
        self.ros.spin_for_duration(0.5)

    def play_lap(self, modify: MessageFilter = lambda message: message) -> LapResult:
        self._latencies_ms, started_s, before = [], time.monotonic(), self.counts.copy()
        accelerated = (m._replace(log_ns=round(m.log_ns / self.speed)) for m in self.messages)
        for scheduled, message in zip(
            iterate_in_real_time(accelerated, self._spin_node), self.messages, strict=True
        ):
            if scheduled.topic == self.topic:
                self.counts["sent"] += 1
                self._sent_s[get_stamp_bytes(message.data)] = time.monotonic()
            if filtered := modify(message):
                self.player.publish_message(filtered)
        if self.nodes.poll() is not None:
            sys.exit(f"The nodes crashed:\n{self.ros.log_path.read_text()}")
        lap_counts, memory_mb = (
            self.counts - before,
            psutil.Process(self.nodes.pid).memory_info().rss / 1e6,
        )
        duration_s, stats = time.monotonic() - started_s, self.ros.diagnostics["map_node: map"]
        return LapResult(
            lap_counts["sent"],
            self._latencies_ms,
            lap_counts["obstacles"],
            duration_s,
            memory_mb,
            get_status_values(stats),
        )

    def get_fault_injectors(self) -> dict[str, Callable[[], object]]:
        """Return, by name, functions that each play at least one lap with a fault."""
        return {
            "camera restarts": self._restart_camera,
            "resolution halves": lambda: self.play_lap(
                self._create_image_filter(lambda rgb: rgb[::2, ::2])
            ),
            "images are dark": lambda: self.play_lap(self._create_image_filter(np.zeros_like)),
            "images are truncated": lambda: self.play_lap(
                self._create_image_filter(np.asarray, truncate=True)
            ),
            "poses stop": lambda: self.play_lap(lambda m: None if m.msgtype == TF else m),
            "poses are inverted": lambda: self.play_lap(_create_pose_filter(invert_transform)),
            "poses are NaN": lambda: self.play_lap(
                _create_pose_filter(lambda T: T * [1, 1, 1, np.nan])
            ),
            "disk is full": lambda: self._play_lap_during(self._simulate_full_disk()),
            "map is saved and loaded": self._save_and_load_map,
            "nodes freeze for 2 s": self._suspend_nodes,
            "viewer resumes": lambda: self._play_lap_during(self._resume_viewer()),
        }

    def _play_lap_during(self, fault: AbstractContextManager) -> None:
        with fault:
            self.play_lap()

    def _create_image_filter(
        self, modify: Callable[[np.ndarray], np.ndarray], truncate: bool = False
    ) -> MessageFilter:
        def filter_message(message: RawMessage) -> RawMessage:
            if message.topic != self.topic:
                return message
            original = message.deserialize_message()
            image = BAG_BUILDER.build_image(original.header, modify(decode_color(original)))
            image.data = image.data[: 1000 if truncate else None]
            return RawMessage.from_message(message.topic, message.log_ns, image)

        return filter_message

    def _restart_camera(self) -> None:
        self.ros.node.destroy_publisher(self.player.publishers.pop(self.topic))
        halfway_ns = self.messages[len(self.messages) // 2].log_ns
        self.play_lap(lambda m: None if m.topic == self.topic and m.log_ns < halfway_ns else m)

    @contextmanager
    def _simulate_full_disk(self) -> Iterator[None]:
        before = resource.prlimit(self.nodes.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(self.nodes.pid, resource.RLIMIT_FSIZE, (1000, before[1]))
        yield
        resource.prlimit(self.nodes.pid, resource.RLIMIT_FSIZE, before)

    @contextmanager
    def _resume_viewer(self) -> Iterator[None]:
        self._viewer.send_signal(signal.SIGCONT)
        yield
        self._viewer.send_signal(signal.SIGSTOP)

    def _save_and_load_map(self) -> None:
        for service in self._services:
            future = service.call_async(Trigger.Request())
            while not future.done():
                self.play_lap()
            self.counts["failed services"] += not future.result().success

    def _suspend_nodes(self) -> None:
        self.nodes.send_signal(signal.SIGSTOP)
        until_s = time.monotonic() + 2

        def resume_when_due(message: RawMessage) -> RawMessage:
            if time.monotonic() > until_s:
                self.nodes.send_signal(signal.SIGCONT)
            return message

        while time.monotonic() < until_s + 0.5:
            self.play_lap(resume_when_due)

    def _spin_node(self, duration_s: float) -> None:
        self.ros.spin_for_duration(max(duration_s, 1e-4))  # receive even if playback is late

    def _record_latency(self, data: bytes) -> None:
        self._latencies_ms.append(1e3 * (time.monotonic() - self._sent_s[get_stamp_bytes(data)]))

    def _create_counter(self, name: str) -> Callable[[bytes], None]:
        return lambda _: self.counts.update([name])


def _create_pose_filter(modify: Callable[[np.ndarray], np.ndarray]) -> MessageFilter:
    def filter_message(message: RawMessage) -> RawMessage:
        if message.topic != "/tf":
            return message
        tf = message.deserialize_message()
        link = tf.transforms[0]
        p, q = link.transform.translation, link.transform.rotation
        pose = Pose.from_matrix(modify(Pose((p.x, p.y, p.z), (q.x, q.y, q.z, q.w)).to_matrix()))
        tf.transforms[0] = BAG_BUILDER.build_tf_message(
            link.header, link.child_frame_id, pose
        ).transforms[0]
        return RawMessage.from_message(message.topic, message.log_ns, tf)

    return filter_message


def summarize_laps(laps: list[LapResult]) -> dict[str, float]:
    latencies_ms = np.concatenate([lap.latencies_ms for lap in laps])
    duration_s = sum(lap.duration_s for lap in laps)
    return {
        "sent_hz": sum(lap.sent_count for lap in laps) / duration_s,
        "processed_hz": len(latencies_ms) / duration_s,
        "latency": np.median(latencies_ms),
        "p99": np.percentile(latencies_ms, 99),
        "memory": np.median([lap.memory_mb for lap in laps]),
        "submaps": int(laps[-1].map_values["submaps"]),
        "blocks": int(laps[-1].map_values["blocks"]),
    }


def run_soak_test(soak: SoakTest, minutes: float) -> list[str]:
    """Print the measurements, and return a description of each failure."""
    for soak.speed in SPEEDS:
        if all(soak.play_lap().overload >= 1.1 * MIN_OVERLOAD for _ in range(3)):  # laps vary
            break
    laps, injected, failures = [], Counter(), []
    end_s = time.monotonic() + 60 * minutes
    for name, fault in cycle(soak.get_fault_injectors().items()):
        fault()
        injected[name] += 1
        laps.append(soak.play_lap())
        if not laps[-1].obstacle_message_count:
            failures.append(f"no obstacles in the lap after: {name}")
        if time.monotonic() > end_s and len(injected) == len(soak.get_fault_injectors()):
            break
    cores = len(psutil.Process().cpu_affinity())
    print(f"{injected.total()} faults of {len(injected)} kinds, at {soak.speed}x on {cores} cores")
    print("Fifth  Sent Hz  Processed Hz  Latency p50/p99 ms  Memory MB  Submaps  Blocks")
    fifths = [summarize_laps(laps[len(laps) * i // 5 : len(laps) * (i + 1) // 5]) for i in range(5)]
    for number, fifth in enumerate(fifths, 1):
        print(
            "{:5} {:8.1f} {:13.1f} {:14.0f}/{:<4.0f} {:10.0f} {:8} {:7}".format(
                number, *fifth.values()
            )
        )
    print("Messages:", ", ".join(f"{count} {name}" for name, count in (+soak.counts).items()))
    if (overload := np.median([lap.overload for lap in laps])) < MIN_OVERLOAD:
        failures.append(f"the bag played at only {overload:.2f} times the rate processed")
    for name, limit in MAX_GROWTH.items():
        if (growth := fifths[-1][name] / fifths[1][name]) > limit:
            failures.append(f"{name} grew {growth:.2f} times")
    if soak.counts["failed services"] or "Traceback" in soak.ros.log_path.read_text():
        failures.append(f"a service or a frame failed:\n{soak.ros.log_path.read_text()}")
    return failures + check_restart(soak, int(laps[-1].map_values["blocks"]))


def check_restart(soak: SoakTest, block_count: int) -> list[str]:
    """Kill and restart the nodes. Return a failure unless 90% of the blocks are restored."""
    ros = soak.ros
    soak.nodes.kill()
    soak.nodes.wait()
    ros.processes.remove(soak.nodes)
    ros.wait_until(lambda: not soak.player.has_subscribers([soak.topic]))
    soak.start_nodes()
    ros.spin_for_duration(2)
    restored_count = int(get_status_values(ros.diagnostics["map_node: map"])["blocks"])
    print(f"After SIGKILL, {restored_count} of {block_count} blocks are restored")
    return ["the map was not restored"] if restored_count < 0.9 * block_count else []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", nargs="?", type=Path, help="with raw images, and poses in TF")
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--params-file", default="")
    parser.add_argument("--log", type=Path, help="keep the nodes' log here")
    arguments = parser.parse_args()
    isolate_ros_environment(ROOT)
    with tempfile.TemporaryDirectory() as temporary:
        path = arguments.recording or Path(temporary) / "simulated"
        if not arguments.recording:
            simulate_recording(SimulationConfig(seed=2, duration_s=10, rate_hz=30), path)
        with Harness(arguments.log or Path(temporary) / "nodes.log") as ros:
            failures = run_soak_test(
                SoakTest(ros, path, Path(temporary), arguments.params_file), arguments.minutes
            )
    print(*failures or ["No crash; memory and latency are flat."], sep="\n")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
