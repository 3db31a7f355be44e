"""The shared training loop, with exact resumption, `torchrun` support and TensorBoard logging."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.utils import send_to_device
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.data import DataLoader
from torch.utils.tensorboard import SummaryWriter

from ..console import track_progress
from ..errors import InputError
from .checkpoint import Checkpoint
from .cuda_graph import CudaGraphStep
from .devices import get_training_device

CHECKPOINT_INTERVAL_S = 60.0  # limits the work that an interruption loses
_LOSS_LOG_COUNT = 100  # points of each loss curve in a run; each one synchronises with the GPU
_VALIDATION_COUNT = 5  # validations and progress messages in a run
_MAX_SKIPPED_STEPS = 20  # this many consecutive non-finite gradients stop the run
_log = logging.getLogger(__name__)

LossFunction = Callable[[Any], Mapping[str, Tensor]]  # from a batch to named loss terms


class BatchDataset(Protocol):
    """A data set that is indexed by a list of item indices."""

    def __len__(self) -> int: ...

    def __getitem__(self, indices: list[int], /) -> Any:
        """Return a whole batch, as a tensor or as a sequence or dict of tensors."""


def compute_trapezoid_rate(completed_fraction: float) -> float:
    """Return the learning-rate factor: linear warm-up, 1 until half way, then linear decay to 0."""
    return min(0.05 + completed_fraction / 0.02, 1, 2 * (1 - completed_fraction))


@dataclass(frozen=True)
class Schedule:
    """The length, batching and learning-rate schedule of a run."""

    step_count: int
    batch_size: int  # summed over all processes
    # Maps the completed fraction of the run to a factor on each optimiser's learning rate.
    rate_factor: Callable[[float], float] = compute_trapezoid_rate
    max_gradient_norm: float = 1.0
    seed: int = 0
    worker_count: int = 0  # data-loading processes
    shuffle: bool = True
    use_cuda_graph: bool = False  # on a single GPU; every step must launch the same kernels


class _LossModule(nn.Module):
    """Wraps a loss function: DistributedDataParallel reduces only the gradients of `forward`."""

    def __init__(self, model: nn.Module, compute_loss: LossFunction) -> None:
        super().__init__()
        self.model = model
        self._compute_loss = compute_loss

    def forward(self, batch: Any) -> Mapping[str, Tensor]:
        return self._compute_loss(batch)


def fit_model(
    model: nn.Module,
    optimizers: Sequence[Optimizer],
    compute_loss: LossFunction,
    dataset: BatchDataset,
    schedule: Schedule,
    output_directory: Path,
    validate: Callable[[], Mapping[str, float]] | None = None,
) -> None:
    """Minimise the sum of the terms of `compute_loss`. Resumes a run in `output_directory`.

    The batch and the random numbers of a step depend only on the step index and the seed, so a
    resumed run equals an uninterrupted one. The results of `validate` are logged, and never select
    a checkpoint.
    """
    accelerator = Accelerator(
        cpu=not torch.cuda.is_available(),
        mixed_precision="no",  # geometry needs float32, so recipes call `enable_mixed_precision`
        kwargs_handlers=[DistributedDataParallelKwargs(find_unused_parameters=True)],
    )
    rank, process_count = accelerator.process_index, accelerator.num_processes
    if not len(dataset):
        raise InputError("The training data set has 0 items. Add more data.")
    if schedule.batch_size % process_count:
        raise InputError(
            f"The batch size {schedule.batch_size} is not a multiple of the {process_count} "
            "processes. Change --batch-size."
        )
    device, step_count = get_training_device(), schedule.step_count
    run_settings = {
        "steps": step_count,
        "batch_size": schedule.batch_size,
        "seed": schedule.seed,
        "items": len(dataset),
    }
    checkpoint = Checkpoint(output_directory, model.to(device), optimizers, run_settings)
    first_step = checkpoint.restore_state()
    loss_module = accelerator.prepare(_LossModule(model, compute_loss))

    def compute_gradients(batch: Any) -> tuple[list[str], Tensor, Tensor]:
        terms = loss_module(batch)
        model.zero_grad()
        term_values = torch.stack([term.float() for term in terms.values()])
        accelerator.backward(term_values.sum())
        gradient_norm = nn.utils.clip_grad_norm_(model.parameters(), schedule.max_gradient_norm)
        return list(terms), term_values.detach(), gradient_norm

    use_cuda_graph = schedule.use_cuda_graph and process_count == 1 and device.type == "cuda"
    run_step = CudaGraphStep(compute_gradients) if use_cuda_graph else compute_gradients
    peak_rates = [
        (group, group["lr"]) for optimizer in optimizers for group in optimizer.param_groups
    ]
    sampler = (
        indices[rank::process_count]
        for indices in _iter_batch_indices(len(dataset), schedule, first_step)
    )
    loader = DataLoader(dataset, None, sampler=sampler, num_workers=schedule.worker_count)  # type: ignore[arg-type,var-annotated]
    batches, skipped_count, last_save_s = iter(loader), 0, time.monotonic()
    recent_losses: list[Tensor] = []
    with ExitStack() as stack:
        if rank == 0:
            writer = stack.enter_context(
                SummaryWriter(str(output_directory / "curves"), purge_step=first_step + 1)
            )
        model.train()
        for step in track_progress(
            range(first_step, step_count), "Training", step_count - first_step
        ):
            for group, peak_rate in peak_rates:
                group["lr"] = peak_rate * schedule.rate_factor(step / step_count)
            torch.manual_seed(np.random.default_rng([schedule.seed, step, rank]).integers(2**62))
            term_names, term_values, gradient_norm = run_step(send_to_device(next(batches), device))
            if gradient_norm.isfinite():
                skipped_count = 0
                for optimizer in optimizers:
                    optimizer.step()
            elif (skipped_count := skipped_count + 1) == _MAX_SKIPPED_STEPS:
                raise InputError(
                    f"The gradient has not been finite since step {step + 2 - skipped_count}. "
                    "Check the training data, or start a new run with another --seed."
                )
            if rank != 0:
                continue
            recent_losses.append(term_values.clone())
            if _is_due(step, step_count, _LOSS_LOG_COUNT):
                mean_losses = torch.stack(recent_losses).nanmean(0).tolist()
                losses = dict(zip(term_names, mean_losses, strict=True))
                for name, value in losses.items():
                    writer.add_scalar(f"loss/{name}", value, step + 1)
                recent_losses.clear()
            if _is_due(step, step_count, _VALIDATION_COUNT):
                model.eval()
                with torch.no_grad():
                    scores = validate() if validate else {}
                model.train()
                for name, value in scores.items():
                    writer.add_scalar(f"validation/{name}", value, step + 1)
                summary = ", ".join(
                    f"{name} {value:.4f}" for name, value in (*losses.items(), *scores.items())
                )
                _log.info("Step %d of %d: %s", step + 1, step_count, summary)
            if time.monotonic() - last_save_s >= CHECKPOINT_INTERVAL_S or step + 1 == step_count:
                checkpoint.save_state(step + 1)
                last_save_s = time.monotonic()
    model.eval()
    accelerator.wait_for_everyone()


def _is_due(step: int, step_count: int, event_count: int) -> bool:
    """Return True on `event_count` evenly spaced steps of a run, including the last step."""
    return (step + 1) * event_count // step_count > step * event_count // step_count


def _iter_batch_indices(
    item_count: int, schedule: Schedule, first_step: int
) -> Iterator[list[int]]:
    """Yield the item indices of each step. A batch can span epochs, and so exceed `item_count`."""

    @lru_cache(1)
    def get_epoch_order(epoch: int) -> Sequence[int]:
        rng = np.random.default_rng([schedule.seed, epoch])
        return rng.permutation(item_count).tolist() if schedule.shuffle else range(item_count)

    for step in range(first_step, schedule.step_count):
        draws = range(step * schedule.batch_size, (step + 1) * schedule.batch_size)
        yield [get_epoch_order(draw // item_count)[draw % item_count] for draw in draws]
