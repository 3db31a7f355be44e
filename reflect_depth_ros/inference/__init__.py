"""Model bundles, and the TensorRT and CPU back ends that run them."""

from .backends.selection import Backend, describe_backends
from .bundle import Bundle
from .completion_model import CompletionModel, load_completion_model
from .depth_model import DepthModel, Prediction, Segmentation, load_model, require_classes
from .manifest import CompletionManifest, Manifest, Mounting
from .model_source import is_bundle, open_any_bundle, open_bundle, open_completion_bundle

__all__ = [
    "Backend",
    "Bundle",
    "CompletionManifest",
    "CompletionModel",
    "DepthModel",
    "Manifest",
    "Mounting",
    "Prediction",
    "Segmentation",
    "describe_backends",
    "is_bundle",
    "load_completion_model",
    "load_model",
    "open_any_bundle",
    "open_bundle",
    "open_completion_bundle",
    "require_classes",
]
