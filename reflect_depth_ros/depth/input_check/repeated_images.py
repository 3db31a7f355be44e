"""Detect a colour or depth stream that repeats one image with new stamps."""

from abc import ABC, abstractmethod
from collections import deque

import cv2
import numpy as np

from ...faults import Fault, FaultCode
from ...geometry import Frame
from ...geometry.transforms import compute_rotation_angle_rad, invert_transform
from ..thumbnail import Thumbnail
from .image_quality import find_depth_fault, find_image_fault
from .sensor_noise import has_color_noise, has_depth_noise, has_temporal_noise

DUPLICATE = Fault(
    FaultCode.FRAMES_DROPPED,
    "The camera sent one image twice with different stamps, and the duplicate was skipped. If "
    "that is frequent, lower the driver's frame rate to the sensor's.",
)
_REMEDY = "Restart the driver, and check the camera's cable, power and USB bandwidth."

_SAMPLE_SIZE = 160, 120  # pixels that are compared between frames
_FROZEN_AFTER_NS = 300_000_000  # a shorter run of repeats is a duplicated frame
_MIN_FROZEN_REPEATS = 2  # so is a single repeat, at any frame rate
_MOTION_WINDOW_NS = 10**9  # odometry drift and jitter stay under _MOVING_STEP over this long
_MOVING_STEP = 0.02, 0.01  # metres, radians: about two pixels of image motion
_STATIONARY_STEP = 0.002, 0.002  # metres, radians: the jitter of a stationary robot's pose
_MIN_NOISY_PAIRS = 3  # consecutive stationary frame pairs that prove temporal noise
_MIN_NOISY_NS = 250_000_000  # longer than the tolerated offset between image and pose clocks
_MIN_RELATIVE_DEPTH_CHANGE = 0.01  # relative change that motion must predict for a depth pixel
_MIN_CHANGED_FRACTION = 0.05  # fewer such pixels are interpolation errors at depth edges


class RepeatDetector(ABC):
    """Classifies the repeats of one stream.

    A repeat is valid only from a noise-free stream whose pose does not require a different image.
    """

    frozen_fault: Fault

    def __init__(self) -> None:
        self._sample: np.ndarray = np.empty(0)
        self._has_temporal_noise = False
        self._stationary_start: tuple[int, np.ndarray] = 0, np.eye(4)  # stamp_ns, T_odom_cam
        self._noisy_pair_count = 0
        # The rest describes the current run of identical images.
        self._first: tuple[int, np.ndarray] = 0, np.eye(4)
        self._poses: deque[tuple[int, np.ndarray]] = deque()
        self._repeat_count = 0
        self._moving_since_ns: int | None = None
        self._is_blank = self._is_latched = False

    def check_frame(self, frame: Frame, image: np.ndarray) -> Fault | None:
        """Return None for a usable `image`, `DUPLICATE` for a brief repeat, or `frozen_fault`."""
        sample = cv2.resize(image, _SAMPLE_SIZE, interpolation=cv2.INTER_NEAREST)
        if not np.array_equal(sample, self._sample):
            self._learn_noise(frame, sample)
            self._sample, self._first = sample, (frame.stamp_ns, frame.T_odom_cam.copy())
            self._repeat_count = 0
            return None
        self._repeat_count += 1
        if self._repeat_count == 1:
            self._poses, self._moving_since_ns = deque([self._first]), None
            self._is_blank = self._has_no_content(image)
            self._is_latched = self._has_temporal_noise or self._has_spatial_noise(image)
        if self._is_blank or not (
            self._is_latched or self._is_inconsistent_with_motion(frame, image)
        ):
            return None
        is_persistent = frame.stamp_ns - self._first[0] >= _FROZEN_AFTER_NS
        is_frozen = is_persistent and self._repeat_count >= _MIN_FROZEN_REPEATS
        return self.frozen_fault if is_frozen else DUPLICATE

    def _learn_noise(self, frame: Frame, sample: np.ndarray) -> None:
        if self._has_temporal_noise:
            return
        start_ns, T_odom_start = self._stationary_start
        if (
            sample.shape == self._sample.shape
            and not _has_moved(T_odom_start, frame.T_odom_cam, *_STATIONARY_STEP)
            and has_temporal_noise(
                self._sample.reshape(len(sample), -1), sample.reshape(len(sample), -1)
            )
        ):
            self._noisy_pair_count += 1
            is_persistent = frame.stamp_ns - start_ns >= _MIN_NOISY_NS
            self._has_temporal_noise = is_persistent and self._noisy_pair_count >= _MIN_NOISY_PAIRS
        else:
            self._stationary_start = frame.stamp_ns, frame.T_odom_cam.copy()
            self._noisy_pair_count = 0

    def _is_inconsistent_with_motion(self, frame: Frame, image: np.ndarray) -> bool:
        """Sustained motion latches until the image changes. A single pose jump does not."""
        poses, stamp_ns = self._poses, frame.stamp_ns
        while len(poses) > 1 and stamp_ns - poses[0][0] > _MOTION_WINDOW_NS:
            poses.popleft()
        is_moving = _has_moved(poses[0][1], frame.T_odom_cam, *_MOVING_STEP)
        if stamp_ns > poses[-1][0]:
            poses.append((stamp_ns, frame.T_odom_cam.copy()))
        if not (is_moving and self._should_have_changed(frame, image, self._first[1])):
            self._moving_since_ns = None
            return False
        if self._moving_since_ns is None:
            self._moving_since_ns = stamp_ns
        self._is_latched = stamp_ns - self._moving_since_ns > _MOTION_WINDOW_NS + _FROZEN_AFTER_NS
        return True

    @abstractmethod
    def _has_no_content(self, image: np.ndarray) -> bool:
        """Return whether `image` is dark, blank or invalid, which has its own fault."""

    @abstractmethod
    def _has_spatial_noise(self, image: np.ndarray) -> bool:
        """Return whether `image` alone proves that the stream is noisy."""

    @abstractmethod
    def _should_have_changed(
        self, frame: Frame, image: np.ndarray, T_odom_first: np.ndarray
    ) -> bool:
        """Return whether the motion from `T_odom_first` to `frame` must have changed `image`."""


