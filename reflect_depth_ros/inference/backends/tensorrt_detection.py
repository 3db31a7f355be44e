"""Detects TensorRT and the GPU, and identifies the platform that an engine is built for."""

import ctypes
import platform
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ...config import InferenceConfig

MIN_TENSORRT_VERSION = (10, 3)  # the version in JetPack 6.1
RTX_MODULE = "tensorrt_rtx"
CUDA_DRIVER = "libcuda.so.1"
JETSON_RELEASE = Path("/etc/nv_tegra_release")


class TensorRTUnavailableError(Exception):
    """TensorRT cannot be used. `is_fault` is true if a GPU was expected to run the network."""

    def __init__(self, reason: str, is_fault: bool) -> None:
        super().__init__(reason)
        self.is_fault = is_fault


@dataclass(frozen=True)
class Gpu:
    """A usable TensorRT module and CUDA device."""

    trt: Any  # the tensorrt module
    device: Any  # the Warp device, whose CUDA context and stream TensorRT shares
    driver: object  # the CUDA driver's version

    @property
    def is_rtx(self) -> bool:
        """Whether the library is TensorRT for RTX, whose versions start at 1."""
        return self.trt.__name__ == RTX_MODULE

    @property
    def description(self) -> str:
        """The TensorRT version and the device name, for logs."""
        return f"TensorRT{' for RTX' * self.is_rtx} {self.trt.__version__} found {self.device.name}"

    @property
    def identity(self) -> tuple[object, ...]:
        """The software and hardware versions that an engine is valid for, as a cache key."""
        # Different JetPack builds all report the version 10.3.0.
        jetson = JETSON_RELEASE.read_bytes() if JETSON_RELEASE.exists() else None
        device = self.device
        hardware = (device.name, device.arch, device.sm_count, device.total_memory)
        system = (platform.system(), platform.machine(), jetson, self.driver)
        return (self.trt.__version__, *system, *hardware)


def find_gpu(config: InferenceConfig) -> Gpu:
    """Return the GPU to run on, or raise `TensorRTUnavailableError` with the reason."""
    if config.backend == "cpu":
        raise TensorRTUnavailableError("inference.backend is cpu", is_fault=False)
    is_expected = JETSON_RELEASE.exists() or config.backend == "tensorrt"
    try:
        ctypes.CDLL(CUDA_DRIVER)  # without a driver, avoid the cost of importing Warp
    except OSError as error:
        raise TensorRTUnavailableError("there is no NVIDIA driver", is_expected) from error
    import warp as wp

    if not wp.is_cuda_available():
        remedy = (
            "a CUDA 12 driver, as on JetPack 6, or a GPU before Turing needs "
            "`pip install 'warp-lang<1.18'`"
        )
        raise TensorRTUnavailableError(f"Warp finds no CUDA GPU ({remedy})", is_expected)
    device = wp.get_cuda_device()
    try:
        trt = import_module(RTX_MODULE if _has_only_rtx() else "tensorrt")
    except (ImportError, OSError) as error:
        raise TensorRTUnavailableError(
            f"Found {device.name}, but tensorrt does not import ({error}). Install it as "
            "docs/jetson.md says (on x86, `pip install tensorrt-rtx`), or set "
            "inference.backend to cpu",
            is_fault=True,
        ) from error
    gpu = Gpu(trt, device, wp.get_cuda_driver_version())
    if not gpu.is_rtx and tuple(map(int, trt.__version__.split(".")[:2])) < MIN_TENSORRT_VERSION:
        raise TensorRTUnavailableError(
            f"TensorRT {trt.__version__} is older than 10.3 (JetPack 6.1). Upgrade it, or set "
            "inference.backend to cpu",
            is_fault=True,
        )
    return gpu


def _has_only_rtx() -> bool:
    return find_spec(RTX_MODULE) is not None and find_spec("tensorrt") is None
