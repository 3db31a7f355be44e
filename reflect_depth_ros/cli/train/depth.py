"""`reflect-depth train depth`, `train starter` and `train accurate`."""

import os
from pathlib import Path

from pydantic import Field
from tyro.conf import OmitArgPrefixes, Positional

from ...config import DepthConfig, InferenceConfig
from ...config.base import Settings
from ...config.simulation import Furniture
from ...config.training.depth import AccurateTraining, DepthTraining, ShippedNetwork


class TrainDepthCommand(Settings):
    """Train a depth network on label sets, export it, and compare it with the model in use."""

    labels: Positional[tuple[Path, ...]] = Field(description="Label set directories.")
    out: Path = Field(description="Directory for the bundle, curves and report. A rerun resumes.")
    training: OmitArgPrefixes[DepthTraining] = DepthTraining()
    inference: InferenceConfig = InferenceConfig()

    def run_command(self) -> None:
        """Train the network and print the comparison."""
        self.train_student(DepthConfig())

    def train_student(self, depth_config: DepthConfig) -> None:
        """Train the network, and print its comparison under the robot's `depth_config`."""
        from ...training.depth.train import train_depth

        output_directory = self.out.expanduser()
        comparison = train_depth(
            self.labels, output_directory, self.training, self.inference, depth_config
        )
        if comparison:
            print(comparison.verdict)
            print(
                f"Its launch argument is model:={output_directory.resolve()}. "
                f"Open {output_directory / 'report.html'}."
            )


class TrainStarterCommand(Settings):
    """Train the shipped weights on rendered rooms. The defaults are `starter`'s."""

    out: Path = Field(description="Directory for images, checkpoint and weights. A rerun resumes.")
    network: ShippedNetwork = Field("starter", description="`train depth` starts from `student`.")
    rooms: int = Field(2100, ge=1, description="Rooms to render, 16 views and 2.3 MB each.")
    steps: int = Field(3250, ge=1, description="Optimiser steps. `student` used 6000.")
    batch_size: int = Field(96, ge=1, description="Images per step.")
    furniture: Furniture = Field("catalog", description="`light` needs no download.")
    renderers: int | None = Field(
        None, ge=1, description="Rendering processes. Default: three quarters of the cores."
    )

    def run_command(self) -> None:
        """Train the network and print the path of its weights."""
        from ...training.depth.pretraining import train_starter
        from ...training.loop import Schedule

        renderer_count = self.renderers or max(1, len(os.sched_getaffinity(0)) * 3 // 4)
        schedule, output_directory = Schedule(self.steps, self.batch_size), self.out.expanduser()
        path = train_starter(
            output_directory, self.network, self.rooms, self.furniture, schedule, renderer_count
        )
        print(f"Wrote {path}. `reflect-depth export {path} --out DIR` converts it to a bundle.")


class TrainAccurateCommand(Settings):
    """Train the sharper monocular network and the multi-view network on rendered rooms."""

    out: Path = Field(description="Directory for checkpoints and weights. A rerun resumes.")
    training: OmitArgPrefixes[AccurateTraining] = AccurateTraining()

    def run_command(self) -> None:
        """Train both networks and print the path of the monocular weights."""
        from ...training.depth.accurate_recipe import train_accurate

        path, _ = train_accurate(self.out.expanduser(), self.training)
        print(f"Wrote {path}. `reflect-depth export {path} --out DIR` bundles both networks.")
