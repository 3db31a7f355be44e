"""Settings of `reflect-depth train depth` and `reflect-depth train accurate`."""

from typing import Literal

from pydantic import Field

from ...errors import InputError
from ..base import Settings
from ..simulation import Furniture
from .distillation_recipe import PAPER_NETWORKS, PaperNetwork

ShippedNetwork = Literal["student", "starter"]


class AccurateTraining(Settings):
    """How the two networks of `accurate` are trained on rendered rooms."""

    rooms: int = Field(
        1400, ge=1, description="Number of rooms to render. Each takes 33 MB of GPU memory."
    )
    steps: int = Field(6000, ge=1, description="Optimiser steps of the monocular network.")
    multiview_steps: int = Field(
        8000, ge=1, description="Optimiser steps of the multi-view network."
    )
    batch_size: int = Field(32, ge=1, description="Still images or clips per step.")
    furniture: Furniture = Field(
        "catalog", description="Furniture of the rendered rooms. `light` needs no download."
    )


class DepthTraining(Settings):
    """How a depth network is trained on label sets."""

    recipe: Literal["ours", "paper"] | None = Field(
        None,
        description="`paper` is the training procedure of 3D Distillation. Default: the recipe "
        "that belongs to the network.",
    )
    network: ShippedNetwork | PaperNetwork | None = Field(
        None,
        description="Network to train. Default: the fast `student`, or `monodepth2` for the "
        "recipe `paper`.",
    )
    steps: int | None = Field(
        None, ge=1, description="Optimiser steps. Default: derived from the number of keyframes."
    )
    batch_size: int | None = Field(
        None, ge=1, description="Images per step, summed over all processes."
    )
    seed: int = Field(
        0, ge=0, description="Random seed. The same seed and labels reproduce the run."
    )
    replaces: str = Field(
        "starter", description="The model currently in use, with which the result is compared."
    )

    @property
    def network_name(self) -> str:
        """The network to train. Raises `InputError` if `recipe` and `network` conflict."""
        name = self.network or ("monodepth2" if self.recipe == "paper" else "student")
        if self.recipe and (self.recipe == "paper") != (name in PAPER_NETWORKS):
            raise InputError(
                f"--recipe {self.recipe} does not train {name}. Set only one of --recipe and "
                "--network."
            )
        return name
