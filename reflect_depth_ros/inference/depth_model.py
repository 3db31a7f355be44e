"""Runs a depth network."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from ..config import InferenceConfig
from ..errors import InputError
from ..faults import Fault, FaultCode
from ..geometry import Camera
from .backends.selection import Backend, ValidatedRunner
from .backends.validation import is_degenerate
from .bundle import Bundle
from .manifest import Manifest
from .model_source import open_bundle
from .multiview_model import MultiViewModel


@dataclass(frozen=True)
class Prediction:
    """A depth network's output for one image."""

    values: np.ndarray  # (h, w) float32 at the network's output size; see `Manifest.convention`
    extras: dict[str, np.ndarray]  # the graph's additional outputs, without their batch axis
    fault: Fault | None = None  # why the output is unusable; all arrays are then 0


@dataclass(frozen=True)
class Segmentation:
    """A depth network's 2D class output."""

    logits: np.ndarray  # (K, h, w) float32, one channel for each name in `Manifest.classes`
    fault: Fault | None = None  # why the output is unusable; `logits` is then all 0


class DepthModel:
    """A depth network on a validated, warmed-up back end. It is not thread-safe."""

    def __init__(self, bundle: Bundle, config: InferenceConfig) -> None:
        self.manifest = bundle.manifest
        self.input_size = bundle.manifest.input_size
        self._runner = ValidatedRunner(bundle, config)
        self.multiview = MultiViewModel(bundle.multiview, config) if bundle.multiview else None

    @property
    def backend(self) -> Backend:
        """The back end in use. It changes if one fails at run time."""
        return self._runner.backend

    def predict(self, rgb: np.ndarray, camera: Camera) -> Prediction:
        """Return the network's depth and additional outputs for one image.

        `rgb` is (H, W, 3) uint8 at `input_size`, and covers the whole field of view of `camera`.
        """
        expected = (self.input_size[1], self.input_size[0], 3)
        if rgb.shape != expected or rgb.dtype != np.uint8:
            raise InputError(
                f"{self.manifest.name} takes a uint8 image of shape {expected}, not {rgb.dtype} "
                f"of shape {rgb.shape}. Resize it to `input_size`."
            )
        outputs = self._runner(self.manifest.normalise_image(rgb))
        fault = None
        if is_degenerate(outputs):
            fault = Fault(
                FaultCode.NETWORK_OUTPUT_INVALID,
                "The network's output is constant or not finite. Check the camera's image.",
            )
            outputs = {name: np.zeros_like(values) for name, values in outputs.items()}
        depth = outputs.pop(next(iter(outputs)))
        return Prediction(
            depth.reshape(depth.shape[-2:]) * np.float32(self.manifest.compute_depth_scale(camera)),
            {name: values[0] for name, values in outputs.items()},
            fault,
        )

    def predict_classes(self, rgb: np.ndarray, camera: Camera) -> Segmentation:
        """Return the class logits of a rectified (H, W, 3) uint8 image of any size.

        The manifest must list `classes`; see `require_classes`.
        """
        resized = cv2.resize(rgb, self.input_size, interpolation=cv2.INTER_AREA)
        prediction = self.predict(resized, camera)
        return Segmentation(prediction.extras["classes"], prediction.fault)


def require_classes(
    manifest: Manifest, parameter: str, expected: tuple[str, ...] | None = None
) -> tuple[str, ...]:
    """Return `manifest.classes`. Raise `InputError` if it is empty or differs from `expected`.

    `parameter` is the name of the setting that selected the bundle, for the error message.
    """
    if not manifest.classes or (expected is not None and manifest.classes != expected):
        actual = f"the 2D classes {manifest.classes}" if manifest.classes else "no 2D classes"
        required = "2D classes" if expected is None else f"the classes {expected}"
        raise InputError(
            f"The model {manifest.name!r} outputs {actual}. Set {parameter} to a model that "
            f"outputs {required}. `starter` outputs NYU's classes."
        )
    return manifest.classes


def load_model(source: str | Path, config: InferenceConfig | None = None) -> DepthModel:
    """Load the depth model `source`: a shipped name, or a bundle directory."""
    return DepthModel(open_bundle(source), config or InferenceConfig())
