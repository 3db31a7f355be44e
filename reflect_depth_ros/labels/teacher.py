"""The teacher: the depth network whose predictions a recipe starts from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from threading import Lock
from typing import Any, TypeVar

import numpy as np

from ..config import InferenceConfig
from ..errors import InputError
from ..geometry import Calibration, Camera, Rectifier
from ..inference import DepthModel, Prediction, Segmentation, load_model, open_bundle
from ..storage.cache import compute_json_digest

T = TypeVar("T")

_inference_lock = Lock()


@dataclass(frozen=True)
class Teacher:
    """A depth bundle, by name. Pickling sends only the name; each worker loads the model once."""

    model: str = "starter"
    inference: InferenceConfig = field(default_factory=InferenceConfig)

    def __getstate__(self) -> dict[str, Any]:
        return {"model": self.model, "inference": self.inference}

    @cached_property
    def identity(self) -> dict[str, str]:
        """JSON that identifies the model's weights, manifest and precision."""
        bundle = open_bundle(self.model)
        return {
            "name": bundle.manifest.name,
            "convention": bundle.manifest.convention,
            "digest": compute_json_digest(bundle.digest, bundle.manifest.model_dump(mode="json")),
            "precision": self.inference.precision,
        }

    @property
    def is_metric(self) -> bool:
        """Whether the model outputs depth in metres."""
        return self.identity["convention"] == "depth"

    def require_metric_depth(self, recipe_name: str) -> None:
        """Raise `InputError`, naming the recipe `recipe_name`, if the model's depth is relative."""
        if not self.is_metric:
            raise InputError(
                f"labels.recipe={recipe_name} requires metric depth, but the model {self.model} "
                f"outputs {self.identity['convention']}. Set labels.recipe=ours."
            )

    def predict_depth(self, rgb: np.ndarray, camera: Camera) -> Prediction:
        """Return the depth of the rectified image `rgb`, of any size. Thread-safe."""
        return self._run_model(DepthModel.predict, rgb, camera)

    def predict_classes(self, rgb: np.ndarray, camera: Camera) -> Segmentation:
        """Return the class logits of the rectified image `rgb`, of any size. Thread-safe."""
        return self._run_model(DepthModel.predict_classes, rgb, camera)

    def _run_model(
        self, method: Callable[[DepthModel, np.ndarray, Camera], T], rgb: np.ndarray, camera: Camera
    ) -> T:
        with _inference_lock:
            model = _load_cached_model(self, self.identity["digest"])
            resizer = Rectifier(Calibration.from_pinhole(camera), *model.input_size)
            return method(model, resizer.color(rgb), resizer.camera)


@lru_cache(maxsize=4)
def _load_cached_model(teacher: Teacher, _digest: str) -> DepthModel:
    return load_model(teacher.model, teacher.inference)
