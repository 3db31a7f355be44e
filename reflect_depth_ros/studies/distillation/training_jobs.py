"""The jobs that train one network and score it on the test scenes."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ...config.training.distillation_recipe import PaperNetwork
from ...config.training.distillation_study import DistillationStudyConfig
from ...networks.baselines.sigmoid_depth import SigmoidDepth
from ...recordings import open_recording
from ...training.depth.baselines.recipe import compute_label_loss, to_float_image
from ...training.depth.baselines.teachers import (
    compute_triplet_loss,
    export_teacher,
    train_published_network,
)
from ...training.depth.baselines.triplet_dataset import TripletDataset
from ...training.devices import get_training_device
from . import experiments
from .scenes import IMAGE_SOURCE, TRAINING_SPLIT, Scene
from .scores import Scores

_MAX_OPEN_ARRAYS = 256  # each memory-mapped array holds a file descriptor
_PREDICTION_BATCH_SIZE = 48  # images; limits memory use


def train_teacher(
    name: PaperNetwork,
    scenes: Sequence[Scene],
    config: DistillationStudyConfig,
    output_directory: Path,
) -> Scores:
    """Train `name` by self-supervision, save its depth for every scene, and score it.

    The baseline network is also exported, because the labeller needs it as a bundle.
    """
    training_scenes = [scene for scene in scenes if scene.split == TRAINING_SPLIT]
    recordings = [scene.recording_directory for scene in training_scenes]
    dataset = TripletDataset(recordings, open_recording, config.input_size, output_directory)
    training = config.get_training_config("teacher_steps")
    network = train_published_network(
        name, compute_triplet_loss, dataset, training, output_directory / "runs" / name
    )
    for scene in training_scenes:
        scene.save_array(name, _predict_depths_m(network, scene))
    scores = _score_network(network, name, scenes, save_depth=True)
    bundle_directory = output_directory / "teachers" / name
    if name == experiments.BASELINE and not bundle_directory.exists():
        export_teacher(network, name, dataset, bundle_directory)
    return scores


def train_student(
    student: experiments.Student,
    scenes: Sequence[Scene],
    config: DistillationStudyConfig,
    output_directory: Path,
) -> Scores:
    """Train `student` on its labels and score it. Its depth is saved if its meshes are scored."""
    training_scenes = [scene for scene in scenes if scene.split == TRAINING_SPLIT]
    network = train_published_network(
        student.network,
        _compute_batch_loss,
        _LabelDataset(training_scenes, student.label_source),
        config.get_training_config("student_steps"),
        output_directory / "runs" / student.source,
        student.seed,
    )
    is_meshed = student in experiments.get_published_students(config).values()
    return _score_network(network, student.source, scenes, save_depth=is_meshed)


class _LabelDataset:
    """Batches of RGB images and of the labels `source`, in the layout of `Scene.load_array`."""

    def __init__(self, scenes: Sequence[Scene], source: str) -> None:
        self._sources = IMAGE_SOURCE, source
        self._load_array = lru_cache(_MAX_OPEN_ARRAYS)(
            lambda scene_index, source: scenes[scene_index].load_array(source)
        )
        self._items = [
            (scene_index, frame_index)
            for scene_index, scene in enumerate(scenes)
            for frame_index in range(len(scene.load_array(IMAGE_SOURCE)))
        ]

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, indices: list[int]) -> tuple[Tensor, ...]:
        items = [self._items[index] for index in indices]
        return tuple(
            torch.from_numpy(
                np.array([self._load_array(scene, source)[frame] for scene, frame in items])
            )
            for source in self._sources
        )


def _compute_batch_loss(network: SigmoidDepth, batch: tuple[Tensor, Tensor]) -> dict[str, Tensor]:
    label_m, *weights = batch[1].float().unbind(1)
    weight = weights[0] if weights else torch.ones_like(label_m)
    return compute_label_loss(network, to_float_image(batch[0]), label_m, weight)


@torch.no_grad()
def _predict_depths_m(network: SigmoidDepth, scene: Scene) -> np.ndarray:
    images, device = (
        torch.from_numpy(np.array(scene.load_array(IMAGE_SOURCE))),
        get_training_device(),
    )
    batches = images.split(_PREDICTION_BATCH_SIZE)
    return torch.cat([network(to_float_image(rgb.to(device)))[0].cpu() for rgb in batches]).numpy()


def _score_network(
    network: SigmoidDepth, source: str, scenes: Sequence[Scene], save_depth: bool
) -> Scores:
    scores = Scores()
    for scene in scenes:
        if scene.split != TRAINING_SPLIT:
            depths_m = _predict_depths_m(network, scene)
            if save_depth:
                scene.save_array(source, depths_m)
            for (depth_m,), frame in zip(depths_m, scene.load_ground_truth(), strict=True):
                masks = scene.load_region_masks(frame)
                scores.add_depth(scene.split, source, depth_m, frame.depth_m, masks)
    return scores
