"""Access to the map from other threads.

One thread owns the map. A long job on another thread, such as a save, submits each short step that
reads or changes the map to that thread through a `MapExecutor`.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Protocol, TypeVar

T = TypeVar("T")


class MapExecutor(Protocol):
    """Runs callables on the thread that owns the map."""

    def __call__(self, step: Callable[[], T], /) -> T:
        """Run `step` between two frames, and return its result."""


def run_inline(step: Callable[[], T], /) -> T:
    """Run `step` on the calling thread. This is the executor of single-threaded programs."""
    return step()


def iterate_on_executor(steps: Iterator[T], executor: MapExecutor) -> Iterator[T]:
    """Yield the items of `steps`, calling each `next` on `executor`. Items must not be None."""
    while (item := executor(partial(next, steps, None))) is not None:
        yield item