class ColorRepeatDetector(RepeatDetector):
    """Detects repeats of a colour stream, in which any camera motion must change the image."""

    frozen_fault = Fault(
        FaultCode.IMAGE_FROZEN, f"The colour stream repeats one image with new stamps. {_REMEDY}"
    )

    def _has_no_content(self, image: np.ndarray) -> bool:
        return find_image_fault(image) is not None

    def _has_spatial_noise(self, image: np.ndarray) -> bool:
        return has_color_noise(image)

    def _should_have_changed(
        self, frame: Frame, image: np.ndarray, T_odom_first: np.ndarray
    ) -> bool:
        return True


class DepthRepeatDetector(RepeatDetector):
    """Detects repeats of a depth stream, in which some camera motions leave the image unchanged."""

    frozen_fault = Fault(
        FaultCode.DEPTH_FROZEN, f"The depth stream repeats one image with new stamps. {_REMEDY}"
    )

    def _has_no_content(self, image: np.ndarray) -> bool:
        return find_depth_fault(image) is not None

    def _has_spatial_noise(self, image: np.ndarray) -> bool:
        return has_depth_noise(image)

    def _should_have_changed(
        self, frame: Frame, image: np.ndarray, T_odom_first: np.ndarray
    ) -> bool:
        """Noise-free depth is constant during motion along a bare corridor, wall or floor."""
        camera = frame.calibration.raw.with_size(image.shape[1], image.shape[0])
        thumbnail = Thumbnail.from_depth(camera, image)
        T_first_cam = invert_transform(T_odom_first) @ frame.T_odom_cam
        residuals, _ = thumbnail.reproject_points(
            thumbnail, T_first_cam[:3, :3], T_first_cam[None, :3, 3]
        )
        changed_count = np.count_nonzero(np.abs(residuals) > _MIN_RELATIVE_DEPTH_CHANGE)
        return bool(changed_count > _MIN_CHANGED_FRACTION * residuals.size)


def _has_moved(T_odom_a: np.ndarray, T_odom_b: np.ndarray, max_m: float, max_rad: float) -> bool:
    T_a_b = invert_transform(T_odom_a) @ T_odom_b
    return bool(np.linalg.norm(T_a_b[:3, 3]) > max_m) or compute_rotation_angle_rad(T_a_b) > max_rad
