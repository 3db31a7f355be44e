"""Writes the TUM RGB-D layout that `TumRecording` reads."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from ...geometry import Camera
from ...image_io.files import encode_jpeg, write_depth_png
from ...ingest.calibration_file import write_calibration
from ...storage.atomic import require_empty_directory, write_atomically
from .floor_file import write_floor
from .index_files import POSE_HEADING, format_pose, format_stamp
from .recording import DEPTH_UNITS_PER_M


class TumWriter:
    """A context manager that writes a recording, and moves it to `output_directory` on success.

    Until then the recording is in the temporary `directory`, where the caller may add files.
    """

    def __init__(
        self, output_directory: Path, camera: Camera, floor_z_m: float | None = None
    ) -> None:
        require_empty_directory(output_directory)
        self._output_directory, self._camera, self._floor_z_m = output_directory, camera, floor_z_m

    def __enter__(self) -> "TumWriter":
        with ExitStack() as stack:
            self.directory = stack.enter_context(write_atomically(self._output_directory))
            for name in ("rgb", "depth"):
                (self.directory / name).mkdir(parents=True)
            write_calibration(self.directory / "camera.yaml", self._camera)
            if self._floor_z_m is not None:
                write_floor(self.directory, self._floor_z_m)
            self._rgb_list, self._depth_list, self._pose_list = (
                stack.enter_context((self.directory / f"{name}.txt").open("w"))
                for name in ("rgb", "depth", "groundtruth")
            )
            self._rgb_list.write("# timestamp filename\n")
            self._depth_list.write("# timestamp filename\n")
            print(POSE_HEADING, file=self._pose_list)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception_info: Any) -> None:
        self._stack.__exit__(*exception_info)

    def add_frame(
        self,
        stamp_ns: int,
        T_world_cam: np.ndarray,
        rgb: np.ndarray,
        depth_m: np.ndarray | None = None,
    ) -> None:
        """Append a pose, its colour image as JPEG and, if given, its depth as PNG."""
        stamp = format_stamp(stamp_ns)
        print(format_pose(stamp_ns, T_world_cam), file=self._pose_list)
        (self.directory / f"rgb/{stamp}.jpg").write_bytes(encode_jpeg(rgb))
        print(stamp, f"rgb/{stamp}.jpg", file=self._rgb_list)
        if depth_m is not None:
            write_depth_png(self.directory / f"depth/{stamp}.png", depth_m, DEPTH_UNITS_PER_M)
            print(stamp, f"depth/{stamp}.png", file=self._depth_list)
