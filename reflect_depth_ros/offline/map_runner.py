"""One run of `reflect-depth map`: processes a recording and writes the outputs."""

import logging
import re
import shutil
import signal
import time
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext
from itertools import chain, islice
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np

from ..config import Config
from ..config.flat import flatten_config
from ..config.parameter_file import format_parameter_file
from ..console import track_progress
from ..errors import InputError
from ..geometry import DepthFrame, Frame
from ..geometry.clock_jumps import format_timeline_directory
from ..image_io.files import encode_depth_png, encode_png
from ..inference import open_bundle, open_completion_bundle
from ..pipeline import Pipeline
from ..recordings import Recording
from ..recordings.checksum import compute_frame_checksum
from ..reports import MapReport
from ..storage.atomic import write_file
from ..storage.cache import compute_file_digest
from . import map_progress
from .frame_table import FrameTable
from .map_outputs import BAG_FILE, MAP_FILE, MapOutputWriter
from .map_progress import MapProgress

log = logging.getLogger(__name__)

_QUEUE_SIZE = 3  # frames decoded ahead, and depth images waiting to be written
_UNUSED_GROUPS = ("labels.", "node.")  # settings that have no effect on this command
_WARM_UP_FRAMES = 90  # processed again on resuming, so that depth is anchored immediately


