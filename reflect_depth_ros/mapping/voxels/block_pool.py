"""Preallocated storage for voxel blocks, on the CPU or the GPU."""

import numpy as np
import warp as wp

from ...compute.kernel_launcher import KernelLauncher
from ...compute.warp_types import Ints
from .layout import BLOCK_BYTES, ColorSlab, ColorSlabs, WordSlab, WordSlabs

wp.set_module_options({"enable_backward": False})

_CACHE_LINE_BYTES = 64  # blocks are aligned to this


class FreeList:
    """A stack of the unused indices from 1 to `capacity`.

    Kernels pop from it directly: the top is `stack[free_count - 1]`.
    """

    def __init__(self, capacity: int) -> None:
        self.stack = np.arange(capacity, 0, -1, dtype=np.int32)
        self.free_count = capacity

    @property
    def used_count(self) -> int:
        """The number of allocated indices."""
        return len(self.stack) - self.free_count

    def allocate_indices(self, count: int) -> np.ndarray:
        """Pop and return `count` indices. The caller ensures that there are enough."""
        self.free_count -= count
        return self.stack[self.free_count : self.free_count + count].copy()

    def release_indices(self, indices: np.ndarray) -> None:
        """Push `indices` back onto the stack."""
        self.stack[self.free_count : self.free_count + len(indices)] = indices
        self.free_count += len(indices)


class BlockPool:
    """Storage for `capacity` blocks.

    Slot 0 always holds an unobserved block, so that kernels can read absent blocks without a
    branch.
    """

    def __init__(self, capacity: int, device: str) -> None:
        self._copy_slabs = KernelLauncher(_copy_slabs, device)
        self.free_slots = FreeList(capacity)
        slab_count = (capacity + 1) * 8
        # The memory is not initialised, so on the CPU only the blocks in use are resident. NumPy
        # allocates large arrays in huge pages, which avoids most page faults as the map grows.
        size_bytes = (capacity + 1) * BLOCK_BYTES + _CACHE_LINE_BYTES
        if device == "cpu":
            self._memory = wp.array(np.empty(size_bytes, np.uint8), copy=False, device=device)
        else:
            self._memory = wp.empty(size_bytes, dtype=wp.uint8, device=device)
        words_address = self._memory.ptr + -self._memory.ptr % _CACHE_LINE_BYTES
        colors_address = words_address + slab_count * 64 * 4
        self.word_slabs = wp.array(
            ptr=words_address, shape=slab_count, dtype=WordSlab, device=device
        )
        self.words = wp.array(
            ptr=words_address, shape=slab_count * 64, dtype=wp.int32, device=device
        )
        self.color_slabs = wp.array(
            ptr=colors_address, shape=slab_count, dtype=ColorSlab, device=device
        )
        self.colors = wp.array(
            ptr=colors_address, shape=slab_count * 192, dtype=wp.uint8, device=device
        )
        self.word_slabs[:8].zero_()
        self.color_slabs[:8].zero_()

    def read_blocks(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the words (8 N, 64) and the colours (8 N, 192) of the blocks in N `slots`."""
        slab_count = 8 * len(slots)
        blocks = np.empty((slab_count, 64), np.int32), np.empty((slab_count, 192), np.uint8)
        args = [slots, np.arange(len(slots), dtype=np.int32), self.word_slabs, self.color_slabs]
        self._copy_slabs(slab_count, args, blocks, grain_size=4096)
        return blocks

    def add_blocks(self, words: np.ndarray, colors: np.ndarray) -> np.ndarray:
        """Store blocks in the format of `read_blocks`, and return their slots."""
        slots = self.free_slots.allocate_indices(len(words) // 8)
        args = [np.arange(len(slots), dtype=np.int32), slots, words, colors]
        self._copy_slabs(len(words), args, [self.word_slabs, self.color_slabs], 4096)
        return slots


@wp.kernel
def _copy_slabs(
    first_item: int,
    sources: Ints,
    targets: Ints,
    words: WordSlabs,
    colors: ColorSlabs,
    words_out: WordSlabs,
    colors_out: ColorSlabs,
) -> None:
    item = first_item + wp.tid()
    source = sources[item >> 3] * 8 + (item & 7)
    target = targets[item >> 3] * 8 + (item & 7)
    words_out[target] = words[source]
    colors_out[target] = colors[source]
