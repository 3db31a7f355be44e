"""Pairs each image with its calibration, pose and auxiliary images, for live topics and bags."""

import math
import time
from collections import deque
from typing import Any

from ..config import InputConfig
from ..errors import InputError
from ..faults import Fault, FaultCode
from ..geometry import Calibration
from ..geometry.clock_jumps import CLOCK_JUMP_NS, ClockJumpCounter, is_clock_jump
from ..geometry.trajectory import PoseLookupError
from ..image_io.bit_depth import BitDepthEstimator
from ..messages.headers import get_frame_id, get_stamp_ns, to_nanoseconds
from .calibration import from_camera_info, get_stereo_offset, is_rectified
from .calibration_file import read_calibration, read_stereo_offset
from .encoded_frame import EncodedFrame
from .input_log import InputLog
from .pose_buffer import PoseBuffer
from .scan_buffer import ScanBuffer
from .stereo_frames import StereoOffset
from .timestamps import PAIRING_TOLERANCE_NS

QUEUE_LENGTH = 32  # messages per topic: about 1 s of images at 30 Hz
_MIN_HALF_PERIOD_NS = 5_000_000  # half of the frame period of a 100 Hz camera
_MAX_MASK_AGE_NS = 300_000_000  # a detector may run at a lower rate than its camera
_SINGLE_CAMERA_SETTINGS = (
    "calibration",
    "camera_frame",
    "camera_height_m",
    "mask",
    "dynamic_mask_topic",
)


class FrameSynchronizer:
    """Turns the messages of all cameras and their poses into `EncodedFrame`s.

    It is not thread-safe. An invalid message is recorded in `log` and never raises.
    """

    def __init__(self, config: InputConfig) -> None:
        self.config = config
        self.log = InputLog()
        self.poses = PoseBuffer(config, self.log)
        self.scans = ScanBuffer(config.scan_topic, self.poses, self.log)
        self.cameras: list[CameraStream] = []
        self.clock_jump_counter = ClockJumpCounter()

    def add_camera(self, topic: str, is_depth: bool = False) -> "CameraStream":
        """Add a camera whose primary stream is `topic`: colour, or depth if `is_depth`."""
        for name in _SINGLE_CAMERA_SETTINGS:
            if self.cameras and getattr(self.config, name):
                raise InputError(
                    f"input.{name} describes one camera, and there are several. Unset it, "
                    "or run a depth_node for each camera."
                )
        self.cameras.append(CameraStream(self, topic, is_depth))
        return self.cameras[-1]

    def take_ready_frames(self, wait_s: float = math.inf) -> list[EncodedFrame]:
        """Remove and return the complete frames of all cameras, in order of stamp.

        An image that arrived more than `wait_s` ago is completed with what exists, or dropped.
        """
        arrival_deadline_s = time.monotonic() - wait_s
        frames = [
            frame
            for camera in self.cameras
            for frame in camera.take_ready_frames(arrival_deadline_s)
        ]
        return sorted(frames, key=lambda frame: frame.stamp_ns)

    def start_timeline(self, stamp_ns: int) -> None:
        """Start a new timeline at `stamp_ns` without a clock jump, as when TF is replaced."""
        self.clock_jump_counter.start_timeline()
        self.handle_clock_jump(stamp_ns)

    def handle_clock_jump(self, stamp_ns: int) -> None:
        """Drop the queued images and invalidate the poses: the clock went back to `stamp_ns`."""
        self.poses.expect_restart(self.config.to_pose_stamp_ns(stamp_ns))
        for camera in self.cameras:
            camera.clear_queue()


