"""The state that the nodes of one process share: inputs, one pipeline and its worker thread."""

import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.node import Node
from rclpy.timer import Timer

from ...config import Config
from ...config.live import get_live_values, update_config
from ...errors import InputError
from ...faults import Fault, FaultCode
from ...geometry import DepthFrame
from ...geometry.trajectory import Pose
from ...ingest.encoded_frame import EncodedFrame
from ...ingest.frame_synchronizer import FrameSynchronizer
from ...ingest.input_log import FaultCounter
from ...mapping import TsdfMap
from ...pipeline import Pipeline
from .camera_input import CameraInput
from .pose_input import PoseInput
from .run_state import RunState
from .status import STARTING_FAULT, SourcedFault, build_status, replace_fault_message
from .stopwatch import Stopwatch
from .timers import create_steady_timer
from .worker import Worker

_DISCOVERY_PERIOD_S = 0.2  # between queries of the ROS graph for new publishers
_FAULT_RETENTION_S = 10.0  # how long diagnostics show a transient fault
_CLOCK_TIMEOUT_S = 0.25  # just over one discovery period, at which the clock is read
_MAX_CAMERA_DELAY_S = 1.0  # a longer delay suggests a wrong clock, and thus a wrong pose


class PipelineHost:
    """Feeds the cameras' frames to one `Pipeline`.

    The executor thread only buffers and synchronises messages. The worker thread decodes and
    processes the newest frame of each camera.
    """

    pipeline: Pipeline  # exists once `ready` is set
    _poses: PoseInput  # created by `start`, when all cameras are known

    def __init__(
        self, node: Node, config: Config, predict: bool, fuse: bool, complete: bool
    ) -> None:
        self.config = config = config.model_copy(deep=True)  # `update_settings` changes it
        self.predicts = predict
        self.run_state = RunState()
        # The nodes whose lifecycle states enable fusion and completion.
        self.fusion_node: Node | None = None
        self.completion_node: Node | None = None
        self.position_odom_m: np.ndarray | None = None  # of the camera of the newest frame
        self.settings_callbacks: list[Callable[[], None]] = []  # run on the executor thread
        time_share = config.completion.time_share if predict or fuse else 1.0
        self._pipeline_factory = partial(Pipeline, config, predict, fuse, complete, time_share)
        self.ready = threading.Event()
        self.startup_error: Exception | None = None  # raised by the constructor of `Pipeline`
        self.cameras: list[CameraInput] = []
        # These run on the worker thread.
        self.depth_callbacks: list[Callable[[CameraInput, DepthFrame], None]] = []
        self.shutdown_callbacks: list[Callable[[], None]] = []  # run before the worker stops
        self.stopwatch = Stopwatch()
        self.worker = Worker(self.report_job_error)
        self._node = node
        self._synchronizer = FrameSynchronizer(config.input)
        self._newest_pose_ns = 0
        self._clock_ns, self._clock_changed_s = 0, -_FAULT_RETENTION_S
        self._error: Fault | None = None
        self._error_s = -_FAULT_RETENTION_S
        # By kind of fault: its count, and the time of the last increase.
        self._fault_counts: dict[str, tuple[int, float]] = {}
        create_steady_timer(node, _DISCOVERY_PERIOD_S, self._match_publishers)

    @property
    def map(self) -> TsdfMap:
        """The pipeline's map. Use it on the worker thread, after `ready` is set."""
        assert self.pipeline.map is not None
        return self.pipeline.map

    @property
    def odom_frame(self) -> str:
        """The TF frame in which depth is fused."""
        return self._synchronizer.poses.world_frame or self.config.input.odom_frame

    @property
    def map_frame(self) -> str:
        """The TF frame of the map's outputs."""
        return self._synchronizer.poses.map_frame if self.map.localised else self.odom_frame

    def start(self) -> None:
        """Create the pipeline on the worker thread. Images are subscribed to once it is ready."""
        topics = [camera.image.topic for camera in self.cameras]
        self._poses = PoseInput(
            self._node, self._synchronizer, topics, self._dispatch_frames, self._restart_odometry
        )
        self.worker.post_job("start", self._create_pipeline)

    def close(self) -> None:
        """Run `shutdown_callbacks`, then finish the worker's jobs and stop it."""
        for close in (*self.shutdown_callbacks, self.worker.close):
            close()

    def add_camera(self, node: Node, namespace: str, measures_depth: bool) -> CameraInput:
        """Add and return the input of the camera in `namespace`. Call this before `start`."""
        camera = CameraInput(
            node, namespace, measures_depth, self.config, self._synchronizer, self._deliver_message
        )
        self.cameras.append(camera)
        self.shutdown_callbacks.append(camera.video.close)
        return camera

    def broadcast_transform(self, parent: str, child: str, pose: Pose) -> None:
        """Publish a static transform at the next discovery period, if it is new or has changed."""
        self._synchronizer.poses.derived_transforms[child] = parent, pose

    def update_settings(self, changes: Mapping[str, Any]) -> None:
        """Change live settings, as `Pipeline.update_settings` does, from the next frame on."""
        update_config(self.config, changes)
        self.worker.post_job("settings", self._apply_settings)
        for callback in self.settings_callbacks:
            callback()

    def report_input_fault(self, source: str, message: str) -> None:
        """Show an invalid request in the status `input`."""
        self._synchronizer.log.record_notice(source, message, FaultCode.INPUT_INVALID)

    def schedule_periodic_job(self, node: Node, period_s: float, job: Callable[[], None]) -> Timer:
        """Post `job` to the worker every `period_s`, while it is ready and `node` is active."""

        def post_job_if_ready() -> None:
            if self.ready.is_set() and self.run_state.is_active(node):
                self.worker.post_job(job, job)

        return create_steady_timer(node, period_s, post_job_if_ready)

    def build_camera_status(
        self,
        name: str,
        camera: CameraInput,
        ok_message: str,
        error_prefix: str = "",
        node: Node | None = None,
    ) -> DiagnosticStatus:
        """Return the status of `camera`. `error_prefix` precedes the message of an ERROR.

        `node` is the node that uses the camera's depth, if it is not the one that subscribes to it.
        """
        fault = self._find_camera_fault(camera, node or camera.node)
        error = replace_fault_message(fault, error_prefix + fault) if fault else None
        return build_status(name, ok_message, error=error, warning=camera.warning)

    def report_job_error(self, error: Exception) -> None:
        """Report a job's exception in the diagnostics. Log the traceback of an unexpected one."""
        is_expected = isinstance(error, InputError | OSError)
        message = str(error) if is_expected else f"{type(error).__name__}: {error}"
        if message != self._error and not is_expected:
            self._node.get_logger().error("".join(traceback.format_exception(error)))
        self._error = SourcedFault(FaultCode.PIPELINE_ERROR, message, type(error).__name__)
        self._error_s = time.monotonic()

    def iterate_statuses(self) -> Iterator[DiagnosticStatus]:
        """Yield the statuses `pipeline` and `input`. One node of the process publishes them."""
        error = self._error if time.monotonic() - self._error_s < _FAULT_RETENTION_S else None
        state = "Running" if self.ready.is_set() else "Starting"
        yield build_status("pipeline", state, self.stopwatch.pop_summary(), error=error)
        yield self._build_input_status()

    def _build_input_status(self) -> DiagnosticStatus:
        """Return all recent input faults, with the code of the first. Drops are listed first."""
        log = self._synchronizer.log
        rates_hz: dict[str, float] = {}
        faults = self._get_recent_faults(log.dropped, "Dropped an image: ")
        for camera in self.cameras:
            camera.sample_throughput()
            rates_hz |= camera.throughput.get_rates_hz()
            faults += filter(None, [camera.throughput.get_fault()])
        faults += self._get_recent_faults(log.notices, "")
        warning = None
        if faults:
            sources = ", ".join(fault.source for fault in faults)
            warning = SourcedFault(faults[0].code, " ".join(faults), sources)
        return build_status("input", "No faults", rates_hz, warning=warning)

    def _find_camera_fault(self, camera: CameraInput, node: Node) -> Fault | None:
        if self.ready.is_set():
            if fault := self.run_state.find_fault(node) or self.run_state.find_fault(camera.node):
                return fault
            fault = camera.find_fault(self._poses.get_motion_subscription())
        elif self._node.count_publishers(camera.image.topic):
            return STARTING_FAULT
        else:
            fault = camera.image.build_silence_fault()
        is_paused = self._node.get_parameter("use_sim_time").value and (
            time.monotonic() - self._clock_changed_s > _CLOCK_TIMEOUT_S
        )
        if fault and is_paused and camera.is_silent:
            message = f"Simulated time is paused: no bag or simulator is playing. {fault}"
            return Fault(FaultCode.CLOCK_PAUSED, message)
        return fault

    def _get_recent_faults(
        self, counters: dict[str, FaultCounter], prefix: str
    ) -> list[SourcedFault]:
        """Return a fault for each of `counters` that increased within `_FAULT_RETENTION_S`."""
        now_s, faults = time.monotonic(), []
        for kind, counter in counters.copy().items():
            count, increased_s = self._fault_counts.get(prefix + kind, (0, 0.0))
            if count != counter.count:
                self._fault_counts[prefix + kind] = count, increased_s = counter.count, now_s
            if now_s - increased_s < _FAULT_RETENTION_S:
                faults.append(SourcedFault(counter.message.code, prefix + counter.message, kind))
        return faults

    def _create_pipeline(self) -> None:
        try:
            self.pipeline = self._pipeline_factory()
        except Exception as error:
            self.startup_error = error
        else:
            self._apply_settings()
            self._node.get_logger().info("Ready")
            self.ready.set()

    def _apply_settings(self) -> None:
        if self.startup_error is None:
            self.pipeline.update_settings(get_live_values(self.config))
            if self.pipeline.map is not None:
                self.pipeline.map.is_frozen = self.config.node.localization_only

    def _match_publishers(self) -> None:
        if (clock_ns := self._node.get_clock().now().nanoseconds) != self._clock_ns:
            self._clock_ns, self._clock_changed_s = clock_ns, time.monotonic()
        self._poses.match_publishers()
        if self.ready.is_set():
            for camera in self.cameras:
                if self.run_state.find_fault(camera.node):
                    camera.suspend()
                else:
                    camera.match_publishers()
            self._dispatch_frames()

    def _restart_odometry(self) -> None:
        if self.ready.is_set() and self.pipeline.map is not None:
            self.worker.post_job("restart odometry", self.map.restart_odometry)

    def _deliver_message(self, add_message: Callable[[Any], None], message: Any) -> None:
        add_message(message)
        self._dispatch_frames()

    def _dispatch_frames(self) -> None:
        arrival_deadline_s = time.monotonic() - self.config.node.pose_wait_s
        ready_frames = {
            camera: camera.stream.take_ready_frames(arrival_deadline_s) for camera in self.cameras
        }
        # `newest_ns` is known only after the first pose lookup, so it is read second.
        self._newest_pose_ns = self._synchronizer.poses.newest_ns or 0
        for camera in self.cameras:
            for encoded_frame in ready_frames[camera]:
                if not camera.processed_count:  # images before the first pose are not a fault
                    self._synchronizer.log.dropped.pop("no pose", None)
                camera.dispatched_count += 1
                # With depth/origin, a depth node has already checked the camera's delay.
                delay_s = (
                    self._get_age_s(encoded_frame.stamp_ns)
                    if encoded_frame.measured_ns is None
                    else 0.0
                )
                self.worker.post_job(
                    camera, partial(self._process_frame, camera, encoded_frame, delay_s)
                )

    def _process_frame(
        self, camera: CameraInput, encoded_frame: EncodedFrame, delay_s: float
    ) -> None:
        """Estimate depth, pass it to `depth_callbacks`, then integrate it.

        `delay_s` is the image's age on arrival, which excludes its time in the worker's queue.
        """
        if self.run_state.find_fault(camera.node):
            camera.processed_count += 1  # it arrived before the camera was suspended
            return
        try:
            with self.stopwatch.time_stage("decode"):
                frame = encoded_frame.decode_frame()
            step = self.pipeline.estimate_depth(frame)
        except InputError as error:
            self._synchronizer.log.record_drop("unusable", error)
            camera.record_result(Fault(FaultCode.INPUT_INVALID, f"{camera.image.topic}: {error}"))
            return
        if (fault := step.depth.fault) and fault.code == FaultCode.FRAMES_DROPPED:
            self._synchronizer.log.record_drop("duplicate", fault, fault.code)
            camera.processed_count += 1  # the previous frame's outputs and status remain valid
            return
        # Stale depth is withheld from planners but still fused, unless its stamp is implausible.
        depth = self._mark_if_stale(step.depth)
        if delay_s > max(_MAX_CAMERA_DELAY_S, self.config.node.stale_s):
            step = replace(step, depth=depth)
        if step.depth.fresh and not step.depth.fault:
            camera.origin_ns = depth.stamp_ns
        self.position_odom_m = depth.T_odom_cam[:3, 3]
        for callback in self.depth_callbacks:
            callback(camera, depth)
        camera.record_result(depth.fault, depth.warning)
        if self.run_state.is_active(self.fusion_node):
            should_complete = self.run_state.is_active(self.completion_node)
            step = self.pipeline.integrate_depth(step, should_complete)
        has_run_network = step.timings_ms.get("network", 0) > 0
        self.stopwatch.add_timings(
            step.timings_ms, frames=1, inferred=int(has_run_network), fused=int(step.fused)
        )

    def _get_age_s(self, stamp_ns: int) -> float:
        # Relative to the newest pose, because a bag's stamps are unrelated to the node's clock.
        return (self._newest_pose_ns - self.config.input.to_pose_stamp_ns(stamp_ns)) / 1e9

    def _mark_if_stale(self, depth: DepthFrame) -> DepthFrame:
        age_s = self._get_age_s(depth.stamp_ns)
        if depth.fault or age_s <= self.config.node.stale_s:
            return depth
        fault = Fault(
            FaultCode.DEPTH_STALE,
            f"Depth is {age_s:.1f} s behind the poses. Check the camera's delay and its clock, "
            "and that the CPU is not overloaded.",
        )
        return replace(depth, fault=fault)
