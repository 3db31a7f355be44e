"""Detect that a camera's poses contradict its images, and diagnose the cause.

Arrays of costs have one element for each of `HYPOTHESES`, and a last one for an unknown error. The
cost of one track segment is the natural logarithm of reprojection error over tolerance.
"""

from collections import deque
from functools import reduce

import numpy as np

from ...faults import Fault, FaultCode
from ...geometry import Camera, Frame
from ...geometry.transforms import invert_transform
from ..pose_correction.tilt import TiltFilter
from .feature_tracker import FeatureTracker, FeatureTracks
from .hypotheses import (
    HYPOTHESES,
    MAX_TESTED_OFFSET_NS,
    NULL_HYPOTHESIS_INDEX,
    PoseErrorHypothesis,
    PoseHistory,
)

GENERAL_REMEDY = (
    "Check that the image and pose sources both update and use one clock, that the poses are in "
    "metres, and that the camera's mounting in TF is correct."
)
_MISMATCH_MESSAGE = "The image motion does not match the poses."
_UNCERTAIN_MESSAGE = "Fusion is paused: the image motion may not match the poses."
_UNCERTAIN_REMEDY = "Continue to drive, so that the check can decide."

# Without trackable features no track segment is scored, so these states expire by time.
_UNCERTAINTY_TIMEOUT_NS = 5 * 10**9  # several segments: a stationary camera ends one each second
_FAULT_TIMEOUT_NS = 60 * 10**9  # a confirmed error must persist through a dark or textureless room

# A segment is scored when it reaches this flow or this duration, or has a gross error.
_SEGMENT_FLOW_PX = 10.0  # a sixteenth of the tracked image's width
_SEGMENT_DURATION_NS = 10**9  # so that the poses of a stationary camera are checked too

# Both error thresholds are a constant plus a fraction of the segment's flow.
_TOLERANCE_PX = 0.25  # a smaller error is tracking noise, and costs nothing
_TOLERANCE_FLOW_FRACTION = 0.018
_GROSS_ERROR_PX = 1.0  # a larger error pauses fusion without waiting for more segments
_GROSS_ERROR_FLOW_FRACTION = 0.3

# Costs of one segment.
_MAX_SEGMENT_COST = np.log(10)  # below `_FAULT_ENTER_COST`, which limits the effect of an outlier
_UNKNOWN_ERROR_COST = np.log(3)  # that hypothesis wins if all others exceed 3 times the tolerance
_ERROR_PRIOR_COST = 0.03  # for every non-negligible error, so a diagnosis decays without evidence
_SEVERE_COST_FACTOR = 1.5  # a severe error must fit well, not just better than the tolerable ones

# Thresholds on accumulated cost, relative to the best hypothesis.
_WARNING_COST = 0.7  # an error ratio of 2 in one segment
_FAULT_ENTER_COST = 2.4  # an error ratio of 11, multiplied over several segments
_FAULT_EXIT_COST = 0.5  # hysteresis: below both of the above
# Upper limits of accumulated cost. The lower the limit, the sooner a hypothesis can be selected.
_MAX_TRANSIENT_COST = 5.0  # tolerable errors, clock offsets and unknown errors can start any time
_MAX_STATIC_COST = 25.0  # a frame convention, lens or mounting that was correct rarely changes

_MAX_NEGLIGIBLE_SEVERITY = 0.45  # a clock offset of 25 ms, or a focal length that is 4.4% wrong
_SEVERITIES = np.array([*(hypothesis.severity for hypothesis in HYPOTHESES), np.inf])
_IS_NEGLIGIBLE = _SEVERITIES < _MAX_NEGLIGIBLE_SEVERITY  # these count as correct input
_IS_TOLERABLE = _SEVERITIES <= 1  # these cause at most a warning; all others are severe
_IS_TRANSIENT = _IS_TOLERABLE | [*(bool(hypothesis.offset_s) for hypothesis in HYPOTHESES), True]
_MAX_COSTS = np.where(_IS_TRANSIENT, _MAX_TRANSIENT_COST, _MAX_STATIC_COST)


