"""The process, device and floating-point precision that training runs with."""

from contextlib import AbstractContextManager

import torch
from accelerate import PartialState
from torch import Tensor


def get_process_state() -> PartialState:
    """Return this process's rank and device, whether or not `torchrun` started it."""
    return PartialState(cpu=not torch.cuda.is_available())


def get_training_device() -> torch.device:
    """Return this process's GPU, or the CPU if CUDA is unavailable."""
    return get_process_state().device


def enable_mixed_precision() -> AbstractContextManager:
    """Return a context that autocasts to bfloat16 if the hardware supports that natively.

    Emulated bfloat16 is slower than float32, so on other hardware the context has no effect.
    """
    if torch.cuda.is_available():
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(get_training_device().type, torch.bfloat16, enabled=is_native)


def copy_to_device(values: Tensor) -> Tensor:
    """Copy `values` to the training device without waiting for the kernels queued there."""
    return values.to(get_training_device(), non_blocking=True)
