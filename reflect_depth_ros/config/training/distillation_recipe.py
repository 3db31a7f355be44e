"""Settings of the recipe `paper`, which is 3D Distillation (Shi et al. 2023).

docs/distillation.md lists which defaults are published and which are assumed.
"""

from typing import Literal, get_args

from pydantic import Field

from ..base import Settings

PaperNetwork = Literal["monodepth2", "hr_depth", "monovit"]
PAPER_NETWORKS: tuple[PaperNetwork, ...] = get_args(PaperNetwork)
EPOCH_COUNT = 41  # length of the default training schedule
_ENCODER_STRIDE_PX = 32  # of the coarsest feature map, so it must divide both input sides


class PaperLabels(Settings):
    """How the recipe `paper` fuses predictions, and where the fused surface replaces them."""

    voxel_size_m: float = Field(0.05, ge=0.02, le=0.5, description="Edge length of a voxel.")
    truncation_m: float = Field(
        1.0, ge=0.1, le=2, description="TSDF truncation distance on each side of a surface."
    )
    interval_s: float = Field(
        0.33,
        ge=0,
        description="Minimum time between fused frames. The default is every tenth frame at 30 Hz.",
    )
    threshold_m: float = Field(
        0.4,
        gt=0,
        description="A pixel is uncertain if the standard deviation of the teachers' depths "
        "exceeds this.",
    )
    screening: bool = Field(False, description="Exclude uncertain pixels from the fusion.")


class PaperTraining(Settings):
    """How the recipe `paper` trains a network."""

    width: int = Field(
        384, ge=64, le=2048, multiple_of=_ENCODER_STRIDE_PX, description="Input width in pixels."
    )
    height: int = Field(
        288, ge=64, le=2048, multiple_of=_ENCODER_STRIDE_PX, description="Input height in pixels."
    )
    batch_size: int = Field(12, ge=1, description="Images per step.")
    steps: int | None = Field(
        None, ge=1, description=f"Optimiser steps. Default: {EPOCH_COUNT} epochs."
    )
    learning_rate: float = Field(1e-4, gt=0, le=0.01, description="Learning rate before decay.")

    @property
    def input_size(self) -> tuple[int, int]:
        """Width and height of the network's input, in pixels."""
        return self.width, self.height
