"""The 2D semantic segmenters that provide the classes of completion labels."""

import hashlib
from dataclasses import dataclass
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import yaml
from pydantic import TypeAdapter

from ...config import InferenceConfig
from ...errors import InputError, get_first_line
from ...geometry import Camera
from ...inference import is_bundle, open_bundle, require_classes
from ...semantic_classes import (
    EMPTY,
    MAX_CLASSES,
    NYU_NAMES,
    ClassName,
    SemanticClass,
    assign_colors,
)
from ...storage.yaml_file import read_yaml
from ..teacher import Teacher

_WILDCARD = "*"  # in a class map: every label that is not mapped otherwise
_VOTE_WIDTH_PX = 160  # of the logits that `HubSegmenter` returns
_ONE_HOT_LOGIT = 8.0  # for a pixel's class; the other logits are 0
_inference_lock = Lock()


@dataclass(frozen=True)
class BundleSegmenter:
    """A segmenter that uses the `classes` output of a depth bundle."""

    teacher: Teacher

    @property
    def classes(self) -> tuple[SemanticClass, ...]:
        """The classes of the logits, in order."""
        manifest = open_bundle(self.teacher.model).manifest
        return assign_colors(require_classes(manifest, "labels.segmenter"))

    @property
    def identity(self) -> dict[str, str]:
        """JSON that identifies the model."""
        return self.teacher.identity

    def compute_logits(self, rgb: np.ndarray, camera: Camera) -> np.ndarray:
        """Return the (classes, h, w) logits of the rectified image `rgb`."""
        return self.teacher.predict_classes(rgb, camera).logits


@dataclass(frozen=True)
class HubSegmenter:
    """A `transformers` semantic segmenter. Pickling sends only its name and class map."""

    source: str
    class_map: dict[str, list[str]]  # the model's labels for each output class

    @property
    def classes(self) -> tuple[SemanticClass, ...]:
        """NYU's classes, so that training can start from the shipped model, then the added ones."""
        return assign_colors(
            (*NYU_NAMES, *(name for name in self.class_map if name not in NYU_NAMES))
        )

    @property
    def identity(self) -> dict[str, Any]:
        """JSON that identifies the weights and the class mapping."""
        digest = _load_hub_segmenter(self.source)[1]
        return {
            "name": Path(self.source).name,
            "digest": digest,
            "classes": self._map_labels_to_classes(),
        }

    def compute_logits(self, rgb: np.ndarray, camera: Camera) -> np.ndarray:
        """Return one-hot (classes, h, w) logits for the rectified image `rgb`."""
        from PIL import Image

        with _inference_lock:
            segments = _load_hub_segmenter(self.source)[0](Image.fromarray(rgb), subtask="semantic")
        size = _VOTE_WIDTH_PX, max(1, round(_VOTE_WIDTH_PX * camera.height / camera.width))
        logits = np.zeros((len(self.classes), *size[::-1]), np.float32)
        indices = self._map_labels_to_classes()
        for segment in segments:
            mask = np.asarray(segment["mask"].resize(size, Image.Resampling.NEAREST)) > 0
            logits[indices[_normalize_label(segment["label"])], mask] = _ONE_HOT_LOGIT
        return logits

    def _map_labels_to_classes(self) -> dict[str, int]:
        """Return the class index of each model label. A label named like a class needs no entry."""
        labels = [
            _normalize_label(label)
            for label in _load_hub_segmenter(self.source)[0].model.config.id2label.values()
        ]
        names = [entry.name for entry in self.classes]
        mapped_indices: dict[str, int] = {}
        for name, model_labels in self.class_map.items():
            for label in map(_normalize_label, model_labels):
                if label not in (*labels, _WILDCARD):
                    suggestion = get_close_matches(label, labels, 1, cutoff=0)[0]
                    raise InputError(
                        f"{self.source} has no label {label!r}, which the class map gives for "
                        f"{name}. Did you mean {suggestion!r}?"
                    )
                if mapped_indices.setdefault(label, names.index(name)) != names.index(name):
                    raise InputError(f"The class map gives {label!r} for two classes. Keep one.")
        own_indices = {name: index for index, name in enumerate(names)}
        default_index = mapped_indices.get(_WILDCARD, EMPTY)
        indices = {
            label: mapped_indices.get(label, own_indices.get(label, default_index))
            for label in labels
        }
        if not any(indices.values()):
            raise InputError(
                f"No label of {self.source} is one of {', '.join(names[1:])}. Map its labels to "
                "these classes with --labels.class-map."
            )
        return indices


def open_segmenter(
    source: str, class_map: str, inference: InferenceConfig
) -> BundleSegmenter | HubSegmenter:
    """Return the segmenter for `source`. `class_map` is the path of a YAML file, or empty."""
    if not is_bundle(source):
        path = Path(source).expanduser()
        source = str(path.absolute()) if path.is_dir() else source
        return HubSegmenter(
            source, read_class_map(Path(class_map).expanduser()) if class_map else {}
        )
    if class_map:
        raise InputError("labels.class_map applies only to a `transformers` segmenter. Remove it.")
    return BundleSegmenter(Teacher(source, inference))


def read_class_map(path: Path) -> dict[str, list[str]]:
    """Read a YAML file that lists the segmenter's labels for each class."""
    try:
        class_map = TypeAdapter(dict[ClassName, list[str] | str]).validate_python(
            read_yaml(path, yaml.BaseLoader)
        )
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(
            f"{path} is not a class map: {str(error)[:300]}\n"
            "Give it a line for each class, such as `sofa: [sofa, armchair]`."
        ) from error
    if len({*map(_normalize_label, class_map), *NYU_NAMES}) > MAX_CLASSES:
        raise InputError(f"{path} gives over {MAX_CLASSES} classes, including NYU's. Merge some.")
    return {
        _normalize_label(name): [labels] if isinstance(labels, str) else labels
        for name, labels in class_map.items()
    }


def _normalize_label(label: str) -> str:
    return label.strip().lower()


@lru_cache(maxsize=1)
def _load_hub_segmenter(source: str) -> tuple[Any, str]:
    """Return the model's pipeline and a digest of its weights.

    Only safetensors are read, and no code from the model's repository is run.
    """
    try:
        import transformers as hub

        config = hub.AutoConfig.from_pretrained(source, trust_remote_code=False)
        model_class: Any = hub.AutoModelForSemanticSegmentation
        if type(config) in hub.MODEL_FOR_UNIVERSAL_SEGMENTATION_MAPPING:
            model_class = hub.AutoModelForUniversalSegmentation
        model, loading_info = model_class.from_pretrained(
            source, use_safetensors=True, trust_remote_code=False, output_loading_info=True
        )
        if missing_keys := sorted(
            loading_info["missing_keys"]
        ):  # transformers would leave them random
            raise ValueError(f"it lacks weights such as {missing_keys[0]}")
        pipeline = hub.pipeline(
            "image-segmentation", model, image_processor=source, trust_remote_code=False
        )
    except Exception as error:  # transformers passes on the errors of several libraries
        raise InputError(
            f"{source} did not load as a segmenter: {get_first_line(error)}\n"
            "Give `starter`, or the hub name or directory of a `transformers` semantic segmenter "
            "with safetensors weights. That needs torch and transformers."
        ) from error
    sha = hashlib.sha256()
    for weight in pipeline.model.state_dict().values():
        sha.update(weight.float().cpu().numpy().tobytes())
    return pipeline, sha.hexdigest()[:32]
