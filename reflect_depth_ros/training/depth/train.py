"""`reflect-depth train depth`: train on label sets, export a bundle, and compare it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

from ...config import DepthConfig, InferenceConfig
from ...config.training.depth import DepthTraining
from ...config.training.distillation_recipe import PAPER_NETWORKS
from ...export import export_bundle
from ...geometry import Camera
from ...inference import Manifest, Prediction, load_model
from ...labels import LabelSet
from ...storage.cache import compute_json_digest
from ..devices import get_process_state, get_training_device
from ..loop import fit_model
from ..run_directory import acquire_run_directory, compute_files_digest, install_bundle
from .baselines.student import PaperStudent
from .comparison import Comparison, compare_models, compute_depth_scores, downsample_keyframes
from .dataset import KeyframeDataset, find_common_camera, find_common_mounting, split_keyframes
from .deployment import compare_deployed_depth, find_held_out_segments
from .fine_tuning import FineTunedStudent

_LICENCE = "Apache-2.0, and the terms of the recordings and of the labels' teacher"
_GPU_LOADER_WORKER_COUNT = 4  # processes that decode images while a GPU trains


def train_depth(
    label_sets: Sequence[Path],
    output_directory: Path,
    config: DepthTraining | None = None,
    inference: InferenceConfig | None = None,
    depth_config: DepthConfig | None = None,
) -> Comparison | None:
    """Train or resume, export a bundle to `output_directory`, and compare it with the old model.

    The comparison anchors depth with `depth_config`.
    Under `torchrun`, all processes but the main one return None.
    """
    config = config or DepthTraining()
    tracks = [track for path in label_sets for track in LabelSet(path).tracks]
    training, validation = split_keyframes(tracks)
    segments = find_held_out_segments(tracks, validation)
    validation = downsample_keyframes(validation)
    old_model = load_model(config.replaces, inference)  # an invalid name fails before training
    labels_digest = compute_json_digest(
        [(t.made_by, [k.stamp_ns for k in t.keyframes]) for t in tracks]
    )
    settings = config.model_dump(exclude={"replaces"}) | {"labels": labels_digest}
    input_paths = (
        path
        for track in tracks
        for keyframe in track.keyframes
        for path in (keyframe.image_path, keyframe.depth_path, keyframe.weight_path)
    )
    with acquire_run_directory(output_directory, settings, compute_files_digest(input_paths)):
        torch.manual_seed(config.seed)
        is_published = config.network_name in PAPER_NETWORKS
        student = PaperStudent(config, _LICENCE) if is_published else FineTunedStudent(config)
        device = get_training_device()
        network, schedule = student.network.to(device), student.create_schedule(len(training))
        camera = find_common_camera(training)
        origin = f"{config.network_name}, trained on {len(training)} model-labelled keyframes"
        manifest = student.manifest.model_copy(
            update={
                "name": output_directory.resolve().name,
                "licence": _LICENCE,
                "source": "; from ".join(filter(None, [origin, student.manifest.source])),
                "training_camera": camera,
                "training_mounting": find_common_mounting(training) if camera else None,
            }
        )
        predict = partial(_predict_depth, network, manifest)
        fit_model(
            network,
            [student.create_optimizer()],
            student.compute_loss,
            KeyframeDataset(training, student.data_size),
            replace(
                schedule, worker_count=_GPU_LOADER_WORKER_COUNT if device.type == "cuda" else 0
            ),
            output_directory,
            partial(compute_depth_scores, predict, manifest, validation),
        )
        if not get_process_state().is_main_process:
            return None
        if isinstance(student, FineTunedStudent):
            student.blend_pretrained_weights(len(training))
        export = partial(export_bundle, network.cpu(), manifest, output_names=student.output_names)
        install_bundle(output_directory, export)
        new_model = load_model(output_directory, inference)
        deployed = compare_deployed_depth(
            new_model, old_model, segments, depth_config or DepthConfig()
        )
        comparison = compare_models(new_model, old_model, validation, deployed)
        comparison.save_report(output_directory)
        return comparison


def _predict_depth(
    network: nn.Module, manifest: Manifest, rgb: np.ndarray, camera: Camera
) -> Prediction:
    depth = network(torch.from_numpy(manifest.normalise_image(rgb)).to(get_training_device()))[0]
    return Prediction(depth[0, 0].cpu().numpy() * manifest.compute_depth_scale(camera), {})
