"""The time, camera pose and faults of every frame of a run."""

from array import array
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..faults import Fault, FaultCode
from ..geometry import Camera
from .scene import encode_array, encode_positions

MAX_POSE_COUNT = 50_000  # in the page; a longer run is subsampled
MAX_INTERVAL_COUNT = 5_000  # drawn on the timeline; the longest are kept
_MAX_REORDERING_NS = 10**9  # between cameras; a stamp that is further back is a clock jump

# Why depth was withheld, in the past tense. A fault's own message addresses a live operator.
_CAUSES = {
    FaultCode.IMAGE_DARK: "The image was too dark",
    FaultCode.IMAGE_BLANK: "The image was blank",
    FaultCode.IMAGE_FROZEN: "The camera repeated one image",
    FaultCode.DEPTH_INVALID: "The depth image had almost no valid pixels",
    FaultCode.DEPTH_ZERO_CONFIDENCE: "The depth had zero confidence",
    FaultCode.DEPTH_FROZEN: "The depth sensor repeated one image",
    FaultCode.DEPTH_STALE: "The depth arrived too late",
    FaultCode.SCALE_UNOBSERVED: "The metric scale had not been measured",
    FaultCode.SCALE_AMBIGUOUS: "The images had not confirmed the metric scale",
    FaultCode.SCALE_CONFLICT: "Two sources of scale disagreed",
    FaultCode.POSE_MISMATCH: "The image motion did not match the poses",
    FaultCode.POSE_UNCERTAIN: "The poses could not be verified",
    FaultCode.CALIBRATION_ERROR: "The calibration, mounting or clock had an error",
    FaultCode.NETWORK_OUTPUT_INVALID: "The network's output was invalid",
    FaultCode.MODEL_CAMERA_MISMATCH: "The model was trained on another lens",
    FaultCode.MODEL_MOUNTING_MISMATCH: "The model was trained at another height or tilt",
    FaultCode.WORLD_NOT_UPRIGHT: "The z axis of the poses did not point up",
}


@dataclass
class FaultInterval:
    """Consecutive frames of one camera that have the same fault code."""

    fault: Fault  # of the last frame
    is_withheld: bool  # otherwise the fault was a warning, and the depth was usable
    first_frame: int
    last_frame: int
    frame_count: int = 0

    @property
    def cause(self) -> str:
        """The cause in the past tense, or else the code in words."""
        return _CAUSES.get(self.fault.code, self.fault.code.value.replace("_", " ").capitalize())


class Timeline:
    """Records frames in the order of processing, in about 50 bytes each."""

    def __init__(self) -> None:
        self.times_s = array("d")  # since the first frame; it does not decrease at a clock jump
        self.intervals: list[FaultInterval] = []
        self._latest_stamp_ns: int | None = None
        self._cameras: dict[str, tuple[int, Camera]] = {}  # by frame_id: its index and intrinsics
        self._camera_indices = array("i")
        self._positions_m, self._directions = array("d"), array("f")
        self._T_map_odom: np.ndarray | None = None
        self._open_intervals: dict[str, FaultInterval] = {}  # by frame_id

    @property
    def positions_m(self) -> np.ndarray:
        """The (N, 3) camera positions, in `map` once a frame has had `T_map_odom`."""
        return np.array(self._positions_m).reshape(-1, 3)

    def add_frame(
        self,
        stamp_ns: int,
        frame_id: str,
        camera: Camera,
        T_odom_cam: np.ndarray,
        T_map_odom: np.ndarray | None,
        fault: Fault | None,
        warning: Fault | None,
    ) -> FaultInterval | None:
        """Record a frame, and return the interval of its `fault` or else its `warning`, if any."""
        self._add_time(stamp_ns)
        self._add_pose(T_odom_cam, T_map_odom)
        camera_index, _ = self._cameras.setdefault(frame_id, (len(self._cameras), camera))
        self._camera_indices.append(camera_index)

        interval, index = self._open_intervals.pop(frame_id, None), len(self.times_s) - 1
        if not (event := fault or warning):
            return None
        if not interval or (interval.fault.code, interval.is_withheld) != (event.code, bool(fault)):
            interval = FaultInterval(event, bool(fault), index, index)
            self.intervals.append(interval)
        interval.fault, interval.last_frame = event, index
        interval.frame_count += 1
        self._open_intervals[frame_id] = interval
        return interval

    def group_intervals(self, is_withheld: bool) -> list[list[FaultInterval]]:
        """Return the intervals of each fault code, in descending order of frame count."""
        by_code = defaultdict(list)
        for interval in self.intervals:
            if interval.is_withheld == is_withheld:
                by_code[interval.fault.code].append(interval)
        return sorted(by_code.values(), key=lambda group: -sum(i.frame_count for i in group))

    def encode_frames(self, origin_m: np.ndarray) -> dict[str, Any]:
        """Return the JSON value that `templates/scripts/timeline.js` reads."""
        frame_count = len(self.times_s)
        intervals = sorted(self.intervals, key=lambda i: -i.frame_count)[:MAX_INTERVAL_COUNT]
        indices = np.union1d(
            np.linspace(0, frame_count - 1, min(frame_count, MAX_POSE_COUNT)).round(),
            [interval.first_frame for interval in intervals],
        ).astype(np.int64)
        return {
            "frameCount": frame_count,
            "frameIndices": encode_array(indices),
            "times": encode_array(np.array(self.times_s)[indices], 0.01),
            "positions": encode_positions(self.positions_m[indices], origin_m),
            "directions": encode_array(np.reshape(self._directions, (-1, 3))[indices], 1e-3),
            "cameraIndices": encode_array(np.array(self._camera_indices)[indices]),
            "cameras": [
                {"name": name, "tanX": c.width / c.fx / 2, "tanY": c.height / c.fy / 2}
                for name, (_, c) in self._cameras.items()
            ],
            "intervals": [
                {
                    "first": interval.first_frame,
                    "last": interval.last_frame,
                    "cameraIndex": self._camera_indices[interval.first_frame],
                    "isWithheld": interval.is_withheld,
                    "cause": interval.cause,
                }
                for interval in intervals
            ],
        }

    def _add_time(self, stamp_ns: int) -> None:
        step_ns = 0 if self._latest_stamp_ns is None else stamp_ns - self._latest_stamp_ns
        if not -_MAX_REORDERING_NS < step_ns < 0:
            self._latest_stamp_ns = stamp_ns
        self.times_s.append((self.times_s[-1] if self.times_s else 0) + max(step_ns, 0) / 1e9)

    def _add_pose(self, T_odom_cam: np.ndarray, T_map_odom: np.ndarray | None) -> None:
        if T_map_odom is not None:
            if self._T_map_odom is None:  # the first localisation also places the earlier frames
                R, t = T_map_odom[:3, :3], T_map_odom[:3, 3]
                self._positions_m = array("d", (self.positions_m @ R.T + t).flat)
                self._directions = array("f", (np.reshape(self._directions, (-1, 3)) @ R.T).flat)
            self._T_map_odom = T_map_odom
        T_world_cam = T_odom_cam if self._T_map_odom is None else self._T_map_odom @ T_odom_cam
        self._positions_m.extend(T_world_cam[:3, 3])
        self._directions.extend(T_world_cam[:3, 2])
