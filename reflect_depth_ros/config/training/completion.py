"""Settings of `reflect-depth train completion` and `reflect-depth eval cleaners`."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from ..base import Settings
from ..simulation import TEST_SEEDS, Furniture

NetworkSize = Literal["robot", "paper"]
DEFAULT_ROOM_COUNT = 224  # rendered rooms in the first training run of the shipped model


class SampleConfig(Settings):
    """How completion samples are generated. They are cached, and later runs reuse them."""

    furniture: Furniture = Field(
        "catalog", description="Furniture of the rendered rooms. `light` needs no download."
    )
    depth_model: str = Field(
        "starter", description="Model that predicts the depth and the 2D classes of the samples."
    )
    workers: int | None = Field(
        None, ge=1, description="Number of worker processes. Default: one per core."
    )


class CompletionTraining(SampleConfig):
    """With no label sets and no NYU, the defaults are the recipe of the shipped model `rooms`."""

    nyu: Path | None = Field(None, description="NYU directory to also train on, in either layout.")
    rooms: int | None = Field(
        None,
        ge=0,
        description=f"Number of rendered rooms to train on. Default: {DEFAULT_ROOM_COUNT} if there "
        "is no other data, otherwise 0.",
    )
    bedrooms: int = Field(
        0, ge=0, description="Number of additional rendered rooms with beds. Few others have one."
    )
    start: str | None = Field(
        None,
        description="Bundle with the initial weights, or `none` for random weights. Default: "
        "`rooms` with label sets or NYU.",
    )
    size: NetworkSize = Field(
        "robot", description="Network size. `paper` is far too slow for real-time use."
    )
    steps: int | None = Field(
        None,
        ge=1,
        description="Optimiser steps of the student; the teacher runs half as many. Default: 5000 "
        "from random weights, 300 from a bundle.",
    )
    batch_size: int | None = Field(
        None,
        ge=1,
        description="Samples per step. Default: 16 from random weights, 4 from a bundle.",
    )
    seed: int = Field(0, ge=0, description="Random seed of the initial weights and the batches.")


class CleanersStudyConfig(SampleConfig):
    """The data, the network size and the training length of the CleanerS ablation study."""

    nyu: Path | None = Field(
        None, description="Directory with NYU and NYUCAD, to use instead of rendered rooms."
    )
    size: NetworkSize = Field("robot", description="Network size. `paper` needs a GPU.")
    grid: Literal["small", "full"] | None = Field(
        None,
        description="Voxel grid: 30×18×30 or 60×36×60. Default: `small` for the size `robot`, "
        "`full` for `paper`.",
    )
    encoder: str = Field(
        "segformer",
        description="2D encoder for `--size paper` on NYU: `segformer`, `resnet50`, or the hub "
        "name or directory of either architecture. Other runs use the depth model's classes.",
    )
    rooms: int = Field(
        DEFAULT_ROOM_COUNT, ge=1, description="Number of rendered rooms to train on."
    )
    test_rooms: tuple[int, int] = Field(
        (TEST_SEEDS.start, TEST_SEEDS.stop),
        description="Seeds of the rooms to score: start (inclusive) and stop (exclusive).",
    )
    seeds: int = Field(3, ge=1, description="Number of training runs for each table row.")
    steps: int | None = Field(
        None, ge=1, description="Optimiser steps. Default: 700, or 100 epochs for `paper`."
    )
    batch_size: int | None = Field(
        None, ge=1, description="Samples per step. Default: 16, or 4 for `paper`."
    )
