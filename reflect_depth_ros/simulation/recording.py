"""Renders a camera's motion through a room, and writes it as a recording with ground truth."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from ..config.simulation import SimulationConfig
from ..console import track_progress
from ..geometry import Camera
from ..geometry.transforms import invert_transform
from ..mapping import Mesh
from ..recordings import TumWriter
from ..recordings.tum.index_files import POSE_HEADING, format_pose, format_stamp
from .interiors.rooms import make_room
from .rendering.camera_model import ImageSensor
from .rendering.renderer import RenderedView, Renderer
from .scene import Label, Part, merge_parts, transform_parts
from .trajectories import CameraPath, Route, simulate_odometry

FORMAT_VERSION = 1
# The first frame's stamp; fixed, so that recordings are reproducible.
_START_NS = 1_700_000_000 * 10**9
_WALKING_SPEED_M_S = 0.8  # of the person, against the route's direction
_PERSON_START_M = 3.0  # along the route, ahead of the camera


@dataclass(frozen=True)
class SimulatedFrame:
    """One camera image, with its poses and its ground truth in `view`."""

    stamp_ns: int
    T_world_cam: np.ndarray
    T_odom_cam: np.ndarray  # the reported pose, with odometry error
    rgb: np.ndarray
    view: RenderedView


class Simulation:
    """The room, the camera and the frame times that `config` describes."""

    def __init__(self, config: SimulationConfig) -> None:
        self.config = config
        self.camera = Camera.from_fov(config.width, config.height, config.fov_deg)
        self.room = make_room(
            config.seed, config.furniture, config.features, config.glossy_floor, beds=config.beds
        )
        self.times_s = np.arange(max(1, round(config.duration_s * config.rate_hz))) / config.rate_hz
        self._route = Route(self.room.route_m)

    def render_frames(self) -> Iterator[SimulatedFrame]:
        """Yield one frame for each of `times_s`. The result depends only on `config`."""
        config, rng = self.config, np.random.default_rng([self.config.seed, 2])
        path = CameraPath(rng, self._route, config)
        T_odom_cams = simulate_odometry(
            rng, [path.compute_pose(t) for t in self.times_s], config.odometry_error
        )
        renderer = Renderer(self.room.scene, self._place_person(0) if config.person else None)
        sensor = ImageSensor(rng, self.camera, config)
        for stamp_s, T_odom_cam in zip(self.times_s, T_odom_cams, strict=True):
            time_s = stamp_s + config.clock_offset_s
            if config.person:
                renderer.set_moving_parts(self._place_person(time_s))
            T_world_cam = path.compute_pose(time_s)
            view = renderer.render_view(self.camera, T_world_cam)
            T_start_end = invert_transform(T_world_cam) @ path.compute_pose(
                time_s + config.shutter_s
            )
            rgb = sensor.capture_image(view, T_start_end, time_s)
            yield SimulatedFrame(
                _START_NS + round(stamp_s * 1e9), T_world_cam, T_odom_cam, rgb, view
            )

    def build_mesh(self) -> Mesh:
        """Return a mesh of all the room's surfaces, even occluded ones, without the person."""
        parts = [part for part in self.room.scene.parts if part.label != Label.EMPTY]
        vertices_m, triangles = merge_parts(parts)
        normals = np.concatenate([part.normals for part in parts])[triangles[:, 0]]
        edges_m = np.diff(vertices_m[triangles], axis=1)
        is_reversed = (np.cross(edges_m[:, 0], edges_m[:, 1]) * normals).sum(axis=1) < 0
        triangles[is_reversed] = triangles[is_reversed, ::-1]
        colors = [np.tile(part.material.mean_rgb, (len(part.vertices_m), 1)) for part in parts]
        return Mesh(vertices_m, triangles.astype(np.int32), np.concatenate(colors))

    def _place_person(self, time_s: float) -> list[Part]:
        walked_m = _WALKING_SPEED_M_S * time_s
        position_m, heading_rad = self._route.evaluate_at(_PERSON_START_M - walked_m)
        # A lateral offset of 0.5 m lets the person pass the camera.
        position_m += 0.5 * np.array([-np.sin(heading_rad), np.cos(heading_rad), 0])
        return transform_parts(
            self.room.person.build_parts(walked_m), position_m, heading_rad + np.pi / 2
        )


def simulate_recording(config: SimulationConfig, output_directory: Path) -> None:
    """Write the recording that `config` describes to the new `output_directory`."""
    simulation = Simulation(config)
    floor_z_m = None if config.path == "handheld" else 0.0  # known from a robot's TF
    with TumWriter(output_directory, simulation.camera, floor_z_m) as writer:
        directory, true_poses = writer.directory, [POSE_HEADING]
        for name in ("labels", "materials"):
            (directory / name).mkdir()
        for frame in track_progress(
            simulation.render_frames(), "Rendering", len(simulation.times_s)
        ):
            writer.add_frame(frame.stamp_ns, frame.T_odom_cam, frame.rgb, frame.view.depth_m)
            stamp = format_stamp(frame.stamp_ns)
            for name, mask in (("labels", frame.view.labels), ("materials", frame.view.finishes)):
                (directory / name / f"{stamp}.png").write_bytes(
                    cv2.imencode(".png", mask)[1].tobytes()
                )
            true_poses.append(format_pose(frame.stamp_ns, frame.T_world_cam))
        (directory / "true_poses.txt").write_text("\n".join(true_poses) + "\n")
        settings = config.model_dump(mode="json", include=set(SimulationConfig.model_fields))
        metadata = {"format_version": FORMAT_VERSION, "settings": settings}
        (directory / "simulation.json").write_text(json.dumps(metadata, indent=2))
        simulation.build_mesh().save(directory / "mesh.ply")
