"""`reflect-depth train starter`: pretrain the shipped `starter` and `student` on rendered rooms."""

from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ...config.simulation import FIRST_TRAINING_SEED, Furniture
from ...networks.starter import ARCHITECTURES, WEIGHTS_VERSION, MonocularNetwork
from ..augmentation import flip_random_items, jitter_colors, normalize_images
from ..checkpoint import get_trainable_state, write_tensors
from ..cuda_graph import get_device_constant
from ..devices import enable_mixed_precision, get_process_state, get_training_device
from ..loop import Schedule, fit_model
from ..run_directory import acquire_run_directory
from .losses import MIN_LABEL_DEPTH_M, compute_anchored_loss, compute_depth_loss
from .pretraining_dataset import (
    VIEWS_PER_ROOM,
    ProgressiveDataset,
    StillImageDataset,
    ensure_room_file,
)

_MAX_VALIDATION_ROOMS = 24  # limits the time that a validation takes
# By class index. Class 0 is ignored; ceiling, floor and wall count half, as they fill most pixels.
_CLASS_WEIGHTS = (0.0, *[0.5] * 3, *[1.0] * 8)


def train_starter(
    output_directory: Path,
    network_name: str,
    room_count: int,
    furniture: Furniture,
    schedule: Schedule,
    renderer_count: int,
) -> Path:
    """Train or resume `network_name`, and return the path of its FP16 weights.

    `renderer_count` processes render the missing rooms into `output_directory` during training.
    """
    validation_count = min(_MAX_VALIDATION_ROOMS, room_count)
    validation_seeds = range(FIRST_TRAINING_SEED - validation_count, FIRST_TRAINING_SEED)
    training_seeds = range(FIRST_TRAINING_SEED, FIRST_TRAINING_SEED + room_count)
    stills_directory, run_directory = output_directory / "stills", output_directory / network_name
    training = StillImageDataset(stills_directory, furniture, training_seeds)
    validation = StillImageDataset(stills_directory, furniture, validation_seeds)
    with acquire_run_directory(run_directory, {"rooms": room_count, "furniture": furniture}):
        torch.manual_seed(schedule.seed)
        model = MonocularNetwork(ARCHITECTURES[network_name]).to(get_training_device())
        pool = ProcessPoolExecutor(renderer_count, get_context("spawn"))
        try:
            pool.map(
                partial(ensure_room_file, stills_directory, furniture),
                [*validation_seeds, *training_seeds],
            )
            fit_model(
                model,
                create_optimizers(model),
                partial(_compute_batch_loss, model),
                ProgressiveDataset(training, schedule.step_count * schedule.batch_size),
                replace(schedule, shuffle=False, use_cuda_graph=True),
                run_directory,
                partial(_validate_model, model, validation),
            )
        finally:
            pool.shutdown(cancel_futures=True)
    return save_weights(model, output_directory, network_name)


def save_weights(model: torch.nn.Module, output_directory: Path, network_name: str) -> Path:
    """Write the trained tensors in FP16 to `<network_name>.safetensors`, and return that path."""
    path = output_directory / f"{network_name}.safetensors"
    if get_process_state().is_main_process:
        tensors = {
            name: values.half() if values.is_floating_point() else values
            for name, values in get_trainable_state(model).items()
        }
        write_tensors(path, tensors, {"version": str(WEIGHTS_VERSION), "network": network_name})
    return path


def create_optimizers(model: MonocularNetwork) -> list[torch.optim.Optimizer]:
    """Return Muon for the decoder's matrices, and AdamW for all other trainable parameters.

    On those matrices Muon converges in far fewer steps than AdamW.
    """
    matrices: list[Tensor] = []
    others: list[Tensor] = []
    for name, parameter in model.decoder.named_parameters():
        (matrices if parameter.ndim == 2 and name != "position" else others).append(parameter)
    adapter_group: dict[str, Any] = {
        "params": list(model.changes.parameters()),
        "lr": 4e-4,
        "weight_decay": 0.3,
    }
    return [
        torch.optim.Muon(matrices, lr=2e-3, weight_decay=0.1, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(
            [{"params": others}, adapter_group],
            lr=2e-3,
            betas=(0.9, 0.98),
            weight_decay=0.01,
            fused=True,
        ),
    ]


def _resize_batch(model: MonocularNetwork, batch: list[Tensor]) -> list[Tensor]:
    """Return the image in [0, 1], the depth and the labels, each (B, C, H, W) as `model` needs."""
    rgb, depth_m, labels = batch
    width, height = model.shape.input_size
    targets = torch.stack([depth_m.float(), labels.float()], dim=1)
    targets = F.interpolate(targets, (height // 2, width // 2), mode="nearest-exact")
    image = rgb.permute(0, 3, 1, 2) / 255
    image = F.interpolate(image, (height, width), mode="bilinear", antialias=True)
    return [image.contiguous(memory_format=torch.channels_last), *targets.split(1, dim=1)]


def _compute_batch_loss(model: MonocularNetwork, batch: list[Tensor]) -> dict[str, Tensor]:
    return compute_monocular_loss(model, *_resize_batch(model, batch))


def compute_monocular_loss(
    model: MonocularNetwork, image: Tensor, true_depth_m: Tensor, labels: Tensor
) -> dict[str, Tensor]:
    """Augment `image`, in [0, 1], and return its loss terms. The targets are half its size."""
    image, true_depth_m, labels = flip_random_items(image, true_depth_m, labels)
    image = normalize_images(jitter_colors(image, 0.25, 0.04))
    with enable_mixed_precision():
        depth_m, affinity, logits = model(image)
    valid = (true_depth_m > MIN_LABEL_DEPTH_M).float()
    error = (depth_m / true_depth_m.clamp(min=MIN_LABEL_DEPTH_M)).log()
    weights = get_device_constant(_CLASS_WEIGHTS, image.device)
    class_losses = F.cross_entropy(logits.float(), labels[:, 0].long(), weights, reduction="none")
    return {
        "depth": compute_depth_loss(error, valid),
        "anchored": 2 * compute_anchored_loss(error, affinity, valid, image),
        "classes": 0.5 * class_losses.mean(),
    }


def _validate_model(model: MonocularNetwork, dataset: StillImageDataset) -> dict[str, float]:
    errors, matches = [], []
    for indices in torch.arange(len(dataset)).split(VIEWS_PER_ROOM):
        batch = [values.to(get_training_device()) for values in dataset[indices.tolist()]]
        image, true_depth_m, labels = _resize_batch(model, batch)
        depth_m, _, logits = model(normalize_images(image))
        true_depth_m = true_depth_m.where(true_depth_m > MIN_LABEL_DEPTH_M, torch.nan)
        ratio = (depth_m / true_depth_m).flatten(1)
        errors.append((ratio / ratio.nanmedian(1, keepdim=True).values - 1).abs().nanmean(1))
        matches.append(logits.argmax(1, keepdim=True) == labels)
    return {
        "scaled_abs_rel": float(torch.cat(errors).nanmean()),
        "class_accuracy": float(torch.cat(matches).float().mean()),
    }
