"""Measure the delay until a person who enters the view is in `obstacles`, at 640x480 and 30 Hz.

    python benchmarks/person.py

The robot is stationary from the start. A person crosses 1.5 m ahead, several times. The delay
is from sending the first image that they fill 1% of, to receiving a cloud with five points
within 35 cm of them.
"""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from sensor_msgs.msg import PointCloud2

from reflect_depth_ros import Camera
from reflect_depth_ros.geometry.transforms import transform_points
from reflect_depth_ros.messages.headers import get_stamp_ns
from reflect_depth_ros.nodes.launch_plans.pipeline import plan_processes
from reflect_depth_ros.nodes.player import Player, iterate_in_real_time
from reflect_depth_ros.nodes.testing import Harness, isolate_ros_environment
from reflect_depth_ros.recordings import TumWriter, open_recording
from reflect_depth_ros.simulation.interiors.rooms import make_room
from reflect_depth_ros.simulation.rendering.camera_model import (
    compute_exposure_gain,
    convert_to_rgb8,
)
from reflect_depth_ros.simulation.rendering.renderer import Renderer
from reflect_depth_ros.simulation.scene import Label, transform_parts
from reflect_depth_ros.simulation.trajectories import build_camera_pose

ROOT = Path(__file__).resolve().parents[1]
CAMERA = Camera.from_fov(640, 480, 60)
CROSSING_COUNT = 9
FRAMES_PER_CROSSING = 37  # prime, so that crossings start at every phase of the network's period
SPEED_M_S = 1.2


def record_crossings(path):
    """Write the recording. Return the pose, and each crossing's person positions by stamp."""
    room, rng = make_room(0, features=(), floor_m=(8.0, 8.0)), np.random.default_rng(0)
    T_world_cam = build_camera_pose(np.array([1.25, 6.75, 0.3]), -np.pi / 4, 0.07, 0)
    forward, right = np.array([1, -1, 0]) / 2**0.5, np.array([-1, -1, 0]) / 2**0.5
    # Furniture on the person's path would count as a detection.
    parts = [
        part
        for part in room.scene.parts
        if part.label <= Label.WINDOW
        or np.linalg.norm(part.vertices_m - T_world_cam[:3, 3], axis=1).min() > 3
    ]
    renderer = Renderer(replace(room.scene, parts=parts), room.person.build_parts(0))
    renderer.set_moving_parts(transform_parts(room.person.build_parts(0), (50, 0, 0)))
    empty, crossings = (
        renderer.render_view(CAMERA, T_world_cam),
        [{} for _ in range(CROSSING_COUNT)],
    )
    with TumWriter(path, CAMERA, floor_z_m=0.0) as writer:
        for index in range(-60, CROSSING_COUNT * FRAMES_PER_CROSSING):
            (crossing, frame), stamp_ns, view = (
                divmod(index, FRAMES_PER_CROSSING),
                10**18 + index * 33_333_333,
                empty,
            )
            if index >= 0:
                side, walked_m = (-1) ** (crossing // 2), SPEED_M_S * frame / 30
                position_m = (
                    T_world_cam[:3, 3] * (1, 1, 0) + 1.5 * forward + side * (1.6 - walked_m) * right
                )
                renderer.set_moving_parts(
                    transform_parts(
                        room.person.build_parts(walked_m + crossing), position_m, side * -np.pi / 4
                    )
                )
                view = renderer.render_view(CAMERA, T_world_cam)
                if crossings[crossing] or np.mean(view.depth_m < empty.depth_m - 0.01) > 0.01:
                    crossings[crossing][stamp_ns] = position_m
            exposed = view.radiance * compute_exposure_gain(empty.radiance)
            writer.add_frame(
                stamp_ns, T_world_cam, convert_to_rgb8(rng, exposed, np.zeros(2), 0.7, 0.01)
            )
    return T_world_cam, crossings


def play_recording(path, log_path):
    recording, sent_s, clouds = open_recording(path), {}, {}
    topic, messages = recording.topics["image"], list(recording.iter_messages())
    stamps_ns = {
        m.log_ns: get_stamp_ns(m.deserialize_message()) for m in messages if m.topic == topic
    }
    with Harness(log_path) as ros:
        ros.node.create_subscription(
            PointCloud2,
            "obstacles",
            lambda cloud: clouds.update({get_stamp_ns(cloud): (time.monotonic(), cloud)}),
            5,
        )
        player = Player(ros.node)
        for message in messages:
            player.advertise_topic(message.topic, message.msgtype)
        ros.start_process(plan_processes({"bag": str(path), "use_sim_time": "false"}, ROOT)[0])
        ros.wait_until(lambda: player.has_subscribers([topic]))
        ros.spin_for_duration(0.5)
        for message in iterate_in_real_time(messages, ros.spin_for_duration):
            if message.topic == topic:
                sent_s[stamps_ns[message.log_ns]] = time.monotonic()
            player.publish_message(message)
        ros.spin_for_duration(0.5)
    return sent_s, clouds


def has_person_points(cloud, T_world_cam, position_m):
    points_m = np.frombuffer(cloud.data, "<f4").reshape(-1, cloud.point_step // 4)[:, :3]
    offsets_m = transform_points(T_world_cam, points_m) - position_m
    return np.sum((np.hypot(*offsets_m[:, :2].T) < 0.35) & (offsets_m[:, 2] > 0.1)) >= 5


def main():
    isolate_ros_environment(ROOT)
    with tempfile.TemporaryDirectory() as temporary:
        T_world_cam, crossings = record_crossings(path := Path(temporary) / "crossings")
        sent_s, clouds = play_recording(path, Path(temporary) / "nodes.log")
    delays_ms = []
    for positions_m in crossings:
        detections_s = [
            clouds[ns][0]
            for ns in positions_m
            if ns in clouds and has_person_points(clouds[ns][1], T_world_cam, positions_m[ns])
        ]
        delays_ms.append(1e3 * (min(detections_s, default=np.inf) - sent_s[min(positions_m)]))
    empty_scene_clouds = [cloud for ns, (_, cloud) in clouds.items() if ns < 10**18]
    false_count = sum(
        has_person_points(cloud, T_world_cam, next(iter(positions.values())))
        for cloud in empty_scene_clouds
        for positions in crossings
    )
    print(
        f"In obstacles after {np.round(delays_ms).tolist()} ms; median {np.median(delays_ms):.0f}"
    )
    print(f"False detections in the empty scene: {false_count} in {len(empty_scene_clouds)} clouds")


if __name__ == "__main__":
    main()
