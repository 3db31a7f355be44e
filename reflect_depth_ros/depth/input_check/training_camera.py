"""Check that a model was trained on this camera and mounting, so that its depth is metric."""

import math

import numpy as np

from ...faults import Fault, FaultCode
from ...geometry import Camera
from ...inference.manifest import Manifest, Mounting

_MAX_HEIGHT_ERROR_FRACTION = 0.15  # of the height in training
_MAX_TILT_ERROR_RAD = math.radians(6)  # pitch and roll combined
_SMOOTHING_WEIGHT = 0.05  # per prediction, so that a bump is not taken for another mounting
_REMEDY = (
    "Its depth is used only after motion or the floor has anchored it. Check TF and the "
    "calibration, or train again on this robot's bags."
)


class TrainingCameraCheck:
    """Compares the camera with the one in a model's manifest.

    A general model has no training camera. It is not trusted, and causes no warning.
    """

    def __init__(self, manifest: Manifest, camera: Camera) -> None:
        self.is_trusted = manifest.is_trained_on(camera)  # whether depth needs no anchoring
        self.warning: Fault | None = None
        self._training_mounting = manifest.training_mounting if self.is_trusted else None
        # The smoothed z row of `T_floor_cam`: the up direction in the camera, and its height.
        self._z_row: np.ndarray | None = None
        expected = manifest.training_camera
        if expected is not None and manifest.convention == "depth" and not self.is_trusted:
            self.warning = Fault(
                FaultCode.MODEL_CAMERA_MISMATCH,
                f"The model was trained on another camera: {_format_intrinsics(expected, camera)}, "
                f"but this one has {_format_intrinsics(camera, camera)}. {_REMEDY}",
            )

    def check_mounting(self, T_odom_cam: np.ndarray, floor_z_m: float | None) -> None:
        """Update `is_trusted` and `warning`. Without `floor_z_m`, only the tilt is compared."""
        if (expected := self._training_mounting) is None:
            return
        T_floor_cam = T_odom_cam.copy()
        T_floor_cam[2, 3] = expected.height_m if floor_z_m is None else T_odom_cam[2, 3] - floor_z_m
        if self._z_row is not None:
            T_floor_cam[2] = self._z_row + _SMOOTHING_WEIGHT * (T_floor_cam[2] - self._z_row)
        self._z_row, actual = T_floor_cam[2], Mounting.from_pose(T_floor_cam, 0.0)
        roll_error_rad = math.remainder(actual.roll_rad - expected.roll_rad, math.tau)
        tilt_error_rad = math.hypot(
            actual.pitch_rad - expected.pitch_rad, roll_error_rad * math.cos(actual.pitch_rad)
        )
        height_error_m = abs(actual.height_m - expected.height_m)
        self.is_trusted = (
            tilt_error_rad < _MAX_TILT_ERROR_RAD
            and height_error_m < _MAX_HEIGHT_ERROR_FRACTION * expected.height_m
        )
        self.warning = None
        if not self.is_trusted:
            height = "" if floor_z_m is None else f"{actual.height_m:.2f} m high, "
            self.warning = Fault(
                FaultCode.MODEL_MOUNTING_MISMATCH,
                f"The model was trained on another mounting: {expected.height_m:.2f} m high, "
                f"{_format_tilt(expected)}, but this camera is {height}{_format_tilt(actual)}. "
                f"{_REMEDY}",
            )


def _format_intrinsics(camera: Camera, reference: Camera) -> str:
    """Describe `camera` at the resolution of `reference`."""
    camera = camera.with_size(reference.width, reference.height)
    return (
        f"focal lengths {camera.fx:.0f}, {camera.fy:.0f} px and principal point "
        f"{camera.cx:.0f}, {camera.cy:.0f} px"
    )


def _format_tilt(mounting: Mounting) -> str:
    pitch_deg, roll_deg = (round(math.degrees(a)) for a in (mounting.pitch_rad, mounting.roll_rad))
    return f"pitched {pitch_deg}° down and rolled {roll_deg}°"