class PoseConsistencyMonitor:
    """A sequential test of the pose-error hypotheses against feature tracks.

    Each track segment adds its cost to each hypothesis, and the lowest total is selected. As in a
    CUSUM test (Page, "Continuous Inspection Schemes", 1954), the totals are bounded, so a new
    error is detected quickly. A segment that all hypotheses fit changes the totals only by
    `_ERROR_PRIOR_COST`, so a diagnosis persists through a stop or a straight path.
    """

    def __init__(self, camera: Camera, usable: np.ndarray, tilt: TiltFilter | None = None) -> None:
        """With `tilt`, the tracks update that filter, and its corrected poses are checked."""
        self.fault: Fault | None = None  # a confirmed severe error
        self.is_uncertain = False  # whether a severe error is possible, so that fusion must pause
        self.moving_segment_count = 0  # scored segments in which the corners moved
        self.remedy: str | None = None  # for the diagnosed error, of any severity
        self.best_hypothesis: PoseErrorHypothesis | None = None  # needs less evidence than `remedy`
        self._tilt = tilt
        self._tracker, self._history = FeatureTracker(camera, usable), PoseHistory()
        self._scored_ns = 0  # stamp of the latest scored segment
        self._expired_warning: Fault | None = None
        # The pose at the start of the current segment, with and without the tilt correction.
        self._T_odom_start = self._T_odom_reported_start = np.eye(4)
        # Positive clock offsets need poses from after a segment. Until those arrive, the segment
        # has provisional costs. It is then scored again, and added to `_final_costs`.
        self._provisional_segments: deque[tuple[FeatureTracks, np.ndarray]] = deque()
        self._final_costs = np.zeros(len(_SEVERITIES))

    @property
    def warning(self) -> Fault | None:
        """A pause of fusion, a tolerable error, or a fault that can no longer be checked."""
        if self._expired_warning:
            return self._expired_warning
        if self.fault:
            return None
        if self.is_uncertain:
            message = f"{_UNCERTAIN_MESSAGE} {self.remedy or _UNCERTAIN_REMEDY}"
            return Fault(FaultCode.POSE_UNCERTAIN, message)
        return Fault(FaultCode.CALIBRATION_ERROR, self.remedy) if self.remedy else None

    def add_pose(self, frame: Frame) -> None:
        """Store the frame's pose. Call for every frame, even without an image, before any check."""
        self._history.add_pose(frame.stamp_ns, self._correct_pose(frame), frame.T_body_cam)
        timeout_ns = _FAULT_TIMEOUT_NS if self.fault else _UNCERTAINTY_TIMEOUT_NS
        if (self.is_uncertain or self.fault) and abs(frame.stamp_ns - self._scored_ns) > timeout_ns:
            self._clear_diagnosis()

    def check_frame(self, frame: Frame, gray: np.ndarray, depth_m: np.ndarray | None) -> bool:
        """Track the corners into `gray`, and score the segment if it ends. Call at about 10 Hz.

        `depth_m` is an estimate of the image's depth, 0 where unknown. Return False if every
        tolerable hypothesis has a gross error in this segment.
        """
        tracks, is_consistent = self._tracker.track_features(frame.stamp_ns, gray), True
        T_odom_cam = self._update_tilt(frame, tracks)
        if tracks is not None:
            flow_px, T_end_start = tracks.flow_px, invert_transform(T_odom_cam) @ self._T_odom_start
            gross_px = _GROSS_ERROR_PX + _GROSS_ERROR_FLOW_FRACTION * flow_px
            duration_ns = tracks.end_ns - tracks.start_ns
            is_short = flow_px < _SEGMENT_FLOW_PX and 0 < duration_ns < _SEGMENT_DURATION_NS
            if is_short and tracks.compute_errors_px(T_end_start[None], np.ones(1))[0] < gross_px:
                return True  # the segment continues
            errors_px = self._history.compute_errors_px(tracks)
            is_consistent = not np.fmin.reduce(errors_px[_IS_TOLERABLE[:-1]]) > gross_px
            self.moving_segment_count += flow_px > _GROSS_ERROR_PX
            self._provisional_segments.append((tracks, _compute_costs(tracks, errors_px)))
            self._finalize_segments(frame.stamp_ns)
            self._update_diagnosis(frame, is_consistent)
        self._tracker.start_segment(frame.stamp_ns, depth_m)
        if self._tilt:
            self._tilt.finish_segment()
        self._T_odom_start, self._T_odom_reported_start = T_odom_cam, frame.T_odom_cam
        return is_consistent

    def rotate_camera(self, T_old_new: np.ndarray) -> None:
        """Apply a change of the estimated mounting to the earlier poses too."""
        self._history.rotate_cameras(T_old_new)
        self._T_odom_start = self._T_odom_start @ T_old_new

    def _update_tilt(self, frame: Frame, tracks: FeatureTracks | None) -> np.ndarray:
        """Return the frame's corrected pose, and store the corrected poses of both track ends."""
        if self._tilt is None:
            return frame.T_odom_cam
        self._tilt.update_sway(self._T_odom_reported_start, frame.T_odom_cam, tracks)
        if tracks and (T_reported_start := self._tilt.get_initial_correction()) is not None:
            self._T_odom_start = self._T_odom_reported_start @ T_reported_start
            self._history.replace_pose(tracks.start_ns, self._T_odom_start)
        T_odom_cam = self._correct_pose(frame)
        self._history.replace_pose(frame.stamp_ns, T_odom_cam)
        return T_odom_cam

    def _correct_pose(self, frame: Frame) -> np.ndarray:
        return frame.T_odom_cam @ self._tilt.get_correction() if self._tilt else frame.T_odom_cam

    def _clear_diagnosis(self) -> None:
        """Resume fusion. The costs are kept, so the next segment detects a persistent error."""
        if self.fault:
            self._expired_warning = Fault(
                FaultCode.POSE_UNCERTAIN,
                f"The poses are unchecked: no image features were tracked for "
                f"{_FAULT_TIMEOUT_NS // 10**9} s. The last check failed: {self.fault}",
            )
        self.fault, self.is_uncertain, self.remedy, self.best_hypothesis = None, False, None, None

    def _finalize_segments(self, stamp_ns: int) -> None:
        """Add the segments that now have the poses of every clock offset to `_final_costs`."""
        while abs(stamp_ns - self._provisional_segments[0][0].end_ns) >= MAX_TESTED_OFFSET_NS:
            tracks, _ = self._provisional_segments.popleft()
            costs = _compute_costs(tracks, self._history.compute_errors_px(tracks))
            self._final_costs = _accumulate_costs(self._final_costs, costs)

    def _update_diagnosis(self, frame: Frame, is_consistent: bool) -> None:
        """Detect an error from all segments, but diagnose its cause from the final ones only."""
        self._scored_ns, self._expired_warning = frame.stamp_ns, None
        provisional_costs = (costs for _, costs in self._provisional_segments)
        total_costs = reduce(_accumulate_costs, provisional_costs, self._final_costs)
        # The cost of the best hypothesis without an error is the evidence for that error.
        severe_evidence = total_costs[_IS_TOLERABLE].min()
        error_evidence = self._final_costs[_IS_NEGLIGIBLE].min()
        # Adjacent hypotheses differ only in magnitude, so the median of equal ones is taken.
        tied_indices = np.flatnonzero(self._final_costs < 1e-6)
        best_index = int(tied_indices[len(tied_indices) // 2])
        is_identified = best_index < len(HYPOTHESES) and error_evidence > _WARNING_COST
        self.best_hypothesis = HYPOTHESES[best_index] if is_identified else None
        remedy = None
        if self.best_hypothesis and error_evidence > _FAULT_ENTER_COST:
            remedy = self.best_hypothesis.format_remedy(frame.calibration.camera.fx)
        is_tolerable = _IS_TOLERABLE[best_index]
        self.is_uncertain = bool(severe_evidence > _WARNING_COST or not is_consistent)
        self.remedy = remedy if is_tolerable or severe_evidence > _WARNING_COST else None
        if severe_evidence < (_FAULT_EXIT_COST if self.fault else _FAULT_ENTER_COST):
            self.fault = None
        else:
            remedy = remedy if remedy and not is_tolerable else GENERAL_REMEDY
            self.fault = Fault(FaultCode.POSE_MISMATCH, f"{_MISMATCH_MESSAGE} {remedy}")


def _compute_costs(tracks: FeatureTracks, errors_px: np.ndarray) -> np.ndarray:
    """Return one segment's costs. A hypothesis with unknown poses gets the null hypothesis's."""
    tolerance_px = _TOLERANCE_PX + _TOLERANCE_FLOW_FRACTION * tracks.flow_px
    costs = np.log(np.maximum(errors_px / tolerance_px, 1)).clip(max=_MAX_SEGMENT_COST)
    if np.isnan(costs[NULL_HYPOTHESIS_INDEX]):
        return np.zeros(len(_SEVERITIES))
    costs[np.isnan(costs)] = costs[NULL_HYPOTHESIS_INDEX]
    costs[~_IS_TOLERABLE[:-1]] *= _SEVERE_COST_FACTOR
    return np.append(costs, _UNKNOWN_ERROR_COST) + _ERROR_PRIOR_COST * ~_IS_NEGLIGIBLE


def _accumulate_costs(total_costs: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """Return the sum, relative to its minimum and limited to `_MAX_COSTS`."""
    total_costs = total_costs + costs
    return (total_costs - total_costs.min()).clip(max=_MAX_COSTS)