class CameraStream:
    """The message queues of one camera. Each image of the primary stream gives one frame."""

    def __init__(self, synchronizer: FrameSynchronizer, topic: str, is_depth: bool) -> None:
        self.topic = topic
        self.expected_streams: set[str] = set()  # color, confidence, origin, dynamic_mask
        self.drop_reason: Fault | None = None  # why the latest image was dropped, if it was
        self.needs_pose = False  # whether the oldest queued image lacks only its pose
        self._synchronizer, self._is_depth = synchronizer, is_depth
        self._config, self._log = synchronizer.config, synchronizer.log
        self._is_rectified = is_rectified(topic, self._config.lens)
        self._images: deque[tuple[float, Any]] = deque()  # with their arrival times
        self._colors: deque[Any] = deque(maxlen=QUEUE_LENGTH)
        self._confidences: deque[Any] = deque(maxlen=QUEUE_LENGTH)
        self._origins: deque[Any] = deque(maxlen=QUEUE_LENGTH)
        self._dynamic_masks: deque[Any] = deque(maxlen=QUEUE_LENGTH)
        self._bit_depth = BitDepthEstimator()
        self._latest_stamp_ns = 0
        self._backward_stamp_ns: int | None = None  # of an image that may start a clock jump
        self._calibrations: tuple[Calibration, ...] = ()
        self._stereo_offset: StereoOffset | None = None
        self._info_frame = ""
        self._calibration_fault = Fault(
            FaultCode.TOPIC_SILENT,
            f"No CameraInfo was received for {topic}. Check the camera_info topic, or give a "
            "calibration file as input.calibration.",
        )
        if self._config.calibration:
            self._calibrations = (read_calibration(self._config.calibration, self._is_rectified),)
            self._stereo_offset = read_stereo_offset(self._config.calibration)

    def add_info(self, message: Any) -> None:
        """Store the calibration in a CameraInfo, unless `input.calibration` overrides it."""
        if self._config.calibration:
            return
        try:
            calibration = from_camera_info(message, self._is_rectified)
            self._stereo_offset = get_stereo_offset(message.p)
            self._info_frame = get_frame_id(message)
        except InputError as error:
            self._calibrations = ()
            self._calibration_fault = Fault(
                FaultCode.CALIBRATION_ERROR, f"CameraInfo of {self.topic}: {error}"
            )
            return
        if self._calibrations[:1] != (calibration,):
            self._calibrations = (calibration, *self._calibrations[:1])

    def add_image(self, message: Any) -> None:
        """Queue an image of the primary stream, or drop it if its header is invalid or late."""
        stamp_ns = get_stamp_ns(message)
        if stamp_ns <= 0:
            self.drop_image("bad header", f"header.stamp is zero on {self.topic}. Fix its driver.")
        elif not self._get_camera_frame(message):
            problem = f"header.frame_id is empty on {self.topic}. Set input.camera_frame."
            self.drop_image("bad header", problem)
        elif self._accept_stamp(stamp_ns):
            self._images.append((time.monotonic(), message))

    def add_color(self, message: Any) -> None:
        """Queue a colour image of a depth camera."""
        self._colors.append(message)

    def add_confidence(self, message: Any) -> None:
        """Queue a confidence image of a depth camera."""
        self._confidences.append(message)

    def add_origin(self, message: Any) -> None:
        """Queue a TimeReference from a depth image's stamp to that of its source image."""
        self._origins.append(message)

    def add_dynamic_mask(self, message: Any) -> None:
        """Queue a detector's mask, which has the stamp of the image that it was made from."""
        self._dynamic_masks.append(message)

    def clear_queue(self) -> None:
        """Drop the queued images, and accept any stamp for the next one."""
        for _ in self._images:
            problem = f"The clock jumped while an image on {self.topic} was waiting for its pose."
            self._log.record_drop("clock jump", problem, FaultCode.FRAMES_DROPPED)
        self._images.clear()
        self._latest_stamp_ns, self._backward_stamp_ns = 0, None

    def take_ready_frames(self, arrival_deadline_s: float) -> list[EncodedFrame]:
        """Remove and return the complete frames, in order of stamp.

        An image that arrived by `arrival_deadline_s`, in `time.monotonic()`, waits no longer: it is
        completed without its optional parts, or dropped.
        """
        frames = []
        self.needs_pose = False
        while self._images:
            arrival_s, image = self._images[0]
            can_wait = arrival_s > arrival_deadline_s and len(self._images) <= QUEUE_LENGTH
            try:
                frames.append(self._build_frame(image, can_wait))
                self.drop_reason = None
            except (PoseLookupError, _MissingInputError) as error:
                if can_wait and error.is_retryable:
                    self.needs_pose = isinstance(error, PoseLookupError)
                    break
                self.drop_image(error.kind, error, error.code)
            self._images.popleft()
        return frames

    def _accept_stamp(self, stamp_ns: int) -> bool:
        """Return whether an image is in order. Two old stamps in a row are a clock jump."""
        if is_clock_jump(self._latest_stamp_ns, stamp_ns):
            if self._backward_stamp_ns is not None and stamp_ns > self._backward_stamp_ns:
                jump_s = (self._latest_stamp_ns - stamp_ns) / 1e9
                self._log.record_notice(
                    "clock jump", f"Stamps on {self.topic} went back {jump_s:.1f} s."
                )
                self._synchronizer.handle_clock_jump(stamp_ns)
            else:
                self._backward_stamp_ns = stamp_ns
        if stamp_ns <= self._latest_stamp_ns:
            self.drop_image(
                "out of order",
                f"{self.topic} sent stamp {stamp_ns / 1e9:.3f} s after "
                f"{self._latest_stamp_ns / 1e9:.3f} s. Unless a bag has looped, check that it has "
                "one publisher and a clock.",
                FaultCode.FRAMES_DROPPED,
            )
            return False
        self._latest_stamp_ns, self._backward_stamp_ns = stamp_ns, None
        return True

    def _build_frame(self, image: Any, can_wait: bool) -> EncodedFrame:
        stamp_ns, frame_id = get_stamp_ns(image), self._get_camera_frame(image)
        if not self._calibrations:
            raise _MissingInputError(
                "no calibration", self._calibration_fault, code=self._calibration_fault.code
            )
        color = _find_paired_message(self._colors, stamp_ns)
        confidence = _find_paired_message(self._confidences, stamp_ns)
        if confidence is not None and get_stamp_ns(confidence) != stamp_ns:
            confidence = None
        if confidence is None and "confidence" in self.expected_streams:
            # Without it every pixel would be trusted, and unreliable ones would clear obstacles.
            problem = f"Depth on {self.topic} has no confidence image with the same stamp."
            raise _MissingInputError(
                "no confidence", problem, _can_still_arrive(self._confidences, stamp_ns)
            )
        if (
            can_wait
            and "color" in self.expected_streams
            and _can_still_arrive(self._colors, stamp_ns)
        ):
            raise _MissingInputError("no colour", "Waiting for colour.")
        origin = _find_paired_message(self._origins, stamp_ns)
        if (
            can_wait
            and "origin" in self.expected_streams
            and _can_still_arrive(self._origins, stamp_ns)
        ):
            raise _MissingInputError("no origin", "Waiting for depth/origin.")
        dynamic_mask = self._find_dynamic_mask(stamp_ns, can_wait)
        poses, pose_ns = self._synchronizer.poses, self._config.to_pose_stamp_ns(stamp_ns)
        # The offset in P is relative to CameraInfo's frame, so it applies only to images in it.
        is_in_info_frame = self._info_frame in ("", get_frame_id(image))
        stereo_offset = self._stereo_offset if is_in_info_frame else None
        frame_id = poses.resolve_camera_frame(frame_id, self.topic, stereo_offset)
        T_odom_cam = poses.lookup_T_odom_cam(frame_id, pose_ns)
        scans = self._synchronizer.scans
        return EncodedFrame(
            stamp_ns=stamp_ns,
            frame_id=frame_id,
            calibrations=self._calibrations,
            T_odom_cam=T_odom_cam,
            T_map_odom=poses.lookup_T_map_odom(pose_ns),
            T_body_cam=poses.lookup_T_body_cam(frame_id, pose_ns),
            floor_z_m=poses.lookup_floor_z_m(frame_id, pose_ns, T_odom_cam),
            color=color if self._is_depth else image,
            depth=image if self._is_depth else None,
            confidence=confidence,
            measured_ns=None if origin is None else to_nanoseconds(origin.time_ref),
            log=self._log,
            bit_depth=self._bit_depth,
            scan=scans.find_scan(frame_id, pose_ns) if self._config.scan_topic else None,
            dynamic_mask=dynamic_mask,
            # Last, so that an image whose pose lookup raises is not counted.
            clock_jump_count=self._synchronizer.clock_jump_counter.count_jumps(self, stamp_ns),
        )

    def _find_dynamic_mask(self, stamp_ns: int, can_wait: bool) -> Any:
        masks = self._dynamic_masks
        is_expected = "dynamic_mask" in self.expected_streams
        if can_wait and is_expected and _can_still_arrive(masks, stamp_ns):
            raise _MissingInputError("no dynamic mask", "Waiting for the dynamic mask.")
        nearest = min(masks, key=lambda mask: abs(get_stamp_ns(mask) - stamp_ns), default=None)
        if nearest is not None and abs(get_stamp_ns(nearest) - stamp_ns) <= _MAX_MASK_AGE_NS:
            return nearest
        if self._config.dynamic_mask_topic or (is_expected and masks):
            problem = (
                f"An image on {self.topic} has no dynamic mask within {_MAX_MASK_AGE_NS / 1e9} s. "
                "Check that the detector runs, and copies each image's stamp to its mask."
            )
            self._log.record_notice("no dynamic mask", problem, FaultCode.TOPIC_SILENT)
        return None

    def _get_camera_frame(self, image: Any) -> str:
        return self._config.camera_frame or get_frame_id(image)

    def drop_image(
        self, kind: str, problem: object, code: FaultCode = FaultCode.INPUT_INVALID
    ) -> None:
        """Count an image that gave no frame. A video decoder may call this from its thread."""
        self.drop_reason = Fault(code, str(problem))
        self._log.record_drop(kind, problem, code)


