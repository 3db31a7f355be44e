"""Settings for network inference."""

from typing import Literal

from pydantic import Field

from .base import Settings


class InferenceConfig(Settings):
    """Back end and precision of network inference."""

    backend: Literal["auto", "tensorrt", "cpu"] = Field(
        "auto",
        description="`auto` uses TensorRT if there is a GPU. With `tensorrt`, a fallback to "
        "the CPU is always reported as an error.",
    )
    precision: Literal["fast", "fp32"] = Field(
        "fast",
        description="`fast` is FP16 on a GPU and INT8 on the CPU, each used only if it matches "
        "FP32 on this machine.",
    )
    threads: int = Field(
        0, ge=0, le=256, description="CPU threads for the network; 0 uses every core, up to 8."
    )
