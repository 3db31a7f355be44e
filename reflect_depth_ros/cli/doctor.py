"""`reflect-depth doctor`: checks this machine and a recording."""

import os
import platform
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import Field
from tyro.conf import Positional

from ..config import Config, DepthConfig, InputConfig
from ..console import track_progress
from ..errors import InputError
from ..faults import FaultCode
from ..storage.cache import get_cache_directory
from .recording_options import RecordingFlags

if TYPE_CHECKING:
    from ..pipeline import Pipeline

_REQUIRED_MODULES = ("numpy", "cv2", "scipy", "warp", "onnxruntime")
_OPTIONAL_MODULES = {
    "rclpy": "the nodes need a sourced ROS 2; the commands do not",
    "torch": "training and converting models need it; mapping does not",
}


class Command(RecordingFlags):
    """Check this machine and, if one is given, a recording. Exits with 1 if either is unusable."""

    recording: Positional[Path | None] = Field(None, description="A bag or a TUM directory.")
    model: str = Field("starter", description=Config.model_fields["model"].description)
    depth: DepthConfig = DepthConfig()

    def run_command(self) -> None:
        """Print the report. Raises `InputError` if the machine or the recording is unusable."""
        missing_modules: list[str] = []
        _print_section("Machine", self._describe_machine(missing_modules))
        if self.recording and not missing_modules:
            self._check_recording(self.recording)
        if missing_modules:
            raise InputError(f"Install {', '.join(missing_modules)} for {sys.executable}.")

    def _check_recording(self, path: Path) -> None:
        from ..depth.fault_summary import FaultSummary
        from ..depth.pose_check.summary import PoseCheckSummary
        from ..image_io.files import read_mask
        from ..recordings.statistics import CameraStatistics

        recording = self.open_recording(path)
        _print_section(f"{recording.path} contains", recording.contents)
        _print_section(
            "Selected inputs", (f"{role}: {name}" for role, name in recording.sources.items())
        )
        mask = read_mask(self.input.mask) if self.input.mask else None
        pipeline = self._create_pipeline(recording.config)
        cameras: dict[str, tuple[CameraStatistics, PoseCheckSummary, FaultSummary]]
        cameras = defaultdict(
            lambda: (CameraStatistics(mask), PoseCheckSummary(mask), FaultSummary(mask))
        )
        for frame in track_progress(recording.frames(), "Reading", recording.image_count):
            statistics, pose_check, fault_summary = cameras[frame.frame_id]
            statistics.add_frame(frame)
            if self.input.has_poses:
                pose_check.add_frame(frame)
            has_depth_source = pipeline.model is not None or frame.depth_m is not None
            fault_summary.add_frame(
                frame, pipeline.process(frame).depth if has_depth_source else None
            )
        lines, failures = [], []
        for name, (statistics, pose_check, fault_summary) in cameras.items():
            camera_lines = (
                *statistics.format_summary(),
                *(pose_check.format_lines() if self.input.has_poses else ()),
                *fault_summary.format_lines(),
            )
            lines += [f"{name}: {line}" for line in camera_lines]
            codes = fault_summary.get_fatal_codes()
            if pose_check.has_failed and FaultCode.POSE_MISMATCH not in codes:
                codes.append(FaultCode.POSE_MISMATCH)
            if codes:
                failures.append(f"{name} has {', '.join(codes)}")
        _print_section("Frames", [*lines, *recording.log.lines()])
        if failures:
            raise InputError(f"The recording is unusable: {'; '.join(failures)}. See above.")

    def _create_pipeline(self, input_config: InputConfig) -> "Pipeline":
        """Return a pipeline without a map, and without a network if `starter` cannot be loaded."""
        from ..pipeline import Pipeline

        config = Config(
            model=self.model, input=input_config, inference=self.inference, depth=self.depth
        )
        if self.image_topic or not self.depth_topic:
            try:
                return Pipeline(config, fuse=False)
            except InputError as error:
                if self.model != "starter":
                    raise
                _print_section(
                    "Not checked", [f"The scale of monocular depth, which needs the model. {error}"]
                )
        return Pipeline(config, predict=False, fuse=False)

    def _describe_machine(self, missing_modules: list[str]) -> Iterator[str]:
        """Yield the report's lines, and append modules that fail to load to `missing_modules`."""
        memory_gb = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 1e9
        yield f"{platform.machine()}, {len(os.sched_getaffinity(0))} cores, {memory_gb:.1f} GB"
        yield f"Python {platform.python_version()} at {sys.executable}"
        for name in _REQUIRED_MODULES:
            try:
                if (
                    name == "onnxruntime" and not missing_modules
                ):  # a plain import can abort the process
                    from ..inference.runtime_import import import_onnxruntime

                    import_onnxruntime()
                yield f"{name} {import_module(name).__version__}"
            except ImportError as error:
                missing_modules.append(name)
                yield f"{name} does not load: {error}"
        for name, purpose in _OPTIONAL_MODULES.items():
            yield f"{name} is installed" if find_spec(name) else f"{name} is absent: {purpose}"
        if not missing_modules:
            from ..compute.device import choose_device
            from ..inference import describe_backends

            yield f"Depth network: {describe_backends(self.inference)}"
            yield f"Map: on {choose_device('auto')}"
        yield f"Cache: {get_cache_directory()}"


def _print_section(title: str, lines: Iterable[str]) -> None:
    print(f"{title}:")
    for line in lines:
        print(f"  {line}")
