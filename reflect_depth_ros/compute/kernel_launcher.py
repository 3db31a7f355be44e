"""Run a Warp kernel in parallel on all CPU cores, or in a single launch on CUDA."""

import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import numpy as np
import warp as wp

THREAD_COUNT = len(os.sched_getaffinity(0))
_thread_pool = ThreadPoolExecutor(THREAD_COUNT, thread_name_prefix="warp")
# Several small work ranges per thread balance the load: a busy core delays only one of them.
_RANGES_PER_THREAD = 3


def launch_kernel(
    kernel: Any,
    item_count: int,
    args: Sequence[Any],
    device: str = "cpu",
    outputs: Sequence[Any] = (),
    grain_size: int = 1,
) -> None:
    """Run `kernel(first_item, *args, *outputs)` for `item_count` items.

    The kernel computes its item index as `first_item + wp.tid()`. Arrays may be NumPy arrays; those
    in `outputs` hold the kernel's results on return. Items must write disjoint memory, because
    Warp's atomic operations are not atomic on the CPU.

    `grain_size` is the minimum number of items per thread. With `grain_size=item_count`, the items
    run sequentially on the CPU.
    """
    KernelLauncher(kernel, device)(item_count, args, outputs, grain_size)


class KernelLauncher:
    """A reusable `launch_kernel`, for a kernel that runs on every frame.

    It repacks only the arguments whose object identity changed, and keeps references to the last
    arguments. It is not thread-safe.
    """

    def __init__(self, kernel: Any, device: str = "cpu") -> None:
        self._kernel, self._device = kernel, device
        # Per thread: a recorded launch and its packed arguments.
        self._commands: list[tuple[Any, list[Any]]] = []

    def __call__(
        self, item_count: int, args: Sequence[Any], outputs: Sequence[Any] = (), grain_size: int = 1
    ) -> None:
        if item_count == 0:
            return
        if self._device != "cpu":
            launch_on_copies(self._kernel, item_count, args, self._device, outputs)
            return
        inputs = [0, *args, *outputs]
        thread_count = min(THREAD_COUNT, item_count // grain_size)
        if thread_count < 2:
            _run_ranges(self._prepare_command(0, inputs), [(0, item_count)])
            return
        # The first range, which the calling thread runs, is the largest: that thread starts first,
        # and waking it after a wait costs time.
        range_count = thread_count * min(
            _RANGES_PER_THREAD, item_count // (thread_count * grain_size)
        )
        range_size = -(-(item_count - grain_size // 2) // range_count)
        boundaries = [0, *range(range_size + grain_size // 2, item_count, range_size), item_count]
        work_ranges = iter(
            [(first_item, end - first_item) for first_item, end in pairwise(boundaries)]
        )
        caller_command, *pool_commands = (
            self._prepare_command(thread_index, inputs) for thread_index in range(thread_count)
        )
        futures = [
            _thread_pool.submit(_run_ranges, command, work_ranges) for command in pool_commands
        ]
        try:
            _run_ranges(caller_command, work_ranges)
        finally:  # even on Ctrl-C, no thread may outlive the arrays that it writes
            for future in futures:
                if not future.cancel():
                    future.result()

    def _prepare_command(self, thread_index: int, inputs: list[Any]) -> Any:
        if thread_index == len(self._commands):
            command = wp.launch(self._kernel, 1, inputs, device="cpu", record_cmd=True)
            self._commands.append((command, list(inputs)))
        command, packed_inputs = self._commands[thread_index]
        for index, value in enumerate(inputs):
            if value is not packed_inputs[index]:
                command.set_param_at_index(index, value)
                packed_inputs[index] = value
        return command


def _run_ranges(command: Any, work_ranges: Iterable[tuple[int, int]]) -> None:
    for first_item, item_count in work_ranges:
        command.set_param_at_index_from_ctype(0, first_item)
        if item_count != command.bounds.size:
            command.set_dim(item_count)
        command.launch()


def launch_on_copies(
    kernel: Any, item_count: int, args: Sequence[Any], device: str, outputs: Sequence[Any]
) -> None:
    """Copy the NumPy arguments to `device`, launch `kernel` once, and copy `outputs` back."""
    staged: list[Any] = [
        wp.array(value, dtype=parameter.type.dtype, device=device)
        if isinstance(value, np.ndarray)
        else value
        for value, parameter in zip((0, *args, *outputs), kernel.adj.args, strict=True)
    ]
    wp.launch(kernel, item_count, staged, device=device)
    for output, device_array in zip(outputs, staged[1 + len(args) :], strict=True):
        if isinstance(output, np.ndarray):
            output[...] = device_array.numpy()
