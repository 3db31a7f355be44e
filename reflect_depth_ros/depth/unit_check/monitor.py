"""Check a depth sensor's units against the odometry and against the floor's height in TF."""

from ...faults import Fault, FaultCode
from ...geometry import DepthFrame
from .floor_scale import FloorScaleEstimator
from .odometry_scale import MAX_RATIO, OdometryScaleEstimator

_UNITS_REMEDY = "Check the depth units (16UC1 must hold millimetres, and 32FC1 metres)"


class UnitCheck:
    """Reports which two sources of scale disagree, and their ratio."""

    def __init__(self) -> None:
        self._odometry, self._floor = OdometryScaleEstimator(), FloorScaleEstimator()

    def add_frame(self, depth: DepthFrame, floor_z_m: float | None) -> None:
        """Measure both ratios, where `depth` allows it."""
        self._odometry.add_frame(depth)
        self._floor.add_frame(depth, floor_z_m)

    @property
    def odometry_fault(self) -> Fault | None:
        """A conflict between the depth and the odometry, if there is one."""
        ratio = self._odometry.ratio
        if ratio is None or 1 / MAX_RATIO < ratio < MAX_RATIO:
            return None
        remedy = f"{_UNITS_REMEDY}, and the odometry's wheel radius and units."
        if self._floor.is_confirmed:
            remedy = (
                "Depth has matched the floor height in TF, so check the odometry's wheel radius."
            )
        return Fault(
            FaultCode.SCALE_CONFLICT,
            f"The depth sensor and the odometry disagree: distances in depth are "
            f"{_format_ratio(ratio)} times the odometry's. {remedy}",
        )

    @property
    def floor_fault(self) -> Fault | None:
        """A conflict between the depth and the camera's height in TF, if there is one."""
        if (conflict := self._floor.conflict) is None:
            return None
        remedy = "the camera's height in TF (base_footprint or input.camera_height_m)"
        if self._odometry.ratio is None:
            remedy = f"{_UNITS_REMEDY}, and {remedy}"
        else:
            remedy = f"Depth matches the odometry, so check {remedy}"
        ratio = conflict.depth_height / conflict.tf_height_m
        return Fault(
            FaultCode.SCALE_CONFLICT,
            f"The depth sensor and the floor height in TF disagree: the camera's height in depth "
            f"is {_format_ratio(ratio)} times that in TF. {remedy}. If the camera sees only a "
            "drop-off or a table, turn it to the floor that the robot stands on.",
        )


def _format_ratio(ratio: float) -> str:
    """Round to two significant digits, so that the message changes only with the estimate."""
    return f"{float(f'{ratio:.2g}'):g}"
