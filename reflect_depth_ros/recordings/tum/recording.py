"""Reads a directory in the TUM RGB-D layout, with a ROS calibration file."""

import heapq
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ...config import InputConfig
from ...errors import InputError
from ...geometry import Frame
from ...geometry.trajectory import Pose, PoseLookupError
from ...geometry.transforms import as_optical, invert_transform
from ...image_io.bit_depth import BitDepthEstimator
from ...image_io.files import read_depth_png, read_image_bytes, read_rgb
from ...ingest.calibration import fit_calibration_to_image, has_same_aspect_ratio
from ...ingest.calibration_file import read_calibration
from ...ingest.input_log import InputLog
from ...ingest.timestamps import find_paired_stamp
from ...messages.builder import BAG_BUILDER
from ...messages.types import RawMessage
from ..recording import Recording
from .floor_file import compute_T_world_footprint, read_floor
from .index_files import read_file_list, read_pose_list

DEPTH_UNITS_PER_M = 5000.0  # fixed by the TUM RGB-D format
_TOPICS = {"image": "/camera/image_raw", "calibration": "/camera/camera_info", "poses": "/tf"}
_DEPTH_TOPIC = "/camera/depth/image_raw"


class TumRecording(Recording):
    """Reads `rgb.txt`, `groundtruth.txt`, `camera.yaml` and, if `with_depth`, `depth.txt`."""

    camera_count = 1

    def __init__(self, path: Path, config: InputConfig, with_depth: bool = False) -> None:
        self.path, self.log, self.config = path, InputLog(), config
        self.sources = {
            "depth" if with_depth else "image": "depth.txt" if with_depth else "rgb.txt",
            "poses": "groundtruth.txt",
            "calibration": str(Path(config.calibration).expanduser().absolute())
            if config.calibration
            else "camera.yaml",
        }
        if missing := [name for name in self.sources.values() if not (path / name).is_file()]:
            raise InputError(
                f"{path} lacks {' and '.join(missing)}. A TUM directory needs rgb.txt, "
                "groundtruth.txt and camera.yaml (or input.calibration), and depth.txt for depth."
            )
        if config.scan_topic:
            raise InputError(
                f"{path} is a TUM directory, which has no topic {config.scan_topic}. Unset "
                "input.scan_topic."
            )
        self.world_frame = config.odom_frame
        default_frame = "camera_link" if config.camera_axes == "body" else "camera_optical_frame"
        self._frame_id = config.camera_frame or default_frame
        rectified = config.lens == "rectified"
        self.calibration = read_calibration(path / self.sources["calibration"], rectified)
        self.poses = read_pose_list(path / "groundtruth.txt", config.max_pose_gap_s)
        self._floor_z_m = read_floor(path) if config.floor_frame else None
        self.rgb_files = read_file_list(path / "rgb.txt") if (path / "rgb.txt").exists() else {}
        self.depth_files = read_file_list(path / "depth.txt") if with_depth else {}
        self._with_depth, self._rgb_stamps_ns = with_depth, list(self.rgb_files)
        self.image_count = len(self.depth_files if with_depth else self.rgb_files)

        self.topics = _TOPICS | ({"depth": _DEPTH_TOPIC} if with_depth else {})
        self.contents = [
            f"rgb.txt: {len(self.rgb_files)} images",
            f"groundtruth.txt: {len(self.poses.poses)} poses",
            *["depth.txt"] * (path / "depth.txt").exists(),
        ]

    def iter_messages(self, compressed: bool = False) -> Iterator[RawMessage]:
        """Yield TF, CameraInfo and image messages in order of time.

        With `compressed`, colour images are the files' own bytes, on image_transport's topic.
        """
        self.log = InputLog()
        streams = (
            self._iter_pose_messages(),
            self._iter_color_messages(compressed),
            self._iter_depth_messages(),
        )
        return heapq.merge(*streams, key=lambda message: message.log_ns)

    def _iter_pose_messages(self) -> Iterator[RawMessage]:
        for stamp_ns, pose in zip(self.poses.stamps_ns, self.poses.poses, strict=True):
            header = BAG_BUILDER.build_header(stamp_ns, self.config.odom_frame)
            if self._floor_z_m is None:
                message = BAG_BUILDER.build_tf_message(header, self._frame_id, pose)
            else:
                floor_frame, T_world_cam = self.config.floor_frame, pose.to_matrix()
                T_world_floor = compute_T_world_footprint(
                    self._to_optical(T_world_cam), self._floor_z_m
                )
                message = BAG_BUILDER.build_tf_message(
                    header, floor_frame, Pose.from_matrix(T_world_floor)
                )
                mount = Pose.from_matrix(invert_transform(T_world_floor) @ T_world_cam)
                mounting_message = BAG_BUILDER.build_tf_message(
                    BAG_BUILDER.build_header(stamp_ns, floor_frame), self._frame_id, mount
                )
                message.transforms += mounting_message.transforms
            yield RawMessage.from_message("/tf", stamp_ns, message)

    def _iter_color_messages(self, compressed: bool) -> Iterator[RawMessage]:
        topic = _TOPICS["image"] + "/compressed" * compressed
        bit_depth = BitDepthEstimator()

        def build_image(header: Any, file: Path) -> Any:
            if not compressed:
                return BAG_BUILDER.build_image(header, read_rgb(file, bit_depth), "rgb8")
            codec = "png" if file.suffix.lower() == ".png" else "jpeg"
            return BAG_BUILDER.build_compressed_image(
                header, read_image_bytes(file), f"bgr8; {codec} compressed bgr8"
            )

        return self._iter_image_messages(self.rgb_files, topic, _TOPICS["calibration"], build_image)

    def _iter_depth_messages(self) -> Iterator[RawMessage]:
        def build_image(header: Any, file: Path) -> Any:
            depth_m = read_depth_png(file, DEPTH_UNITS_PER_M)
            depth_m[depth_m == 0] = np.nan  # REP 118
            return BAG_BUILDER.build_image(header, depth_m, "32FC1")

        return self._iter_image_messages(
            self.depth_files, _DEPTH_TOPIC, "/camera/depth/camera_info", build_image
        )

    def _iter_image_messages(
        self,
        files: dict[int, Path],
        topic: str,
        info_topic: str,
        build_image: Callable[[Any, Path], Any],
    ) -> Iterator[RawMessage]:
        for stamp_ns, file in files.items():
            header = BAG_BUILDER.build_header(stamp_ns, self._frame_id)
            try:
                image = build_image(header, file)
            except (InputError, OSError) as error:
                self.log.record_drop("unreadable", error)
                continue
            yield RawMessage.from_message(
                info_topic, stamp_ns, BAG_BUILDER.build_camera_info(header, self.calibration)
            )
            yield RawMessage.from_message(topic, stamp_ns, image)

    def _iter_frames(self) -> Iterator[Frame]:
        bit_depth = BitDepthEstimator()
        for stamp_ns in self.depth_files if self._with_depth else self.rgb_files:
            try:
                yield self._read_frame(stamp_ns, bit_depth)
            except PoseLookupError as error:
                self.log.record_drop(error.kind, error, error.code)
            except (InputError, OSError) as error:
                self.log.record_drop("unreadable", error)

    def _read_frame(self, stamp_ns: int, bit_depth: BitDepthEstimator) -> Frame:
        T_world_cam = self._to_optical(
            self.poses.interpolate_pose(self.config.to_pose_stamp_ns(stamp_ns))
        )
        height_m = self.config.camera_height_m
        floor_z_m = float(T_world_cam[2, 3]) - height_m if height_m else self._floor_z_m
        rgb, depth_m = self._read_paired_rgb(stamp_ns, bit_depth), None
        if self._with_depth:
            depth_m = read_depth_png(self.depth_files[stamp_ns], DEPTH_UNITS_PER_M)
        image = rgb if depth_m is None else depth_m
        assert image is not None
        calibration = fit_calibration_to_image(self.calibration, image, self.log)
        if rgb is not None and not has_same_aspect_ratio(calibration.raw, rgb):
            rgb = None
        fields = stamp_ns, self._frame_id, calibration, T_world_cam, rgb, depth_m
        return Frame(*fields, floor_z_m=floor_z_m, T_body_cam=self._to_optical(np.eye(4)))

    def _to_optical(self, T_world_cam: np.ndarray) -> np.ndarray:
        return as_optical(T_world_cam, self.config.camera_axes)

    def _read_paired_rgb(self, stamp_ns: int, bit_depth: BitDepthEstimator) -> np.ndarray | None:
        if (nearest_ns := find_paired_stamp(self._rgb_stamps_ns, stamp_ns)) is None:
            return None
        return read_rgb(self.rgb_files[nearest_ns], bit_depth)
