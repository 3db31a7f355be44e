"""Metric depth and a live mesh from one camera and a pose source."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from .environment import configure_libraries

if TYPE_CHECKING:
    from .config import Config
    from .errors import InputError
    from .faults import Fault, FaultCode
    from .geometry import Camera
    from .mapping import TsdfMap
    from .pipeline import Pipeline

__version__ = "0.1.0"

# Here, so that it precedes the libraries' imports in every process, workers included.
configure_libraries(os.environ)

__all__ = ["Camera", "Config", "Fault", "FaultCode", "InputError", "Pipeline", "TsdfMap"]

_MODULE_BY_NAME = {
    "Camera": "geometry",
    "Config": "config",
    "Fault": "faults",
    "FaultCode": "faults",
    "InputError": "errors",
    "Pipeline": "pipeline",
    "TsdfMap": "mapping",
}


def __getattr__(name: str) -> Any:
    # Lazy, so that `reflect-depth --help` loads neither Warp nor ONNX Runtime.
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULE_BY_NAME[name]}", __name__), name)
