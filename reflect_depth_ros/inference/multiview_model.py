"""Runs a multi-view depth network."""

from collections.abc import Sequence

import numpy as np

from ..config import InferenceConfig
from ..geometry import Camera
from .backends.selection import Backend, ValidatedRunner
from .bundle import Bundle
from .manifest import MultiViewManifest


class MultiViewModel:
    """A multi-view depth network on a validated, warmed-up back end. It is not thread-safe."""

    def __init__(self, bundle: Bundle[MultiViewManifest], config: InferenceConfig) -> None:
        self.manifest = bundle.manifest
        self._runner = ValidatedRunner(bundle, config)
        shapes = bundle.manifest.input_shapes
        self._inputs = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}

    @property
    def backend(self) -> Backend:
        """The back end in use. It changes if one fails at run time."""
        return self._runner.backend

    def convert_image(self, rgb: np.ndarray) -> np.ndarray:
        """Convert (H, W, 3) uint8 at the manifest's `input_size` for `predict_depth`."""
        return np.ascontiguousarray(rgb.transpose(2, 0, 1))

    def predict_depth(
        self,
        images: Sequence[np.ndarray],
        log_prior: np.ndarray,
        camera: Camera,
        T_source_refs: np.ndarray,
        floor_plane: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return (H, W) depth in metres, and the Laplace scale of its logarithm's error.

        `images` are the reference view and 1 to `source_count` source views, whose poses are the
        (K, 4, 4) `T_source_refs`. The floor is where `floor_plane` . point_m = 1.
        """
        inputs, source_count = self._inputs, len(T_source_refs)
        for image, buffer in zip(images, inputs["images"][0], strict=False):
            np.multiply(image, np.float32(1 / 255), out=buffer)
        inputs["log_prior"][:] = log_prior
        intrinsics_px = camera.fx, camera.fy, camera.cx + 0.5, camera.cy + 0.5
        inputs["intrinsics"][:] = np.divide(intrinsics_px, (camera.width, camera.height) * 2)
        inputs["T_source_ref"][0, :source_count] = T_source_refs[:, :3]
        inputs["view_mask"][:] = np.arange(self.manifest.source_count) < source_count
        inputs["floor_plane"][:] = 0 if floor_plane is None else floor_plane
        outputs = self._runner(*inputs.values())
        return next(iter(outputs.values()))[0, 0], outputs["deviation"][0, 0]
