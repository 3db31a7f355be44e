"""Runs a completion network."""

from pathlib import Path

import numpy as np

from ..config import InferenceConfig
from ..errors import InputError
from .backends.selection import Backend, ValidatedRunner
from .bundle import Bundle
from .manifest import CompletionManifest
from .model_source import open_completion_bundle


class CompletionModel:
    """A completion network on a validated, warmed-up back end. It is not thread-safe."""

    def __init__(self, bundle: Bundle[CompletionManifest], config: InferenceConfig) -> None:
        self.manifest = bundle.manifest
        self._runner = ValidatedRunner(bundle, config)

    @property
    def backend(self) -> Backend:
        """The back end in use. It changes if one fails at run time."""
        return self._runner.backend

    def predict_logits(self, inputs: np.ndarray) -> np.ndarray:
        """Return (classes, X, Z, Y) logits for (1 + input classes, X, Z, Y) `inputs`."""
        if inputs.shape != (expected := self.manifest.input_shape[1:]):
            raise InputError(
                f"{self.manifest.name} takes inputs of shape {expected}, not {inputs.shape}. "
                "Build them for the manifest's `grid` and `input_classes`."
            )
        outputs = self._runner(np.ascontiguousarray(inputs, np.float32)[None])
        return next(iter(outputs.values()))[0]


def load_completion_model(
    source: str | Path, config: InferenceConfig | None = None
) -> CompletionModel:
    """Load the completion model `source`: `rooms`, or a bundle directory."""
    return CompletionModel(open_completion_bundle(source), config or InferenceConfig())