class MapRunner:
    """Runs the pipeline over `recording`. `with_bag` also writes a bag of the outputs."""

    def __init__(
        self, recording: Recording, config: Config, output_directory: Path, with_bag: bool
    ) -> None:
        self._recording = recording
        self._config = config
        self._output_directory = output_directory
        self._with_bag = with_bag
        frames = recording.frames()
        first_frame = next(frames)  # an unusable recording fails before a model is loaded
        self._frames = chain([first_frame], frames)
        self._pipeline = Pipeline(
            config, first_frame.depth_m is None, complete=config.completion.enabled
        )
        assert self._pipeline.map is not None
        self._map = self._pipeline.map
        self._frame_table = FrameTable(self._map)
        self._report = MapReport(recording.path.resolve().name)

    def map_recording(self) -> None:
        """Start or resume the run.

        After Ctrl-C or damage partway through the input, the outputs and the progress are saved
        before the exception is raised.
        """
        recording, output_directory = self._recording, self._output_directory
        with map_progress.acquire_map_directory(output_directory, self._describe_job()) as progress:
            write_file(output_directory / "settings.yaml", format_parameter_file(self._config))
            output_writer = MapOutputWriter(recording, self._pipeline, self._report, progress)
            if progress.frames:
                self._resume_run(progress)
            else:  # a run that was killed before its first save may have had other input
                for name in ("depth", "confidence", "guess"):
                    shutil.rmtree(output_directory / name, ignore_errors=True)
            with _defer_signals() as interrupted:
                stop_error = self._map_remaining_frames(progress, interrupted)
                if progress.frames:
                    self._frame_table.save_rows(output_directory)
                    output_writer.save_outputs(
                        output_directory,
                        (str(stop_error) or "Interrupted.") if stop_error else None,
                    )
                if stop_error:
                    progress.save_progress(output_directory)
                    raise stop_error
                (output_directory / map_progress.PROGRESS_FILE).unlink()

    def _describe_job(self) -> dict[str, Any]:
        """Return the inputs and settings that a resumed run must match, except the frames."""
        recording, pipeline = self._recording, self._pipeline
        settings, mask = flatten_config(self._config), self._config.input.mask
        return {
            "recording": str(recording.path.resolve()),
            "number of images": recording.image_count,
            "topics": recording.topics,
            "--bag": self._with_bag,
            **{
                name: value
                for name, value in settings.items()
                if not name.startswith(_UNUSED_GROUPS)
            },
            "mask checksum": mask and compute_file_digest(Path(mask).expanduser()),
            "model checksum": pipeline.model and open_bundle(self._config.model).digest,
            "completion model checksum": pipeline.completer
            and open_completion_bundle(self._config.completion.model).digest,
        }

    def _resume_run(self, progress: MapProgress) -> None:
        """Skip the finished frames, verify their checksum, and load the saved map."""
        finished_count, checksum = progress.frames, 0
        log.info("Resuming after frame %d", finished_count)
        T_map_odom = None
        for index, frame in enumerate(
            track_progress(islice(self._frames, finished_count), "Verifying", finished_count)
        ):
            checksum = compute_frame_checksum(frame, checksum)
            T_map_odom = T_map_odom if frame.T_map_odom is None else frame.T_map_odom
            if len(progress.fault_codes) == len(progress.unusable_stamps_ns):  # not in 0.1.0
                self._report.add_finished_frame(
                    frame,
                    progress.fault_counts.get_latest_fault(progress.fault_codes.get(index)),
                    progress.warning_counts.get_latest_fault(progress.warning_codes.get(index)),
                )
            if index >= finished_count - _WARM_UP_FRAMES:
                self._pipeline.process(frame)
        if progress.input_checksum not in (None, checksum):
            raise InputError(
                f"The images, poses or calibration in {self._recording.path} changed after the "
                f"first {finished_count} frames were mapped into {self._output_directory}. "
                "Restore them, or choose another output directory."
            )
        progress.input_checksum = checksum
        self._pipeline.load_map(self._output_directory / MAP_FILE)
        self._map.continue_run()
        if self._map.localised and T_map_odom is not None:
            self._map.localise(T_map_odom)
        self._frame_table.load_rows(self._output_directory, finished_count)

    def _map_remaining_frames(
        self, progress: MapProgress, interrupted: Event
    ) -> BaseException | None:
        """Map the remaining frames. Return the exception that stopped this early, or None."""
        bag, stop_error, started_s = None, None, time.perf_counter()
        if self._with_bag:
            from ..outputs.bag import OutputBag  # its storage libraries are slow to load

            world_frame, completer = self._recording.world_frame, self._pipeline.completer
            bag = OutputBag(self._config, world_frame, self._map, completer, progress.bag_end_ns)
        with (
            bag.open_file(self._output_directory / BAG_FILE) if bag else nullcontext(),
            closing(self._iterate_depth(progress, interrupted)) as depths,
        ):
            try:
                for depth in depths:
                    if bag:
                        bag.write_frame(depth, self._format_camera_name(depth.frame_id))
            except (InputError, KeyboardInterrupt) as error:
                stop_error = error
            if self._pipeline.completer:
                self._pipeline.completer.finish_predictions()
            if bag:
                bag.write_map()
                progress.bag_end_ns = bag.end_ns
        progress.elapsed_s += time.perf_counter() - started_s
        return stop_error

    def _iterate_depth(
        self, progress: MapProgress, interrupted: Event
    ) -> Generator[DepthFrame, None, None]:
        writes: deque[Future[None]] = deque()
        remaining_count = self._recording.image_count - progress.frames
        with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(1) as writer:
            try:
                for frame in track_progress(
                    _read_ahead(self._frames, reader), "Mapping", remaining_count
                ):
                    depth = self._process_frame(frame, progress)
                    self._frame_table.add_frame(depth, file := self._get_image_file(frame))
                    writes.append(writer.submit(self._write_images, depth, file))
                    while len(writes) > _QUEUE_SIZE:
                        writes.popleft().result()
                    yield depth
                    if interrupted.is_set():
                        raise KeyboardInterrupt
            finally:
                for write in writes:
                    write.result()

    def _process_frame(self, frame: Frame, progress: MapProgress) -> DepthFrame:
        step = self._pipeline.process(frame)
        self._report.add_frame(step.depth, step.timings_ms, frame.T_map_odom)
        progress.frames += 1
        progress.fused += step.fused
        progress.clock_offset_s = step.clock_offset_s
        progress.input_checksum = compute_frame_checksum(frame, progress.input_checksum or 0)
        if step.depth.warning:
            progress.warning_counts.add_fault(step.depth.warning)
            progress.warning_codes[progress.frames - 1] = step.depth.warning.code
        if step.depth.fault:
            progress.unusable_stamps_ns.append(frame.stamp_ns)
            progress.fault_counts.add_fault(step.depth.fault)
            progress.fault_codes[progress.frames - 1] = step.depth.fault.code
        return step.depth

    def _format_camera_name(self, frame_id: str) -> str:
        """Return a name that is valid in a path or topic, or an empty one for a single camera."""
        name = re.sub(r"^(?=\d)|[^A-Za-z0-9_]", "_", frame_id)
        return name if self._recording.camera_count > 1 else ""

    def _get_image_file(self, frame: Frame) -> Path:
        """Return a path with a subdirectory per camera and clock jump, since stamps repeat."""
        timeline = format_timeline_directory(frame.clock_jump_count)
        return Path(self._format_camera_name(frame.frame_id), timeline, f"{frame.stamp_ns}.png")

    def _write_images(self, depth: DepthFrame, file: Path) -> None:
        confidence = (depth.depth_m > 0) * (1 if depth.confidence is None else depth.confidence)
        images = {
            "depth": encode_depth_png(depth.depth_m),
            "confidence": encode_png(np.rint(255 * confidence).astype(np.uint8)),
        }
        if depth.guess_m is not None:
            images["guess"] = encode_depth_png(depth.guess_m)
        for kind, content in images.items():
            write_file(self._output_directory / kind / file, content)


def _read_ahead(frames: Iterator[Frame], reader: ThreadPoolExecutor) -> Iterator[Frame]:
    pending_frames = deque(reader.submit(next, frames, None) for _ in range(_QUEUE_SIZE))
    while frame := pending_frames.popleft().result():
        pending_frames.append(reader.submit(next, frames, None))
        yield frame


@contextmanager
def _defer_signals() -> Iterator[Event]:
    """Make SIGINT and SIGTERM set an event, so that they never interrupt a map update."""
    interrupted = Event()
    previous_handlers = {
        number: signal.signal(number, lambda *_: interrupted.set())
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield interrupted
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