class _MissingInputError(InputError):
    """Like `PoseLookupError`, for a calibration or an auxiliary message that is missing."""

    def __init__(
        self,
        kind: str,
        message: str,
        is_retryable: bool = True,
        code: FaultCode = FaultCode.FRAMES_DROPPED,
    ) -> None:
        super().__init__(message)
        self.kind, self.is_retryable, self.code = kind, is_retryable, code


def _find_paired_message(messages: deque[Any], stamp_ns: int) -> Any:
    """Return the message paired with `stamp_ns`, if any, and discard the outdated ones."""
    while (
        messages
        and not -PAIRING_TOLERANCE_NS <= get_stamp_ns(messages[0]) - stamp_ns <= CLOCK_JUMP_NS
    ):
        messages.popleft()
    candidates = [
        message
        for message in messages
        if abs(get_stamp_ns(message) - stamp_ns) <= PAIRING_TOLERANCE_NS
    ]
    return min(candidates, key=lambda message: abs(get_stamp_ns(message) - stamp_ns), default=None)


def _can_still_arrive(messages: deque[Any], stamp_ns: int) -> bool:
    """Return whether a message nearer to `stamp_ns` than the newest could still arrive."""
    return not messages or get_stamp_ns(messages[-1]) < stamp_ns - _MIN_HALF_PERIOD_NS
