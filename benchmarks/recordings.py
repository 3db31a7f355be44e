"""Measure the cost of input: reading each kind of recording, rectification and TF.

    python benchmarks/recordings.py

Times are CPU time on one thread. Reading is compared, at two lengths, with only decoding the
same images. Rectification is compared with a full-size remap followed by a resize.
"""

import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from reflect_depth_ros.config import InputConfig
from reflect_depth_ros.geometry import Calibration, Camera, Rectifier
from reflect_depth_ros.geometry.trajectory import Pose
from reflect_depth_ros.image_io.files import encode_jpeg
from reflect_depth_ros.ingest.frame_synchronizer import FrameSynchronizer
from reflect_depth_ros.messages.builder import BAG_BUILDER
from reflect_depth_ros.recordings import TumWriter, open_recording
from reflect_depth_ros.recordings.bag.writer import write_bag

FRAME_NS = 33_333_333


def measure_cpu_ms(function, repeat_count=1):
    started_s = time.process_time()
    for _ in range(repeat_count):
        function()
    return (time.process_time() - started_s) * 1000 / repeat_count


def create_image(width, height):
    coarse = np.random.default_rng(0).integers(0, 256, (height // 8, width // 8, 3), np.uint8)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def measure_read_ms(path):
    return measure_cpu_ms(lambda: sum(1 for _ in open_recording(path).frames()))


def measure_reading(root: Path, frame_count: int) -> None:
    rgb, tum_directory = create_image(640, 480), root / "tum"
    with TumWriter(tum_directory, Camera.from_fov(640, 480, 70)) as writer:
        for index in range(frame_count):
            writer.add_frame(10**18 + index * FRAME_NS, np.eye(4), rgb)
    paths = {"TUM directory, JPEG": tum_directory}
    for storage in ("sqlite3", "mcap"):
        for kind in ("JPEG", "rgb8"):
            path = paths[f"{storage}, {kind}"] = root / f"{storage}_{kind}"
            write_bag(open_recording(tum_directory).iter_messages(kind == "JPEG"), path, storage)
    jpeg = np.frombuffer(encode_jpeg(rgb), np.uint8)
    decode_ms = measure_cpu_ms(lambda: cv2.imdecode(jpeg, cv2.IMREAD_COLOR), 100)
    for name, path in paths.items():
        frame_ms = measure_read_ms(path) / frame_count
        print(f"| {name} | {frame_count} | {frame_ms:.2f} | {frame_ms / decode_ms:.2f}x |")


def measure_rectification(width: int, height: int) -> None:
    camera, rgb = Camera.from_fov(width, height, 70), create_image(width, height)
    D, size = (-0.3, 0.1, 0.0, 0.0, 0.0), (320, 320 * height // width)
    rectifier = Rectifier(Calibration(camera, camera, "plumb_bob", D), *size)
    maps = cv2.initUndistortRectifyMap(
        camera.K, np.array(D), None, camera.K, (width, height), cv2.CV_16SC2
    )

    def remap_and_resize():
        cv2.resize(cv2.remap(rgb, *maps, cv2.INTER_LINEAR), size, interpolation=cv2.INTER_AREA)

    rectifier.color(rgb)
    one_step_ms, two_step_ms = (
        measure_cpu_ms(lambda: rectifier.color(rgb), 50),
        measure_cpu_ms(remap_and_resize, 50),
    )
    speedup = two_step_ms / one_step_ms
    print(f"| {width}x{height} | {one_step_ms:.2f} | {two_step_ms:.2f} | {speedup:.1f}x |")


def measure_transforms() -> None:
    poses, identity = (
        FrameSynchronizer(InputConfig()).poses,
        Pose((0.0, 0.0, 0.0), (0.0, 0.0, 0.0, 1.0)),
    )
    poses.add_tf(
        BAG_BUILDER.build_tf_message(BAG_BUILDER.build_header(0, "base_link"), "optical", identity),
        static=True,
    )
    stamps_ns = range(0, 100 * 10**9, 10**7)
    messages = [
        BAG_BUILDER.build_tf_message(BAG_BUILDER.build_header(t, "odom"), "base_link", identity)
        for t in stamps_ns
    ]
    add_us = (
        measure_cpu_ms(lambda: [poses.add_tf(message) for message in messages])
        * 1000
        / len(messages)
    )
    lookup_us = (
        measure_cpu_ms(lambda: poses.lookup_T_odom_cam("optical", stamps_ns[-5] + 1), 1000) * 1000
    )
    print(f"\nTF: {add_us:.1f} µs to add a transform, {lookup_us:.0f} µs to look up a pose")


def main() -> None:
    cv2.setNumThreads(1)
    print("| 640x480 | Frames | ms a frame, opening included | Against JPEG decoding |")
    print("|---|---|---|---|")
    for frame_count in (60, 600):
        with tempfile.TemporaryDirectory() as root:
            measure_reading(Path(root), frame_count)
    print("\n| To 320 wide | One remap, ms | Remap, then resize, ms | Gain |\n|---|---|---|---|")
    for size in ((640, 480), (1920, 1080)):
        measure_rectification(*size)
    measure_transforms()


if __name__ == "__main__":
    main()
