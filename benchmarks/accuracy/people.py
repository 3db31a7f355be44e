"""Measure what a simulated person leaves in the mesh and in the occupancy grid.

    python benchmarks/accuracy/people.py [SEED...] [--work DIRECTORY]

A camera 0.3 m high drives at 0.1 m/s for 3 s and stops. A person then crosses 1.5 m ahead, or stops
there for 10 s and leaves. Vertices and cells count if they are within 40 cm of the person's path;
vertices also need a height of 15 cm to 1.9 m.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from reflect_depth_ros import Camera, Pipeline
from reflect_depth_ros.config.flat import from_flat
from reflect_depth_ros.recordings import TumWriter, open_recording
from reflect_depth_ros.simulation.interiors.rooms import make_room
from reflect_depth_ros.simulation.rendering import camera_model
from reflect_depth_ros.simulation.rendering.renderer import Renderer
from reflect_depth_ros.simulation.scene import Label, transform_parts
from reflect_depth_ros.simulation.trajectories import build_camera_pose

CAMERA = Camera.from_fov(320, 240, 60)
RATE_HZ = 10
STOP_M = np.array([1.25, 6.75, 0])
FORWARD, RIGHT = np.array([1, -1, 0]) / 2**0.5, np.array([-1, -1, 0]) / 2**0.5
DRIVE_S, WALK_S, CLEAR_S = 3.0, 2.4, 1.0  # the walk is from 1.2 m left to 1.2 m right
SOURCES = {  # name: (settings, depth topics)
    "colour": ({}, []),
    "colour, motion only": ({"depth.detect_people": False}, []),
    "sensor depth": ({}, ["depth"]),
    "colour, no detection": ({"depth.detect_people": False, "map.settle_s": 0}, []),
}


def record_person(path, seed, standing_s):
    room, rng = make_room(seed, features=(), floor_m=(8.0, 8.0)), np.random.default_rng(seed)
    parts = [
        part
        for part in room.scene.parts
        if part.label <= Label.WINDOW
        or np.linalg.norm(part.vertices_m[:, :2] - STOP_M[:2], axis=1).min() > 3
    ]
    renderer = Renderer(replace(room.scene, parts=parts), room.person.build_parts(0))
    previous_state = gain = None
    with TumWriter(path, CAMERA, floor_z_m=0.0) as writer:
        for index in range(round((DRIVE_S + WALK_S + standing_s + CLEAR_S) * RATE_HZ) + 1):
            time_s = index / RATE_HZ - DRIVE_S
            walked_m = time_s - np.clip(time_s - WALK_S / 2, 0, standing_s)
            position_m = STOP_M + 0.1 * min(time_s, 0) * FORWARD + (0, 0, 0.3)
            T_world_cam = build_camera_pose(position_m, -np.pi / 4, 0.07, 0)
            if (state := round(min(walked_m, WALK_S), 3)) != previous_state:
                person_m = STOP_M + 1.5 * FORWARD + (walked_m - WALK_S / 2) * RIGHT
                person_m += (0, 0, 0 if 0 <= state < WALK_S else 50)
                person = transform_parts(room.person.build_parts(walked_m), person_m, 2.36)
                renderer.set_moving_parts(person)
                view, previous_state = renderer.render_view(CAMERA, T_world_cam), state
            gain = gain or camera_model.compute_exposure_gain(view.radiance)
            rgb = camera_model.convert_to_rgb8(rng, view.radiance * gain, np.zeros(2), 0.7, 0.01)
            noise = 1 + 0.003 * rng.standard_normal(view.depth_m.shape, np.float32)
            stamp_ns = 10**18 + index * 10**9 // RATE_HZ
            writer.add_frame(stamp_ns, T_world_cam, rgb, view.depth_m * noise)


def is_on_path(points_m):
    offsets_m = points_m[:, :2] - (STOP_M + 1.5 * FORWARD)[:2]
    return (np.abs(offsets_m @ FORWARD[:2]) < 0.4) & (np.abs(offsets_m @ RIGHT[:2]) < 1.2)


def count_traces(tsdf):
    """Return the number of mesh vertices and of occupied cells on the person's path."""
    vertices_m, grid = tsdf.mesh().vertices_m, tsdf.occupancy_grid()
    is_raised = (vertices_m[:, 2] > 0.15) & (vertices_m[:, 2] < 1.9)
    cells_m = (np.argwhere(grid.cells == 100)[:, ::-1] + 0.5) * grid.resolution_m
    return is_on_path(vertices_m[is_raised]).sum(), is_on_path(cells_m + grid.origin_m[:2]).sum()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", type=int, nargs="*", default=[0, 1])
    parser.add_argument("--work", type=Path, help="keep the rendered recordings here")
    args = parser.parse_args()
    print("| Room | Stands | Input | Most vertices | Most cells | Cells 1 s after |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary:
        for seed, standing_s in ((seed, time_s) for seed in args.seeds for time_s in (0, 10)):
            path = (args.work or Path(temporary)) / f"person_{seed}_{standing_s}"
            if not path.exists():
                record_person(path, seed, standing_s)
            for name, (settings, depth_topics) in SOURCES.items():
                pipeline, counts = Pipeline(from_flat(settings), predict=not depth_topics), []
                frames = open_recording(path, depth_topics=depth_topics).frames()
                for index, frame in enumerate(frames):
                    pipeline.process(frame)
                    if index >= DRIVE_S * RATE_HZ and index % 4 == 0:
                        counts.append(count_traces(pipeline.map))
                values = *np.max(counts, axis=0), count_traces(pipeline.map)[1]
                print(f"| {seed} | {standing_s} s | {name} | {' | '.join(map(str, values))} |")


if __name__ == "__main__":
    main()
