"""Run the depth network on an upright image, however the camera is rolled."""

import math
from dataclasses import replace

import numpy as np

from ..faults import Fault, FaultCode
from ..geometry import Calibration, Camera, Rectifier
from ..geometry.orientation import WORLD_AXIS_REMEDY, count_quarter_turns
from ..inference import DepthModel, Prediction

# Sum of log ratios of predicted error that decides the orientation. A wrongly rotated image
# raises the predicted error 1.1 to 2.8 times, so this takes about four frames.
_DECISIVE_LOG_RATIO = 2.0
_MAX_INITIAL_COMPARISONS = 30  # predictions; a featureless view must not double the cost for ever
_COMPARISON_PERIOD = 100  # predictions between later comparisons, which correct a wrong decision
_WORLD_NOT_UPRIGHT = Fault(
    FaultCode.WORLD_NOT_UPRIGHT,
    "The images are upright, but the poses have the camera on its side or upside down. Check the "
    f"camera's rotation in TF, and that the world's z axis is up. {WORLD_AXIS_REMEDY}",
)


class UprightPredictor:
    """Rotates the network's input by quarter turns, and its outputs back to the camera's layout.

    The pose determines the rotation. If the network predicts a lower error without it, the poses'
    world frame is not upright. The image is then used unrotated, and `warning` is set.
    """

    def __init__(self, model: DepthModel, calibration: Calibration) -> None:
        self._model = model
        width, height = model.input_size
        self._rectifiers = (
            Rectifier(calibration, width, height),
            Rectifier(calibration, height, width),
        )
        self._quarter_turns = self._prediction_count = 0
        self._log_error_ratio = 0.0  # positive favours the rotated image

    @property
    def warning(self) -> Fault | None:
        """A fault if the images are upright although the poses say that they are not."""
        return _WORLD_NOT_UPRIGHT if self._log_error_ratio <= -_DECISIVE_LOG_RATIO else None

    def predict_depth(self, rgb: np.ndarray, T_odom_cam: np.ndarray) -> Prediction:
        """Predict from an unrectified image. Outputs cover the rectified view, unrotated."""
        # A model trained on one robot's recordings was trained on unrotated images.
        is_general = self._model.manifest.training_camera is None
        turns = count_quarter_turns(T_odom_cam, self._quarter_turns) if is_general else 0
        if turns != self._quarter_turns:
            self._quarter_turns, self._prediction_count, self._log_error_ratio = turns, 0, 0.0
        if turns == 0 or not self._is_comparison_due():
            return self._predict_rotated(rgb, turns if self._log_error_ratio >= 0 else 0)
        rotated = self._predict_rotated(rgb, turns)
        if rotated.fault or "affinity" not in rotated.extras:
            return rotated
        unrotated = self._predict_rotated(rgb, 0)
        if unrotated.fault:
            return rotated
        total = self._log_error_ratio + _get_log_error(unrotated) - _get_log_error(rotated)
        self._log_error_ratio = max(-_DECISIVE_LOG_RATIO, min(_DECISIVE_LOG_RATIO, total))
        return rotated if total >= 0 else unrotated

    def _is_comparison_due(self) -> bool:
        """Count one prediction, and return whether it should run in both orientations."""
        self._prediction_count += 1
        is_initial = self._prediction_count <= _MAX_INITIAL_COMPARISONS
        is_undecided = abs(self._log_error_ratio) < _DECISIVE_LOG_RATIO
        return (is_initial and is_undecided) or self._prediction_count % _COMPARISON_PERIOD == 0

    def _predict_rotated(self, rgb: np.ndarray, quarter_turns: int) -> Prediction:
        rectifier = self._rectifiers[quarter_turns % 2]
        image, camera = rectifier.color(rgb), rectifier.camera
        if quarter_turns == 0:
            return self._model.predict(image, camera)
        for _ in range(quarter_turns):
            camera = _rotate_camera(camera)
        prediction = self._model.predict(np.rot90(image, quarter_turns).copy(), camera)

        def rotate_back(planes: np.ndarray) -> np.ndarray:
            return np.rot90(planes, -quarter_turns, (-2, -1)).copy() if planes.ndim > 1 else planes

        extras = {name: rotate_back(planes) for name, planes in prediction.extras.items()}
        return replace(prediction, values=rotate_back(prediction.values), extras=extras)


def _rotate_camera(camera: Camera) -> Camera:
    """Return the intrinsics of `np.rot90` of the camera's image."""
    cy = camera.width - 1 - camera.cx
    return Camera(camera.height, camera.width, camera.fy, camera.fx, camera.cy, cy)


def _get_log_error(prediction: Prediction) -> float:
    """Return the log of the mean standard deviation that the network predicts for its depth."""
    return math.log(max(float(prediction.extras["affinity"][0].mean()), 1e-6))
