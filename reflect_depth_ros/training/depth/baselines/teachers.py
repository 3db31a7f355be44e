"""`reflect-depth train teachers`: self-supervised teachers for the recipe `paper`."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ....config.training.distillation_recipe import PaperNetwork, PaperTraining
from ....export import export_bundle
from ....inference import Manifest
from ....networks.baselines.factory import create_published_network
from ....networks.baselines.resnet import IMAGENET_CHECKPOINT
from ....networks.baselines.sigmoid_depth import SigmoidDepth
from ...devices import get_process_state, get_training_device
from ...loop import BatchDataset, fit_model
from ...run_directory import acquire_run_directory, install_bundle
from .recipe import compute_self_supervised_loss, create_optimizer, create_schedule, to_float_image
from .triplet_dataset import RecordingOpener, TripletDataset


def train_published_network(
    name: PaperNetwork,
    compute_loss: Callable[[SigmoidDepth, Any], dict[str, Tensor]],
    dataset: BatchDataset,
    config: PaperTraining,
    output_directory: Path,
    seed: int = 0,
) -> SigmoidDepth:
    """Train a new network `name`, or resume the run in `output_directory`, and return it."""
    torch.manual_seed(seed)
    network = create_published_network(name).to(get_training_device())
    schedule = create_schedule(network, config, len(dataset), seed)
    optimizers = [create_optimizer(network, config)]
    fit_model(
        network, optimizers, partial(compute_loss, network), dataset, schedule, output_directory
    )
    return network


def compute_triplet_loss(network: SigmoidDepth, batch: tuple[Tensor, Tensor]) -> dict[str, Tensor]:
    """Return the self-supervised loss terms for a batch of `TripletDataset`."""
    rgb, warps = batch
    images = to_float_image(rgb)
    return compute_self_supervised_loss(network, images[:, 0], images[:, 1:], warps)


def export_teacher(
    network: SigmoidDepth, name: PaperNetwork, dataset: TripletDataset, output_directory: Path
) -> None:
    """Write `network`, which was trained on `dataset`, as a bundle to `output_directory`."""
    camera = next(iter(cameras := dataset.cameras))
    initialization = (
        "random weights" if name == "monovit" else f"{IMAGENET_CHECKPOINT} (Apache-2.0)"
    )
    manifest = Manifest(
        name=f"{name}, self-supervised",
        licence="unknown",
        source=f"Trained from {initialization} on {len(dataset)} image triplets with known poses",
        input_size=(camera.width, camera.height),
        mean=(0, 0, 0),
        std=(1, 1, 1),
        convention="depth",
        training_camera=camera if len(cameras) == 1 else None,
    )
    export_bundle(network.cpu(), manifest, output_directory)


def train_teachers(
    recordings: Sequence[Path],
    open_recording: RecordingOpener,
    input_settings: Mapping[str, object],
    names: Sequence[PaperNetwork],
    config: PaperTraining,
    output_directory: Path,
) -> None:
    """Train or resume each network of `names`, and export it to `output_directory / name`.

    `input_settings` are the settings of `open_recording`. A run resumes only if they are unchanged.
    """
    dataset = TripletDataset(recordings, open_recording, config.input_size, output_directory)
    settings = {"recordings": [path.name for path in recordings], "input settings": input_settings}
    settings |= config.model_dump()
    for name in names:
        directory = output_directory / name
        with acquire_run_directory(directory, settings, f"{dataset.checksum:08x}"):
            network = train_published_network(
                name, compute_triplet_loss, dataset, config, directory
            )
            if get_process_state().is_main_process:
                install_bundle(directory, partial(export_teacher, network, name, dataset))
